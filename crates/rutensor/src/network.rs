//! An expression, checked against its operands' shapes.

use ruda_core::{Dims, Layout, Result, ensure, error};
use rustc_hash::FxHashMap;

use crate::{Label, Subscripts, subscripts::spelled};

/// A label's number, and the step along it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    pub(crate) label: usize,
    pub(crate) stride: isize,
}

/// Each axis under an ellipsis is a label of its own.
#[derive(Debug, Default)]
pub(crate) struct Network {
    pub(crate) names: Vec<Label>,
    pub(crate) lens: Vec<usize>,
    /// With no axis of length one, and a repeated label's axes made into their diagonal.
    pub(crate) inputs: Vec<Vec<Mode>>,
    pub(crate) output: Vec<usize>,
}

impl Network {
    pub(crate) fn new(subscripts: &Subscripts, layouts: &[&Layout]) -> Result<Self> {
        let count = subscripts.inputs().len();
        ensure!(
            count == layouts.len(),
            Value,
            "the subscripts are for {count} operands, and there are {}",
            layouts.len()
        );
        ensure!(count > 0, Value, "there must be an operand");
        let (mut network, mut widest) = (Self::default(), 0);
        // An ellipsis's axes count from the last. Each label has its number, and the operand that gave its length.
        let mut known = FxHashMap::<(&Label, usize), (usize, usize)>::default();
        for (index, (labels, layout)) in subscripts.inputs().zip(layouts).enumerate() {
            let (rank, own) = (layout.shape().len(), || format!("operand {index}, {:?},", spelled(labels)));
            let spare =
                (rank + 1).checked_sub(labels.len()).filter(|&spare| spare == 1 || labels.contains(&Label::Ellipsis));
            let spare = spare.ok_or_else(|| error!(Value, "{} has the shape {}", own(), Dims(layout.shape())))?;
            let has_one = labels.iter().filter(|&label| *label == Label::Ellipsis).count();
            ensure!(has_one < 2, Value, "{} has more than one ellipsis", own());
            widest = widest.max(has_one * spare);
            let (mut modes, mut lens) = (Vec::<Mode>::new(), Vec::new());
            for (key, (len, stride)) in expanded(labels, spare).zip(layout.axes()) {
                let (label, source) = known.entry(key).or_insert_with(|| {
                    network.names.push(key.0.clone());
                    network.lens.push(len);
                    (network.lens.len() - 1, index)
                });
                let (label, name, before) = (*label, key.0, network.lens[*label]);
                if let Some(repeated) = modes.iter().position(|mode| mode.label == label) {
                    ensure!(
                        lens[repeated] == len,
                        Value,
                        "{} has both {} and {len} for '{name}'",
                        own(),
                        lens[repeated]
                    );
                    modes[repeated].stride = modes[repeated].stride.wrapping_add(stride);
                    continue;
                }
                let fits = len == before || len == 1 || before == 1;
                ensure!(fits, Value, "'{name}' is {before} in operand {source} and {len} in operand {index}");
                if before == 1 {
                    (network.lens[label], *source) = (len, index);
                }
                modes.push(Mode { label, stride });
                lens.push(len);
            }
            network.inputs.push(modes.into_iter().zip(lens).filter(|mode| mode.1 != 1).map(|mode| mode.0).collect());
        }
        let output = subscripts.output();
        for (position, label) in output.iter().enumerate() {
            ensure!(!output[..position].contains(label), Value, "'{label}' is twice in the result");
        }
        for key in expanded(&output, widest) {
            let found =
                known.get(&key).ok_or_else(|| error!(Value, "'{}' is in the result and in no operand", key.0))?;
            network.output.push(found.0);
        }
        Layout::contiguous(&network.shape()).map(|_| network)
    }

    /// The result's.
    pub(crate) fn shape(&self) -> Vec<usize> {
        self.output.iter().map(|&label| self.lens[label]).collect()
    }

    /// Those of a contiguous result, but for axes of length one.
    pub(crate) fn output_modes(&self) -> Vec<Mode> {
        self.dense(self.output.iter().copied().filter(|&label| self.lens[label] != 1))
    }

    /// Row-major. Their size must fit.
    pub(crate) fn dense(&self, labels: impl IntoIterator<Item = usize>) -> Vec<Mode> {
        let mut modes = Vec::from_iter(labels.into_iter().map(|label| Mode { label, stride: 1 }));
        for inner in (1..modes.len()).rev() {
            modes[inner - 1].stride = modes[inner].stride * self.lens[modes[inner].label] as isize;
        }
        modes
    }

    pub(crate) fn size(&self, labels: impl IntoIterator<Item = usize>) -> f64 {
        labels.into_iter().map(|label| self.lens[label] as f64).product()
    }
}

fn expanded(labels: &[Label], spare: usize) -> impl Iterator<Item = (&Label, usize)> {
    labels
        .iter()
        .flat_map(move |label| (0..if *label == Label::Ellipsis { spare } else { 1 }).rev().map(move |at| (label, at)))
}

//! From a network and its order to a program.

use ruda_core::{Axis, DType, Layout, Result, ensure};

use crate::{
    cost::Machine,
    network::{Mode, Network},
    order::Order,
    pair::{Method, Pair},
    program::{Action, Program, Step, View},
};

/// An array of a program, by the labels of its axes.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub(crate) slot: usize,
    pub(crate) modes: Vec<Mode>,
}

impl Array {
    pub(crate) fn stride(&self, label: usize) -> Option<isize> {
        self.modes.iter().find(|mode| mode.label == label).map(|mode| mode.stride)
    }

    /// From the longest stride to the shortest.
    pub(crate) fn labels(&self) -> Vec<usize> {
        let mut modes = self.modes.clone();
        modes.sort_by_key(|mode| std::cmp::Reverse(mode.stride.unsigned_abs()));
        modes.iter().map(|mode| mode.label).collect()
    }

    pub(crate) fn view(&self, axes: impl IntoIterator<Item = (usize, isize)>) -> Result<View> {
        let (shape, strides) = axes.into_iter().unzip();
        Ok(View { slot: self.slot, layout: Layout::new(shape, strides)? })
    }
}

/// Some steps, and their time.
#[derive(Clone)]
pub(crate) struct Draft<'a> {
    pub(crate) network: &'a Network,
    pub(crate) machine: Machine,
    pub(crate) program: Program,
    pub(crate) first_slot: usize,
    pub(crate) time: f64,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(network: &'a Network, machine: Machine, first_slot: usize) -> Self {
        Self { network, machine, program: Program::default(), first_slot, time: 0.0 }
    }

    /// An empty draft of what may follow.
    pub(crate) fn sequel(&self) -> Self {
        Self::new(self.network, self.machine, self.first_slot + self.program.temporaries.len())
    }

    pub(crate) fn append(&mut self, sequel: Self) {
        self.program.steps.extend(sequel.program.steps);
        self.program.temporaries.extend(sequel.program.temporaries);
        self.time += sequel.time;
    }

    pub(crate) fn size(&self, array: &Array) -> f64 {
        self.network.size(array.modes.iter().map(|mode| mode.label))
    }

    /// A row-major one.
    pub(crate) fn temporary(&mut self, labels: &[usize], dtype: DType) -> Result<Array> {
        let size = self.network.size(labels.iter().copied());
        ensure!(size < 2f64.powi(53), Memory, "an intermediate would have {size:.3e} elements");
        self.program.temporaries.push((size as usize, dtype));
        let slot = self.first_slot + self.program.temporaries.len() - 1;
        Ok(Array { slot, modes: self.network.dense(labels.iter().copied()) })
    }

    /// The fewest loops over these labels, in their order. An array's stride is zero where it lacks one.
    pub(crate) fn loops<const N: usize>(&self, labels: &[usize], arrays: [&Array; N]) -> ruda_core::Axes<N> {
        let mut axes = ruda_core::Axes::new();
        for &label in labels {
            let strides = arrays.map(|array| array.stride(label).unwrap_or(0));
            Axis { len: self.network.lens[label], strides }.nest_in(&mut axes);
        }
        axes
    }

    pub(crate) fn push(&mut self, action: Action, views: impl IntoIterator<Item = View>, time: f64) {
        self.program.steps.push(Step { action, views: views.into_iter().collect() });
        self.time += time;
    }

    /// Sums away the labels that the target lacks, if there are any.
    pub(crate) fn transfer(&mut self, source: &Array, target: &Array) -> Result<()> {
        let lost = Vec::from_iter(source.labels().into_iter().filter(|&label| target.stride(label).is_none()));
        let (kept, summed) = (self.loops(&target.labels(), [source, target]), self.loops(&lost, [source, target]));
        let from = source.view(kept.iter().chain(&summed).map(|axis| (axis.len, axis.strides[0])))?;
        let to = target.view(kept.iter().map(|axis| (axis.len, axis.strides[1])))?;
        let time = self.machine.pass(1.2 * (self.size(source) + self.size(target)));
        self.push(if lost.is_empty() { Action::Copy } else { Action::Sum }, [from, to], time);
        Ok(())
    }

    /// A row-major copy with these labels.
    pub(crate) fn copy(&mut self, source: &Array, labels: &[usize]) -> Result<Array> {
        let copy = self.temporary(labels, self.machine.dtype)?;
        self.transfer(source, &copy).map(|()| copy)
    }
}

/// The program, and the methods that some pair of it could use. No length is zero.
pub(crate) fn lower(
    network: &Network,
    order: &Order,
    machine: Machine,
    method: Option<Method>,
) -> Result<(Program, Vec<Method>)> {
    let (count, mut methods) = (network.inputs.len(), Vec::new());
    let (mut draft, result) =
        (Draft::new(network, machine, count + 1), Array { slot: count, modes: network.output_modes() });
    let mut arrays =
        Vec::from_iter(network.inputs.iter().cloned().enumerate().map(|(slot, modes)| Array { slot, modes }));
    if count == 1 {
        draft.transfer(&arrays[0], &result)?;
    }
    for (index, step) in order.steps.iter().enumerate() {
        let [a, b] = step.operands.map(|tensor| {
            let (array, shared) = (&arrays[tensor], &order.tensors[tensor]);
            let labels = Vec::from_iter(array.labels().into_iter().filter(|label| shared.contains(label)));
            if labels.len() < array.modes.len() { draft.copy(array, &labels) } else { Ok(array.clone()) }
        });
        let target = (index + 1 == order.steps.len()).then_some(&result);
        let routes = Pair::new(&a?, &b?, &order.tensors[count + index], target).routes(&draft.sequel())?;
        methods.extend(routes.iter().map(|route| route.method));
        let rank =
            |route: &crate::pair::Route| (method.is_some_and(|method| method != route.method), route.draft.time as u64);
        let route = routes.into_iter().min_by_key(rank).expect("there is a route, or else an error");
        draft.append(route.draft);
        arrays.push(route.product);
    }
    methods.sort();
    methods.dedup();
    Ok((draft.program, methods))
}

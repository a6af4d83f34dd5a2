//! Resizing.

use ruda_core::{Dims, Result, ensure, error};
use ruda_tensor::Tensor;

use super::{
    Gathering, Indices, Table, Windows,
    pool::{adaptive_table, spread},
    resample,
};
use crate::{
    call::{call, check_shape, delivered},
    images::{Images, spatial},
};

/// How a result is found from the inputs near it, along each axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterpolationMode {
    /// The input in which the result's start falls.
    #[default]
    Nearest,
    /// The one in which its middle falls.
    NearestExact,
    /// A line through two.
    Linear,
    /// A cubic through four.
    Cubic,
    /// The mean of those that it covers.
    Area,
}

/// `interpolate`, of `[N, C, ...]` with one to three spatial axes. The result has the input's layout.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Interpolation {
    size: Option<Vec<usize>>,
    scale_factor: Option<Vec<f64>>,
    mode: InterpolationMode,
    align_corners: bool,
    recompute_scale_factor: bool,
}

/// One axis.
#[derive(Clone, Copy)]
struct Resize {
    inputs: usize,
    outputs: usize,
    /// The inputs to a result.
    step: f64,
}

impl Interpolation {
    ruda_core::setters! {
        /// The result's spatial lengths, once or for each axis.
        size(size: Option<Vec<usize>>);
        /// Or what the input's are multiplied by.
        scale_factor(scale_factor: Option<Vec<f64>>);
        /// How results are found.
        mode(mode: InterpolationMode);
        /// Puts the first and the last results on the first and the last inputs.
        align_corners(align_corners: bool);
        /// Uses the ratio of the lengths, and not the factor that they were rounded from.
        recompute_scale_factor(recompute_scale_factor: bool);
    }

    /// The resized input.
    pub fn run(&self, input: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        call("interpolate", [("input", input)], [], out, |[x], [], out| {
            let (images, axes) = self.check(x)?;
            let lens = axes.map(|axis| axis.outputs);
            let table = |axis: usize| self.table(axes[axis]);
            let (x, windows) = (images.lifted(x)?, Windows::listed(&table));
            let result = resample(Gathering::Sum, images, &x, lens, Indices::None, &windows)?.0;
            delivered(images.lowered(&result)?, out)
        })
    }

    /// The input's gradient. Its values are not read.
    pub fn backward(&self, grad_output: &Tensor, input: &Tensor) -> Result<Tensor> {
        call(
            "interpolate_backward",
            [("grad_output", grad_output), ("input", input)],
            [],
            None,
            |[gradient, x], [], _| {
                let (images, axes) = self.check(x)?;
                check_shape(
                    "grad_output",
                    gradient,
                    &images.shape(&[&x.shape()[..2], &axes.map(|axis| axis.outputs)].concat()),
                )?;
                spread(Gathering::Sum, images, gradient, &images.lifted(x)?, Indices::None, |axis| {
                    self.table(axes[axis])
                })
            },
        )
    }

    fn check(&self, x: &Tensor) -> Result<(Images, [Resize; 3])> {
        let images = Images::of(x, x.rank().saturating_sub(2))?;
        let is_smooth = matches!(self.mode, InterpolationMode::Linear | InterpolationMode::Cubic);
        ensure!(is_smooth || !self.align_corners, Value, "align_corners is only for the linear and cubic modes");
        let inputs = spatial(&images.lifted(x)?);
        let (outputs, factors) = match (&self.size, &self.scale_factor) {
            (Some(size), None) => (images.sizes("size", size, 1)?, None),
            (None, Some(factors)) => {
                let factors = images.each("scale_factor", factors, 1.0)?;
                let outputs = [0, 1, 2].map(|axis| (inputs[axis] as f64 * factors[axis]) as usize);
                (outputs, Some(factors).filter(|_| !self.recompute_scale_factor))
            }
            _ => return Err(error!(Value, "give either size or scale_factor")),
        };
        let lens = Dims(&outputs[3 - images.rank..]);
        ensure!(
            !inputs.contains(&0) && !outputs.contains(&0),
            Value,
            "{} cannot be resized to {lens}",
            Dims(x.shape())
        );
        let resize = |axis: usize| {
            let step = factors.map_or(inputs[axis] as f64 / outputs[axis] as f64, |factors| 1.0 / factors[axis]);
            Resize { inputs: inputs[axis], outputs: outputs[axis], step }
        };
        Ok((images, [0, 1, 2].map(resize)))
    }

    fn table(&self, Resize { inputs, outputs, step }: Resize) -> Result<Table> {
        use InterpolationMode::*;
        if self.mode == Area {
            return adaptive_table(inputs, outputs);
        }
        Table::new(inputs, outputs, |output| {
            let at = match self.mode {
                Nearest | Linear if inputs == outputs => output as f64,
                // torch rounds these in float32, which decides the ties.
                Nearest => (output as f32 * step as f32).floor().into(),
                NearestExact => ((output as f32 + 0.5) * step as f32).floor().into(),
                _ if self.align_corners => (output * (inputs - 1)) as f64 / (outputs - 1).max(1) as f64,
                Linear => ((output as f64 + 0.5) * step - 0.5).max(0.0),
                _ => (output as f64 + 0.5) * step - 0.5,
            };
            let weight = move |distance: f64| match (self.mode, distance) {
                (Cubic, ..=1.0) => (1.25 * distance - 2.25) * distance * distance + 1.0,
                (Cubic, _) => ((-0.75 * distance + 3.75) * distance - 6.0) * distance + 3.0,
                _ => (1.0 - distance).max(0.0),
            };
            let near = [-1.0, 0.0, 1.0, 2.0].map(|offset| at.floor() + offset).into_iter();
            (
                near.map(move |input| ((input as usize).min(inputs - 1), weight((input - at).abs())))
                    .filter(|entry| entry.1 != 0.0),
                1.0,
            )
        })
    }
}

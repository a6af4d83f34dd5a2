//! What a network's runner adds to a convolution: a residual, and a weight that has been laid out once.

use rublas::Panels;
use ruda_core::{DType, Result, ensure};
use ruda_tensor::{Tensor, check_output};

use super::{Config, Convolution, Correlation, by_tap};
use crate::cpu::{self, conv::winograd};

/// How a weight is put in panels.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    config: Config,
    shape: [usize; 6],
}

impl Packing {
    /// The weight has the shape that this was found for.
    pub fn pack(self, weight: &Tensor) -> Result<Panels> {
        let weight = weight.reshaped(&self.shape)?;
        Panels::new(&match self.config {
            Config::Winograd => winograd::transformed(&weight, DType::F32)?,
            _ => by_tap(&weight)?,
        })
    }
}

#[doc(hidden)]
impl Convolution {
    /// `None` where panels are of no use. No element is read.
    pub fn packing(&self, input: &Tensor, weight: &Tensor) -> Result<Option<Packing>> {
        let checked = self.check(input, weight, None)?;
        if self.transposed || !Panels::suit(checked.dtype(), input.device()) || input.size() == 0 || weight.size() == 0
        {
            return Ok(None);
        }
        let (problem, shape) =
            (checked.correlation(&checked.x), [0, 1, 2, 3, 4, 5].map(|at| checked.weight.shape()[at]));
        let config = if problem.is_pointwise() { Config::Pointwise } else { cpu::conv::configs(&problem, true)[0] };
        let takes_panels = matches!(config, Config::Pointwise | Config::Strips | Config::Patches | Config::Winograd);
        Ok(takes_panels.then_some(Packing { config, shape }))
    }

    /// On the CPU or CUDA, and not transposed. The residual lies as `out` does, and is added before the activation.
    /// With panels, which [`Convolution::packing`] has made for these shapes, `weight` gives only its shape.
    pub fn run_fused(
        &self,
        [input, weight]: [&Tensor; 2],
        panels: Option<&Panels>,
        [bias, residual]: [Option<&Tensor>; 2],
        out: &Tensor,
    ) -> Result<()> {
        let checked = self.check(input, weight, bias)?;
        check_output(out, &checked.images.shape(&checked.result), checked.dtype())?;
        let packing = if panels.is_some() { self.packing(input, weight)? } else { None };
        let wanted = packing.map(|Packing { config, shape: [groups, features, channels, taps @ ..] }| match config {
            Config::Winograd => [16, channels, features],
            _ => [groups, taps.iter().product::<usize>() * channels, features],
        });
        let mut inputs = [input, weight].into_iter().chain(bias).chain(residual);
        let fits = !self.transposed && out.dtype() == checked.dtype() && wanted == panels.map(Panels::shape);
        let is_apart = inputs.all(|x| x.device() == out.device() && !x.may_overlap(out));
        ensure!(
            fits && is_apart && residual.is_none_or(|x| x.lies_like(out)),
            Value,
            "{out:?} cannot take this result"
        );
        let residual = residual.map(|residual| checked.images.lifted(residual)).transpose()?;
        let (residual, activation) = (residual.as_ref(), self.activation);
        let problem = Correlation { panels, residual, activation, ..checked.correlation(&checked.x) };
        problem.run(packing.map(|packing| packing.config), &checked.images.lifted(out)?)
    }

    /// Whether Ascend's cube takes such operands. No element is read.
    #[cfg(feature = "ascend")]
    pub fn suits_cube(&self, input: &Tensor, weight: &Tensor) -> bool {
        let checked = self.check(input, weight, None).ok().filter(|_| !self.transposed && self.rank == 2);
        checked.is_some_and(|checked| crate::ascend::paddings(&checked.x, checked.windows).is_ok())
    }

    /// On Ascend, in one group. `input` and `out` are in NC1HWC0, the weight is in FRACTAL_Z, and the bias has a value
    /// for each channel of `out`.
    #[cfg(feature = "ascend")]
    pub fn run_blocked(
        &self,
        [input, weight]: [&Tensor; 2],
        taps: [usize; 2],
        bias: Option<&Tensor>,
        out: &Tensor,
    ) -> Result<()> {
        let (&[images, inner, height, width, 16], &[steps, outer, 16, 16]) = (input.shape(), weight.shape()) else {
            return Err(ruda_core::error!(Value, "{input:?} and {weight:?} are not in the cube's layouts"));
        };
        let like = |shape: &[usize]| Tensor::empty(&[], input.dtype(), ruda_core::Device::Cpu)?.broadcast_to(shape);
        let plain = [like(&[images, 16 * inner, height, width])?, like(&[16 * outer, 16 * inner, taps[0], taps[1]])?];
        let checked = self.check(&plain[0], &plain[1], bias)?;
        ensure!(steps == inner * taps[0] * taps[1], Value, "{weight:?} does not fit {input:?}");
        check_output(out, &[images, outer, checked.result[3], checked.result[4], 16], DType::F16)?;
        let problem = Correlation { activation: self.activation, ..checked.correlation(&checked.x) };
        crate::ascend::conv::correlate_blocked(&problem, [input, weight], out)
    }
}

//! The two passes that backends have kernels for: the correlation, and its weight's gradient.

use std::fmt;

use rublas::{Gemm, Panels, Window};
use ruda_core::{Device, Result};
use ruda_tensor::Tensor;
use ruprim::{Apply, Function};

use crate::{Activation, Nonlinearity, cpu, images::spatial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Config {
    /// Whatever the device or the passes choose.
    Composed,
    /// Each window is one pixel, so this is a matrix product.
    Pointwise,
    /// Each result by itself, for groups of few channels.
    Depthwise,
    /// The same on the CPU, along the lines of the images.
    Planes,
    /// The same on the CPU, from padded copies of a few channels at a time.
    Slabs,
    /// On the CPU, a product for all the taps, whose results are then shifted and summed.
    Shifts,
    /// On the CPU, products that read their windows from overlapping strips of the images.
    Strips,
    Patches,
    Winograd,
    #[cfg(feature = "cuda")]
    Windowed(rublas::kernel::MatmulConfig),
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            #[cfg(feature = "cuda")]
            Self::Windowed(config) => write!(f, "implicit GEMM on {config}"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) groups: usize,
    /// These two are of one group.
    pub(crate) features: usize,
    pub(crate) channels: usize,
    pub(crate) windows: [Window; 3],
}

impl Geometry {
    pub(crate) fn of(weight: &Tensor, windows: [Window; 3]) -> Self {
        Self { groups: weight.shape()[0], features: weight.shape()[1], channels: weight.shape()[2], windows }
    }

    pub(crate) fn taps(&self) -> usize {
        self.windows.iter().map(|window| window.taps).product()
    }

    /// The results in one channel of one image.
    pub(crate) fn pixels(&self) -> usize {
        self.windows.iter().map(|window| window.outputs).product()
    }

    /// A weight's axes, from a tensor that has them in this order and is contiguous.
    pub(crate) fn weight_from(&self, stored: &Tensor, order: [usize; 6]) -> Result<Tensor> {
        let lens = self.weight_shape();
        let back: Vec<_> =
            (0..6).filter_map(|axis| Some(order.iter().position(|&own| own == axis)? as isize)).collect();
        stored.reshaped(&order.map(|axis| lens[axis]))?.transpose(&back)
    }

    fn weight_shape(&self) -> [usize; 6] {
        let [depth, height, width] = self.windows.map(|window| window.taps);
        [self.groups, self.features, self.channels, depth, height, width]
    }

    /// From the images that a correlation saw and the gradient of those that it made, in any strides and float dtype.
    pub(crate) fn weight_gradient(&self, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        if x.size() == 0 || gradient.size() == 0 {
            return Tensor::zeros(&self.weight_shape(), x.dtype(), x.device());
        }
        dispatch!(x.device(), conv::weight_gradient(self, x, gradient))
    }
}

/// A correlation's weight as a matrix for each group, with a row for each channel at each tap.
pub(crate) fn by_tap(weight: &Tensor) -> Result<Tensor> {
    let [groups, features] = [0, 1].map(|axis| weight.shape()[axis]);
    weight.transpose(&[0, 3, 4, 5, 2, 1])?.reshaped(&[groups, weight.size() / groups / features, features])
}

/// `activation(bias + residual + the sum of each window's products with the weight)`. The windows may start and end
/// anywhere.
#[derive(Clone, Copy)]
pub(crate) struct Correlation<'a> {
    /// `[N, C, depth, height, width]`.
    pub(crate) x: &'a Tensor,
    /// `[groups, features, channels, depth, height, width]`, in the same dtype.
    pub(crate) weight: &'a Tensor,
    /// The weight as a [`Packing`](super::Packing) left it. Then `weight` gives only its shape.
    pub(crate) panels: Option<&'a Panels>,
    /// Contiguous, in that dtype or the one that it widens to.
    pub(crate) bias: Option<&'a Tensor>,
    /// It lies as the result does, and apart from it.
    pub(crate) residual: Option<&'a Tensor>,
    pub(crate) activation: Option<Activation>,
    pub(crate) windows: [Window; 3],
}

impl Correlation<'_> {
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry::of(self.weight, self.windows)
    }

    /// The best first.
    pub(crate) fn configs(&self) -> Result<Vec<Config>> {
        let own = match self.x.device() {
            _ if self.x.size() == 0 || self.weight.size() == 0 => return Ok(vec![Config::Composed]),
            Device::Cpu => cpu::conv::configs(self, false),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => crate::cuda::conv::configs(self)?,
            _ => return Ok(vec![Config::Composed]),
        };
        Ok(self.is_pointwise().then_some(Config::Pointwise).into_iter().chain(own).collect())
    }

    pub(super) fn is_pointwise(&self) -> bool {
        self.windows == spatial(self.x).map(Window::identity) && self.geometry().channels > 1
    }

    /// The config is one of [`Correlation::configs`]. `out` has the operands' dtype, and overlaps nothing.
    pub(crate) fn run(&self, config: Option<Config>, out: &Tensor) -> Result<()> {
        if out.size() == 0 {
            return Ok(());
        }
        if self.weight.size() == 0 {
            return if self.residual.is_some() { self.add_residual_after(config, out) } else { self.fill(out) };
        }
        // A config is of the device that it was chosen for, which a detour has left.
        match config.filter(|&config| config != Config::Composed) {
            None if self.is_pointwise() && !matches!(out.device(), Device::Ascend(_)) => self.multiply(out),
            Some(Config::Pointwise) => self.multiply(out),
            config => dispatch!(out.device(), conv::correlate(self, config, out)),
        }
    }

    /// For a kernel that takes no residual.
    pub(crate) fn add_residual_after(&self, config: Option<Config>, out: &Tensor) -> Result<()> {
        Self { residual: None, activation: None, ..*self }.run(config, out)?;
        if let Some(residual) = self.residual {
            Apply::new(Function::Add, &[out.into(), residual.into()]).out(out).run()?;
        }
        self.activation.map_or(Ok(()), |function| Nonlinearity::from(function).run(out, Some(out)).map(drop))
    }

    /// The result where no product reaches.
    pub(super) fn fill(&self, out: &Tensor) -> Result<()> {
        let Some(bias) = self.bias else { return out.assign(&Tensor::zeros(&[], out.dtype(), out.device())?) };
        let bias = bias.reshaped(&[bias.size(), 1, 1, 1])?;
        out.assign(&self.activation.map_or(Ok(bias.clone()), |function| Nonlinearity::from(function).run(&bias, None))?)
    }

    fn multiply(&self, out: &Tensor) -> Result<()> {
        let (geometry, images) = (self.geometry(), self.x.shape()[0]);
        let Geometry { groups, features, channels, .. } = geometry;
        let (weight, x) = (
            self.weight.reshaped(&[groups, features, channels])?,
            self.x.reshaped(&[images, groups, channels, geometry.pixels()])?,
        );
        let (bias, shape) = (
            self.bias.map(|bias| bias.reshaped(&[groups, features, 1])).transpose()?,
            [images, groups, features, geometry.pixels()],
        );
        if let Some(panels) = self.panels {
            return self.multiply_packed(panels, out);
        }
        let product = Gemm::new(&weight, &x).addend(bias.as_ref()).activation(self.activation).out_dtype(out.dtype());
        match (out.layout().reshape(&shape)?, self.residual) {
            (Some(_), None) => product.out(&out.reshaped(&shape)?).run().map(drop),
            (Some(_), Some(residual)) => {
                product.run_fused(None, Some(&residual.reshaped(&shape)?), &out.reshaped(&shape)?)
            }
            (None, None) => out.assign(&product.run()?.reshaped(out.shape())?),
            (None, Some(_)) => self.add_residual_after(Some(Config::Pointwise), out),
        }
    }

    fn multiply_packed(&self, panels: &Panels, out: &Tensor) -> Result<()> {
        let (Geometry { groups, features, channels, .. }, pixels) = (self.geometry(), out.size() / out.shape()[1]);
        if groups > 1 || !out.moved(1, 4).is_contiguous() {
            return cpu::conv::correlate(self, Some(Config::Patches), out);
        }
        let by_pixel = |images: &Tensor| images.moved(1, 4).reshaped(&[pixels, images.shape()[1]]);
        let (x, weight) = (by_pixel(self.x)?, self.weight.reshaped(&[features, channels])?);
        let product = Gemm::linear(&x, &weight).addend(self.bias).activation(self.activation);
        product.run_fused(Some(panels), self.residual.map(by_pixel).transpose()?.as_ref(), &by_pixel(out)?)
    }
}

//! Convolutions and their transposes: the checks, and the three passes that each is made of.

mod correlation;
mod fused;
mod spread;

pub(crate) use correlation::{Config, Correlation, Geometry, by_tap};
pub use fused::Packing;
use rublas::{Window, arrays::widened};
use ruda_core::{DType, Dims, Result, ensure};
use ruda_tensor::Tensor;
use ruprim::Reduction;

use crate::{
    Activation, Gradients, Nonlinearity,
    call::{call, check_shape, delivered, float_dtype, reduced, target},
    images::{Images, is_channels_last, spatial},
};

/// A convolution over the last one to three axes of `[N, C, ...]` or `[C, ...]`. An option is given once, or for each
/// axis. The result is channels-last if the input is.
///
/// ```
/// # use ruda_tensor::Tensor;
/// # use ruda_core::{DType, Device};
/// let ones = |shape| Tensor::ones(shape, DType::F32, Device::Cpu);
/// let (images, weight) = (ones(&[1, 3, 8, 8])?, ones(&[16, 3, 3, 3])?);
/// let layer = rudnn::Convolution::new(2).stride([2]).padding([1]);
/// let features = layer.run(&images, &weight, None, None)?;
/// assert_eq!(features.shape(), [1, 16, 4, 4]);
///
/// let gradients = layer.backward(&features, &images, &weight, None)?;
/// assert!(gradients.weight.is_some_and(|gradient| gradient.shape() == weight.shape()));
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Convolution {
    rank: usize,
    transposed: bool,
    stride: Vec<usize>,
    padding: Vec<usize>,
    same_padding: bool,
    output_padding: Vec<usize>,
    dilation: Vec<usize>,
    groups: usize,
    activation: Option<Activation>,
    gradients: [bool; 3],
}

/// A transposed convolution is the gradient of the plain one that the windows and the weight are of.
struct Checked {
    images: Images,
    x: Tensor,
    /// `[groups, features, channels, depth, height, width]`.
    weight: Tensor,
    bias: Option<Tensor>,
    windows: [Window; 3],
    result: [usize; 5],
}

impl Convolution {
    /// With a weight of `[out channels, in channels / groups, ...]`.
    pub fn new(rank: usize) -> Self {
        let (stride, padding, output_padding, dilation) = (vec![1], vec![0], vec![0], vec![1]);
        let (transposed, same_padding, activation, gradients) = (false, false, None, [true; 3]);
        Self {
            rank,
            transposed,
            stride,
            padding,
            same_padding,
            output_padding,
            dilation,
            groups: 1,
            activation,
            gradients,
        }
    }

    /// With a weight of `[in channels, out channels / groups, ...]`.
    pub fn transposed(rank: usize) -> Self {
        Self { transposed: true, ..Self::new(rank) }
    }

    ruda_core::setters! {
        /// From one window to the next.
        stride(stride: Vec<usize>);
        /// The zeros at each end.
        padding(padding: Vec<usize>);
        /// Pads so that the result has the input's lengths. An odd zero goes at the end.
        same_padding(same_padding: bool);
        /// Lengthens a transposed convolution's result.
        output_padding(output_padding: Vec<usize>);
        /// From one tap to the next.
        dilation(dilation: Vec<usize>);
        /// Each group of the result's channels sees only its own group of the input's.
        groups(groups: usize);
        /// Applied after the bias.
        activation(activation: Option<Activation>);
        /// Whether [`Convolution::backward`] finds those of the input, the weight and the bias.
        gradients(gradients: [bool; 3]);
    }

    /// `activation(convolution + bias)`.
    pub fn run(&self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, out: Option<&Tensor>) -> Result<Tensor> {
        self.run_with(None, input, weight, bias, out)
    }

    pub(crate) fn run_with(
        &self,
        config: Option<Config>,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        call(
            self.names()[0],
            [("input", input), ("weight", weight)],
            [("bias", bias)],
            out,
            |[x, weight], [bias], out| {
                let checked = self.check(x, weight, bias)?;
                let (images, shape) = (checked.images, checked.images.shape(&checked.result));
                let new = || images.lowered(&checked.new_like_input(checked.result)?);
                let result =
                    target((&shape, checked.x.dtype()), [x, weight].into_iter().chain(bias), out, |_| true, new)?;
                self.forward(&checked, self.activation, config, &images.lifted(&result)?)?;
                delivered(result, out)
            },
        )
    }

    /// The best first. A transposed convolution is several correlations, so it has no choice.
    pub(crate) fn configs(&self, input: &Tensor, weight: &Tensor) -> Result<Vec<Config>> {
        let checked = self.check(input, weight, None)?;
        if self.transposed { Ok(vec![Config::Composed]) } else { checked.correlation(&checked.x).configs() }
    }

    /// With an activation, the forward pass is run again.
    pub fn backward(
        &self,
        grad_output: &Tensor,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Gradients> {
        let required = [("grad_output", grad_output), ("input", input), ("weight", weight)];
        call(self.names()[1], required, [("bias", bias)], None, |[gradient, input, weight], [bias], _| {
            let checked = self.check(input, weight, bias)?;
            let Checked { images, x, windows, .. } = &checked;
            check_shape("grad_output", gradient, &images.shape(&checked.result))?;
            let mut gradient = images.lifted(gradient)?.astype(x.dtype())?;
            if let Some(activation) = self.activation {
                let before = checked.new_like_input(checked.result)?;
                self.forward(&checked, None, None, &before)?;
                gradient =
                    Nonlinearity::from(activation).passes()[1].1.of(&[(&gradient).into(), (&before).into()], None)?;
            }
            let of_input = || {
                let result = checked.new_like_input([0, 1, 2, 3, 4].map(|axis| x.shape()[axis]))?;
                let pass = Correlation { bias: None, ..checked.correlation(&gradient) };
                if self.transposed {
                    pass.run(None, &result)?
                } else {
                    pass.spread(&result)?
                };
                images.lowered(&result)?.astype(float_dtype([input])?)
            };
            let of_weight = || {
                let (seen, made) = if self.transposed { (&gradient, x) } else { (x, &gradient) };
                let sums = Geometry::of(&checked.weight, *windows).weight_gradient(seen, made)?;
                let result = Tensor::empty_like(&[weight.into()], weight.shape(), float_dtype([weight])?, x.device())?;
                result.reshaped(sums.shape())?.assign(&sums).map(|()| result)
            };
            let of_bias = |bias: &Tensor| {
                reduced(Reduction::Sum, &gradient, &[0, 2, 3, 4])?.reshaped(bias.shape())?.astype(float_dtype([bias])?)
            };
            Ok(Gradients {
                input: self.gradients[0].then(of_input).transpose()?,
                weight: self.gradients[1].then(of_weight).transpose()?,
                bias: bias.filter(|_| self.gradients[2]).map(of_bias).transpose()?,
            })
        })
    }

    fn names(&self) -> [&'static str; 2] {
        (if self.transposed { by_rank!("conv_transpose") } else { by_rank!("conv") })[self.rank.clamp(1, 3) - 1]
    }

    fn forward(
        &self,
        checked: &Checked,
        activation: Option<Activation>,
        config: Option<Config>,
        out: &Tensor,
    ) -> Result<()> {
        let pass = Correlation { activation, ..checked.correlation(&checked.x) };
        if self.transposed { pass.spread(out) } else { pass.run(config, out) }
    }

    fn check(&self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Checked> {
        let (images, dtype, groups) = (Images::of(input, self.rank)?, float_dtype([input, weight])?, self.groups);
        let (x, shapes) = (images.lifted(input)?, [input, weight].map(|operand| Dims(operand.shape())));
        ensure!(weight.rank() == self.rank + 2, Value, "weight must have {} axes, and is {}", self.rank + 2, shapes[1]);
        let [features, channels] = [0, 1].map(|axis| weight.shape()[axis]);
        ensure!(
            groups > 0 && features.is_multiple_of(groups),
            Value,
            "weight is {}, which cannot form {groups} groups",
            shapes[1]
        );
        let all = channels.saturating_mul(groups);
        let (read, made) = if self.transposed { (features, all) } else { (all, features) };
        ensure!(
            x.shape()[1] == read,
            Value,
            "input is {} and weight is {}; the input must have {read} channels",
            shapes[0],
            shapes[1]
        );
        bias.map_or(Ok(()), |bias| check_shape("bias", bias, &[made]))?;

        let (lens, taps) = (spatial(&x), images.sizes("the kernel's size", &weight.shape()[2..], 1)?);
        let (strides, dilations) =
            (images.sizes("stride", &self.stride, 1)?, images.sizes("dilation", &self.dilation, 1)?);
        let (paddings, extras) =
            (images.sizes("padding", &self.padding, 0)?, images.sizes("output_padding", &self.output_padding, 0)?);
        let keeps_lens = !self.transposed && strides == [1; 3];
        ensure!(
            keeps_lens || !self.same_padding,
            Value,
            "padding \"same\" needs a plain convolution with a stride of one"
        );
        let (mut windows, mut result) = (lens.map(Window::identity), [x.shape()[0], made, 0, 0, 0]);
        for axis in 0..3 {
            let (len, stride, dilation, extra) = (lens[axis], strides[axis], dilations[axis], extras[axis]);
            let reach = (taps[axis] - 1) * dilation + 1;
            let padding = if self.same_padding { reach - 1 } else { 2 * paddings[axis] };
            let most = if self.transposed { stride.max(dilation) - 1 } else { 0 };
            ensure!(extra <= most, Value, "output_padding is {extra}, and can be at most {most}");
            result[2 + axis] = match self.transposed {
                true => {
                    len.saturating_sub(1).saturating_mul(stride).saturating_add(reach + extra).saturating_sub(padding)
                }
                false => (len + padding).checked_sub(reach).map_or(0, |room| room / stride + 1),
            };
            ensure!(
                len > 0 && result[2 + axis] > 0,
                Value,
                "input is {} and weight is {}, which leaves no result",
                shapes[0],
                shapes[1]
            );
            let outputs = if self.transposed { len } else { result[2 + axis] };
            windows[axis] = Window { taps: taps[axis], stride, dilation, before: padding as isize / 2, outputs };
        }
        let weight = weight.astype(dtype)?.reshaped(&[&[groups, features / groups, channels], &taps[..]].concat())?;
        let bias = bias
            .map(|bias| bias.astype(if bias.dtype() == dtype { dtype } else { widened(dtype) })?.contiguous())
            .transpose()?;
        Ok(Checked { images, x: x.astype(dtype)?, weight, bias, windows, result })
    }
}

impl Checked {
    fn new_like_input(&self, lens: [usize; 5]) -> Result<Tensor> {
        self.images.empty(lens, self.dtype(), self.x.device(), is_channels_last(&self.x))
    }

    fn dtype(&self) -> DType {
        self.x.dtype()
    }

    fn correlation<'a>(&'a self, x: &'a Tensor) -> Correlation<'a> {
        let (weight, bias, windows) = (&self.weight, self.bias.as_ref(), self.windows);
        Correlation { x, weight, panels: None, bias, residual: None, activation: None, windows }
    }
}

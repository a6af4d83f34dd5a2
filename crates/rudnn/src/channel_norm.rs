//! Norms whose weights are by channel. Most are composed from reductions, so that they follow any layout.

use rublas::arrays::widened;
use ruda_core::{Backend, Device, Dims, Kind, Named, Result, ensure, error};
use ruda_tensor::Tensor;
use ruprim::{Apply, Function, Reduction, add, multiply, negative, rsqrt, subtract};

use crate::{
    Gradients,
    call::{call, check_shape, delivered, float_dtype, reduced, summed_like, wide},
    cpu,
    images::dense,
    pointwise::Pointwise,
    rows::{self, RowFunction, Rows},
};

/// A kernel that keeps each group to itself needs this many to fill a device, unless they are this short.
const ENOUGH_GROUPS: usize = 16;
const SHORT_GROUP: usize = 1 << 16;
/// On a GPU, copying this many elements into order and back takes less than launching the reductions does.
const REORDERED_ELEMENTS: usize = 1 << 22;

/// `batch_norm`, of an input that is `[N, C, ...]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm<'a> {
    running: [Option<&'a Tensor>; 2],
    training: bool,
    momentum: f64,
    eps: f64,
}

/// `group_norm`, of an input that is `[N, C, ...]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GroupNorm {
    groups: usize,
    eps: f64,
}

impl<'a> BatchNorm<'a> {
    /// With the running mean and variance, which may both be absent in training.
    pub fn new(running_mean: Option<&'a Tensor>, running_var: Option<&'a Tensor>) -> Self {
        Self { running: [running_mean, running_var], training: false, momentum: 0.1, eps: 1e-5 }
    }

    ruda_core::setters! {
        /// Uses the batch's own statistics, and moves the running ones toward them, in place.
        training(training: bool);
        /// How far they move.
        momentum(momentum: f64);
        /// Added to the variance.
        eps(eps: f64);
    }

    /// The result has the input's dtype and layout.
    pub fn run(
        &self,
        input: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        let updated = self.running.into_iter().flatten().filter(|_| self.training);
        let is_float = updated.clone().all(|running| running.dtype().kind() == Kind::Float);
        let check = if is_float { Ok(()) } else { Err(error!(Type, "the running statistics must be floats")) };
        check
            .and(updated.clone().try_for_each(|running| running.check_writable("a running statistic")))
            .named("batch_norm")?;
        let (result, moved) =
            call("batch_norm", [("input", input)], self.optional(weight, bias), out, |[x], operands, out| {
                let norm = self.prepare(x, operands)?;
                let count = (x.size() / x.shape()[1].max(1)) as f64;
                let moved = |running: &Tensor, own: &Tensor, correction: f64| {
                    let kept = wide(Function::Multiply, &[running.into(), (1.0 - self.momentum).into()])?;
                    add(&kept, &multiply(&own.reshaped(running.shape())?, self.momentum * correction)?)?
                        .astype(running.dtype())
                };
                let moved = match operands {
                    [_, _, Some(mean), Some(variance)] if self.training && x.size() > 0 => {
                        vec![moved(mean, &norm.mean, 1.0)?, moved(variance, &norm.variance, count / (count - 1.0))?]
                    }
                    _ => Vec::new(),
                };
                Ok((norm.forward(x, out)?, moved))
            })?;
        updated.zip(&moved).try_for_each(|(running, moved)| running.assign(moved)).named("batch_norm").map(|()| result)
    }

    /// The running statistics are left as they are.
    pub fn backward(
        &self,
        grad_output: &Tensor,
        input: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Gradients> {
        let required = [("grad_output", grad_output), ("input", input)];
        call("batch_norm_backward", required, self.optional(weight, bias), None, |[gradient, x], operands, _| {
            self.prepare(x, operands)?.backward(gradient, x)
        })
    }

    fn optional(
        &self,
        weight: Option<&'a Tensor>,
        bias: Option<&'a Tensor>,
    ) -> [(&'static str, Option<&'a Tensor>); 4] {
        [("weight", weight), ("bias", bias), ("running_mean", self.running[0]), ("running_var", self.running[1])]
    }

    fn prepare(&self, x: &Tensor, [weight, bias, mean, variance]: [Option<&Tensor>; 4]) -> Result<Norm> {
        let channels = channels_of(x)?;
        let shape: Vec<_> = (1..x.rank()).map(|axis| if axis == 1 { channels } else { 1 }).collect();
        let running = (by_channel("running_mean", mean, &shape)?, by_channel("running_var", variance, &shape)?);
        let statistics = match running {
            (Some(_), None) | (None, Some(_)) => return Err(error!(Value, "running_mean and running_var go together")),
            (Some(mean), Some(variance)) if !self.training => Some([mean, variance]),
            _ => None,
        };
        ensure!(
            self.training || statistics.is_some(),
            Value,
            "running_mean and running_var are needed, unless training"
        );
        ensure!(
            !self.training || x.size() != channels || channels == 0,
            Value,
            "training needs more than one value for each channel"
        );
        let axes = (0..x.rank() as isize).filter(|&axis| axis != 1).collect();
        Norm::new(x.clone(), axes, statistics, [weight, bias], &shape, self.eps)
    }
}

impl GroupNorm {
    /// Each sample's channels fall into so many groups.
    pub fn new(num_groups: usize) -> Self {
        Self { groups: num_groups, eps: 1e-5 }
    }

    ruda_core::setters! {
        /// Added to the variance.
        eps(eps: f64);
    }

    /// The result has the input's dtype and layout.
    pub fn run(
        &self,
        input: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        out: Option<&Tensor>,
    ) -> Result<Tensor> {
        call("group_norm", [("input", input)], [("weight", weight), ("bias", bias)], out, |[x], parameters, out| {
            self.check(x)?;
            if Self::suits_pixels(x) {
                self.by_pixels(x, parameters, out)
            } else if self.suits_rows(x) {
                self.by_rows(x, parameters, out)
            } else {
                self.prepare(x, parameters)?.forward(x, out)
            }
        })
    }

    /// The statistics are found again.
    pub fn backward(
        &self,
        grad_output: &Tensor,
        input: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Gradients> {
        let required = [("grad_output", grad_output), ("input", input)];
        call(
            "group_norm_backward",
            required,
            [("weight", weight), ("bias", bias)],
            None,
            |[gradient, x], parameters, _| self.prepare(x, parameters)?.backward(gradient, x),
        )
    }

    /// Returns the channels.
    fn check(&self, x: &Tensor) -> Result<usize> {
        let (channels, groups) = (channels_of(x)?, self.groups);
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            Value,
            "{channels} channels cannot form {groups} equal groups"
        );
        Ok(channels)
    }

    fn suits_pixels(x: &Tensor) -> bool {
        x.device() == Device::Cpu && x.size() > 0 && !x.is_contiguous() && x.moved(1, x.rank() - 1).is_contiguous()
    }

    fn by_pixels(&self, x: &Tensor, parameters: [Option<&Tensor>; 2], out: Option<&Tensor>) -> Result<Tensor> {
        let ([images, channels], last, dtype) = ([0, 1].map(|axis| x.shape()[axis]), x.rank() - 1, float_dtype([x])?);
        let [weight, bias] = rows::parameters(parameters, &[channels], dtype)?;
        let (pixels, shape) = (x.moved(1, last), [images, x.size() / images / channels, channels]);
        let result = Tensor::empty(pixels.shape(), dtype, x.device())?;
        cpu::group_norm::run(&cpu::group_norm::Problem {
            x: &dense(&pixels, dtype)?.reshaped(&shape)?,
            out: &result.reshaped(&shape)?,
            groups: self.groups,
            parameters: [weight.as_ref(), bias.as_ref()],
            eps: self.eps,
        })?;
        delivered(result.moved(last, 1), out)
    }

    fn suits_rows(&self, x: &Tensor) -> bool {
        let is_in_order = match x.device().backend() {
            Backend::Cpu => true,
            Backend::Cuda => x.is_contiguous() || x.size() <= REORDERED_ELEMENTS,
            _ => false,
        };
        let count = || x.shape()[0] * self.groups;
        is_in_order && x.size() > 0 && (count() >= ENOUGH_GROUPS || x.size() / count() <= SHORT_GROUP)
    }

    fn by_rows(&self, x: &Tensor, parameters: [Option<&Tensor>; 2], out: Option<&Tensor>) -> Result<Tensor> {
        let (dtype, count) = (float_dtype([x])?, x.shape()[0] * self.groups);
        let [weight, bias] = rows::parameters(parameters, &x.shape()[1..2], dtype)?;
        let rows = x.astype(dtype)?.contiguous()?.reshaped(&[count, x.size() / count])?;
        let result = Tensor::empty(x.shape(), dtype, x.device())?;
        Rows {
            weight: weight.as_ref(),
            bias: bias.as_ref(),
            sets: self.groups,
            spread: x.shape()[2..].iter().product(),
            eps: self.eps,
            ..Rows::new(RowFunction::Norm { centers: true }, &rows, &result.reshaped(rows.shape())?)
        }
        .run()?;
        match out {
            None if !x.is_contiguous() => {
                delivered(result, Some(&Tensor::empty_like(&[x.into()], x.shape(), dtype, x.device())?))
            }
            _ => delivered(result, out),
        }
    }

    fn prepare(&self, x: &Tensor, parameters: [Option<&Tensor>; 2]) -> Result<Norm> {
        let (channels, groups) = (self.check(x)?, self.groups);
        let split = [&[x.shape()[0], groups, channels / groups], &x.shape()[2..]].concat();
        let shape: Vec<_> = (1..split.len()).map(|axis| if axis < 3 { split[axis] } else { 1 }).collect();
        Norm::new(x.reshaped(&split)?, (2..split.len() as isize).collect(), None, parameters, &shape, self.eps)
    }
}

fn channels_of(x: &Tensor) -> Result<usize> {
    ensure!(x.rank() >= 2, Value, "input must be [N, C, ...], not {}", Dims(x.shape()));
    Ok(x.shape()[1])
}

fn by_channel(name: &str, values: Option<&Tensor>, shape: &[usize]) -> Result<Option<Tensor>> {
    values
        .map(|values| check_shape(name, values, &[shape.iter().product()]).and_then(|()| values.reshaped(shape)))
        .transpose()
}

/// Everything broadcasts to `x`.
struct Norm {
    x: Tensor,
    /// Those that the statistics were taken over, unless they were given.
    axes: Option<Vec<isize>>,
    mean: Tensor,
    variance: Tensor,
    factor: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
}

impl Norm {
    fn new(
        x: Tensor,
        axes: Vec<isize>,
        given: Option<[Tensor; 2]>,
        [weight, bias]: [Option<&Tensor>; 2],
        shape: &[usize],
        eps: f64,
    ) -> Result<Self> {
        let (weight, bias) = (by_channel("weight", weight, shape)?, by_channel("bias", bias, shape)?);
        let dtype = widened(float_dtype([&x])?);
        let (mean, variance) = match &given {
            Some([mean, variance]) => (mean.astype(dtype)?, variance.astype(dtype)?),
            None => (reduced(Reduction::Mean, &x, &axes)?, reduced(Reduction::Var, &x, &axes)?),
        };
        let factor = rsqrt(&add(&variance, eps)?)?;
        Ok(Self { x, axes: given.is_none().then_some(axes), mean, variance, factor, weight, bias })
    }

    fn forward(&self, input: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        let scale =
            self.weight.as_ref().map_or_else(|| Ok(self.factor.clone()), |weight| multiply(&self.factor, weight))?;
        let shift = multiply(&self.mean, &scale)?;
        let shift = self.bias.as_ref().map_or_else(|| negative(&shift), |bias| subtract(bias, &shift))?;
        let result = Tensor::empty_like(&[input.into()], input.shape(), float_dtype([input])?, input.device())?;
        let operands = [(&scale).into(), (&self.x).into(), (&shift).into()];
        Apply::new(Function::MultiplyAdd, &operands).out(&result.reshaped(self.x.shape())?).run()?;
        delivered(result, out)
    }

    fn backward(&self, gradient: &Tensor, input: &Tensor) -> Result<Gradients> {
        check_shape("grad_output", gradient, input.shape())?;
        let (gradient, factor) = (gradient.reshaped(self.x.shape())?, &self.factor);
        let normal = Pointwise::Standardize.of(&[(&self.x).into(), (&self.mean).into(), factor.into()], None)?;
        let weighted =
            wide(Function::Multiply, &[(&gradient).into(), self.weight.as_ref().map_or(1.into(), Into::into)])?;
        let result = Tensor::empty_like(&[input.into()], input.shape(), float_dtype([input])?, input.device())?;
        let (rest, level) = match &self.axes {
            Some(axes) => {
                let slope = negative(&reduced(Reduction::Mean, &multiply(&weighted, &normal)?, axes)?)?;
                let rest = wide(Function::MultiplyAdd, &[(&slope).into(), (&normal).into(), (&weighted).into()])?;
                (rest, Some(reduced(Reduction::Mean, &weighted, axes)?))
            }
            None => (weighted, None),
        };
        let operands = [(&rest).into(), level.as_ref().map_or(0.into(), Into::into), factor.into()];
        Pointwise::Standardize.into(result.dtype(), &operands, Some(&result.reshaped(self.x.shape())?))?;
        let flat = |terms: &Tensor, parameter: &Tensor| summed_like(terms, parameter)?.reshaped(&[parameter.size()]);
        Ok(Gradients {
            input: Some(result),
            weight: self.weight.as_ref().map(|weight| flat(&multiply(&gradient, &normal)?, weight)).transpose()?,
            bias: self.bias.as_ref().map(|bias| flat(&gradient, bias)).transpose()?,
        })
    }
}

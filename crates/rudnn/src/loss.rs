//! The cross entropy.

use std::str::FromStr;

use rublas::arrays::{lifted, widened};
use ruda_core::{DType, Dims, Error, Index, Kind, Result, ensure, error};
use ruda_tensor::Tensor;
use ruprim::{
    Function, OutOfRange, Reduce, Reduction, add, divide, multiply, not_equal, subtract, take_along_axis, r#where,
};

use crate::{
    call::{call, check_shape, float_dtype, reduced, wide},
    embedding::checked_indices,
    pointwise::Pointwise,
    rows::{RowFunction, Rows},
};

/// How the samples' losses are joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReduction {
    /// They are not.
    None,
    /// Their sum over that of their classes' weights, or with probabilities over their number.
    #[default]
    Mean,
    /// Their sum.
    Sum,
}

impl FromStr for LossReduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "none" => Ok(Self::None),
            "mean" => Ok(Self::Mean),
            "sum" => Ok(Self::Sum),
            _ => Err(error!(Value, "reduction must be \"none\", \"mean\" or \"sum\", not {name:?}")),
        }
    }
}

/// `cross_entropy`, of logits that are `[C]` or `[N, C, ...]`, against classes or their probabilities.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CrossEntropy {
    ignore_index: i64,
    reduction: LossReduction,
    label_smoothing: f64,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self { ignore_index: -100, reduction: LossReduction::Mean, label_smoothing: 0.0 }
    }
}

/// The classes are the last axis. A loss is minus the sum of the targets times the logarithms of the probabilities.
struct Samples {
    logits: Tensor,
    /// Each sample's greatest logit, and the logarithm of its sum after that is subtracted.
    statistics: [Tensor; 2],
    /// Each sample's class, and its target there.
    chosen: Option<(Tensor, Tensor)>,
    /// Targets for every class, which add to those.
    spread: Option<Tensor>,
    divisor: Option<Tensor>,
}

impl CrossEntropy {
    ruda_core::setters! {
        /// A sample of this class counts for nothing.
        ignore_index(ignore_index: i64);
        /// How the losses are joined.
        reduction(reduction: LossReduction);
        /// The share of each target that is spread over all the classes.
        label_smoothing(label_smoothing: f64);
    }

    /// `weight` has an element for each class.
    pub fn run(&self, input: &Tensor, target: &Tensor, weight: Option<&Tensor>) -> Result<Tensor> {
        call(
            "cross_entropy",
            [("input", input), ("target", target)],
            [("weight", weight)],
            None,
            |[x, target], [weight], _| {
                let Samples { logits, statistics: [shift, logarithm], chosen, spread, divisor } =
                    self.samples(x, target, weight)?;
                let surprise = |logits: &Tensor| add(&subtract(&shift, logits)?, &logarithm);
                let mut losses = Tensor::zeros(shift.shape(), shift.dtype(), x.device())?;
                if let Some((classes, shares)) = chosen {
                    losses = r#where(
                        &shares,
                        &multiply(&surprise(&take_along_axis(&logits, &classes, Some(-1))?)?, &shares)?,
                        0,
                    )?;
                }
                if let Some(shares) = spread {
                    let terms = r#where(&shares, &multiply(&surprise(&logits)?, &shares)?, 0)?;
                    losses = add(&losses, &reduced(Reduction::Sum, &terms, &[-1])?)?;
                }
                let losses = match self.reduction {
                    LossReduction::None => losses.index(&[Index::Ellipsis, Index::At(0)])?,
                    _ => Reduce::new(Reduction::Sum, &losses).run()?,
                };
                divisor.map_or(Ok(losses.clone()), |divisor| divide(&losses, &divisor))?.astype(logits.dtype())
            },
        )
    }

    /// The gradient of the logits.
    pub fn backward(
        &self,
        grad_output: &Tensor,
        input: &Tensor,
        target: &Tensor,
        weight: Option<&Tensor>,
    ) -> Result<Tensor> {
        let required = [("grad_output", grad_output), ("input", input), ("target", target)];
        call("cross_entropy_backward", required, [("weight", weight)], None, |[gradient, x, target], [weight], _| {
            let Samples { logits, statistics: [shift, logarithm], chosen, spread, divisor } =
                self.samples(x, target, weight)?;
            let (dtype, last) = (shift.dtype(), logits.rank() - 1);
            check_shape(
                "grad_output",
                gradient,
                if self.reduction == LossReduction::None { &logits.shape()[..last] } else { &[] },
            )?;
            let mut gradient = lifted(gradient, 0)?.astype(dtype)?;
            if let Some(divisor) = divisor {
                gradient = r#where(&divisor, &divide(&gradient, &divisor)?, 0)?;
            }
            let mut total = spread.as_ref().map_or_else(
                || Tensor::zeros(&[], dtype, x.device()),
                |shares| reduced(Reduction::Sum, shares, &[-1]),
            )?;
            if let Some((_, shares)) = &chosen {
                total = add(&total, shares)?;
            }
            let factor = Pointwise::ScaledExp.of(
                &[(&ruprim::negative(&logarithm)?).into(), 0.into(), (&multiply(&total, &gradient)?).into()],
                None,
            )?;
            let expected = |logits: &Tensor, dtype| {
                Pointwise::ScaledExp.into(dtype, &[logits.into(), (&shift).into(), (&factor).into()], None)
            };
            let result = match &spread {
                Some(shares) => subtract(&expected(&logits, dtype)?, &multiply(shares, &gradient)?)?,
                None => expected(&logits, logits.dtype())?,
            };
            if let Some((classes, shares)) = chosen {
                let before = match spread {
                    Some(_) => take_along_axis(&result, &classes, Some(-1))?,
                    None => expected(&take_along_axis(&logits, &classes, Some(-1))?, dtype)?,
                };
                let after = subtract(&before, &multiply(&shares, &gradient)?)?.astype(result.dtype())?;
                ruprim::put_along_axis(&result, &classes, &after, Some(-1))?;
            }
            result.astype(logits.dtype())?.moved(last, last.min(1)).contiguous()
        })
    }

    fn samples(&self, x: &Tensor, target: &Tensor, weight: Option<&Tensor>) -> Result<Samples> {
        let (smoothing, device) = (self.label_smoothing, x.device());
        ensure!((0.0..=1.0).contains(&smoothing), Value, "label_smoothing must be from 0 to 1, not {smoothing}");
        let last = x.rank().saturating_sub(1);
        let classes = x.shape().get(last.min(1)).copied().unwrap_or(0);
        ensure!(classes > 0, Value, "input must be [C] or [N, C, ...] with some classes, and is {}", Dims(x.shape()));
        let logits = x.moved(last.min(1), last).astype(float_dtype([x])?)?.contiguous()?;
        let (samples, dtype) = (&logits.shape()[..last], widened(logits.dtype()));
        weight.map_or(Ok(()), |weight| check_shape("weight", weight, &[classes]))?;
        let weight = weight.map_or_else(|| Tensor::ones(&[classes], dtype, device), |weight| weight.astype(dtype))?;

        let (chosen, spread, divisor) =
            if target.dtype().kind() >= Kind::Float && (target.size() > 0 || target.rank() > last) {
                check_shape("a target of probabilities", target, x.shape())?;
                let kept = multiply(&target.moved(last.min(1), last).astype(dtype)?, 1.0 - smoothing)?;
                let count = Tensor::full(&[], samples.iter().product::<usize>() as f64, dtype, device)?;
                (None, Some(multiply(&add(&kept, smoothing / classes as f64)?, &weight)?), count)
            } else {
                check_shape("a target of classes", target, samples)?;
                let target = lifted(&ruprim::as_indices("target", target)?.astype(DType::I64)?, 0)?;
                let counts = not_equal(&target, self.ignore_index)?;
                let chosen = checked_indices("target", &r#where(&counts, &target, 0)?, classes)?;
                let shares = r#where(&counts, &ruprim::take(&weight, &chosen, None, OutOfRange::Raise, None)?, 0)?;
                let spread = (smoothing > 0.0)
                    .then(|| multiply(&multiply(&weight, smoothing / classes as f64)?, &counts))
                    .transpose()?;
                let kept = wide(Function::Multiply, &[(&shares).into(), (1.0 - smoothing).into()])?;
                (Some((chosen, kept)), spread, Reduce::new(Reduction::Sum, &shares).run()?)
            };
        let both = Tensor::empty(&[2, samples.iter().product()], dtype, device)?;
        Rows { extra: Some(&both), ..Rows::new(RowFunction::LogSoftmax, &logits, None) }.run()?;
        let [shift, logarithm] =
            [0, 1].map(|which| both.narrow(0, which..which + 1).reshaped(&[samples, &[1]].concat()));
        let divisor = (self.reduction == LossReduction::Mean).then_some(divisor);
        Ok(Samples { statistics: [shift?, logarithm?], logits, chosen, spread, divisor })
    }
}

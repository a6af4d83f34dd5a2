//! Softmaxes and norms, from reductions and the fused steps between them.

use rublas::arrays::apply;
use ruda_core::{DType, Result};
use ruda_tensor::{Operand, Tensor, Traversal, ascend::declined};
use ruprim::{Function, Reduction};

use super::pointwise;
use crate::{
    call::{reduced, wide},
    pointwise::Pointwise,
    rows::{RowFunction, Rows},
};

/// Half of what a hidden score is.
const LOWEST_SHIFT: f64 = -5e37;

fn fused(function: &str, operands: &[Operand], like: &Tensor, dtype: DType) -> Result<Tensor> {
    let result = Tensor::empty(like.shape(), dtype, like.device())?;
    pointwise::apply(function, &Traversal::new(&result, operands)).map(|()| result)
}

pub(crate) fn run(rows: &Rows) -> Result<()> {
    let x = &rows.x.reshaped(&rows.sizes())?;
    let (Some(out), DType::F16 | DType::F32) = (rows.out, x.dtype()) else {
        return Err(declined(format_args!("rows of {}", x.dtype())));
    };
    let out = &out.reshaped(x.shape())?;
    match rows.function {
        RowFunction::Softmax | RowFunction::LogSoftmax | RowFunction::SoftmaxOrZeros => {
            let shift = ruprim::Reduce::new(Reduction::Max, x).axes(&[1]).keepdims(true).run()?.astype(DType::F32)?;
            let shift = if rows.function == RowFunction::SoftmaxOrZeros {
                ruprim::maximum(&shift, LOWEST_SHIFT)?
            } else {
                shift
            };
            let weights = Pointwise::ScaledExp.of(&[x.into(), (&shift).into(), 1.into()], None)?;
            // The greatest weight is one, unless there is none.
            let total = ruprim::maximum(&reduced(Reduction::Sum, &weights, &[1])?, 1)?;
            let logarithm = || fused("Log", &[(&total).into()], &total, DType::F32);
            if let Some(extra) = rows.extra {
                extra.reshaped(&[2, x.shape()[0], 1])?.assign(&ruprim::stack(
                    &[&shift, &logarithm()?],
                    0,
                    None,
                    None,
                )?)?;
            }
            match rows.function {
                RowFunction::LogSoftmax => {
                    out.assign(&fused("Lowered", &[x.into(), (&shift).into(), (&logarithm()?).into()], x, out.dtype())?)
                }
                _ => apply(Function::Multiply, &[(&weights).into(), (&ruprim::reciprocal(&total)?).into()], Some(out))
                    .map(drop),
            }
        }
        RowFunction::Norm { centers } => {
            let center = centers.then(|| reduced(Reduction::Mean, x, &[1])).transpose()?;
            let spread = if centers {
                reduced(Reduction::Var, x, &[1])?
            } else {
                reduced(Reduction::Mean, &wide(Function::Square, &[x.into()])?, &[1])?
            };
            let factor = ruprim::rsqrt(&ruprim::add(&spread, rows.eps)?)?;
            let normal = Pointwise::Standardize
                .of(&[x.into(), center.as_ref().map_or(0.into(), Into::into), (&factor).into()], None)?;
            let (weight, bias) = (rows.weight.map_or(1.into(), Into::into), rows.bias.map_or(0.into(), Into::into));
            apply(Function::MultiplyAdd, &[weight, (&normal).into(), bias], Some(out)).map(drop)
        }
        _ => Err(declined("a gradient")),
    }
}

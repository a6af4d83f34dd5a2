//! The elementwise functions that take more than operands.

use ruda_core::{DType, Kind, Named, Result, Scalar, ensure};
use ruda_tensor::{Operand, Site, Tensor, check_output, common_device};

use super::{Apply, Function, functions::*, is_integer, widened};
use crate::{detour, job::deliver};

/// `x1` where the condition is true, and `x2` elsewhere.
pub fn r#where<'a>(
    condition: impl Into<Operand<'a>>,
    x1: impl Into<Operand<'a>>,
    x2: impl Into<Operand<'a>>,
) -> Result<Tensor> {
    Apply::new(Function::Where, &[condition.into(), x1.into(), x2.into()]).run()
}

/// `x`, held between the bounds that are given. NaN in any of the three gives NaN.
pub fn clip(x: Operand, min: Option<Operand>, max: Option<Operand>, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([Some(x), min, max].into_iter().filter_map(|operand| operand?.tensor()), out) {
        return detour.if_declined("clip", |site| {
            let [min, max] = [min, max].map(|bound| bound.map(|bound| site.of_operand(bound)));
            clip(site.of_operand(x), min, max, site.out())
        });
    }
    // An integer beyond the dtype's range, on its own side, bounds nothing.
    let is_idle = |bound: &Operand, below: bool| {
        let unfit = |number: Scalar| number.check_fits(x.dtype()).is_err() && (number.to::<f64>() < 0.0) == below;
        is_integer(x.dtype()) && is_integer(bound.dtype()) && bound.scalar().is_some_and(unfit)
    };
    match (min.filter(|min| !is_idle(min, true)), max.filter(|max| !is_idle(max, false))) {
        (Some(min), Some(max)) => Apply::new(Function::Clip, &[x, min, max]).out(out).run(),
        (None, Some(max)) => Apply::new(Function::Minimum, &[x, max]).out(out).run(),
        (min, None) => Apply::new(Function::Maximum, &[x, min.unwrap_or(x)]).out(out).run(),
    }
    .named("clip")
}

/// `x` to so many decimal places, with ties to even, in its own dtype. Negative places round to tens and beyond.
pub fn round(x: &Tensor, decimals: i32, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([x], out) {
        let round = |site: &Site| round(site.of(x), decimals, site.out());
        let is_one_step = decimals == 0 || (decimals > 0 && is_integer(x.dtype()));
        return if is_one_step { detour.if_declined("round", round) } else { detour.always("round", round) };
    }
    let round = || {
        match decimals {
            0.. if is_integer(x.dtype()) => return Apply::new(Function::Positive, &[x.into()]).out(out).run(),
            0 => return Apply::new(Function::Rint, &[x.into()]).out(out).run(),
            _ => ensure!(x.dtype() != DType::Bool, Type, "bool has no decimal places"),
        }
        common_device([("x", Some(x)), ("out", out)])?;
        out.map_or(Ok(()), |out| check_output(out, x.shape(), x.dtype()))?;
        let wide = if x.dtype().kind() < Kind::Float { DType::F64 } else { widened(x.dtype()) };
        let (values, factor) = (x.astype(wide)?, libm::exp10(f64::from(decimals).abs()));
        let rounded = match decimals {
            ..0 => multiply(&rint(&divide(&values, factor)?)?, factor)?,
            _ => divide(&rint(&multiply(&values, factor)?)?, factor)?,
        };
        // Scaling can overflow. Then there are no digits to drop, or else none to keep.
        let fallback = if decimals < 0 { multiply(&values, 0)? } else { values.clone() };
        let fallback = r#where(&isfinite(&values)?, &fallback, &values)?;
        deliver(r#where(&isfinite(&rounded)?, &rounded, &fallback)?.astype(x.dtype())?, out)
    };
    round().named("round")
}

//! Uniform and normal floats. Parameters that are arrays are applied by ruprim, in the kernels' own steps.

use ruda_core::{DType, Kind, Result, Scalar, bf16, ensure, f16};
use ruda_tensor::{Operand, Tensor};
use ruprim::{
    abs, add, greater_equal, isfinite, less_equal, logical_and, maximum, minimum, multiply, nextafter, subtract,
};

use crate::{
    Generator, Output,
    generator::as_array,
    law::{Law, computed},
    rules::{BOUNDS, SPREAD, require_all, require_of},
};

fn from_bits(bits: u64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::BF16 => bf16::from_bits(bits as u16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn bits_of(x: f64, dtype: DType) -> u64 {
    Scalar::Float(x).to_bits(dtype)[0] & (u64::MAX >> (64 - 8 * dtype.size()))
}

fn rounded(x: f64, dtype: DType) -> f64 {
    from_bits(bits_of(x, dtype), dtype)
}

/// The dtype's next value down from one of its own.
fn previous(x: f64, dtype: DType) -> f64 {
    from_bits(if x > 0.0 { bits_of(x, dtype) - 1 } else { bits_of(-x.abs(), dtype) + 1 }, dtype)
}

fn float_dtype(output: Output) -> Result<DType> {
    output.dtype_or(DType::F32, "a float", |dtype| dtype.kind() == Kind::Float)
}

fn numbers(parameters: [Operand; 2]) -> Option<[f64; 2]> {
    Some([parameters[0].scalar()?.to(), parameters[1].scalar()?.to()])
}

pub(crate) fn uniform_law(given: [f64; 2], dtype: DType) -> Result<Law> {
    let [low, high] = given.map(|bound| rounded(bound, dtype));
    let range = rounded(high - low, computed(dtype));
    require_of(&given, given[0] <= given[1] && range.is_finite(), BOUNDS)?;
    ensure!(low < given[1] || given[0] == given[1], Value, "no {dtype} lies from {} up to {}", given[0], given[1]);
    Ok(Law::Uniform { low, range, top: previous(high, dtype).max(low) })
}

pub(crate) fn normal_law(given: [f64; 2], dtype: DType) -> Result<Law> {
    let ([loc, scale], top) = (given.map(|x| rounded(x, computed(dtype))), previous(f64::INFINITY, dtype));
    require_of(&given, loc.abs() <= top && given[1] >= 0.0 && scale <= top, SPREAD)?;
    Ok(Law::Normal { loc, scale, top })
}

impl Generator {
    /// Uniform in [0, 1); float32 by default.
    pub fn random(&self, output: Output) -> Result<Tensor> {
        self.draw("random", [], float_dtype(output), output, |[], target| {
            self.fill(uniform_law([0.0, 1.0], target.dtype())?, None, target)
        })
    }

    /// Uniform in [low, high), which are rounded to the dtype first; float32 by default.
    pub fn uniform<'a>(
        &self,
        low: impl Into<Operand<'a>>,
        high: impl Into<Operand<'a>>,
        output: Output,
    ) -> Result<Tensor> {
        self.draw("uniform", [low.into(), high.into()], float_dtype(output), output, |bounds, target| {
            let (dtype, wide) = (target.dtype(), computed(target.dtype()));
            if let Some(bounds) = numbers(bounds) {
                return self.fill(uniform_law(bounds, dtype)?, None, target);
            }
            let (low, high) = (as_array(bounds[0], dtype, target)?, as_array(bounds[1], dtype, target)?);
            let (top, low) = (nextafter(&high, &low)?, low.astype(wide)?);
            let range = subtract(&high, &low)?;
            require_all(&logical_and(&isfinite(&range)?, &greater_equal(&range, 0)?)?, BOUNDS)?;
            let units = self.drawn(Law::UNIT, None, wide, target)?;
            target.assign(&minimum(&add(&multiply(&units, &range)?, &low)?, &top)?)
        })
    }

    /// Normal, and never beyond the dtype's finite values; float32 by default.
    pub fn normal<'a>(
        &self,
        loc: impl Into<Operand<'a>>,
        scale: impl Into<Operand<'a>>,
        output: Output,
    ) -> Result<Tensor> {
        self.draw("normal", [loc.into(), scale.into()], float_dtype(output), output, |parameters, target| {
            let (wide, top) = (computed(target.dtype()), previous(f64::INFINITY, target.dtype()));
            if let Some(parameters) = numbers(parameters) {
                return self.fill(normal_law(parameters, target.dtype())?, None, target);
            }
            let (loc, scale) = (as_array(parameters[0], wide, target)?, as_array(parameters[1], wide, target)?);
            let are_finite = less_equal(&maximum(&abs(&loc)?, &scale)?, top)?;
            require_all(&logical_and(&are_finite, &greater_equal(&scale, 0)?)?, SPREAD)?;
            let values = add(&multiply(&self.drawn(Law::STANDARD, None, wide, target)?, &scale)?, &loc)?;
            target.assign(
                &ruprim::Apply::new(ruprim::Function::Clip, &[(&values).into(), (-top).into(), top.into()]).run()?,
            )
        })
    }
}

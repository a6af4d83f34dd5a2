//! Each elementwise function, for each kind of number.

use std::f64::consts::{LOG2_E, LOG10_E};

use ruda_core::{DType, Kind, Result, Scalar, bf16, c64, c128, f16, with_bits};
use ruda_cpu::math;
use ruda_tensor::{
    Traversal,
    cpu::{self, Loop},
};

use super::{
    complex,
    loops::{Flag, looped},
    number::{Number, float_divmod, integer_divmod, narrow_quotient, next_bits, power},
};
use crate::{
    Function::{self, *},
    elementwise::Kernel,
};

#[inline]
pub(crate) fn run(traversal: &Traversal, kernel: Kernel) -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    let find = |kernel| super::float16::find(traversal, kernel).unwrap_or_else(|| find(kernel));
    // SAFETY: the caller has checked the operands, and the loop is that of their function.
    unsafe { cpu::map(traversal, &find(kernel)) }
}

pub(crate) fn find(kernel @ Kernel { function, dtype }: Kernel) -> Loop {
    match function {
        Positive | Where => {
            let [a, b, c] = kernel.inputs();
            let moved = with_bits!(dtype.size(), T => {
                match function {
                    Where => looped!(light |condition: Flag, a: T, b: T| if condition.is_set() { a } else { b }),
                    _ => looped!(light |x: T| x),
                }
            });
            Loop { dtypes: [dtype, a, b, c], ..moved }
        }
        LogicalAnd => looped!(light |a: Flag, b: Flag| a.is_set() & b.is_set()),
        LogicalOr => looped!(light |a: Flag, b: Flag| a.is_set() | b.is_set()),
        LogicalXor => looped!(light |a: Flag, b: Flag| a.is_set() ^ b.is_set()),
        LogicalNot => looped!(light |x: Flag| !x.is_set()),
        Abs | Negative if dtype.kind() == Kind::Float => {
            with_type!(dtype, T in [f16, bf16, f32, f64] => match function {
                Abs => looped!(light |x: T| T::from_bits(x.to_bits() << 1 >> 1)),
                _ => looped!(light |x: T| -x),
            })
        }
        SignBit => with_type!(dtype, T in [f16, bf16, f32, f64] => looped!(light |x: T| x.is_sign_negative())),
        Copysign => with_type!(dtype, T in [f16, bf16, f32, f64] => looped!(light |a: T, b: T| a.copysign(b))),
        NextAfter => with_type!(dtype, T in [f16, bf16, f32, f64] => looped!(scalar |x: T, y: T| {
            let bits = [x.to_bits(), y.to_bits(), 1 << (8 * size_of::<T>() - 1)].map(u64::from);
            T::from_bits(next_bits([x, y].map(|value| Scalar::from(value).to()), bits) as _)
        })),
        _ => of_any_number(function, dtype).unwrap_or_else(|| match dtype.kind() {
            Kind::Float => of_floats(function, dtype),
            Kind::Complex => of_complex_numbers(function, dtype),
            _ => of_integers(function, dtype),
        }),
    }
}

fn of_any_number(function: Function, dtype: DType) -> Option<Loop> {
    Some(with_type!(dtype, T in numbers => match function {
        Add => looped!(updating |a: T, b: T| a.plus(b)),
        Subtract => looped!(updating |a: T, b: T| a.minus(b)),
        Multiply => looped!(updating |a: T, b: T| a.times(b)),
        MultiplyAdd => looped!(updating |a: T, b: T, c: T| a.times(b).plus(c)),
        Square => looped!(light |x: T| x.times(x)),
        Minimum => looped!(light |a: T, b: T| a.lesser(b)),
        Maximum => looped!(light |a: T, b: T| a.greater(b)),
        Clip => looped!(light |x: T, low: T, high: T| x.greater(low).lesser(high)),
        Equal => looped!(light |a: T, b: T| a == b),
        NotEqual => looped!(light |a: T, b: T| a != b),
        Less => looped!(light |a: T, b: T| a.is_below(b)),
        LessEqual => looped!(light |a: T, b: T| a.is_below(b) | (a == b)),
        _ => return None,
    }))
}

#[expect(clippy::unnecessary_cast, reason = "one body serves every integer")]
fn of_integers(function: Function, dtype: DType) -> Loop {
    with_type!(dtype, T in integers => match function {
        Abs => looped!(light |x: T| if x.is_below(0) { x.wrapping_neg() } else { x }),
        Negative => looped!(light |x: T| x.wrapping_neg()),
        Sign => looped!(light |x: T| T::from(x > 0).minus(x.is_below(0).into())),
        BitwiseAnd => looped!(light |a: T, b: T| a & b),
        BitwiseOr => looped!(light |a: T, b: T| a | b),
        BitwiseXor => looped!(light |a: T, b: T| a ^ b),
        BitwiseInvert => looped!(light |x: T| !x),
        BitwiseLeftShift => looped!(light |a: T, b: T| a.unbounded_shl((b as u64).min(64) as u32)),
        BitwiseRightShift => looped!(light |a: T, b: T| a.unbounded_shr((b as u64).min(64) as u32)),
        FloorDivide if size_of::<T>() < 8 => looped!(heavy |a: T, b: T| narrow_quotient(a as f64, b as f64) as T),
        Remainder if size_of::<T>() < 8 => looped!(heavy |a: T, b: T| {
            if b == 0 { 0 } else { a.minus(b.times(narrow_quotient(a as f64, b as f64) as T)) }
        }),
        FloorDivide => looped!(scalar |a: T, b: T| integer_divmod(a, b).0),
        Remainder => looped!(scalar |a: T, b: T| integer_divmod(a, b).1),
        Reciprocal => looped!(scalar |x: T| T::checked_div(1, x).unwrap_or(0)),
        Pow => looped!(scalar |a: T, b: T| power(a, b as u64)),
        other => unreachable!("{other:?} takes no integers"),
    })
}

fn of_floats(function: Function, dtype: DType) -> Loop {
    macro_rules! periodic {
        ($T:ty, $name:ident) => {{
            let run = |runs, len| {
                let quick = looped!(heavy |x: $T| math::$name(x));
                // SAFETY: the engine gives runs of this dtype.
                unsafe {
                    (quick.run)(runs, len);
                    redo_large_angles::<$T>(runs, len, libm::$name);
                }
            };
            Loop { dtypes: [dtype; 4], cost: 4, works_in_place: false, run }
        }};
    }
    with_type!(dtype, T in [f32, f64] => match function {
        Sign => looped!(light |x: T| if x == 0.0 { 0.0 } else { x.signum() }),
        IsFinite => looped!(light |x: T| x.is_finite()),
        IsInf => looped!(light |x: T| x.is_infinite()),
        IsNan => looped!(light |x: T| x.is_nan()),
        Ceil => looped!(light |x: T| x.ceil()),
        Floor => looped!(light |x: T| x.floor()),
        Rint => looped!(light |x: T| x.round_ties_even()),
        Trunc => looped!(light |x: T| x.trunc()),
        Divide => looped!(light |a: T, b: T| a / b),
        Reciprocal => looped!(light |x: T| 1.0 / x),
        FloorDivide => looped!(scalar |a: T, b: T| float_divmod(a, b).0),
        Remainder => looped!(scalar |a: T, b: T| float_divmod(a, b).1),
        Sqrt => looped!(heavy |x: T| x.sqrt()),
        Rsqrt => looped!(heavy |x: T| 1.0 / x.sqrt()),
        Exp => looped!(heavy |x: T| math::exp(x)),
        Expm1 => looped!(heavy |x: T| math::expm1(x)),
        Sigmoid => looped!(heavy |x: T| math::sigmoid(x)),
        Sinh => looped!(heavy |x: T| math::sinh(x)),
        Cosh => looped!(heavy |x: T| math::cosh(x)),
        Tanh => looped!(heavy |x: T| math::tanh(x)),
        Log => looped!(heavy |x: T| math::log(x)),
        Log1p => looped!(heavy |x: T| math::log1p(x)),
        Log2 => looped!(heavy |x: T| math::log2(x)),
        LogAddExp => looped!(heavy |a: T, b: T| math::logaddexp(a, b)),
        Asinh => looped!(heavy |x: T| math::asinh(x)),
        Acosh => looped!(heavy |x: T| math::acosh(x)),
        Atanh => looped!(heavy |x: T| math::atanh(x)),
        Sin => periodic!(T, sin),
        Cos => periodic!(T, cos),
        Tan => periodic!(T, tan),
        _ => of_each_float(function, dtype == DType::F32),
    })
}

/// The functions that are vectorised for float32 alone.
fn of_each_float(function: Function, single: bool) -> Loop {
    macro_rules! both {
        ($name:ident($($x:ident),*)) => {
            match single {
                true => looped!(heavy |$($x: f32),*| math::$name($($x),*)),
                false => looped!(scalar |$($x: f64),*| libm::$name($($x),*)),
            }
        };
    }
    match function {
        Asin => both!(asin(x)),
        Acos => both!(acos(x)),
        Atan => both!(atan(x)),
        Atan2 => both!(atan2(y, x)),
        Hypot => both!(hypot(x, y)),
        Log10 => both!(log10(x)),
        Pow => both!(pow(x, y)),
        Erf => both!(erf(x)),
        other => unreachable!("{other:?} takes no floats"),
    }
}

/// The runs are a result and an input, each of `len` elements, which do not overlap.
unsafe fn redo_large_angles<T: math::Real + Into<f64>>(runs: [*mut u8; 4], len: usize, exact: fn(f64) -> f64) {
    // SAFETY: by the contract.
    let (results, angles) =
        unsafe { (super::elements::<T>(runs[0] as _, 0..len), super::shared::<T>(runs[1] as _, 0..len)) };
    let is_large = |angle: &T| angle.abs() > T::of(math::MAX_ANGLE);
    if ruda_cpu::streamed(
        #[inline(always)]
        || angles.iter().fold(false, |any, angle| any | is_large(angle)),
    ) {
        for (result, &angle) in results.iter_mut().zip(angles).filter(|pair| is_large(pair.1)) {
            *result = T::of(exact(angle.into()));
        }
    }
}

fn of_complex_numbers(function: Function, dtype: DType) -> Loop {
    with_type!(dtype, T in [c64, c128] => match function {
        Negative => looped!(light |z: T| -z),
        Conj => looped!(light |z: T| z.conj()),
        Real => looped!(light |z: T| z.re),
        Imag => looped!(light |z: T| z.im),
        Rint => looped!(light |z: T| T::new(z.re.round_ties_even(), z.im.round_ties_even())),
        IsFinite => looped!(light |z: T| z.re.is_finite() & z.im.is_finite()),
        IsInf => looped!(light |z: T| z.re.is_infinite() | z.im.is_infinite()),
        IsNan => looped!(light |z: T| z.re.is_nan() | z.im.is_nan()),
        _ => in_complex128(function, dtype),
    })
}

/// The engine casts complex64 on the way in and out.
fn in_complex128(function: Function, dtype: DType) -> Loop {
    match function {
        Abs if dtype == DType::C64 => looped!(heavy |z: c64| math::hypot(z.re, z.im)),
        Abs => looped!(scalar |z: c128| libm::hypot(z.re, z.im)),
        Sign => looped!(scalar |z: c128| complex::sign(z)),
        Divide => looped!(scalar |a: c128, b: c128| complex::divide(a, b)),
        Reciprocal => looped!(scalar |z: c128| complex::divide(c128::ONE, z)),
        Pow => looped!(scalar |a: c128, b: c128| complex::pow(a, b)),
        Sqrt => looped!(scalar |z: c128| complex::sqrt(z)),
        Exp => looped!(scalar |z: c128| complex::exp(z)),
        Expm1 => looped!(scalar |z: c128| complex::expm1(z)),
        Log => looped!(scalar |z: c128| complex::log(z)),
        Log1p => looped!(scalar |z: c128| complex::log1p(z)),
        Log2 => looped!(scalar |z: c128| complex::log(z) * LOG2_E),
        Log10 => looped!(scalar |z: c128| complex::log(z) * LOG10_E),
        Sin => looped!(scalar |z: c128| complex::sin(z)),
        Cos => looped!(scalar |z: c128| complex::cos(z)),
        Tan => looped!(scalar |z: c128| complex::tan(z)),
        Sinh => looped!(scalar |z: c128| complex::sinh(z)),
        Cosh => looped!(scalar |z: c128| complex::cosh(z)),
        Tanh => looped!(scalar |z: c128| complex::tanh(z)),
        Asin => looped!(scalar |z: c128| complex::asin(z)),
        Acos => looped!(scalar |z: c128| complex::acos(z)),
        Atan => looped!(scalar |z: c128| complex::atan(z)),
        Asinh => looped!(scalar |z: c128| complex::asinh(z)),
        Acosh => looped!(scalar |z: c128| complex::acosh(z)),
        Atanh => looped!(scalar |z: c128| complex::atanh(z)),
        other => unreachable!("{other:?} takes no complex numbers"),
    }
}

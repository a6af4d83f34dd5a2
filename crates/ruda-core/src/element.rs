//! The Rust type of each dtype, and the casts between them.
//!
//! Every cast goes through [`Scalar`]; once inlined, the enum is gone and the loop vectorises.
//! `kernels/cuda/ruda/types.cuh` follows the same rules.

use crate::{Complex, DType, Scalar, bf16, c64, c128, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Sealed + Copy + Default + PartialEq + Send + Sync + 'static {
    /// Its dtype.
    const DTYPE: DType;

    /// Widens without loss.
    fn to_scalar(self) -> Scalar;

    /// Converts as NumPy's `astype` does. Where that is undefined, a float is truncated, clamped
    /// to 64 bits and wrapped, and NaN is 0.
    fn from_scalar(value: Scalar) -> Self;

    /// Reads an element from memory that another library may have written.
    ///
    /// # Safety
    /// `source` is readable and aligned.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn read(source: *const Self) -> Self {
        // SAFETY: by the contract; only `bool`, which overrides this, has invalid bit patterns.
        unsafe { source.read() }
    }
}

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
#[doc(hidden)]
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $T, $body, Bool bool, U8 u8, U16 u16, U32 u32, U64 u64,
            I8 i8, I16 i16, I32 i32, I64 i64, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64,
            C64 $crate::c64, C128 $crate::c128)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $type; $body })*
            #[allow(unreachable_patterns)]
            _ => unreachable!("every dtype is listed"),
        }
    };
}

/// Evaluates an expression with a type alias bound to what moves the bits of an element of so many bytes.
#[doc(hidden)]
#[macro_export]
macro_rules! with_bits {
    ($size:expr, $T:ident => $body:expr) => {
        $crate::with_bits!(@match $size, $T, $body, 1 u8, 2 u16, 4 u32, 8 u64, _ $crate::c128)
    };
    (@match $size:expr, $T:ident, $body:expr, $($bytes:tt $type:ty),*) => {
        match $size {
            $($bytes => { type $T = $type; $body })*
        }
    };
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$x:ident| $widen:expr, |$value:ident| $narrow:expr $(, $read:item)?) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                let $x = self;
                $widen
            }

            #[inline(always)]
            fn from_scalar($value: Scalar) -> Self {
                $narrow
            }

            $($read)?
        }
    };
}

macro_rules! primitives {
    ($($type:ty, $dtype:ident, $variant:ident, $from_float:path;)*) => {$(
        element!($type, $dtype, |x| Scalar::$variant(x.into()), |value| match value {
            Scalar::Bool(x) => u8::from(x) as Self,
            Scalar::Int(x) => x as Self,
            Scalar::UInt(x) => x as Self,
            Scalar::Float(x) | Scalar::Complex(Complex { re: x, .. }) => $from_float(x) as Self,
        });
    )*};
}

primitives! {
    u8, U8, UInt, to_signed;
    u16, U16, UInt, to_signed;
    u32, U32, UInt, to_signed;
    u64, U64, UInt, to_unsigned;
    i8, I8, Int, to_signed;
    i16, I16, Int, to_signed;
    i32, I32, Int, to_signed;
    i64, I64, Int, to_signed;
    f32, F32, Float, std::convert::identity;
    f64, F64, Float, std::convert::identity;
}

element!(
    bool,
    Bool,
    |x| Scalar::Bool(x),
    |value| !value.equals(0.0),
    #[inline(always)]
    unsafe fn read(source: *const Self) -> Self {
        // SAFETY: by the contract. NumPy lets any byte stand for true.
        unsafe { source.cast::<u8>().read() != 0 }
    }
);
element!(f16, F16, |x| Scalar::Float(x.to_f32_const().into()), |value| {
    f16::from_f32_const(round_to_odd(value.to()))
});
element!(bf16, BF16, |x| Scalar::Float(f32::from_bits(u32::from(x.to_bits()) << 16).into()), |value| {
    bf16::from_f32(value.to())
});
element!(c64, C64, |z| Scalar::Complex(c128::new(z.re.into(), z.im.into())), |value| match value {
    Scalar::Complex(z) => c64::new(z.re as f32, z.im as f32),
    real => c64::new(real.to(), 0.0),
});
element!(c128, C128, |z| Scalar::Complex(z), |value| match value {
    Scalar::Complex(z) => z,
    real => c128::new(real.to(), 0.0),
});

#[inline(always)]
fn to_signed(x: f64) -> i64 {
    x as i64
}

#[inline(always)]
fn to_unsigned(x: f64) -> u64 {
    if x < 0.0 { x as i64 as u64 } else { x as u64 }
}

/// Narrows so that a second rounding, to float16, gives what a single one would.
#[inline(always)]
fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    if f64::from(nearest) == x || x.is_nan() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > x.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float64_to_float16_rounds_once() {
        let just_above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(Scalar::Float(just_above_a_tie).to::<f16>().to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(Scalar::Float(1e300).to::<f16>(), f16::INFINITY);
        assert_eq!(Scalar::Float(-1e-300).to::<f16>().to_bits(), 0x8000);
    }

    #[test]
    fn floats_out_of_range_clamp_then_wrap() {
        assert_eq!(Scalar::Float(-1.5).to::<u8>(), 255);
        assert_eq!(Scalar::Float(1e30).to::<i64>(), i64::MAX);
        assert_eq!(Scalar::Float(1e19).to::<u64>(), 10_000_000_000_000_000_000);
        assert_eq!(Scalar::Float(f64::NAN).to::<i32>(), 0);
    }
}

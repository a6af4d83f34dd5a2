//! One number of any kind.

use std::fmt;

use crate::{DType, Element, Kind, Result, c128, ensure, with_element};

/// A number with no dtype of its own, like a Python scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// An integer that may be too large for [`Scalar::Int`].
    UInt(u64),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(c128),
}

impl Scalar {
    /// The value in `T`, converted as a cast does.
    #[inline(always)]
    pub fn to<T: Element>(self) -> T {
        T::from_scalar(self)
    }

    /// The dtype that NumPy gives such a value on its own.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::UInt(_) => DType::U64,
            Self::Float(_) => DType::F64,
            Self::Complex(_) => DType::C128,
        }
    }

    /// The dtype of an array of `dtype` combined with this value: it can raise the kind, never the size.
    #[doc(hidden)]
    #[inline]
    pub fn promote(self, dtype: DType) -> DType {
        match (self, dtype.kind()) {
            (Self::Complex(_), Kind::Float) => dtype.promote(DType::C64),
            (Self::Complex(_) | Self::Float(_), Kind::Unsigned | Kind::Signed) | (_, Kind::Bool) => self.dtype(),
            _ => dtype,
        }
    }

    /// The same value in the lowest kind that holds it exactly: `2.0 + 0i` is the integer 2.
    #[doc(hidden)]
    pub fn simplified(self) -> Self {
        match self {
            Self::Complex(z) if z.im == 0.0 => Self::Float(z.re).simplified(),
            Self::Float(x) if x.fract() == 0.0 && x.abs() < i64::MAX as f64 => Self::Int(x as i64),
            other => other,
        }
    }

    /// Whether the value is the real number `x`.
    #[doc(hidden)]
    #[inline]
    pub fn equals(self, x: f64) -> bool {
        self.to::<c128>() == c128::from(x)
    }

    /// Refuses a value that a cast to `dtype` would change by more than rounding.
    #[doc(hidden)]
    pub fn check_fits(self, dtype: DType) -> Result<()> {
        if dtype.kind() == Kind::Bool || dtype.kind() == Kind::Complex {
            return Ok(());
        }
        ensure!(self.to::<c128>().im == 0.0, Type, "{self} is complex and {dtype} is not");
        if dtype.kind() != Kind::Float {
            let stored = with_element!(dtype, T => self.to::<T>().to_scalar());
            ensure!(self.truncated() == stored.truncated(), Value, "{self} does not fit in {dtype}");
        }
        Ok(())
    }

    /// The whole part of the real part, if it is finite.
    #[doc(hidden)]
    pub fn truncated(self) -> Option<i128> {
        match self {
            Self::Int(x) => Some(x.into()),
            Self::UInt(x) => Some(x.into()),
            _ => Some(self.to::<f64>()).filter(|x| x.is_finite()).map(|x| x as i128),
        }
    }

    /// The value as `dtype` stores it, at the start of a buffer that suits any dtype.
    #[doc(hidden)]
    #[inline]
    pub fn to_bits(self, dtype: DType) -> [u64; 2] {
        let mut bits = [0; 2];
        // SAFETY: no element is larger or more strictly aligned than the buffer.
        with_element!(dtype, T => unsafe { bits.as_mut_ptr().cast::<T>().write(self.to()) });
        bits
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        value.to_scalar()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => write!(f, "{x}"),
            Self::Int(x) => write!(f, "{x}"),
            Self::UInt(x) => write!(f, "{x}"),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Complex(z) => write!(f, "{z}"),
        }
    }
}

//! The types that the kernels are generic over.

use num_traits::NumAssign;
use ruda_core::{Element, bf16, c64, c128, f16};

pub(crate) trait Index: Element + Ord {
    /// A negative index is beyond every length.
    fn get(self) -> usize;
    fn of(index: usize) -> Self;
}

/// What a matrix stores.
pub(crate) trait Value: Element {
    type Sum: Number;

    fn wide(self) -> Self::Sum;
}

/// What is computed in.
pub(crate) trait Number: Value<Sum = Self> + NumAssign {
    fn conjugate(self) -> Self;
    /// The sum of the parts' magnitudes.
    fn size(self) -> f64;
    /// The quotient, with no overflow on the way.
    fn over(self, divisor: Self) -> Self;
    /// The product, where a real factor leaves the parts apart, so that an infinity makes no NaN.
    fn scaled(self, factor: Self) -> Self;
    /// The root of the real part, or zero if that is negative.
    fn root(self) -> Self;
}

macro_rules! index {
    ($($type:ty),*) => {$(
        impl Index for $type {
            #[inline(always)]
            fn get(self) -> usize {
                self as usize
            }

            #[inline(always)]
            fn of(index: usize) -> Self {
                index as Self
            }
        }
    )*};
}

macro_rules! value {
    ($($type:ty => $sum:ty, $widen:expr;)*) => {$(
        impl Value for $type {
            type Sum = $sum;

            #[inline(always)]
            fn wide(self) -> $sum {
                $widen(self)
            }
        }
    )*};
}

macro_rules! number {
    ($real:ty, $complex:ty) => {
        value! {
            $real => $real, std::convert::identity;
            $complex => $complex, std::convert::identity;
        }

        impl Number for $real {
            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn size(self) -> f64 {
                self.abs().into()
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }

            #[inline(always)]
            fn scaled(self, factor: Self) -> Self {
                self * factor
            }

            fn root(self) -> Self {
                if self < 0.0 { 0.0 } else { self.sqrt() }
            }
        }

        impl Number for $complex {
            #[inline(always)]
            fn conjugate(self) -> Self {
                self.conj()
            }

            #[inline(always)]
            fn size(self) -> f64 {
                self.l1_norm().into()
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                let scale = divisor.re.abs().max(divisor.im.abs());
                let unit = divisor / scale;
                self / scale * unit.conj() / unit.norm_sqr()
            }

            #[inline(always)]
            fn scaled(self, factor: Self) -> Self {
                if factor.im == 0.0 { self * factor.re } else { self * factor }
            }

            fn root(self) -> Self {
                self.re.root().into()
            }
        }
    };
}

index!(i32, i64);
number!(f32, c64);
number!(f64, c128);
value! {
    f16 => f32, f16::to_f32_const;
    bf16 => f32, |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16);
}

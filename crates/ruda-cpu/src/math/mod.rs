//! Real functions with no branches or calls, so that loops over them vectorise.
//!
//! Only [`decay`] fuses a multiply-add. For the others, every instruction set gives the same bits.

mod activations;
mod exponential;
mod logarithmic;
mod periodic;
mod single;

pub use activations::{gelu, gelu_gate, quick_gelu, relu, silu};
pub use exponential::{cosh, decay, exp, expm1, sigmoid, sinh, tanh};
pub use logarithmic::{acosh, asinh, atanh, log, log1p, log2, logaddexp};
use num_traits::Float;
pub use periodic::{MAX_ANGLE, cos, sin, tan};
pub use single::{acos, asin, atan, atan2, erf, hypot, log10, normal_cdf, pow};

/// `f32` or `f64`.
pub trait Real: Float {
    /// Whether it is `f32`, whose series are shorter.
    const SINGLE: bool;
    /// Adding this and taking it away again rounds to an integer.
    const ROUNDER: Self;
    /// The same, but it leaves the bits of the integer's power of two at the sum's low end.
    const BIASED_ROUNDER: Self;

    /// A constant.
    fn of(x: f64) -> Self;
    /// Two to the power of an integer in the normal range.
    #[inline(always)]
    fn two_to(exponent: Self) -> Self {
        Self::two_to_biased(exponent + Self::BIASED_ROUNDER)
    }
    /// The same, from the integer's sum with [`Real::BIASED_ROUNDER`].
    fn two_to_biased(biased: Self) -> Self;
    /// A positive, normal number as a power of two and a factor between `sqrt(1/2)` and `sqrt(2)`.
    fn split(self) -> (Self, Self);
}

macro_rules! real {
    ($type:ident, $bits:ty) => {
        impl Real for $type {
            const SINGLE: bool = size_of::<Self>() == 4;
            const ROUNDER: Self = 1.5 / Self::EPSILON;
            const BIASED_ROUNDER: Self = Self::ROUNDER + (Self::MAX_EXP - 1) as Self;

            #[inline(always)]
            fn of(x: f64) -> Self {
                x as Self
            }

            #[inline(always)]
            fn two_to_biased(biased: Self) -> Self {
                Self::from_bits(biased.to_bits() << (Self::MANTISSA_DIGITS - 1))
            }

            #[inline(always)]
            fn split(self) -> (Self, Self) {
                const SHIFT: u32 = $type::MANTISSA_DIGITS - 1;
                const LEAST: $bits = std::$type::consts::FRAC_1_SQRT_2.to_bits();
                let bits = self.to_bits().wrapping_add($type::to_bits(1.0) - LEAST);
                let biased = Self::from_bits(Self::ROUNDER.to_bits() | bits >> SHIFT);
                let factor = Self::from_bits((bits & ((1 << SHIFT) - 1)) + LEAST);
                (biased - Self::BIASED_ROUNDER, factor)
            }
        }
    };
}

real!(f32, u32);
real!(f64, u64);

/// ln 2, split so that the first part's product with an exponent is exact.
#[inline(always)]
fn ln_2<T: Real>() -> [T; 2] {
    let (head, tail) = (45426.0 / 65536.0, 1.428_606_820_309_417_3e-6);
    [T::of(head), T::of(tail)]
}

#[inline(always)]
fn nearest_integer<T: Real>(x: T) -> T {
    (x + T::ROUNDER) - T::ROUNDER
}

/// The constant term is first.
#[inline(always)]
fn polynomial<T: Real>(terms: &[f64], x: T) -> T {
    let mut value = T::of(terms[terms.len() - 1]);
    for index in (0..terms.len() - 1).rev() {
        value = value * x + T::of(terms[index]);
    }
    value
}

/// `1 / first!`, `sign / (first + step)!`, `1 / (first + 2 step)!` and so on.
const fn taylor<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let (mut terms, mut term, mut factor) = ([0.0; N], 1.0, 1);
    while factor <= first + (N - 1) * step {
        term /= factor as f64;
        if factor >= first && (factor - first).is_multiple_of(step) {
            terms[(factor - first) / step] = term;
            term *= sign;
        }
        factor += 1;
    }
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_ULP: f64 = 1.0 / (1 << 24) as f64;

    fn sweep(limit: f32) -> impl Iterator<Item = f32> {
        (-200_000..=200_000).map(move |step| step as f32 * limit / 200_000.0)
    }

    #[test]
    fn exp_keeps_its_bound() {
        for x in sweep(87.0) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 2.0 * HALF_ULP, "{x}");
        }
        assert_eq!([exp(f32::NEG_INFINITY), exp(0.0), exp(88.8)], [0.0, 1.0, f32::INFINITY]);
        assert_eq!(exp(-100f32), (-100f64).exp() as f32);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn the_normal_cdf_of_doubles_keeps_its_bound() {
        for x in sweep(37.0).map(f64::from) {
            let exact = 0.5 * libm::erfc(-x / 2f64.sqrt());
            assert!((gelu_gate(x) / exact - 1.0).abs() < (5.0 + x * x) * f64::EPSILON, "{x}");
        }
        assert_eq!([f64::NEG_INFINITY, -40.0, 0.0, f64::INFINITY].map(gelu_gate), [0.0, 0.0, 0.5, 1.0]);
    }

    #[test]
    fn normal_cdf_keeps_its_bound() {
        for x in sweep(12.0) {
            let exact = 0.5 * libm::erfc(-f64::from(x) / 2f64.sqrt());
            assert!((f64::from(normal_cdf(x)) / exact - 1.0).abs() < f64::from(8.0 + x * x) * HALF_ULP, "{x}");
        }
        assert_eq!([normal_cdf(f32::NEG_INFINITY), normal_cdf(f32::INFINITY)], [0.0, 1.0]);
    }
}

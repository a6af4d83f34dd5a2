//! The activations that products fuse.

use std::f64::consts::FRAC_1_SQRT_2;

use super::{Real, exp, normal_cdf, single::quick_normal_cdf};
use crate::MultiplyAdd;

/// `max(x, 0)`, keeping NaN.
#[inline(always)]
pub fn relu<T: Real>(x: T) -> T {
    if x < T::zero() { T::zero() } else { x }
}

/// The standard normal distribution function. For `f64` it is a call, which does not vectorise.
#[inline(always)]
pub fn gelu_gate<T: Real>(x: T) -> T {
    let x = x.to_f64().unwrap_or_default();
    T::of(if T::SINGLE { normal_cdf(x as f32).into() } else { 0.5 * libm::erfc(-x * FRAC_1_SQRT_2) })
}

/// The exact form, not the tanh one.
#[inline(always)]
pub fn gelu<T: Real>(x: T) -> T {
    x * gelu_gate(x)
}

/// The same for a product's sums, whose own rounding hides the far tail.
#[inline(always)]
pub fn quick_gelu<T: Real>(x: T, fused: MultiplyAdd) -> T {
    if T::SINGLE { x * T::of(quick_normal_cdf(x.to_f32().unwrap_or_default(), fused).into()) } else { gelu(x) }
}

/// `x / (1 + e^-x)`.
#[inline(always)]
pub fn silu<T: Real>(x: T) -> T {
    x / (T::one() + exp(-x))
}

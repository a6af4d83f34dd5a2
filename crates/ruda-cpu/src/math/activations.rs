//! The activations that products fuse.

use super::{Real, exp, normal_cdf, polynomial, single::quick_normal_cdf};
use crate::MultiplyAdd;

/// `max(x, 0)`, keeping NaN.
#[inline(always)]
pub fn relu<T: Real>(x: T) -> T {
    if x < T::zero() { T::zero() } else { x }
}

/// A Chebyshev fit of the normal tail over `t * exp(-x * x / 2)`, in `2 t - 1`, for |x| up to 39, where it underflows.
const DOUBLE_TAIL: [f64; 23] = [
    0.18882128260393788,
    0.15197416049297294,
    0.09678435018555472,
    0.04663046448992354,
    0.015099143722674867,
    0.0018850472413982648,
    -0.0008699230905606333,
    -0.0004077046104725899,
    3.333606350476228e-5,
    5.777370457984405e-5,
    -4.769666329153394e-7,
    -8.786045289440243e-6,
    1.7875139898040247e-7,
    1.479723182940809e-6,
    -1.56283026011967e-7,
    -2.549512129533793e-7,
    6.592062144101906e-8,
    3.856580134192769e-8,
    -1.9095205133726126e-8,
    -3.644648336759115e-9,
    3.4810059983754273e-9,
    -1.8173863697566723e-11,
    -2.413356355057126e-10,
];

/// The standard normal distribution function.
#[inline(always)]
pub fn gelu_gate<T: Real>(x: T) -> T {
    let x = x.to_f64().unwrap_or_default();
    if T::SINGLE {
        return T::of(normal_cdf(x as f32).into());
    }
    let t = 1.0 / (1.0 + 0.25 * x.abs());
    let tail = t * polynomial(&DOUBLE_TAIL, 2.0 * t - 1.0) * exp(-0.5 * x * x);
    T::of(if x < 0.0 { tail } else { 1.0 - tail })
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

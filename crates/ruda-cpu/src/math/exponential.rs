//! The exponential, and the functions that are made of it.

use std::f64::consts::LOG2_E;

use super::{Real, ln_2, nearest_integer, polynomial, taylor};
use crate::MultiplyAdd;

/// A least-squares fit of `(e^r - 1 - r) / r^2` for `|r|` up to `ln 2 / 2`, and its series.
const SINGLE_TAIL: [f64; 5] = [0.5, 0.166_665_76, 0.041_666_463, 0.008_363_182, 0.001_393_365_8];
const DOUBLE_TAIL: [f64; 12] = taylor(2, 1, 1.0);

/// `e^x` as `2^k * (1 + p)`, for an `x` that is first held to where that is between zero and twice the largest number.
#[inline(always)]
fn reduce<T: Real>(x: T) -> (T, T) {
    let (low, high) = if T::SINGLE { (T::of(-105.0), T::of(90.0)) } else { (T::of(-746.0), T::of(711.0)) };
    let x = if x < low { low } else { x };
    let x = if x > high { high } else { x };
    let k = nearest_integer(x * T::of(LOG2_E));
    let r = x - k * ln_2()[0] - k * ln_2()[1];
    let tail = if T::SINGLE { polynomial(&SINGLE_TAIL, r) } else { polynomial(&DOUBLE_TAIL, r) };
    (k, r + r * r * tail)
}

/// `x * 2^k`. Two factors reach the subnormals and infinity, which one cannot.
#[inline(always)]
fn scale<T: Real>(x: T, k: T) -> T {
    let half = nearest_integer(k * T::of(0.5));
    x * T::two_to(half) * T::two_to(k - half)
}

/// `e^x`.
#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    let (k, p) = reduce(x);
    scale(T::one() + p, k)
}

/// `e^x` for an `x` below 80, or zero where that nears the subnormals, which slow some processors down.
#[inline(always)]
pub fn decay<T: Real>(x: T, fused: MultiplyAdd) -> T {
    let (tail, least): (&[f64], _) = if T::SINGLE { (&SINGLE_TAIL, -80.0) } else { (&DOUBLE_TAIL, -700.0) };
    let biased = fused.of(x, T::of(LOG2_E), T::BIASED_ROUNDER);
    let k = biased - T::BIASED_ROUNDER;
    let r = fused.of(k, -ln_2::<T>()[1], fused.of(k, -ln_2::<T>()[0], x));
    let mut value = T::of(tail[tail.len() - 1]);
    for index in (0..tail.len() - 1).rev() {
        value = fused.of(value, r, T::of(tail[index]));
    }
    let value = fused.of(fused.of(value, r, T::one()), r, T::one()) * T::two_to_biased(biased);
    if x < T::of(least) { T::zero() } else { value }
}

/// `e^x - 1`.
#[inline(always)]
pub fn expm1<T: Real>(x: T) -> T {
    let (k, p) = reduce(if x < T::of(-40.0) { T::of(-40.0) } else { x });
    // A quarter of 2^k is finite for every k that `reduce` gives but the last, where the result is not.
    let quarter = T::two_to(k - T::of(2.0));
    let value = if k == T::zero() { p } else { (quarter * p + (quarter - T::of(0.25))) * T::of(4.0) };
    if x > T::of(if T::SINGLE { 89.0 } else { 710.0 }) { T::infinity() } else { value.copysign(x) }
}

#[inline(always)]
fn half_exp<T: Real>(x: T) -> T {
    let (k, p) = reduce(x);
    scale(T::one() + p, k - T::one())
}

/// The hyperbolic cosine.
#[inline(always)]
pub fn cosh<T: Real>(x: T) -> T {
    let half = half_exp(x.abs());
    half + T::of(0.25) / half
}

/// The hyperbolic sine.
#[inline(always)]
pub fn sinh<T: Real>(x: T) -> T {
    let (a, half) = (x.abs(), half_exp(x.abs()));
    let series = a + a * a * a * polynomial(&const { taylor::<9>(3, 2, 1.0) }[..if T::SINGLE { 5 } else { 9 }], a * a);
    if a < T::one() { series } else { half - T::of(0.25) / half }.copysign(x)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    let (k, p) = reduce(if x.abs() > T::of(20.0) { T::of(40.0) } else { x.abs() + x.abs() });
    let grown = T::two_to(k) * p + (T::two_to(k) - T::one());
    (grown / (grown + T::of(2.0))).copysign(x)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid<T: Real>(x: T) -> T {
    let small = exp(-x.abs());
    (if x < T::zero() { small } else { T::one() }) / (T::one() + small)
}

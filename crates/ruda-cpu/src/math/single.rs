//! The functions that are vectorised for float32 alone. Several lean on float64 for their extra digits.

use std::{f32::consts, f64::consts as wide};

use super::{decay, exp, log, polynomial};
use crate::MultiplyAdd;

/// The angle of the point `(x, y)`.
#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    // A least-squares fit of (atan(t) / t - 1) / t^2, in t^2, for t up to 1.
    const TAIL: [f64; 9] = [
        -0.333_333_16,
        0.199_990_26,
        -0.142_688_62,
        0.109_745_23,
        -0.084_645_41,
        0.058_946_334,
        -0.032_116_555,
        0.011_397_806,
        -0.001_897_724_1,
    ];
    let steep = y.abs() > x.abs();
    let (low, high) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros or two infinities have no quotient.
    let t = if low == high { f32::from(low != 0.0) } else { low / high };
    let angle = t + t * (t * t * polynomial(&TAIL, t * t));
    let angle = if steep { consts::FRAC_PI_2 - angle } else { angle };
    if x.is_sign_negative() { consts::PI - angle } else { angle }.copysign(y)
}

/// The inverse tangent.
#[inline(always)]
pub fn atan(x: f32) -> f32 {
    atan2(x, 1.0)
}

/// `asin |x|` up to a half, and beyond that `acos |x| / 2`.
#[inline(always)]
fn folded_asin(x: f32) -> f32 {
    // A least-squares fit of (asin(t) / t - 1) / t^2, in t^2, for t up to a half.
    const TAIL: [f64; 6] = [0.166_666_64, 0.075_002_66, 0.044_557_706, 0.031_497_207, 0.015_526_018, 0.036_087_785];
    let folded = 0.5 - 0.5 * x.abs();
    let (t, square) = if x.abs() > 0.5 { (folded.sqrt(), folded) } else { (x.abs(), x * x) };
    t + t * (square * polynomial(&TAIL, square))
}

/// The inverse sine.
#[inline(always)]
pub fn asin(x: f32) -> f32 {
    let angle = folded_asin(x);
    if x.abs() > 0.5 { consts::FRAC_PI_2 - 2.0 * angle } else { angle }.copysign(x)
}

/// The inverse cosine.
#[inline(always)]
pub fn acos(x: f32) -> f32 {
    let angle = folded_asin(x);
    let beyond = if x > 0.0 { 2.0 * angle } else { consts::PI - 2.0 * angle };
    if x.abs() > 0.5 { beyond } else { consts::FRAC_PI_2 - angle.copysign(x) }
}

/// The logarithm to base 10, exact for its powers.
#[inline(always)]
pub fn log10(x: f32) -> f32 {
    (log(f64::from(x)) * wide::LOG10_E) as f32
}

/// `sqrt(x^2 + y^2)`.
#[inline(always)]
pub fn hypot(x: f32, y: f32) -> f32 {
    let length = (f64::from(x) * f64::from(x) + f64::from(y) * f64::from(y)).sqrt() as f32;
    if x.is_infinite() | y.is_infinite() { f32::INFINITY } else { length }
}

/// `x^y`, with C's special cases.
#[inline(always)]
pub fn pow(x: f32, y: f32) -> f32 {
    let magnitude = exp(f64::from(y) * log(f64::from(x.abs()))) as f32;
    let magnitude = if (y == 0.0) | (x == 1.0) | ((x == -1.0) & y.is_infinite()) { 1.0 } else { magnitude };
    let whole = y.trunc() == y;
    let odd = whole & ((0.5 * y).trunc() != 0.5 * y);
    let signed = if odd { magnitude.copysign(x) } else { magnitude };
    if !whole & (x < 0.0) & x.is_finite() { f32::NAN } else { signed }
}

/// The error function.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // Least-squares fits of erf(x) / x - 1, in x^2, up to 1; and of ln erfc(x), in x - 1, from there to 4.
    const NEAR: [f64; 7] =
        [0.128_379_17, -0.376_126_26, 0.112_835_97, -0.026_854_329, 0.005_189_312, -8.018_855e-4, 7.882_497_4e-5];
    const FAR: [f64; 9] = [
        -1.849_605_6,
        -2.638_967_5,
        -0.843_106_3,
        -0.041_568_343,
        0.010_061_251,
        -0.002_035_238_3,
        3.088_051e-4,
        -2.959_947_8e-5,
        1.256_922_7e-6,
    ];
    let a = if x.abs() > 4.0 { 4.0 } else { x.abs() };
    if a < 1.0 { a + a * polynomial(&NEAR, a * a) } else { 1.0 - exp(polynomial(&FAR, a - 1.0)) }.copysign(x)
}

/// A least-squares fit of the normal tail over `t * exp(-x * x / 2)`, for |x| up to 14.2, where it underflows.
const TAIL: [f64; 10] = [
    0.099_742_25,
    0.099_605_52,
    0.094_547_205,
    0.076_675_04,
    0.072_640_69,
    0.039_798_513,
    -0.005_358_573,
    0.077_944_56,
    -0.074_387_33,
    0.018_792_134,
];

/// The standard normal distribution function, with a relative error below `(8 + x * x) * 2^-24`.
#[inline(always)]
pub fn normal_cdf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.25 * x.abs());
    let tail = t * polynomial(&TAIL, t) * exp(-0.5 * x * x);
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// The same in half the instructions, but zero where it is below 1e-35.
#[inline(always)]
pub(super) fn quick_normal_cdf(x: f32, fused: MultiplyAdd) -> f32 {
    let (t, mut fit) = (1.0 / fused.of(0.25, x.abs(), 1.0), TAIL[TAIL.len() - 1] as f32);
    for index in (0..TAIL.len() - 1).rev() {
        fit = fused.of(fit, t, TAIL[index] as f32);
    }
    let tail = t * fit * decay(-0.5 * x * x, fused);
    if x < 0.0 { tail } else { 1.0 - tail }
}

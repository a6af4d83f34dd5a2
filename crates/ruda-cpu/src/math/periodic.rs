//! The sine, the cosine and the tangent. Angles are reduced in float64.

use std::f64::consts::FRAC_2_PI;

use super::{Real, polynomial, taylor};

/// [`sin`], [`cos`] and [`tan`] are wrong for finite angles that are larger than this.
pub const MAX_ANGLE: f64 = (1 << 20) as f64;

/// pi / 2, split so that the first three parts' products with a count are exact.
const QUARTER: [f64; 4] = [
    1_686_629_713.0 / (1u128 << 30) as f64,
    280_256_794.0 / (1u128 << 62) as f64,
    1_650_667_845.0 / (1u128 << 94) as f64,
    3.795_010_772_721_225_6e-29,
];

/// The sine and the cosine of what is left of `x` after whole quarter turns, and the count of those, modulo 4.
#[inline(always)]
fn quarter_turns<T: Real>(x: T) -> (T, T, u32) {
    let x = x.to_f64().unwrap_or_default();
    let rounded = x * FRAC_2_PI + f64::ROUNDER;
    let turns = rounded - f64::ROUNDER;
    let [first, second, third, fourth] = QUARTER;
    let near = x - turns * first;
    // What the subtractions round away goes into `low`, since a tangent would magnify it.
    let [r, low] = match T::SINGLE {
        true => [near - turns * (second + third), 0.0],
        false => {
            let nearer = near - turns * second;
            let r = nearer - turns * third;
            [r, (near - nearer - turns * second) + (nearer - r - turns * third) - turns * fourth]
        }
    };
    let (r, low, terms) = (T::of(r), T::of(low), if T::SINGLE { 4 } else { 8 });
    let (square, one) = (r * r, T::one());
    let shortfall = r * square * polynomial(&const { taylor::<8>(3, 2, -1.0) }[..terms], square);
    let sag = square * polynomial(&const { taylor::<9>(2, 2, -1.0) }[..=terms], square);
    let (sine, cosine) = match T::SINGLE {
        true => (r - shortfall, one - sag),
        false => (r - (shortfall - low * (one - sag)), one - (sag + low * r)),
    };
    (sine.copysign(r), cosine, rounded.to_bits() as u32)
}

#[inline(always)]
fn turned<T: Real>(sine: T, cosine: T, turns: u32) -> T {
    let value = if turns & 1 == 0 { sine } else { cosine };
    if turns & 2 == 0 { value } else { -value }
}

/// The sine, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn sin<T: Real>(x: T) -> T {
    let (sine, cosine, turns) = quarter_turns(x);
    turned(sine, cosine, turns)
}

/// The cosine, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn cos<T: Real>(x: T) -> T {
    let (sine, cosine, turns) = quarter_turns(x);
    turned(sine, cosine, turns.wrapping_add(1))
}

/// The tangent, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn tan<T: Real>(x: T) -> T {
    let (sine, cosine, turns) = quarter_turns(x);
    let (above, below) = if turns & 1 == 0 { (sine, cosine) } else { (-cosine, sine) };
    above / below
}

//! Folds of a row that vectorise, in an order that is the same on every instruction set.

use super::Wide;

pub(super) const LANES: usize = 16;
/// Longer rows are summed a run at a time, so that few terms are added in a row.
const RUN: usize = 128 * LANES;

#[inline(always)]
fn joined<T: Wide>(mut lanes: [T; LANES], join: impl Fn(T, T) -> T) -> T {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// It passes over NaN.
#[inline(always)]
pub(super) fn greatest<T: Wide>(values: &[T]) -> T {
    let greater = |best: T, x: T| if x > best { x } else { best };
    let ((vectors, rest), mut lanes) = (values.as_chunks::<LANES>(), [T::neg_infinity(); LANES]);
    for vector in vectors {
        for lane in 0..LANES {
            lanes[lane] = greater(lanes[lane], vector[lane]);
        }
    }
    rest.iter().copied().fold(joined(lanes, greater), greater)
}

/// The sum of a function of each position's elements. The rows have one length.
#[inline(always)]
pub(super) fn sum<T: Wide, const N: usize>(rows: [&[T]; N], term: impl Fn([T; N]) -> T) -> T {
    let (len, mut total) = (rows[0].len(), 0.0);
    assert!(rows.iter().all(|row| row.len() == len));
    // SAFETY: every position is below the length.
    let at = |position: usize| term(std::array::from_fn(|row| unsafe { *rows[row].get_unchecked(position) }));
    for first in (0..len).step_by(RUN) {
        let (end, mut lanes) = (len.min(first + RUN), [T::zero(); LANES]);
        for vector in first / LANES..end / LANES {
            for (lane, sum) in lanes.iter_mut().enumerate() {
                *sum = *sum + at(vector * LANES + lane);
            }
        }
        let run = (end - end % LANES..end).fold(joined(lanes, |a, b| a + b), |sum, position| sum + at(position));
        total += run.to_f64().unwrap_or_default();
    }
    T::of(total)
}

/// Sets each element of `target` to a function of it and of the same position's elements.
#[inline(always)]
pub(super) fn update<T: Wide, const N: usize>(target: &mut [T], rows: [&[T]; N], value: impl Fn(T, [T; N]) -> T) {
    assert!(rows.iter().all(|row| row.len() >= target.len()));
    for (position, own) in target.iter_mut().enumerate() {
        // SAFETY: as asserted.
        *own = value(*own, std::array::from_fn(|row| unsafe { *rows[row].get_unchecked(position) }));
    }
}

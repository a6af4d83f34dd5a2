//! Folds of a row that vectorise, in an order that is the same on every instruction set.

use ruda_cpu::simd::prefetch;

use super::Wide;

pub(super) const LANES: usize = 16;
/// Longer rows are summed a run at a time, so that few terms are added in a row.
const RUN: usize = 128 * LANES;

#[inline(always)]
fn joined<T: Wide>(lanes: [T; LANES], join: impl Fn(T, T) -> T) -> T {
    // If the compiler sees this tree, it narrows the loop that fills the lanes to vectors of two.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// Where each group of `size` starts. The last overlaps the one before, so that it is whole too.
#[inline(always)]
pub(super) fn overlapping(len: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(size)).map(move |group| (group * size).min(len - size))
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
    sums(rows, [], |elements| [term(elements)])[0]
}

/// Several sums in one pass, which meanwhile asks for as much memory from each address on.
#[inline(always)]
pub(super) fn sums<T: Wide, const N: usize, const M: usize, const P: usize>(
    rows: [&[T]; N],
    upcoming: [*const T; P],
    terms: impl Fn([T; N]) -> [T; M],
) -> [T; M] {
    let (len, mut totals) = (rows[0].len(), [0.0; M]);
    assert!(rows.iter().all(|row| row.len() == len));
    // SAFETY: every position is below the length.
    let at = |position: usize| terms(std::array::from_fn(|row| unsafe { *rows[row].get_unchecked(position) }));
    for first in (0..len).step_by(RUN) {
        let (end, mut lanes) = (len.min(first + RUN), [[T::zero(); LANES]; M]);
        for vector in first / LANES..end / LANES {
            ask_for(upcoming, vector * LANES);
            for lane in 0..LANES {
                for (lanes, term) in lanes.iter_mut().zip(at(vector * LANES + lane)) {
                    lanes[lane] = lanes[lane] + term;
                }
            }
        }
        for (which, total) in totals.iter_mut().enumerate() {
            let whole = joined(lanes[which], |a, b| a + b);
            let run = (end - end % LANES..end).fold(whole, |sum, position| sum + at(position)[which]);
            *total += run.to_f64().unwrap_or_default();
        }
    }
    totals.map(T::of)
}

#[inline(always)]
fn ask_for<T, const P: usize>(rows: [*const T; P], position: usize) {
    for row in rows {
        prefetch(row.wrapping_add(position));
    }
}

/// [`update`], and the sum of the new elements, in one pass that asks for memory as [`sums`] does.
#[inline(always)]
pub(super) fn update_and_sum<T: Wide, const N: usize, const P: usize>(
    target: &mut [T],
    rows: [&[T]; N],
    upcoming: [*const T; P],
    value: impl Fn(T, [T; N]) -> T,
) -> T {
    assert!(rows.iter().all(|row| row.len() >= target.len()));
    // SAFETY: as asserted.
    let at = |position: usize| std::array::from_fn(|row| unsafe { *rows[row].get_unchecked(position) });
    let (mut position, mut total) = (0, 0.0);
    for run in target.chunks_mut(RUN) {
        let ((vectors, rest), mut lanes) = (run.as_chunks_mut::<LANES>(), [T::zero(); LANES]);
        for vector in vectors {
            ask_for(upcoming, position);
            let mut values = *vector;
            for lane in 0..LANES {
                values[lane] = value(values[lane], at(position + lane));
                lanes[lane] = lanes[lane] + values[lane];
            }
            (*vector, position) = (values, position + LANES);
        }
        let mut sum = joined(lanes, |a, b| a + b);
        for own in rest {
            *own = value(*own, at(position));
            (sum, position) = (sum + *own, position + 1);
        }
        total += sum.to_f64().unwrap_or_default();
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

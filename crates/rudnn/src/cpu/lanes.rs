//! Folds of a row that vectorise, in an order that is the same on every instruction set.
//!
//! Lanes pass through `black_box` once their loop is over. If the compiler sees what follows, it narrows the loop's
//! vectors to suit that.

use std::hint::black_box;

use ruda_cpu::simd::prefetch;

use super::Wide;

pub(super) const LANES: usize = 16;
/// Longer rows are summed a run at a time, so that few terms are added in a row.
const RUN: usize = 128 * LANES;

#[inline(always)]
fn joined<T: Wide>(lanes: [T; LANES], join: impl Fn(T, T) -> T) -> T {
    let mut lanes = black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// How many of a row's elements are left after its whole vectors, if one more that overlaps them can take those.
#[inline(always)]
fn ragged_lanes(len: usize) -> usize {
    if len > LANES { len % LANES } else { 0 }
}

/// Adds the last `count` terms to their lanes.
#[inline(always)]
fn add_last<T: Wide>(lanes: &mut [T; LANES], terms: [T; LANES], count: usize) {
    for lane in 0..LANES {
        lanes[lane] = lanes[lane] + if lane as u32 >= (LANES - count) as u32 { terms[lane] } else { T::zero() };
    }
}

/// It passes over NaN.
#[inline(always)]
pub(super) fn greatest<T: Wide>(values: &[T]) -> T {
    let greater = |best: T, x: T| if x > best { x } else { best };
    let Some(mut lanes) = values.last_chunk().copied() else {
        return values.iter().copied().fold(T::neg_infinity(), greater);
    };
    for lane in &mut lanes {
        *lane = greater(T::neg_infinity(), *lane);
    }
    for vector in values.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = greater(lanes[lane], vector[lane]);
        }
    }
    joined(lanes, greater)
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
        let (ragged, mut lanes) = (ragged_lanes(end), black_box(lanes));
        if ragged > 0 {
            let mut last = [[T::zero(); LANES]; M];
            for lane in 0..LANES {
                for (last, term) in last.iter_mut().zip(at(end - LANES + lane)) {
                    last[lane] = term;
                }
            }
            for (lanes, last) in lanes.iter_mut().zip(last) {
                add_last(lanes, last, ragged);
            }
        }
        for (which, total) in totals.iter_mut().enumerate() {
            let whole = joined(lanes[which], |a, b| a + b);
            let run = (end - end % LANES + ragged..end).fold(whole, |sum, position| sum + at(position)[which]);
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

/// What [`update`] makes of the vector from `first` on.
///
/// # Safety
/// The target and the rows have that vector.
#[inline(always)]
unsafe fn updated<T: Wide, const N: usize>(
    target: &[T],
    rows: [&[T]; N],
    first: usize,
    value: &impl Fn(T, [T; N]) -> T,
) -> [T; LANES] {
    let mut values = [T::zero(); LANES];
    for (lane, own) in values.iter_mut().enumerate() {
        // SAFETY: by the contract.
        let at = |row: &[T]| unsafe { *row.get_unchecked(first + lane) };
        *own = value(at(target), std::array::from_fn(|row| at(rows[row])));
    }
    values
}

/// Sets `target` to a function of the rows and sums it, in one pass that asks for memory as [`sums`] does.
#[inline(always)]
pub(super) fn set_and_sum<T: Wide, const N: usize, const P: usize>(
    target: &mut [T],
    rows: [&[T]; N],
    upcoming: [*const T; P],
    value: impl Fn([T; N]) -> T,
) -> T {
    let (len, mut total) = (target.len(), 0.0);
    let value = std::convert::identity(
        #[inline(always)]
        |_, elements| value(elements),
    );
    if len < LANES {
        update(target, rows, value);
        return sum([target], |[own]| own);
    }
    assert!(rows.iter().all(|row| row.len() >= len));
    for first in (0..len).step_by(RUN) {
        let (end, mut lanes) = (len.min(first + RUN), [T::zero(); LANES]);
        for start in (first / LANES..end / LANES).map(|vector| vector * LANES) {
            ask_for(upcoming, start);
            // SAFETY: as asserted.
            let values = unsafe { updated(target, rows, start, &value) };
            add_last(&mut lanes, values, LANES);
            target[start..][..LANES].copy_from_slice(&values);
        }
        let mut lanes = black_box(lanes);
        if ragged_lanes(end) > 0 {
            // SAFETY: as asserted.
            let values = unsafe { updated(target, rows, end - LANES, &value) };
            add_last(&mut lanes, values, ragged_lanes(end));
            target[end - LANES..][..LANES].copy_from_slice(&values);
        }
        total += joined(lanes, |a, b| a + b).to_f64().unwrap_or_default();
    }
    T::of(total)
}

/// Sets each element of `target` to a function of it and of the same position's elements.
#[inline(always)]
pub(super) fn update<T: Wide, const N: usize>(target: &mut [T], rows: [&[T]; N], value: impl Fn(T, [T; N]) -> T) {
    let (len, ragged) = (target.len(), ragged_lanes(target.len()));
    assert!(rows.iter().all(|row| row.len() >= len));
    // The last vector comes first, while the elements that it shares are unchanged.
    // SAFETY: as asserted.
    let last = if ragged > 0 { Some(unsafe { updated(target, rows, len - LANES, &value) }) } else { None };
    for (position, own) in target[..len - ragged].iter_mut().enumerate() {
        // SAFETY: as asserted.
        *own = value(*own, std::array::from_fn(|row| unsafe { *rows[row].get_unchecked(position) }));
    }
    if let Some(last) = last {
        target[len - LANES..].copy_from_slice(&last);
    }
}

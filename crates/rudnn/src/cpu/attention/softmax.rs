//! The online softmax of a block of queries.
//!
//! A row is folded only as far as one vector. Those are transposed together, so that the last steps vectorise too.

use std::ops::Range;

use ruda_cpu::{math::decay, vectorized, vectorized_with};

use super::PITCH;
use crate::cpu::{
    Wide,
    buffers::as_rows,
    lanes::{LANES, update},
};

pub(super) struct Softmax<'a, T> {
    scale: T,
    /// Each row's greatest score so far.
    shifts: &'a mut [T],
    /// Its sum of exponentials, in lanes.
    totals: &'a mut [[T; LANES]],
    peaks: &'a mut [[T; LANES]],
    /// A row of the queries for each lane.
    turned: &'a mut [T],
}

#[inline(always)]
fn greater<T: Wide>(best: T, x: T) -> T {
    if x > best { x } else { best }
}

/// Folds the lanes of each row into the first of `turned`'s rows, and returns that.
#[inline(always)]
fn across<'a, T: Wide>(rows: &mut [[T; LANES]], turned: &'a mut [T], join: impl Fn(T, T) -> T) -> &'a mut [T] {
    let (count, turned) = (rows.len(), &mut turned[..rows.len() * LANES]);
    // SAFETY: each has that many elements.
    unsafe { as_rows(turned, count).transposed().assign(as_rows(rows.as_flattened_mut(), LANES), [count, LANES]) };
    for half in [8, 4, 2, 1] {
        let (kept, rest) = turned.split_at_mut(half * count);
        update(kept, [rest], |own, [other]| join(own, other));
    }
    &mut turned[..count]
}

impl<'a, T: Wide> Softmax<'a, T> {
    /// The elements that it needs for so many rows.
    pub(super) fn room(rows: usize) -> usize {
        rows * (3 * LANES + 1)
    }

    pub(super) fn new(room: &'a mut [T], rows: usize, scale: T) -> Self {
        let (lanes, rest) = room.split_at_mut(2 * rows * LANES);
        let ((totals, peaks), (turned, shifts)) =
            (lanes.as_chunks_mut().0.split_at_mut(rows), rest.split_at_mut(rows * LANES));
        totals.fill([T::zero(); LANES]);
        shifts.fill(T::neg_infinity());
        Self { scale, shifts, totals, peaks, turned }
    }

    /// Turns a span of each row's scores into weights, and scales what the row has summed so far to match.
    pub(super) fn absorb(&mut self, scores: &mut [T], spans: &[Range<usize>], sums: &mut [T]) {
        let (Self { scale, shifts, totals, peaks, turned }, width) = (self, sums.len() / spans.len());
        let scale = *scale;
        vectorized_with(
            #[inline(always)]
            |fused| {
                for ((row, span), peak) in scores.chunks(PITCH).zip(spans).zip(peaks.iter_mut()) {
                    let mut lanes = [T::neg_infinity(); LANES];
                    for vector in row[span.clone()].as_chunks::<LANES>().0 {
                        (0..LANES).for_each(|lane| lanes[lane] = greater(lanes[lane], vector[lane]));
                    }
                    *peak = lanes;
                }
                let factors = across(peaks, turned, greater);
                for (factor, shift) in factors.iter_mut().zip(shifts.iter_mut()) {
                    let (before, after) = (*shift, greater(*shift, *factor));
                    let shrunk = decay((before - after) * scale, fused);
                    (*factor, *shift) =
                        (if after > before && before > T::neg_infinity() { shrunk } else { T::one() }, after);
                }
                for (index, (row, span)) in scores.chunks_mut(PITCH).zip(spans).enumerate() {
                    let (factor, mut lanes) = (factors[index], [T::zero(); LANES]);
                    let base = if shifts[index] == T::neg_infinity() { T::zero() } else { shifts[index] };
                    for vector in row[span.clone()].as_chunks_mut::<LANES>().0 {
                        let mut weights = *vector;
                        for lane in 0..LANES {
                            weights[lane] = decay((weights[lane] - base) * scale, fused);
                            lanes[lane] = lanes[lane] + weights[lane];
                        }
                        *vector = weights;
                    }
                    let mut total = totals[index];
                    (0..LANES).for_each(|lane| total[lane] = total[lane] * factor + lanes[lane]);
                    totals[index] = total;
                    if factor != T::one() {
                        update(&mut sums[index * width..][..width], [], |sum, []| sum * factor);
                    }
                }
            },
        );
    }

    /// Divides each row's sums by its total. If `with_lse`, the result is the logarithms of the totals.
    pub(super) fn finish(self, sums: &mut [T], with_lse: bool) -> &'a mut [T] {
        let (Self { scale, shifts, totals, turned, .. }, width) = (self, sums.len());
        let totals = vectorized(
            #[inline(always)]
            || {
                let totals = across(totals, turned, |a, b| a + b);
                for (row, &total) in sums.chunks_mut(width / totals.len()).zip(&*totals) {
                    update(row, [], |sum, []| if total == T::zero() { total } else { sum / total });
                }
                totals
            },
        );
        if with_lse {
            update(shifts, [totals], |shift, [total]| shift * scale + total.ln());
        }
        shifts
    }
}

//! Attention on `rublas`'s tiles: a block of scores stays in the cache from one product to the next.

mod backward;
mod forward;
mod softmax;

use std::{ops::Range, slice};

pub(crate) use backward::backward;
pub(crate) use forward::{forward, parts};
use ruda_core::DType;
use ruda_cpu::vectorized;
use ruda_tensor::{
    Tensor,
    cpu::{Block, Cast, Run},
};

use super::{
    Wide,
    lanes::{LANES, update},
};
use crate::attention::{Band, Problem};

/// The keys in a block of scores, and the distance between its rows.
const KEYS: usize = 256;
const PITCH: usize = KEYS + LANES;

/// The queries in a block. A band wastes less on fewer.
fn block_rows(band: Band, queries: usize, keys: usize) -> usize {
    let is_banded = band.low > -(queries as isize) || band.high < keys as isize;
    if is_banded && keys <= 2048 { 96 } else { 192 }
}

/// A head's matrix, from a row on.
#[inline]
fn rows_of(x: &Tensor, batch: usize, head: usize, row: usize) -> Block {
    let strides = x.strides();
    let start = Block { start: x.address() as _, dtype: x.dtype(), strides: [strides[2], strides[strides.len() - 1]] };
    start.offset(batch as isize * strides[0] + head as isize * strides[1] + row as isize * strides[2])
}

/// What is left to scale masked scores by. A positive scale can wait, which saves a pass.
#[inline]
fn late_scale(problem: &Problem) -> Option<f64> {
    (problem.mask.is_none() && (1e-30..1e30).contains(&problem.scale)).then_some(problem.scale)
}

/// One query's products with some keys.
struct Scores<'a, T> {
    values: &'a mut [T],
    /// The batch, the head and the query, as the mask counts them.
    place: [usize; 3],
    keys: Range<usize>,
    seen: Range<usize>,
}

impl<T: Wide> Scores<'_, T> {
    /// Masks them, and scales them unless that is left for later. The result is a span of whole vectors, and the
    /// other scores are zero. `spare` has room for a row.
    #[inline]
    fn mask(self, problem: &Problem, spare: &mut [T]) -> Range<usize> {
        let Self { values, place: [batch, head, query], keys, seen } = self;
        let [first, end] = [seen.start, seen.end].map(|key| key.clamp(keys.start, keys.end) - keys.start);
        let (whole, scale) = (first - first % LANES..end.next_multiple_of(LANES), T::of(problem.scale));
        if late_scale(problem).is_none() {
            // SAFETY: these are elements of the mask's row, and the spare one has room for them.
            let terms = problem.mask.as_ref().map(|mask| unsafe {
                let row = rows_of(mask, batch, head, query);
                let source = row.offset((keys.start + first) as isize * row.strides[1]).row(0);
                if (mask.dtype(), source.stride) == (T::DTYPE, 1) {
                    return (mask.dtype(), slice::from_raw_parts(source.start.cast(), end - first));
                }
                Cast::new(T::DTYPE, mask.dtype()).run(
                    Run::dense(spare[..end - first].as_mut_ptr()),
                    source,
                    end - first,
                );
                (mask.dtype(), &*spare)
            });
            vectorized(
                #[inline(always)]
                || match terms {
                    None => update(&mut values[first..end], [], |score, []| score * scale),
                    Some((DType::Bool, flags)) => update(&mut values[first..end], [flags], |score, [keep]| {
                        if keep == T::zero() { T::neg_infinity() } else { score * scale }
                    }),
                    Some((_, terms)) => {
                        update(&mut values[first..end], [terms], |score, [added]| score * scale + added)
                    }
                },
            );
        }
        if first > 0 || end < keys.len().max(whole.end) {
            values[..whole.start].fill(T::zero());
            values[whole.start..first].fill(T::neg_infinity());
            values[end..whole.end].fill(T::neg_infinity());
            values[whole.end..keys.len().max(whole.end)].fill(T::zero());
        }
        whole
    }
}

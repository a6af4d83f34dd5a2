//! A dense product, at some entries alone.

use ruda_core::{Result, piece};
use ruda_cpu::{simd::prefetch, streamed, try_parallel_for};
use ruda_tensor::Tensor;

use super::{
    elements,
    number::{Index, Number},
    own,
};
use crate::entries::Entries;

const LANES: usize = 8;
const TASK_TERMS: usize = 1 << 16;

/// `x` and `y` are contiguous, with a row for each of the entries' rows and columns. `out` is in their wide dtype.
pub(crate) fn sample(entries: &Entries, x: &Tensor, y: &Tensor, out: &Tensor) -> Result<()> {
    typed!(out.dtype(), entries.rows.dtype(), run(entries, &x.astype(out.dtype())?, &y.astype(out.dtype())?, out))
}

fn run<T: Number, I: Index>(entries: &Entries, x: &Tensor, y: &Tensor, out: &Tensor) -> Result<()> {
    let (rows, columns, depth) = (elements::<I>(&entries.rows), elements::<I>(&entries.columns), x.shape()[1]);
    let (x, y, each) = (elements::<T>(x), elements::<T>(y), TASK_TERMS.div_ceil(depth + 1));
    try_parallel_for(entries.len().div_ceil(each), |task| {
        let range = piece(task, each, entries.len());
        // SAFETY: only this task has these results.
        let results = unsafe { own::<T>(out, range.clone()) };
        streamed(
            #[inline(always)]
            || {
                for (entry, result) in range.zip(results) {
                    let upcoming = y.as_ptr().wrapping_add(columns[(entry + 8).min(columns.len() - 1)].get() * depth);
                    (0..depth.min(32)).step_by(LANES).for_each(|step| prefetch(upcoming.wrapping_add(step)));
                    *result =
                        inner(&x[rows[entry].get() * depth..][..depth], &y[columns[entry].get() * depth..][..depth]);
                }
            },
        );
        Ok(())
    })
}

#[inline(always)]
fn inner<T: Number>(x: &[T], y: &[T]) -> T {
    let ((xs, x_rest), (ys, y_rest), mut sums) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>(), [T::zero(); LANES]);
    for (x, y) in xs.iter().zip(ys) {
        for lane in 0..LANES {
            sums[lane] += x[lane] * y[lane];
        }
    }
    x_rest.iter().zip(y_rest).map(|(&x, &y)| x * y).chain(sums).fold(T::zero(), |sum, term| sum + term)
}

//! Binary search.

use std::{array, hint::select_unpredictable};

use ruda_core::{Result, piece, with_element};
use ruda_cpu::try_parallel_for;
use ruda_tensor::Tensor;

use super::{elements, key::Keyed};
use crate::Side;

const TASK_VALUES: usize = 2048;
/// Searches that go in step, so that their cache misses overlap.
const TOGETHER: usize = 8;

/// `sorted` has one axis and the dtype of `values`, which is contiguous, as `out` is.
pub(crate) fn search(sorted: &Tensor, values: &Tensor, side: Side, out: &Tensor) -> Result<()> {
    with_element!(values.dtype(), T => search_for::<T>(sorted, values, side, out))
}

fn search_for<T: Keyed>(sorted: &Tensor, values: &Tensor, side: Side, out: &Tensor) -> Result<()> {
    let (len, stride) = (sorted.size(), sorted.strides()[0]);
    // SAFETY: each offset below is that of an element of its tensor.
    let key = |address: usize, offset: isize| unsafe { T::read((address as *const T).offset(offset)) }.ascending().0;
    try_parallel_for(values.size().div_ceil(TASK_VALUES), |task| {
        let (mine, table) = (piece(task, TASK_VALUES, values.size()), sorted.address());
        // SAFETY: only this task has these places.
        for (group, places) in unsafe { elements::<i64>(out.address(), mine.clone()) }.chunks_mut(TOGETHER).enumerate()
        {
            let wanted: [_; TOGETHER] = array::from_fn(|lane| {
                key(values.address(), (mine.start + group * TOGETHER + lane).min(mine.end - 1) as isize)
            });
            let (mut starts, mut left) = ([0; TOGETHER], len + 1);
            while left > 1 {
                let half = left / 2;
                for (start, &wanted) in starts.iter_mut().zip(&wanted) {
                    let probe = key(table, (*start + half - 1) as isize * stride);
                    *start +=
                        select_unpredictable((probe < wanted) | ((side == Side::Right) & (probe == wanted)), half, 0);
                }
                left -= half;
            }
            places.iter_mut().zip(starts).for_each(|(place, start)| *place = start as i64);
        }
        Ok(())
    })
}

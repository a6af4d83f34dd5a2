//! Softmaxes along a short axis, or one that is not the last. A vector's lanes are neighbouring rows.

use ruda_core::{Result, piece};
use ruda_cpu::{MultiplyAdd, math::decay, try_parallel_ranges, vectorized_with};
use ruda_tensor::{Tensor, cpu::Block};

use super::{
    Wide,
    buffers::{as_rows, with_buffers},
};
use crate::rows::{RowFunction, Rows};

/// The rows in a tile.
const ABREAST: usize = 32;
const TASK_ELEMENTS: usize = 1 << 13;

/// For a softmax or its logarithm, with an `out` and no `extra`.
pub(super) fn run<T: Wide>(rows: &Rows, out: &Tensor) -> Result<()> {
    let ([count, len], inner) = (rows.sizes(), rows.x.strides()[rows.x.rank() - 1] as usize);
    // A tile has some of the rows of one matrix, or else all those of a few.
    let (matrices, across, together) = (count / inner, inner.div_ceil(ABREAST), (ABREAST / inner).max(1));
    try_parallel_ranges(matrices.div_ceil(together) * across, TASK_ELEMENTS / (len * ABREAST), |own| {
        with_buffers::<T, 1>([len * ABREAST], |[values]| {
            values.fill(T::zero());
            for tile in own {
                let lanes = piece(tile % across, ABREAST, inner);
                let each_matrix = |x: &Tensor, values: &mut [T], copy: &dyn Fn(Block, Block, usize)| {
                    let own = piece(tile / across, together, matrices);
                    if inner == 1 {
                        let stored = Block::dense(x.address() as _, x.dtype(), len).offset((own.start * len) as isize);
                        return copy(stored.transposed(), as_rows(values, ABREAST), own.len());
                    }
                    for (slot, matrix) in own.enumerate() {
                        let first = (matrix * len * inner + lanes.start) as isize;
                        copy(
                            Block::dense(x.address() as _, x.dtype(), inner).offset(first),
                            as_rows(&mut values[slot * inner..], ABREAST),
                            lanes.len(),
                        );
                    }
                };
                // SAFETY: the tensors are as `Rows` says, and the buffer holds a tile.
                each_matrix(rows.x, values, &|stored, staged, count| unsafe { staged.assign(stored, [len, count]) });
                vectorized_with(
                    #[inline(always)]
                    |fused| normalize(values.as_chunks_mut().0, rows.function, fused),
                );
                // SAFETY: likewise, and only this task has these rows.
                each_matrix(out, values, &|stored, staged, count| unsafe { stored.assign(staged, [len, count]) });
            }
            Ok(())
        })
    })
}

#[inline(always)]
fn normalize<T: Wide>(values: &mut [[T; ABREAST]], function: RowFunction, fused: MultiplyAdd) {
    let (mut shifts, mut totals) = ([T::neg_infinity(); ABREAST], [T::zero(); ABREAST]);
    for step in &*values {
        for lane in 0..ABREAST {
            shifts[lane] = if step[lane] > shifts[lane] { step[lane] } else { shifts[lane] };
        }
    }
    let takes_logarithm = function == RowFunction::LogSoftmax;
    for step in &mut *values {
        for lane in 0..ABREAST {
            let shifted = step[lane] - shifts[lane];
            let weight = decay(shifted, fused);
            (step[lane], totals[lane]) = (if takes_logarithm { shifted } else { weight }, totals[lane] + weight);
        }
    }
    for total in &mut totals {
        *total = if takes_logarithm { total.ln() } else { total.recip() };
    }
    for step in values {
        for lane in 0..ABREAST {
            step[lane] = if takes_logarithm { step[lane] - totals[lane] } else { step[lane] * totals[lane] };
        }
    }
}

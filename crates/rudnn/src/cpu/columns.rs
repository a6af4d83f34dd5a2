//! Softmaxes along an axis that is not the last. A vector's lanes are neighbouring rows, which are read where they lie.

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
    let across = inner.div_ceil(ABREAST);
    try_parallel_ranges(count / inner * across, TASK_ELEMENTS / (len * ABREAST), |own| {
        with_buffers::<T, 1>([len * ABREAST], |[values]| {
            values.fill(T::zero());
            for tile in own {
                let lanes = piece(tile % across, ABREAST, inner);
                let first = tile / across * len * inner + lanes.start;
                let [source, target] =
                    [rows.x, out].map(|x| Block::dense(x.address() as _, x.dtype(), inner).offset(first as isize));
                // SAFETY: the tensors are as `Rows` says, and only this task has these rows.
                unsafe {
                    as_rows(values, ABREAST).assign(source, [len, lanes.len()]);
                    vectorized_with(
                        #[inline(always)]
                        |fused| normalize(values.as_chunks_mut().0, rows.function, fused),
                    );
                    target.assign(as_rows(values, ABREAST), [len, lanes.len()]);
                }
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

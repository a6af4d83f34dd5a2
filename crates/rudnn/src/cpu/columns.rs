//! Softmaxes and norms along a short axis, or one that is not the last. A vector's lanes are neighbouring rows.

use std::hint::black_box;

use ruda_core::{Result, piece};
use ruda_cpu::{MultiplyAdd, math::decay, try_parallel_ranges, vectorized_with};
use ruda_tensor::{Tensor, cpu::Block};

use super::{
    Wide,
    buffers::{as_rows, weight_and_bias, with_buffers},
};
use crate::rows::{RowFunction, Rows};

/// The rows in a tile.
const ABREAST: usize = 32;
const TASK_ELEMENTS: usize = 1 << 13;

/// For a softmax, its logarithm, or a norm with a weight for each step. It takes no `extra`.
pub(super) fn run<T: Wide>(rows: &Rows, out: &Tensor) -> Result<()> {
    let [count, len] = rows.sizes();
    let inner = if rows.is_across { rows.x.strides()[rows.x.rank() - 1] as usize } else { 1 };
    let is_norm = matches!(rows.function, RowFunction::Norm { .. });
    let [weight, bias] = weight_and_bias([rows.weight, rows.bias], if is_norm { len } else { 0 })?;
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
                    |fused| match rows.function {
                        RowFunction::Norm { centers } => {
                            norm(values.as_chunks_mut().0, centers, T::of(rows.eps), [&weight, &bias], fused)
                        }
                        function => softmax(values.as_chunks_mut().0, function, fused),
                    },
                );
                // SAFETY: likewise, and only this task has these rows.
                each_matrix(out, values, &|stored, staged, count| unsafe { stored.assign(staged, [len, count]) });
            }
            Ok(())
        })
    })
}

/// For a loop whose steps are independent. Else the compiler makes them a vector's lanes, by gathers and scatters.
#[inline(always)]
fn steps<T>(values: &mut [[T; ABREAST]]) -> impl Iterator<Item = &mut [T; ABREAST]> {
    values.iter_mut().map(black_box)
}

#[inline(always)]
fn norm<T: Wide>(values: &mut [[T; ABREAST]], centers: bool, eps: T, [weight, bias]: [&[T]; 2], fused: MultiplyAdd) {
    let (len, mut factors) = (T::of(values.len() as f64), [T::zero(); ABREAST]);
    let (firsts, mut means) = (values[0], [T::zero(); ABREAST]);
    if centers {
        // From the first step, so that a large mean costs no digits.
        for step in &*values {
            for lane in 0..ABREAST {
                means[lane] = means[lane] + (step[lane] - firsts[lane]);
            }
        }
        for lane in 0..ABREAST {
            means[lane] = firsts[lane] + means[lane] / len;
        }
    }
    for step in &mut *values {
        for lane in 0..ABREAST {
            step[lane] = step[lane] - means[lane];
            factors[lane] = fused.of(step[lane], step[lane], factors[lane]);
        }
    }
    for factor in &mut factors {
        *factor = (*factor / len + eps).sqrt().recip();
    }
    for (step, (&weight, &bias)) in steps(values).zip(weight.iter().zip(bias)) {
        for lane in 0..ABREAST {
            step[lane] = fused.of(step[lane] * factors[lane], weight, bias);
        }
    }
}

#[inline(always)]
fn softmax<T: Wide>(values: &mut [[T; ABREAST]], function: RowFunction, fused: MultiplyAdd) {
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
    let (factors, offsets) =
        if takes_logarithm { ([T::one(); ABREAST], totals) } else { (totals, [T::zero(); ABREAST]) };
    for step in steps(values) {
        for lane in 0..ABREAST {
            step[lane] = step[lane] * factors[lane] - offsets[lane];
        }
    }
}

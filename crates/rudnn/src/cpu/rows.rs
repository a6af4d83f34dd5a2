//! Functions of whole rows. A row stays in the cache from pass to pass.

use std::slice;

use ruda_core::Result;
use ruda_cpu::{math::decay, simd::prefetch, try_parallel_for, vectorized};
use ruda_tensor::{
    Tensor,
    cpu::{Cast, Run},
};

use super::{
    Wide,
    buffers::with_buffers,
    lanes::{greatest, sum, update},
    piece,
};
use crate::rows::{RowFunction, Rows};

const TASK_ELEMENTS: usize = 1 << 15;
/// How much of the next row is asked for while this one is worked on.
const PREFETCH_BYTES: usize = 1024;

pub(crate) fn run(rows: &Rows) -> Result<()> {
    in_wide!(rows.x.dtype(), run_as(rows))
}

fn address(x: &Tensor, offset: usize) -> *mut u8 {
    (x.address() + offset * x.dtype().size()) as _
}

/// A run of a contiguous tensor, where it lies or else in the buffer, which has its length. The run must exist.
#[inline]
unsafe fn read<'a, T: Wide>(x: &Tensor, offset: usize, buffer: &'a mut [T]) -> &'a [T] {
    let source = address(x, offset);
    // SAFETY: by the contract.
    unsafe {
        if x.dtype() == T::DTYPE {
            return slice::from_raw_parts(source.cast(), buffer.len());
        }
        Cast::new(T::DTYPE, x.dtype()).run(Run::dense(buffer.as_mut_ptr()), Run::dense(source), buffer.len());
    }
    buffer
}

struct Row<'a, T> {
    x: &'a [T],
    gradient: &'a [T],
    weight: &'a [T],
    bias: &'a [T],
    out: &'a mut [T],
    terms: Option<&'a mut [T]>,
}

fn run_as<T: Wide>(rows: &Rows) -> Result<()> {
    let [count, len] = rows.sizes();
    let (each, is_norm) = (
        TASK_ELEMENTS.div_ceil(len),
        matches!(rows.function, RowFunction::Norm { .. } | RowFunction::NormGradient { .. }),
    );
    let [gradients, parameters] = [rows.gradient.is_some(), is_norm].map(|is_needed| if is_needed { len } else { 0 });
    // SAFETY: the tensors are as `Rows` says, and only this task has these rows.
    try_parallel_for(count.div_ceil(each), |task| unsafe {
        with_buffers([len, len, gradients, parameters, parameters], |[x, results, gradient, weights, biases]| {
            let [weight, bias] =
                [(rows.weight, weights, 1.0), (rows.bias, biases, -0.0)].map(|(given, buffer, absent)| match given {
                    Some(given) => read(given, 0, buffer),
                    None => {
                        buffer.fill(T::of(absent));
                        &*buffer
                    }
                });
            for row in piece(task, each, count) {
                let own = |x: &Tensor| slice::from_raw_parts_mut(address(x, row * len).cast(), len);
                (0..PREFETCH_BYTES)
                    .step_by(64)
                    .for_each(|byte| prefetch(address(rows.x, (row + 1) * len).wrapping_add(byte)));
                let operands = Row {
                    x: read(rows.x, row * len, x),
                    gradient: rows.gradient.map_or(&[], |given| read(given, row * len, gradient)),
                    weight,
                    bias,
                    out: rows.out.filter(|out| out.dtype() == T::DTYPE).map_or(&mut *results, own),
                    terms: rows.extra.filter(|_| is_norm).map(own),
                };
                let statistics = vectorized(
                    #[inline(always)]
                    || operands.apply(rows.function, T::of(rows.eps)),
                );
                if let Some(out) = rows.out.filter(|out| out.dtype() != T::DTYPE) {
                    Cast::new(out.dtype(), T::DTYPE).run(
                        Run::dense(address(out, row * len)),
                        Run::dense(results.as_ptr()),
                        len,
                    );
                }
                if let Some(extra) = rows.extra.filter(|_| !is_norm) {
                    (0..2).for_each(|which| address(extra, which * count + row).cast::<T>().write(statistics[which]));
                }
            }
            Ok(())
        })
    })
}

impl<T: Wide> Row<'_, T> {
    /// Returns a softmax's statistics.
    #[inline(always)]
    fn apply(self, function: RowFunction, eps: T) -> [T; 2] {
        let Self { x, gradient, weight, bias, out, terms } = self;
        let len = T::of(x.len() as f64);
        match function {
            RowFunction::Softmax | RowFunction::LogSoftmax | RowFunction::SoftmaxOrZeros => {
                let shift = Some(greatest(x))
                    .filter(|&shift| function != RowFunction::SoftmaxOrZeros || shift > T::neg_infinity());
                let shift = shift.unwrap_or(T::zero());
                update(
                    out,
                    [x],
                    #[inline(always)]
                    |_, [x]| decay(x - shift),
                );
                let total = sum([out], |[weight]| weight);
                let (factor, logarithm) = (if total == T::zero() { total } else { total.recip() }, total.ln());
                match function {
                    RowFunction::LogSoftmax => update(out, [x], |_, [x]| x - shift - logarithm),
                    _ => update(out, [], |weight, []| weight * factor),
                }
                return [shift, logarithm];
            }
            RowFunction::SoftmaxGradient => {
                let total = sum([gradient, x], |[gradient, y]| gradient * y);
                update(out, [gradient, x], |_, [gradient, y]| y * (gradient - total));
            }
            RowFunction::LogSoftmaxGradient => {
                let total = sum([gradient], |[gradient]| gradient);
                update(
                    out,
                    [gradient, x],
                    #[inline(always)]
                    |_, [gradient, y]| gradient - decay(y) * total,
                );
            }
            RowFunction::Norm { centers } | RowFunction::NormGradient { centers } => {
                let center = if centers { sum([x], |[x]| x) / len } else { T::zero() };
                let factor = (sum([x], |[x]| (x - center) * (x - center)) / len + eps).sqrt().recip();
                let normal = |x: T| (x - center) * factor;
                if let RowFunction::Norm { .. } = function {
                    update(out, [x, weight, bias], |_, [x, weight, bias]| normal(x) * weight + bias);
                    return [center, factor];
                }
                let level = if centers {
                    sum([gradient, weight], |[gradient, weight]| gradient * weight) / len
                } else {
                    T::zero()
                };
                let slope = sum([gradient, weight, x], |[gradient, weight, x]| gradient * weight * normal(x)) / len;
                update(out, [gradient, weight, x], |_, [gradient, weight, x]| {
                    (gradient * weight - level - normal(x) * slope) * factor
                });
                if let Some(terms) = terms {
                    update(terms, [gradient, x], |_, [gradient, x]| gradient * normal(x));
                }
            }
        }
        [T::zero(); 2]
    }
}

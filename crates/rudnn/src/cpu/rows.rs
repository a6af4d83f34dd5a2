//! Functions of whole rows. A row stays in the cache from pass to pass.

use std::slice;

use ruda_core::Result;
use ruda_cpu::{MultiplyAdd, math::decay, try_parallel_ranges, vectorized_with};
use ruda_tensor::Tensor;

use super::{
    Wide,
    buffers::{address, read, with_buffers, write},
    lanes::{LANES, greatest, set_and_sum, sum, sums, update},
};
use crate::rows::{RowFunction, Rows};

const TASK_ELEMENTS: usize = 1 << 13;
/// What starting and finishing a row costs, in elements.
const ROW_COST: usize = 128;
/// Up to this length, turning the rows of a norm costs less than summing the lanes of each.
const SHORT_NORM: usize = 96;

pub(crate) fn run(rows: &Rows) -> Result<()> {
    use super::columns::run as across;
    let is_plain_norm = matches!(rows.function, RowFunction::Norm { .. }) && rows.sets == 1 && rows.spread == 1;
    match rows.out.filter(|_| rows.is_across || (is_plain_norm && rows.sizes()[1] <= SHORT_NORM)) {
        Some(out) => in_wide!(rows.x.dtype(), across(rows, out)),
        None => in_wide!(rows.x.dtype(), run_as(rows)),
    }
}

struct Row<'a, T> {
    x: &'a [T],
    gradient: &'a [T],
    weight: &'a [T],
    bias: &'a [T],
    /// The next row's operand and result, which are fetched behind this one's arithmetic.
    upcoming: [*const T; 2],
    out: &'a mut [T],
    terms: Option<&'a mut [T]>,
}

fn run_as<T: Wide>(rows: &Rows) -> Result<()> {
    let [count, len] = rows.sizes();
    let is_norm = matches!(rows.function, RowFunction::Norm { .. } | RowFunction::NormGradient { .. });
    let set = if is_norm { len / rows.spread } else { 0 };
    let staged = |x: Option<&Tensor>| if x.is_some_and(|x| x.dtype() != T::DTYPE) { len } else { 0 };
    let results = if rows.out.is_some() { staged(rows.out) } else { len };
    let parameters = rows.sets * set;
    // SAFETY: the tensors are as `Rows` says, and only this task has these rows.
    try_parallel_ranges(count, TASK_ELEMENTS / (len + ROW_COST), |own| unsafe {
        with_buffers(
            [staged(Some(rows.x)), results, staged(rows.gradient), parameters, parameters],
            |[x, results, gradient, weights, biases]| {
                let [weight, bias] = [(rows.weight, weights, 1.0), (rows.bias, biases, -0.0)].map(
                    |(given, buffer, absent)| match given {
                        Some(given) => read(given, 0..parameters, buffer),
                        None => {
                            buffer.fill(T::of(absent));
                            &*buffer
                        }
                    },
                );
                for row in own {
                    let first = if rows.sets > 1 { row % rows.sets * set } else { 0 };
                    let own = |x: &Tensor| slice::from_raw_parts_mut(address(x, row * len).cast(), len);
                    let run = row * len..(row + 1) * len;
                    let mut apply = |out: &mut [T]| {
                        let operands = Row {
                            x: read(rows.x, run.clone(), x),
                            gradient: rows.gradient.map_or(&[], |given| read(given, run.clone(), gradient)),
                            weight: &weight[first..first + set],
                            bias: &bias[first..first + set],
                            upcoming: [rows.x, rows.out.unwrap_or(rows.x)].map(|x| address(x, (row + 1) * len) as _),
                            out,
                            terms: rows.extra.filter(|_| is_norm).map(own),
                        };
                        vectorized_with(
                            #[inline(always)]
                            |fused| operands.apply(rows.function, T::of(rows.eps), fused),
                        )
                    };
                    let [shift, total] = match rows.out {
                        Some(out) => write(out, run.clone(), results, apply),
                        None => apply(results),
                    };
                    if let Some(extra) = rows.extra.filter(|_| !is_norm) {
                        address(extra, row).cast::<T>().write(shift);
                        address(extra, count + row).cast::<T>().write(total.ln());
                    }
                }
                Ok(())
            },
        )
    })
}

/// The mean, or else zero, and the mean square about it. One pass does, unless its guess of the mean is far out.
#[inline(always)]
fn moments<T: Wide>(x: &[T], centers: bool, upcoming: [*const T; 2]) -> (T, T) {
    let (first, len) = (&x[..x.len().min(LANES)], T::of(x.len() as f64));
    let guess = if centers { sum([first], |[x]| x) / T::of(first.len() as f64) } else { T::zero() };
    let [offset, square] = sums([x], upcoming, |[x]| [x - guess, (x - guess) * (x - guess)]).map(|total| total / len);
    match guess + offset {
        _ if !centers => (guess, square),
        center if offset * offset + offset * offset < square => (center, square - offset * offset),
        center => (center, sum([x], |[x]| (x - center) * (x - center)) / len),
    }
}

impl<T: Wide> Row<'_, T> {
    /// Returns a softmax's shift, and its sum.
    #[inline(always)]
    fn apply(self, function: RowFunction, eps: T, fused: MultiplyAdd) -> [T; 2] {
        let Self { x, gradient, weight, bias, upcoming, out, terms } = self;
        let len = T::of(x.len() as f64);
        match function {
            RowFunction::Softmax | RowFunction::LogSoftmax | RowFunction::SoftmaxOrZeros => {
                let shift = Some(greatest(x))
                    .filter(|&shift| function != RowFunction::SoftmaxOrZeros || shift > T::neg_infinity());
                let shift = shift.unwrap_or(T::zero());
                let total = set_and_sum(
                    out,
                    [x],
                    upcoming,
                    #[inline(always)]
                    |[x]| decay(x - shift, fused),
                );
                if function == RowFunction::LogSoftmax {
                    let logarithm = total.ln();
                    update(out, [x], |_, [x]| x - shift - logarithm);
                } else {
                    let factor = if total == T::zero() { total } else { total.recip() };
                    update(out, [], |weight, []| weight * factor);
                }
                return [shift, total];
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
                    |_, [gradient, y]| gradient - decay(y, fused) * total,
                );
            }
            RowFunction::Norm { centers } | RowFunction::NormGradient { centers } => {
                let (center, variance) = moments(x, centers, upcoming);
                let factor = (variance + eps).sqrt().recip();
                let normal = |x: T| (x - center) * factor;
                if weight.len() < x.len() {
                    let spread = x.len() / weight.len();
                    for (at, (out, x)) in out.chunks_mut(spread).zip(x.chunks(spread)).enumerate() {
                        let (weight, bias) = (weight[at], bias[at]);
                        update(out, [x], |_, [x]| fused.of(normal(x), weight, bias));
                    }
                    return [center, factor];
                }
                if let RowFunction::Norm { .. } = function {
                    update(out, [x, weight, bias], |_, [x, weight, bias]| fused.of(normal(x), weight, bias));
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

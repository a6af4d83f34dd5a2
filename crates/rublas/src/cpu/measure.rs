//! Measures of a vector, in float64, a run of fixed length at a time.

use std::{mem::MaybeUninit, slice, sync::OnceLock};

use ruda_core::{DType, Kind, Result, error, piece};
use ruda_cpu::{simd::prefetch, try_parallel_for, vectorized};
use ruda_tensor::{
    Tensor,
    cpu::{Cast, Run},
};

use crate::measure::{Measure, State};

const RUN: usize = 512;
const TASK: usize = 128 * RUN;
const PREFETCH_DISTANCE: usize = 4096;
const LANES: usize = 32;

/// Blue's algorithm: the squares of large and of small numbers are scaled by these, and summed apart.
const SHRINK: f64 = power_of_two(-538);
const GROW: f64 = power_of_two(537);

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// `x` has one axis, and `out` none.
pub(crate) fn run(measure: Measure, x: &Tensor, out: &Tensor) -> Result<()> {
    let parts = 1 + usize::from(x.dtype().kind() == Kind::Complex);
    let (cast, len, stride) = (Cast::new([DType::F64, DType::C128][parts - 1], x.dtype()), x.size(), x.strides()[0]);
    let (mut states, tasks) = (Vec::new(), len.div_ceil(TASK));
    states.try_reserve_exact(tasks).map_err(|_| error!(Memory, "cannot allocate the sums of {len} elements"))?;
    states.resize_with(tasks, OnceLock::new);
    try_parallel_for(states.len(), |task| {
        let mut buffer = [MaybeUninit::<f64>::uninit(); 2 * RUN];
        let each = piece(task, TASK, len).step_by(RUN).map(|first| {
            let (count, start) = (RUN.min(len - first), x.address() as *mut u8);
            let source =
                Run { start: start.wrapping_offset(first as isize * stride * x.dtype().size() as isize), stride };
            let ahead = source.start.wrapping_add(PREFETCH_DISTANCE);
            (0..count * x.dtype().size()).step_by(64).for_each(|byte| prefetch(ahead.wrapping_add(byte)));
            // SAFETY: these are elements of `x`, and the buffer has room for their parts.
            let values = unsafe {
                cast.run(Run::dense(buffer.as_mut_ptr()), source, count);
                slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), count * parts)
            };
            vectorized(
                #[inline(always)]
                || state_of(measure, values, parts, first),
            )
        });
        states[task].get_or_init(|| merged(measure, each));
        Ok(())
    })?;
    let [first, second, third] = merged(measure, states.into_iter().filter_map(OnceLock::into_inner));
    let result = match measure {
        Measure::Nrm2 => (second.sqrt() / SHRINK).hypot(first.sqrt()).hypot(third.sqrt() / GROW),
        Measure::Iamax => second,
        _ => first,
    };
    // SAFETY: each run is one element.
    unsafe { Cast::new(out.dtype(), DType::F64).run(Run::dense(out.address() as *const u8), Run::dense(&result), 1) };
    Ok(())
}

fn merged(measure: Measure, states: impl Iterator<Item = State>) -> State {
    states.fold([0.0; 3], |all, next| match measure {
        Measure::Iamax if next[0].to_bits() > all[0].to_bits() && !all[0].is_nan() => next,
        Measure::Iamax => all,
        _ => [0, 1, 2].map(|index| all[index] + next[index]),
    })
}

#[inline(always)]
fn state_of(measure: Measure, values: &mut [f64], parts: usize, first: usize) -> State {
    match measure {
        Measure::Nrm2 => {
            let squares = sum(values, |x| x * x);
            if (1e-270..1e290).contains(&squares) {
                return [squares, 0.0, 0.0];
            }
            let (large, small) = (power_of_two(486), power_of_two(-511));
            let square_if = |is_kept: bool, x: f64| if is_kept { x * x } else { 0.0 };
            [
                sum(values, |x| square_if(!(x.abs() > large || x.abs() < small), x)),
                sum(values, |x| square_if(x.abs() > large, x * SHRINK)),
                sum(values, |x| square_if(x.abs() < small, x * GROW)),
            ]
        }
        Measure::Iamax => {
            let count = values.len() / parts;
            if parts == 2 {
                (0..count).for_each(|at| values[at] = values[2 * at].abs() + values[2 * at + 1].abs());
            }
            // Sizes are in the order of their bits, once every NaN is the same.
            let rank = |x: &f64| x.abs().to_bits().min(f64::INFINITY.to_bits() + 1);
            let best = values[..count].iter().map(rank).max().unwrap_or(0);
            let ranks = values[..count].iter().map(rank).zip(first..);
            let position = ranks.map(|(rank, at)| if rank == best { at } else { usize::MAX }).min();
            [f64::from_bits(best), position.unwrap_or(0) as f64, 0.0]
        }
        _ => [sum(values, f64::abs), 0.0, 0.0],
    }
}

#[inline(always)]
fn sum(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let ((vectors, rest), mut lanes) = (values.as_chunks::<LANES>(), [0.0; LANES]);
    for vector in vectors {
        for lane in 0..LANES {
            lanes[lane] += term(vector[lane]);
        }
    }
    let quarters: [f64; 8] =
        std::array::from_fn(|lane| (lanes[lane] + lanes[lane + 8]) + (lanes[lane + 16] + lanes[lane + 24]));
    rest.iter().map(|&x| term(x)).chain(quarters).fold(0.0, |sum, term| sum + term)
}

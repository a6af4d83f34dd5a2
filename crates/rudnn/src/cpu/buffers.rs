//! A task's working memory. The products that it calls need the thread's scratch for themselves.

use std::{cell::Cell, ops::Range, slice};

use ruda_core::{Result, error};
use ruda_tensor::{
    Tensor,
    cpu::{Block, Cast, Run},
};

use super::Wide;

/// A thread keeps up to this much between tasks.
const KEPT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is read as floats")] [u8; 64]);

thread_local! {
    static KEPT: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// Lends `body` aligned slices of these lengths, whose values are left over from earlier.
#[inline]
pub(super) fn with_buffers<T: Wide, const N: usize>(
    lens: [usize; N],
    body: impl FnOnce([&mut [T]; N]) -> Result<()>,
) -> Result<()> {
    let counts = lens.map(|len| len.saturating_mul(size_of::<T>()).div_ceil(size_of::<Line>()));
    let (mut lines, total) = (KEPT.take(), counts.into_iter().fold(0, usize::saturating_add));
    if lines.len() < total {
        lines = Vec::new();
        lines.try_reserve_exact(total).map_err(|_| error!(Memory, "cannot allocate {total} cache lines of scratch"))?;
        lines.resize(total, Line([0; 64]));
    }
    let mut next = lines.as_mut_ptr();
    // SAFETY: each slice has lines of its own, and any bits are a float.
    let outcome = body(std::array::from_fn(|index| unsafe {
        next = next.add(counts[index]);
        slice::from_raw_parts_mut(next.sub(counts[index]).cast(), lens[index])
    }));
    if size_of_val(&lines[..]) <= KEPT_BYTES {
        KEPT.set(lines);
    }
    outcome
}

#[inline]
pub(super) fn address(x: &Tensor, offset: usize) -> *mut u8 {
    (x.address() + offset * x.dtype().size()) as _
}

/// A run of a contiguous tensor, where it lies or else in the buffer, which then has room for it.
///
/// # Safety
/// The run exists, and nothing writes it.
#[inline]
pub(super) unsafe fn read<'a, T: Wide>(x: &Tensor, run: Range<usize>, buffer: &'a mut [T]) -> &'a [T] {
    let source = address(x, run.start);
    if x.dtype() == T::DTYPE {
        // SAFETY: by the contract.
        return unsafe { slice::from_raw_parts(source.cast(), run.len()) };
    }
    let buffer = &mut buffer[..run.len()];
    // SAFETY: likewise.
    unsafe { Cast::new(T::DTYPE, x.dtype()).run(Run::dense(buffer.as_mut_ptr()), Run::dense(source), run.len()) };
    buffer
}

/// Likewise, has `fill` set a run.
///
/// # Safety
/// The run exists, and nothing else uses it.
#[inline(always)]
pub(super) unsafe fn write<T: Wide, R>(
    x: &Tensor,
    run: Range<usize>,
    buffer: &mut [T],
    fill: impl FnOnce(&mut [T]) -> R,
) -> R {
    let (target, is_staged) = (address(x, run.start), x.dtype() != T::DTYPE);
    // SAFETY: by the contract.
    unsafe {
        let outcome = fill(if is_staged {
            &mut buffer[..run.len()]
        } else {
            slice::from_raw_parts_mut(target.cast(), run.len())
        });
        if is_staged {
            Cast::new(x.dtype(), T::DTYPE).run(Run::dense(target), Run::dense(buffer.as_ptr()), run.len());
        }
        outcome
    }
}

/// A norm's weight and bias. In place of one that is absent are `len` values that change nothing.
pub(super) fn weight_and_bias<T: Wide>([weight, bias]: [Option<&Tensor>; 2], len: usize) -> Result<[Vec<T>; 2]> {
    let values = |given: Option<&Tensor>, absent| given.map_or_else(|| Ok(vec![absent; len]), Tensor::to_vec);
    Ok([values(weight, T::one())?, values(bias, T::neg_zero())?])
}

/// A buffer as rows that are `pitch` apart.
#[inline]
pub(super) fn as_rows<T: Wide>(buffer: &mut [T], pitch: usize) -> Block {
    Block::dense(buffer.as_mut_ptr().cast(), T::DTYPE, pitch)
}

/// Rows this far apart are aligned, and share no cache set.
#[inline]
pub(super) fn padded_pitch(len: usize) -> usize {
    (len.div_ceil(16) | 1) * 16
}

//! Gathering and scattering.

use std::ops::{Range, RangeInclusive};

use ruda_core::{Axes, Axis, Result, offsets_at, piece, step_count, with_bits};
use ruda_cpu::{copy_run, num_threads, try_parallel_for, try_parallel_ranges};
use ruda_tensor::{Tensor, cpu::TASK_BYTES};

use super::number::Number;
use crate::{
    Reduce, Reduction,
    lookup::{Fault, Lookup, bad_index},
};

/// From this length on, a row takes long enough for every thread to read every index.
const SHARED_ROW: usize = 16;
const SHORT_ROW: usize = 256;

pub(crate) fn check_range(values: &Tensor, range: RangeInclusive<i64>, fault: Fault) -> Result<()> {
    [Reduction::Min, Reduction::Max].into_iter().try_for_each(|reduction| {
        let extreme = Reduce::new(reduction, values).run()?.item()?.to();
        if range.contains(&extreme) { Ok(()) } else { Err(fault(extreme, range.end().wrapping_add(1))) }
    })
}

/// A lookup's loops and addresses.
struct Walk {
    axes: Axes<3>,
    /// Of the dense tensor, the origins and the indices.
    addresses: [usize; 3],
    len: usize,
    stride: isize,
}

impl Walk {
    fn new(lookup: &Lookup, dense: &Tensor) -> Self {
        let addresses = [dense, &lookup.origins, &lookup.indices].map(Tensor::address);
        Self { axes: lookup.axes(dense), addresses, len: lookup.len, stride: lookup.stride }
    }

    /// Calls `visit` on the dense element and the table's at some steps, if `wanted` takes the position in the table.
    ///
    /// # Safety
    /// The tensors hold `T`, and the indices are `I`.
    #[inline(always)]
    unsafe fn run<T, I: Copy + Into<i64>>(
        &self,
        steps: Range<usize>,
        wanted: impl Fn(usize) -> bool,
        visit: impl Fn(*mut T, *mut T),
    ) -> Result<()> {
        let (&inner, outer) = self.axes.split_last().expect("a nest has a loop");
        let (rows, len, stride) = (outer.last().copied().unwrap_or(Axis::UNIT), self.len, self.stride);
        let position = |index: *const I| {
            // SAFETY: the loops stay within the indices.
            let index: i64 = unsafe { index.read() }.into();
            let position = if index < 0 { index + len as i64 } else { index } as usize;
            if position < len { Ok(position) } else { Err(bad_index(index, len as i64)) }
        };
        let (mut row, mut column, mut left) = (steps.start / inner.len, steps.start % inner.len, steps.len());
        let (mut offsets, mut rows_left) = ([0; 3], 0);
        while left > 0 {
            (offsets, rows_left) = match rows_left {
                0 => (offsets_at(outer, row), rows.len - 1 - row % rows.len),
                _ => ([0, 1, 2].map(|side| offsets[side] + rows.strides[side]), rows_left - 1),
            };
            let ([a, b, c], count) = (
                [0, 1, 2].map(|side| offsets[side] + column as isize * inner.strides[side]),
                left.min(inner.len - column),
            );
            let [dense, origins] =
                [(0, a), (1, b)].map(|(side, offset)| (self.addresses[side] as *mut T).wrapping_offset(offset));
            let indices = (self.addresses[2] as *const I).wrapping_offset(c);
            if inner.strides == [1, 1, 0] {
                let position = position(indices)?;
                let chosen = origins.wrapping_offset(position as isize * stride);
                (0..if wanted(position) { count } else { 0 })
                    .for_each(|i| visit(dense.wrapping_add(i), chosen.wrapping_add(i)));
            } else if inner.strides == [1, 0, 1] && stride == 1 {
                for i in 0..count {
                    let position = position(indices.wrapping_add(i))?;
                    if wanted(position) {
                        visit(dense.wrapping_add(i), origins.wrapping_add(position));
                    }
                }
            } else {
                for [a, b, c] in (0..count as isize).map(|i| inner.strides.map(|stride| i * stride)) {
                    let position = position(indices.wrapping_offset(c))?;
                    if wanted(position) {
                        visit(dense.wrapping_offset(a), origins.wrapping_offset(b + position as isize * stride));
                    }
                }
            }
            (row, column, left) = (row + 1, 0, left - count);
        }
        Ok(())
    }

    /// Writes to the table in the order of the indices. Threads own ranges of the table, so none changes that order.
    unsafe fn write<T, I: Copy + Into<i64>>(&self, visit: impl Fn(*mut T, *mut T) + Sync) -> Result<()> {
        let (steps, inner) = (step_count(&self.axes), self.axes[self.axes.len() - 1]);
        let shares = inner.strides == [1, 1, 0] && inner.len >= SHARED_ROW && steps * size_of::<T>() > TASK_BYTES;
        let tasks = if shares { num_threads()? } else { 1 };
        try_parallel_for(tasks, |task| {
            let own = piece(task, self.len.div_ceil(tasks), self.len);
            // SAFETY: by the contract of `run`.
            unsafe { self.run::<T, I>(0..steps, |position| own.contains(&position), &visit) }
        })
    }
}

/// Binds `$T` to a type of the size of a lookup's elements, and `$I` to that of its indices.
macro_rules! with_types {
    ($lookup:expr, $T:ident, $I:ident => $body:expr) => {
        with_type!($lookup.indices.dtype(), $I in [i32, i64] => with_bits!($lookup.origins.dtype().size(), $T => $body))
    };
}

pub(crate) fn gather(lookup: &Lookup, out: &Tensor) -> Result<()> {
    let mut walk = Walk::new(lookup, out);
    // A short row moves as one element does.
    let row = match walk.axes[..] {
        [_, .., Axis { len: len @ ..=SHORT_ROW, strides: [1, 1, 0] }] => len,
        _ => 1,
    };
    walk.axes.truncate(walk.axes.len() - usize::from(row > 1));
    let (count, each) = (out.size() / row, TASK_BYTES / (row * out.dtype().size()).max(16));
    try_parallel_ranges(count, each, |steps| {
        // SAFETY: the types are the tensors', the walk checks each index, and each task has its own part of `out`.
        with_types!(lookup, T, I => unsafe {
            match row {
                1 => walk.run::<T, I>(steps, |_| true, |to, from| to.write_unaligned(from.read_unaligned())),
                _ => walk.run::<T, I>(steps, |_| true, |to, from| copy_run(to.cast(), from.cast(), row * size_of::<T>())),
            }
        })
    })
}

pub(crate) fn scatter(lookup: &Lookup, values: &Tensor, _axis: usize) -> Result<()> {
    // A refused call changes nothing.
    lookup.check()?;
    let walk = Walk::new(lookup, values);
    // SAFETY: the types are the tensors', and the walk checks each index.
    with_types!(lookup, T, I => unsafe { walk.write::<T, I>(|from, to| to.write_unaligned(from.read_unaligned())) })
}

/// Adds `values` to `table`, which the lookup is of. Both have one dtype that kernels compute in.
pub(crate) fn add(lookup: &Lookup, table: &Tensor, values: &Tensor, _axis: usize) -> Result<()> {
    let walk = Walk::new(lookup, values);
    with_type!(lookup.indices.dtype(), I in [i32, i64] => with_type!(table.dtype(), T in numbers => {
        // SAFETY: the types are the tensors', and the walk checks each index.
        unsafe { walk.write::<T, I>(|from, to| to.write(to.read().plus(from.read()))) }
    }))
}

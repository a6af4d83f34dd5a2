//! Reductions over runs of rows, and sharing such runs among threads.

use std::ops::Range;

use ruda_core::{Axes, Axis, DType, Result};
use ruda_cpu::{try_parallel_for, with_scratch};
use ruda_tensor::Tensor;

use super::{reduce, shared};
use crate::{
    job::Workspace,
    reduce::{Fold, Pass},
    segment::bad_offset,
};

/// The elements that a task gets.
const TASK_ELEMENTS: usize = 32 << 10;
/// What starting a segment costs, in elements.
const SEGMENT_COST: usize = 64;
/// A segment of more elements than this is itself shared among the threads.
const LONG_SEGMENT: usize = 1 << 20;

pub(crate) fn check_offsets(offsets: &Tensor, rows: usize) -> Result<()> {
    // SAFETY: the offsets are contiguous int64.
    let (values, rows) = (unsafe { shared::<i64>(offsets.address(), 0..offsets.size()) }, rows as i64);
    let falling = values.windows(2).find(|pair| pair[1] < pair[0] || pair[1] > rows).map(|pair| pair[1]);
    let (first, last) =
        (Some(values[0]).filter(|&first| first != 0), values.last().copied().filter(|&last| last != rows));
    first.or(falling).or(last).map_or(Ok(()), |value| Err(bad_offset(value, rows)))
}

/// Calls `short` on each short segment's number and rows with a thread's scratch, and then `long` on each long one.
pub(super) fn for_each(
    offsets: &Tensor,
    [rows, width]: [usize; 2],
    short: impl Fn(usize, Range<usize>, *mut u8) + Sync,
    long: impl Fn(usize, Range<usize>) -> Result<()>,
) -> Result<()> {
    // SAFETY: the offsets are contiguous int64.
    let offsets = unsafe { shared::<i64>(offsets.address(), 0..offsets.size()) };
    let (mut task_starts, mut long_ones, mut work) = (vec![0], Vec::new(), 0);
    let segment = |index: usize| {
        let end = (offsets[index + 1] as usize).min(rows);
        (offsets[index] as usize).min(end)..end
    };
    let is_long = |rows: &Range<usize>| rows.len() * width > LONG_SEGMENT;
    for (index, rows) in (0..offsets.len() - 1).map(|index| (index, segment(index))) {
        work += SEGMENT_COST + rows.len().max(1) * width;
        long_ones.extend(is_long(&rows).then_some((index, rows)));
        if work >= TASK_ELEMENTS || index + 2 == offsets.len() {
            task_starts.push(index + 1);
            work = 0;
        }
    }
    try_parallel_for(task_starts.len() - 1, |task| {
        let segments = (task_starts[task]..task_starts[task + 1]).map(|index| (index, segment(index)));
        with_scratch(|scratch| {
            segments.filter(|entry| !is_long(&entry.1)).for_each(|(index, rows)| short(index, rows, scratch))
        })
    })?;
    long_ones.into_iter().try_for_each(|(index, rows)| long(index, rows))
}

/// `x` is a matrix, and `out` is contiguous and has as many columns.
pub(crate) fn reduce(fold: Fold, computed: DType, x: &Tensor, offsets: &Tensor, out: &Tensor) -> Result<()> {
    let ([rows, width], [row_stride, column_stride]) =
        ([0, 1].map(|axis| x.shape()[axis]), [0, 1].map(|axis| x.strides()[axis]));
    let pass = |len| {
        let kept = Axes::from_slice(&[Axis { len: width, strides: [column_stride, 1] }]);
        let reduced = Axes::from_slice(&[Axis { len, strides: [row_stride, 0] }]);
        Pass { fold, stored: x.dtype(), computed, kept, reduced, divisor: None, root: false, unary: None }
    };
    let any_length = pass(LONG_SEGMENT);
    let plan = reduce::Plan::new(&any_length);
    let short = |index: usize, rows: Range<usize>, scratch| {
        let (from, to) = (
            plan.source(x).offset(rows.start as isize * row_stride),
            plan.target(out).offset((index * width) as isize),
        );
        // SAFETY: the rows lie in `x`, and are few enough; only this call has this row of `out`.
        unsafe { plan.run_alone(from, to, rows.len(), scratch) }
    };
    for_each(offsets, [rows, width], short, |index, rows| {
        let pass = pass(rows.len());
        let workspace = Workspace::new(reduce::workspace_bytes(&pass)?, x.device())?;
        reduce::run(&pass, &x.narrow(0, rows), &out.narrow(0, index..index + 1), workspace)
    })
}

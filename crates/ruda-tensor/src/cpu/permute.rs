//! Permutations with short axes. A box is read into the cache in the source's order, and written in the target's.

use std::{array, cmp::Reverse, ops::RangeInclusive};

use ruda_core::{Axes, Axis, DType, Result, offsets_at, overlapping, step_count};
use ruda_cpu::{
    SCRATCH_BYTES, copy_past_cache, copy_run, copy_runs, publish_copies, simd::prefetch_far, streamed,
    transpose_square, try_parallel_ranges, with_scratch,
};

use super::{Cast, Run};
use crate::{MAX_INPUTS, boxes::Boxes, traversal::transposed_axis};

/// Less than this does not pay for the tables, unless tiles would be tiny. Then an eighth of it does.
const LEAST_BYTES: usize = 128 << 10;
/// Below this, a cache line that one tile leaves part of is still near for the next.
const CACHED_BYTES: usize = 4 << 20;
/// A target of this size does not stay in the cache.
const STREAMED_BYTES: usize = 16 << 20;
const BOX_BYTES: RangeInclusive<usize> = 8 << 10..=96 << 10;
const LINE: usize = 64;
/// A buffer holds a box of bytes that are staged in the widest dtype. The odd lines set the three apart in the cache.
const BUFFER_BYTES: usize = SCRATCH_BYTES / 3 - 17 * LINE;
const _: () = assert!(16 * *BOX_BYTES.end() <= BUFFER_BYTES);

/// What is done to a staged box: the dtypes of its result and its operand, and the function of those runs.
pub(super) type Stage<'a> = ([DType; 2], &'a (dyn Fn([*mut u8; 1 + MAX_INPUTS], usize) + Sync));

/// The boxes, unless tiles of two axes do as well.
pub(super) fn plan(axes: &[Axis<{ 1 + MAX_INPUTS }>], size: usize) -> Option<Boxes> {
    let (inner, bytes) = (axes[axes.len() - 1], step_count(axes) * size);
    let across = transposed_axis(axes).map(|across| axes[across]);
    let side = across.map_or(inner.len, |across| inner.len.min(across.len));
    // A tile's run goes on into its next row, where that follows it.
    let run = |own: Axis<_>, other: Axis<_>, at: usize| {
        own.len * if other.strides[at] == own.len as isize { other.len } else { 1 }
    };
    let run = across.map_or(inner.len, |across| run(inner, across, 0).min(run(across, inner, 1)));
    // A box is written a row at a time, and a row ends at a gap in the target, even one within a cache line.
    let pitch = axes.len().checked_sub(2).map_or(0, |rows| axes[rows].strides[0].unsigned_abs());
    let suits_tiles = match bytes {
        _ if pitch > inner.len && pitch * size <= LINE && inner.len * size < LINE / 2 => true,
        STREAMED_BYTES.. => false,
        _ if run * size >= 4 * LINE => true,
        CACHED_BYTES.. => false,
        LEAST_BYTES.. => side >= 8,
        _ => side >= 8 || axes.len() < 3 || bytes < LEAST_BYTES / 8,
    };
    (!suits_tiles).then(|| Boxes::new(axes, (bytes / 16).clamp(*BOX_BYTES.start(), *BOX_BYTES.end()) / size))?
}

/// # Safety
/// The boxes' axes stay within the target and the source, which are apart.
pub(super) unsafe fn run(boxes: &Boxes, places: [(usize, DType); 2], stage: Option<Stage>) -> Result<()> {
    let Some(ragged) = (0..boxes.axes.len()).find(|&axis| !boxes.axes[axis].len.is_multiple_of(boxes.sides[axis]))
    else {
        // SAFETY: by the contract.
        return unsafe { run_whole(boxes, places, stage) };
    };
    let (Axis { len, strides }, side) = (boxes.axes[ragged], boxes.sides[ragged]);
    [(0, len - len % side, side), (len - len % side, len % side, len % side)].into_iter().try_for_each(
        |(first, len, side)| {
            let mut part = Boxes { axes: boxes.axes.clone(), sides: boxes.sides.clone() };
            (part.axes[ragged].len, part.sides[ragged]) = (len, side);
            let moved = |at: usize| {
                places[at].0.wrapping_add_signed(first as isize * strides[at] * places[at].1.size() as isize)
            };
            // SAFETY: by the contract; the two parts share no element.
            unsafe { run(&part, [0, 1].map(|at| (moved(at), places[at].1)), stage) }
        },
    )
}

/// Each step's two offsets.
fn table(loops: &[Axis<2>]) -> Vec<[isize; 2]> {
    let mut table = Vec::with_capacity(step_count(loops));
    table.push([0; 2]);
    for axis in loops.iter().rev() {
        let within = table.len();
        table.resize(within * axis.len, [0; 2]);
        for index in within..table.len() {
            table[index] = [0, 1].map(|at| table[index - within][at] + axis.strides[at]);
        }
    }
    table
}

/// How a box is written: rows that are dense in the target, each made of units that are dense in the buffer too.
struct Rows {
    /// In the target, and in the buffer. They are in the buffer's order.
    starts: Vec<[isize; 2]>,
    /// In the buffer, from a row's start.
    units: Vec<u32>,
    unit: usize,
}

impl Rows {
    fn new(mut loops: Axes<2>, size: usize) -> Self {
        let is_long = |axis: &Axis<2>| axis.strides == [1; 2] && axis.len * size >= 32;
        let unit = if is_long(&loops[loops.len() - 1]) { loops.pop().map_or(1, |axis| axis.len) } else { 1 };
        let is_row = |first: usize| loops[first].strides[0] as usize == unit * step_count(&loops[first + 1..]);
        let mut first = (0..loops.len()).rev().take_while(|&first| is_row(first)).last().unwrap_or(loops.len());
        // Rows that are neighbours in the buffer are gathered by vectors, which is worth making them shorter.
        let near = loops.iter().rposition(|axis| (axis.strides[1] as usize) * size < 16).filter(|_| unit == 1);
        if let Some(near) = near.filter(|&near| step_count(&loops[near + 1..]) >= 16) {
            first = first.max(near + 1);
        }
        let (outer, inner) = loops.split_at(first);
        let mut starts = table(outer);
        starts.sort_unstable_by_key(|start| start[1]);
        Self { starts, units: table(inner).iter().map(|offsets| offsets[1] as u32).collect(), unit }
    }

    fn len(&self) -> usize {
        self.units.len() * self.unit
    }

    /// Gathers one row from `first` on, or `N` if they are neighbours in the stage, and says how many.
    #[inline(always)]
    unsafe fn gather<T: Copy, const N: usize>(
        &self,
        first: usize,
        stage: *const T,
        row: impl Fn(usize) -> *mut T,
    ) -> usize {
        let (units, start) = (&self.units[..], self.starts[first][1]);
        let are_neighbours = self.starts.get(first + N - 1).is_some_and(|last| last[1] == start + N as isize - 1);
        // SAFETY: the tables are of a box, which the caller's stage and rows hold.
        unsafe {
            let staged = |at: usize| stage.offset(start).add(*units.get_unchecked(at) as usize);
            if self.unit > 1 {
                let runs = (0..units.len()).map(|at| (row(0).add(at * self.unit).cast(), staged(at).cast()));
                copy_runs(runs, self.unit * size_of::<T>());
            } else if are_neighbours && units.len() >= N {
                let rows: [_; N] = array::from_fn(row);
                for at in overlapping(units.len(), N) {
                    transpose_square(rows.map(|row| row.add(at)), array::from_fn(|column| staged(at + column)));
                }
                return N;
            } else {
                let row = row(0);
                (0..units.len()).for_each(|at| row.add(at).write_unaligned(staged(at).read()));
            }
        }
        1
    }
}

#[inline(always)]
fn ask_for(start: *const u8, bytes: usize) {
    let skipped = start as usize % LINE;
    (0..skipped + bytes).step_by(LINE).for_each(|line| prefetch_far(start.wrapping_sub(skipped).wrapping_add(line)));
}

struct Job<'a> {
    dtypes: [DType; 2],
    stage: Option<Stage<'a>>,
    /// The source's runs: where each is, and where in the stage. They are alike.
    runs: Vec<[isize; 2]>,
    run: Axis<2>,
    rows: Rows,
    /// Whether the target is too large for the cache, so that it is better written past it.
    streams: bool,
}

impl Job<'_> {
    #[inline(always)]
    fn run_at(&self, source: *mut u8, index: usize) -> *mut u8 {
        source.wrapping_offset(self.runs[index][0] * self.dtypes[1].size() as isize)
    }

    /// Leaves a box in one of the two buffers, in the source's order and the target's dtype.
    #[inline(always)]
    unsafe fn read(&self, source: *mut u8, [first, second]: [*mut u8; 2]) -> *mut u8 {
        let ([to, from], Axis { len, strides: [stride, _] }) = (self.dtypes, self.run);
        let (staged, bytes, dense) =
            (self.stage.map_or(to, |stage| stage.0[1]), len * from.size(), |start| Run { start, stride: 1 });
        let (cast, is_plain) = (Cast::new(staged, from), staged == from && stride == 1);
        // SAFETY: the caller's source and buffers hold a box.
        unsafe {
            for (index, offsets) in self.runs.iter().enumerate() {
                let (target, start) = (first.offset(offsets[1] * staged.size() as isize), self.run_at(source, index));
                if is_plain {
                    copy_run(target, start, bytes)
                } else {
                    cast.run(dense(target), Run { start, stride }, len)
                }
            }
            let Some(([result, _], function)) = self.stage else { return first };
            function([second, first, first, first], len * self.runs.len());
            if result == to {
                return second;
            }
            Cast::new(to, result).run(dense(first), dense(second), len * self.runs.len());
        }
        first
    }

    /// Meanwhile it asks for the next box's source. `lines` has room for `N` rows.
    #[inline(always)]
    unsafe fn write<T: Copy, const N: usize>(&self, target: *mut u8, stage: *mut u8, lines: *mut u8, next: *mut u8) {
        let (rows, target, pitch) = (&self.rows, target.cast::<T>(), self.rows.len().next_multiple_of(LINE) + LINE / 4);
        let (mut done, mut asked) = (0, 0);
        // SAFETY: the caller's target and buffers hold a box.
        unsafe {
            while done < rows.starts.len() {
                let (row, line) =
                    (|at: usize| target.offset(rows.starts[done + at][0]), |at| lines.cast::<T>().add(at * pitch));
                let count = rows.gather::<T, N>(done, stage.cast(), |at| if self.streams { line(at) } else { row(at) });
                for at in 0..count {
                    let upcoming = rows.starts.get(done + at + 2 * N).map(|start| target.offset(start[0]));
                    if self.streams {
                        upcoming.iter().for_each(|row| {
                            [*row, row.add(rows.len() - 1)].into_iter().for_each(|edge| prefetch_far(edge))
                        });
                        copy_past_cache(row(at).cast(), line(at).cast(), rows.len() * size_of::<T>());
                    } else {
                        upcoming.iter().for_each(|row| ask_for(row.cast(), rows.len() * size_of::<T>()));
                    }
                    while asked * rows.starts.len() < (done + at + 1) * self.runs.len() {
                        ask_for(self.run_at(next, asked), self.run.len * self.dtypes[1].size());
                        asked += 1;
                    }
                }
                done += count;
            }
        }
    }
}

unsafe fn run_whole(boxes: &Boxes, places: [(usize, DType); 2], stage: Option<Stage>) -> Result<()> {
    let (mut grid, mut reading, dtypes) = (Axes::new(), boxes.loops(1), places.map(|place| place.1));
    let mut order = Vec::from_iter(boxes.axes.iter().zip(&boxes.sides));
    order.sort_by_key(|(axis, _)| Reverse(axis.strides[1].abs()));
    order.iter().for_each(|(axis, side)| axis.in_pieces(**side).nest_in(&mut grid));
    let (run, count, size) = (reading.pop().unwrap_or(Axis::UNIT), step_count(&grid), dtypes[0].size());
    let (rows, streams) = (Rows::new(boxes.loops(0), size), step_count(&boxes.axes) * size >= STREAMED_BYTES);
    let job =
        Job { dtypes, stage, runs: table(&reading), run, streams: streams && rows.len() * size >= 4 * LINE, rows };
    let corner = |index: usize| {
        let offsets = offsets_at(&grid, index.min(count - 1));
        [0, 1].map(|at| (places[at].0 as *mut u8).wrapping_offset(offsets[at] * dtypes[at].size() as isize))
    };
    try_parallel_ranges(count, LEAST_BYTES / 4 / (boxes.volume() * size), |own| {
        // SAFETY: by the contract of `run`; only this task has these boxes, and each third of the scratch holds one.
        with_scratch(|scratch| unsafe {
            let [first, second, lines] = [0, 1, 2].map(|third| scratch.add(third * BUFFER_BYTES));
            for index in own {
                let ([target, source], [_, next]) = (corner(index), corner(index + 1));
                streamed(
                    #[inline(always)]
                    || {
                        let stage = job.read(source, [first, second]);
                        match size {
                            1 => job.write::<u8, 8>(target, stage, lines, next),
                            2 => job.write::<u16, 8>(target, stage, lines, next),
                            4 => job.write::<u32, 4>(target, stage, lines, next),
                            8 => job.write::<u64, 2>(target, stage, lines, next),
                            _ => job.write::<[u64; 2], 1>(target, stage, lines, next),
                        }
                    },
                );
            }
            publish_copies();
        })
    })
}

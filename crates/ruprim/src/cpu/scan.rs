//! Scans.
//!
//! A long lane is cut into pieces. Each is scanned by itself and then joined to the total of those before, whether or
//! not threads share the lane, so the thread count changes no sum.

use std::{
    hint::black_box,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use ruda_core::{Axes, Axis, DType, Result, offsets_at, piece, pieces, step_count};
use ruda_cpu::{num_threads, parallel_for, streamed, try_parallel_for, with_scratch};
use ruda_tensor::{Tensor, cpu::Block};

use super::{
    block, elements,
    fold::{Folder, Max, Min, Prod, Sum},
    number::Number,
    segment, shared,
};
use crate::{job::Workspace, reduce::Fold, scan::Problem};

/// The steps in a piece, and the most lanes that are scanned side by side.
const PIECE: usize = 8 << 10;
const WIDEST: usize = 2048;
/// Threads that shared fewer lanes would fight over their cache lines.
const NARROWEST: usize = 64;
const SHORT_LANE: usize = 256;
const TASK_ELEMENTS: usize = 32 << 10;
/// With this many lanes, the threads have enough to share without sharing a lane.
const ENOUGH_LANES: usize = 64;
/// Where a thread's second buffer starts in its scratch.
const SECOND_BUFFER: usize = PIECE * 16 + 1088;

/// One element of any dtype.
type Total = [u64; 2];

/// A fold's loops for one dtype. Each takes a target, a source and their size.
#[derive(Clone, Copy)]
struct Scanning {
    input: DType,
    state: DType,
    identity: Total,
    /// Scans each of the dense rows by itself.
    scan: unsafe fn([Block; 2], [usize; 2]),
    /// Puts a total before each element.
    join: unsafe fn(*mut u8, *const u8, usize, &Total),
    /// Scans down the columns of dense rows, from the totals before the first.
    advance: unsafe fn([Block; 2], [usize; 2], Option<*mut u8>),
}

impl Scanning {
    fn find(fold: Fold, input: DType) -> Self {
        let ordered = if input == DType::Bool { DType::U8 } else { input };
        match fold {
            Fold::Sum => with_type!(input, T in sums => Self::of::<T, Sum<T>>(input)),
            Fold::Prod => with_type!(input, T in sums => Self::of::<T, Prod<T>>(input)),
            Fold::Min => with_type!(ordered, T in numbers => Self::of::<T, Min<T>>(input)),
            _ => with_type!(ordered, T in numbers => Self::of::<T, Max<T>>(input)),
        }
    }

    fn of<T: Number, F: Folder<In = T, State = T>>(input: DType) -> Self {
        Self {
            input,
            state: T::DTYPE,
            identity: F::START.to_scalar().to_bits(T::DTYPE),
            scan: |blocks, [rows, len]| {
                for [to, from] in row_starts(blocks, rows) {
                    // SAFETY: the caller gives disjoint runs of this many `T`.
                    unsafe { scan_run::<T, F>(elements(to as _, 0..len), shared(from as _, 0..len)) };
                }
            },
            // SAFETY: likewise, and a total that starts with a `T`.
            join: |to, from, len, total| unsafe {
                let (total, pairs) = (
                    total.as_ptr().cast::<T>().read(),
                    elements(to as _, 0..len).iter_mut().zip(shared(from as _, 0..len)),
                );
                streamed(
                    #[inline(always)]
                    move || pairs.for_each(|(to, &x)| *to = F::merge(total, x)),
                );
            },
            // SAFETY: likewise.
            advance: |blocks, [rows, len], mut before| unsafe {
                streamed(
                    #[inline(always)]
                    move || {
                        // Else the compiler tests all the rows for overlap at once, finds some, and uses no vectors.
                        for [to, from] in row_starts(blocks, rows).map(black_box) {
                            let (totals, values) = (elements(to as _, 0..len), shared(from as _, 0..len));
                            match before.replace(to) {
                                Some(before) => merge_runs::<T, F>(totals, shared(before as _, 0..len), values),
                                None => totals.copy_from_slice(values),
                            }
                        }
                    },
                );
            },
        }
    }
}

#[inline(always)]
fn row_starts([target, source]: [Block; 2], rows: usize) -> impl Iterator<Item = [*mut u8; 2]> {
    let (to, from) = (target.pitch(), source.pitch());
    (0..rows as isize)
        .map(move |row| [target.start.wrapping_offset(row * to), source.start.wrapping_offset(row * from)])
}

#[inline(always)]
fn merge_runs<T: Number, F: Folder<State = T>>(target: &mut [T], firsts: &[T], seconds: &[T]) {
    target.iter_mut().zip(firsts.iter().zip(seconds)).for_each(|(to, (&a, &b))| *to = F::merge(a, b));
}

/// The runs are not empty.
#[inline(always)]
fn scan_run<T: Number, F: Folder<State = T>>(target: &mut [T], source: &[T]) {
    let mut total = source[0];
    target[0] = total;
    let ((groups, rest), (sources, rest_sources)) = (target[1..].as_chunks_mut::<4>(), source[1..].as_chunks::<4>());
    // Only one merge in four waits for the one before.
    for (group, &[a, b, c, d]) in groups.iter_mut().zip(sources) {
        let pair = F::merge(a, b);
        let triple = F::merge(pair, c);
        *group =
            [F::merge(total, a), F::merge(total, pair), F::merge(total, triple), F::merge(total, F::merge(triple, d))];
        total = group[3];
    }
    for (slot, &x) in rest.iter_mut().zip(rest_sources) {
        total = F::merge(total, x);
        *slot = total;
    }
}

/// Lanes side by side, as the rows of a source and a target block.
#[derive(Clone, Copy)]
struct Lanes {
    source: Block,
    target: Block,
    count: usize,
    steps: usize,
}

impl Lanes {
    #[inline]
    fn offset(self, [from, to]: [isize; 2]) -> Self {
        Self { source: self.source.offset(from), target: self.target.offset(to), ..self }
    }

    /// One of the rows (0) or the columns (1), and those after it.
    #[inline]
    fn from(self, side: usize, index: usize) -> Self {
        self.offset([self.source, self.target].map(|block| index as isize * block.strides[side]))
    }
}

struct Job<'a> {
    problem: &'a Problem,
    scanning: Scanning,
    x: &'a Tensor,
    out: &'a Tensor,
    /// The loop over lanes that the blocks' rows follow, and the others.
    inner: Axis<2>,
    outer: Axes<2>,
}

/// Every `unsafe` method needs lanes that lie in the tensors and that no other thread has, and this thread's scratch.
impl Job<'_> {
    /// The first lanes over some steps, as an inclusive, forward scan takes them. It leaves an exclusive one's first.
    #[inline]
    fn lanes(&self, first: usize, steps: usize) -> Lanes {
        let [source, target] = [0, 1]
            .map(|side| block([self.x, self.out][side], [self.inner.strides[side], self.problem.steps.strides[side]]));
        let mut lanes = Lanes { source, target, count: self.inner.len, steps }.from(1, first);
        if self.problem.reverse {
            lanes = lanes.from(1, steps - 1);
            lanes.source.strides[1] *= -1;
            lanes.target.strides[1] *= -1;
        }
        if self.problem.exclusive {
            (lanes.target, lanes.steps) = (lanes.from(1, 1).target, steps - 1);
        }
        lanes
    }

    #[inline]
    unsafe fn write_identities(&self, lanes: Lanes) {
        if self.problem.exclusive {
            let identity =
                Block { start: self.scanning.identity.as_ptr() as _, dtype: self.scanning.state, strides: [0, 0] };
            // SAFETY: `lanes` left a step free before the target's first.
            unsafe { lanes.target.offset(-lanes.target.strides[1]).transposed().assign(identity, [1, lanes.count]) };
        }
    }

    /// A block that fits a buffer, with dense rows and in the dtype that the loops read.
    #[inline]
    unsafe fn fetch(&self, block: Block, shape: [usize; 2], buffer: *mut u8) -> Block {
        if block.dtype == self.scanning.input && block.strides[1] == 1 {
            return block;
        }
        let dense = Block::dense(buffer, self.scanning.input, shape[1]);
        // SAFETY: the block is valid, and fits the buffer.
        unsafe { dense.assign(block, shape) };
        dense
    }

    /// Shows such a target and source to one of the loops, through buffers if it cannot take them as they are.
    #[inline]
    unsafe fn staged(
        &self,
        [target, source]: [Block; 2],
        shape: [usize; 2],
        scratch: *mut u8,
        run: impl FnOnce([Block; 2]),
    ) {
        let is_direct = target.dtype == self.scanning.state && target.strides[1] == 1;
        let totals = Block::dense(scratch.wrapping_add(SECOND_BUFFER), self.scanning.state, shape[1]);
        // SAFETY: by the contract.
        unsafe {
            run([if is_direct { target } else { totals }, self.fetch(source, shape, scratch)]);
            if !is_direct {
                target.assign(totals, shape);
            }
        }
    }

    /// Scans one piece of the first lane. `chain` trades its own total for that of the pieces before, if there are any.
    #[inline]
    unsafe fn scan_piece(
        &self,
        lane: Lanes,
        index: usize,
        scratch: *mut u8,
        chain: impl FnOnce(Total) -> Option<Total>,
    ) {
        let (Scanning { state, scan, join, .. }, len) = (self.scanning, piece(index, PIECE, lane.steps).len());
        let Lanes { source, target, .. } = lane.from(1, index * PIECE);
        let (direct, spare) = (target.dtype == state && target.strides[1] == 1, scratch.wrapping_add(SECOND_BUFFER));
        let mut totals = if direct && index == 0 { target.start } else { spare };
        // SAFETY: by the contract; a piece fits a buffer.
        unsafe {
            scan([Block::dense(totals, state, len), self.fetch(source, [1, len], scratch)], [1, len]);
            if lane.steps > PIECE {
                let mut own = Total::default();
                own.as_mut_ptr()
                    .cast::<u8>()
                    .copy_from_nonoverlapping(totals.add((len - 1) * state.size()), state.size());
                if let Some(before) = chain(own) {
                    let joined = if direct { target.start } else { scratch };
                    join(joined, totals, len, &before);
                    totals = joined;
                }
            }
            if !direct {
                target.assign(Block::dense(totals, state, len), [1, len]);
            }
        }
    }

    /// Adds a piece's total to that of its lane, and returns what that was.
    fn extend(&self, total: &mut Option<Total>, own: Total) -> Option<Total> {
        let mut joined = own;
        // SAFETY: a total holds one state.
        total.inspect(|before| unsafe {
            (self.scanning.join)(joined.as_mut_ptr().cast(), own.as_ptr().cast(), 1, before)
        });
        total.replace(joined)
    }

    /// Scans the lanes one after another.
    unsafe fn along(&self, lanes: Lanes, scratch: *mut u8) {
        if (1..=PIECE).contains(&lanes.steps) {
            for some in pieces(0..lanes.count, PIECE / lanes.steps) {
                let (Lanes { source, target, .. }, shape) = (lanes.from(0, some.start), [some.len(), lanes.steps]);
                // SAFETY: by the contract; these lanes fit a buffer.
                unsafe { self.staged([target, source], shape, scratch, |blocks| (self.scanning.scan)(blocks, shape)) };
            }
            return;
        }
        for lane in (0..lanes.count).map(|lane| lanes.from(0, lane)) {
            let mut total = None;
            for index in 0..lanes.steps.div_ceil(PIECE) {
                // SAFETY: by the contract.
                unsafe { self.scan_piece(lane, index, scratch, |own| self.extend(&mut total, own)) };
            }
        }
    }

    /// Scans up to [`WIDEST`] lanes side by side, as many steps at a time as fill a buffer.
    unsafe fn across(&self, lanes: Lanes, scratch: *mut u8) {
        let mut before = None;
        for steps in pieces(0..lanes.steps, PIECE / lanes.count) {
            let (Lanes { source, target, .. }, shape) = (lanes.from(1, steps.start), [steps.len(), lanes.count]);
            // SAFETY: by the contract. A buffer has several rows, so the last totals are read before they are replaced.
            unsafe {
                self.staged([target, source].map(Block::transposed), shape, scratch, |blocks| {
                    (self.scanning.advance)(blocks, shape, before.replace(blocks[0].row(steps.len() - 1).start));
                });
            }
        }
    }

    fn goes_across(&self) -> bool {
        let lie_side_by_side = self.inner.strides[0] == 1 || self.inner.strides[1] < self.problem.steps.strides[1];
        // Short lanes would each cost a strided copy.
        let fewest = if self.problem.steps.len <= SHORT_LANE { 4 } else { 8 };
        self.inner.len >= fewest && lie_side_by_side
    }

    /// Scans tile `index` of those that are `width` lanes wide.
    #[inline]
    unsafe fn run_tile(&self, all: Lanes, width: usize, index: usize, scratch: *mut u8) {
        let tiles = all.count.div_ceil(width);
        let chosen = piece(index % tiles, width, all.count);
        let lanes =
            Lanes { count: chosen.len(), ..all.offset(offsets_at(&self.outer, index / tiles)).from(0, chosen.start) };
        // SAFETY: by the contract.
        unsafe {
            self.write_identities(lanes);
            if self.goes_across() { self.across(lanes, scratch) } else { self.along(lanes, scratch) }
        }
    }

    /// Scans some steps of every lane, on every thread.
    fn run(&self, first: usize, steps: usize) -> Result<()> {
        let (all, across) = (self.lanes(first, steps), self.goes_across());
        let (count, outer) = (all.count, step_count(&self.outer));
        if !across && all.steps > 2 * PIECE && count * outer < ENOUGH_LANES {
            return self.run_chained(first, steps);
        }
        // The width changes no sum, so it may follow the thread count.
        let shared_out = count.div_ceil(num_threads()?.div_ceil(outer)).next_multiple_of(16);
        // Lanes that are turned on the way are turned whole.
        let widest = if self.inner.strides[1] == 1 { WIDEST } else { (PIECE / steps).clamp(16, WIDEST) };
        let width = if across {
            shared_out.max(TASK_ELEMENTS / steps).max(NARROWEST).min(widest)
        } else {
            (TASK_ELEMENTS / steps).max(1)
        };
        let (tiles, group) = (outer * count.div_ceil(width), (TASK_ELEMENTS / (width.min(count) * steps)).max(1));
        try_parallel_for(tiles.div_ceil(group), |task| {
            let all = self.lanes(first, steps);
            with_scratch(|scratch| {
                // SAFETY: each task has its own tiles.
                piece(task, group, tiles).for_each(|tile| unsafe { self.run_tile(all, width, tile, scratch) })
            })
        })
    }

    /// Shares each lane's pieces among the threads. Tasks start in order, so the one that is waited for is running.
    fn run_chained(&self, first: usize, steps: usize) -> Result<()> {
        let (pieces, turn, total) =
            (self.lanes(first, steps).steps.div_ceil(PIECE), AtomicUsize::new(0), Mutex::new(None));
        let in_turn = |task: usize, own: Total| {
            for spin in (1..).take_while(|_| turn.load(Ordering::Acquire) != task) {
                if spin % 256 == 0 { thread::yield_now() } else { std::hint::spin_loop() }
            }
            let mut total = total.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            total.take_if(|_| task.is_multiple_of(pieces));
            let before = self.extend(&mut total, own);
            drop(total);
            turn.store(task + 1, Ordering::Release);
            before
        };
        let failure = OnceLock::new();
        parallel_for(num_threads()?, step_count(&self.outer) * self.inner.len * pieces, |task| {
            let (lane, index, all) = (task / pieces, task % pieces, self.lanes(first, steps));
            let lane =
                Lanes { count: 1, ..all.offset(offsets_at(&self.outer, lane / all.count)).from(0, lane % all.count) };
            // SAFETY: each task has its own piece, and the first has the identity too.
            let scanned = with_scratch(|scratch| unsafe {
                (index == 0).then(|| self.write_identities(lane));
                self.scan_piece(lane, index, scratch, |own| in_turn(task, own));
            });
            if let Err(error) = scanned {
                _ = failure.set(error);
                in_turn(task, self.scanning.identity);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

pub(crate) fn workspace_bytes(_: &Problem) -> Result<usize> {
    Ok(0)
}

/// `out` is contiguous and is not empty.
pub(crate) fn run(problem: &Problem, x: &Tensor, out: &Tensor, _: &Workspace) -> Result<()> {
    let mut outer = problem.lanes.clone();
    let inner = outer.pop().unwrap_or(Axis::UNIT);
    let job = Job { problem, scanning: Scanning::find(problem.fold, problem.computed), x, out, inner, outer };
    let Some(offsets) = &problem.offsets else { return job.run(0, problem.steps.len) };
    let tiles = step_count(&job.outer) * inner.len.div_ceil(WIDEST);
    let short = |_, rows: std::ops::Range<usize>, scratch| {
        for tile in (0..tiles).filter(|_| !rows.is_empty()) {
            // SAFETY: the rows lie in the tensors, and are this segment's alone.
            unsafe { job.run_tile(job.lanes(rows.start, rows.len()), WIDEST, tile, scratch) };
        }
    };
    segment::for_each(offsets, [problem.steps.len, step_count(&problem.lanes)], short, |_, rows| {
        job.run(rows.start, rows.len())
    })
}

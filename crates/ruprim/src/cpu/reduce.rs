//! Reductions.
//!
//! The results are cut into tiles, and the steps into leaves. A leaf gives a state for each result of its tile, and
//! the leaves' states are merged pairwise. How they are cut depends on the problem alone, and so does every sum.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

use ruda_core::{Axes, Axis, DType, Result, offsets_at, piece, step_count};
use ruda_cpu::{SCRATCH_BYTES, try_parallel_for, with_scratch};
use ruda_tensor::{Tensor, cpu::Block};

use super::{
    block, elements,
    expression::Routine,
    fold::{Folding, Leaf},
};
use crate::{
    job::Workspace,
    reduce::{Fold, Pass, distance},
};

/// The most elements in a leaf that passes through the buffer, and in a task.
const BUFFERED_ELEMENTS: usize = 16 << 10;
const TASK_ELEMENTS: usize = 64 << 10;
/// The states of a tile stay in the level 1 cache.
const STATES_BYTES: usize = 16 << 10;
/// A leaf's most steps, when they are dense and when its results are. Each keeps a chain of additions to 32 or so.
const STEPS_ALONG: usize = 2048;
const STEPS_ACROSS: usize = 64;
/// A part's least steps, which keeps the workspace small beside the operand.
const PART_STEPS: usize = 256;
/// With this many tiles, the threads have enough to share without cutting the steps into parts.
const ENOUGH_TILES: usize = 64;

/// How a thread's scratch is shared out: the buffer, the centers, and a stack of 64 tiles of states.
const CENTERS_AT: usize = BUFFERED_ELEMENTS * 16;
const STACK_AT: usize = CENTERS_AT + 2 * STATES_BYTES;
const _: () = assert!(STACK_AT + 65 * STATES_BYTES <= SCRATCH_BYTES);

/// A loop nest, one of whose loops runs in pieces.
struct Cut {
    grid: Axes<3>,
    axis: Axis<2>,
    side: usize,
}

impl Cut {
    /// The loop to cut: the innermost, unless it is shorter than `enough` and another is longer.
    fn choose(axes: &[Axis<2>], enough: usize) -> usize {
        (0..axes.len()).max_by_key(|&axis| axes[axis].len.min(enough)).expect("a nest has a loop")
    }

    fn new(axes: &[Axis<2>], chosen: usize, side: usize) -> Self {
        let side = side.clamp(1, axes[chosen].len.max(1));
        let counted = |(index, &Axis { len, strides: [a, b] })| match index == chosen {
            true => Axis { len, strides: [a, b, 1] }.in_pieces(side),
            false => Axis { len, strides: [a, b, 0] },
        };
        Self { grid: axes.iter().enumerate().map(counted).collect(), axis: axes[chosen], side }
    }

    fn count(&self) -> usize {
        step_count(&self.grid)
    }

    /// A piece's two offsets, and its length.
    #[inline]
    fn at(&self, index: usize) -> ([isize; 2], usize) {
        let [a, b, done] = offsets_at(&self.grid, index);
        ([a, b], self.side.min(self.axis.len - done as usize))
    }
}

pub(super) struct Plan<'a> {
    pass: &'a Pass,
    folding: Folding,
    unary: Option<Routine>,
    tiles: Cut,
    leaves: Cut,
    /// A leaf's steps are dense, not its results.
    along: bool,
    buffered: bool,
    part_leaves: usize,
}

impl<'a> Plan<'a> {
    pub(super) fn new(pass: &'a Pass) -> Self {
        let folding = Folding::find(pass.fold, pass.computed);
        let (kept_at, reduced_at) = (Cut::choose(&pass.kept, 8), Cut::choose(&pass.reduced, 16));
        let (kept, reduced) = (pass.kept[kept_at], pass.reduced[reduced_at]);
        let steps_are_nearer = distance(reduced) < distance(kept);
        let along = if kept.len < 8 { reduced.len >= kept.len } else { reduced.len >= 16 && steps_are_nearer };
        let dense = if along { reduced } else { kept };
        let buffered = pass.unary.is_some() || pass.stored != folding.input || (dense.len > 1 && dense.strides[0] != 1);
        let widest = STATES_BYTES / folding.state_bytes.max(folding.input.size() / 2);
        let (width, steps) = match (along, buffered) {
            (true, _) if steps_are_nearer => {
                (if reduced.len > STEPS_ALONG { 1 } else { BUFFERED_ELEMENTS / reduced.len.max(1) }, STEPS_ALONG)
            }
            (true, _) => (BUFFERED_ELEMENTS / STEPS_ALONG, STEPS_ALONG),
            (false, true) => {
                (BUFFERED_ELEMENTS / 16, STEPS_ACROSS.min(BUFFERED_ELEMENTS / kept.len.min(BUFFERED_ELEMENTS / 16)))
            }
            (false, false) => (widest, STEPS_ACROSS),
        };
        let (tiles, leaves) =
            (Cut::new(&pass.kept, kept_at, width.min(widest)), Cut::new(&pass.reduced, reduced_at, steps));
        let least = (TASK_ELEMENTS / tiles.side).max(PART_STEPS).div_ceil(leaves.side).next_power_of_two();
        let part_leaves = if tiles.count() >= ENOUGH_TILES { leaves.count().max(1) } else { least };
        Self { pass, folding, unary: pass.unary.map(Routine::unary), tiles, leaves, along, buffered, part_leaves }
    }

    fn parts(&self) -> usize {
        self.leaves.count().div_ceil(self.part_leaves)
    }

    /// If the one result is `any` or `all`, the answer that a single part can settle.
    fn decisive(&self) -> Option<bool> {
        let is_one_truth = self.folding.input == DType::Bool && step_count(&self.pass.kept) == 1;
        match self.pass.fold {
            Fold::Max if is_one_truth => Some(true),
            Fold::Min if is_one_truth => Some(false),
            _ => None,
        }
    }

    fn tile_bytes(&self) -> usize {
        self.tiles.side * self.folding.state_bytes
    }

    /// Merges `count` arrays of `width` states pairwise. `produce` writes each, and the result is at `stack`.
    #[inline]
    unsafe fn cascade(&self, stack: *mut u8, width: usize, count: usize, mut produce: impl FnMut(usize, *mut u8)) {
        let level = |depth: usize| stack.wrapping_add(depth * self.tile_bytes());
        let mut depth = 0;
        for index in 0..count {
            produce(index, level(depth));
            let merges = if index + 1 == count { depth } else { index.trailing_ones() as usize };
            for _ in 0..merges {
                // SAFETY: the stack has a level for each bit of the count, and both levels are written.
                unsafe { (self.folding.merge)(level(depth - 1), level(depth), width) };
                depth -= 1;
            }
            depth += 1;
        }
    }

    /// Leaves, at the scratch's stack, the states of a tile over some leaves. `leaf` gives a leaf's offsets and steps.
    #[inline]
    unsafe fn fold(
        &self,
        tile: Block,
        width: usize,
        leaves: Range<usize>,
        scratch: *mut u8,
        leaf: impl Fn(usize) -> ([isize; 2], usize),
    ) {
        let produce = |index, states| {
            let ([offset, position], steps) = leaf(leaves.start + index);
            let (mut values, shape) = match self.along {
                true => (tile.offset(offset), [width, steps]),
                false => (tile.offset(offset).transposed(), [steps, width]),
            };
            // SAFETY: the leaf lies in the operand, and fits the buffer if it is buffered.
            unsafe {
                if self.buffered {
                    let buffer = Block::dense(scratch, self.folding.input, shape[1]);
                    buffer.assign(values, shape);
                    self.unary.iter().for_each(|unary| unary.run([scratch; 4], shape[0] * shape[1]));
                    values = buffer;
                }
                let (centers, positions) =
                    (scratch.add(CENTERS_AT), [position as i64, self.leaves.axis.strides[1] as i64]);
                let leaf =
                    Leaf { values: values.start, pitch: values.pitch(), results: width, steps, centers, positions };
                if self.along { (self.folding.along)(states, &leaf) } else { (self.folding.across)(states, &leaf) }
            }
        };
        // SAFETY: the stack is this thread's.
        unsafe { self.cascade(scratch.add(STACK_AT), width, leaves.len(), produce) };
    }

    /// Turns the states at the scratch's stack into a row of results.
    unsafe fn finish(&self, target: Block, width: usize, scratch: *mut u8) {
        let Folding { result, state_bytes, .. } = self.folding;
        let states = Block {
            start: scratch.wrapping_add(STACK_AT),
            dtype: result,
            strides: [0, (state_bytes / result.size()) as isize],
        };
        let root = |x: f64| if self.pass.root { x.sqrt() } else { x };
        // SAFETY: the states are written, and those with a divisor are dense floats; the row lies in the result.
        unsafe {
            let (start, parts) = (states.start as usize, 0..width * result.size() / result.part_size());
            match (self.pass.divisor, result) {
                (Some(divisor), DType::F32 | DType::C64) => {
                    elements::<f32>(start, parts).iter_mut().for_each(|x| *x = root(f64::from(*x) / divisor) as f32);
                }
                (Some(divisor), _) => elements::<f64>(start, parts).iter_mut().for_each(|x| *x = root(*x / divisor)),
                (None, _) => {}
            }
            target.assign(states, [1, width]);
        }
    }

    /// Reduces the first `steps` steps, which may be none, from `x` on into the results from `out` on.
    ///
    /// # Safety
    /// The pass has one loop of steps, no shorter; the operands hold what it reaches; the scratch is this thread's.
    pub(super) unsafe fn run_alone(&self, x: Block, out: Block, steps: usize, scratch: *mut u8) {
        let (side, stride) = (self.leaves.side, self.leaves.axis.strides[0]);
        for ([from, to], width) in (0..self.tiles.count()).map(|tile| self.tiles.at(tile)) {
            let leaf = |index: usize| ([(index * side) as isize * stride, 0], side.min(steps - index * side));
            // SAFETY: by the contract.
            unsafe {
                self.fold(x.offset(from), width, 0..steps.div_ceil(side).max(1), scratch, leaf);
                self.finish(out.offset(to), width, scratch);
            }
        }
    }

    /// The operand, as rows of results and columns of steps.
    pub(super) fn source(&self, x: &Tensor) -> Block {
        block(x, [self.tiles.axis.strides[0], self.leaves.axis.strides[0]])
    }

    /// The results, as a row.
    pub(super) fn target(&self, out: &Tensor) -> Block {
        block(out, [0, self.tiles.axis.strides[1]])
    }
}

/// A variance finds the means first, and then the squares about them.
fn centering(pass: &Pass) -> Option<Pass> {
    let divisor = Some(step_count(&pass.reduced) as f64);
    (pass.fold == Fold::Squares).then(|| Pass { fold: Fold::Sum, divisor, root: false, ..pass.clone() })
}

fn partials_bytes(pass: &Pass) -> usize {
    if step_count(&pass.reduced) <= PART_STEPS {
        return 0;
    }
    let plan = Plan::new(pass);
    if plan.parts() > 1 { Workspace::bytes_for(plan.parts() * plan.tiles.count(), plan.tile_bytes()) } else { 0 }
}

pub(crate) fn workspace_bytes(pass: &Pass) -> Result<usize> {
    let Some(centering) = centering(pass) else { return Ok(partials_bytes(pass)) };
    let centers = Workspace::bytes_for(step_count(&pass.kept), pass.computed.size());
    Ok(centers + partials_bytes(&centering).max(partials_bytes(pass)))
}

/// `out` is contiguous, and the workspace is as large as [`workspace_bytes`] asks.
pub(crate) fn run(pass: &Pass, x: &Tensor, out: &Tensor, mut workspace: Workspace) -> Result<()> {
    let Some(centering) = centering(pass) else { return run_once(pass, x, None, out, &workspace) };
    let centers = workspace.take(out.shape(), pass.computed)?;
    run_once(&centering, x, None, &centers, &workspace)?;
    run_once(pass, x, Some(&centers), out, &workspace)
}

fn run_once(pass: &Pass, x: &Tensor, centers: Option<&Tensor>, out: &Tensor, workspace: &Workspace) -> Result<()> {
    let plan = Plan::new(pass);
    let (tiles, parts, partials) = (plan.tiles.count(), plan.parts(), workspace.address());
    let partial = |part: usize, tile: usize| (partials + (part * tiles + tile) * plan.tile_bytes()) as *mut u8;
    let group =
        (TASK_ELEMENTS / (plan.tiles.side * plan.leaves.side * plan.part_leaves.min(plan.leaves.count()))).max(1);
    let (decisive, is_settled) = (plan.decisive().filter(|_| parts > 1), AtomicBool::new(false));
    try_parallel_for((parts * tiles).div_ceil(group), |task| {
        if is_settled.load(Ordering::Relaxed) {
            return Ok(());
        }
        with_scratch(|scratch| {
            for (part, tile) in piece(task, group, parts * tiles).map(|index| (index / tiles, index % tiles)) {
                let (([from, to], width), leaves) =
                    (plan.tiles.at(tile), piece(part, plan.part_leaves, plan.leaves.count()));
                // SAFETY: the tile lies in the tensors, and no other task has this part of it.
                unsafe {
                    if let Some(centers) = centers {
                        let dense = Block::dense(scratch.add(CENTERS_AT), centers.dtype(), width);
                        dense.assign(plan.target(centers).offset(to), [1, width]);
                    }
                    plan.fold(plan.source(x).offset(from), width, leaves, scratch, |leaf| plan.leaves.at(leaf));
                    match parts {
                        1 => plan.finish(plan.target(out).offset(to), width, scratch),
                        _ => partial(part, tile).copy_from_nonoverlapping(scratch.add(STACK_AT), plan.tile_bytes()),
                    }
                    if decisive.is_some_and(|answer| answer == (scratch.add(STACK_AT).read() != 0)) {
                        is_settled.store(true, Ordering::Relaxed);
                    }
                }
            }
        })
    })?;
    if parts == 1 {
        return Ok(());
    }
    let answer = decisive.filter(|_| is_settled.into_inner());
    with_scratch(|scratch| {
        for (tile, ([_, to], width)) in (0..tiles).map(|tile| (tile, plan.tiles.at(tile))) {
            // SAFETY: every part is written unless there is an answer, and the threads are done.
            unsafe {
                let produce =
                    |part, states: *mut u8| states.copy_from_nonoverlapping(partial(part, tile), plan.tile_bytes());
                match answer {
                    Some(answer) => scratch.add(STACK_AT).write(answer.into()),
                    None => plan.cascade(scratch.add(STACK_AT), width, parts, produce),
                }
                plan.finish(plan.target(out).offset(to), width, scratch);
            }
        }
    })
}

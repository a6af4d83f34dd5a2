//! The elementwise engine.
//!
//! A [`Loop`] sees only dense runs in its own dtypes. An operand that is strided, broadcast or of another dtype
//! passes through a buffer, a tile at a time, so each function is compiled once for each dtype that it computes in.

use std::{array, ops::Range, ptr};

use ruda_core::{Axis, DType, Result};
use ruda_cpu::{SCRATCH_BYTES, with_scratch};

use super::{
    Block, Cast, Run, TASK_BYTES, permute,
    tiles::{MAX_BUFFERED, Tiles},
};
use crate::{MAX_INPUTS, Operand, Traversal};

const OPERANDS: usize = 1 + MAX_INPUTS;
/// A tile's buffers stay in the level 1 cache.
const BUFFER_BYTES: usize = 8 << 10;
/// Shorter rows than this are packed together, so that one call of the loop takes them all.
const LONG_ROW: usize = 48;
/// Buffers are an odd number of cache lines apart.
const BUFFER_PITCH: usize = MAX_BUFFERED * 16 + 1088;
const _: () = assert!(OPERANDS * BUFFER_PITCH <= SCRATCH_BYTES);

/// The inner loop of an elementwise function.
#[derive(Clone, Copy)]
pub struct Loop<F = unsafe fn([*mut u8; OPERANDS], usize)> {
    /// Of the result, then of the inputs.
    pub dtypes: [DType; OPERANDS],
    /// An element's time, as a multiple of a copy's.
    pub cost: usize,
    /// Whether the result may be an input's very run. Otherwise it overlaps none.
    pub works_in_place: bool,
    /// Takes the start of each dense run, the result's first, and their length.
    pub run: F,
}

/// Sets each element of the target to a function of the inputs' elements.
///
/// # Safety
/// The traversal is as [`Traversal::new`] asks, on the CPU, and `function` takes that many inputs.
#[inline]
pub unsafe fn map(traversal: &Traversal, &Loop { dtypes, cost, works_in_place, run }: &Loop) -> Result<()> {
    // SAFETY: by the contract; the engine gives the loop the runs that it asks for.
    unsafe { map_by(traversal, &Loop { dtypes, cost, works_in_place, run: &|runs, len| run(runs, len) }) }
}

/// A loop that has state.
pub type Closure<'a> = Loop<&'a (dyn Fn([*mut u8; OPERANDS], usize) + Sync)>;

/// Like [`map`], for a closure.
///
/// # Safety
/// As for [`map`].
#[inline]
pub unsafe fn map_by(traversal: &Traversal, function: &Closure) -> Result<()> {
    let mut numbers = [[0; 2]; MAX_INPUTS];
    let mut places = [(traversal.target.address(), traversal.target.dtype()); OPERANDS];
    for (index, input) in traversal.inputs.iter().enumerate() {
        places[1 + index] = match *input {
            Operand::Tensor(tensor) => (tensor.address(), tensor.dtype()),
            Operand::Scalar(value) => {
                numbers[index] = value.to_bits(function.dtypes[1 + index]);
                (&raw const numbers[index] as usize, function.dtypes[1 + index])
            }
        };
    }
    let (count, inner) = (1 + traversal.inputs.len(), traversal.axes[traversal.axes.len() - 1]);
    let usable = |index: usize, inner: Axis<OPERANDS>| {
        let (address, dtype) = places[index];
        let is_read_too = index == 0 && places[1..count].iter().any(|input| input.0 == address);
        dtype == function.dtypes[index] && inner.strides[index] == 1 && (function.works_in_place || !is_read_too)
    };
    let largest = function.dtypes[..count].iter().fold(1, |size, dtype| dtype.size().max(size));
    let all_usable = (0..count).all(|index| usable(index, inner));
    if all_usable && traversal.axes.len() == 1 && inner.len * largest * function.cost < 2 * TASK_BYTES {
        (function.run)(places.map(|place| place.0 as _), inner.len);
        return Ok(());
    }
    if let Some(boxes) = (count == 2).then(|| permute::plan(&traversal.axes, largest)).flatten() {
        let stage = ([function.dtypes[0], function.dtypes[1]], function.run);
        // SAFETY: by the contract; an input that is permuted is not the target's very view.
        return unsafe { permute::run(&boxes, [places[0], places[1]], Some(stage)) };
    }
    let task_elements = TASK_BYTES / largest / function.cost;
    let unbuffered = all_usable && inner.len >= LONG_ROW;
    let tiles = Tiles::new(&traversal.axes, if unbuffered { task_elements } else { BUFFER_BYTES / largest });
    let packed = tiles.height > 1 && tiles.width < LONG_ROW;
    let in_place = |index: usize| {
        usable(index, tiles.columns) && (!packed || tiles.rows.strides[index] == tiles.columns.len as isize)
    };
    let buffered = array::from_fn(|index| index < count && !in_place(index));
    let job = Job { function, tiles, places, buffered, packed };
    // SAFETY: by the contract; each task has its own tiles and its thread's scratch.
    job.tiles.share(task_elements, |tiles| with_scratch(|scratch| unsafe { job.run(tiles, scratch) }))
}

struct Job<'a> {
    function: &'a Closure<'a>,
    tiles: Tiles,
    places: [(usize, DType); OPERANDS],
    buffered: [bool; OPERANDS],
    /// Every operand's tile is one dense run.
    packed: bool,
}

impl Job<'_> {
    unsafe fn run(&self, tiles: Range<usize>, scratch: *mut u8) {
        // What each buffer was last filled from. A broadcast input is often the same for the next tile.
        let mut held = [(ptr::null_mut(), [0; 2]); OPERANDS];
        for (offsets, shape @ [rows, columns]) in tiles.map(|tile| self.tiles.at(tile)) {
            let stored: [_; OPERANDS] =
                array::from_fn(|index| block(&self.tiles, self.places[index], index).offset(offsets[index]));
            let mut dense = stored;
            for index in (0..OPERANDS).filter(|&index| self.buffered[index]) {
                let buffer = scratch.wrapping_add(index * BUFFER_PITCH);
                dense[index] = Block::dense(buffer, self.function.dtypes[index], columns);
                if index > 0 && held[index] != (stored[index].start, shape) {
                    held[index] = (stored[index].start, shape);
                    // SAFETY: the tile lies in the input, and fits the buffer.
                    unsafe { dense[index].assign(stored[index], shape) };
                }
            }
            let (calls, len) = if self.packed { (1, rows * columns) } else { (rows, columns) };
            // SAFETY: each run is dense, and lies in its tile or in its buffer.
            unsafe {
                (0..calls).for_each(|row| (self.function.run)(dense.map(|block| block.row(row).start), len));
                if self.buffered[0] {
                    stored[0].assign(dense[0], shape);
                }
            }
        }
    }
}

#[inline]
fn block(tiles: &Tiles, (address, dtype): (usize, DType), index: usize) -> Block {
    Block { start: address as _, dtype, strides: [tiles.rows.strides[index], tiles.columns.strides[index]] }
}

/// Casts the one input, a tensor apart from the target, with no buffer between them.
pub(crate) fn copy(&Traversal { target, inputs, ref axes }: &Traversal) -> Result<()> {
    let source = inputs[0].tensor().expect("a copy's source is a tensor");
    let places = [target, source].map(|tensor| (tensor.address(), tensor.dtype()));
    let task_elements = TASK_BYTES / target.dtype().size().max(source.dtype().size());
    if let [Axis { len, strides }] = axes[..]
        && len < 2 * task_elements
    {
        let [to, from] = [0, 1].map(|index| Run { start: places[index].0 as _, stride: strides[index] });
        // SAFETY: the runs are the two tensors, which are disjoint.
        unsafe { Cast::new(target.dtype(), source.dtype()).run(to, from, len) };
        return Ok(());
    }
    if let Some(boxes) = permute::plan(axes, target.dtype().size()) {
        // SAFETY: the axes are those of the two tensors, which are disjoint.
        return unsafe { permute::run(&boxes, places, None) };
    }
    let tiles = Tiles::new(axes, task_elements);
    tiles.share(task_elements, |share| {
        for (offsets, shape) in share.map(|tile| tiles.at(tile)) {
            let [to, from] = [0, 1].map(|index| block(&tiles, places[index], index).offset(offsets[index]));
            // SAFETY: the tile lies within both tensors, which are disjoint; no other task has it.
            unsafe { to.assign(from, shape) };
        }
        Ok(())
    })
}

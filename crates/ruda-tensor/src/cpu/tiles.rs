//! Cutting a loop nest into tiles that fit the cache, and sharing them among threads.

use std::ops::Range;

use ruda_core::{Axes, Axis, Result, offsets_at, step_count};
use ruda_cpu::try_parallel_ranges;

use crate::{MAX_INPUTS, traversal::transposed_axis};

const OPERANDS: usize = 1 + MAX_INPUTS;

/// The rows and columns of a tile when operands run along different axes. Both are long enough to stream.
const TRANSPOSED_TILE: [usize; 2] = [128, 128];
/// The most elements in a tile that is cut for buffers.
pub(super) const MAX_BUFFERED: usize = TRANSPOSED_TILE[0] * TRANSPOSED_TILE[1];

pub(super) struct Tiles {
    /// The other loops, then those over the tiles down and along.
    grid: Axes<OPERANDS>,
    pub(super) rows: Axis<OPERANDS>,
    pub(super) columns: Axis<OPERANDS>,
    pub(super) height: usize,
    pub(super) width: usize,
}

impl Tiles {
    /// Tiles of up to `elements`, unless some operand is transposed.
    pub(super) fn new(axes: &[Axis<OPERANDS>], elements: usize) -> Self {
        let across = transposed_axis(axes);
        let mut grid = Axes::from_slice(axes);
        let columns = grid.pop().unwrap_or(Axis::UNIT);
        let rows = across.or(grid.len().checked_sub(1)).map_or(Axis::UNIT, |axis| grid.remove(axis));
        let (elements, width) = match across {
            Some(_) => (MAX_BUFFERED, MAX_BUFFERED / rows.len.min(TRANSPOSED_TILE[0])),
            None => (elements, elements),
        };
        let width = width.min(columns.len);
        let height = rows.len.min(elements / width);
        grid.extend([rows.in_pieces(height), columns.in_pieces(width)]);
        Self { grid, rows, columns, height, width }
    }

    /// Gives `task` runs of tiles that have about `elements` in all, or more.
    pub(super) fn share(&self, elements: usize, task: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
        try_parallel_ranges(step_count(&self.grid), elements / (self.height * self.width), task)
    }

    /// A tile's offset in each operand, and its rows and columns.
    #[inline]
    pub(super) fn at(&self, tile: usize) -> ([isize; OPERANDS], [usize; 2]) {
        let [.., down, along] = self.grid[..] else { unreachable!("`new` adds two loops") };
        let rows = self.height.min(self.rows.len - tile / along.len % down.len * self.height);
        (offsets_at(&self.grid, tile), [rows, self.width.min(self.columns.len - tile % along.len * self.width)])
    }
}

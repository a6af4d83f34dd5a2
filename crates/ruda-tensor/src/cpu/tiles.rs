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
/// A tile costs as much to start as about so many elements do to reach by strides.
const TINY_TILE: usize = 48;
/// The least side of a tile that takes its place, and its most elements.
const LONG_SIDE: usize = 16;
const STRIDED_TILE: usize = 1024;

pub(super) struct Tiles {
    /// The other loops, then those over the tiles down and along, and then any short ones that lie within those.
    grid: Axes<OPERANDS>,
    within: usize,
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
        if let Some(tiles) = (rows.len * columns.len < TINY_TILE).then(|| Self::of_long_axes(axes)).flatten() {
            return tiles;
        }
        let (elements, width) = match across {
            Some(_) => (MAX_BUFFERED, MAX_BUFFERED / rows.len.min(TRANSPOSED_TILE[0])),
            None => (elements, elements),
        };
        let width = width.min(columns.len);
        let height = rows.len.min(elements / width);
        grid.extend([rows.in_pieces(height), columns.in_pieces(width)]);
        Self { grid, within: 0, rows, columns, height, width }
    }

    /// Tiles of the innermost long axis and the longest other, if there are three axes to choose from.
    fn of_long_axes(axes: &[Axis<OPERANDS>]) -> Option<Self> {
        let longest = |axes: &[Axis<OPERANDS>]| (0..axes.len()).max_by_key(|&axis| axes[axis].len.min(LONG_SIDE));
        let along = longest(axes).filter(|&along| axes.len() > 2 && axes[along].len >= LONG_SIDE / 2)?;
        let mut others = Axes::from_slice(axes);
        let columns = others.remove(along);
        let down = longest(&others)?;
        let rows = others.remove(down);
        let width = columns.len.min(STRIDED_TILE / rows.len.min(LONG_SIDE));
        let height = rows.len.min(STRIDED_TILE / width);
        // The short loops that lie within a tile come last, while its cache lines are near.
        let (outer, inner) = others.split_at(along - usize::from(down < along));
        let grid = outer
            .iter()
            .copied()
            .chain([rows.in_pieces(height), columns.in_pieces(width)])
            .chain(inner.iter().copied());
        Some(Self { grid: grid.collect(), within: inner.len(), rows, columns, height, width })
    }

    /// Gives `task` runs of tiles that have about `elements` in all, or more.
    pub(super) fn share(&self, elements: usize, task: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
        try_parallel_ranges(step_count(&self.grid), elements / (self.height * self.width), task)
    }

    /// A tile's offset in each operand, and its rows and columns.
    #[inline]
    pub(super) fn at(&self, tile: usize) -> ([isize; OPERANDS], [usize; 2]) {
        let (outer, within) = self.grid.split_at(self.grid.len() - self.within);
        let [.., down, along] = *outer else { unreachable!("`new` adds two loops") };
        let own = if within.is_empty() { tile } else { tile / step_count(within) };
        let rows = self.height.min(self.rows.len - own / along.len % down.len * self.height);
        (offsets_at(&self.grid, tile), [rows, self.width.min(self.columns.len - own % along.len * self.width)])
    }
}

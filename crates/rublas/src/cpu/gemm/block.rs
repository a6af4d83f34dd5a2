//! One thread's block of a result: the loops around the register tiles.

use std::{mem, ops::Range};

use ruda_core::DType;
use ruda_cpu::{Isa, SCRATCH_BYTES, l2_cache_bytes};

use super::{
    config::Path,
    kernels::{Direct, Tiles},
    microkernel::{Ahead, Finish, MAX_DOT_ROWS, MAX_ROWS, PREFETCH_DISTANCE, Strip, StripKernel},
    pack::{Format, Packer, STAGING_BYTES},
};
use crate::gemm::{Matrix, Problem};

/// How a thread's scratch is shared out.
const PANELS_BYTES: usize = 1 << 20;
const ROWS_BYTES: usize = 2560 << 10;
pub(super) const SUMS_BYTES: usize = SCRATCH_BYTES - PANELS_BYTES - ROWS_BYTES - STAGING_BYTES;

/// Rows that are a multiple of this apart compete for the same cache sets.
const ALIASING_PITCH: isize = 4096;

const FEW_ROWS: usize = 256;
/// Narrow strips are finished together, once they have so many sums.
const FINISHED_SUMS: usize = 1024;

/// The kernels and the cache blocking for one problem.
pub(super) struct Blocking {
    path: Path,
    kernels: &'static [StripKernel],
    format: Format,
    pub(super) tile_rows: usize,
    pub(super) tile_columns: usize,
    pub(super) speed: usize,
    /// The steps of k that are summed in registers.
    depth: usize,
    /// The columns of `b` that every strip of `a` meets in turn.
    width: usize,
    /// How far ahead in `b` a lone row of `a` prefetches, in bytes.
    b_distance: isize,
    pub(super) packs_a: bool,
    /// The product is added to the sums.
    pub(super) accumulates: bool,
    /// The address of the panels that the caller will want next, if it knows.
    pub(super) upcoming: Option<usize>,
}

impl Blocking {
    /// `path` suits the problem, and each block has `k` steps or fewer.
    #[inline]
    pub(super) fn new(problem: &Problem, path: Path, k: usize, isa: Isa) -> Self {
        let (a, b) = (&problem.a, &problem.b);
        let direct = Direct::find(isa, problem.sum, b.dtype).filter(|_| path != Path::Packed);
        let tiles = direct.map_or_else(|| Tiles::packed(isa, problem.sum, [a.dtype, b.dtype]), |direct| &direct.tiles);
        let (format, lane_bytes) = (tiles.format, tiles.format.lane_bytes());
        let mut blocking = Self {
            path,
            kernels: &tiles.by_rows[..tiles.rows],
            format,
            tile_rows: tiles.rows,
            tile_columns: tiles.columns,
            speed: tiles.speed,
            depth: k.max(1),
            width: b.columns,
            b_distance: PREFETCH_DISTANCE as isize,
            accumulates: false,
            upcoming: None,
            packs_a: format.unsigned_b || !format.matches_rows_of(a),
        };
        let b_bytes = k.saturating_mul(b.columns).saturating_mul(b.dtype.size());
        match (path, direct) {
            (Path::Dots, Some(direct)) => {
                (blocking.kernels, blocking.tile_rows) = (&direct.dots, MAX_DOT_ROWS);
                blocking.depth = even_share(k, (8 << 10) / lane_bytes, 64);
                if a.rows > MAX_DOT_ROWS {
                    blocking.width = 12;
                }
            }
            // Few rows at a time keep the reads of a large `b` sequential; a narrow one is so anyway.
            (Path::Streamed, _) if b_bytes > 32 << 10 => {
                let row_bytes = b.columns * b.dtype.size();
                let collide = b.pitch() % ALIASING_PITCH == 0 && !isa.has_avx512();
                let streams = if a.rows == 1 { 4 } else { [32, 8][usize::from(collide)] };
                let is_narrow = row_bytes <= if a.rows == 1 { 4 * PREFETCH_DISTANCE } else { PREFETCH_DISTANCE };
                blocking.depth = if is_narrow { 256.min((16 << 10) / row_bytes) } else { streams };
                if is_narrow {
                    // Such rows end too soon to be fetched along, so each pass asks for those of the next.
                    blocking.b_distance = b.pitch().wrapping_mul(blocking.depth as isize);
                }
                if a.rows > tiles.rows {
                    blocking.width = (4 * PREFETCH_DISTANCE / b.dtype.size()).next_multiple_of(tiles.columns);
                }
            }
            (Path::Streamed, _) => blocking.depth = blocking.depth.min(512),
            // A strip of `a` stays in the level 1 cache, and the panels of `b` in the level 2.
            _ => {
                let lanes = if isa.has_avx512() && lane_bytes == 4 && tiles.rows <= MAX_ROWS { 512 } else { 256 };
                blocking.depth = even_share(k, lanes * format.group, 16 * format.group);
                let panel_bytes = format.lanes(blocking.depth) * lane_bytes * tiles.columns;
                let panels = (l2_cache_bytes() / 2).min(PANELS_BYTES) / panel_bytes;
                blocking.width = panels.clamp(1, 64) * tiles.columns;
                if path == Path::Panels {
                    blocking.kernels = direct.map_or(blocking.kernels, |direct| &direct.panels[..tiles.rows]);
                    // With few rows, the wait for the panels counts most, so half of their room is for the next ones.
                    if a.rows <= FEW_ROWS {
                        blocking.width = (panels / 2).clamp(1, 64) * tiles.columns;
                    }
                }
                blocking.packs_a |= a.pitch() % ALIASING_PITCH == 0 && b.columns >= 512;
                // A tall tile is loaded a whole cache line of each row at a time.
                blocking.packs_a |= tiles.rows > MAX_ROWS && b.columns >= 128;
            }
        }
        blocking
    }

    pub(super) fn packs_b(&self) -> bool {
        self.path == Path::Packed
    }

    pub(super) fn reads_panels(&self) -> bool {
        self.path == Path::Panels
    }

    pub(super) fn streams_b(&self) -> bool {
        self.path == Path::Streamed && self.depth <= 32
    }

    /// The most rows that a block may have.
    #[inline]
    pub(super) fn max_rows(&self) -> usize {
        if self.packs_a { ROWS_BYTES / self.format.row_pitch(self.depth) } else { usize::MAX }
    }

    /// Whether a result is better summed in scratch: its rows are revisited often, and would collide.
    #[inline]
    pub(super) fn prefers_scratch(&self, out: &Matrix, k: usize) -> bool {
        self.path == Path::Streamed && self.depth < k && out.rows > 1 && out.pitch() % ALIASING_PITCH == 0
    }

    /// Long rows are padded, so that they share no cache set.
    #[inline]
    pub(super) fn scratch_pitch(columns: usize) -> usize {
        if columns.is_multiple_of(256) { columns + 16 } else { columns }
    }

    /// Scratch space for the sums of a block.
    pub(super) fn scratch_sums(scratch: *mut u8, dtype: DType, rows: usize, columns: usize) -> Matrix {
        Matrix::row_major(
            scratch as usize + SCRATCH_BYTES - SUMS_BYTES,
            dtype,
            rows,
            columns,
            Self::scratch_pitch(columns),
        )
    }

    /// Sets `sums` to `a @ b`, and calls `finished` on each part of it that is complete.
    ///
    /// # Safety
    /// The matrices are valid blocks of the problem, with at most [`Blocking::max_rows`] rows, and no other
    /// thread uses `sums`, whose rows are dense. If anything is packed, `scratch` is this thread's.
    #[inline]
    pub(super) unsafe fn multiply(
        &self,
        a: Matrix,
        b: Matrix,
        sums: Matrix,
        scratch: *mut u8,
        finish: Finish,
        finished: impl Fn(Range<usize>, Range<usize>),
    ) {
        let (panels, packed_rows) = (scratch, scratch.wrapping_add(PANELS_BYTES + STAGING_BYTES));
        let packer = Packer { format: self.format, staging: scratch.wrapping_add(PANELS_BYTES) };
        let (k, lane_bytes) = (a.columns, self.format.lane_bytes());
        let width = even_share(b.columns, self.width, if self.path == Path::Dots { 1 } else { self.tile_columns });
        // With no steps at all, one empty pass still writes the zeros.
        for steps in pieces(k.max(1), self.depth).map(|steps| steps.start..steps.end.min(k)) {
            let (a, depth) = (a.block(0..a.rows, steps.clone()), self.format.lanes(steps.len()));
            let (mut a_start, mut a_pitch) = (a.address as *const u8, a.pitch());
            if self.packs_a {
                let pitch = self.format.row_pitch(steps.len());
                // SAFETY: by the contract; `max_rows` rows fit.
                unsafe { packer.rows(a, packed_rows, pitch) };
                (a_start, a_pitch) = (packed_rows, pitch as isize);
            }
            for columns in pieces(b.columns, width) {
                let (whole, b) = (b, b.block(steps.clone(), columns.clone()));
                let (b_start, b_pitch, b_panel) = match self.path {
                    Path::Packed => {
                        // SAFETY: by the contract; `width` columns fit.
                        unsafe { packer.panels(b, panels, self.tile_columns) };
                        let pitch = self.tile_columns * lane_bytes;
                        (panels.cast_const(), pitch as isize, depth * pitch)
                    }
                    Path::Streamed => (b.address as _, b.pitch(), self.tile_columns * b.dtype.size()),
                    Path::Panels => (b.address as _, b.pitch(), self.tile_columns * b.transposed().pitch() as usize),
                    Path::Dots => (b.address as _, b.transposed().pitch(), 0),
                };
                // The strips take turns to fetch their shares of the panels that come next.
                let next = if columns.end < whole.columns { [steps.start, columns.end] } else { [steps.end, 0] };
                let next = self
                    .upcoming
                    .filter(|_| next == [k, 0])
                    .unwrap_or(whole.block(next[0]..k, next[1]..whole.columns).address);
                let next_step = (b_pitch as usize).div_ceil(a.rows.div_ceil(self.tile_rows)).min(64);
                let mut finished_rows = 0;
                for (turn, rows) in self.strips(a.rows).enumerate() {
                    // With many rows, the panels are seldom new, and the strips always are.
                    let below = a_start.wrapping_offset(rows.end as isize * a_pitch);
                    let (start, step, tile) = match a.rows {
                        ..=FEW_ROWS => ((next + turn * depth * next_step) as _, next_step, b_panel as isize),
                        _ if a_pitch as usize == depth * lane_bytes => (below, self.tile_rows * lane_bytes, 0),
                        _ => (below, lane_bytes, a_pitch),
                    };
                    let strip = Strip {
                        depth,
                        rows: rows.len(),
                        columns: columns.len(),
                        a: a_start.wrapping_offset(rows.start as isize * a_pitch),
                        a_pitch,
                        b: b_start,
                        b_pitch,
                        b_panel: b_panel as isize,
                        b_distance: self.b_distance,
                        ahead: Ahead { start, step, tile },
                        finish: match finish.bias {
                            _ if steps.end < k => Finish::default(),
                            0 => finish,
                            bias => Finish { bias: bias + columns.start * lane_bytes, ..finish },
                        },
                        sums: sums.block(rows.clone(), columns.clone()).address as _,
                        sums_pitch: sums.pitch(),
                        accumulate: self.accumulates || steps.start > 0,
                    };
                    // SAFETY: the strip lies in the block, and the kernels are those of this processor.
                    unsafe { self.kernels[rows.len() - 1](&strip) };
                    let are_enough = rows.end == a.rows || (rows.end - finished_rows) * columns.len() >= FINISHED_SUMS;
                    if steps.end == k && are_enough {
                        finished(mem::replace(&mut finished_rows, rows.end)..rows.end, columns.clone());
                    }
                }
            }
        }
    }

    /// The last two strips share their rows evenly, since a very short strip is slow.
    #[inline]
    fn strips(&self, rows: usize) -> impl Iterator<Item = Range<usize>> {
        let (most, mut next) = (self.tile_rows, 0);
        std::iter::from_fn(move || {
            let (start, left) = (next, rows - next);
            next += if left > most && left < 2 * most { left.div_ceil(2) } else { left.min(most) };
            (left > 0).then_some(start..next)
        })
    }
}

#[inline]
fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(Some(0), move |start| Some(start + step))
        .take_while(move |&start| start < len)
        .map(move |start| start..len.min(start + step))
}

/// The size of the fewest equal pieces of at most `most` that cover `len`, as a multiple of `unit`.
#[inline]
fn even_share(len: usize, most: usize, unit: usize) -> usize {
    if len <= most { len.max(1) } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(unit).min(most) }
}

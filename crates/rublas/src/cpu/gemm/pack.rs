//! Copying blocks of the operands into the order and dtype that the register tiles read.
//!
//! Every function here needs its matrices readable, and room at its targets for what it writes.

use std::{array, slice};

use ruda_core::{DType, c64, c128};
use ruda_cpu::{transpose, vectorized};
use ruda_tensor::cpu::{Block, Cast, Run};

use crate::gemm::Matrix;

/// The space that a [`Packer`] converts in.
pub(super) const STAGING_BYTES: usize = 512 << 10;

/// The steps of k that are converted before they are transposed together.
const STAGED_STEPS: usize = 16;
/// The rows or columns that are converted at once.
const STAGED_LINES: usize = 512;

/// What a lane of a packed operand holds.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) dtype: DType,
    /// How many steps of k share it.
    pub(super) group: usize,
    /// The instruction takes `b` unsigned: 128 is added to it, and each row of `a` ends in a correction.
    pub(super) unsigned_b: bool,
}

impl Format {
    pub(super) const fn plain(dtype: DType) -> Self {
        Self { dtype, group: 1, unsigned_b: false }
    }

    #[inline]
    pub(super) fn lane_bytes(self) -> usize {
        self.dtype.size() * self.group
    }

    /// The lanes that `depth` steps of k fill.
    #[inline]
    pub(super) fn lanes(self, depth: usize) -> usize {
        if self.group == 1 { depth } else { depth.div_ceil(self.group) }
    }

    /// Whether the rows of `matrix`, which run along k, are already rows of lanes.
    #[inline]
    pub(super) fn matches_rows_of(self, matrix: &Matrix) -> bool {
        let whole_lanes = self.group == 1 || matrix.columns.is_multiple_of(self.group);
        matrix.dtype == self.dtype && matrix.has_dense_rows() && !matrix.conjugate && whole_lanes
    }

    /// The pitch of packed rows of `a`: an odd number of cache lines, so that they share no cache set.
    #[inline]
    pub(super) fn row_pitch(self, depth: usize) -> usize {
        (((self.lanes(depth) + 1) * self.lane_bytes()).div_ceil(64) | 1) * 64
    }
}

pub(super) struct Packer {
    pub(super) format: Format,
    /// [`STAGING_BYTES`] of scratch.
    pub(super) staging: *mut u8,
}

impl Packer {
    /// Packs `a` as rows of lanes, `pitch` bytes apart.
    pub(super) unsafe fn rows(&self, a: Matrix, target: *mut u8, pitch: usize) {
        let (lane_bytes, lanes) = (self.format.lane_bytes(), self.format.lanes(a.columns));
        // SAFETY: by the module's contract; the pieces tile `a`.
        unsafe {
            if runs_along_k(&a) {
                self.convert_along_k(a, target, pitch);
            } else {
                self.for_each_piece_across_k(a, |source, source_pitch, lane, steps, row, rows| {
                    let target = target.add(row * pitch + lane * lane_bytes);
                    transpose_lanes(lane_bytes, source, source_pitch, target, pitch as isize, steps, rows);
                });
            }
            for row in (0..a.rows).map(|row| target.add(row * pitch)) {
                if a.conjugate {
                    conjugate(self.format.dtype, row, lanes);
                }
                if self.format.unsigned_b {
                    let bytes = slice::from_raw_parts(row.cast::<i8>(), lanes * lane_bytes);
                    let total: i32 = vectorized(
                        #[inline(always)]
                        || bytes.iter().map(|&byte| i32::from(byte)).sum(),
                    );
                    row.cast::<i32>().add(lanes).write(-128 * total);
                }
            }
        }
    }

    /// Packs `b`, which is not conjugated, as panels of `width` columns, each a dense row-major matrix of lanes.
    pub(super) unsafe fn panels(&self, b: Matrix, target: *mut u8, width: usize) {
        let (lane_bytes, lanes) = (self.format.lane_bytes(), self.format.lanes(b.rows));
        let (row_bytes, columns) = (width * lane_bytes, b.transposed());
        let panel_bytes = lanes * row_bytes;
        // SAFETY: by the module's contract; the panels and the pieces tile `b`.
        unsafe {
            if runs_along_k(&columns) {
                for first in (0..b.columns).step_by(width) {
                    let panel = columns.block(first..b.columns.min(first + width), 0..b.rows);
                    let (source, pitch) = if self.format.matches_rows_of(&panel) {
                        (panel.address as *const u8, panel.pitch())
                    } else {
                        let pitch = self.format.row_pitch(b.rows);
                        self.convert_along_k(panel, self.staging, pitch);
                        (self.staging.cast_const(), pitch as isize)
                    };
                    let target = target.add(first / width * panel_bytes);
                    transpose_lanes(lane_bytes, source, pitch, target, row_bytes as isize, panel.rows, lanes);
                }
            } else {
                let group = STAGED_LINES / width * width;
                for first in (0..b.columns).step_by(group) {
                    let target = target.add(first / width * panel_bytes);
                    let piece = columns.block(first..b.columns.min(first + group), 0..b.rows);
                    self.for_each_piece_across_k(piece, |source, pitch, lane, steps, _, count| {
                        let rows = Rows { source, pitch, count: steps, bytes: count * lane_bytes };
                        rows.deal(target.add(lane * row_bytes), row_bytes, panel_bytes);
                    });
                }
            }
            if self.format.unsigned_b {
                let bytes = slice::from_raw_parts_mut(target, b.columns.div_ceil(width) * panel_bytes);
                vectorized(
                    #[inline(always)]
                    || bytes.iter_mut().for_each(|byte| *byte ^= 0x80),
                );
            }
        }
    }

    /// Casts each row of `lines`, and fills its last lane with zeros.
    unsafe fn convert_along_k(&self, lines: Matrix, target: *mut u8, pitch: usize) {
        let Format { dtype, group, .. } = self.format;
        let source =
            Block { start: lines.address as _, dtype: lines.dtype, strides: [lines.row_stride, lines.column_stride] };
        // SAFETY: by the module's contract. A lane that steps share has four bytes.
        unsafe {
            for line in (0..lines.rows).filter(|_| !lines.columns.is_multiple_of(group)) {
                target.add(line * pitch).cast::<u32>().add(lines.columns / group).write(0);
            }
            Block::dense(target, dtype, pitch / dtype.size()).assign(source, [lines.rows, lines.columns]);
        }
    }

    /// Shows `lines`, whose rows run along k, as pieces with one dense row for each lane of k. `visit`
    /// gets a piece, its pitch, its first lane and their count, and its first line and their count.
    #[inline]
    unsafe fn for_each_piece_across_k(
        &self,
        lines: Matrix,
        visit: impl Fn(*const u8, isize, usize, usize, usize, usize),
    ) {
        let (format, steps) = (self.format, lines.transposed());
        let is_readable = steps.dtype == format.dtype && steps.has_dense_rows();
        if format.group == 1 && is_readable {
            return visit(steps.address as _, steps.pitch(), 0, steps.rows, 0, steps.columns);
        }
        let (cast, lanes) = (Cast::new(format.dtype, lines.dtype), format.lanes(steps.rows));
        let (needed, pitch) = ((!is_readable).then_some(cast), STAGED_LINES * format.lane_bytes() + 64);
        for first_line in (0..lines.rows).step_by(STAGED_LINES) {
            let count = STAGED_LINES.min(lines.rows - first_line);
            let steps = steps.block(0..steps.rows, first_line..first_line + count);
            for first_lane in (0..lanes).step_by(STAGED_STEPS) {
                let staged = STAGED_STEPS.min(lanes - first_lane);
                for lane in 0..staged {
                    // SAFETY: by the module's contract; the staging holds a piece and one more row.
                    unsafe {
                        let (target, spare) = (self.staging.add(lane * pitch), self.staging.add(STAGED_STEPS * pitch));
                        match format.group {
                            1 => cast.run(Run::dense(target), row_of(&steps, first_lane + lane), count),
                            2 => interleave::<u16, 2>(needed, &steps, first_lane + lane, spare, target),
                            _ => interleave::<u8, 4>(needed, &steps, first_lane + lane, spare, target),
                        }
                    }
                }
                visit(self.staging, pitch as isize, first_lane, staged, first_line, count);
            }
        }
    }
}

/// Whether a matrix whose rows run along k is best read a row at a time.
fn runs_along_k(lines: &Matrix) -> bool {
    lines.rows == 1 || (lines.columns > 1 && lines.column_stride.unsigned_abs() <= lines.row_stride.unsigned_abs())
}

#[inline]
pub(super) fn row_of(matrix: &Matrix, row: usize) -> Run {
    Run { start: matrix.offset(row as isize * matrix.row_stride).address as _, stride: matrix.column_stride }
}

/// Zips the `GROUP` rows of one lane into `target`, with zeros past the last row. Those that need it go through `spare`.
unsafe fn interleave<T: Copy + Into<u32>, const GROUP: usize>(
    cast: Option<Cast>,
    steps: &Matrix,
    lane: usize,
    spare: *mut u8,
    target: *mut u8,
) {
    let count = steps.columns;
    // SAFETY: `spare` and `target` each hold `count` lanes, and are disjoint.
    unsafe {
        let rows: [*const T; GROUP] = array::from_fn(|member| {
            let (row, step) = (spare.cast::<T>().add(member * count), lane * GROUP + member);
            match cast {
                _ if step >= steps.rows => row.write_bytes(0, count),
                Some(cast) => cast.run(Run::dense(row), row_of(steps, step), count),
                None => return row_of(steps, step).start.cast_const().cast(),
            }
            row.cast_const()
        });
        let lanes = slice::from_raw_parts_mut(target.cast::<u32>(), count);
        vectorized(
            #[inline(always)]
            move || {
                for (index, lane) in lanes.iter_mut().enumerate() {
                    let member = |member: usize| rows[member].add(index).read().into() << (32 / GROUP * member);
                    *lane = (0..GROUP).map(member).fold(0, |lane, bits| lane | bits);
                }
            },
        );
    }
}

/// Dense rows of `bytes` bytes each.
struct Rows {
    source: *const u8,
    pitch: isize,
    count: usize,
    bytes: usize,
}

impl Rows {
    /// Cuts each row into parts of `width` bytes, a multiple of 16, and appends each to its own panel.
    unsafe fn deal(&self, target: *mut u8, width: usize, panel_bytes: usize) {
        vectorized(
            #[inline(always)]
            // SAFETY: by the module's contract.
            || unsafe {
                match width {
                    64 => self.deal_by::<64>(target, 64, panel_bytes),
                    128 => self.deal_by::<128>(target, 128, panel_bytes),
                    256 => self.deal_by::<256>(target, 256, panel_bytes),
                    _ => self.deal_by::<16>(target, width, panel_bytes),
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn deal_by<const CHUNK: usize>(&self, target: *mut u8, width: usize, panel_bytes: usize) {
        // Several rows at once keep several reads in flight, and write each panel in longer runs.
        const ROWS: usize = 8;
        let (whole, rest) = (self.bytes / width, self.bytes % width);
        for first in (0..self.count).step_by(ROWS) {
            for panel in 0..whole + usize::from(rest > 0) {
                for row in first..self.count.min(first + ROWS) {
                    // SAFETY: the part lies in the row, and its place in the panel.
                    unsafe {
                        let from = self.source.offset(row as isize * self.pitch).add(panel * width);
                        let to = target.add(panel * panel_bytes + row * width);
                        ruda_cpu::simd::prefetch(from.wrapping_offset(ROWS as isize * self.pitch));
                        if panel == whole {
                            to.copy_from_nonoverlapping(from, rest);
                        } else {
                            let (to, from) = (to.cast::<[u8; CHUNK]>(), from.cast::<[u8; CHUNK]>());
                            (0..width / CHUNK).for_each(|chunk| to.add(chunk).write(from.add(chunk).read()));
                        }
                    }
                }
            }
        }
    }
}

unsafe fn transpose_lanes(
    lane_bytes: usize,
    source: *const u8,
    source_pitch: isize,
    target: *mut u8,
    target_pitch: isize,
    rows: usize,
    columns: usize,
) {
    // SAFETY: by the module's contract.
    unsafe {
        match lane_bytes {
            4 => transpose::<u32>(source.cast(), source_pitch, target.cast(), target_pitch, rows, columns),
            8 => transpose::<u64>(source.cast(), source_pitch, target.cast(), target_pitch, rows, columns),
            _ => transpose::<u128>(source.cast(), source_pitch, target.cast(), target_pitch, rows, columns),
        }
    }
}

/// Conjugates `len` elements of a complex dtype in place.
pub(super) unsafe fn conjugate(dtype: DType, elements: *mut u8, len: usize) {
    // SAFETY: by the module's contract.
    unsafe {
        if dtype == DType::C64 {
            slice::from_raw_parts_mut(elements.cast::<c64>(), len).iter_mut().for_each(|z| *z = z.conj());
        } else {
            slice::from_raw_parts_mut(elements.cast::<c128>(), len).iter_mut().for_each(|z| *z = z.conj());
        }
    }
}

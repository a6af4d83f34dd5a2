//! Implicit GEMM: a task gathers the windows of a few results into the cache, and multiplies them by the weight.

use std::ops::Range;

use rublas::multiply_blocks;
use ruda_core::{Result, piece, pieces};
use ruda_cpu::{copy_runs, free_threads, streamed, try_parallel_for};
use ruda_tensor::{Tensor, cpu::Block};
use ruprim::{Reduce, Reduction};

use super::{Pixels, Results, runs, taps};
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, padded_pitch, with_buffers},
    },
    images::{by_pixel, dense, spatial},
};

/// The most of each that one product has.
const PIXELS: usize = 144;
const COLUMNS: usize = 384;
const FEATURES: usize = 512;
/// With this many, a product takes the same path as with more, so how the pixels are cut changes no sum.
const FEWEST_PIXELS: usize = 36;
const ENOUGH_TASKS: usize = 32;
/// The most weights that the parts of a gradient have between them.
const PARTIAL_WEIGHTS: usize = 1 << 21;

/// The images as a matrix, with a row for each result, and a column for each of a group's channels at each tap.
struct Patches<'a> {
    geometry: &'a Geometry,
    /// Channels-last.
    x: Tensor,
    lens: [usize; 3],
}

/// Neighbouring columns, whose elements are neighbours too.
struct Segment {
    tap: [usize; 3],
    channel: usize,
    /// From the window's corner.
    offset: usize,
    columns: Range<usize>,
}

/// Some columns, cut at each tap, and cut only where a window that has no padding must be.
struct Columns {
    len: usize,
    by_tap: Vec<Segment>,
    merged: Vec<(usize, Range<usize>)>,
}

impl<'a> Patches<'a> {
    fn new(geometry: &'a Geometry, x: &Tensor) -> Result<Self> {
        Ok(Self { geometry, x: by_pixel(x, x.dtype())?, lens: spatial(x) })
    }

    fn width(&self) -> usize {
        self.geometry.taps() * self.geometry.channels
    }

    /// All the columns, in even pieces.
    fn columns(&self) -> Vec<(usize, Columns)> {
        let (Geometry { channels, windows, .. }, all) = (*self.geometry, self.x.shape()[4]);
        let taps: Vec<_> = taps(self.geometry).collect();
        let columns = |range: Range<usize>| {
            let segment = |index: usize| {
                let (tap, columns) =
                    (taps[index], range.start.max(index * channels)..range.end.min((index + 1) * channels));
                let pixel = (0..3).fold(0usize, |pixel, axis| {
                    pixel.wrapping_mul(self.lens[axis]).wrapping_add(tap[axis] * windows[axis].dilation)
                });
                let channel = columns.start - index * channels;
                Segment {
                    tap,
                    channel,
                    offset: pixel.wrapping_mul(all).wrapping_add(channel),
                    columns: columns.start - range.start..columns.end - range.start,
                }
            };
            let (by_tap, mut merged) = (
                Vec::from_iter((range.start / channels..range.end.div_ceil(channels)).map(segment)),
                Vec::<(usize, Range<usize>)>::new(),
            );
            for segment in &by_tap {
                match merged.last_mut() {
                    Some((offset, columns)) if offset.wrapping_add(columns.len()) == segment.offset => {
                        columns.end = segment.columns.end
                    }
                    _ => merged.push((segment.offset, segment.columns.clone())),
                }
            }
            (range.start, Columns { len: range.len(), by_tap, merged })
        };
        pieces(0..self.width(), self.width().div_ceil(self.width().div_ceil(COLUMNS)).next_multiple_of(64))
            .map(columns)
            .collect()
    }

    /// # Safety
    /// The results and the group exist, and the buffer has a padded row of the columns for each result.
    unsafe fn gather<T>(&self, buffer: &mut [T], pixels: Range<usize>, group: usize, columns: &Columns) -> Block {
        let (size, all, last) =
            (self.x.dtype().size(), self.x.shape()[4], self.geometry.windows.map(|window| window.taps - 1));
        let target = Block::dense(buffer.as_mut_ptr().cast(), self.x.dtype(), padded_pitch(columns.len));
        let start = self.x.address() + group * self.geometry.channels * size;
        let source = move |pixel: usize, offset: usize| (start + (pixel * all + offset) * size) as *const u8;
        let step = self.geometry.windows[2].stride.wrapping_mul(all * size);
        streamed(
            #[inline(always)]
            // SAFETY: by the contract; each source is within a window's part of the images.
            move || unsafe {
                for (place, rows) in runs(self.geometry, self.lens[2], pixels) {
                    let at = |tap| input_pixel(self.geometry, self.lens, place, tap);
                    let targets = |first: usize| rows.clone().map(move |row| target.row(row).start.add(first * size));
                    let sources = |first: *const u8| (0..rows.len()).map(move |index| first.add(index * step));
                    if let (Some(corner), Some(_)) = (at([0; 3]), at(last)) {
                        for (offset, columns) in &columns.merged {
                            copy_runs(
                                targets(columns.start).zip(sources(source(corner, *offset))),
                                columns.len() * size,
                            );
                        }
                        continue;
                    }
                    for Segment { tap, channel, columns, .. } in &columns.by_tap {
                        let (targets, bytes) = (targets(columns.start), columns.len() * size);
                        match at(*tap) {
                            Some(pixel) => copy_runs(targets.zip(sources(source(pixel, *channel))), bytes),
                            None => targets.for_each(|to| to.write_bytes(0, bytes)),
                        }
                    }
                }
            },
        );
        target
    }
}

/// The input that a result's tap meets, counted in pixels of all the images, unless it is padding.
#[inline(always)]
fn input_pixel(geometry: &Geometry, lens: [usize; 3], place: [usize; 4], tap: [usize; 3]) -> Option<usize> {
    (0..3).try_fold(place[0], |pixel, axis| {
        Some(pixel * lens[axis] + geometry.windows[axis].input_within(lens[axis], place[axis + 1], tap[axis])?)
    })
}

/// One matrix of a stack, from a row and a column on.
fn block_of(stack: &Tensor, [matrix, row, column]: [usize; 3]) -> Block {
    let strides = stack.strides();
    let first = Block { start: stack.address() as _, dtype: stack.dtype(), strides: [strides[1], strides[2]] };
    first.offset(matrix as isize * strides[0] + row as isize * strides[1] + column as isize * strides[2])
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let geometry @ Geometry { groups, features, .. } = problem.geometry();
    let (patches, pixels) = (Patches::new(&geometry, problem.x)?, problem.x.shape()[0] * geometry.pixels());
    let (columns, weight) = (patches.columns(), problem.weight.transpose(&[0, 3, 4, 5, 2, 1])?);
    // Each task packs the weight again, which is quicker along its rows.
    let is_copied = pixels > 2 * PIXELS && problem.panels.is_none();
    let weight = if is_copied { dense(&weight, weight.dtype())? } else { weight };
    let weight = weight.reshaped(&[groups, patches.width(), features])?;
    let (down, threads) = (pixels.div_ceil(PIXELS), free_threads()?);
    // With panels, how the features are cut changes no sum.
    let enough = if problem.panels.is_some() { 2 * threads } else { ENOUGH_TASKS };
    let width = (features * down * groups / enough).next_multiple_of(64).clamp(64, FEATURES);
    let (across, pitch) = (features.div_ceil(width), padded_pitch(width.min(features)));
    let down = down.max((threads / (groups * across)).min(pixels / FEWEST_PIXELS));
    let start = |index: usize| pixels.min(index * pixels.div_ceil(6) / down * 6);
    try_parallel_for(down * groups * across, |task| {
        let (index, group) = (task / across / groups, task / across % groups);
        let (rows, height) = (start(index)..start(index + 1), start(index + 1) - start(index));
        let own = piece(task % across, width, features);
        // SAFETY: the blocks are within the weight and the buffers, and only this task has these results.
        with_buffers([height * padded_pitch(columns[0].1.len), height * pitch], |[gathered, sums]| unsafe {
            let targets = group * features + own.start..group * features + own.end;
            let room = results.own_room(rows.clone(), targets.clone());
            let (sums, pitch) = room.map_or((sums, pitch), |room| (&mut *room, own.len()));
            for (first, columns) in &columns {
                let (out, a) = (as_rows(sums, pitch), patches.gather::<T>(gathered, rows.clone(), group, columns));
                let (corner, sizes) = ([group, *first, own.start], [rows.len(), own.len(), columns.len]);
                match problem.panels {
                    Some(panels) => panels.multiply([out, a], corner, sizes, *first > 0)?,
                    None => multiply_blocks(out, a, block_of(&weight, corner), sizes, *first > 0)?,
                }
            }
            results.store(sums, pitch, rows, targets);
            Ok(())
        })
    })
}

pub(super) fn weight_gradient<T: Wide>(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let Geometry { groups, features, .. } = *geometry;
    let (patches, gradient, pixels) =
        (Patches::new(geometry, x)?, Pixels::of(gradient), x.shape()[0] * geometry.pixels());
    let (columns, width) = (patches.columns(), patches.width());
    let (across, height) = (features.div_ceil(FEATURES / 2), 2 * PIXELS);
    let blocks = groups * columns.len() * across;
    let parts = ENOUGH_TASKS
        .div_ceil(blocks)
        .min(pixels.div_ceil(height))
        .min(PARTIAL_WEIGHTS / (groups * features * width))
        .max(1);
    let sums = Tensor::zeros(&[parts * groups, features, width], T::DTYPE, x.device())?;
    try_parallel_for(parts * blocks, |task| {
        let (part, group) = (task / blocks, task % blocks / across / columns.len());
        let ((first, columns), own) =
            (&columns[task / across % columns.len()], piece(task % across, FEATURES / 2, features));
        let pitch = padded_pitch(height);
        // SAFETY: the blocks are within the tensors and the buffers, and only this task has these sums.
        with_buffers::<T, 2>([height * padded_pitch(columns.len), own.len() * pitch], |[gathered, slopes]| unsafe {
            let (a, target) = (
                Block::dense(slopes.as_mut_ptr().cast(), x.dtype(), pitch),
                block_of(&sums, [part * groups + group, own.start, *first]),
            );
            pieces(piece(part, pixels.div_ceil(parts), pixels), height).try_for_each(|rows| {
                gradient.load(a.transposed(), rows.clone(), group * features + own.start..group * features + own.end);
                multiply_blocks(
                    target,
                    a,
                    patches.gather(gathered, rows.clone(), group, columns),
                    [own.len(), columns.len, rows.len()],
                    true,
                )
            })
        })
    })?;
    let sums = sums.reshaped(&[parts, groups, features, width])?;
    geometry.weight_from(
        &if parts > 1 { Reduce::new(Reduction::Sum, &sums).axes(&[0]).run()? } else { sums },
        [0, 1, 3, 4, 5, 2],
    )
}

//! Convolutions whose groups have one channel. A vector's lanes are neighbouring features.

use std::{ops::Range, slice};

use rublas::arrays::shaped;
use ruda_core::{Result, piece, pieces};
use ruda_cpu::{MultiplyAdd, simd::prefetch, try_parallel_for, vectorized_with};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

use super::{Pixels, Results};
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
        lanes::overlapping,
    },
    images::{dense, spatial},
};

/// The results in a tile, and the fewest pixels that it has.
const TILE_ELEMENTS: usize = 1 << 13;
const TILE_PIXELS: usize = 32;
const MOST_PARTS: usize = 32;
/// The pixels whose sums are in registers together.
const ABREAST: usize = 4;

/// Calls a function that is generic over the lanes, with as many as fill a cache line or as there are features for.
macro_rules! in_lanes {
    ($T:ty, $features:expr, $function:ident($($argument:expr),*)) => {
        match $features {
            16.. if size_of::<$T>() == 4 => $function::<$T, 16>($($argument),*),
            8.. => $function::<$T, 8>($($argument),*),
            4.. => $function::<$T, 4>($($argument),*),
            _ => $function::<$T, 1>($($argument),*),
        }
    };
}

/// # Safety
/// The values have so many from `first` on.
#[inline(always)]
unsafe fn lanes<T: Copy, const N: usize>(values: &[T], first: usize) -> [T; N] {
    debug_assert!(first + N <= values.len());
    // SAFETY: by the contract.
    unsafe { values.as_ptr().add(first).cast::<[T; N]>().read() }
}

#[inline(always)]
fn add_products<T: Wide, const N: usize>(fused: MultiplyAdd, sums: &mut [T; N], [a, b]: [[T; N]; 2]) {
    for lane in 0..N {
        sums[lane] = fused.of(a[lane], b[lane], sums[lane]);
    }
}

/// Channels-last images, with each channel repeated for each of its features.
struct Source<'a> {
    geometry: &'a Geometry,
    x: Tensor,
    lens: [usize; 3],
    width: usize,
    /// The results of a line whose windows meet no padding along it.
    inside: Range<usize>,
}

/// Neighbouring results of a line, whose windows meet the images with the same taps.
struct Run<'a, T> {
    /// Among those of the tile.
    rows: Range<usize>,
    /// Each tap, and where its input for the first result starts. Those for the others follow, `step` apart.
    taps: &'a [(usize, usize)],
    step: usize,
    inputs: &'a [T],
}

impl<'a> Source<'a> {
    fn new<T: Wide>(geometry: &'a Geometry, x: &Tensor) -> Result<Self> {
        let (pixels, lens, window) = (rublas::arrays::lifted(&x.moved(1, 4), 0)?, spatial(x), geometry.windows[2]);
        let x = dense(&pixels.broadcast_to(&[&pixels.shape()[..5], &[geometry.features]].concat())?, T::DTYPE)?;
        let until = |gap: isize| (gap.max(0) as usize).div_ceil(window.stride).min(window.outputs);
        let inside = until(window.before)..until(lens[2] as isize - window.input(0, window.taps - 1));
        Ok(Self { geometry, x, lens, width: geometry.groups * geometry.features, inside })
    }

    fn tile_pixels(&self) -> usize {
        (TILE_ELEMENTS / self.width).max(TILE_PIXELS)
    }

    #[inline(always)]
    fn for_each_run<T: Wide>(&self, pixels: Range<usize>, mut visit: impl FnMut(Run<T>)) {
        // SAFETY: the copy is contiguous, and nothing writes it.
        let inputs = unsafe { slice::from_raw_parts(self.x.address() as *const T, self.x.size()) };
        let ([depths, heights, widths], [depth, height, width]) = (self.geometry.windows, self.lens);
        let (mut lines, mut taps, step) = (Vec::new(), Vec::new(), widths.stride.wrapping_mul(self.width));
        for line in pixels.start / widths.outputs..pixels.end.div_ceil(widths.outputs) {
            let (plane, first) = (line / heights.outputs, line * widths.outputs);
            lines.clear();
            for i in 0..depths.taps {
                let Some(z) = depths.input_within(depth, plane % depths.outputs, i) else { continue };
                lines.extend((0..heights.taps).filter_map(|j| {
                    let y = heights.input_within(height, line % heights.outputs, j)?;
                    Some((i * heights.taps + j, (plane / depths.outputs * depth + z) * height + y))
                }));
            }
            let (mut next, last) = (pixels.start.saturating_sub(first), widths.outputs.min(pixels.end - first));
            while next < last {
                let end = if self.inside.contains(&next) { self.inside.end.min(last) } else { next + 1 };
                taps.clear();
                for (k, x) in (0..widths.taps).filter_map(|k| Some((k, widths.input_within(width, next, k)?))) {
                    taps.extend(lines.iter().map(|&(tap, at)| (tap * widths.taps + k, (at * width + x) * self.width)));
                }
                visit(Run { rows: first + next - pixels.start..first + end - pixels.start, taps: &taps, step, inputs });
                next = end;
            }
        }
    }
}

impl<T: Wide> Run<'_, T> {
    /// Sets its rows of `sums`, `P` at a time. It has that many, and `weights` has a row for each tap.
    #[inline(always)]
    unsafe fn sum<const P: usize, const N: usize>(
        &self,
        fused: MultiplyAdd,
        sums: &mut [T],
        weights: &[T],
        width: usize,
    ) {
        for pixel in overlapping(self.rows.len(), P) {
            for feature in overlapping(width, N) {
                let mut own = [[T::zero(); N]; P];
                // The last tap is the first to meet an input.
                let newest = self.taps.last().map_or(self.inputs, |&(_, at)| &self.inputs[at..]).as_ptr();
                for ahead in pixel + ABREAST..pixel + ABREAST + P {
                    prefetch(newest.wrapping_add(ahead.wrapping_mul(self.step)).wrapping_add(feature));
                }
                for &(tap, at) in self.taps {
                    // SAFETY: by the contract, and the run's windows have these inputs.
                    unsafe {
                        let weights = lanes(weights, tap * width + feature);
                        for (i, own) in own.iter_mut().enumerate() {
                            let inputs = lanes(self.inputs, at + (pixel + i) * self.step + feature);
                            add_products(fused, own, [weights, inputs]);
                        }
                    }
                }
                for (i, own) in own.iter().enumerate() {
                    sums[(self.rows.start + pixel + i) * width + feature..][..N].copy_from_slice(own);
                }
            }
        }
    }

    /// The sum of a tap's inputs times the slopes, which have the tile's rows. Both have these features.
    #[inline(always)]
    unsafe fn weigh<const N: usize>(
        &self,
        fused: MultiplyAdd,
        at: usize,
        slopes: &[T],
        width: usize,
        total: &mut [T; N],
    ) {
        let (mut own, whole) = ([[T::zero(); N]; ABREAST], self.rows.len() / ABREAST * ABREAST);
        // SAFETY: by the contract.
        let pair = |pixel: usize| unsafe {
            [lanes(slopes, (self.rows.start + pixel) * width), lanes(self.inputs, at + pixel * self.step)]
        };
        for pixel in (0..whole).step_by(ABREAST) {
            for (i, own) in own.iter_mut().enumerate() {
                add_products(fused, own, pair(pixel + i));
            }
        }
        for pixel in whole..self.rows.len() {
            add_products(fused, &mut own[0], pair(pixel));
        }
        for lane in 0..N {
            total[lane] = own.iter().fold(total[lane], |sum, own| sum + own[lane]);
        }
    }
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    fn run<T: Wide, const N: usize>(source: &Source, weights: &[T], results: &Results<T>) -> Result<()> {
        let (width, height, pixels) =
            (source.width, source.tile_pixels(), source.x.shape()[0] * source.geometry.pixels());
        try_parallel_for(pixels.div_ceil(height), |task| {
            // SAFETY: the weights are the geometry's, and only this task has these results.
            with_buffers([height * width], |[sums]| unsafe {
                vectorized_with(
                    #[inline(always)]
                    |fused| {
                        source.for_each_run(
                            piece(task, height, pixels),
                            #[inline(always)]
                            |run| match run.rows.len() {
                                ABREAST.. => run.sum::<ABREAST, N>(fused, sums, weights, width),
                                _ => run.sum::<1, N>(fused, sums, weights, width),
                            },
                        );
                    },
                );
                results.store(sums, width, piece(task, height, pixels), 0..width);
                Ok(())
            })
        })
    }
    let (geometry, weights) = (problem.geometry(), problem.weight.transpose(&[3, 4, 5, 2, 0, 1])?.to_vec::<T>()?);
    let source = Source::new::<T>(&geometry, problem.x)?;
    in_lanes!(T, source.width, run(&source, &weights, results))
}

pub(super) fn weight_gradient<T: Wide>(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    fn run<T: Wide, const N: usize>(source: &Source, gradient: &Pixels, pixels: usize, totals: &Tensor) -> Result<()> {
        let (width, height, [parts, count]) =
            (source.width, source.tile_pixels(), [0, 1].map(|axis| totals.shape()[axis]));
        let groups = width.div_ceil(N);
        try_parallel_for(parts, |part| {
            // SAFETY: only this task has this part's totals, and the buffer has room for a tile.
            with_buffers::<T, 2>([height * width, source.geometry.taps() * groups * N], |[slopes, sums]| unsafe {
                let totals = slice::from_raw_parts_mut((totals.address() as *mut T).add(part * count), count);
                let sums = sums.as_chunks_mut::<N>().0;
                sums.fill([T::zero(); N]);
                for rows in pieces(piece(part, pixels.div_ceil(parts), pixels), height) {
                    gradient.load(as_rows(slopes, width), rows.clone(), 0..width);
                    vectorized_with(
                        #[inline(always)]
                        |fused| {
                            source.for_each_run(
                                rows,
                                #[inline(always)]
                                |run| {
                                    for (group, first) in overlapping(width, N).enumerate() {
                                        for &(tap, at) in run.taps {
                                            let total = &mut sums[tap * groups + group];
                                            run.weigh(fused, at + first, &slopes[first..], width, total);
                                        }
                                    }
                                },
                            );
                        },
                    );
                }
                for (totals, sums) in totals.chunks_mut(width).zip(sums.chunks(groups)) {
                    overlapping(width, N)
                        .zip(sums)
                        .for_each(|(first, sums)| totals[first..][..N].copy_from_slice(sums));
                }
                Ok(())
            })
        })
    }
    let (source, pixels) = (Source::new::<T>(geometry, x)?, x.shape()[0] * geometry.pixels());
    let (parts, count) = (pixels.div_ceil(source.tile_pixels()).min(MOST_PARTS), source.width * geometry.taps());
    let totals = Tensor::empty(&[parts, count], T::DTYPE, x.device())?;
    in_lanes!(T, source.width, run(&source, &Pixels::of(gradient), pixels, &totals))?;
    geometry
        .weight_from(&shaped(&Reduce::new(Reduction::Sum, &totals).axes(&[0]).run()?, &[count])?, [3, 4, 5, 2, 0, 1])
}

//! Convolutions whose groups have one channel. A vector's lanes are neighbouring features.

use std::{ops::Range, slice};

use ruda_core::{DType, Element, Result, bf16, overlapping, piece, pieces};
use ruda_cpu::{MultiplyAdd, simd::prefetch, try_parallel_for, vectorized_with};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

use super::{Pixels, Results, runs};
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
        lanes::update,
    },
    images::{dense, spatial},
};

/// The results in a tile, and the fewest pixels that it has.
const TILE_ELEMENTS: usize = 1 << 13;
const TILE_PIXELS: usize = 32;
const MOST_PARTS: usize = 32;
/// The pixels whose sums are in registers together.
const ABREAST: usize = 4;
const JOINED_LANES: usize = 16;

/// Calls a function that is generic over the source's elements and the lanes: as many as fill a cache line, or as there
/// are features for.
macro_rules! in_lanes {
    ($T:ty, $source:expr, $function:ident($($argument:expr),*)) => {
        match $source.width {
            16.. if size_of::<$T>() == 4 => match $source.x.dtype() {
                DType::BF16 => $function::<$T, bf16, 16>($($argument),*),
                _ => $function::<$T, $T, 16>($($argument),*),
            },
            8.. => $function::<$T, $T, 8>($($argument),*),
            4.. => $function::<$T, $T, 4>($($argument),*),
            _ => $function::<$T, $T, 1>($($argument),*),
        }
    };
}

/// # Safety
/// The values have so many from `first` on.
#[inline(always)]
pub(super) unsafe fn lanes<S: Element, T: Wide, const N: usize>(values: &[S], first: usize) -> [T; N] {
    debug_assert!(first + N <= values.len());
    let mut lanes = [T::zero(); N];
    for (lane, own) in lanes.iter_mut().enumerate() {
        // SAFETY: by the contract.
        *own = unsafe { values.get_unchecked(first + lane) }.to_scalar().to();
    }
    lanes
}

#[inline(always)]
pub(super) fn add_products<T: Wide, const N: usize>(fused: MultiplyAdd, sums: &mut [T; N], [a, b]: [[T; N]; 2]) {
    for lane in 0..N {
        sums[lane] = fused.of(a[lane], b[lane], sums[lane]);
    }
}

/// Channels-last images, with each channel repeated for each of its features.
pub(super) struct Source<'a> {
    geometry: &'a Geometry,
    pub(super) x: Tensor,
    pub(super) lens: [usize; 3],
    pub(super) width: usize,
}

/// Neighbouring results of a line, whose windows meet the images with the same taps.
struct Run<'a, S> {
    /// Among those of the tile.
    rows: Range<usize>,
    /// Each tap, and where its input for the first result starts. Those for the others follow, `step` apart.
    taps: &'a [(usize, usize)],
    /// The starts of those inputs that no earlier result has met.
    newest: &'a [usize],
    step: usize,
    inputs: &'a [S],
}

/// A row for each tap, with the features repeated for each of the pixels that are joined.
struct Weights<T> {
    values: Vec<T>,
    joined: usize,
}

impl<T: Wide> Weights<T> {
    /// Few features would leave lanes idle, so the fewest pixels are joined that waste at most an eighth of them.
    fn new(problem: &Correlation, width: usize) -> Result<Self> {
        let fills = |lanes: usize| lanes >= JOINED_LANES && 7 * lanes.next_multiple_of(JOINED_LANES) <= 8 * lanes;
        let most = if problem.windows[2].stride == 1 && width < 4 * JOINED_LANES { JOINED_LANES } else { 1 };
        let joined = (1..=most).find(|joined| fills(joined * width)).unwrap_or(1);
        Ok(Self { values: by_tap(problem, joined)?, joined })
    }
}

/// A row for each tap, which has the features' weights so many times.
pub(super) fn by_tap<T: Wide>(problem: &Correlation, repeats: usize) -> Result<Vec<T>> {
    let turned = problem.weight.transpose(&[3, 4, 5, 2, 0, 1])?;
    turned.broadcast_to(&[&turned.shape()[..3], &[repeats], &turned.shape()[4..]].concat())?.to_vec()
}

impl<'a> Source<'a> {
    pub(super) fn new<T: Wide>(geometry: &'a Geometry, x: &Tensor) -> Result<Self> {
        let (pixels, width) = (rublas::arrays::lifted(&x.moved(1, 4), 0)?, geometry.groups * geometry.features);
        // bfloat16 is widened by a shift, which costs less than a copy does.
        let dtype =
            if x.dtype() == DType::BF16 && T::DTYPE == DType::F32 && width >= 16 { DType::BF16 } else { T::DTYPE };
        let repeated = pixels.broadcast_to(&[&pixels.shape()[..5], &[geometry.features]].concat())?;
        Ok(Self { geometry, x: dense(&repeated, dtype)?, lens: spatial(x), width })
    }

    fn tile_pixels(&self) -> usize {
        (TILE_ELEMENTS / self.width).max(TILE_PIXELS)
    }

    /// # Safety
    /// The images hold `S`.
    #[inline(always)]
    pub(super) unsafe fn inputs<S>(&self) -> &[S] {
        // SAFETY: by the contract; the copy is contiguous, and nothing writes it.
        unsafe { slice::from_raw_parts(self.x.address() as *const S, self.x.size()) }
    }

    /// # Safety
    /// The images hold `S`.
    #[inline(always)]
    unsafe fn for_each_run<S>(&self, pixels: Range<usize>, mut visit: impl FnMut(Run<S>)) {
        // SAFETY: by the contract.
        let inputs = unsafe { self.inputs() };
        let ([depths, heights, widths], [depth, height, width]) = (self.geometry.windows, self.lens);
        let (mut lines, mut taps, mut newest) = (Vec::new(), Vec::new(), Vec::new());
        for ([image, plane, line, first], rows) in runs(self.geometry, width, pixels) {
            if first == 0 || rows.start == 0 {
                lines.clear();
                for (i, z) in (0..depths.taps).filter_map(|i| Some((i, depths.input_within(depth, plane, i)?))) {
                    lines.extend((0..heights.taps).filter_map(|j| {
                        Some((
                            i * heights.taps + j,
                            (image * depth + z) * height + heights.input_within(height, line, j)?,
                        ))
                    }));
                }
            }
            taps.clear();
            for (k, x) in (0..widths.taps).filter_map(|k| Some((k, widths.input_within(width, first, k)?))) {
                taps.extend(lines.iter().map(|&(tap, at)| (tap * widths.taps + k, (at * width + x) * self.width)));
            }
            newest.clear();
            for column in taps.rchunks(lines.len().max(1)).take(widths.stride) {
                newest.extend(column.iter().rev().take(heights.stride).map(|&(_, at)| at));
            }
            visit(Run { rows, taps: &taps, newest: &newest, step: widths.stride.wrapping_mul(self.width), inputs });
        }
    }
}

impl<S: Element> Run<'_, S> {
    /// Asks for what the next results will be the first to meet.
    #[inline(always)]
    fn ask_ahead<const P: usize>(&self, pixel: usize, feature: usize) {
        for &at in self.newest {
            for ahead in pixel + ABREAST..pixel + ABREAST + P {
                prefetch(self.inputs.as_ptr().wrapping_add(at + feature).wrapping_add(ahead.wrapping_mul(self.step)));
            }
        }
    }

    /// Sets its rows of `sums`, `P` times `joined` at a time. It has that many, and `weights` has a row for each tap.
    /// So many neighbouring pixels make one row of lanes, which needs their inputs to be neighbours too.
    #[inline(always)]
    unsafe fn sum<T: Wide, const P: usize, const N: usize>(
        &self,
        fused: MultiplyAdd,
        sums: &mut [T],
        weights: &Weights<T>,
        [width, joined]: [usize; 2],
    ) {
        let (pitch, weights) = (weights.joined * width, &weights.values[..]);
        for pixel in overlapping(self.rows.len(), P * joined) {
            for feature in overlapping(joined * width, N) {
                let mut own = [[T::zero(); N]; P];
                self.ask_ahead::<P>(pixel, feature);
                for &(tap, at) in self.taps {
                    // SAFETY: by the contract, and the run's windows have these inputs.
                    unsafe {
                        let weights = lanes(weights, tap * pitch + feature);
                        for (i, own) in own.iter_mut().enumerate() {
                            let inputs = lanes(self.inputs, at + (pixel + i * joined) * self.step + feature);
                            add_products(fused, own, [weights, inputs]);
                        }
                    }
                }
                for (i, own) in own.iter().enumerate() {
                    sums[(self.rows.start + pixel + i * joined) * width + feature..][..N].copy_from_slice(own);
                }
            }
        }
    }

    /// Adds its inputs times the slopes, for `P` results from `pixel` on. It has those, and `slopes` has the tile's rows.
    /// Each group of lanes has a sum for each of the `taps`.
    #[inline(always)]
    unsafe fn weigh<T: Wide, const P: usize, const N: usize>(
        &self,
        fused: MultiplyAdd,
        pixel: usize,
        sums: &mut [[T; N]],
        slopes: &[T],
        [width, taps]: [usize; 2],
    ) {
        for (group, feature) in overlapping(width, N).enumerate() {
            let mut own = [[T::zero(); N]; P];
            self.ask_ahead::<P>(pixel, feature);
            // SAFETY: by the contract, and the run's windows have these inputs.
            unsafe {
                for (i, own) in own.iter_mut().enumerate() {
                    *own = lanes(slopes, (self.rows.start + pixel + i) * width + feature);
                }
                for &(tap, at) in self.taps {
                    let mut sum = sums[group * taps + tap];
                    for (i, &own) in own.iter().enumerate() {
                        add_products(
                            fused,
                            &mut sum,
                            [own, lanes(self.inputs, at + (pixel + i) * self.step + feature)],
                        );
                    }
                    sums[group * taps + tap] = sum;
                }
            }
        }
    }
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    fn run<T: Wide, S: Element, const N: usize>(
        source: &Source,
        weights: &Weights<T>,
        results: &Results<T>,
    ) -> Result<()> {
        let (width, height, pixels) =
            (source.width, source.tile_pixels(), source.x.shape()[0] * source.geometry.pixels());
        try_parallel_for(pixels.div_ceil(height), |task| {
            // SAFETY: `S` is the source's, the weights are the geometry's, and only this task has these results.
            with_buffers([height * width], |[sums]| unsafe {
                let sums = results.own_room(piece(task, height, pixels), 0..width).map_or(sums, |room| &mut *room);
                vectorized_with(
                    #[inline(always)]
                    |fused| {
                        source.for_each_run::<S>(
                            piece(task, height, pixels),
                            #[inline(always)]
                            |run| match run.rows.len() {
                                len if weights.joined > 1 && len >= ABREAST * weights.joined => {
                                    run.sum::<T, ABREAST, JOINED_LANES>(fused, sums, weights, [width, weights.joined])
                                }
                                ABREAST.. => run.sum::<T, ABREAST, N>(fused, sums, weights, [width, 1]),
                                _ => run.sum::<T, 1, N>(fused, sums, weights, [width, 1]),
                            },
                        );
                    },
                );
                results.store(sums, width, piece(task, height, pixels), 0..width);
                Ok(())
            })
        })
    }
    let geometry = problem.geometry();
    let source = Source::new::<T>(&geometry, problem.x)?;
    let weights = Weights::new(problem, source.width)?;
    in_lanes!(T, source, run(&source, &weights, results))
}

pub(super) fn weight_gradient<T: Wide>(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    fn run<T: Wide, S: Element, const N: usize>(
        source: &Source,
        gradient: &Pixels,
        pixels: usize,
        totals: &Tensor,
    ) -> Result<()> {
        let (width, height, [parts, count]) =
            (source.width, source.tile_pixels(), [0, 1].map(|axis| totals.shape()[axis]));
        let (taps, room) = (source.geometry.taps(), source.geometry.taps() * width.next_multiple_of(N));
        try_parallel_for(parts, |part| {
            // SAFETY: `S` is the source's, only this task has this part's totals, and the buffer has room for a tile.
            with_buffers::<T, 3>([height * width, room, room], |[slopes, of_tile, sums]| unsafe {
                sums.fill(T::zero());
                for rows in pieces(piece(part, pixels.div_ceil(parts), pixels), height) {
                    gradient.load(as_rows(slopes, width), rows.clone(), 0..width);
                    of_tile.fill(T::zero());
                    vectorized_with(
                        #[inline(always)]
                        |fused| {
                            let (own, sizes) = (of_tile.as_chunks_mut().0, [width, taps]);
                            source.for_each_run::<S>(
                                rows,
                                #[inline(always)]
                                |run| {
                                    let whole = run.rows.len() / ABREAST * ABREAST;
                                    for pixel in (0..whole).step_by(ABREAST) {
                                        run.weigh::<T, ABREAST, N>(fused, pixel, own, slopes, sizes);
                                    }
                                    for pixel in whole..run.rows.len() {
                                        run.weigh::<T, 1, N>(fused, pixel, own, slopes, sizes);
                                    }
                                },
                            );
                            update(sums, [of_tile], |sum, [term]| sum + term);
                        },
                    );
                }
                let totals = slice::from_raw_parts_mut((totals.address() as *mut T).add(part * count), count);
                for (first, sums) in overlapping(width, N).zip(sums.as_chunks::<N>().0.chunks(taps)) {
                    totals.chunks_mut(width).zip(sums).for_each(|(row, sum)| row[first..][..N].copy_from_slice(sum));
                }
                Ok(())
            })
        })
    }
    let (source, pixels) = (Source::new::<T>(geometry, x)?, x.shape()[0] * geometry.pixels());
    let (parts, count) = (pixels.div_ceil(source.tile_pixels()).min(MOST_PARTS), source.width * geometry.taps());
    let totals = Tensor::empty(&[parts, count], T::DTYPE, x.device())?;
    in_lanes!(T, source, run(&source, &Pixels::of(gradient), pixels, &totals))?;
    geometry
        .weight_from(&Reduce::new(Reduction::Sum, &totals).axes(&[0]).run()?.reshaped(&[count])?, [3, 4, 5, 2, 0, 1])
}

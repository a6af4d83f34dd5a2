//! Depthwise convolutions in which many windows meet the padding. A vector's lanes are neighbouring features.
//!
//! A slab is one vector's features of some lines, with zeros at their ends. It stays in the cache for all the taps, and
//! every result of a line meets it alike.

use std::ops::Range;

use rublas::Window;
use ruda_core::{DType, Element, Result, bf16, piece};
use ruda_cpu::{Isa, MultiplyAdd, simd::prefetch, try_parallel_ranges, vectorized_with};

use super::{
    Results,
    depthwise::{Source, add_products, by_tap, lanes},
    is_flat,
};
use crate::{
    conv::Correlation,
    cpu::{Wide, buffers::with_buffers, lanes::LANES},
};

/// The features and the pixels of a tile, at most. A longer line than that does not suit.
const TILE_FEATURES: usize = 8 * LANES;
const TILE_PIXELS: usize = 256;
const TASK_PRODUCTS: usize = 1 << 17;
/// The fewest and the most pixels whose sums are in registers together.
const ABREAST: [usize; 2] = [4, 8];

pub(super) fn suits(problem: &Correlation) -> bool {
    let (geometry, [_, heights, widths]) = (problem.geometry(), problem.windows);
    let is_plain = |window: Window| window.stride <= window.taps && (window.taps - 1) * window.dilation < TILE_PIXELS;
    let has_lanes = geometry.groups * geometry.features >= LANES;
    is_flat(problem) && has_lanes && is_plain(heights) && is_plain(widths) && widths.outputs <= TILE_PIXELS
}

/// Whether the windows are large enough, beside the lines, to repay the copy.
pub(super) fn pays(problem: &Correlation) -> bool {
    let (taps, stride) = (problem.geometry().taps(), problem.windows[2].stride);
    problem.x.shape()[4] <= (taps + taps / 4) / stride
}

/// A vector of features from each of some pixels, which are `width` apart. Lanes past the end of `values` are zero.
#[inline(always)]
fn gather<S: Element, T: Wide>(pixels: &mut [[T; LANES]], values: &[S], width: usize) {
    for (index, pixel) in pixels.iter_mut().enumerate() {
        let own = &values[index * width..];
        prefetch(own.as_ptr().wrapping_add(2 * LANES));
        if own.len() >= LANES {
            // SAFETY: as checked.
            *pixel = unsafe { lanes(own, 0) };
        } else {
            *pixel = [T::zero(); LANES];
            pixel.iter_mut().zip(own).for_each(|(lane, value)| *lane = value.to_scalar().to());
        }
    }
}

/// How a tile's lines lie in its slab.
struct Slab {
    windows: [Window; 2],
    /// The images' height and width.
    lens: [usize; 2],
    /// A line's results are made so many at a time, the last of which may be spare.
    abreast: usize,
    pitch: usize,
}

impl Slab {
    fn new(windows: [Window; 2], lens: [usize; 2], most_abreast: usize) -> Self {
        let Window { outputs, stride, taps, dilation, .. } = windows[1];
        let abreast = outputs.div_ceil(outputs.div_ceil(most_abreast)).max(ABREAST[0]);
        Self {
            windows,
            lens,
            abreast,
            pitch: (outputs.next_multiple_of(abreast) - 1) * stride + (taps - 1) * dilation + 1,
        }
    }

    /// The images' lines that some lines of results meet.
    fn lines(&self, rows: &Range<usize>) -> Range<usize> {
        let (heights, clamped) = (self.windows[0], |line: isize| line.clamp(0, self.lens[0] as isize) as usize);
        clamped(heights.input(rows.start, 0))..clamped(heights.input(rows.end - 1, heights.taps - 1) + 1)
    }

    /// Copies the lines that `inputs` start with. The padding is left as it is.
    #[inline(always)]
    fn fill<S: Element, T: Wide>(&self, slab: &mut [[T; LANES]], inputs: &[S], width: usize) {
        let (before, len) = (self.windows[1].before, self.lens[1]);
        let [start, end] = [before, before + len as isize].map(|end| end.clamp(0, self.pitch as isize) as usize);
        for (index, line) in slab.chunks_exact_mut(self.pitch).enumerate().filter(|_| start < end) {
            gather(&mut line[start..end], &inputs[(index * len + start.wrapping_add_signed(-before)) * width..], width);
        }
    }

    /// Sets one vector of each result's row of `sums`, which has room for the spare ones too.
    #[inline(always)]
    fn sum<T: Wide, const P: usize>(
        &self,
        fused: MultiplyAdd,
        sums: &mut [[T; LANES]],
        rows: Range<usize>,
        [slab, weights]: [&[[T; LANES]]; 2],
        vectors: usize,
    ) {
        let ([heights, widths], top) = (self.windows, self.lines(&rows).start);
        for (index, row) in rows.enumerate() {
            for first in (0..widths.outputs).step_by(P) {
                let mut own = [[T::zero(); LANES]; P];
                for (down, weights) in weights.chunks_exact(widths.taps).enumerate() {
                    let Some(line) = heights.input_within(self.lens[0], row, down) else { continue };
                    let mut inputs = slab[(line - top) * self.pitch..][..self.pitch][first * widths.stride..].as_ptr();
                    for &weight in weights {
                        for (pixel, own) in own.iter_mut().enumerate() {
                            // SAFETY: the pitch covers the windows of whole groups of results.
                            add_products(fused, own, [weight, unsafe { *inputs.add(pixel * widths.stride) }]);
                        }
                        inputs = inputs.wrapping_add(widths.dilation);
                    }
                }
                for (pixel, own) in own.iter().enumerate() {
                    sums[(index * widths.outputs + first + pixel) * vectors] = *own;
                }
            }
        }
    }
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let geometry = problem.geometry();
    let source = Source::new::<T>(&geometry, problem.x)?;
    match source.x.dtype() {
        DType::BF16 if size_of::<T>() == 4 => run::<T, bf16>(problem, &source, results),
        _ => run::<T, T>(problem, &source, results),
    }
}

/// The source holds `S`.
fn run<T: Wide, S: Element>(problem: &Correlation, source: &Source, results: &Results<T>) -> Result<()> {
    let ([_, heights, widths], [_, lines, len], width) = (problem.windows, source.lens, source.width);
    let has_registers = Isa::current()?.has_avx512() && size_of::<T>() == 4;
    let layout = Slab::new([heights, widths], [lines, len], ABREAST[usize::from(has_registers)]);
    let (weights, taps) = (by_tap::<T>(problem, 1)?, heights.taps * widths.taps);
    let (bands, across) = (heights.outputs.div_ceil(TILE_PIXELS / widths.outputs), width.div_ceil(TILE_FEATURES));
    let (height, features) = (heights.outputs.div_ceil(bands), width.div_ceil(across).next_multiple_of(LANES));
    let (bands, across) = (heights.outputs.div_ceil(height), width.div_ceil(features));
    let most_lines = lines.min((height - 1) * heights.stride + (heights.taps - 1) * heights.dilation + 1);
    let room = [most_lines * layout.pitch * LANES, taps * LANES, (height * widths.outputs + ABREAST[1]) * features];
    let fewest = TASK_PRODUCTS / (height * widths.outputs * features * taps);
    try_parallel_ranges(problem.x.shape()[0] * bands * across, fewest, |tiles| {
        with_buffers::<T, 3>(room, |[slab, own_weights, sums]| {
            slab.fill(T::zero());
            let [slab, own_weights] = [slab, own_weights].map(|values| values.as_chunks_mut::<LANES>().0);
            for tile in tiles {
                let (image, rows) = (tile / across / bands, piece(tile / across % bands, height, heights.outputs));
                let (own, met) = (piece(tile % across, features, width), layout.lines(&rows));
                let (slab, vectors) = (&mut slab[..met.len() * layout.pitch], own.len().div_ceil(LANES));
                // SAFETY: the source holds `S`.
                let inputs = &unsafe { source.inputs::<S>() }[(image * lines + met.start) * len * width..];
                for (vector, feature) in own.clone().step_by(LANES).enumerate() {
                    let (sums, rows) = (&mut sums.as_chunks_mut().0[vector..], rows.clone());
                    vectorized_with(
                        #[inline(always)]
                        |fused| {
                            layout.fill(slab, inputs.get(feature..).unwrap_or_default(), width);
                            gather(own_weights, &weights[feature..], width);
                            let operands = [&*slab, own_weights];
                            match layout.abreast {
                                4 => layout.sum::<T, 4>(fused, sums, rows, operands, vectors),
                                5 => layout.sum::<T, 5>(fused, sums, rows, operands, vectors),
                                6 => layout.sum::<T, 6>(fused, sums, rows, operands, vectors),
                                7 => layout.sum::<T, 7>(fused, sums, rows, operands, vectors),
                                _ => layout.sum::<T, 8>(fused, sums, rows, operands, vectors),
                            }
                        },
                    );
                }
                let first = (image * heights.outputs + rows.start) * widths.outputs;
                // SAFETY: only this task has these results.
                unsafe { results.store(sums, vectors * LANES, first..first + rows.len() * widths.outputs, own) };
            }
            Ok(())
        })
    })
}

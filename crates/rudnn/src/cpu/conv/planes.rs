//! Convolutions of channels-first images whose groups have few features. A vector's lanes are neighbouring pixels.
//!
//! A band of each plane is copied with its padding, and apart for each phase of the stride, so that each tap is one
//! offset for all the band's results.

use std::ops::Range;

use rublas::Window;
use ruda_core::{Result, piece};
use ruda_cpu::{MultiplyAdd, try_parallel_ranges, vectorized_with};
use ruda_tensor::{Tensor, cpu::Block};

use super::{Results, is_flat, taps};
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
    },
};

const BAND_ELEMENTS: usize = 1 << 12;
/// The results whose sums are in registers together.
const RUN: usize = 48;
/// A line with fewer products than this costs more to copy than whole images do to transpose.
const LEAST_LINE_PRODUCTS: usize = 180;
const MOST_CHANNELS: usize = 32;

/// The steps of a phase that lie between a window's first tap and its last.
fn reach(window: Window) -> usize {
    (window.taps - 1) * window.dilation / window.stride
}

pub(super) fn suits(problem: &Correlation) -> bool {
    let (geometry, [_, heights, widths]) = (problem.geometry(), problem.windows);
    let is_plain = |window: Window| window.stride <= window.taps.min(2) && reach(window) < window.outputs;
    let is_simple = is_flat(problem) && problem.residual.is_none();
    let has_lines = problem.x.strides()[4] == 1 && widths.outputs * geometry.taps() >= LEAST_LINE_PRODUCTS;
    is_simple && has_lines && is_plain(heights) && is_plain(widths) && geometry.channels <= MOST_CHANNELS
}

fn plane(images: &Tensor, image: usize, channel: usize) -> Block {
    let strides = images.strides();
    Block { start: images.address() as _, dtype: images.dtype(), strides: [strides[3], strides[4]] }
        .offset(image as isize * strides[0] + channel as isize * strides[1])
}

/// What some results' windows span of one phase: its first input, and the steps of the band that are not padding.
fn span(window: Window, len: usize, outputs: Range<usize>, phase: usize) -> (isize, Range<usize>) {
    let corner = window.input(outputs.start, 0) + phase as isize;
    let steps_before =
        |input: isize| ((input - corner).max(0) as usize).div_ceil(window.stride).min(outputs.len() + reach(window));
    (corner + (steps_before(0) * window.stride) as isize, steps_before(0)..steps_before(len as isize))
}

#[inline(always)]
fn sum<T: Wide>(fused: MultiplyAdd, results: &mut [T], padded: &[T], offsets: &[usize], weights: &[T]) {
    for (run, results) in results.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let mut sums = [T::zero(); RUN];
        for (&offset, &weight) in offsets.iter().zip(weights) {
            let inputs = &padded[run * RUN + offset..][..RUN];
            for lane in 0..RUN {
                sums[lane] = fused.of(inputs[lane], weight, sums[lane]);
            }
        }
        *results = sums;
    }
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let geometry @ Geometry { groups, features, channels, windows: [_, heights, widths] } = problem.geometry();
    let (x, out, weights) = (problem.x, results.pixels.images, problem.weight.to_vec::<T>()?);
    let (pitch, phases) = (widths.outputs + reach(widths), heights.stride * widths.stride);
    let height = (BAND_ELEMENTS / (pitch * phases * channels)).max(2 * reach(heights)).clamp(1, heights.outputs);
    let (bands, room) = (heights.outputs.div_ceil(height), (height * pitch).next_multiple_of(RUN));
    let band_len = room + reach(heights) * pitch + reach(widths);
    let offset = |channel: usize, [_, down, along]: [usize; 3]| {
        let (down, along) = (down * heights.dilation, along * widths.dilation);
        let phase = down % heights.stride * widths.stride + along % widths.stride;
        (channel * phases + phase) * band_len + down / heights.stride * pitch + along / widths.stride
    };
    let offsets = Vec::from_iter((0..channels).flat_map(|own| taps(&geometry).map(move |tap| offset(own, tap))));
    try_parallel_ranges(out.shape()[0] * groups * bands, 2 * BAND_ELEMENTS / (room * channels * features), |own| {
        with_buffers::<T, 2>([room, channels * phases * band_len], |[sums, padded]| {
            for tile in own {
                let (image, group) = (tile / bands / groups, tile / bands % groups);
                let rows = piece(tile % bands, height, heights.outputs);
                padded.fill(T::zero());
                for (index, band) in padded.chunks_exact_mut(band_len).enumerate() {
                    let (top, lines) = span(heights, x.shape()[3], rows.clone(), index % phases / widths.stride);
                    let (left, columns) = span(widths, x.shape()[4], 0..widths.outputs, index % widths.stride);
                    if lines.is_empty() || columns.is_empty() {
                        continue;
                    }
                    let whole = plane(x, image, group * channels + index / phases);
                    let strides = [whole.strides[0] * heights.stride as isize, widths.stride as isize];
                    let source = Block { strides, ..whole.offset(top * whole.strides[0] + left) };
                    let target = as_rows(&mut band[lines.start * pitch + columns.start..], pitch);
                    // SAFETY: the spans are within the plane, and within the band.
                    unsafe { target.assign(source, [lines.len(), columns.len()]) };
                }
                let sums = &mut sums[..(rows.len() * pitch).next_multiple_of(RUN)];
                for feature in group * features..(group + 1) * features {
                    vectorized_with(
                        #[inline(always)]
                        |fused| {
                            sum(fused, sums, padded, &offsets, &weights[feature * offsets.len()..]);
                            let bias = results.bias[feature];
                            results.activate(sums, [], |sum, []| sum + bias);
                        },
                    );
                    let target = plane(out, image, feature);
                    let target = target.offset(rows.start as isize * target.strides[0]);
                    // SAFETY: only this task has this band.
                    unsafe { target.assign(as_rows(sums, pitch), [rows.len(), widths.outputs]) };
                }
            }
            Ok(())
        })
    })
}

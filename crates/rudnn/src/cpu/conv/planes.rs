//! Depthwise convolutions of channels-first images, with strides of one. A vector's lanes are neighbouring pixels.
//!
//! A band of a plane is copied with its padding, so that each tap is one offset for all the band's results.

use std::ops::Range;

use rublas::Window;
use ruda_core::{Result, piece};
use ruda_cpu::{MultiplyAdd, try_parallel_ranges, vectorized_with};
use ruda_tensor::{Tensor, cpu::Block};

use super::{Results, taps};
use crate::{
    conv::Correlation,
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
    },
};

const BAND_ELEMENTS: usize = 1 << 12;
/// The results whose sums are in registers together.
const RUN: usize = 48;
/// Shorter lines cost more to copy than whole images do to transpose.
const SHORTEST_LINE: usize = 20;

/// From a window's first tap to its last.
fn reach(window: Window) -> usize {
    (window.taps - 1) * window.dilation
}

/// For a depthwise problem.
pub(super) fn suits(problem: &Correlation, out: &Tensor) -> bool {
    let [depths, heights, widths] = problem.windows;
    let is_plain = |window: Window| window.stride == 1 && reach(window) < window.outputs;
    let is_flat = depths == Window::identity(1) && problem.residual.is_none();
    let has_lines = [problem.x, out].iter().all(|images| images.strides()[4] == 1) && widths.outputs >= SHORTEST_LINE;
    is_flat && has_lines && is_plain(heights) && is_plain(widths)
}

fn plane(images: &Tensor, image: usize, channel: usize) -> Block {
    let strides = images.strides();
    Block { start: images.address() as _, dtype: images.dtype(), strides: [strides[3], strides[4]] }
        .offset(image as isize * strides[0] + channel as isize * strides[1])
}

/// The inputs that some results' windows span, and the padding before them.
fn span(window: Window, len: usize, outputs: Range<usize>) -> (Range<usize>, usize) {
    let [first, end] = [window.input(outputs.start, 0), window.input(outputs.end, window.taps - 1)];
    (first.clamp(0, len as isize) as usize..end.clamp(0, len as isize) as usize, (-first).max(0) as usize)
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
    let (geometry, x, out, [_, heights, widths]) =
        (problem.geometry(), problem.x, results.pixels.images, problem.windows);
    let (weights, pitch, features) = (problem.weight.to_vec::<T>()?, widths.outputs + reach(widths), out.shape()[1]);
    let offsets = Vec::from_iter(taps(&geometry).map(|[_, y, x]| y * heights.dilation * pitch + x * widths.dilation));
    let height = (BAND_ELEMENTS / pitch).max(2 * reach(heights)).clamp(1, heights.outputs);
    let (bands, room) = (heights.outputs.div_ceil(height), (height * pitch).next_multiple_of(RUN));
    let (columns, left) = span(widths, x.shape()[4], 0..widths.outputs);
    try_parallel_ranges(out.shape()[0] * features * bands, 2 * BAND_ELEMENTS / room, |own| {
        with_buffers::<T, 2>([room, room + offsets[offsets.len() - 1]], |[sums, padded]| {
            for tile in own {
                let (image, feature) = (tile / bands / features, tile / bands % features);
                let rows = piece(tile % bands, height, heights.outputs);
                let (lines, above) = span(heights, x.shape()[3], rows.clone());
                padded.fill(T::zero());
                if !lines.is_empty() && !columns.is_empty() {
                    let source = plane(x, image, feature / geometry.features);
                    let source = source.offset(lines.start as isize * source.strides[0] + columns.start as isize);
                    let target = as_rows(&mut padded[above * pitch + left..], pitch);
                    // SAFETY: the spans are within the plane, and within what the band's windows reach.
                    unsafe { target.assign(source, [lines.len(), columns.len()]) };
                }
                let sums = &mut sums[..(rows.len() * pitch).next_multiple_of(RUN)];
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
            Ok(())
        })
    })
}

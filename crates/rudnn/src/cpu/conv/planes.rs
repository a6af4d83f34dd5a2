//! Convolutions whose groups have few channels or few features. A vector's lanes are neighbouring pixels.
//!
//! A band of each plane is copied with its padding, and apart for each phase of the stride, so that each tap is one
//! offset for all the band's results.

use std::{iter, ops::Range};

use rublas::Window;
use ruda_core::{DType, Result, piece};
use ruda_cpu::{Isa, try_parallel_ranges, vectorized, vectorized_with};
use ruda_tensor::{Tensor, cpu::Block};

use super::{Results, is_flat, may_widen, taps};
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
    },
};

const BAND_ELEMENTS: usize = 1 << 12;
const BAND_PRODUCTS: usize = 1 << 20;
/// The most results of one feature whose sums are in registers together.
const RUN: usize = 48;
/// A line with fewer products than this costs more to copy than whole images do to transpose.
const LEAST_LINE_PRODUCTS: usize = 180;
const MOST_CHANNELS: usize = 32;
/// With more features in a group, a product pays for gathering its windows, unless there are few planes to copy.
const FEW_FEATURES: usize = 12;
const FEW_PLANES: usize = 16;
/// With more teams of features, channels-last results take too long to turn.
const TURNED_TEAMS: usize = 3;
/// With fewer results in a line, much of the work is on the padding.
pub(super) const LONG_LINE: usize = 20;
/// A band is whole lines, so longer or fewer ones would outgrow the cache or leave threads idle.
const LONGEST_LINE: usize = 1024;
const FEWEST_LINES: usize = 32;

/// The steps of a phase that lie between a window's first tap and its last.
fn reach(window: Window) -> usize {
    (window.taps - 1) * window.dilation / window.stride
}

pub(super) fn suits(problem: &Correlation) -> bool {
    let (geometry, [_, heights, widths]) = (problem.geometry(), problem.windows);
    let is_plain = |window: Window| window.stride <= window.taps.min(2) && reach(window) < window.outputs;
    let is_simple = is_flat(problem) && problem.residual.is_none();
    let has_lines = widths.outputs * geometry.taps() >= LEAST_LINE_PRODUCTS;
    is_simple && has_lines && is_plain(heights) && is_plain(widths) && geometry.channels <= MOST_CHANNELS
}

/// Whether planes beat products, where they suit.
pub(super) fn pays(problem: &Correlation) -> bool {
    let Geometry { groups, features, channels, windows: [_, heights, widths] } = problem.geometry();
    let (dtype, phases) = (problem.x.dtype(), heights.stride * widths.stride);
    let largest_team = 1 << (if dtype == DType::F64 { kernels::<f64>().len() } else { kernels::<f32>().len() } - 1);
    let has_bands = widths.outputs <= LONGEST_LINE && problem.x.shape()[0] * heights.outputs >= FEWEST_LINES;
    let (has_teams, is_shallow) = (largest_team > 1 && has_bands, channels * phases <= FEW_PLANES);
    let rivals_products = has_teams && is_shallow && may_widen(problem) && widths.outputs >= LONG_LINE;
    let can_turn = has_teams && groups == 1 && features <= TURNED_TEAMS * largest_team && (is_shallow || phases == 1);
    (features <= FEW_FEATURES || rivals_products) && (problem.x.strides()[4] == 1 || can_turn)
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

type Kernel<T> = fn(&mut [T], &[T], &[usize], &[T]);

/// For teams of 1, 2, 4 and 8 features, as far as the registers hold their sums.
fn kernels<T: Wide>() -> &'static [Kernel<T>] {
    let is_single = T::DTYPE == DType::F32;
    match Isa::current() {
        Ok(isa) if isa.has_avx512() => {
            let all: &[Kernel<T>] = &[sum::<T, 1, RUN>, sum::<T, 2, RUN>, sum::<T, 4, RUN>, sum::<T, 8, RUN>];
            if is_single { all } else { &all[..3] }
        }
        Ok(isa) if isa.has_avx2() && is_single => {
            &[sum::<T, 1, RUN>, sum::<T, 2, { RUN / 2 }>, sum::<T, 4, { RUN / 3 }>]
        }
        _ => &[sum::<T, 1, RUN>],
    }
}

/// Cuts features into powers of two.
fn teams(mut features: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    iter::from_fn(move || {
        let (first, len) = (features.start, 1 << features.len().min(most).checked_ilog2()?);
        features.start += len;
        Some(first..first + len)
    })
}

/// Sets a band for each of `N` features, whose weights follow one another.
fn sum<T: Wide, const N: usize, const LANES: usize>(results: &mut [T], padded: &[T], offsets: &[usize], weights: &[T]) {
    let (results, weights) = (results.as_chunks_mut::<LANES>().0, &weights[..N * offsets.len()]);
    let runs = results.len() / N;
    vectorized_with(
        #[inline(always)]
        move |fused| {
            for run in 0..runs {
                let mut sums = [[T::zero(); LANES]; N];
                for (term, &offset) in offsets.iter().enumerate() {
                    let inputs: [T; LANES] =
                        *padded[run * LANES + offset..].first_chunk().expect("a band has its padding");
                    // The sums stay in registers only if this is unrolled, which the compiler would not do.
                    macro_rules! each {
                        ($($feature:literal)*) => {$(
                            if $feature < N {
                                // SAFETY: each of the `N` features has a weight for each offset.
                                let weight = unsafe { *weights.get_unchecked($feature * offsets.len() + term) };
                                for lane in 0..LANES {
                                    sums[$feature][lane] = fused.of(inputs[lane], weight, sums[$feature][lane]);
                                }
                            }
                        )*};
                    }
                    each!(0 1 2 3 4 5 6 7);
                }
                for feature in 0..N {
                    results[feature * runs + run] = sums[feature];
                }
            }
        },
    );
}

/// Copies planes that are `gaps` apart, in the order that the target lies in.
///
/// # Safety
/// As for [`Block::assign`], for each plane.
unsafe fn assign_planes(blocks: [Block; 2], gaps: [isize; 2], [planes, lines, columns]: [usize; 3]) {
    let is_by_pixel = blocks[0].strides[1] != 1 && planes > 1;
    let (count, rows) = if is_by_pixel { (lines, planes) } else { (planes, lines) };
    for index in 0..count as isize {
        let [target, source] = [0, 1].map(|side| match (blocks[side], gaps[side]) {
            (block, gap) if is_by_pixel => {
                Block { strides: [gap, block.strides[1]], ..block.offset(index * block.strides[0]) }
            }
            (block, gap) => block.offset(index * gap),
        });
        // SAFETY: by the contract.
        unsafe { target.assign(source, [rows, columns]) };
    }
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let geometry @ Geometry { groups, features, channels, windows: [_, heights, widths] } = problem.geometry();
    let (x, out, weights) = (problem.x, results.pixels.images, problem.weight.to_vec::<T>()?);
    let (kernels, products) = (kernels::<T>(), features * channels * geometry.taps());
    let together = features.min(1 << (kernels.len() - 1));
    let (pitch, phases) = (widths.outputs + reach(widths), heights.stride * widths.stride);
    let pixels = (BAND_ELEMENTS / (phases * channels)).min(BAND_PRODUCTS / products);
    let height = (pixels / pitch).max(2 * reach(heights)).clamp(1, heights.outputs);
    let (bands, room) = (heights.outputs.div_ceil(height), (height * pitch).next_multiple_of(RUN));
    let band_len = room + reach(heights) * pitch + reach(widths);
    let offset = |channel: usize, [_, down, along]: [usize; 3]| {
        let (down, along) = (down * heights.dilation, along * widths.dilation);
        let phase = down % heights.stride * widths.stride + along % widths.stride;
        (channel * phases + phase) * band_len + down / heights.stride * pitch + along / widths.stride
    };
    let offsets = Vec::from_iter((0..channels).flat_map(|own| taps(&geometry).map(move |tap| offset(own, tap))));
    try_parallel_ranges(out.shape()[0] * groups * bands, 2 * BAND_ELEMENTS / (room * channels * features), |own| {
        with_buffers::<T, 2>([together * room, channels * phases * band_len], |[sums, padded]| {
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
                    let [down, along] = whole.strides;
                    let strides = [down * heights.stride as isize, along * widths.stride as isize];
                    let source = Block { strides, ..whole.offset(top * down + left * along) };
                    let target = as_rows(&mut band[lines.start * pitch + columns.start..], pitch);
                    // SAFETY: the spans are within the plane, and within the band.
                    unsafe { target.assign(source, [lines.len(), columns.len()]) };
                }
                let len = (rows.len() * pitch).next_multiple_of(RUN);
                for team in teams(group * features..(group + 1) * features, together) {
                    let (sum, sums) = (kernels[team.len().ilog2() as usize], &mut sums[..team.len() * len]);
                    sum(sums, padded, &offsets, &weights[team.start * offsets.len()..]);
                    vectorized(
                        #[inline(always)]
                        || {
                            for (sums, &bias) in sums.chunks_exact_mut(len).zip(&results.bias[team.start..]) {
                                results.activate(sums, [], |sum, []| sum + bias);
                            }
                        },
                    );
                    let target = plane(out, image, team.start);
                    let target = target.offset(rows.start as isize * target.strides[0]);
                    let (source, lens) = (as_rows(sums, pitch), [team.len(), rows.len(), widths.outputs]);
                    // SAFETY: only this task has this band.
                    unsafe { assign_planes([target, source], [out.strides()[1], len as isize], lens) };
                }
            }
            Ok(())
        })
    })
}

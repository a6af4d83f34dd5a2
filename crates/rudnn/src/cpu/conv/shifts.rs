//! Convolutions with many channels and few features, whose windows would cost more to gather than to multiply.
//!
//! One product gives each pixel's term for every feature and tap. A result is then the sum of its window's terms.

use std::slice;

use rublas::{Gemm, Window};
use ruda_core::{Result, piece, pieces};
use ruda_cpu::{try_parallel_ranges, vectorized};
use ruda_tensor::Tensor;

use super::{Results, is_flat};
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
        lanes::update,
    },
    images::spatial,
};

/// Images are taken a few at a time, so that about so many terms stay in the cache.
const BATCH_TERMS: usize = 1 << 20;
const BAND_TERMS: usize = 1 << 14;
const FEWEST_CHANNELS: usize = 16;
const MOST_FEATURES: usize = 16;
/// A line of terms with fewer products than this costs more to add than to make.
const LEAST_LINE_PRODUCTS: usize = 384;

/// Most terms must be used, and they must not be much larger than the images.
pub(super) fn suits(problem: &Correlation) -> bool {
    let (geometry, [_, height, width]) = (problem.geometry(), spatial(problem.x));
    let Geometry { features, channels, windows: [_, heights, widths], .. } = geometry;
    let is_plain = is_flat(problem) && heights.stride == 1 && widths.stride == 1;
    let is_narrow = features <= MOST_FEATURES && channels > features * (geometry.taps() / 3).max(4);
    let has_lines = width >= 4 && channels >= FEWEST_CHANNELS.max(LEAST_LINE_PRODUCTS / width);
    is_plain && is_narrow && has_lines && geometry.taps() > 1 && geometry.pixels() >= height * width / 3 * 2
}

/// Adds one feature's terms, which are a plane for each tap, to a line of its results.
#[inline(always)]
fn add_line<T: Wide>(sums: &mut [T], row: usize, terms: &[T], [heights, widths]: [Window; 2], lens: [usize; 2]) {
    for down in 0..heights.taps {
        let Some(line) = heights.input_within(lens[0], row, down) else { continue };
        for along in 0..widths.taps {
            let terms = &terms[((down * widths.taps + along) * lens[0] + line) * lens[1]..][..lens[1]];
            let shift = widths.input(0, along);
            let [sums_from, terms_from] = [-shift, shift].map(|first| first.max(0) as usize);
            if let (Some(sums), Some(terms)) = (sums.get_mut(sums_from..), terms.get(terms_from..)) {
                let len = sums.len().min(terms.len());
                update(&mut sums[..len], [terms], |sum, [term]| sum + term);
            }
        }
    }
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let geometry @ Geometry { groups, features, channels, windows: [_, heights, widths] } = problem.geometry();
    let ([_, lines, len], images, taps) = (spatial(problem.x), problem.x.shape()[0], geometry.taps());
    let weight = problem.weight.moved(2, 5).reshaped(&[groups, features * taps, channels])?;
    let (plane, height) = (lines * len, (BAND_TERMS / (features * taps * widths.outputs)).clamp(1, heights.outputs));
    let (bands, most) = (heights.outputs.div_ceil(height), BATCH_TERMS / (groups * features * taps * plane));
    let room = Tensor::empty(&[most.clamp(1, images), groups, features * taps, plane], T::DTYPE, weight.device())?;
    for batch in pieces(0..images, room.shape()[0]) {
        let x = problem.x.narrow(0, batch.clone()).reshaped(&[batch.len(), groups, channels, plane])?;
        Gemm::new(&weight, &x).out_dtype(T::DTYPE).out(&room.narrow(0, 0..batch.len())).run()?;
        let fewest = BAND_TERMS / (height * widths.outputs * features * taps);
        try_parallel_ranges(batch.len() * groups * bands, fewest, |tiles| {
            // SAFETY: the product has set this batch's terms, and nothing writes them now.
            let terms = unsafe { slice::from_raw_parts(room.address() as *const T, room.size()) };
            with_buffers::<T, 2>([features * height * widths.outputs; 2], |[by_feature, by_pixel]| {
                for tile in tiles {
                    let (stack, rows) = (tile / bands, piece(tile % bands, height, heights.outputs));
                    let (terms, pixels) = (&terms[stack * features * taps * plane..], rows.len() * widths.outputs);
                    by_feature.fill(T::zero());
                    vectorized(
                        #[inline(always)]
                        || {
                            for (feature, sums) in by_feature.chunks_exact_mut(pixels).take(features).enumerate() {
                                let terms = &terms[feature * taps * plane..];
                                for (sums, row) in sums.chunks_exact_mut(widths.outputs).zip(rows.clone()) {
                                    add_line(sums, row, terms, [heights, widths], [lines, len]);
                                }
                            }
                        },
                    );
                    let (image, group) = (batch.start + stack / groups, stack % groups);
                    let first = (image * heights.outputs + rows.start) * widths.outputs;
                    // SAFETY: both buffers hold the band, and only this task has its results.
                    unsafe {
                        as_rows(by_pixel, features)
                            .assign(as_rows(by_feature, pixels).transposed(), [pixels, features]);
                        results.store(
                            by_pixel,
                            features,
                            first..first + pixels,
                            piece(group, features, groups * features),
                        );
                    }
                }
                Ok(())
            })
        })?;
    }
    Ok(())
}

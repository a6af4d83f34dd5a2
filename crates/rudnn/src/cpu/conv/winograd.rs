//! Winograd's F(2x2, 3x3): 16 products for a tile of four results, in place of 36. Its transforms only add and halve,
//! so it is about as exact as the plain sum. Larger tiles are not.

use std::{
    array,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rublas::{Gemm, Panels, multiply_blocks};
use ruda_core::{DType, Result, piece};
use ruda_cpu::{free_threads, try_parallel_for, vectorized};
use ruda_tensor::{Tensor, cpu::Block};

use super::Results;
use crate::{
    conv::{Correlation, Geometry},
    cpu::{
        Wide,
        buffers::{as_rows, padded_pitch, with_buffers},
        lanes::{LANES, sum},
    },
    images::{by_pixel, dense, spatial},
};

/// With fewer, more is lost than saved: by transforming the weight, or by reading one that has been.
pub(super) const PAYS_FROM_TILES: [usize; 2] = [128, 32];
const FILTER: [[f64; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
const UNFILTER: [[f64; 4]; 3] = [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, -1.0, 0.0], [0.0, 0.0, 0.0, 1.0]];

pub(super) fn suits(geometry: &Geometry, x: &Tensor) -> bool {
    let [depth, planar @ ..] = geometry.windows;
    let is_wide = |count: usize| count >= 2 * LANES && count.is_multiple_of(LANES);
    (geometry.groups == 1 && is_wide(geometry.channels) && is_wide(geometry.features))
        && depth == rublas::Window::identity(x.shape()[2])
        && planar.iter().all(|window| (window.taps, window.stride, window.dilation) == (3, 1, 1) && window.outputs > 4)
}

pub(super) fn tiles(geometry: &Geometry, x: &Tensor) -> usize {
    x.shape()[0] * x.shape()[2] * geometry.windows[1].outputs.div_ceil(2) * geometry.windows[2].outputs.div_ceil(2)
}

#[inline(always)]
fn spread<T: Wide>([a, b, c, d]: [T; 4]) -> [T; 4] {
    [a - c, b + c, c - b, b - d]
}

#[inline(always)]
fn joined<T: Wide>([a, b, c, d]: [T; 4]) -> [T; 2] {
    [a + b + c, b - c - d]
}

/// Applies a transform down and then across a square of four, for each of some channels.
///
/// # Safety
/// Each pointer has that many elements, which are whole vectors.
#[inline(always)]
unsafe fn transform<T: Wide, const N: usize>(
    targets: [[*mut T; N]; N],
    sources: [[*const T; 4]; 4],
    count: usize,
    line: impl Fn([T; 4]) -> [T; N],
) {
    for first in (0..count).step_by(LANES) {
        let mut results = [[[T::zero(); LANES]; N]; N];
        for lane in 0..LANES {
            let columns: [_; 4] = array::from_fn(|column| {
                // SAFETY: by the contract.
                line(array::from_fn(|row| unsafe { sources[row][column].add(first + lane).read() }))
            });
            for (row, results) in results.iter_mut().enumerate() {
                for (result, value) in results.iter_mut().zip(line(array::from_fn(|column| columns[column][row]))) {
                    result[lane] = value;
                }
            }
        }
        for (target, result) in targets.as_flattened().iter().zip(results.as_flattened()) {
            // SAFETY: by the contract.
            unsafe { target.add(first).cast::<[T; LANES]>().write(*result) };
        }
    }
}

/// `[16, channels, features]`, from a weight of one group.
pub(crate) fn transformed(weight: &Tensor, dtype: DType) -> Result<Tensor> {
    let (features, channels) = (weight.shape()[1], weight.shape()[2]);
    let by_tap = dense(&weight.transpose(&[0, 3, 4, 5, 2, 1])?, dtype)?.reshaped(&[9, channels * features])?;
    Gemm::new(&squared(&FILTER)?.astype(dtype)?, &by_tap).run()?.reshaped(&[16, channels, features])
}

/// `[1, taps * channels, features]`.
pub(super) fn untransformed(panels: &Panels) -> Result<Tensor> {
    let [_, channels, features] = panels.shape();
    let points = panels.unpacked()?.reshaped(&[16, channels * features])?;
    Gemm::new(&squared(&UNFILTER)?.astype(points.dtype())?, &points).run()?.reshaped(&[1, 9 * channels, features])
}

/// A transform of lines, as one of squares.
fn squared<const N: usize>(line: &[[f64; N]]) -> Result<Tensor> {
    let rows = line.iter().flat_map(|down| line.iter().map(move |along| down.map(|a| along.map(|b| a * b))));
    Tensor::from_slice(Vec::from_iter(rows).as_flattened().as_flattened(), &[line.len().pow(2), N * N])
}

/// The features of a task. Each share transforms its block of tiles again, but few tasks would leave threads idle.
fn quickest_share(blocks: usize, features: usize, threads: usize) -> usize {
    const TRANSFORM_COST: usize = 32;
    let time = |share: &usize| (blocks * features.div_ceil(*share)).div_ceil(threads) * (share + TRANSFORM_COST);
    (1..=threads)
        .map(|shares| features.div_ceil(shares).next_multiple_of(64).min(features))
        .min_by_key(time)
        .unwrap_or(features)
}

/// Whether the results stand. They do not if one is not finite, since the transforms turn an infinity into NaN.
pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<bool> {
    let geometry @ Geometry { channels, features, windows: [_, down, along], .. } = problem.geometry();
    let (x, [_, height, width], count) =
        (by_pixel(problem.x, T::DTYPE)?, spatial(problem.x), tiles(&geometry, problem.x));
    let weights = problem.panels.is_none().then(|| transformed(problem.weight, T::DTYPE)).transpose()?;
    let (rows, across, zeros) = (down.outputs.div_ceil(2), along.outputs.div_ceil(2), vec![T::zero(); channels]);
    let each = count.div_ceil(count.div_ceil(if channels.max(features) <= 64 { 30 } else { 60 })).next_multiple_of(2);
    // How the features are cut changes no sum, if the products are sure to be packed.
    let can_share = problem.panels.is_some() || (features.is_multiple_of(64) && channels >= 128);
    let share = if can_share { quickest_share(count.div_ceil(each), features, free_threads()?) } else { features };
    let (shares, input_pitch, pitch) = (features.div_ceil(share), padded_pitch(channels), padded_pitch(share));
    let (input_plane, plane) = (padded_pitch(each * input_pitch), padded_pitch(each * pitch));
    let are_finite = AtomicBool::new(true);
    try_parallel_for(count.div_ceil(each) * shares, |task| {
        let (own, made) = (piece(task / shares, each, count), piece(task % shares, share, features));
        let place = |tile: usize| [tile / across / rows, tile / across % rows * 2, tile % across * 2];
        // SAFETY: the pointers are within the images and the buffers, and only this task has these results.
        with_buffers::<T, 3>([16 * input_plane, 16 * plane, 4 * each * pitch], |[inputs, sums, pixels]| unsafe {
            let square = |first: *mut T, plane: usize| -> [[*mut T; 4]; 4] {
                array::from_fn(|row| array::from_fn(|column| first.add((4 * row + column) * plane)))
            };
            for (index, [image, top, left]) in own.clone().map(place).enumerate() {
                let pixel = |row, column| {
                    Some(
                        (image * height + down.input_within(height, top, row)?) * width
                            + along.input_within(width, left, column)?,
                    )
                };
                let source = |row, column| {
                    pixel(row, column).map_or(zeros.as_ptr(), |pixel| (x.address() as *const T).add(pixel * channels))
                };
                let sources = array::from_fn(|row| array::from_fn(|column| source(row, column)));
                let targets = square(inputs.as_mut_ptr().add(index * input_pitch), input_plane);
                vectorized(
                    #[inline(always)]
                    || transform(targets, sources, channels, spread),
                );
            }
            for point in 0..16 {
                let (out, a) = (
                    as_rows(&mut sums[point * plane..], pitch),
                    as_rows(&mut inputs[point * input_plane..], input_pitch),
                );
                let sizes = [own.len(), made.len(), channels];
                if let Some(weights) = &weights {
                    let b = Block::dense(weights.address() as _, T::DTYPE, features);
                    multiply_blocks(
                        out,
                        a,
                        b.offset((point * channels * features + made.start) as isize),
                        sizes,
                        false,
                    )?;
                } else if let Some(panels) = problem.panels {
                    panels.multiply([out, a], [point, 0, made.start], sizes, false)?;
                }
            }
            // The tiles' upper pixels are in a row, and then their lower ones.
            for index in 0..own.len() {
                let first = pixels.as_mut_ptr();
                let targets = array::from_fn(|row| {
                    array::from_fn(|column| first.add((2 * (row * each + index) + column) * pitch))
                });
                let sources =
                    square(sums.as_mut_ptr().add(index * pitch), plane).map(|row| row.map(<*mut T>::cast_const));
                vectorized(
                    #[inline(always)]
                    || {
                        transform(targets, sources, made.len(), joined);
                        let tile =
                            [0, 1, 2, 3].map(|at| std::slice::from_raw_parts(targets[at / 2][at % 2], made.len()));
                        if !sum(tile, |[a, b, c, d]| (a + b) + (c + d)).is_finite() {
                            are_finite.store(false, Relaxed);
                        }
                    },
                );
            }
            let mut tile = own.start;
            while tile < own.end {
                let ([image, top, left], end) = (place(tile), own.end.min((tile + 1).next_multiple_of(across)));
                for row in 0..2.min(down.outputs - top) {
                    let first = (image * down.outputs + top + row) * along.outputs + left;
                    let (sums, len) = (
                        &mut pixels[2 * (row * each + tile - own.start) * pitch..],
                        (2 * (end - tile)).min(along.outputs - left),
                    );
                    results.store(sums, pitch, first..first + len, made.clone());
                }
                tile = end;
            }
            Ok(())
        })
    })?;
    Ok(are_finite.into_inner())
}

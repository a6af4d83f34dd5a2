//! `group_norm` of channels-last images. A vector's lanes are neighbouring channels.

use std::slice;

use ruda_core::{Result, piece};
use ruda_cpu::{try_parallel_ranges, vectorized, vectorized_with};
use ruda_tensor::Tensor;

use super::{
    Wide,
    buffers::{read, weight_and_bias, with_buffers, write},
    lanes::update,
};

/// A band of pixels stays in the cache for both passes over it. It has about so many elements, in so many rows.
const BAND_ELEMENTS: usize = 1 << 14;
const BAND_ROWS: [usize; 2] = [32, 128];
/// A row is one pixel, or as many as fit these lanes.
const ROW_LANES: usize = 64;

/// Both tensors are contiguous and `[images, pixels, channels]`, and have one dtype.
pub(crate) struct Problem<'a> {
    pub(crate) x: &'a Tensor,
    pub(crate) out: &'a Tensor,
    pub(crate) groups: usize,
    pub(crate) parameters: [Option<&'a Tensor>; 2],
    pub(crate) eps: f64,
}

pub(crate) fn run(problem: &Problem) -> Result<()> {
    in_wide!(problem.x.dtype(), run_as(problem))
}

fn run_as<T: Wide>(&Problem { x, out, groups, parameters, eps }: &Problem) -> Result<()> {
    let [images, pixels, channels] = [0, 1, 2].map(|axis| x.shape()[axis]);
    let abreast = (ROW_LANES / channels).clamp(1, pixels);
    let (lanes, [fewest_pixels, most_pixels]) = (abreast * channels, BAND_ROWS.map(|rows| rows * abreast));
    let height = (BAND_ELEMENTS / channels).clamp(fewest_pixels, most_pixels).min(pixels);
    let (bands, spread, fewest) = (pixels.div_ceil(height), channels / groups, BAND_ELEMENTS / (height * channels));
    let band = |index: usize| {
        let (first, rows) = (index / bands * pixels, piece(index % bands, height, pixels));
        (first + rows.start) * channels..(first + rows.end) * channels
    };
    let staged = if x.dtype() == T::DTYPE { 0 } else { height * channels };
    let moments = Tensor::empty(&[images * bands, groups, 2], ruda_core::DType::F64, x.device())?;
    let of_band = |index: usize| (moments.address() as *mut [f64; 2]).wrapping_add(index * groups);
    try_parallel_ranges(images * bands, fewest, |own| {
        with_buffers::<T, 3>([lanes, lanes, staged], |[means, squares, values]| {
            for index in own {
                // SAFETY: the band lies in `x`, and only this task has its moments.
                let (values, moments) =
                    unsafe { (read(x, band(index), values), slice::from_raw_parts_mut(of_band(index), groups)) };
                let width = lanes.min(values.len());
                vectorized(
                    #[inline(always)]
                    || by_lane(values, &mut means[..width], &mut squares[..width]),
                );
                let (rows, rest) = (values.len() / width, values.len() % width);
                let part = |lane: usize| {
                    ((rows + usize::from(lane < rest)) as f64, [means[lane], squares[lane]].map(as_double))
                };
                for (group, moments) in moments.iter_mut().enumerate() {
                    let firsts = (group * spread..width).step_by(channels);
                    *moments = pooled(firsts.flat_map(|first| first..first + spread).map(part));
                }
            }
            Ok(())
        })
    })?;
    // An image's own moments take the place of its first band's.
    try_parallel_ranges(if bands > 1 { images * groups } else { 0 }, BAND_ELEMENTS / bands, |own| {
        for (first, group) in own.map(|index| (index / groups * bands, index % groups)) {
            // SAFETY: every band's moments are set, and only this task has this group's.
            unsafe {
                let part = |at| (piece(at, height, pixels).len() as f64, *of_band(first + at).add(group));
                *of_band(first).add(group) = pooled((0..bands).map(part));
            }
        }
        Ok(())
    })?;
    let [weight, bias] = weight_and_bias::<T>(parameters, channels)?;
    let bias = bias.repeat(abreast);
    try_parallel_ranges(images * bands, fewest.max(2), |own| {
        with_buffers([lanes, lanes, staged, staged], |[means, scales, values, results]| {
            for index in own.clone() {
                let first = index - index % bands;
                for group in (0..groups).filter(|_| index == own.start || index == first) {
                    // SAFETY: the image's moments are set, and nothing writes them now.
                    let [mean, variance] = unsafe { *of_band(first).add(group) };
                    let (own, factor) = (piece(group, spread, channels), T::of((variance + eps).sqrt().recip()));
                    for (means, scales) in means.chunks_mut(channels).zip(scales.chunks_mut(channels)) {
                        means[own.clone()].fill(T::of(mean));
                        update(&mut scales[own.clone()], [&weight[own.clone()]], |_, [weight]| weight * factor);
                    }
                }
                // SAFETY: the band lies in both tensors, which are apart, and only this task has its results.
                unsafe {
                    let values = read(x, band(index), values);
                    write(out, band(index), results, |results| normalize(results, values, [means, scales, &bias]));
                }
            }
            Ok(())
        })
    })
}

/// The means, the scales and the biases are those of a row. The last row may be short.
fn normalize<T: Wide>(results: &mut [T], values: &[T], [means, scales, biases]: [&[T]; 3]) {
    vectorized_with(
        #[inline(always)]
        |fused| {
            for (results, values) in results.chunks_mut(means.len()).zip(values.chunks(means.len())) {
                update(
                    results,
                    [values, means, scales, biases],
                    #[inline(always)]
                    |_, [x, mean, scale, bias]| fused.of(x - mean, scale, bias),
                );
            }
        },
    );
}

fn as_double<T: Wide>(x: T) -> f64 {
    x.to_f64().unwrap_or_default()
}

/// Each lane's mean, and its mean square about that. The last row may be short.
#[inline(always)]
fn by_lane<T: Wide>(values: &[T], means: &mut [T], squares: &mut [T]) {
    let (first, rows, rest) = (&values[..means.len()], values.len() / means.len(), values.len() % means.len());
    let shares =
        [(0..rest, rows + 1), (rest..means.len(), rows)].map(|(lanes, rows)| (lanes, T::of(1.0 / rows as f64)));
    means.fill(T::zero());
    squares.fill(T::zero());
    // From the first row, so that a large mean costs no digits.
    add_rows(means, values, first, |gap| gap);
    for (lanes, share) in shares.clone() {
        update(&mut means[lanes.clone()], [&first[lanes]], |sum, [first]| first + sum * share);
    }
    add_rows(squares, values, means, |gap| gap * gap);
    for (lanes, share) in shares {
        update(&mut squares[lanes], [], |sum, []| sum * share);
    }
}

/// Adds a function of each value's distance from its lane's centre. Four rows share each load of the sums.
#[inline(always)]
fn add_rows<T: Wide>(sums: &mut [T], values: &[T], centers: &[T], term: impl Fn(T) -> T) {
    let (width, fours) = (sums.len(), values.chunks_exact(4 * sums.len()));
    for rows in fours.clone() {
        update(
            sums,
            [rows, &rows[width..], &rows[2 * width..], &rows[3 * width..], centers],
            #[inline(always)]
            |sum, [a, b, c, d, center]| {
                sum + ((term(a - center) + term(b - center)) + (term(c - center) + term(d - center)))
            },
        );
    }
    for row in fours.remainder().chunks(width) {
        update(&mut sums[..row.len()], [row, centers], |sum, [x, center]| sum + term(x - center));
    }
}

/// The mean and the variance of a whole, from the size of each part and its own.
fn pooled(parts: impl Iterator<Item = (f64, [f64; 2])> + Clone) -> [f64; 2] {
    let total: f64 = parts.clone().map(|(size, _)| size).sum();
    let mean = parts.clone().map(|(size, [mean, _])| size * mean).sum::<f64>() / total;
    [mean, parts.map(|(size, [own, variance])| size * (variance + (own - mean).powi(2))).sum::<f64>() / total]
}

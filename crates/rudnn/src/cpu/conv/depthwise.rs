//! Convolutions whose groups have one channel. A vector's lanes are neighbouring features.

use std::{ops::Range, slice};

use rublas::arrays::shaped;
use ruda_core::{Result, piece, pieces};
use ruda_cpu::{try_parallel_for, vectorized};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

use super::{Pixels, Results, input_pixel, places, taps};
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

/// Channels-last images, with each channel repeated for each of its features.
struct Source<'a> {
    geometry: &'a Geometry,
    x: Tensor,
    lens: [usize; 3],
    width: usize,
    /// Each tap, and the pixels to it from its window's corner.
    taps: Vec<([usize; 3], usize)>,
}

impl<'a> Source<'a> {
    fn new<T: Wide>(geometry: &'a Geometry, x: &Tensor) -> Result<Self> {
        let (pixels, lens) = (rublas::arrays::lifted(&x.moved(1, 4), 0)?, spatial(x));
        let x = dense(&pixels.broadcast_to(&[&pixels.shape()[..5], &[geometry.features]].concat())?, T::DTYPE)?;
        let offset = |tap: [usize; 3]| {
            (0..3).fold(0usize, |pixel, axis| {
                pixel.wrapping_mul(lens[axis]).wrapping_add(tap[axis] * geometry.windows[axis].dilation)
            })
        };
        Ok(Self {
            geometry,
            x,
            lens,
            width: geometry.groups * geometry.features,
            taps: taps(geometry).map(|tap| (tap, offset(tap))).collect(),
        })
    }

    fn tile_pixels(&self) -> usize {
        (TILE_ELEMENTS / self.width).max(TILE_PIXELS)
    }

    /// Visits each of some results, with the taps of its window that are not padding, and their pixels.
    #[inline(always)]
    fn for_each_window<T: Wide>(&self, pixels: Range<usize>, mut visit: impl FnMut(usize, &[(usize, &[T])])) {
        // SAFETY: the copy is contiguous, and nothing writes it.
        let values = unsafe { slice::from_raw_parts(self.x.address() as *const T, self.x.size()) };
        let (mut met, pixel) =
            (Vec::with_capacity(self.taps.len()), |pixel: usize| &values[pixel * self.width..][..self.width]);
        for (row, place) in places(self.geometry, pixels).enumerate() {
            let at = |tap| input_pixel(self.geometry, self.lens, place, tap);
            met.clear();
            match at([0; 3]).zip(at(self.taps[self.taps.len() - 1].0)) {
                Some((corner, _)) => {
                    met.extend(self.taps.iter().enumerate().map(|(index, tap)| (index, pixel(corner + tap.1))))
                }
                None => {
                    met.extend(self.taps.iter().enumerate().filter_map(|(index, tap)| Some((index, pixel(at(tap.0)?)))))
                }
            }
            visit(row, &met);
        }
    }
}

/// Sums the features from `first` on, while whole runs of `N` are left, and returns the next.
#[inline(always)]
fn sum_runs<T: Wide, const N: usize>(
    results: &mut [T],
    mut first: usize,
    met: &[(usize, &[T])],
    weights: &[T],
) -> usize {
    while first + N <= results.len() {
        let mut sums = [T::zero(); N];
        for &(tap, inputs) in met {
            let (inputs, weights) = (&inputs[first..first + N], &weights[tap * results.len() + first..][..N]);
            for lane in 0..N {
                sums[lane] = sums[lane] + inputs[lane] * weights[lane];
            }
        }
        results[first..first + N].copy_from_slice(&sums);
        first += N;
    }
    first
}

pub(super) fn correlate<T: Wide>(problem: &Correlation, results: &Results<T>) -> Result<()> {
    let geometry = problem.geometry();
    let (source, pixels) = (Source::new::<T>(&geometry, problem.x)?, problem.x.shape()[0] * geometry.pixels());
    let (weights, width, height) =
        (problem.weight.transpose(&[3, 4, 5, 2, 0, 1])?.to_vec::<T>()?, source.width, source.tile_pixels());
    try_parallel_for(pixels.div_ceil(height), |task| {
        with_buffers([height * width], |[sums]| {
            vectorized(
                #[inline(always)]
                || {
                    source.for_each_window(
                        piece(task, height, pixels),
                        #[inline(always)]
                        |row, met| {
                            let row = &mut sums[row * width..][..width];
                            let first = sum_runs::<T, 64>(row, 0, met, &weights);
                            let first = sum_runs::<T, 16>(row, first, met, &weights);
                            let first = sum_runs::<T, 4>(row, first, met, &weights);
                            sum_runs::<T, 1>(row, first, met, &weights);
                        },
                    );
                },
            );
            // SAFETY: only this task has these results.
            unsafe { results.store(sums, width, piece(task, height, pixels), 0..width) };
            Ok(())
        })
    })
}

pub(super) fn weight_gradient<T: Wide>(geometry: &Geometry, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let (source, gradient, pixels) =
        (Source::new::<T>(geometry, x)?, Pixels::of(gradient), x.shape()[0] * geometry.pixels());
    let (width, height, count) = (source.width, source.tile_pixels(), source.width * geometry.taps());
    let parts = pixels.div_ceil(height).min(MOST_PARTS);
    let totals = Tensor::zeros(&[parts, count], T::DTYPE, x.device())?;
    try_parallel_for(parts, |part| {
        // SAFETY: only this task has this part's totals, and the buffer has room for a tile.
        with_buffers::<T, 2>([height * width, count], |[slopes, sums]| unsafe {
            for rows in pieces(piece(part, pixels.div_ceil(parts), pixels), height) {
                gradient.load(as_rows(slopes, width), rows.clone(), 0..width);
                sums.fill(T::zero());
                vectorized(
                    #[inline(always)]
                    || {
                        source.for_each_window(
                            rows,
                            #[inline(always)]
                            |row, met| {
                                for &(tap, inputs) in met {
                                    update(
                                        &mut sums[tap * width..][..width],
                                        [inputs, &slopes[row * width..]],
                                        |sum, [x, slope]| sum + x * slope,
                                    );
                                }
                            },
                        );
                    },
                );
                update(
                    slice::from_raw_parts_mut((totals.address() as *mut T).add(part * count), count),
                    [sums],
                    |total, [sum]| total + sum,
                );
            }
            Ok(())
        })
    })?;
    geometry
        .weight_from(&shaped(&Reduce::new(Reduction::Sum, &totals).axes(&[0]).run()?, &[count])?, [3, 4, 5, 2, 0, 1])
}

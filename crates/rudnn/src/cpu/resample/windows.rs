//! Each result is folded from its whole window, in registers. A vector's lanes are channels, or else images.

use ruda_core::{Result, overlapping, piece};
use ruda_cpu::{try_parallel_ranges, vectorized};
use ruda_tensor::{Tensor, cpu::Block};

use super::{VECTOR, larger, run_of};
use crate::{
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
    },
    resample::{Gathering, Resampling},
};

const WIDE: usize = 4 * VECTOR;
/// So many images are laid side by side, if each has no more elements than this with its results.
const ABREAST: usize = 2 * VECTOR;
const SMALL_IMAGE: usize = 1 << 12;

/// For channels that fill a vector.
pub(super) fn in_place<T: Wide>(problem: &Resampling) -> Result<()> {
    let (Resampling { x, out, .. }, rows, [read, written]) = (problem, problem.rows(), image_sizes(problem));
    try_parallel_ranges(x.shape()[0] * rows, problem.task_rows(x.shape()[4]), |own| {
        let mut folder = Folder { problem, inner: x.shape()[4], lines: Vec::new() };
        for row in own {
            // SAFETY: the tensors are contiguous and apart, and only this task has this row of results.
            let (image, results) = unsafe { (&*run_of(x, row / rows, read), &mut *run_of(out, row, written / rows)) };
            folder.row::<T>(image, row % rows, results);
        }
        Ok(())
    })
}

fn image_sizes(problem: &Resampling) -> [usize; 2] {
    [&problem.x, &problem.out].map(|images| images.size() / images.shape()[0])
}

pub(super) fn fit_abreast(problem: &Resampling) -> bool {
    problem.x.shape()[0] >= VECTOR && image_sizes(problem).iter().sum::<usize>() <= SMALL_IMAGE
}

/// For many small images, in any float dtype.
pub(super) fn abreast<T: Wide>(problem: &Resampling) -> Result<()> {
    let (Resampling { x, out, .. }, [read, written]) = (problem, image_sizes(problem));
    let (count, inner) = (x.shape()[0], x.shape()[4] * ABREAST);
    try_parallel_ranges(count.div_ceil(ABREAST), problem.task_rows(inner) / problem.rows(), |own| {
        let mut folder = Folder { problem, inner, lines: Vec::new() };
        with_buffers([read * ABREAST, written * ABREAST], |[inputs, results]| {
            inputs.fill(T::zero());
            for images in own.map(|index| piece(index, ABREAST, count)) {
                let columns = |x: &Tensor, size: usize| {
                    Block::dense(x.address() as _, x.dtype(), size).offset((images.start * size) as isize).transposed()
                };
                // SAFETY: these images lie in `x`, and the buffer holds them.
                unsafe { as_rows(inputs, ABREAST).assign(columns(x, read), [read, images.len()]) };
                for (row, results) in results.chunks_exact_mut(written * ABREAST / problem.rows()).enumerate() {
                    folder.row(inputs, row, results);
                }
                // SAFETY: likewise, and only this task has their results.
                unsafe { columns(out, written).assign(as_rows(results, ABREAST), [written, images.len()]) };
            }
            Ok(())
        })
    })
}

struct Folder<'a> {
    problem: &'a Resampling<'a>,
    /// The elements of a pixel, which fill a vector.
    inner: usize,
    lines: Vec<(usize, f64)>,
}

impl Folder<'_> {
    fn row<T: Wide>(&mut self, image: &[T], row: usize, results: &mut [T]) {
        let (lines, divisor) = self.problem.lines(row);
        self.lines.clear();
        self.lines.extend(lines);
        vectorized(
            #[inline(always)]
            || match (self.problem.gathering == Gathering::Largest, self.inner) {
                (true, WIDE..) => self.fold::<T, WIDE, true>(image, divisor, results),
                (true, _) => self.fold::<T, VECTOR, true>(image, divisor, results),
                (false, WIDE..) => self.fold::<T, WIDE, false>(image, divisor, results),
                (false, _) => self.fold::<T, VECTOR, false>(image, divisor, results),
            },
        );
    }

    #[inline(always)]
    fn fold<T: Wide, const N: usize, const LARGEST: bool>(&self, image: &[T], divisor: f64, results: &mut [T]) {
        let (widths, inner, start) = (&self.problem.tables[2], self.inner, self.problem.start::<T>());
        for (output, results) in results.chunks_exact_mut(inner).enumerate() {
            let (taps, divisor) = (&widths.entries[widths.span(output)], T::of(divisor * widths.divisors[output]));
            for first in overlapping(inner, N) {
                let mut own = [start; N];
                for &(line, factor) in &self.lines {
                    for &(input, weight) in taps {
                        let inputs = &image[(line * widths.inputs + input as usize) * inner + first..][..N];
                        let weight = T::of(factor * weight);
                        for lane in 0..N {
                            own[lane] = if LARGEST {
                                larger(own[lane], inputs[lane])
                            } else {
                                own[lane] + inputs[lane] * weight
                            };
                        }
                    }
                }
                for (result, own) in results[first..][..N].iter_mut().zip(own) {
                    *result = if LARGEST { own } else { own / divisor };
                }
            }
        }
    }
}

//! Pooling and interpolation, a row of results at a time.

mod lines;
mod windows;

use ruda_core::Result;
use ruda_tensor::Tensor;

use super::Wide;
use crate::resample::{Gathering, Resampling, Windows};

/// The elements of a vector, and the scalars or vectors that a task gathers at least.
const VECTOR: usize = 8;
const TASK_TAPS: usize = 1 << 11;

pub(crate) fn run(Resampling { gathering, tables, x, out, indices }: Resampling<Windows>) -> Result<()> {
    let problem = &Resampling { gathering, tables: &tables.tables()?, x, out, indices };
    in_wide!(problem.x.dtype(), run_as(problem))
}

fn run_as<T: Wide>(problem: &Resampling) -> Result<()> {
    let Resampling { gathering, tables, ref x, ref out, ref indices } = *problem;
    if indices.is_none() && x.shape()[4] < VECTOR && windows::fit_abreast(problem) {
        return windows::abreast::<T>(problem);
    }
    let results = if out.dtype() == T::DTYPE { out.clone() } else { Tensor::empty(out.shape(), T::DTYPE, x.device())? };
    let wide = Resampling { gathering, tables, x: x.astype(T::DTYPE)?, out: results, indices: indices.clone() };
    if indices.is_none() && x.shape()[4] >= VECTOR {
        windows::in_place::<T>(&wide)?
    } else {
        lines::run::<T>(&wide)?
    }
    out.assign(&wide.out)
}

impl Resampling<'_> {
    /// The rows of results in one image.
    fn rows(&self) -> usize {
        self.out.shape()[1] * self.out.shape()[2]
    }

    /// The rows of inputs that one of those gathers, with their weights, and its own part of the divisor.
    fn lines(&self, row: usize) -> (impl Iterator<Item = (usize, f64)>, f64) {
        let [depths, heights, _] = self.tables;
        let (depth, height) = (row / heights.divisors.len(), row % heights.divisors.len());
        let lines = depths.entries[depths.span(depth)].iter().flat_map(move |&(plane, factor)| {
            let placed = move |&(line, weight)| (plane as usize * heights.inputs + line as usize, factor * weight);
            heights.entries[heights.span(height)].iter().map(placed)
        });
        (lines, depths.divisors[depth] * heights.divisors[height])
    }

    fn lines_in_window(&self) -> usize {
        self.tables[..2].iter().map(|table| table.entries.len().div_ceil(table.divisors.len())).product()
    }

    /// The fewest rows of results that make a task, at so many elements to a pixel.
    fn task_rows(&self, inner: usize) -> usize {
        let widths = &self.tables[2];
        TASK_TAPS / ((self.lines_in_window() * widths.entries.len() + widths.divisors.len()) * inner.div_ceil(VECTOR))
    }

    fn start<T: Wide>(&self) -> T {
        if self.gathering == Gathering::Largest { T::neg_infinity() } else { T::zero() }
    }
}

/// One of the runs of this length that a contiguous tensor of `T` consists of.
fn run_of<T>(x: &Tensor, index: usize, len: usize) -> *mut [T] {
    std::ptr::slice_from_raw_parts_mut((x.address() as *mut T).wrapping_add(index * len), len)
}

#[inline(always)]
fn larger<T: Wide>(best: T, x: T) -> T {
    if (x > best) | x.is_nan() { x } else { best }
}

//! Pooling and interpolation, a row of results at a time.

use std::slice;

use ruda_core::Result;
use ruda_cpu::{try_parallel_for, vectorized};
use ruda_tensor::Tensor;

use super::{Wide, piece};
use crate::resample::{Gathering, Resampling, Table};

const TASK_ELEMENTS: usize = 1 << 14;

pub(crate) fn run(problem: &Resampling) -> Result<()> {
    in_wide!(problem.x.dtype(), run_as(problem))
}

fn run_as<T: Wide>(problem: &Resampling) -> Result<()> {
    let Resampling { gathering, tables: [depths, heights, widths], indices, .. } = problem;
    let (x, shape) = (problem.x.astype(T::DTYPE)?, problem.out.shape());
    let out =
        if problem.out.dtype() == T::DTYPE { problem.out.clone() } else { Tensor::empty(shape, T::DTYPE, x.device())? };
    let (inner, rows) = (shape[4], shape[0] * shape[1] * shape[2]);
    let (read, written) = (widths.inputs * inner, shape[3] * inner);
    let each = TASK_ELEMENTS.div_ceil(written);
    try_parallel_for(rows.div_ceil(each), |task| {
        for row in piece(task, each, rows) {
            let (outer, depth, height) = (row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]);
            // SAFETY: the tensors are contiguous, the tables fit them, and only this task has this row of results.
            unsafe {
                let results = slice::from_raw_parts_mut((out.address() as *mut T).add(row * written), written);
                let index_row =
                    |row, len| indices.as_ref().map(|indices| (indices.address() as *mut i64).add(row * len));
                let places = index_row(row, written).filter(|_| *gathering == Gathering::Largest);
                let mut target = Row {
                    results,
                    places: places.map(|first| slice::from_raw_parts_mut(first, written)),
                    is_first: true,
                };
                target.results.fill(if *gathering == Gathering::Largest { T::neg_infinity() } else { T::zero() });
                target.places.iter_mut().for_each(|places| places.fill(0));
                for &(plane, plane_weight) in &depths.entries[depths.span(depth)] {
                    for &(line, line_weight) in &heights.entries[heights.span(height)] {
                        let line = plane as usize * heights.inputs + line as usize;
                        let at = outer * depths.inputs * heights.inputs + line;
                        let inputs = slice::from_raw_parts((x.address() as *const T).add(at * read), read);
                        let source = match (gathering, index_row(at, read)) {
                            (Gathering::Chosen, Some(first)) => Source::Chosen(
                                slice::from_raw_parts(first, read),
                                (depth * shape[2] + height) * shape[3],
                            ),
                            (Gathering::Largest, _) => Source::Largest(line * widths.inputs),
                            _ => Source::Weighted(plane_weight * line_weight),
                        };
                        vectorized(
                            #[inline(always)]
                            || {
                                if inner == 1 {
                                    target.gather(widths, 1, inputs, source)
                                } else {
                                    target.gather(widths, inner, inputs, source)
                                }
                            },
                        );
                        target.is_first = false;
                    }
                }
                let divisor = depths.divisors[depth] * heights.divisors[height];
                for (pixel, own) in
                    target.results.chunks_mut(inner).zip(&widths.divisors).filter(|_| *gathering == Gathering::Sum)
                {
                    pixel.iter_mut().for_each(|result| *result = *result / T::of(divisor * own));
                }
            }
        }
        Ok(())
    })?;
    problem.out.assign(&out)
}

struct Row<'a, T> {
    results: &'a mut [T],
    places: Option<&'a mut [i64]>,
    is_first: bool,
}

/// What goes with a row of inputs.
#[derive(Clone, Copy)]
enum Source<'a> {
    Weighted(f64),
    /// The position of its first pixel.
    Largest(usize),
    /// Its indices, and the position of the results' first pixel.
    Chosen(&'a [i64], usize),
}

impl<T: Wide> Row<'_, T> {
    #[inline(always)]
    fn gather(&mut self, widths: &Table, inner: usize, inputs: &[T], source: Source) {
        for (output, results) in self.results.chunks_exact_mut(inner).enumerate() {
            for (tap, &(input, weight)) in widths.entries[widths.span(output)].iter().enumerate() {
                let pairs = results.iter_mut().zip(&inputs[input as usize * inner..][..inner]);
                match (source, &mut self.places) {
                    (Source::Weighted(factor), _) => {
                        pairs.for_each(|(result, &x)| *result = *result + x * T::of(factor * weight))
                    }
                    (Source::Largest(_), None) => {
                        pairs.for_each(|(result, &x)| *result = if (x > *result) | x.is_nan() { x } else { *result })
                    }
                    (Source::Largest(first), Some(places)) => {
                        for ((result, &x), place) in pairs.zip(&mut places[output * inner..][..inner]) {
                            let wins = (self.is_first && tap == 0) | (x > *result) | x.is_nan();
                            (*result, *place) =
                                if wins { (x, first as i64 + i64::from(input)) } else { (*result, *place) };
                        }
                    }
                    (Source::Chosen(indices, first), _) => {
                        for ((result, &x), &index) in pairs.zip(&indices[input as usize * inner..][..inner]) {
                            *result = *result + if index == (first + output) as i64 { x } else { T::zero() };
                        }
                    }
                }
            }
        }
    }
}

//! Pooling and interpolation, a row of results at a time.

use std::slice;

use ruda_core::Result;
use ruda_cpu::{try_parallel_ranges, vectorized};
use ruda_tensor::Tensor;

use super::{
    Wide,
    buffers::with_buffers,
    lanes::{overlapping, update},
};
use crate::resample::{Gathering, Resampling, Table};

/// The elements of a vector, and the scalars or vectors that a task gathers at least.
const VECTOR: usize = 8;
const TASK_TAPS: usize = 1 << 11;
const WIDE: usize = 4 * VECTOR;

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
    let lines = |table: &Table| table.entries.len().div_ceil(table.divisors.len());
    let taps = lines(depths) * lines(heights) * widths.entries.len() * inner.div_ceil(VECTOR);
    // With no channels to fill vectors, the lines of a window are joined first, which does fill them.
    let joins = inner < VECTOR
        && indices.is_none()
        && lines(depths) * lines(heights) > 1
        && read <= 4 * widths.entries.len() * inner;
    let folds = inner >= VECTOR && indices.is_none();
    try_parallel_ranges(rows, TASK_TAPS / (taps + written / VECTOR + 1), |own| {
        let mut met = Vec::new();
        with_buffers([if joins { read } else { 0 }], |[joined]| {
            let start = if *gathering == Gathering::Largest { T::neg_infinity() } else { T::zero() };
            for row in own {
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
                    target.results.iter_mut().filter(|_| !folds).for_each(|result| *result = start);
                    met.clear();
                    joined.fill(start);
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
                            if folds {
                                met.push((inputs, plane_weight * line_weight));
                            } else if joins {
                                join(joined, inputs, source);
                            } else {
                                target.add(widths, inner, inputs, source);
                            }
                        }
                    }
                    if joins {
                        let source =
                            if *gathering == Gathering::Largest { Source::Largest(0) } else { Source::Weighted(1.0) };
                        target.add(widths, inner, joined, source);
                    }
                    if folds {
                        target.fold(widths, inner, &met, *gathering == Gathering::Largest);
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
        })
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

#[inline(always)]
fn larger<T: Wide>(best: T, x: T) -> T {
    if (x > best) | x.is_nan() { x } else { best }
}

/// Takes in a line, position by position.
fn join<T: Wide>(joined: &mut [T], inputs: &[T], source: Source) {
    vectorized(
        #[inline(always)]
        || match source {
            Source::Weighted(weight) => update(joined, [inputs], |sum, [x]| sum + x * T::of(weight)),
            _ => update(joined, [inputs], |best, [x]| larger(best, x)),
        },
    );
}

impl<T: Wide> Row<'_, T> {
    /// Takes in a line, window by window.
    fn add(&mut self, widths: &Table, inner: usize, inputs: &[T], source: Source) {
        vectorized(
            #[inline(always)]
            || {
                if inner == 1 {
                    self.gather(widths, 1, inputs, source)
                } else {
                    self.gather(widths, inner, inputs, source)
                }
            },
        );
        self.is_first = false;
    }

    /// Sets each result from its whole window, in registers. The lines come with their weights.
    fn fold(&mut self, widths: &Table, inner: usize, lines: &[(&[T], f64)], takes_largest: bool) {
        let (largest, weighted) = (|best, x, _| larger(best, x), |sum, x, weight| sum + x * weight);
        vectorized(
            #[inline(always)]
            || match (takes_largest, inner) {
                (true, WIDE..) => self.fold_by::<WIDE>(widths, inner, lines, T::neg_infinity(), largest),
                (true, _) => self.fold_by::<VECTOR>(widths, inner, lines, T::neg_infinity(), largest),
                (false, WIDE..) => self.fold_by::<WIDE>(widths, inner, lines, T::zero(), weighted),
                (false, _) => self.fold_by::<VECTOR>(widths, inner, lines, T::zero(), weighted),
            },
        );
    }

    #[inline(always)]
    fn fold_by<const N: usize>(
        &mut self,
        widths: &Table,
        inner: usize,
        lines: &[(&[T], f64)],
        start: T,
        step: impl Fn(T, T, T) -> T,
    ) {
        for (output, results) in self.results.chunks_exact_mut(inner).enumerate() {
            let taps = &widths.entries[widths.span(output)];
            for first in overlapping(inner, N) {
                let mut own = [start; N];
                for &(line, factor) in lines {
                    for &(input, weight) in taps {
                        let (inputs, weight) = (&line[input as usize * inner + first..][..N], T::of(factor * weight));
                        for lane in 0..N {
                            own[lane] = step(own[lane], inputs[lane], weight);
                        }
                    }
                }
                results[first..][..N].copy_from_slice(&own);
            }
        }
    }

    #[inline(always)]
    fn gather(&mut self, widths: &Table, inner: usize, inputs: &[T], source: Source) {
        for (output, results) in self.results.chunks_exact_mut(inner).enumerate() {
            for (tap, &(input, weight)) in widths.entries[widths.span(output)].iter().enumerate() {
                let pairs = results.iter_mut().zip(&inputs[input as usize * inner..][..inner]);
                match (source, &mut self.places) {
                    (Source::Weighted(factor), _) => {
                        pairs.for_each(|(result, &x)| *result = *result + x * T::of(factor * weight))
                    }
                    (Source::Largest(_), None) => pairs.for_each(|(result, &x)| *result = larger(*result, x)),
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

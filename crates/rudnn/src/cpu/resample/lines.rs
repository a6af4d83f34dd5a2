//! A row of results takes in its rows of inputs one after another.

use ruda_core::Result;
use ruda_cpu::{try_parallel_ranges, vectorized};

use super::{larger, run_of};
use crate::{
    cpu::{Wide, buffers::with_buffers, lanes::update},
    resample::{Gathering, Resampling, Table},
};

pub(super) fn run<T: Wide>(problem: &Resampling) -> Result<()> {
    let Resampling { gathering, tables: [depths, heights, widths], ref x, ref out, ref indices } = *problem;
    let (inner, rows, lines_in_image) = (x.shape()[4], problem.rows(), depths.inputs * heights.inputs);
    let (read, written) = (widths.inputs * inner, widths.divisors.len() * inner);
    // The lines of a window are joined first where that is little waste, since it fills vectors.
    let joins = indices.is_none() && problem.lines_in_window() > 1 && widths.inputs <= 4 * widths.entries.len();
    let (start, takes_largest) = (problem.start::<T>(), gathering == Gathering::Largest);
    // SAFETY: the tensors are contiguous, the tables fit them, and only this task has these rows of results.
    try_parallel_ranges(out.shape()[0] * rows, problem.task_rows(inner), |own| unsafe {
        with_buffers([if joins { read } else { 0 }], |[joined]| {
            for row in own {
                let places = indices.as_ref().filter(|_| takes_largest).map(|all| &mut *run_of(all, row, written));
                let mut target = Row { results: &mut *run_of(out, row, written), places, is_first: true };
                target.results.fill(start);
                target.places.iter_mut().for_each(|places| places.fill(0));
                joined.fill(start);
                let (lines, divisor) = problem.lines(row % rows);
                for (line, weight) in lines {
                    let at = row / rows * lines_in_image + line;
                    let source = match (gathering, indices) {
                        (Gathering::Chosen, Some(all)) => {
                            Source::Chosen(&*run_of(all, at, read), row % rows * widths.divisors.len())
                        }
                        (Gathering::Largest, _) => Source::Largest(line * widths.inputs),
                        _ => Source::Weighted(weight),
                    };
                    let inputs = &*run_of(x, at, read);
                    if joins { join(joined, inputs, source) } else { target.add(widths, inner, inputs, source) }
                }
                if joins {
                    target.add(
                        widths,
                        inner,
                        joined,
                        if takes_largest { Source::Largest(0) } else { Source::Weighted(1.0) },
                    );
                }
                if gathering == Gathering::Sum {
                    target.divide(widths, inner, divisor);
                }
            }
            Ok(())
        })
    })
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

    fn divide(&mut self, widths: &Table, inner: usize, divisor: f64) {
        for (pixel, own) in self.results.chunks_mut(inner).zip(&widths.divisors) {
            pixel.iter_mut().for_each(|result| *result = *result / T::of(divisor * own));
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

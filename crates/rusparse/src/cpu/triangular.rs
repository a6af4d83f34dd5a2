//! Substitution. Each row waits for the last, so only the columns of `b` are shared between threads.

use ruda_core::{Result, piece};
use ruda_cpu::{streamed, try_parallel_for};

use super::{
    arrays, elements, first_element,
    number::{Index, Number, Value},
    own, span,
};
use crate::{
    compressed::{Compressed, Diagonal},
    triangular::Substitution,
};

const TASK_ROWS: usize = 1 << 14;
const TASK_COLUMNS: usize = 16;

pub(crate) fn find_diagonal(a: &Compressed, shift: i64, diagonal: &Diagonal) -> Result<()> {
    fn run<V: Value, I: Index>(a: &Compressed, shift: i64, diagonal: &Diagonal) -> Result<()> {
        let (offsets, indices, values) = arrays::<V, I>(a);
        try_parallel_for(a.rows().div_ceil(TASK_ROWS), |task| {
            let rows = piece(task, TASK_ROWS, a.rows());
            // SAFETY: only this task has these rows.
            let ([starts, ends], found) = unsafe {
                (
                    [&diagonal.starts, &diagonal.ends].map(|x| own::<I>(x, rows.clone())),
                    own(&diagonal.values, rows.clone()),
                )
            };
            for (at, row) in rows.enumerate() {
                let (entries, column) = (span(offsets, row), row as i64 + shift);
                let place = indices[entries.clone()].binary_search_by_key(&column, |index| index.get() as i64);
                let start = entries.start + place.unwrap_or_else(|place| place);
                (starts[at], ends[at]) = (I::of(start), I::of(start + usize::from(place.is_ok())));
                found[at] = if place.is_ok() { values[start] } else { V::default() };
            }
            Ok(())
        })
    }
    typed!(with halves a.values.dtype(), a.indices.dtype(), run(a, shift, diagonal))
}

pub(crate) fn solve(problem: &Substitution) -> Result<()> {
    fn run<T: Number, I: Index>(problem: &Substitution) -> Result<()> {
        let width = problem.x.size() / problem.x.shape()[0];
        try_parallel_for(width.div_ceil(TASK_COLUMNS), |task| {
            let columns = piece(task, TASK_COLUMNS, width);
            streamed(
                #[inline(always)]
                || match columns.len() {
                    _ if width == 1 => substitute::<T, I>(problem, 0, 1, 1),
                    TASK_COLUMNS => substitute::<T, I>(problem, columns.start, TASK_COLUMNS, width),
                    count => substitute::<T, I>(problem, columns.start, count, width),
                },
            );
            Ok(())
        })
    }
    typed!(problem.x.dtype(), problem.indices.dtype(), run(problem))
}

/// For `count` of the columns, from `first` on, which only this task has.
#[inline(always)]
fn substitute<T: Number, I: Index>(problem: &Substitution, first: usize, count: usize, width: usize) {
    let Substitution { analysis, indices, values, pivots, b, x } = problem;
    let ([starts, ends], pivots) = (analysis.bounds.each_ref().map(elements::<I>), pivots.as_ref().map(elements::<T>));
    let (indices, values, b, x) =
        (elements::<I>(indices), elements::<T>(values), elements::<T>(b), first_element::<T>(x));
    for turn in 0..starts.len() {
        let (row, mut sums) = (if analysis.lower { turn } else { starts.len() - 1 - turn }, [T::zero(); TASK_COLUMNS]);
        let (entries, sums) = (starts[row].get()..ends[row].get(), &mut sums[..count]);
        sums.copy_from_slice(&b[row * width + first..][..count]);
        // SAFETY: the rows are in range, and those that are read are solved.
        unsafe {
            for (column, &value) in indices[entries.clone()].iter().zip(&values[entries]) {
                let solved = x.add(column.get() * width + first);
                sums.iter_mut().enumerate().for_each(|(lane, sum)| *sum -= value * solved.add(lane).read());
            }
            pivots.iter().for_each(|pivots| sums.iter_mut().for_each(|sum| *sum = sum.over(pivots[row])));
            x.add(row * width + first).copy_from_nonoverlapping(sums.as_ptr(), count);
        }
    }
}

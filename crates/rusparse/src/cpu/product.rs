//! Each format's product. A task has a fixed share of the entries, so a row may be split, and is joined afterwards.

use std::{ops::Range, ptr};

use num_traits::{One, Zero};
use ruda_core::{Device, Element, Result, piece};
use ruda_cpu::{streamed, try_parallel_for};
use ruda_tensor::Tensor;

use super::{
    arrays, elements, first_element,
    number::{Index, Number, Value},
    own, rows_within, span,
    terms::{Sink, Terms},
};
use crate::{compressed::Compressed, entries::Entries, matrix::Ell, product::Operands};

/// The products in a task, and the fewest entries.
const TASK_TERMS: usize = 1 << 15;
const TASK_ENTRIES: usize = 1 << 10;
/// A small product has tasks of down to an eighth of that, if it then has no more than this many.
const ENOUGH_TASKS: usize = 32;
const ELL_ROWS: usize = 8;
const MOST_PARTS: usize = 16;

fn sink_of<T: Number>(operands: Operands) -> Sink<T> {
    let addend = operands.addend.map_or(ptr::null(), |addend| first_element::<T>(addend).cast_const());
    Sink { target: first_element(operands.out), addend, alpha: operands.alpha.to(), beta: operands.beta.to() }
}

pub(crate) fn of_rows(a: &Compressed, operands: Operands) -> Result<()> {
    fn run<V: Value, I: Index>(a: &Compressed, operands: Operands) -> Result<()> {
        let ((offsets, indices, values), x) = (arrays::<V, I>(a), operands.x.astype(V::Sum::DTYPE)?);
        let (terms, width) = (Terms { indices, values, x: elements(&x) }, operands.width);
        macro_rules! walk {
            ($width:expr, |$entries:ident, $sink:ident| $sum:expr) => {
                walk(
                    offsets,
                    $width,
                    sink_of(operands),
                    #[inline(always)]
                    // SAFETY: the walk gives entries of the matrix, and a row of the result. The operands fit it.
                    move |$entries, $sink| unsafe { $sum },
                )
            };
        }
        match a.values.shape()[1..] {
            [] if width == 1 => walk!(1, |entries, sink| terms.of_vector(entries, sink)),
            [2, 2] => walk!(2, |entries, sink| terms.of_blocks::<2>(entries, [2, 2], 0, sink)),
            [3, 3] => walk!(3, |entries, sink| terms.of_blocks::<3>(entries, [3, 3], 0, sink)),
            [height, across] => walk!(height, |entries, sink| {
                let (block, whole) = ([height, across], height - height % 4);
                (0..whole).step_by(4).for_each(|row| terms.of_blocks::<4>(entries.clone(), block, row, sink));
                (whole..height).for_each(|row| terms.of_blocks::<1>(entries.clone(), block, row, sink));
            }),
            _ => walk!(width, |entries, sink| terms.of_matrix(entries, width, sink)),
        }
    }
    typed!(with halves a.values.dtype(), a.indices.dtype(), run(a, operands))
}

/// A task takes the rows that start in its steps, and carries what it has of the row before them.
#[inline(never)]
fn walk<T: Number, I: Index>(
    offsets: &[I],
    width: usize,
    result: Sink<T>,
    sum: impl Fn(Range<usize>, Sink<T>) + Sync + Copy,
) -> Result<()> {
    let (rows, most) = (offsets.len() - 1, (TASK_TERMS / width).max(TASK_ENTRIES));
    let len = offsets[rows].get();
    let steps = (rows + len).div_ceil(ENOUGH_TASKS).clamp(most / 8, most);
    let start = |task: usize| {
        let row = rows_within(offsets, task * steps);
        (row, len.min(task * steps - row))
    };
    let (tasks, result) = ((rows + len).div_ceil(steps), &result);
    let carries = (tasks > 1).then(|| Tensor::empty(&[tasks, width], T::DTYPE, Device::Cpu)).transpose()?;
    try_parallel_for(tasks, |task| {
        let ((first_row, mut entry), (end_row, end)) = (start(task), start(task + 1));
        let carry = carries
            .as_ref()
            .filter(|_| task > 0)
            .map(|carries| Sink { target: first_element(carries), addend: ptr::null(), ..*result }.at(task * width));
        streamed(
            #[inline(always)]
            || {
                let (sum, mut next) = (sum, result.at(first_row * width));
                let mut sink = carry.unwrap_or(next);
                next = next.at(usize::from(carry.is_none()) * width);
                for offset in &offsets[first_row + usize::from(carry.is_none())..=end_row] {
                    let stop = offset.get().min(end);
                    sum(entry..stop, sink);
                    (entry, sink, next) = (stop, next, next.at(width));
                }
            },
        );
        Ok(())
    })?;
    for (task, carry) in carries.iter().flat_map(|carries| elements::<T>(carries).chunks(width).enumerate().skip(1)) {
        // SAFETY: the first task starts a row, so there is one before each later task's; the tasks are over.
        let row = unsafe { std::slice::from_raw_parts_mut(result.target.add((start(task).0 - 1) * width), width) };
        row.iter_mut().zip(carry).for_each(|(sum, &rest)| *sum += rest);
    }
    Ok(())
}

/// Each part of the columns scatters into a vector of its own.
pub(crate) fn of_columns(a: &Compressed, operands: Operands) -> Result<()> {
    fn run<V: Value, I: Index>(a: &Compressed, operands: Operands) -> Result<()> {
        let ((offsets, indices, values), x) = (arrays::<V, I>(a), operands.x.astype(V::Sum::DTYPE)?);
        let (x, rows, result) = (elements::<V::Sum>(&x), operands.out.size(), &sink_of::<V::Sum>(operands));
        let parts = (a.len() / (2 * rows).max(TASK_TERMS)).clamp(1, MOST_PARTS);
        let (sums, steps) = (Tensor::empty(&[parts, rows], V::Sum::DTYPE, Device::Cpu)?, a.rows() + a.len());
        try_parallel_for(parts, |part| {
            let [first, end] = [part, part + 1].map(|part| rows_within(offsets, part * steps.div_ceil(parts)));
            // SAFETY: only this task has this vector.
            let sums = unsafe { own::<V::Sum>(&sums, piece(part, rows, sums.size())) };
            sums.fill(V::Sum::zero());
            for (column, &factor) in (first..end).zip(&x[first..end]) {
                for (row, value) in indices[span(offsets, column)].iter().zip(&values[span(offsets, column)]) {
                    sums[row.get()] += value.wide() * factor;
                }
            }
            Ok(())
        })?;
        let sums = elements::<V::Sum>(&sums);
        try_parallel_for(rows.div_ceil(TASK_TERMS), |task| {
            for row in piece(task, TASK_TERMS, rows) {
                // SAFETY: only this task has this row.
                unsafe { result.at(row).put([(1..parts).fold(sums[row], |sum, part| sum + sums[part * rows + row])]) };
            }
            Ok(())
        })
    }
    typed!(with halves a.values.dtype(), a.indices.dtype(), run(a, operands))
}

pub(crate) fn of_ell(a: &Ell, operands: Operands) -> Result<()> {
    fn run<V: Value, I: Index>(a: &Ell, operands: Operands) -> Result<()> {
        let (indices, values, x) = (elements::<I>(&a.indices), elements::<V>(&a.values), operands.x);
        let (x, rows, result) = (x.astype(V::Sum::DTYPE)?, operands.out.size(), &sink_of::<V::Sum>(operands));
        let (x, each) =
            (elements::<V::Sum>(&x), (TASK_TERMS * rows / (values.len() + rows) + 1).next_multiple_of(ELL_ROWS));
        try_parallel_for(rows.div_ceil(each), |task| {
            let (own, terms) = (piece(task, each, rows), Terms { indices, values, x });
            let whole = own.end - own.len() % ELL_ROWS;
            // SAFETY: only this task has these rows.
            unsafe {
                for row in (own.start..whole).step_by(ELL_ROWS) {
                    terms.of_padded_rows::<ELL_ROWS>(row, rows, result.at(row));
                }
                (whole..own.end).for_each(|row| terms.of_padded_rows::<1>(row, rows, result.at(row)));
            }
            Ok(())
        })
    }
    typed!(with halves a.values.dtype(), a.indices.dtype(), run(a, operands))
}

/// Adds the product to `out`.
pub(crate) fn add_entries(a: &Entries, operands: Operands) -> Result<()> {
    fn run<V: Value, I: Index>(a: &Entries, operands: Operands) -> Result<()> {
        let (rows, x, tasks) =
            (elements::<I>(&a.rows), operands.x.astype(V::Sum::DTYPE)?, a.len().div_ceil(TASK_TERMS));
        let terms = Terms::<V, I> { indices: elements(&a.columns), values: elements(&a.values), x: elements(&x) };
        let (result, firsts) = (&sink_of::<V::Sum>(operands), Tensor::empty(&[tasks], V::Sum::DTYPE, Device::Cpu)?);
        // SAFETY: the indices are in range. Only the task in which a row starts writes it, and never its own first.
        try_parallel_for(tasks, |task| unsafe {
            let (entries, first, result) = (piece(task, TASK_TERMS, a.len()), own(&firsts, task..task + 1), *result);
            let mut sink = Sink { target: first.as_mut_ptr(), addend: ptr::null(), alpha: V::Sum::one(), ..result };
            let (mut row, mut sum) = (rows[entries.start], V::Sum::zero());
            for (entry, &next) in entries.clone().zip(&rows[entries]) {
                if next != row {
                    sink.put([sum]);
                    terms.ask_ahead(entry);
                    (row, sum, sink) = (next, V::Sum::zero(), result.at(next.get()));
                }
                sum += terms.term(entry);
            }
            sink.put([sum]);
            Ok(())
        })?;
        for (row, &sum) in rows.iter().step_by(TASK_TERMS).zip(elements(&firsts)) {
            // SAFETY: the row is in range, and the tasks are over.
            unsafe { result.at(row.get()).put([sum]) };
        }
        Ok(())
    }
    typed!(with halves a.values.dtype(), a.rows.dtype(), run(a, operands))
}

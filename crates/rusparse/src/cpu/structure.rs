//! The steps of conversions that counting does better than sorting and searching.

use ruda_core::{DType, Device, Result, piece};
use ruda_cpu::try_parallel_for;
use ruda_tensor::Tensor;

use super::{Index, elements, own, rows_within, span};
use crate::entries::Entries;

const TASK_STEPS: usize = 1 << 16;

macro_rules! indexed {
    ($indices:expr, $function:ident($($argument:expr),*)) => {
        if $indices.dtype() == DType::I32 { $function::<i32>($($argument),*) } else { $function::<i64>($($argument),*) }
    };
}

pub(crate) fn offsets_of(sorted: &Tensor, rows: usize) -> Result<Tensor> {
    fn run<I: Index>(sorted: &[I], rows: usize) -> Result<Tensor> {
        let offsets = Tensor::empty(&[rows + 1], I::DTYPE, Device::Cpu)?;
        try_parallel_for((rows + 1).div_ceil(TASK_STEPS), |task| {
            let rows = piece(task, TASK_STEPS, rows + 1);
            let [first, end] = [rows.start, rows.end].map(|row| sorted.partition_point(|own| own.get() < row));
            // SAFETY: only this task has these rows.
            let offsets = unsafe { own::<I>(&offsets, rows.clone()) };
            offsets.fill(I::of(end));
            // Neither loop has a branch that depends on the data.
            (first..end).rev().for_each(|entry| offsets[sorted[entry].get() - rows.start] = I::of(entry));
            offsets.iter_mut().rev().fold(I::of(end), |next, offset| {
                *offset = next.min(*offset);
                *offset
            });
            Ok(())
        })?;
        Ok(offsets)
    }
    indexed!(sorted, run(elements(sorted), rows))
}

pub(crate) fn expanded(offsets: &Tensor, len: usize) -> Result<Tensor> {
    fn run<I: Index>(offsets: &[I], len: usize) -> Result<Tensor> {
        let rows = Tensor::empty(&[len], I::DTYPE, Device::Cpu)?;
        try_parallel_for((offsets.len() + len).div_ceil(TASK_STEPS), |task| {
            let [first, end] = [task, task + 1].map(|task| rows_within(offsets, task * TASK_STEPS));
            // SAFETY: only this task has these rows.
            let (start, rows) = (offsets[first].get(), unsafe { own(&rows, offsets[first].get()..offsets[end].get()) });
            for row in first..end {
                rows[offsets[row].get() - start..offsets[row + 1].get() - start].fill(I::of(row));
            }
            Ok(())
        })?;
        Ok(rows)
    }
    indexed!(offsets, run(elements(offsets), len))
}

/// A counting sort by row, and then a sort of each row that needs it.
pub(crate) fn order(entries: &Entries, rows: usize) -> Result<Tensor> {
    fn run<I: Index>(numbers: &[I], columns: &[I], rows: usize) -> Result<Tensor> {
        let offsets = Tensor::zeros(&[rows + 2], DType::I64, Device::Cpu)?;
        let order = Tensor::empty(&[numbers.len()], DType::I64, Device::Cpu)?;
        // SAFETY: both are new.
        let (next, places) = unsafe { (own::<i64>(&offsets, 0..rows + 2), own::<i64>(&order, 0..numbers.len())) };
        numbers.iter().for_each(|row| next[row.get() + 2] += 1);
        (2..rows + 2).for_each(|row| next[row] += next[row - 1]);
        for (position, row) in numbers.iter().enumerate() {
            places[next[row.get() + 1].get()] = position as i64;
            next[row.get() + 1] += 1;
        }
        // A transpose's are in order already.
        let (offsets, tasks) = (&next[..=rows], if columns.is_sorted() { 0 } else { rows + numbers.len() });
        try_parallel_for(tasks.div_ceil(TASK_STEPS), |task| {
            let [first, end] = [task, task + 1].map(|task| rows_within(offsets, task * TASK_STEPS));
            let mut keyed = Vec::new();
            for row in first..end {
                // SAFETY: only this task has this row.
                let places = unsafe { own::<i64>(&order, span(offsets, row)) };
                keyed.clear();
                keyed.extend(places.iter().map(|&place| (columns[place.get()], place)));
                keyed.sort_unstable();
                places.iter_mut().zip(&keyed).for_each(|(place, key)| *place = key.1);
            }
            Ok(())
        })?;
        Ok(order)
    }
    indexed!(entries.rows, run(elements(&entries.rows), elements(&entries.columns), rows))
}

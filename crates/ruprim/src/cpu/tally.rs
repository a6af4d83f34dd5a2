//! Counting elements into bins.

use std::sync::Mutex;

use ruda_core::{Element, Result, piece};
use ruda_cpu::{num_threads, try_parallel_for};
use ruda_tensor::{Tensor, cpu::Block};

use super::{block, elements, shared, zeroed};

/// The elements that are cast at a time, and the fewest that are worth a thread.
const BATCH: usize = 1024;
const TASK_ELEMENTS: usize = 32 << 10;

/// `x` has one axis. `counts` is contiguous int64, and `edges` is contiguous float64 with one element more.
pub(crate) fn tally(x: &Tensor, edges: Option<&Tensor>, counts: &Tensor) -> Result<()> {
    let bins = counts.size();
    let Some(edges) = edges else { return count(x, counts, |value: i64| value as usize) };
    // SAFETY: by the contract.
    let edges = unsafe { shared::<f64>(edges.address(), 0..bins + 1) };
    let (low, high, scale) = (edges[0], edges[bins], bins as f64 / (edges[bins] - edges[0]));
    count(x, counts, |value: f64| {
        // The guess is right for nearly every element if the bins are equal.
        let guess = (((value - low) * scale) as u32 as usize).min(bins - 1);
        match value {
            _ if edges[guess] <= value && value < edges[guess + 1] => guess,
            _ if low <= value && value <= high => edges[1..bins].partition_point(|&edge| edge <= value),
            _ => usize::MAX,
        }
    })
}

/// Each thread counts by itself if the bins are few enough, and adds its counts in at the end.
fn count<T: Element>(x: &Tensor, counts: &Tensor, bin: impl Fn(T) -> usize + Sync) -> Result<()> {
    let (len, bins) = (x.size(), counts.size());
    let tasks = num_threads()?.min(len / TASK_ELEMENTS.max(32 * bins)).max(1);
    let count_into = |task: usize, counts: &mut [i64]| {
        let (mine, mut values) = (piece(task, len.div_ceil(tasks), len), [T::default(); BATCH]);
        for first in mine.clone().step_by(BATCH) {
            let (values, stride) = (&mut values[..BATCH.min(mine.end - first)], x.strides()[0]);
            let source = block(x, [0, stride]).offset(first as isize * stride);
            // SAFETY: the batch lies in `x`, and fits the array.
            unsafe { Block::dense(values.as_mut_ptr().cast(), T::DTYPE, BATCH).assign(source, [1, values.len()]) };
            values.iter().for_each(|&value| counts.get_mut(bin(value)).map_or((), |count| *count += 1));
        }
    };
    // SAFETY: `counts` is contiguous int64, and nothing else has it yet.
    let totals = unsafe { elements::<i64>(counts.address(), 0..bins) };
    if tasks == 1 {
        count_into(0, totals);
        return Ok(());
    }
    let totals = Mutex::new(totals);
    try_parallel_for(tasks, |task| {
        let mut own = zeroed(bins)?;
        count_into(task, &mut own);
        totals.lock().expect("no task panics").iter_mut().zip(own).for_each(|(total, own)| *total += own);
        Ok(())
    })
}

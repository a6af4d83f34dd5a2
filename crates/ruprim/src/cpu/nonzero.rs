//! The positions of the true elements of a mask.

use std::sync::atomic::{AtomicUsize, Ordering};

use ruda_core::{DType, Result, piece};
use ruda_cpu::try_parallel_for;
use ruda_tensor::Tensor;

use super::{elements, loops::Flag, shared};

const TASK_ELEMENTS: usize = 64 << 10;

/// `mask` is contiguous bool, and is not empty.
pub(crate) fn positions(mask: &Tensor) -> Result<Tensor> {
    // SAFETY: by the contract.
    let flags = |task| unsafe { shared::<Flag>(mask.address(), piece(task, TASK_ELEMENTS, mask.size())) };
    let counts: Vec<_> = (0..mask.size().div_ceil(TASK_ELEMENTS)).map(|_| AtomicUsize::new(0)).collect();
    try_parallel_for(counts.len(), |task| {
        counts[task].store(Flag::count(flags(task)), Ordering::Relaxed);
        Ok(())
    })?;
    let mut starts = vec![0];
    counts.into_iter().for_each(|count| starts.push(starts[starts.len() - 1] + count.into_inner()));
    let out = Tensor::empty(&[starts[starts.len() - 1]], DType::I64, mask.device())?;
    try_parallel_for(starts.len() - 1, |task| {
        // SAFETY: only this task has these positions.
        let (positions, mut found) = (unsafe { elements::<i64>(out.address(), starts[task]..starts[task + 1]) }, 0);
        let groups = flags(task).chunks(32).zip((task * TASK_ELEMENTS..).step_by(32));
        for (group, first) in groups.filter(|group| group.0.iter().fold(false, |any, flag| any | flag.is_set())) {
            // Every position is written, and only a true one is kept: no branch depends on the mask.
            for (position, &flag) in (first..).zip(group) {
                let Some(slot) = positions.get_mut(found) else { break };
                *slot = position as i64;
                found += usize::from(flag.is_set());
            }
        }
        Ok(())
    })?;
    Ok(out)
}

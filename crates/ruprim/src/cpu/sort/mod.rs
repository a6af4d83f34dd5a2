//! Sorting. Elements, or keys and positions, are packed into signed words, which one quicksort puts in order.

mod positions;
mod quick;
mod values;
#[cfg(target_arch = "x86_64")]
mod x86;

use ruda_core::{Result, with_element};
use ruda_tensor::Tensor;

use super::key::{Keyed, make_keys};
use crate::{job::Workspace, sort::Problem};

/// The elements that a task gets. A longer row is itself shared among the threads, if they have nothing else to do.
const TASK_ELEMENTS: usize = 16 << 10;
/// Short rows go together, in batches that stay in the level 1 cache.
const BATCH_ELEMENTS: usize = 2 << 10;

pub(crate) fn workspace_bytes(problem: &Problem) -> Result<usize> {
    let each = match problem.dtype.size() {
        _ if problem.positions => with_element!(problem.dtype, T => size_of::<<T as Keyed>::Key>()),
        1 | 2 => size_of::<i32>(),
        _ => return Ok(0),
    };
    Ok(Workspace::bytes_for(problem.rows * problem.len, each))
}

/// `x` and `out` are contiguous and apart, and the workspace is as large as [`workspace_bytes`] asks.
pub(crate) fn sort(problem: &Problem, x: &Tensor, out: &Tensor, workspace: &Workspace) -> Result<()> {
    let addresses = [x.address(), out.address(), workspace.address()];
    // SAFETY: by the contract.
    unsafe {
        match problem.dtype.size() {
            _ if problem.positions => {
                with_element!(problem.dtype, T => positions::sort(problem, make_keys::<T>, addresses))
            }
            1 => values::sort::<i8, i32>(problem, addresses),
            2 => values::sort::<i16, i32>(problem, addresses),
            4 => values::sort::<i32, i32>(problem, addresses),
            _ => values::sort::<i64, i64>(problem, addresses),
        }
    }
}

/// Calls `task` on runs of whole rows, given as a range of elements.
fn for_each_batch(problem: &Problem, task: impl Fn(std::ops::Range<usize>) -> Result<()> + Sync) -> Result<()> {
    let Problem { rows, len, .. } = *problem;
    let batch = (BATCH_ELEMENTS / len).max(1) * len;
    let run = |index| task(ruda_core::piece(index, batch, rows * len));
    if len > 2 * TASK_ELEMENTS && rows < 4 * ruda_cpu::num_threads()? {
        return (0..rows).try_for_each(run);
    }
    ruda_cpu::try_parallel_for((rows * len).div_ceil(batch), run)
}

/// Calls `task` on each piece of `words`, with the index of its first. Inside another task, that is on this thread.
fn for_each_piece<W: Send>(words: &mut [W], task: impl Fn(usize, &mut [W]) + Sync) -> Result<()> {
    let (address, len) = (words.as_mut_ptr() as usize, words.len());
    ruda_cpu::try_parallel_for(len.div_ceil(2 * TASK_ELEMENTS), |index| {
        let piece = ruda_core::piece(index, 2 * TASK_ELEMENTS, len);
        // SAFETY: each task has its own piece of the slice.
        task(piece.start, unsafe { super::elements(address, piece) });
        Ok(())
    })
}

//! A grouped product, as a product for each group.

use std::{cmp::Reverse, ops::Range, sync::OnceLock};

use ruda_core::{Axes, Result};
use ruda_cpu::{Isa, num_threads, parallel_for};

use super::gemm::{self, Config};
use crate::gemm::Problem;

/// The work of loading a group's weights, in rows.
const WEIGHTS_COST: usize = 16;
const WORK_PER_THREAD: usize = 1 << 17;

/// # Safety
/// The problem's matrices are valid, its batch is that of `b`, and there is a run of its rows for each step of that.
pub(crate) unsafe fn launch(problem: &Problem, runs: &[Range<usize>]) -> Result<()> {
    let ([_, n, k], isa, threads) = (problem.sizes(), Isa::current()?, num_threads()?);
    let multiply = |group: usize| {
        let ((a, b, _, out), rows) = (problem.matrices_at(group), &runs[group]);
        let (a, out) = (a.block(rows.clone(), 0..k), out.block(rows.clone(), 0..n));
        let product = Problem { batch: Axes::new(), a, b, out, ..*problem };
        // SAFETY: by the contract; the config needs no workspace.
        unsafe { gemm::launch(&product, Config::best(&product, isa).whole(), 0) }
    };
    let cost = |group: &usize| runs[*group].len() + WEIGHTS_COST;
    let mut groups: Vec<_> = (0..runs.len()).filter(|&group| n > 0 && !runs[group].is_empty()).collect();
    groups.sort_by_key(|group| Reverse(cost(group)));
    // A large group takes every thread. The others take one each, which packs their weights only once.
    let total: usize = groups.iter().map(cost).sum();
    let (large, small) = groups.split_at(groups.partition_point(|group| 2 * threads * cost(group) > total));
    large.iter().try_for_each(|&group| multiply(group))?;
    let (failure, threads) = (OnceLock::new(), threads.min(total.saturating_mul(n * k) / WORK_PER_THREAD).max(1));
    parallel_for(threads, small.len(), |index| _ = multiply(small[index]).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}

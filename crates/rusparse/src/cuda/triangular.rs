//! Solves and factorisations, in one launch each: a row waits for those that it needs, which were handed out before it.

use ruda_core::{DType, Layout, Result};
use ruda_cuda::Gpu;
use ruda_tensor::Tensor;

use super::{Kernel, Problem, THREADS};
use crate::{
    compressed::{Compressed, Diagonal},
    factor::Method,
    steps::positions,
    triangular::{Analysis, Substitution},
};

/// More would slow the few that have work with their polling.
fn waiting_threads(wanted: usize, beside: &Tensor) -> Result<usize> {
    Ok(wanted.min(Gpu::get(beside.device().index())?.limits.multiprocessors * THREADS))
}

fn counter(value: usize, beside: &Tensor) -> Result<Tensor> {
    Tensor::full(&[], value as i64, DType::I64, beside.device())
}

pub(crate) fn find_diagonal(a: &Compressed, shift: i64, Diagonal { starts, ends, values }: &Diagonal) -> Result<()> {
    let read = &[&a.offsets, &a.indices, &a.values].map(Some);
    let problem = Problem { read, written: &[starts, ends, values], words: &[a.rows(), shift as usize] };
    // SAFETY: this is the first problem of `analyse.cu`.
    unsafe { Kernel::Diagonal.of(values, starts).launch(a.rows(), problem) }
}

/// Kahn's order, which goes level by level. Within a level it varies from run to run, which no result depends on.
pub(crate) fn order_rows(a: &Compressed, [starts, ends]: &[Tensor; 2], lower: bool) -> Result<Tensor> {
    let (rows, transpose) = (a.rows(), a.transposed(a.rows())?);
    let [firsts, lasts] = &transpose.diagonal(0)?.bounds(&transpose, !lower);
    let waits = ruprim::subtract(ends, starts)?.astype(DType::I64)?;
    let (ready, order) =
        (positions(&ruprim::logical_not(&waits)?)?, Tensor::full(&[rows], -1, starts.dtype(), waits.device())?);
    order.narrow(0, 0..ready.size()).assign(&ready)?;
    let written = &[&waits, &order, &counter(0, starts)?, &counter(ready.size(), starts)?];
    let problem = Problem { read: &[firsts, lasts, &transpose.indices].map(Some), written, words: &[rows] };
    // SAFETY: this is the second problem of `analyse.cu`.
    unsafe { Kernel::Order.of(&a.values, starts).launch(waiting_threads(rows, starts)?, problem)? };
    Ok(order)
}

pub(crate) fn solve(Substitution { analysis, indices, values, pivots, b, x }: &Substitution) -> Result<()> {
    let (rows, [starts, ends]) = (x.shape()[0], &analysis.bounds);
    let lanes = match indices.size() / rows {
        _ if x.size() >= 8 * rows => 1,
        ..8 => 1,
        8..64 => 4,
        _ => 32,
    };
    let words = Layout::contiguous(&[x.size() * x.dtype().size() / 4])?;
    let arrays = [starts, ends, indices, values, b].map(Some);
    let read = &[&arrays[..], &[pivots.as_ref(), analysis.order.as_ref()]].concat();
    // SAFETY: the words are those of `x`, and this is the problem of `substitute.cu`.
    unsafe {
        x.reinterpret(DType::I32, words, 0).assign(&Tensor::full(&[], -1, DType::I32, x.device())?)?;
        let problem = Problem { read, written: &[x, &counter(0, x)?], words: &[rows, x.size() / rows] };
        Kernel::Substitute { lanes }.of(x, indices).launch(waiting_threads(x.size() * lanes, x)?, problem)
    }
}

pub(crate) fn factor(a: &Compressed, analysis: &Analysis, method: Method) -> Result<()> {
    let read = &[Some(&a.offsets), Some(&a.indices), Some(&analysis.diagonal.starts), analysis.order.as_ref()];
    let are_done = Tensor::zeros(&[a.rows()], DType::I32, a.values.device())?;
    let problem = Problem { read, written: &[&a.values, &are_done, &counter(0, &are_done)?], words: &[a.rows()] };
    let instance = Kernel::Factor { is_cholesky: method == Method::Cholesky }.of(&a.values, &a.indices);
    // SAFETY: this is the problem of `factor.cu`.
    unsafe { instance.launch(waiting_threads(a.rows(), &are_done)?, problem) }
}

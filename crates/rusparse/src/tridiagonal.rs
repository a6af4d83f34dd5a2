//! Batches of tridiagonal systems.

use rublas::arrays::{deliver, inexact, widened};
use ruda_core::{Device, Dims, Error, Result, broadcast_shapes, ensure, error};
use ruda_tensor::Tensor;

use crate::call::{Dense, call};

/// Solves each system by elimination with partial pivoting. The last axes hold the systems, and the others broadcast.
///
/// `lower` and `upper` are one shorter than `diagonal`; or they are as long, and the first of `lower` and the last of
/// `upper` are ignored. On a GPU a singular system is raised by the next synchronisation.
pub fn gtsv(lower: &Tensor, diagonal: &Tensor, upper: &Tensor, b: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    let named = [("lower", lower), ("diagonal", diagonal), ("upper", upper), ("b", b)];
    call("gtsv", [], Dense::of(named, out), |[], operands, [], out| {
        let (mut batch, side) = (ruda_core::Shape::new(), b.shape().last().copied().unwrap_or(0));
        for ((name, _), x) in named.into_iter().zip(operands) {
            let fits = |len: usize| len == side || (len + 1 == side && matches!(name, "lower" | "upper"));
            let Some((_, own)) = x.shape().split_last().filter(|split| fits(*split.0)) else {
                return Err(error!(Value, "{name} is {} and b is {}", Dims(x.shape()), Dims(b.shape())));
            };
            batch = broadcast_shapes(&batch, own)?;
        }
        ensure!(batch.len() < ruda_core::MAX_RANK - 1, Value, "there are too many axes");
        let dtype = inexact(operands.iter().fold(b.dtype(), |dtype, x| dtype.promote(x.dtype())));
        // A GPU's neighbouring threads take neighbouring systems.
        let axis = if out.unwrap_or(operands[0]).device() == Device::Cpu { batch.len() } else { 0 };
        let shape = [&[4], &batch[..axis], &[side], &batch[axis..]].concat();
        let work = Tensor::zeros(&shape, widened(dtype), operands[0].device())?;
        let part = |index: usize| {
            Result::<_>::Ok(work.index(&[ruda_core::Index::At(index as isize)])?.moved(axis, batch.len()))
        };
        for (index, x) in operands.into_iter().enumerate() {
            let (len, last) = (if index.is_multiple_of(2) { side.saturating_sub(1) } else { side }, x.rank() - 1);
            let first = if index == 0 { x.shape()[last] - len } else { 0 };
            part(index)?.narrow(batch.len(), 0..len).assign(&x.narrow(last, first..first + len))?;
        }
        if work.size() > 0 {
            dispatch!(work.device(), tridiagonal::solve(&work, work.size() / 4 / side, side))?;
        }
        deliver(&part(3)?.copy()?, dtype, out)
    })
}

pub(crate) fn singular(system: i64, row: i64) -> Error {
    error!(Value, "tridiagonal system {system} is singular: the pivot of row {row} is zero")
}

//! What a network's runner adds to a product: a residual, and a weight that has been packed.

use ruda_core::{DType, Device, Result, ensure};
use ruda_tensor::Tensor;

use super::{Gemm, Problem};
use crate::{Panels, cpu};

/// In bytes.
pub(crate) fn distance(from: &Tensor, to: &Tensor) -> isize {
    to.address().wrapping_sub(from.address()) as isize
}

impl Gemm<'_> {
    /// On the CPU or CUDA. The residual lies as `out` does, and is added before the activation. With panels, `b` is one
    /// matrix, and gives only its shape.
    #[doc(hidden)]
    pub fn run_fused(self, panels: Option<&Panels>, residual: Option<&Tensor>, out: &Tensor) -> Result<()> {
        let call = Gemm { out: Some(out), ..self };
        let checked = call.check()?;
        let fits = |residual: &Tensor| residual.lies_like(out) && !residual.may_overlap(out);
        let is_apart = !call.clobbers_an_operand(out) && !matches!(out.device(), Device::Ascend(_));
        ensure!(is_apart && residual.is_none_or(fits), Value, "{out:?} cannot take this product");
        if out.size() == 0 {
            return Ok(());
        }
        let mut problem = checked.problem(out.address(), out.strides());
        problem.residual = residual.map(|residual| distance(out, residual));
        let Some(panels) = panels else {
            residual.map_or(Ok(()), |residual| residual.read_on(&ruda_tensor::Stream::current(out.device())?))?;
            return call.run_problem(&problem, out);
        };
        let is_packed = self.b.rank() == 2 && panels.shape() == [1, problem.b.rows, problem.b.columns];
        ensure!(is_packed && (problem.sum, out.device()) == (DType::F32, Device::Cpu), Value, "the panels do not fit");
        // SAFETY: the problem's matrices are these live tensors, and only `out` is written.
        unsafe { cpu::gemm::launch(&Problem { b: panels.matrix(0), ..problem }, cpu::gemm::Config::PANELS, 0) }
    }
}

//! The product with a weight of four bits: the checks, and the dispatch to a backend.

use ruda_core::{DType, Device, Dims, Kind, Named, Result, ensure, error};
use ruda_tensor::{Tensor, check_output, common_device};

use super::{Int4Weight, check_float, layout::Packed};
use crate::{
    arrays::{deliver, detour},
    cpu,
    kernel::Choice,
};

/// `x @ weight.dequantize().T + bias`, in the dtype of `x`, which is `[..., K]`. The dense weight is never built.
pub fn int4_matmul(x: &Tensor, weight: &Int4Weight, bias: Option<&Tensor>, out: Option<&Tensor>) -> Result<Tensor> {
    if let Some(detour) = detour([x, &weight.packed.words].into_iter().chain(bias), out) {
        return detour.always("int4_matmul", |site| {
            int4_matmul(site.of(x), &weight.with_words(site.of(&weight.packed.words))?, site.of_some(bias), site.out())
        });
    }
    let multiply = || {
        let shape = check(x, weight, bias, out)?;
        let inputs = || [x].into_iter().chain(bias);
        let is_direct = |out: &&Tensor| {
            out.dtype() == x.dtype() && out.is_contiguous() && !inputs().any(|input| input.may_overlap(out))
        };
        let target = out.filter(is_direct).cloned().map_or_else(|| Tensor::empty(&shape, x.dtype(), x.device()), Ok)?;
        if target.size() > 0 {
            let problem = Problem::new(x, weight, bias)?;
            let choice = problem.choices()?[0];
            let bytes = problem.workspace_bytes(choice);
            let workspace = (bytes > 0).then(|| Tensor::empty(&[bytes], DType::U8, x.device())).transpose()?;
            problem.launch(choice, &target, workspace.as_ref())?;
        }
        deliver(&target, x.dtype(), out)
    };
    multiply().named("int4_matmul")
}

/// The result's shape.
pub(crate) fn check(
    x: &Tensor,
    weight: &Int4Weight,
    bias: Option<&Tensor>,
    out: Option<&Tensor>,
) -> Result<Vec<usize>> {
    common_device([("x", Some(x)), ("weight", Some(&weight.packed.words)), ("bias", bias), ("out", out)])?;
    let [n, k] = weight.shape;
    ensure!(
        x.shape().last() == Some(&k),
        Value,
        "x is {} and weight is {n}x{k}; their last sizes must match",
        Dims(x.shape())
    );
    check_float("x", x.dtype())?;
    if let Some(bias) = bias {
        bias.broadcast_to(&[n])
            .map_err(|_| error!(Value, "bias must have {n} elements, and is {}", Dims(bias.shape())))?;
        ensure!(bias.dtype().kind() != Kind::Complex, Type, "bias cannot be {}", bias.dtype());
    }
    let shape = [&x.shape()[..x.rank() - 1], &[n]].concat();
    out.map_or(Ok(()), |out| check_output(out, &shape, x.dtype())).map(|()| shape)
}

/// A checked product that is not empty.
pub(crate) struct Problem<'a> {
    /// `[tokens, K]`.
    pub(crate) x: Tensor,
    pub(crate) weight: &'a Packed,
    /// `[features]`.
    pub(crate) bias: Option<Tensor>,
    pub(crate) features: usize,
}

impl<'a> Problem<'a> {
    pub(crate) fn new(x: &Tensor, weight: &'a Int4Weight, bias: Option<&Tensor>) -> Result<Self> {
        let [features, k] = weight.shape;
        let bias = bias.map(|bias| bias.broadcast_to(&[features])).transpose()?;
        Ok(Self { x: x.reshaped(&[x.size() / k, k])?, weight: &weight.packed, bias, features })
    }

    pub(crate) fn tokens(&self) -> usize {
        self.x.shape()[0]
    }

    /// The steps of k that the weight has, with its padding.
    pub(crate) fn depth(&self) -> usize {
        self.weight.lens()[1] * super::layout::DEPTH
    }

    /// The best first.
    pub(crate) fn choices(&self) -> Result<Vec<Choice>> {
        Ok(match self.x.device() {
            #[cfg(feature = "cuda")]
            Device::Cuda(index) => crate::cuda::int4::Config::all(self, &ruda_cuda::Gpu::get(index)?.limits)?
                .into_iter()
                .map(Choice::CudaInt4)
                .collect(),
            _ => cpu::int4::Config::all(self).map(Choice::CpuInt4).to_vec(),
        })
    }

    pub(crate) fn workspace_bytes(&self, choice: Choice) -> usize {
        match (choice, self.x.device()) {
            #[cfg(feature = "cuda")]
            (Choice::CudaInt4(config), _) => config.workspace_layout(self).iter().sum(),
            (Choice::CpuInt4(config), Device::Cpu) => config.workspace_layout(self).iter().sum(),
            _ => 0,
        }
    }

    /// The choice is one of [`Problem::choices`]. `out` is contiguous, and it and the workspace overlap nothing.
    pub(crate) fn launch(&self, choice: Choice, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        match (choice, workspace) {
            #[cfg(feature = "cuda")]
            (Choice::CudaInt4(config), _) => crate::cuda::int4::launch(self, config, out, workspace),
            (Choice::CpuInt4(config), Some(workspace)) if out.device() == Device::Cpu => {
                cpu::int4::launch(self, config, out, workspace)
            }
            _ => Err(out.device().not_built()),
        }
    }
}

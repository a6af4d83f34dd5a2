//! Matrix multiplication: the calls, and their dispatch to a backend.

mod check;
mod fused;
mod problem;

use std::fmt;

use check::Checked;
pub(crate) use check::sum_dtype;
#[cfg(feature = "cuda")]
pub(crate) use fused::distance;
pub(crate) use problem::{Matrix, Problem};
use ruda_core::{Backend, DType, Device, Named, Result, Scalar, Support};
use ruda_tensor::{Detour, Tensor};

#[cfg(feature = "ascend")]
use crate::ascend;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::{Activation, Precision, Transpose, cpu};

/// `numpy.matmul`: batches broadcast, and a vector counts as one row on the left or one column on the right.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Gemm::matmul(a, b).run()
}

/// `activation(x @ weight.T + bias)`, in one pass.
pub fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, activation: Option<Activation>) -> Result<Tensor> {
    Gemm::linear(x, weight).addend(bias).activation(activation).run()
}

/// `activation(alpha * a @ b + beta * c)`, with every option.
///
/// ```
/// use rublas::{Gemm, Transpose};
/// # use ruda_tensor::Tensor;
///
/// let a = Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let c = Tensor::from_slice(&[1.0, 1.0, 1.0, 1.0], &[2, 2])?;
/// Gemm::new(&a, &a).trans_a(Transpose::Yes).addend(&c).beta(-10).out(&c).run()?;
/// assert_eq!(c.to_vec::<f64>()?, [0.0, 4.0, 4.0, 10.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Gemm<'a> {
    call: Call,
    a: &'a Tensor,
    b: &'a Tensor,
    c: Option<&'a Tensor>,
    out: Option<&'a Tensor>,
    trans_a: Transpose,
    trans_b: Transpose,
    alpha: Scalar,
    beta: Option<Scalar>,
    activation: Option<Activation>,
    out_dtype: Option<DType>,
    precision: Precision,
}

/// The function that the user called, for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Matmul,
    Gemm,
    Linear,
}

impl<'a> Gemm<'a> {
    /// The product of `a` and `b`, which follow the rules of [`matmul`].
    #[inline]
    pub fn new(a: &'a Tensor, b: &'a Tensor) -> Self {
        Self {
            call: Call::Gemm,
            a,
            b,
            c: None,
            out: None,
            trans_a: Transpose::No,
            trans_b: Transpose::No,
            alpha: Scalar::Bool(true),
            beta: None,
            activation: None,
            out_dtype: None,
            precision: Precision::Full,
        }
    }

    /// [`matmul`], to add options to.
    #[inline]
    pub fn matmul(a: &'a Tensor, b: &'a Tensor) -> Self {
        Self { call: Call::Matmul, ..Self::new(a, b) }
    }

    /// [`linear`], to add options to. The bias is the addend.
    #[inline]
    pub fn linear(x: &'a Tensor, weight: &'a Tensor) -> Self {
        Self { call: Call::Linear, trans_b: Transpose::Yes, ..Self::new(x, weight) }
    }

    ruda_core::setters! {
        /// Adds `c`, broadcast to the result's shape.
        addend(c: Option<&'a Tensor>);
        /// Scales the product. With zero, `a` and `b` are not read.
        alpha(alpha: Scalar);
        /// Transposes `a` first.
        trans_a(trans_a: Transpose);
        /// Transposes `b` first.
        trans_b(trans_b: Transpose);
        /// Applies a function to the result.
        activation(activation: Option<Activation>);
        /// Writes the result here. It may overlap the operands, and its dtype acts as `out_dtype`.
        out(out: Option<&'a Tensor>);
        /// The result's dtype. The sums are at least as wide, so int8 into int32 does not wrap.
        out_dtype(out_dtype: Option<DType>);
        /// Allows a faster and less exact product.
        precision(precision: Precision);
    }

    /// Scales the addend; the default is one. With zero, the addend is not read.
    #[inline]
    pub fn beta(mut self, beta: impl Into<Scalar>) -> Self {
        self.beta = Some(beta.into());
        self
    }

    /// Queues the work on the current stream, and returns the result.
    #[inline]
    pub fn run(&self) -> Result<Tensor> {
        self.run_by(Self::check_and_run).named(self.call.name())
    }

    /// Runs the call in the given way, unless the device declines and it goes through the host.
    #[inline]
    pub(crate) fn run_by(&self, way: impl Fn(&Self) -> Result<Tensor>) -> Result<Tensor> {
        let Some(detour) = Detour::open("rublas", [self.a, self.b].into_iter().chain(self.c), self.out) else {
            return way(self);
        };
        detour.if_declined(self.call.name(), |site| match site.of(self.a) {
            a if a.device() == Device::Cpu => {
                Gemm { a, b: site.of(self.b), c: site.of_some(self.c), out: site.out(), ..*self }.run()
            }
            _ => way(self),
        })
    }

    fn check_and_run(&self) -> Result<Tensor> {
        let checked = self.check()?;
        let out = match self.out {
            Some(out) if !self.clobbers_an_operand(out) => out.clone(),
            _ => Tensor::empty(&checked.shape, checked.dtype, checked.device)?,
        };
        self.run_checked(&checked, &out)?;
        match self.out {
            Some(target) => target.assign(&out).map(|()| target.clone()),
            None => Ok(out),
        }
    }

    /// For a block of a larger result, which shares no element with the operands even if it lies between theirs.
    pub(crate) fn run_into(self, out: &Tensor) -> Result<()> {
        let call = Gemm { out: Some(out), ..self };
        call.run_checked(&call.check()?, out)
    }

    #[inline]
    fn run_checked(&self, checked: &Checked, out: &Tensor) -> Result<()> {
        if out.size() == 0 {
            return Ok(());
        }
        self.run_problem(&checked.problem(out.address(), out.strides()), out)
    }

    #[inline]
    fn run_problem(&self, problem: &Problem, out: &Tensor) -> Result<()> {
        let config = Config::best(problem, out.device())?;
        let workspace = match config.workspace_bytes(problem) {
            0 => None,
            bytes => Some(Tensor::empty(&[bytes], DType::U8, out.device())?),
        };
        self.launch(problem, config, out, workspace.as_ref())
    }

    /// Each element of the addend is read just before the same element of the result is written.
    pub(crate) fn clobbers_an_operand(&self, out: &Tensor) -> bool {
        let addend = self.c.filter(|c| !c.is_same_view(out));
        [self.a, self.b].into_iter().chain(addend).any(|operand| operand.may_overlap(out))
    }

    /// `problem` was made from this call and `out`, `config` suits it, and the workspace is as it asks.
    #[cfg_attr(not(any(feature = "cuda", feature = "ascend")), expect(unused_variables))]
    pub(crate) fn launch(
        &self,
        problem: &Problem,
        config: Config,
        out: &Tensor,
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let scratch = workspace.map_or(0, Tensor::address);
        match config {
            // SAFETY: the problem's matrices are these live tensors, and only `out` and the workspace are written.
            Config::Cpu(config) => unsafe { cpu::gemm::launch(problem, config, scratch) },
            #[cfg(feature = "cuda")]
            Config::Cuda(config) => {
                let inputs = [self.a, self.b].into_iter().chain(self.c);
                let stream = ruda_tensor::Stream::prepared(inputs, &[out, workspace.unwrap_or(out)])?;
                // SAFETY: likewise, and their use on this stream is announced.
                unsafe { cuda::gemm::launch(problem, config, scratch, stream.cuda()?) }
            }
            #[cfg(feature = "ascend")]
            Config::Cube => ascend::gemm::run(problem, [self.a, self.b], self.c, out, workspace),
        }
    }

    /// What a plan asks for. On Ascend, a call without a workspace finds its own.
    pub(crate) fn planned_workspace(&self, problem: &Problem, config: Config) -> Result<usize> {
        #[cfg(feature = "ascend")]
        if config == Config::Cube && problem.out.rows * problem.out.columns * problem.batch_count() > 0 {
            let mut program = ruda_tensor::ascend::Program::new(self.a.device());
            let planned = ascend::gemm::plan(&mut program, problem, [self.a, self.b], self.c);
            return Ok(ruda_tensor::unless_declined(planned.and_then(|_| program.workspace_bytes()))?.unwrap_or(0));
        }
        Ok(config.workspace_bytes(problem))
    }
}

impl Call {
    fn name(self) -> &'static str {
        match self {
            Self::Matmul => "matmul",
            Self::Gemm => "gemm",
            Self::Linear => "linear",
        }
    }

    fn operand_names(self) -> [&'static str; 3] {
        if self == Self::Linear { ["x", "weight", "bias"] } else { ["a", "b", "c"] }
    }
}

/// One way to run a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Config {
    Cpu(cpu::gemm::Config),
    #[cfg(feature = "cuda")]
    Cuda(cuda::gemm::Config),
    /// TE chooses the tiles on Ascend.
    #[cfg(feature = "ascend")]
    Cube,
}

impl Config {
    #[inline]
    pub(crate) fn best(problem: &Problem, device: Device) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::Cpu(cpu::gemm::Config::best(problem, ruda_cpu::Isa::current()?))),
            #[cfg(feature = "cuda")]
            Device::Cuda(index) => {
                Ok(Self::Cuda(cuda::gemm::Config::best(problem, &ruda_cuda::Gpu::get(index)?.limits)))
            }
            #[cfg(feature = "ascend")]
            Device::Ascend(_) => Ok(Self::Cube),
            other => Err(other.not_built()),
        }
    }

    /// Every config that suits the problem.
    pub(crate) fn all(problem: &Problem, device: Device) -> Result<Vec<Self>> {
        match device {
            Device::Cpu => Ok(cpu::gemm::Config::all(problem, ruda_cpu::Isa::current()?).map(Self::Cpu).collect()),
            #[cfg(feature = "cuda")]
            Device::Cuda(index) => {
                Ok(cuda::gemm::Config::all(problem, &ruda_cuda::Gpu::get(index)?.limits).map(Self::Cuda).collect())
            }
            #[cfg(feature = "ascend")]
            Device::Ascend(_) => Ok(vec![Self::Cube]),
            other => Err(other.not_built()),
        }
    }

    pub(crate) fn suits(self, problem: &Problem, device: Device) -> Result<bool> {
        match (self, device) {
            (Self::Cpu(config), Device::Cpu) => Ok(config.suits(problem, ruda_cpu::Isa::current()?)),
            #[cfg(feature = "cuda")]
            (Self::Cuda(config), Device::Cuda(index)) => Ok(config.suits(problem, &ruda_cuda::Gpu::get(index)?.limits)),
            #[cfg(feature = "ascend")]
            (Self::Cube, Device::Ascend(_)) => Ok(true),
            _ => Ok(false),
        }
    }

    #[inline]
    pub(crate) fn workspace_bytes(self, problem: &Problem) -> usize {
        match self {
            Self::Cpu(config) => config.workspace_bytes(problem),
            #[cfg(feature = "cuda")]
            Self::Cuda(config) => config.workspace_bytes(problem),
            #[cfg(feature = "ascend")]
            Self::Cube => 0,
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(config) => config.fmt(f),
            #[cfg(feature = "cuda")]
            Self::Cuda(config) => config.fmt(f),
            #[cfg(feature = "ascend")]
            Self::Cube => f.write_str("cube"),
        }
    }
}

/// The CPU and CUDA have a kernel that casts its operands as it reads them, and so takes every dtype.
#[cfg_attr(not(feature = "ascend"), expect(unused_variables))]
pub(crate) fn support(dtype: DType, backend: Backend) -> Support {
    match backend {
        Backend::Cpu => Support::Native,
        #[cfg(feature = "cuda")]
        Backend::Cuda => Support::Native,
        #[cfg(feature = "ascend")]
        Backend::Ascend if ascend::gemm::is_native([dtype; 2], None, sum_dtype(dtype, dtype), dtype) => Support::Native,
        #[cfg(feature = "ascend")]
        Backend::Ascend => Support::ThroughHost,
        _ => Support::Unsupported,
    }
}

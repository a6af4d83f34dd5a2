//! The plan for the general product.

use ruda_core::{DType, Device, Layout, Named, Result, ensure};
use ruda_tensor::{PlannedOperand, Tensor, check_workspace, common_device};

use super::{Choice, MatmulConfig, choose};
use crate::{Gemm, Precision, gemm::Config};

/// A plan for [`matmul`](crate::matmul) on operands of fixed shapes, strides, dtypes and device.
///
/// ```
/// # use ruda_tensor::Tensor;
/// # use ruda_core::{DType, Device};
/// let a = Tensor::ones(&[2, 2], DType::F32, Device::Cpu)?;
/// let plan = rublas::kernel::Matmul::new(&a, &a)?;
/// let (out, workspace) = (a.copy()?, Tensor::zeros(&[plan.workspace_bytes()], DType::U8, Device::Cpu)?);
/// plan.launch(&a, &a, &out, Some(&workspace))?;
/// assert_eq!(out.to_vec::<f32>()?, [2.0; 4]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Matmul {
    operands: [PlannedOperand; 2],
    out_dtype: DType,
    precision: Precision,
    config: Config,
    configs: Vec<Choice>,
    workspace_bytes: usize,
}

impl Matmul {
    /// Plans the product of tensors like `a` and `b`, with the config that `matmul` would choose.
    pub fn new(a: &Tensor, b: &Tensor) -> Result<Self> {
        Self::with_options(a, b, None, None, Precision::Full)
    }

    /// Like [`Matmul::new`], with one of [`Matmul::configs`] and the options of [`Gemm`].
    pub fn with_options(
        a: &Tensor,
        b: &Tensor,
        config: Option<MatmulConfig>,
        out_dtype: Option<DType>,
        precision: Precision,
    ) -> Result<Self> {
        let plan = || {
            let call = Gemm::matmul(a, b).out_dtype(out_dtype).precision(precision);
            let checked = call.check()?;
            let problem = checked.problem(0, Layout::contiguous(&checked.shape)?.strides());
            let best = Config::best(&problem, checked.device)?;
            let others = Config::all(&problem, checked.device)?.into_iter().filter(|&other| other != best);
            let configs: Vec<_> = [best].into_iter().chain(others).map(Choice::Gemm).collect();
            let config = if let Choice::Gemm(config) = choose(config, &configs)?.0 { config } else { best };
            Ok(Self {
                operands: [a, b].map(PlannedOperand::like),
                out_dtype: checked.dtype,
                precision,
                config,
                configs,
                workspace_bytes: call.planned_workspace(&problem, config)?,
            })
        };
        plan().named("Matmul")
    }

    /// The config in use.
    pub fn config(&self) -> MatmulConfig {
        MatmulConfig(Choice::Gemm(self.config))
    }

    /// Every config that suits the operands, the default first.
    pub fn configs(&self) -> Vec<MatmulConfig> {
        self.configs.iter().copied().map(MatmulConfig).collect()
    }

    /// The size of the workspace that [`Matmul::launch`] needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Queues the product on the current stream. `out` and the workspace may overlap nothing.
    pub fn launch(&self, a: &Tensor, b: &Tensor, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        self.check_and_launch(a, b, out, workspace).named("Matmul.launch")
    }

    fn check_and_launch(&self, a: &Tensor, b: &Tensor, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        let device = common_device([("a", Some(a)), ("b", Some(b)), ("out", Some(out)), ("workspace", workspace)])?;
        self.operands[0].check("a", a)?;
        self.operands[1].check("b", b)?;
        let call = Gemm::matmul(a, b).out(out).out_dtype(self.out_dtype).precision(self.precision);
        let checked = call.check()?;
        ensure!(!call.clobbers_an_operand(out), Value, "out overlaps an operand");
        if out.size() == 0 {
            return Ok(());
        }
        let problem = checked.problem(out.address(), out.strides());
        // The layout of `out` decides whether a batch is folded into one product.
        let (config, strides) = (self.config, out.strides());
        ensure!(
            config.suits(&problem, device)?,
            Value,
            "the config \"{config}\" does not suit an out with strides {strides:?}"
        );
        // Operands that are less aligned than the plan's can need more than it said.
        let needed =
            if let Device::Ascend(_) = device { self.workspace_bytes } else { config.workspace_bytes(&problem) };
        let workspace = check_workspace(workspace, needed, &[a, b, out])?;
        call.run_by(|call| call.launch(&problem, config, out, workspace).map(|()| out.clone())).map(drop)
    }
}

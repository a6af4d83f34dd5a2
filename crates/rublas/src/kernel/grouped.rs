//! The plan for a grouped product.

use ruda_core::{DType, Device, Layout, Named, Result, ensure};
use ruda_tensor::{PlannedOperand, Tensor};

use super::{Choice, MatmulConfig, choose};
use crate::grouped::Grouped;

/// A plan for [`grouped_matmul`](crate::grouped_matmul). The offsets' values may change from launch to launch.
#[derive(Clone, Debug)]
pub struct GroupedMatmul {
    operands: [PlannedOperand; 3],
    config: MatmulConfig,
    choices: Vec<Choice>,
}

impl GroupedMatmul {
    /// Plans for tensors like these, with one of [`GroupedMatmul::configs`] or else the best.
    pub fn new(a: &Tensor, weights: &Tensor, offsets: &Tensor, config: Option<MatmulConfig>) -> Result<Self> {
        let plan = || {
            let call = Grouped { a, weights, offsets };
            let (shape, dtype) = call.check(None)?;
            let is_wide = matches!(offsets.dtype(), DType::I32 | DType::I64);
            ensure!(is_wide, Type, "a plan's offsets must be int32 or int64, not {}", offsets.dtype());
            let choices = call.choices(0, &Layout::contiguous(&shape)?, dtype)?;
            Ok(Self {
                operands: [a, weights, offsets].map(PlannedOperand::like),
                config: choose(config, &choices)?,
                choices,
            })
        };
        plan().named("GroupedMatmul")
    }

    /// The config in use.
    pub fn config(&self) -> MatmulConfig {
        self.config
    }

    /// Every config that suits the operands, the default first.
    pub fn configs(&self) -> Vec<MatmulConfig> {
        self.choices.iter().copied().map(MatmulConfig).collect()
    }

    /// The size of the workspace that [`GroupedMatmul::launch`] needs.
    pub fn workspace_bytes(&self) -> usize {
        0
    }

    /// Queues the product on the current stream. `out` may overlap nothing.
    pub fn launch(
        &self,
        a: &Tensor,
        weights: &Tensor,
        offsets: &Tensor,
        out: &Tensor,
        _workspace: Option<&Tensor>,
    ) -> Result<()> {
        let launch = || {
            let (call, operands) = (Grouped { a, weights, offsets }, [a, weights, offsets]);
            (0..3).try_for_each(|at| self.operands[at].check(["a", "weights", "offsets"][at], operands[at]))?;
            call.check(Some(out))?;
            ensure!(!operands.iter().any(|operand| operand.may_overlap(out)), Value, "out overlaps an operand");
            if let Device::Ascend(_) = out.device() {
                return crate::grouped_matmul(a, weights, offsets, Some(out)).map(drop);
            }
            call.launch(choose(Some(self.config), &call.choices(out.address(), out.layout(), out.dtype())?)?.0, out)
        };
        launch().named("GroupedMatmul.launch")
    }
}

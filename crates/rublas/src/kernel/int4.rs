//! The plan for a product with a weight of four bits.

use ruda_core::{Device, Dims, Named, Result, ensure};
use ruda_tensor::{PlannedOperand, Tensor, check_workspace, common_device};

use super::{Choice, MatmulConfig, choose};
use crate::{
    Int4Weight,
    int4::matmul::{Problem, check},
};

/// A plan for [`int4_matmul`](crate::int4_matmul), for any weight of one shape, group size and device.
#[derive(Clone, Debug)]
pub struct Int4Matmul {
    operands: [PlannedOperand; 2],
    config: MatmulConfig,
    choices: Vec<Choice>,
    workspace_bytes: usize,
}

impl Int4Matmul {
    /// Plans for operands like these, with one of [`Int4Matmul::configs`] or else the best.
    pub fn new(x: &Tensor, weight: &Int4Weight, config: Option<MatmulConfig>) -> Result<Self> {
        let plan = || {
            check(x, weight, None, None)?;
            let k = weight.shape()[1];
            let is_matrix = x.layout().reshape(&[x.size() / k, k])?.is_some();
            ensure!(is_matrix, Value, "the rows of x, which is {}, must be evenly spaced", Dims(x.shape()));
            let problem = Problem::new(x, weight, None)?;
            let choices = problem.choices()?;
            let config = choose(config, &choices)?;
            let operands = [x, &weight.packed.words].map(PlannedOperand::like);
            Ok(Self { operands, config, choices, workspace_bytes: problem.workspace_bytes(config.0) })
        };
        plan().named("Int4Matmul")
    }

    /// The config in use.
    pub fn config(&self) -> MatmulConfig {
        self.config
    }

    /// Every config that suits the operands, the default first.
    pub fn configs(&self) -> Vec<MatmulConfig> {
        self.choices.iter().copied().map(MatmulConfig).collect()
    }

    /// The size of the workspace that [`Int4Matmul::launch`] needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Queues the product on the current stream. `out` is contiguous; it and the workspace may overlap nothing.
    pub fn launch(
        &self,
        x: &Tensor,
        weight: &Int4Weight,
        bias: Option<&Tensor>,
        out: &Tensor,
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let launch = || {
            common_device([("x", Some(x)), ("workspace", workspace)])?;
            check(x, weight, bias, Some(out))?;
            self.operands[0].check("x", x)?;
            self.operands[1].check("the packed weight", &weight.packed.words)?;
            ensure!(out.dtype() == x.dtype(), Type, "out is {} and the result is {}", out.dtype(), x.dtype());
            ensure!(out.is_contiguous(), Value, "out must be contiguous");
            ensure!(![x].into_iter().chain(bias).any(|input| input.may_overlap(out)), Value, "out overlaps an operand");
            if matches!(out.device(), Device::Ascend(_)) || out.size() == 0 {
                return crate::int4_matmul(x, weight, bias, Some(out)).map(drop);
            }
            let (problem, choice) = (Problem::new(x, weight, bias)?, self.config.0);
            // Tokens that are less aligned than the plan's can need more than it said.
            let workspace = check_workspace(workspace, problem.workspace_bytes(choice), &[x, out, bias.unwrap_or(x)])?;
            problem.launch(choice, out, workspace)
        };
        launch().named("Int4Matmul.launch")
    }
}

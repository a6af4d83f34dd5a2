//! The kernel layer: plans that launch into the caller's buffers and allocate nothing.
//!
//! Making a plan runs it once, which finds its order, compiles its kernels and measures its workspace.

use std::fmt;

use ruda_core::{Named, Result, ensure};
use ruda_tensor::{PlannedOperand, Tensor, check_workspace, measure_workspace, within_workspace};

use crate::{Einsum, einsum::common_device, pair::Method};

/// One way to run a plan. It prints, and what it prints may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config(Option<Method>);

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(method) => write!(f, "{} where a pair can be", format!("{method:?}").to_lowercase()),
            None => f.write_str("each pair by its quickest route"),
        }
    }
}

/// A plan for operands of fixed shapes, strides, dtypes and device.
#[derive(Clone, Debug)]
pub struct Plan {
    call: Einsum,
    operands: Vec<PlannedOperand>,
    out_shape: Vec<usize>,
    configs: Vec<Config>,
    workspace_bytes: usize,
}

impl Plan {
    /// For tensors like these, with one of [`Plan::configs`] or else the best.
    pub fn new(mut call: Einsum, operands: &[&Tensor], config: Option<Config>) -> Result<Self> {
        let plan = || {
            call.method = config.and_then(|config| config.0);
            let result = call.run(operands, None)?;
            let methods = call.answer(operands)?.methods.clone();
            let configs = Vec::from_iter([None].into_iter().chain(methods.into_iter().map(Some)).map(Config));
            ensure!(
                configs.contains(&Config(call.method)),
                Value,
                "the config \"{}\" does not suit these operands",
                Config(call.method)
            );
            let workspace_bytes = measure_workspace(result.device(), || call.run(operands, Some(&result)).map(drop))?;
            let operands = operands.iter().copied().map(PlannedOperand::like).collect();
            Ok(Self { call, operands, out_shape: result.shape().into(), configs, workspace_bytes })
        };
        plan().named("Einsum")
    }

    /// The config in use.
    pub fn config(&self) -> Config {
        Config(self.call.method)
    }

    /// Every config that suits the operands, the default first.
    pub fn configs(&self) -> &[Config] {
        &self.configs
    }

    /// The result's shape.
    pub fn out_shape(&self) -> &[usize] {
        &self.out_shape
    }

    /// The size of the workspace that [`Plan::launch`] needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Queues the work on the current stream. It allocates only if `out` is not contiguous, or overlaps an operand.
    pub fn launch(&self, operands: &[&Tensor], out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        let launch = || {
            let count = self.operands.len();
            ensure!(operands.len() == count, Value, "the plan is for {count} operands, not {}", operands.len());
            self.operands
                .iter()
                .zip(operands)
                .try_for_each(|(planned, operand)| planned.check("an operand", operand))?;
            let device = common_device(operands, [("out", Some(out)), ("workspace", workspace)])?;
            let workspace = check_workspace(workspace, self.workspace_bytes, &[operands, &[out]].concat())?;
            within_workspace(device, workspace, || self.call.run(operands, Some(out)).map(drop))
        };
        launch().named("launch")
    }
}

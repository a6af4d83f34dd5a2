//! The kernel layer: plans that launch into the caller's buffers and allocate nothing.
//!
//! Making a plan runs it once, which compiles its kernels and measures its workspace.

use std::fmt;

use ruda_core::{Named, Result, ensure};
use ruda_tensor::{PlannedOperand, Tensor, check_workspace, common_device, measure_workspace, within_workspace};

use crate::{Attention, Convolution, attention, conv};

/// One way to run a plan. It prints, and what it prints may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config(Choice);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Choice {
    Attention(attention::Config),
    Convolution(conv::Config),
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Choice::Attention(config) => config.fmt(f),
            Choice::Convolution(config) => config.fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
enum Operation {
    Attention(Attention),
    Convolution(Convolution),
}

/// A plan for operands of fixed shapes, strides, dtypes and device.
#[derive(Clone, Debug)]
pub struct Plan {
    operation: Operation,
    operands: Vec<PlannedOperand>,
    out_shape: Vec<usize>,
    config: Config,
    configs: Vec<Config>,
    workspace_bytes: usize,
}

impl Operation {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Attention(_) => ("Attention", &["q", "k", "v", "attn_mask"]),
            Self::Convolution(_) => ("Convolution", &["input", "weight", "bias"]),
        }
    }

    fn run(&self, config: Config, operands: &[&Tensor], out: Option<&Tensor>) -> Result<Tensor> {
        match (self, config.0) {
            (Self::Attention(call), Choice::Attention(config)) => Ok(call
                .run_with(Some(config), [0, 1, 2].map(|at| operands[at]), operands.get(3).copied(), out, false)?
                .0),
            (Self::Convolution(call), Choice::Convolution(config)) => {
                call.run_with(Some(config), operands[0], operands[1], operands.get(2).copied(), out)
            }
            _ => unreachable!("a plan's config is one of its own"),
        }
    }
}

impl Plan {
    /// For attention on tensors like these, with one of [`Plan::configs`] or else the best.
    pub fn attention(
        call: Attention,
        qkv: [&Tensor; 3],
        mask: Option<&Tensor>,
        config: Option<Config>,
    ) -> Result<Self> {
        let configs = || Ok(call.configs(qkv, mask)?.into_iter().map(Choice::Attention).collect());
        Self::new(Operation::Attention(call), &Vec::from_iter(qkv.into_iter().chain(mask)), config, configs)
    }

    /// Likewise, for a convolution.
    pub fn convolution(
        call: &Convolution,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        config: Option<Config>,
    ) -> Result<Self> {
        let configs = || Ok(call.configs(input, weight)?.into_iter().map(Choice::Convolution).collect());
        Self::new(
            Operation::Convolution(call.clone()),
            &Vec::from_iter([input, weight].into_iter().chain(bias)),
            config,
            configs,
        )
    }

    fn new(
        operation: Operation,
        operands: &[&Tensor],
        asked: Option<Config>,
        choices: impl Fn() -> Result<Vec<Choice>>,
    ) -> Result<Self> {
        let (name, names) = operation.names();
        let plan = || {
            let device = common_device(names.iter().copied().zip(operands.iter().copied().map(Some)))?;
            let configs: Vec<_> = choices()?.into_iter().map(Config).collect();
            let config = asked.unwrap_or(configs[0]);
            ensure!(configs.contains(&config), Value, "the config \"{config}\" does not suit these operands");
            let result = operation.run(config, operands, None)?;
            let workspace_bytes =
                measure_workspace(device, || operation.run(config, operands, Some(&result)).map(drop))?;
            Ok(Self {
                operation,
                operands: operands.iter().copied().map(PlannedOperand::like).collect(),
                out_shape: result.shape().into(),
                config,
                configs,
                workspace_bytes,
            })
        };
        plan().named(name)
    }

    /// The config in use.
    pub fn config(&self) -> Config {
        self.config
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

    /// Queues the work on the current stream. The operands are like the plan's, in the same order.
    ///
    /// It takes scratch from the allocator only if they are less aligned, or `out` is not laid out as a new result is.
    pub fn launch(&self, operands: &[&Tensor], out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        let launch = || {
            let (names, planned) = (self.operation.names().1, self.operands.len());
            ensure!(operands.len() == planned, Value, "the plan is for {}", names[..planned].join(", "));
            names
                .iter()
                .zip(&self.operands)
                .zip(operands)
                .try_for_each(|((name, planned), operand)| planned.check(name, operand))?;
            let device = common_device([(names[0], Some(operands[0])), ("out", Some(out)), ("workspace", workspace)])?;
            let workspace = check_workspace(workspace, self.workspace_bytes, &[operands, &[out]].concat())?;
            within_workspace(device, workspace, || self.operation.run(self.config, operands, Some(out)).map(drop))
        };
        launch().named("launch")
    }
}

//! The kernel layer: plans that launch into the caller's buffers and allocate nothing.
//!
//! Making a plan runs it once, which builds its tables, compiles its kernels and measures its workspace.

use std::fmt;

use ruda_core::{Device, Named, Result, ensure};
use ruda_tensor::{
    PlannedOperand, Tensor, check_workspace, common_device, measure_workspace, unless_declined, within_workspace,
};

pub use crate::cache::{cache_info, clear_cache};
use crate::{Transform, steps::Steps, transform::Problem};

/// One way to run a plan. It prints, and what it prints may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config(usize);

impl Config {
    const BEST: Self = Self(usize::MAX);
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::BEST {
            f.write_str("the fewest passes")
        } else {
            write!(f, "passes of up to {} points", self.0)
        }
    }
}

/// A plan for an operand of a fixed shape, strides, dtype and device.
#[derive(Clone)]
pub struct Plan {
    transform: Transform,
    problem: Problem,
    /// None if the call goes through the host.
    steps: Option<Steps>,
    operand: PlannedOperand,
    config: Config,
    configs: Vec<Config>,
    workspace_bytes: usize,
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("problem", &self.problem).field("config", &self.config).finish_non_exhaustive()
    }
}

impl Plan {
    /// For a tensor like this, with one of [`Plan::configs`] or else the best.
    pub fn new(transform: Transform, x: &Tensor, config: Option<Config>) -> Result<Self> {
        let plan = || {
            let (problem, device, config) = (transform.check(x)?, x.device(), config.unwrap_or(Config::BEST));
            let (result, is_ascend) = (problem.target(x, None)?, matches!(device, Device::Ascend(_)));
            let longest = problem.passes(device, 0).map(|(_, key)| key.form.core_len(key.n)).max().unwrap_or(0);
            let limits = [1024, 256, 64].into_iter().filter(|&limit| limit < longest && !is_ascend);
            let configs = Vec::from_iter([Config::BEST].into_iter().chain(limits.map(Config)));
            ensure!(configs.contains(&config), Value, "the config \"{config}\" does not suit this operand");
            let native = Steps::new(&problem, device, config.0).and_then(|steps| {
                let bytes = measure_workspace(device, || {
                    steps.run(&problem, x, problem.target(x, Some(&result))?, Some(&result)).map(drop)
                })?;
                Ok((steps, bytes))
            });
            let (steps, bytes) = unless_declined(native)?.unzip();
            let (transform, operand) = (transform.clone(), PlannedOperand::like(x));
            Ok(Self { transform, problem, steps, operand, config, configs, workspace_bytes: bytes.unwrap_or(0) })
        };
        plan().named(transform.name())
    }

    /// The config in use.
    pub fn config(&self) -> Config {
        self.config
    }

    /// Every config that suits the operand, the default first.
    pub fn configs(&self) -> &[Config] {
        &self.configs
    }

    /// The result's shape.
    pub fn out_shape(&self) -> &[usize] {
        &self.problem.shapes[1]
    }

    /// The size of the workspace that [`Plan::launch`] needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Queues the work on the current stream. It allocates only if `out` is not contiguous, or overlaps `x`.
    pub fn launch(&self, x: &Tensor, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        let launch = || {
            self.operand.check("x", x)?;
            let device = common_device([("x", Some(x)), ("out", Some(out)), ("workspace", workspace)])?;
            let Some(steps) = &self.steps else { return self.transform.run(x, Some(out)).map(drop) };
            within_workspace(device, check_workspace(workspace, self.workspace_bytes, &[x, out])?, || {
                steps.run(&self.problem, x, self.problem.target(x, Some(out))?, Some(out)).map(drop)
            })
        };
        launch().named("launch")
    }
}

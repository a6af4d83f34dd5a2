//! The kernel layer: plans that launch into the caller's buffers and allocate nothing.
//!
//! Making a plan runs it once, which analyses the matrix, compiles the kernels and measures the workspace.

use std::fmt;

use ruda_core::{Named, Result, Scalar, ensure};
use ruda_tensor::{PlannedOperand, Tensor, check_workspace, common_device, measure_workspace, within_workspace};

use crate::{Matrix, Product, Transpose, Triangular, product::Route};

/// One way to run a plan. It prints, and what it prints may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config(Option<Route>);

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Some(Route::Stored) => "the format's own kernel",
            Some(Route::Copied) => "the kernel of a CSR copy",
            None => "substitution",
        })
    }
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Product { trans: Transpose, alpha: Scalar, beta: Scalar },
    Solve(Triangular),
}

/// A plan for one matrix, and for dense operands of one shape, strides, dtype and device.
#[derive(Clone, Debug)]
pub struct Plan {
    operation: Operation,
    a: Matrix,
    operand: PlannedOperand,
    out_shape: Vec<usize>,
    config: Config,
    configs: Vec<Config>,
    workspace_bytes: usize,
}

fn product<'a>(a: &'a Matrix, x: &'a Tensor, trans: Transpose) -> Product<'a> {
    (if x.rank() == 1 { Product::spmv } else { Product::spmm })(a, x).trans(trans)
}

impl Plan {
    /// For `out = alpha * op(a) @ x + beta * out`, with a vector or a matrix like `x`.
    pub fn product(
        a: &Matrix,
        x: &Tensor,
        trans: Transpose,
        [alpha, beta]: [Scalar; 2],
        config: Option<Config>,
    ) -> Result<Self> {
        let call = product(a, x, trans).alpha(alpha);
        let plan = call.run().and_then(|result| {
            let configs = call.routes().iter().map(|&route| Config(Some(route))).collect();
            let out = result.astype(beta.promote(result.dtype()))?;
            Self::new(Operation::Product { trans, alpha, beta }, a, x, &out, config, configs)
        });
        plan.named(if x.rank() == 1 { "Spmv" } else { "Spmm" })
    }

    /// For a triangular solve, with a vector or a matrix like `b`.
    pub fn solve(call: Triangular, a: &Matrix, b: &Tensor, config: Option<Config>) -> Result<Self> {
        let plan = |out| Self::new(Operation::Solve(call), a, b, &out, config, vec![Config(None)]);
        call.spsv(a, b, None).and_then(plan).named("Spsv")
    }

    fn new(
        operation: Operation,
        a: &Matrix,
        x: &Tensor,
        out: &Tensor,
        asked: Option<Config>,
        configs: Vec<Config>,
    ) -> Result<Self> {
        let (config, operand, out_shape) = (asked.unwrap_or(configs[0]), PlannedOperand::like(x), out.shape().into());
        ensure!(configs.contains(&config), Value, "the config \"{config}\" does not suit these operands");
        let plan = Self { operation, a: a.clone(), operand, out_shape, config, configs, workspace_bytes: 0 };
        // What the matrix keeps must not be cut from a workspace.
        plan.run(x, out)?;
        Ok(Self { workspace_bytes: measure_workspace(a.device(), || plan.run(x, out))?, ..plan })
    }

    fn run(&self, x: &Tensor, out: &Tensor) -> Result<()> {
        match self.operation {
            Operation::Product { trans, alpha, beta } => {
                let mut call = product(&self.a, x, trans).alpha(alpha).beta(beta).out(out);
                call.route = self.config.0;
                call.addend((!beta.equals(0.0)).then_some(out)).run().map(drop)
            }
            Operation::Solve(call) => call.spsv(&self.a, x, Some(out)).map(drop),
        }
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

    /// Queues the work on the current stream. It allocates only if `out` is not contiguous, or overlaps `x`.
    pub fn launch(&self, x: &Tensor, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
        let launch = || {
            self.operand.check("x", x)?;
            let device = common_device([("x", Some(x)), ("out", Some(out)), ("workspace", workspace)])?;
            within_workspace(device, check_workspace(workspace, self.workspace_bytes, &[x, out])?, || self.run(x, out))
        };
        launch().named("launch")
    }
}

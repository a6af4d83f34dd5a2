//! The small kernels with which `ruda selftest` asks a chip what its manuals do not say.

use ruda_ascend::{Module, te_module};
use ruda_core::{Result, ensure};

use super::{Program, TE, json};
use crate::{Tensor, common_device};

static PROBES: Module = te_module!("ruda/probes.py", TE);

/// Runs one of their entry points.
pub fn run(entry: &str, inputs: &[&Tensor], out: &Tensor) -> Result<()> {
    let operands = || inputs.iter().copied().chain([out]);
    let mut program = Program::new(common_device(operands().map(|operand| ("an operand", Some(operand))))?);
    ensure!(operands().all(|operand| operand.size() > 0), Value, "an operand is empty");
    let inputs = inputs.iter().map(|input| program.load(input)).collect::<Result<Vec<_>>>()?;
    let result = program.empty(out.shape(), out.dtype());
    program.launch(PROBES.entry("probe"), &inputs, std::slice::from_ref(&result), json!({"name": entry}))?;
    program.store(out, &result)?;
    program.run(None)
}

//! Kernels for Ascend.

use ruda_ascend::{Binary, Chip, Module, Signature, te_module};
use ruda_core::{Device, Result, ensure, error};
use ruda_tensor::{
    Tensor,
    ascend::{self, TE},
};

use crate::operator::Kernel;

static REPLAY: Module = te_module!("ruda/replay.py", TE);

/// TE's binary and its JSON, for the DSL calls that `attributes` lists.
pub fn compile_te(chip: &str, name: &str, attributes: &str) -> Result<[Vec<u8>; 2]> {
    let attributes = serde_json::from_str(attributes).map_err(|why| error!(Value, "{why}"))?;
    let signature = Signature { entry: REPLAY.entry("replay"), inputs: Vec::new(), outputs: Vec::new(), attributes };
    Ok(signature.build(&chip.parse()?, name)?.into_files())
}

pub(crate) fn load(target: &str, index: u16, code: &[u8], metadata: &[u8]) -> Result<Box<dyn Kernel>> {
    let (built_for, chip) = (target.parse::<Chip>()?, ascend::npu(index)?.chip()?);
    ensure!(built_for == *chip, Unsupported, "it was built for the {built_for}, and ascend:{index} is an {chip}");
    Ok(Box::new(ascend::Kernel::new(Binary::parse(code.to_vec(), metadata, "the operator")?, Device::Ascend(index))?))
}

impl Kernel for ascend::Kernel {
    unsafe fn launch(&self, reads: &[&Tensor], writes: &[&Tensor]) -> Result<()> {
        // SAFETY: by the contract.
        unsafe { Self::launch(self, reads, writes, &[]) }
    }
}

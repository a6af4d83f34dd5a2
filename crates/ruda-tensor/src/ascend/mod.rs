//! Tensors on Ascend. TE's kernels take dense, aligned arrays of fixed shapes, so a call becomes a [`Program`].

mod arrange;
mod array;
mod map;
#[doc(hidden)]
pub mod probes;
mod program;
mod recording;
mod strided;
mod transfer;
mod user_kernel;

use std::env;

pub use array::{Array, bucket};
pub use map::{can_cast, can_widen, map};
pub(crate) use map::{copy, fill};
pub use program::Program;
pub use recording::record;
use ruda_ascend::{Module, Npu, Runtime, hccl::Hccl, te_module};
use ruda_core::{Error, Result, ensure, error};
pub use serde_json::json;
pub(crate) use transfer::{download, upload};
pub use user_kernel::Kernel;

/// The DSL, and what makes an entry point.
pub static TE: Module = te_module!("ruda/te.py");
/// Functions in float32.
pub static FLOATS: Module = te_module!("ruda/floats.py", TE);
/// Copies and casts.
pub static MOVE: Module = te_module!("ruda/move.py", TE);

/// ACL, or its model if `RUDA_ASCEND` asks for that.
pub fn runtime() -> Result<&'static Runtime> {
    Runtime::get(|| match env::var_os("RUDA_ASCEND").filter(|name| !name.is_empty()) {
        None => Ok(None),
        Some(name) if name == "model" => Ok(Some(ruda_ascend_model::API)),
        Some(name) => Err(error!(Value, "RUDA_ASCEND is {name:?}; set it to \"model\", or leave it unset")),
    })
}

/// The device with this ordinal.
pub fn npu(index: u16) -> Result<&'static Npu> {
    runtime()?.npu(index)
}

/// HCCL, if this device has it.
pub fn hccl(npu: &Npu) -> Option<&'static Hccl> {
    let chip = npu.chip().ok()?;
    if chip.is_model() { ruda_ascend_model::hccl() } else { Hccl::for_chip(chip) }
}

/// Makes the model's next so many calls of an ACL function do nothing and return `code`.
pub fn inject(function: &str, code: i32, calls: usize) -> Result<()> {
    ensure!(ruda_ascend_model::inject(function, code, calls), Value, "Ruda calls no {function:?} that can fail");
    Ok(())
}

/// Sends the call through the host.
pub fn declined(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "the chip has no kernel for {what}")
}

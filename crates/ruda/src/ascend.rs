//! What only Ascend has: users' TE binaries, the compiler, and the model's faults.

#[doc(hidden)]
pub use ruda_ascend::set_default_interpreter;
use ruda_ascend::{Chip, Signature};
use ruda_core::{Named, Result, ensure};
#[doc(inline)]
pub use ruda_tensor::ascend::Kernel;
#[doc(hidden)]
pub use ruda_tensor::ascend::probes;
use ruda_tensor::ascend::{npu, record, runtime};

/// The version of ACL's interface.
pub fn acl_version() -> Result<[i32; 3]> {
    Ok(runtime()?.version)
}

/// Starts the compiler for the first device's chip, and returns its version.
pub fn compiler_version() -> Result<String> {
    npu(0)?.chip()?.compiler_version()
}

/// Makes the model's next so many calls of an ACL function do nothing and return `code`. No calls stops that.
pub fn inject_fault(function: &str, code: i32, calls: usize) -> Result<()> {
    let inject = || {
        ensure!(npu(0)?.chip()?.is_model(), Unsupported, "only the model takes faults");
        ruda_tensor::ascend::inject(function, code, calls)
    };
    inject().named("inject_fault")
}

/// The kernels that some calls need, to put in the cache for a board that has no compiler.
pub struct Precompilation {
    chip: Chip,
    signatures: Vec<Signature>,
}

impl Precompilation {
    /// Lists what `calls` ask of any Ascend device, the model included, for a chip such as `"Ascend310"`, or else for
    /// the first device's.
    ///
    /// Unless it `runs` the kernels, that device needs no compiler, and the calls' results are unspecified.
    pub fn new<R>(chip: Option<&str>, runs: bool, calls: impl FnOnce() -> R) -> Result<(Self, R)> {
        let chip = chip.map_or_else(|| npu(0)?.chip().cloned(), str::parse).named("precompile")?;
        let (signatures, result) = record(runs, calls);
        Ok((Self { chip, signatures }, result))
    }

    /// How many kernels there are.
    pub fn count(&self) -> usize {
        self.signatures.len()
    }

    /// Compiles those that this version of the compiler has not cached, and calls `done` after each.
    ///
    /// Returns the compiler's reasons for those that it refuses.
    pub fn run(&self, done: impl Fn() -> Result<()>) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        for signature in &self.signatures {
            match signature.precompile(&self.chip) {
                Err(error) if error.kind() == ruda_core::ErrorKind::Unsupported => refusals.push(error.to_string()),
                other => other.named("precompile")?,
            }
            done()?;
        }
        Ok(refusals)
    }
}

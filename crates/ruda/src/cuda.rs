//! What only CUDA has: users' kernels, and the compiler.

use std::sync::OnceLock;

use ruda_core::{DType, Named, Result};
#[doc(hidden)]
pub use ruda_cuda::close_compiler;
use ruda_cuda::{Arch, Gpu, Limits, Source};
pub use ruda_cuda::{compiler_version, driver_version};
pub use ruda_tensor::cuda::{Kernel, KernelArgument, LaunchShape};

/// The kernels that everyday calls need, to put in the cache for a machine that has no compiler.
pub struct Precompilation {
    arch: Arch,
    sources: Vec<Source>,
}

impl Precompilation {
    /// Lists the kernels for `dtypes` on an architecture such as `"sm_90"`, or else on the first GPU.
    pub fn new(arch: Option<&str>, dtypes: &[DType]) -> Result<Self> {
        let target = match arch {
            Some(name) => name.parse().map(|arch| (arch, Limits::typical(arch))),
            None => Gpu::get(0).map(|gpu| (gpu.arch, gpu.limits)),
        };
        #[cfg_attr(not(feature = "blas"), expect(unused_variables))]
        let (arch, limits) = target.named("precompile")?;
        let libraries = [
            ruda_tensor::cuda::common_kernels(dtypes),
            #[cfg(feature = "blas")]
            rublas::common_kernels(&limits, dtypes),
            #[cfg(feature = "prim")]
            ruprim::common_kernels(dtypes),
        ];
        Ok(Self { arch, sources: libraries.concat() })
    }

    /// How many kernels there are.
    pub fn count(&self) -> usize {
        self.sources.len()
    }

    /// Compiles those that are not cached yet, on every core, and calls `done` after each.
    pub fn run(&self, done: impl Fn() -> Result<()> + Sync) -> Result<()> {
        let failure = OnceLock::new();
        ruda_cpu::parallel_for(ruda_cpu::num_threads()?, self.count(), |index| {
            if failure.get().is_none() {
                _ = self.sources[index].build(self.arch).and_then(|_| done()).map_err(|error| failure.set(error));
            }
        });
        failure.into_inner().map_or(Ok(()), Err).named("precompile")
    }
}

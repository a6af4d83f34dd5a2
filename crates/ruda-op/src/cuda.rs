//! Kernels for NVIDIA GPUs.

use std::ffi::CString;

use ruda_core::{Result, ensure, error};
use ruda_cuda::{Arch, Argument, Binary, Gpu, Launch, Module, Source, kernel_file};
use ruda_tensor::{Stream, Tensor};

use crate::operator::Kernel;

/// The CUBIN of an `extern "C"` kernel that TVM has written. This needs NVRTC, and no GPU.
pub fn compile_cuda(source: &str, symbol: &str, arch: &str) -> Result<Vec<u8>> {
    let (name, prelude) = kernel_file!("ruda/operator.cuh");
    Ok(Source::new((name, &[prelude, source].concat()), symbol).compile(arch.parse()?)?.cubin)
}

struct Grid {
    module: Module,
    launch: Launch,
}

pub(crate) fn load(
    target: &str,
    index: u16,
    cubin: &[u8],
    symbol: &str,
    [blocks, threads]: [u32; 2],
) -> Result<Box<dyn Kernel>> {
    let (gpu, arch) = (Gpu::get(index)?, target.parse::<Arch>()?);
    let can_run = arch.0 / 10 == gpu.arch.0 / 10 && arch <= gpu.arch;
    ensure!(can_run, Unsupported, "it was built for {target}, and {} is {}", gpu.device(), gpu.arch);
    let symbol = CString::new(symbol).map_err(|_| error!(Value, "a kernel's name has a NUL"))?;
    let module = Module::load(gpu, &Binary { symbol, cubin: cubin.to_vec() })?;
    Ok(Box::new(Grid {
        module,
        launch: Launch { overlaps_previous: false, ..Launch::linear(blocks as usize, threads as usize, 0) },
    }))
}

impl Kernel for Grid {
    unsafe fn launch(&self, reads: &[&Tensor], writes: &[&Tensor]) -> Result<()> {
        let stream = Stream::prepared(reads.iter().copied(), writes)?.cuda()?;
        let addresses: Vec<_> = reads.iter().chain(writes).map(|tensor| tensor.address()).collect();
        // SAFETY: by the contract; the tensors' use is announced, and the module waits for its launches as it drops.
        unsafe {
            self.module.function().launch(stream, self.launch, &Vec::from_iter(addresses.iter().map(Argument::of)))
        }
    }
}

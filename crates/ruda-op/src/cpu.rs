//! Kernels for the host.

use std::{mem, ptr};

use ruda_core::{Result, ensure};
use ruda_cpu::{Isa, try_parallel_for, with_scratch};
use ruda_link::Image;
use ruda_tensor::Tensor;

use crate::operator::Kernel;

/// The targets whose code can run here, best last.
fn processors() -> Result<&'static [&'static str]> {
    const LEVELS: [&str; 3] = ["x86-64", "x86-64-v3", "x86-64-v4"];
    let isa = Isa::current()?;
    Ok(if cfg!(target_arch = "aarch64") {
        &["aarch64"]
    } else {
        &LEVELS[..=usize::from(isa.has_avx2()) + usize::from(isa.has_avx512())]
    })
}

/// The best target for this host.
pub fn host_processor() -> Result<&'static str> {
    processors().map(|all| all[all.len() - 1])
}

struct Loops {
    _image: Image,
    function: unsafe extern "C" fn(arrays: *const usize, scratch: *mut u8, task: i64),
    tasks: usize,
    needs_scratch: bool,
}

pub(crate) fn load(target: &str, object: &[u8], symbol: &str, tasks: usize, scratch: usize) -> Result<Box<dyn Kernel>> {
    let usable = processors()?;
    ensure!(
        usable.contains(&target),
        Unsupported,
        "it was built for {target}, and this processor runs {}",
        usable.join(", ")
    );
    let image = Image::new(object)?;
    // SAFETY: a kernel has this type, and lives as long as its image.
    let function = unsafe { mem::transmute::<usize, unsafe extern "C" fn(_, _, _)>(image.address(symbol)?) };
    Ok(Box::new(Loops { _image: image, function, tasks, needs_scratch: scratch > 0 }))
}

impl Kernel for Loops {
    unsafe fn launch(&self, reads: &[&Tensor], writes: &[&Tensor]) -> Result<()> {
        let addresses: Vec<_> = reads.iter().chain(writes).map(|tensor| tensor.address()).collect();
        try_parallel_for(self.tasks, |task| {
            // SAFETY: by the contract. Each task writes its own elements, and the manifest's scratch fits a thread's.
            let run = |scratch| unsafe { (self.function)(addresses.as_ptr(), scratch, task as i64) };
            if self.needs_scratch {
                return with_scratch(run);
            }
            run(ptr::null_mut());
            Ok(())
        })
    }
}

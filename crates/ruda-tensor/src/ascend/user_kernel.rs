//! Launching a user's TE binary on our tensors.

use std::path::Path;

use ruda_ascend::Binary;
use ruda_core::{Device, Named, Result, ensure, error};

use super::{Program, npu, program::Code};
use crate::Tensor;

/// A kernel that TE has built: `NAME.o` and `NAME.json`.
pub struct Kernel {
    device: Device,
    loaded: &'static ruda_ascend::Kernel,
}

impl Kernel {
    /// Loads both files, given either. ACL cannot unload them.
    pub fn load(path: impl AsRef<Path>, device: Device) -> Result<Self> {
        Binary::read(path.as_ref()).and_then(|binary| Self::new(binary, device)).named("Kernel")
    }

    #[doc(hidden)]
    pub fn new(binary: Binary, device: Device) -> Result<Self> {
        let Device::Ascend(index) = device else {
            return Err(error!(Unsupported, "a TE binary cannot run on {device}"));
        };
        Ok(Self { device, loaded: ruda_ascend::Kernel::register(npu(index)?, binary)? })
    }

    /// Its device.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Queues the kernel on the current stream. It sees each tensor as dense and aligned, and the bytes of `scalars`
    /// after the pointers. It must write all of each output.
    ///
    /// # Safety
    /// The tensors have the sizes that the kernel was built for. Its files do not say what those are.
    pub unsafe fn launch(&self, inputs: &[&Tensor], outputs: &[&Tensor], scalars: &[u8]) -> Result<()> {
        let launch = || {
            ensure!(!outputs.is_empty(), Value, "a kernel needs an output");
            for (position, tensor) in inputs.iter().chain(outputs).enumerate() {
                let (ours, theirs) = (self.device, tensor.device());
                ensure!(ours == theirs, Value, "argument {position} is on {theirs} and the kernel is on {ours}");
                ensure!(tensor.size() > 0, Value, "argument {position} is empty");
            }
            outputs.iter().try_for_each(|output| output.check_writable("an output"))?;
            self.loaded.check_pointers(inputs.len() + outputs.len())?;
            let mut program = Program::new(self.device);
            let read = inputs.iter().map(|input| program.load(input)).collect::<Result<Vec<_>>>()?;
            let written: Vec<_> = outputs.iter().map(|output| program.empty(output.shape(), output.dtype())).collect();
            program.launch_code(Code::Loaded(self.loaded, scalars.to_vec()), &read, &written);
            outputs.iter().zip(&written).try_for_each(|(output, array)| program.store(output, array))?;
            program.run(None)
        };
        launch().named("Kernel.launch")
    }
}

//! A built operator: its checks, and its steps.

use std::{fs, path::Path, sync::Arc};

use parking_lot::Mutex;
use rublas::Gemm;
use ruda_core::{Backend, Device, Dims, Error, Result, ensure, error};
use ruda_tensor::{Tensor, check_output, common_device};
use ruprim::Sort;

use crate::{
    Array, cpu, file,
    manifest::{Action, Manifest, Step},
};

/// A step's code, once it has been loaded for a device.
pub(crate) trait Kernel: Send + Sync {
    /// # Safety
    /// The tensors are contiguous, are what it was built for, and those that it writes lie apart from all others.
    unsafe fn launch(&self, reads: &[&Tensor], writes: &[&Tensor]) -> Result<()>;
}

type Kernels = Arc<[Option<Box<dyn Kernel>>]>;

/// An operator that has been compiled for one target, and for one shape and dtype of each array.
///
/// It holds machine code, which is run. So load only files that you would run as programs.
pub struct Operator {
    manifest: Manifest,
    file: Vec<u8>,
    binaries: usize,
    loaded: Mutex<Vec<(Device, Kernels)>>,
}

impl Operator {
    /// Reads a file that `ruda op build` has made.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = fs::read(path).map_err(|why| error!(Value, "cannot read {}: {why}", path.display()))?;
        Self::from_bytes(file).map_err(|why| Error::new(why.kind(), format!("{}: {why}", path.display())))
    }

    /// The same, from the file's contents.
    pub fn from_bytes(file: Vec<u8>) -> Result<Self> {
        let (manifest, binaries) = file::unpack(&file)?;
        Ok(Self { manifest, file, binaries, loaded: Mutex::default() })
    }

    /// The file's contents.
    pub fn as_bytes(&self) -> &[u8] {
        &self.file
    }

    /// Its author's name for it.
    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// What it was built for, such as `x86-64-v3`, `sm_90` or `Ascend310`.
    pub fn target(&self) -> &str {
        &self.manifest.target
    }

    /// The kind of device that its arrays must be on.
    pub fn backend(&self) -> Backend {
        match self.target() {
            target if target.starts_with("sm_") => Backend::Cuda,
            target if target.starts_with("Ascend") => Backend::Ascend,
            _ => Backend::Cpu,
        }
    }

    /// What it takes.
    pub fn inputs(&self) -> &[Array] {
        &self.manifest.inputs
    }

    /// What it gives.
    pub fn outputs(&self) -> &[Array] {
        &self.manifest.outputs
    }

    /// Whether its author's function returned a sequence.
    #[doc(hidden)]
    pub fn gives_tuple(&self) -> bool {
        self.manifest.gives_tuple
    }

    /// Queues the work on the current stream, and returns the results. `out` takes any layout, and may overlap the
    /// inputs.
    pub fn run(&self, inputs: &[&Tensor], out: Option<&[&Tensor]>) -> Result<Vec<Tensor>> {
        self.named(self.check(inputs, out).and_then(|device| {
            let (ours, target) = (self.backend(), self.target());
            ensure!(device.backend() == ours, Value, "it was built for {target}, and the arrays are on {device}");
            self.run_on(device, inputs, out)
        }))
    }

    /// Runs an operator that was built for the CPU on a device's arrays, and counts the trip.
    #[doc(hidden)]
    pub fn run_through_host(&self, inputs: &[&Tensor], out: Option<&[&Tensor]>, reason: &str) -> Result<Vec<Tensor>> {
        let device = self.named(self.check(inputs, out))?;
        self.named(ruda_tensor::note_fallback(format!("ruda.te.{}", self.name()), device, reason))?;
        let copies = inputs.iter().map(|input| input.to(Device::Cpu)).collect::<Result<Vec<_>>>()?;
        deliver(self.run(&Vec::from_iter(&copies), None)?, out, device)
    }

    fn named<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|why| Error::new(why.kind(), format!("{}: {}", self.name(), why.reason())))
    }

    fn check(&self, inputs: &[&Tensor], out: Option<&[&Tensor]>) -> Result<Device> {
        let (taken, given) = (self.inputs(), self.outputs());
        ensure!(inputs.len() == taken.len(), Type, "it takes {} array(s), not {}", taken.len(), inputs.len());
        for (Array { name, shape, dtype, .. }, input) in taken.iter().zip(inputs) {
            ensure!(input.dtype() == *dtype, Type, "{name} is {}, and it was built for {dtype}", input.dtype());
            ensure!(
                input.shape() == shape,
                Value,
                "{name} is {}, and it was built for {}",
                Dims(input.shape()),
                Dims(shape)
            );
        }
        if let Some(out) = out {
            ensure!(out.len() == given.len(), Type, "out must have {} array(s), not {}", given.len(), out.len());
            given.iter().zip(out).try_for_each(|(array, out)| check_output(out, &array.shape, array.dtype))?;
        }
        let named = taken.iter().map(|array| &*array.name).zip(inputs);
        common_device(named.chain(out.into_iter().flatten().map(|out| ("out", out))).map(|(name, x)| (name, Some(*x))))
    }

    fn run_on(&self, device: Device, inputs: &[&Tensor], out: Option<&[&Tensor]>) -> Result<Vec<Tensor>> {
        let (Manifest { outputs, temporaries, steps, .. }, kernels) = (&self.manifest, self.kernels(device)?);
        let mut arrays = inputs.iter().map(|input| input.contiguous()).collect::<Result<Vec<_>>>()?;
        for (position, array) in outputs.iter().chain(temporaries).enumerate() {
            let fits = |out: &&Tensor| {
                out.dtype() == array.dtype && out.is_contiguous() && !arrays.iter().any(|other| other.may_overlap(out))
            };
            arrays.push(match (out.and_then(|out| out.get(position).copied()).filter(fits), &array.values) {
                (Some(out), _) => out.clone(),
                (None, Some(values)) => Tensor::from_slice(values, &array.shape)?.to(device)?,
                (None, None) => Tensor::empty(&array.shape, array.dtype, device)?,
            });
        }
        for (Step { reads, writes, action }, kernel) in steps.iter().zip(&*kernels) {
            let [reads, writes] = [reads, writes].map(|list| Vec::from_iter(list.iter().map(|&array| &arrays[array])));
            match kernel {
                // SAFETY: the inputs have been checked, and the other arrays made, by the manifest.
                Some(kernel) => unsafe { kernel.launch(&reads, &writes)? },
                None => call_library(action, &reads, &writes)?,
            }
        }
        deliver(arrays.drain(inputs.len()..).take(outputs.len()).collect(), out, device)
    }

    fn kernels(&self, device: Device) -> Result<Kernels> {
        if let Some((_, kernels)) = self.loaded.lock().iter().find(|entry| entry.0 == device) {
            return Ok(kernels.clone());
        }
        let bytes = |range: &std::ops::Range<usize>| &self.file[self.binaries..][range.clone()];
        let load = |step: &Step| match (&step.action, device) {
            (Action::Cpu { binary, symbol, tasks, scratch }, Device::Cpu) => {
                cpu::load(self.target(), bytes(binary), symbol, *tasks, *scratch).map(Some)
            }
            #[cfg(feature = "cuda")]
            (Action::Cuda { binary, symbol, blocks, threads }, Device::Cuda(index)) => {
                crate::cuda::load(self.target(), index, bytes(binary), symbol, [*blocks, *threads]).map(Some)
            }
            #[cfg(feature = "ascend")]
            (Action::Ascend { binary, metadata }, Device::Ascend(index)) => {
                crate::ascend::load(self.target(), index, bytes(binary), bytes(metadata)).map(Some)
            }
            (Action::Cpu { .. } | Action::Cuda { .. } | Action::Ascend { .. }, _) => Err(device.not_built()),
            _ => Ok(None),
        };
        let kernels: Kernels = self.manifest.steps.iter().map(load).collect::<Result<_>>()?;
        self.loaded.lock().push((device, kernels.clone()));
        Ok(kernels)
    }
}

fn call_library(action: &Action, reads: &[&Tensor], writes: &[&Tensor]) -> Result<()> {
    match *action {
        Action::Matmul { transposed } => {
            let [a, b] = [0, 1].map(|side| {
                let (matrix, last) = (reads[side], reads[side].rank().saturating_sub(1));
                if transposed[side] && last > 0 { matrix.moved(last, last - 1) } else { matrix.clone() }
            });
            Gemm::matmul(&a, &b).out_dtype(writes[0].dtype()).out(writes[0]).run().map(drop)
        }
        Action::Concatenate { axis } => {
            ruprim::concatenate(reads, Some(axis), Some(writes[0].dtype()), Some(writes[0])).map(drop)
        }
        Action::Argsort { axis, descending } => {
            Sort::indices(reads[0]).axis(axis).descending(descending).out(writes[0]).run().map(drop)
        }
        Action::CheckIndices { bound } => {
            let fault = |index, len| error!(Index, "index {index} is out of range for an axis of length {len}");
            ruprim::check_range(&ruprim::as_indices("indices", reads[0])?, 0..=bound - 1, fault)
        }
        _ => Ok(()),
    }
}

fn deliver(results: Vec<Tensor>, out: Option<&[&Tensor]>, device: Device) -> Result<Vec<Tensor>> {
    match out {
        Some(out) => out.iter().zip(&results).map(|(&out, result)| out.assign(result).map(|()| out.clone())).collect(),
        None => results.iter().map(|result| result.to(device)).collect(),
    }
}

//! Questions and commands for a whole device.

use ruda_core::{Backend, Device, MemoryStats, Result, error};
#[cfg(feature = "cuda")]
use ruda_cuda::Gpu;

#[cfg(feature = "ascend")]
use crate::ascend::{npu, runtime};

/// What a device is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The product's name.
    pub name: String,
    /// Its memory, in bytes.
    pub memory: usize,
    /// The instruction sets that our kernels can use on it, best last.
    pub capabilities: Vec<String>,
    /// It is no hardware, so it is never chosen by default, and no time on it means anything.
    pub is_model: bool,
}

/// Every usable device, the CPU first.
pub fn devices() -> Vec<Device> {
    Backend::ALL.iter().flat_map(|&backend| devices_of(backend).unwrap_or_default()).collect()
}

/// `RUDA_DEVICE`, else the first accelerator that is hardware, else the CPU.
pub fn default_device() -> Result<Device> {
    device_for_rank(0)
}

/// The same, where a host's ranks take its accelerators in turn.
#[doc(hidden)]
pub fn device_for_rank(local_rank: usize) -> Result<Device> {
    if let Some(name) = std::env::var("RUDA_DEVICE").ok().filter(|name| !name.is_empty()) {
        return name.parse().map_err(|error| error!(Value, "RUDA_DEVICE: {error}"));
    }
    let is_hardware = |device: &Device| device_info(*device).is_ok_and(|info| !info.is_model);
    let mut kinds = Backend::ALL[1..].iter().filter_map(|&backend| devices_of(backend).ok());
    let found = kinds.find(|devices| devices.first().is_some_and(is_hardware));
    Ok(found.map_or(Device::Cpu, |devices| devices[local_rank % devices.len()]))
}

/// The devices of one backend, or why it is unavailable.
pub fn devices_of(backend: Backend) -> Result<Vec<Device>> {
    match backend {
        Backend::Cpu => Ok(vec![Device::Cpu]),
        #[cfg(feature = "cuda")]
        Backend::Cuda => Ok(Gpu::all()?.iter().map(Gpu::device).collect()),
        #[cfg(feature = "ascend")]
        Backend::Ascend => Ok(runtime()?.npus.iter().map(|npu| npu.device()).collect()),
        _ => Err(error!(Device, "this build lacks the `{backend}` feature")),
    }
}

/// Describes a device.
pub fn device_info(device: Device) -> Result<DeviceInfo> {
    match device {
        Device::Cpu => {
            let (levels, current) = (ruda_cpu::Isa::available(), ruda_cpu::Isa::current()?);
            let below = levels.into_iter().take_while(|&level| level != current);
            let capabilities = below.chain([current]).map(|level| level.to_string()).collect();
            Ok(DeviceInfo {
                name: ruda_cpu::processor_name(),
                memory: ruda_cpu::memory_limit(),
                capabilities,
                is_model: false,
            })
        }
        #[cfg(feature = "cuda")]
        Device::Cuda(index) => {
            use ruda_cuda::Arch;
            let gpu = Gpu::get(index)?;
            let arch = gpu.limits.arch;
            let features = [(arch >= Arch::AMPERE, "mma.sync"), (arch == Arch::HOPPER, "wgmma")];
            let features = features.into_iter().filter(|feature| feature.0).map(|feature| feature.1.to_owned());
            let capabilities = [arch.to_string()].into_iter().chain(features).collect();
            Ok(DeviceInfo { name: gpu.name.clone(), memory: gpu.memory, capabilities, is_model: false })
        }
        #[cfg(feature = "ascend")]
        Device::Ascend(index) => {
            let npu = npu(index)?;
            let (chip, mode) = (npu.chip()?, if npu.is_self_hosted()? { "RC" } else { "EP" });
            let name = if chip.is_model() { format!("{} model, not hardware", chip.soc()) } else { chip.to_string() };
            let capabilities = vec![format!("{} in {mode} mode", chip.soc())];
            Ok(DeviceInfo { name, memory: npu.memory()?, capabilities, is_model: chip.is_model() })
        }
        other => Err(other.not_built()),
    }
}

/// Waits for all work on a device, or on every device in use.
pub fn synchronize(device: Option<Device>) -> Result<()> {
    for_each(device, |device| match device {
        Device::Cpu => Ok(()),
        #[cfg(feature = "cuda")]
        Device::Cuda(index) => Gpu::get(index)?.synchronize(),
        #[cfg(feature = "ascend")]
        Device::Ascend(index) => npu(index)?.synchronize(),
        other => Err(other.not_built()),
    })
}

/// Gives the cached memory of a device, or of every device in use, back to the system.
pub fn empty_cache(device: Option<Device>) -> Result<()> {
    for_each(device, |device| match device {
        Device::Cpu => {
            ruda_cpu::memory::empty_cache();
            Ok(())
        }
        #[cfg(feature = "cuda")]
        Device::Cuda(index) => Gpu::get(index)?.empty_cache(),
        #[cfg(feature = "ascend")]
        Device::Ascend(index) => npu(index)?.empty_cache(),
        other => Err(other.not_built()),
    })
}

/// What Ruda's own allocator holds on a device.
pub fn memory_stats(device: Device) -> Result<MemoryStats> {
    match device {
        Device::Cpu => Ok(ruda_cpu::memory::stats()),
        #[cfg(feature = "cuda")]
        Device::Cuda(index) => Ok(Gpu::get(index)?.memory_stats()),
        #[cfg(feature = "ascend")]
        Device::Ascend(index) => Ok(npu(index)?.memory_stats()),
        other => Err(other.not_built()),
    }
}

fn for_each(device: Option<Device>, action: impl Fn(Device) -> Result<()>) -> Result<()> {
    #[cfg(feature = "cuda")]
    if device.is_none() {
        Gpu::in_use().map(Gpu::device).try_for_each(&action)?;
    }
    #[cfg(feature = "ascend")]
    if device.is_none() {
        ruda_ascend::Runtime::in_use().map(|npu| npu.device()).try_for_each(&action)?;
    }
    action(device.unwrap_or(Device::Cpu))
}

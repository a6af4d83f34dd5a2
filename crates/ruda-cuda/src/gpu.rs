//! One GPU: its limits, its context and what is kept for it.

use std::{env, ffi::CStr, fmt, ptr, str::FromStr, sync::OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use parking_lot::Mutex;
use ruda_core::{Device, Error, Result, error};

use crate::{driver::cu, driver_version, fault::Mailbox, memory::Pool};

/// A compute capability: 90 is `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(pub u32);

impl Arch {
    /// The first with `cp.async` and the wider `mma.sync` shapes.
    pub const AMPERE: Self = Self(80);
    /// The only one with `wgmma`.
    pub const HOPPER: Self = Self(90);
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let number = name.strip_prefix("sm_").and_then(|number| number.trim_end_matches('a').parse().ok());
        number.filter(|&number| number >= 75).map(Self).ok_or_else(|| {
            error!(Value, "{name:?} is not a supported CUDA architecture, such as \"sm_75\" or \"sm_90\"")
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

/// All that the choice of a kernel may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// The newest instructions to use.
    pub arch: Arch,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have, in bytes.
    pub shared_memory: usize,
}

impl Limits {
    /// The limits of a large GPU of this architecture, for planning without one.
    pub fn typical(arch: Arch) -> Self {
        let (multiprocessors, kilobytes) = match arch.0 {
            ..80 => (40, 64),
            80 | 87 => (108, 163),
            90..120 => (132, 227),
            _ => (128, 99),
        };
        Self { arch, multiprocessors, shared_memory: kilobytes << 10 }
    }

    /// Whether float64 on the tensor cores outruns float32 off them, as on the data centre chips.
    pub fn has_fast_float64(&self) -> bool {
        matches!(self.arch.0, 80 | 90)
    }
}

/// An NVIDIA GPU.
pub struct Gpu {
    /// The driver's ordinal.
    pub index: u16,
    /// The product's name.
    pub name: String,
    /// Its memory, in bytes.
    pub memory: usize,
    /// What kernels are compiled for.
    pub arch: Arch,
    /// Its own limits, lowered to those of `RUDA_CUDA_ARCH` if that is set.
    pub limits: Limits,
    handle: sys::CUdevice,
    context: OnceLock<usize>,
    pub(crate) pool: Pool,
    pub(crate) mailbox: OnceLock<&'static Mailbox>,
    pub(crate) spare_streams: Mutex<Vec<usize>>,
}

static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();

impl Gpu {
    /// Every GPU that the driver shows. This creates no context.
    #[inline]
    pub fn all() -> Result<&'static [Self]> {
        driver_version()?;
        let list = || {
            let mut count = 0;
            // SAFETY: the driver has started, and the pointer is valid.
            unsafe { cu!(cuDeviceGetCount(&mut count))? };
            (0..count as u16).map(Self::describe).collect()
        };
        GPUS.get_or_init(list).as_deref().map_err(Error::clone)
    }

    /// The GPUs that this process has used. This does not load the driver.
    pub fn in_use() -> impl Iterator<Item = &'static Self> {
        let gpus = GPUS.get().and_then(|_| Self::all().ok()).unwrap_or_default();
        gpus.iter().filter(|gpu| gpu.context.get().is_some())
    }

    /// The GPU with this ordinal.
    #[inline]
    pub fn get(index: u16) -> Result<&'static Self> {
        let gpus = Self::all()?;
        let missing = || error!(Device, "there is no cuda:{index}; the driver shows {} GPU(s)", gpus.len());
        gpus.get(usize::from(index)).ok_or_else(missing)
    }

    fn describe(index: u16) -> Result<Self> {
        let (mut handle, mut memory, mut name) = (0, 0, [0u8; 256]);
        // SAFETY: the driver has started, and each pointer is valid for what is written.
        unsafe {
            cu!(cuDeviceGet(&mut handle, index.into()))?;
            cu!(cuDeviceTotalMem_v2(&mut memory, handle))?;
            cu!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
        }
        let read = |attribute| {
            let mut value = 0;
            // SAFETY: the handle came from the driver, and the pointer is valid.
            unsafe { cu!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value as usize)
        };
        let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let arch = Arch((10 * major + read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32);
        let mut limits = Limits {
            arch,
            multiprocessors: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_memory: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        if let Some(name) = env::var("RUDA_CUDA_ARCH").ok().filter(|name| !name.is_empty()) {
            let cap = name.parse().map_err(|error| error!(Value, "RUDA_CUDA_ARCH: {error}"))?;
            limits.arch = arch.min(cap);
            limits.shared_memory = limits.shared_memory.min(Limits::typical(limits.arch).shared_memory);
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let (context, pool, mailbox, spare_streams) = Default::default();
        Ok(Self { index, name, memory, arch, limits, handle, context, pool, mailbox, spare_streams })
    }

    /// Its name in Ruda.
    pub fn device(&self) -> Device {
        Device::Cuda(self.index)
    }

    /// What names it in every process, as its ordinal does not.
    pub fn uuid(&self) -> Result<[u8; 16]> {
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the handle came from the driver, and the pointer is valid.
        unsafe { cu!(cuDeviceGetUuid_v2(&mut uuid, self.handle))? };
        Ok(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
    }

    /// Runs another library's calls with this GPU's context current.
    pub fn with_context<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let _bound = self.bind()?;
        body()
    }

    /// Waits for all work on this GPU, whoever queued it.
    pub fn synchronize(&self) -> Result<()> {
        self.drain()?;
        self.raise_fault()
    }

    /// Like [`Gpu::synchronize`], but leaves a kernel's fault for a call that the user can see.
    pub(crate) fn drain(&self) -> Result<()> {
        let _bound = self.bind()?;
        // SAFETY: the context is current.
        unsafe { cu!(cuCtxSynchronize())? };
        self.pool.collect();
        Ok(())
    }

    /// The primary context, which torch and CuPy use too. It is never released.
    pub(crate) fn context(&self) -> Result<sys::CUcontext> {
        if let Some(&context) = self.context.get() {
            return Ok(context as _);
        }
        let mut context = ptr::null_mut();
        // SAFETY: the handle came from the driver, and the pointer is valid.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut context, self.handle))? };
        Ok(*self.context.get_or_init(|| context as usize) as _)
    }

    /// Makes the context current until the guard drops, which restores the caller's.
    #[inline]
    pub(crate) fn bind(&self) -> Result<Bound> {
        driver_version()?;
        let (context, mut current) = (self.context()?, ptr::null_mut());
        // SAFETY: the pointer is valid, and the context lives as long as the process.
        unsafe {
            cu!(cuCtxGetCurrent(&mut current))?;
            if current != context {
                cu!(cuCtxPushCurrent_v2(context))?;
            }
        }
        Ok(Bound { pushed: current != context })
    }
}

pub(crate) struct Bound {
    pushed: bool,
}

impl Drop for Bound {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this pops what `bind` pushed on this thread.
            unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}

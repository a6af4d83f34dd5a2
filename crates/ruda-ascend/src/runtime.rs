//! Starting ACL, and turning its codes into errors.

use std::{ffi::CStr, ptr, sync::OnceLock};

use ruda_core::{Error, ErrorKind, Result, ensure, error};

use crate::{Npu, acl::*, library};

/// Calls an ACL function, and names it in the error.
macro_rules! acl {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let api: &$crate::acl::Api = $api;
        api.check((api.$function)($($argument),*), stringify!($function))
    }};
}
pub(crate) use acl;

/// ACL, once it has started.
pub struct Runtime {
    /// The version of its interface.
    pub version: [i32; 3],
    /// Its devices.
    pub npus: Vec<Npu>,
    generation: usize,
}

static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();

impl Runtime {
    /// Starts ACL at the first call: the functions that `model` gives, if any, and otherwise the library's.
    pub fn get(model: impl FnOnce() -> Result<Option<Api>>) -> Result<&'static Self> {
        let runtime = RUNTIME.get_or_init(|| Self::start(model()?.map_or_else(library::load, Ok)?));
        let runtime = runtime.as_ref().map_err(Error::clone)?;
        check_process(runtime.generation).map(|()| runtime)
    }

    /// The devices that this process has used. This does not load ACL.
    pub fn in_use() -> impl Iterator<Item = &'static Npu> {
        let runtime = RUNTIME.get().into_iter().flatten().filter(|runtime| check_process(runtime.generation).is_ok());
        runtime.flat_map(|runtime| &runtime.npus).filter(|npu| npu.is_open())
    }

    /// The device with this ordinal.
    pub fn npu(&self, index: u16) -> Result<&Npu> {
        let missing = || error!(Device, "there is no ascend:{index}; ACL shows {} device(s)", self.npus.len());
        self.npus.get(usize::from(index)).ok_or_else(missing)
    }

    fn start(api: Api) -> Result<Self> {
        let ([mut major, mut minor, mut patch], mut count) = ([0; 3], 0);
        // SAFETY: a null path asks for the defaults, and the other pointers are valid.
        unsafe {
            match (api.aclInit)(ptr::null()) {
                ACL_ERROR_REPEAT_INITIALIZE => drop(api.recent_message()),
                code => api.check(code, "aclInit")?,
            }
            acl!(&api, aclrtGetVersion(&mut major, &mut minor, &mut patch))?;
            acl!(&api, aclrtGetDeviceCount(&mut count))?;
        }
        let generation = ruda_cpu::fork_generation();
        let npus = (0..count as u16).map(|index| Npu::new(api, index, generation)).collect();
        Ok(Self { version: [major, minor, patch], npus, generation })
    }
}

pub(crate) fn check_process(generation: usize) -> Result<()> {
    ensure!(
        generation == ruda_cpu::fork_generation(),
        Device,
        "ACL cannot be used in a process forked after it started; use the \"spawn\" start method"
    );
    Ok(())
}

impl Api {
    #[inline]
    pub(crate) fn check(&self, code: aclError, function: &str) -> Result<()> {
        if code == ACL_SUCCESS { Ok(()) } else { Err(self.describe(code, function)) }
    }

    /// Reading it clears it.
    pub(crate) fn recent_message(&self) -> Option<String> {
        // SAFETY: the text is null, or lasts until this thread's next call.
        unsafe { text((self.aclGetRecentErrMsg)()) }
    }

    #[cold]
    fn describe(&self, code: aclError, function: &str) -> Error {
        let name = CODES.iter().find(|entry| entry.1 == code).map_or("an unknown code", |entry| entry.0);
        let text = self.recent_message().map_or(String::new(), |text| format!(": {text}"));
        let hint = match code {
            ACL_ERROR_RT_DEV_SETUP_ERROR | ACL_ERROR_RT_NO_DEVICE | ACL_ERROR_RT_DRV_INTERNAL_ERROR => {
                ". Check that `npu-smi info` shows the device, and that this user may open /dev/davinci*"
            }
            ACL_ERROR_UNINITIALIZE => ". Other code in this process may have finalised ACL",
            _ => "",
        };
        let is_memory = matches!(code, ACL_ERROR_BAD_ALLOC | ACL_ERROR_RT_MEMORY_ALLOCATION | ACL_ERROR_RT_DEVICE_OOM);
        let kind = if is_memory { ErrorKind::Memory } else { ErrorKind::Device };
        Error::new(kind, format!("{function} failed with {name} ({code}){text}{hint}"))
    }
}

/// # Safety
/// The pointer is null, or is a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: by the contract.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned());
    text.filter(|text| !text.is_empty())
}

//! One Ascend device: its context, and what is kept for it.

use std::{ptr, sync::OnceLock};

use parking_lot::Mutex;
use ruda_core::{Device, ErrorKind, Result, error};

use crate::{
    Chip, Stream,
    acl::*,
    event::Events,
    memory::Pool,
    runtime::{acl, check_process, text},
    stream::Streams,
    transfer::Staging,
};

/// An Ascend device.
pub struct Npu {
    /// ACL's ordinal.
    pub index: u16,
    pub(crate) api: Api,
    generation: usize,
    context: OnceLock<usize>,
    facts: OnceLock<Facts>,
    opening: Mutex<()>,
    /// Whether work can go on after a fault is unknown, so none does.
    fault: OnceLock<String>,
    pub(crate) pool: Pool,
    pub(crate) streams: Mutex<Streams>,
    pub(crate) events: Events,
    pub(crate) staging: Mutex<Staging>,
}

struct Facts {
    chip: Chip,
    memory: usize,
    is_self_hosted: bool,
}

impl Npu {
    pub(crate) fn new(api: Api, index: u16, generation: usize) -> Self {
        let (context, facts, opening, fault, pool, streams, events, staging) = Default::default();
        Self { index, api, generation, context, facts, opening, fault, pool, streams, events, staging }
    }

    /// Its name in Ruda.
    pub fn device(&self) -> Device {
        Device::Ascend(self.index)
    }

    /// What its kernels are compiled for.
    pub fn chip(&self) -> Result<&Chip> {
        Ok(&self.facts()?.chip)
    }

    /// Its memory, in bytes.
    pub fn memory(&self) -> Result<usize> {
        Ok(self.facts()?.memory)
    }

    /// Whether the program runs on the chip's own cores (RC mode), and not across PCIe (EP mode).
    pub fn is_self_hosted(&self) -> Result<bool> {
        Ok(self.facts()?.is_self_hosted)
    }

    /// Ruda's own context. Unlike the default one, it outlives another library's reset of the device.
    pub fn context(&self) -> Result<usize> {
        if let Some(&context) = self.context.get() {
            return Ok(context);
        }
        let _alone = self.opening.lock();
        if let Some(&context) = self.context.get() {
            return Ok(context);
        }
        // Creating a context makes it current.
        let (_bound, mut context) = (Bound { npu: self, previous: self.current_context() }, ptr::null_mut());
        // SAFETY: the pointer is valid.
        unsafe { acl!(&self.api, aclrtCreateContext(&mut context, self.index.into()))? };
        Ok(*self.context.get_or_init(|| context as usize))
    }

    /// The context that is current on this thread, whoever's it is.
    pub fn current_context(&self) -> Option<usize> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is valid.
        if unsafe { (self.api.aclrtGetCurrentContext)(&mut context) } != ACL_SUCCESS {
            self.api.recent_message();
        }
        (!context.is_null()).then_some(context as usize)
    }

    /// Waits for all of Ruda's work on this device, on borrowed streams too.
    pub fn synchronize(&self) -> Result<()> {
        self.drain()?;
        self.collect();
        Ok(())
    }

    /// Like [`Npu::synchronize`], but runs no owner's destructor, and so is safe under a lock.
    pub(crate) fn drain(&self) -> Result<()> {
        self.check_usable()?;
        let streams = self.streams.lock().all();
        streams.iter().try_for_each(Stream::drain_safely)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.context.get().is_some()
    }

    /// A wait fails only if queued work has, and that is the end of the device for this process.
    pub(crate) fn watch(&self, wait: Result<()>) -> Result<()> {
        if let Some(error) = wait.as_ref().err().filter(|error| error.kind() == ErrorKind::Device) {
            self.fault.get_or_init(|| error.to_string());
        }
        wait
    }

    /// Runs another library's calls with Ruda's context current.
    pub fn with_context<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let _bound = self.bind()?;
        body()
    }

    /// Makes Ruda's context current until the guard drops.
    pub(crate) fn bind(&self) -> Result<Bound<'_>> {
        self.check_usable()?;
        self.bind_to(self.context()?)
    }

    pub(crate) fn bind_to(&self, context: usize) -> Result<Bound<'_>> {
        self.check_usable()?;
        let previous = self.current_context();
        if previous != Some(context) {
            // SAFETY: the context is ours, or its lender vouches for it.
            unsafe { acl!(&self.api, aclrtSetCurrentContext(context as _))? };
        }
        Ok(Bound { npu: self, previous: previous.filter(|&previous| previous != context) })
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        check_process(self.generation)?;
        let after =
            |fault| error!(Device, "{} cannot be used until the process restarts, since {fault}", self.device());
        self.fault.get().map_or(Ok(()), |fault| Err(after(fault)))
    }

    /// The free bytes and all of them. A context must be current.
    pub(crate) fn memory_info(&self) -> Result<[usize; 2]> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are valid.
        unsafe { acl!(&self.api, aclrtGetMemInfo(ACL_DDR_MEM, &mut free, &mut total))? };
        // A chip with another kind of memory reports none.
        Ok(if total == 0 { [isize::MAX as usize / 16; 2] } else { [free, total] })
    }

    fn facts(&self) -> Result<&Facts> {
        if let Some(facts) = self.facts.get() {
            return Ok(facts);
        }
        let (_bound, mut mode) = (self.bind()?, ACL_HOST);
        // SAFETY: the pointer is valid, and the name is null or a C string.
        let name = unsafe {
            acl!(&self.api, aclrtGetRunMode(&mut mode))?;
            text((self.api.aclrtGetSocName)())
        };
        let chip = name.ok_or_else(|| error!(Device, "ACL does not say which chip {} is", self.device()))?.parse()?;
        let facts = Facts { chip, memory: self.memory_info()?[1], is_self_hosted: mode == ACL_DEVICE };
        Ok(self.facts.get_or_init(|| facts))
    }
}

/// Restores the caller's context. ACL cannot unbind, so a thread that had none keeps ours.
pub(crate) struct Bound<'a> {
    npu: &'a Npu,
    previous: Option<usize>,
}

impl Drop for Bound<'_> {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: ACL gave this context as the thread's own.
            _ = unsafe { acl!(&self.npu.api, aclrtSetCurrentContext(previous as _)) };
        }
    }
}

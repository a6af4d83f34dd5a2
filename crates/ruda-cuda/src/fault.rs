//! Faults that only a kernel can see, such as a bad index.
//!
//! The kernel writes to host memory, so looking for a fault costs the host one load.

use std::{
    ptr,
    sync::atomic::{AtomicI64, AtomicPtr, Ordering},
};

use cudarc::driver::sys;
use ruda_core::{Error, Result};

use crate::{Gpu, driver::cu};

/// Makes an error of the value that a kernel refused and the bound that it was held to.
pub type Fault = fn(value: i64, bound: i64) -> Error;

/// `Mailbox` in `ruda/fault.cuh`.
#[repr(C)]
pub(crate) struct Mailbox {
    /// Null, or a [`Fault`].
    fault: AtomicPtr<()>,
    value: AtomicI64,
    bound: AtomicI64,
}

/// The kernel argument through which a fault is reported: `Reporter` in `ruda/fault.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reporter {
    mailbox: &'static Mailbox,
    fault: Fault,
}

impl Reporter {
    /// Reports the fault from the host.
    pub fn raise(self) {
        self.mailbox.fault.store(self.fault as *mut (), Ordering::Release);
    }
}

impl Gpu {
    /// Lets a kernel report `fault`. The next synchronisation raises it, or the next launch once it is known.
    pub fn reporter(&self, fault: Fault) -> Result<Reporter> {
        if let Some(mailbox) = self.mailbox.get() {
            return Ok(Reporter { mailbox, fault });
        }
        let (_bound, mut address) = (self.bind()?, ptr::null_mut());
        // SAFETY: the memory is never freed, and all zeros is an empty mailbox. With unified addressing, kernels
        // use the host's address.
        let fresh = unsafe {
            cu!(cuMemHostAlloc(&mut address, size_of::<Mailbox>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            address.cast::<Mailbox>().write_bytes(0, 1);
            &*address.cast()
        };
        Ok(Reporter { mailbox: self.mailbox.get_or_init(|| fresh), fault })
    }

    /// Returns, once, the fault that a kernel has reported.
    #[inline]
    pub(crate) fn raise_fault(&self) -> Result<()> {
        match self.mailbox.get() {
            Some(mailbox) if !mailbox.fault.load(Ordering::Relaxed).is_null() => self.take_fault(mailbox),
            _ => Ok(()),
        }
    }

    #[cold]
    fn take_fault(&self, mailbox: &Mailbox) -> Result<()> {
        // The kernel may still be running, and would report again.
        self.drain()?;
        // SAFETY: nothing is written here but the `Fault` of a `Reporter`, and null is `None`.
        let fault: Option<Fault> =
            unsafe { std::mem::transmute(mailbox.fault.swap(ptr::null_mut(), Ordering::Acquire)) };
        let Some(fault) = fault else { return Ok(()) };
        let error = fault(mailbox.value.load(Ordering::Relaxed), mailbox.bound.load(Ordering::Relaxed));
        Err(Error::new(error.kind(), format!("in earlier work on {}, {error}", self.device())))
    }
}

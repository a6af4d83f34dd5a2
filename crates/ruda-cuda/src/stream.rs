//! Streams, events and the copies that are queued on streams.

use std::ptr;

use cudarc::driver::sys::{self, CUresult};
use ruda_core::{Result, error};

use crate::{
    Gpu,
    driver::{check, cu},
    driver_version, graph,
};

/// The first driver that can record an event for a whole context.
const CONTEXT_EVENTS_FROM: u32 = 12_050;

/// A queue of work on one GPU. Ours are recycled and never destroyed, so this is a plain value.
#[derive(Clone, Copy)]
pub struct Stream {
    gpu: &'static Gpu,
    handle: usize,
    /// Its owner may destroy it once the call that it was lent for returns.
    borrowed: bool,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.gpu, other.gpu) && self.handle == other.handle
    }
}

impl Stream {
    /// The legacy default stream, which is also torch's and CuPy's default.
    pub fn default_of(gpu: &'static Gpu) -> Self {
        Self { gpu, handle: 0, borrowed: false }
    }

    /// A stream that does not wait for the default one. Give it back with [`Stream::recycle`].
    pub fn create(gpu: &'static Gpu) -> Result<Self> {
        let _bound = gpu.bind()?;
        let mut handle = gpu.spare_streams.lock().pop().unwrap_or(0) as sys::CUstream;
        if handle.is_null() {
            // SAFETY: the context is current, and the pointer is valid.
            unsafe { cu!(cuStreamCreate(&mut handle, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))? };
        }
        Ok(Self { gpu, handle: handle as usize, borrowed: false })
    }

    /// Lets [`Stream::create`] hand this stream out again.
    pub fn recycle(self) {
        self.gpu.spare_streams.lock().push(self.handle);
    }

    /// Another library's stream.
    ///
    /// # Safety
    /// `handle` is a stream of this GPU's primary context whenever work is queued on it.
    pub unsafe fn borrow(gpu: &'static Gpu, handle: usize) -> Self {
        // 1 is the legacy default stream's other name.
        if handle <= 1 { Self::default_of(gpu) } else { Self { gpu, handle, borrowed: true } }
    }

    /// Its GPU.
    pub fn gpu(self) -> &'static Gpu {
        self.gpu
    }

    /// The driver's `CUstream`.
    pub fn handle(self) -> usize {
        self.handle
    }

    /// Waits for the work queued so far.
    pub fn synchronize(self) -> Result<()> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the stream is live and its context is current.
        unsafe { cu!(cuStreamSynchronize(self.handle as _))? };
        self.gpu.pool.collect();
        self.gpu.raise_fault()
    }

    /// Whether the work queued so far has finished.
    pub fn is_idle(self) -> Result<bool> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the stream is live and its context is current.
        finished(unsafe { sys::cuStreamQuery(self.handle as _) }, "cuStreamQuery")
    }

    /// Makes later work wait for `event`.
    pub fn wait(self, event: &Event) -> Result<()> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the stream and the event are live.
        unsafe { cu!(cuStreamWaitEvent(self.handle as _, event.handle as _, 0)) }
    }

    /// An event for the work queued so far.
    pub fn record(self, timed: bool) -> Result<Event> {
        let _bound = self.gpu.bind()?;
        let event = Event::new(self.gpu, timed)?;
        // SAFETY: the stream and the event are live, and of the current context.
        unsafe { cu!(cuEventRecord(event.handle as _, self.handle as _))? };
        Ok(event)
    }

    /// Like [`Stream::record`], but safe on a borrowed stream that may be gone by now.
    pub(crate) fn fence(self) -> Result<Event> {
        if self.borrowed { Event::after_all_streams(self.gpu) } else { self.record(false) }
    }

    /// Copies host memory to the device. The source may be reused as soon as this returns.
    ///
    /// # Safety
    /// Both ranges are valid, and `target` stays so until the stream reaches the copy.
    pub unsafe fn upload(self, target: usize, source: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the contract.
        if let Some(outcome) = graph::recorded(|recorder| unsafe { recorder.upload(self, target, source, bytes) }) {
            return outcome;
        }
        let _bound = self.gpu.bind()?;
        let (mut kind, mut attribute) = (0u32, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        // SAFETY: by the contract; the attribute is 32 bits.
        let pinned = unsafe {
            cu!(cuMemcpyHtoDAsync_v2(target as _, source as _, bytes, self.handle as _))?;
            cu!(cuPointerGetAttributes(1, &mut attribute, &mut (&raw mut kind).cast(), source as _))?;
            kind != 0
        };
        // The driver stages pageable memory before it returns, but reads pinned memory later.
        if pinned { self.synchronize() } else { Ok(()) }
    }

    /// Copies device memory to the host, and waits.
    ///
    /// # Safety
    /// Both ranges are valid.
    pub unsafe fn download(self, target: usize, source: usize, bytes: usize) -> Result<()> {
        graph::recorded(|_| Err(error!(Unsupported, "a graph cannot read results back"))).transpose()?;
        let _bound = self.gpu.bind()?;
        // SAFETY: by the contract.
        unsafe { cu!(cuMemcpyDtoHAsync_v2(target as _, source as _, bytes, self.handle as _))? };
        self.synchronize()
    }

    /// Sets device memory to zero.
    ///
    /// # Safety
    /// The range stays valid until the stream reaches it.
    pub unsafe fn zero(self, target: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the contract.
        if let Some(outcome) = graph::recorded(|recorder| unsafe { recorder.zero(target, bytes) }) {
            return outcome;
        }
        let _bound = self.gpu.bind()?;
        // SAFETY: by the contract.
        unsafe { cu!(cuMemsetD8Async(target as _, 0, bytes, self.handle as _)) }
    }

    /// Copies device memory, which may be another GPU's.
    ///
    /// # Safety
    /// Both ranges stay valid until the stream reaches the copy.
    pub unsafe fn copy(self, target: usize, source: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the contract.
        if let Some(outcome) = graph::recorded(|recorder| unsafe { recorder.copy(target, source, bytes) }) {
            return outcome;
        }
        let _bound = self.gpu.bind()?;
        // SAFETY: by the contract; unified addressing tells the driver where each range is.
        unsafe { cu!(cuMemcpyAsync(target as _, source as _, bytes, self.handle as _)) }
    }
}

/// A point in a stream. It is recorded once.
pub struct Event {
    gpu: &'static Gpu,
    handle: usize,
}

impl Event {
    /// The context must be current.
    fn new(gpu: &'static Gpu, timed: bool) -> Result<Self> {
        let flags = if timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is valid.
        unsafe { cu!(cuEventCreate(&mut handle, flags))? };
        Ok(Self { gpu, handle: handle as usize })
    }

    fn after_all_streams(gpu: &'static Gpu) -> Result<Self> {
        let _bound = gpu.bind()?;
        let event = Self::new(gpu, false)?;
        // SAFETY: the event belongs to the context, which is current.
        unsafe {
            if driver_version()? >= CONTEXT_EVENTS_FROM {
                cu!(cuCtxRecordEvent(gpu.context()?, event.handle as _))?;
            } else {
                cu!(cuCtxSynchronize())?;
            }
        }
        Ok(event)
    }

    /// Whether the work before it has finished.
    pub fn is_done(&self) -> Result<bool> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the event is live.
        finished(unsafe { sys::cuEventQuery(self.handle as _) }, "cuEventQuery")
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the event is live.
        unsafe { cu!(cuEventSynchronize(self.handle as _))? };
        self.gpu.raise_fault()
    }

    /// The time from this event to `end`. Both must be timed and done.
    pub fn milliseconds_until(&self, end: &Self) -> Result<f32> {
        let _bound = self.gpu.bind()?;
        let mut milliseconds = 0.0;
        // SAFETY: the events are live, and the pointer is valid.
        unsafe { cu!(cuEventElapsedTime(&mut milliseconds, self.handle as _, end.handle as _))? };
        Ok(milliseconds)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_bound) = self.gpu.bind() {
            // SAFETY: the event is ours; the driver keeps it until work that refers to it is done.
            unsafe { sys::cuEventDestroy_v2(self.handle as _) };
        }
    }
}

fn finished(code: CUresult, function: &str) -> Result<bool> {
    if code == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(code, function).map(|()| true) }
}

//! Streams, and which one is current.

use std::{cell::RefCell, fmt, sync::Arc};

use ruda_core::{DType, Device, Result, ensure};

use crate::{Event, Tensor};

/// Makes a contiguous, uninitialised tensor in another library's memory.
pub type Allocator = fn(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor>;

/// A queue of work on one device. Work on the CPU finishes before its call returns.
///
/// A tensor may be used on any stream: reads wait for its last write, and writes for every use.
///
/// ```
/// # use ruda_core::DType;
/// # use ruda_tensor::{Stream, Tensor};
/// # let device = ruda_tensor::default_device()?;
/// let stream = Stream::new(device)?;
/// let x = stream.scope(|| Tensor::ones(&[3], DType::F32, device))?;
/// assert_eq!(x.to_vec::<f32>()?, [1.0; 3]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    pub(crate) queue: Queue,
    pub(crate) allocator: Option<Allocator>,
    _lease: Option<Arc<Lease>>,
}

#[derive(Clone)]
pub(crate) enum Queue {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda(ruda_cuda::Stream),
    #[cfg(feature = "ascend")]
    Ascend(ruda_ascend::Stream),
}

/// Recycles a stream that we made.
struct Lease(Queue);

impl Drop for Lease {
    fn drop(&mut self) {
        match &self.0 {
            Queue::Cpu => {}
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.recycle(),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => stream.recycle(),
        }
    }
}

thread_local! {
    static ENTERED: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
}

impl Stream {
    /// A new stream.
    pub fn new(device: Device) -> Result<Self> {
        let queue = match device {
            #[cfg(feature = "cuda")]
            Device::Cuda(index) => Queue::Cuda(ruda_cuda::Stream::create(ruda_cuda::Gpu::get(index)?)?),
            #[cfg(feature = "ascend")]
            Device::Ascend(index) => Queue::Ascend(ruda_ascend::Stream::create(crate::ascend::npu(index)?)?),
            _ => Self::default_of(device)?.queue,
        };
        Ok(Self { _lease: Some(Arc::new(Lease(queue.clone()))), queue, allocator: None })
    }

    /// The stream that is current when none has been entered.
    #[inline]
    pub fn default_of(device: Device) -> Result<Self> {
        // SAFETY: 0 names the default stream, which always exists.
        unsafe { Self::from_handle(device, 0) }
    }

    /// Another library's stream, from the driver's handle. On Ascend it is one of ours, or of the thread's context.
    ///
    /// # Safety
    /// `handle` is a live stream of `device` for as long as the result is used.
    #[inline]
    pub unsafe fn from_handle(device: Device, handle: usize) -> Result<Self> {
        let queue = match device {
            Device::Cpu => {
                ensure!(handle == 0, Value, "the CPU has no stream with handle {handle}");
                Queue::Cpu
            }
            #[cfg(feature = "cuda")]
            Device::Cuda(index) => {
                // SAFETY: by the contract.
                let stream = unsafe { ruda_cuda::Stream::borrow(ruda_cuda::Gpu::get(index)?, handle) };
                Queue::Cuda(stream)
            }
            #[cfg(feature = "ascend")]
            Device::Ascend(index) if handle == 0 => {
                Queue::Ascend(ruda_ascend::Stream::default_of(crate::ascend::npu(index)?)?)
            }
            #[cfg(feature = "ascend")]
            Device::Ascend(index) => {
                // SAFETY: by the contract.
                Queue::Ascend(unsafe { ruda_ascend::Stream::borrow(crate::ascend::npu(index)?, handle, None)? })
            }
            other => return Err(other.not_built()),
        };
        Ok(Self { queue, allocator: None, _lease: None })
    }

    /// Another library's ACL stream, with the context that it belongs to. Handle 0 is that context's default stream.
    ///
    /// # Safety
    /// Both are live for as long as the result is used, and the context until the work on it has finished.
    #[cfg(feature = "ascend")]
    pub unsafe fn from_acl(device: Device, handle: usize, context: usize) -> Result<Self> {
        let Device::Ascend(index) = device else {
            return Err(ruda_core::error!(Value, "a stream on {device} has no ACL context"));
        };
        // SAFETY: by the contract.
        let stream = unsafe { ruda_ascend::Stream::borrow(crate::ascend::npu(index)?, handle, Some(context))? };
        Ok(Self { queue: Queue::Ascend(stream), allocator: None, _lease: None })
    }

    /// The same stream, with the results and scratch of its work taken from `allocator`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_allocator(self, allocator: Allocator) -> Self {
        Self { allocator: Some(allocator), ..self }
    }

    /// The same stream, with Ruda's own allocator, which any thread may use.
    #[doc(hidden)]
    #[must_use]
    pub fn without_allocator(self) -> Self {
        Self { allocator: None, ..self }
    }

    /// Where this thread's work on `device` goes.
    #[inline]
    pub fn current(device: Device) -> Result<Self> {
        let innermost = |entered: &RefCell<Vec<Self>>| entered.borrow().iter().rfind(|s| s.device() == device).cloned();
        ENTERED.try_with(innermost).ok().flatten().map_or_else(|| Self::default_of(device), Ok)
    }

    /// The current stream of the targets' device, with its next work announced as reading and writing these.
    #[doc(hidden)]
    #[inline]
    pub fn prepared<'a>(inputs: impl IntoIterator<Item = &'a Tensor>, targets: &[&Tensor]) -> Result<Self> {
        let stream = Self::current(targets[0].device())?;
        inputs.into_iter().try_for_each(|input| input.read_on(&stream))?;
        targets.iter().try_for_each(|target| target.write_on(&stream))?;
        Ok(stream)
    }

    /// Runs `body` with this stream current on its device.
    pub fn scope<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Exit<'a>(&'a Stream);
        impl Drop for Exit<'_> {
            fn drop(&mut self) {
                self.0.exit();
            }
        }
        self.enter();
        let _exit = Exit(self);
        body()
    }

    /// Makes this stream current on this thread, until [`Stream::exit`].
    pub fn enter(&self) {
        ENTERED.with_borrow_mut(|entered| entered.push(self.clone()));
    }

    /// Undoes this stream's latest [`Stream::enter`] on this thread, if there is one.
    pub fn exit(&self) {
        ENTERED.with_borrow_mut(|entered| {
            if let Some(latest) = entered.iter().rposition(|stream| stream == self) {
                entered.remove(latest);
            }
        });
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> Device {
        match &self.queue {
            Queue::Cpu => Device::Cpu,
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.gpu().device(),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => stream.npu().device(),
        }
    }

    /// The driver's handle; 0 for a default stream and on the CPU.
    pub fn handle(&self) -> usize {
        match &self.queue {
            Queue::Cpu => 0,
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.handle(),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => stream.handle(),
        }
    }

    /// On Ascend, the ACL context that must be current for another library to use the handle.
    pub fn context(&self) -> Option<usize> {
        match &self.queue {
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => Some(stream.context()),
            _ => None,
        }
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        match &self.queue {
            Queue::Cpu => Ok(()),
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.synchronize(),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => stream.synchronize(),
        }
    }

    /// Whether the work queued so far has finished.
    pub fn is_idle(&self) -> Result<bool> {
        match &self.queue {
            Queue::Cpu => Ok(true),
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.is_idle(),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => stream.is_idle(),
        }
    }

    /// An event for the work queued so far.
    pub fn record(&self) -> Result<Event> {
        Event::record(self)
    }

    /// Makes later work on this stream wait for `event`.
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.hold_back(self)
    }

    /// The backend's stream.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    #[inline]
    pub fn cuda(&self) -> Result<ruda_cuda::Stream> {
        match &self.queue {
            Queue::Cuda(stream) => Ok(*stream),
            _ => Err(ruda_core::error!(Value, "a CUDA stream is needed, and this one is on {}", self.device())),
        }
    }

    /// The backend's stream.
    #[cfg(feature = "ascend")]
    #[doc(hidden)]
    pub fn ascend(&self) -> Result<&ruda_ascend::Stream> {
        match &self.queue {
            Queue::Ascend(stream) => Ok(stream),
            _ => Err(ruda_core::error!(Value, "an Ascend stream is needed, and this one is on {}", self.device())),
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        (self.device(), self.handle(), self.context()) == (other.device(), other.handle(), other.context())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream(device='{}', handle={:#x})", self.device(), self.handle())
    }
}

//! Points in a stream.

use std::time::Instant;

use ruda_core::{Device, Result, ensure};

use crate::{Stream, stream::Queue};

/// The moment at which a stream finishes the work that was queued before [`Stream::record`].
pub struct Event {
    device: Device,
    mark: Mark,
}

enum Mark {
    Cpu(Instant),
    #[cfg(feature = "cuda")]
    Cuda(ruda_cuda::Event),
    #[cfg(feature = "ascend")]
    Ascend(ruda_ascend::Event),
}

impl Event {
    pub(crate) fn record(stream: &Stream) -> Result<Self> {
        let mark = match &stream.queue {
            Queue::Cpu => Mark::Cpu(Instant::now()),
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => Mark::Cuda(stream.record(true)?),
            #[cfg(feature = "ascend")]
            Queue::Ascend(stream) => Mark::Ascend(stream.record()?),
        };
        Ok(Self { device: stream.device(), mark })
    }

    pub(crate) fn hold_back(&self, stream: &Stream) -> Result<()> {
        match (&self.mark, &stream.queue) {
            #[cfg(feature = "cuda")]
            (Mark::Cuda(event), Queue::Cuda(stream)) => stream.wait(event),
            #[cfg(feature = "ascend")]
            (Mark::Ascend(event), Queue::Ascend(stream)) => stream.wait(event),
            _ => self.synchronize(),
        }
    }

    /// The device of its stream.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Whether the moment has come.
    pub fn is_done(&self) -> Result<bool> {
        match &self.mark {
            Mark::Cpu(_) => Ok(true),
            #[cfg(feature = "cuda")]
            Mark::Cuda(event) => event.is_done(),
            #[cfg(feature = "ascend")]
            Mark::Ascend(event) => event.is_done(),
        }
    }

    /// Waits for the moment.
    pub fn synchronize(&self) -> Result<()> {
        match &self.mark {
            Mark::Cpu(_) => Ok(()),
            #[cfg(feature = "cuda")]
            Mark::Cuda(event) => event.synchronize(),
            #[cfg(feature = "ascend")]
            Mark::Ascend(event) => event.synchronize(),
        }
    }

    /// Waits for both events, and returns the time from this one to `end`.
    pub fn milliseconds_until(&self, end: &Self) -> Result<f64> {
        ensure!(self.device == end.device, Value, "the events are on {} and {}", self.device, end.device);
        self.synchronize()?;
        end.synchronize()?;
        match (&self.mark, &end.mark) {
            (Mark::Cpu(start), Mark::Cpu(end)) => {
                Ok(((*end - *start).as_secs_f64() - (*start - *end).as_secs_f64()) * 1e3)
            }
            #[cfg(feature = "cuda")]
            (Mark::Cuda(start), Mark::Cuda(end)) => start.milliseconds_until(end).map(f64::from),
            #[cfg(feature = "ascend")]
            (Mark::Ascend(start), Mark::Ascend(end)) => start.milliseconds_until(end).map(f64::from),
            #[cfg(any(feature = "cuda", feature = "ascend"))]
            _ => unreachable!("the events are on one device"),
        }
    }
}

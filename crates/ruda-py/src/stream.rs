//! `ruda.Stream` and `ruda.Event`.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyTuple};
use ruda::{Device, Event, Stream};
use ruda_core::error;

use crate::{
    device::{self, PyDevice},
    failure::{Outcome, instance, named, type_name},
    scalar,
};

/// A queue of work on one device, by default the first accelerator. `with stream:` makes it current.
///
/// A tensor may be used on any stream: reads wait for its last write, and writes for every use.
#[pyclass(name = "Stream", module = "ruda", frozen)]
pub(crate) struct PyStream(Stream);

/// Reads our stream, or torch's or CuPy's.
pub(crate) fn parse(object: &Bound<'_, PyAny>) -> Outcome<Stream> {
    if let Ok(ours) = object.cast::<PyStream>() {
        return Ok(ours.get().0.clone());
    }
    let read = |handle: &str, index: &str| -> PyResult<(usize, i32)> {
        Ok((object.getattr(handle)?.extract()?, object.getattr(index)?.extract()?))
    };
    let (handle, index) = read("cuda_stream", "device_index")
        .or_else(|_| read("ptr", "device_id"))
        .map_err(|_| error!(Type, "a stream is Ruda's, torch's or CuPy's, not {}", type_name(object)))?;
    // SAFETY: the object owns the stream, and outlives the call that it was passed to.
    Ok(unsafe { Stream::from_handle(Device::Cuda(index.try_into().unwrap_or(0)), handle) }?)
}

#[pymethods]
impl PyStream {
    #[new]
    #[pyo3(signature = (device=None))]
    fn new(device: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        named("Stream", || Ok(Self(Stream::new(device::parse_or_accelerator(device)?)?)))
    }

    /// Another library's stream, from the driver's handle. It must stay alive while this is used.
    ///
    /// An ACL stream belongs to a `context`, by default the thread's current one. Without it, 0 is Ruda's own default.
    #[staticmethod]
    #[pyo3(signature = (handle, device=None, *, context=None))]
    fn from_handle(
        handle: &Bound<'_, PyAny>,
        device: Option<&Bound<'_, PyAny>>,
        context: Option<&Bound<'_, PyAny>>,
    ) -> Outcome<Self> {
        named("Stream.from_handle", || {
            let handle = scalar::address("the handle", handle)?;
            let Some(context) = context else {
                // SAFETY: the user vouches for the handle.
                return Ok(Self(unsafe { Stream::from_handle(device::parse_or_accelerator(device)?, handle) }?));
            };
            let device = device::parse_optional(device)?.unwrap_or(Device::Ascend(0));
            // SAFETY: likewise, and for the context.
            Ok(Self(unsafe { Stream::from_acl(device, handle, scalar::address("the context", context)?) }?))
        })
    }

    /// Its device.
    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    /// The driver's handle; 0 for a default stream and on the CPU.
    #[getter]
    fn handle(&self) -> usize {
        self.0.handle()
    }

    /// On Ascend, the ACL context that must be current for another library to use the handle. Elsewhere, None.
    #[getter]
    fn context(&self) -> Option<usize> {
        self.0.context()
    }

    /// Waits for the work queued so far.
    fn synchronize(&self, py: Python<'_>) -> Outcome<()> {
        Ok(py.detach(|| self.0.synchronize())?)
    }

    /// Whether the work queued so far has finished.
    fn query(&self) -> Outcome<bool> {
        Ok(self.0.is_idle()?)
    }

    /// An event for the work queued so far.
    fn record_event(&self) -> Outcome<PyEvent> {
        Ok(PyEvent { device: self.0.device(), latest: Mutex::new(Some(Arc::new(self.0.record()?))) })
    }

    /// Makes later work on this stream wait for an event.
    fn wait_event(&self, py: Python<'_>, event: &Bound<'_, PyAny>) -> Outcome<()> {
        named("Stream.wait_event", || {
            let latest = instance::<PyEvent>("event", event)?.latest();
            Ok(latest.map_or(Ok(()), |event| py.detach(|| self.0.wait(&event)))?)
        })
    }

    /// Makes later work on this stream wait for the work queued so far on another.
    fn wait_stream(&self, py: Python<'_>, stream: &Bound<'_, PyAny>) -> Outcome<()> {
        named("Stream.wait_stream", || {
            let event = parse(stream)?.record()?;
            Ok(py.detach(|| self.0.wait(&event))?)
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this.get().0.enter();
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.0.exit();
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> usize {
        self.0.handle()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// Where this thread's work on Ruda's tensors goes on a device, by default the first accelerator.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub(crate) fn current_stream(device: Option<&Bound<'_, PyAny>>) -> Outcome<PyStream> {
    named("current_stream", || Ok(PyStream(Stream::current(device::parse_or_accelerator(device)?)?)))
}

/// A point in a stream, to wait for or to time from. The device is by default the first accelerator.
#[pyclass(name = "Event", module = "ruda", frozen)]
pub(crate) struct PyEvent {
    device: Device,
    latest: Mutex<Option<Arc<Event>>>,
}

impl PyEvent {
    fn latest(&self) -> Option<Arc<Event>> {
        self.latest.lock().clone()
    }
}

#[pymethods]
impl PyEvent {
    #[new]
    #[pyo3(signature = (device=None))]
    fn new(device: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        named("Event", || Ok(Self { device: device::parse_or_accelerator(device)?, latest: Mutex::new(None) }))
    }

    /// The device of its stream.
    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.latest().map_or(self.device, |event| event.device()))
    }

    /// Marks the work queued so far on a stream, by default the device's current one. Returns the event.
    #[pyo3(signature = (stream=None))]
    fn record(this: Py<Self>, stream: Option<&Bound<'_, PyAny>>) -> Outcome<Py<Self>> {
        named("Event.record", || {
            let stream = stream.map_or_else(|| Ok(Stream::current(this.get().device)?), parse)?;
            *this.get().latest.lock() = Some(Arc::new(stream.record()?));
            Ok(this)
        })
    }

    /// Whether the marked work has finished.
    fn query(&self) -> Outcome<bool> {
        Ok(self.latest().map_or(Ok(true), |event| event.is_done())?)
    }

    /// Waits for the marked work.
    fn synchronize(&self, py: Python<'_>) -> Outcome<()> {
        Ok(self.latest().map_or(Ok(()), |event| py.detach(|| event.synchronize()))?)
    }

    /// Waits for both events, and returns the milliseconds from this one to `end`.
    fn elapsed_time(&self, py: Python<'_>, end: &Bound<'_, PyAny>) -> Outcome<f64> {
        named("Event.elapsed_time", || {
            let end = instance::<Self>("end", end)?;
            let (start, end) =
                self.latest().zip(end.latest()).ok_or_else(|| error!(Value, "record both events first"))?;
            Ok(py.detach(|| start.milliseconds_until(&end))?)
        })
    }
}

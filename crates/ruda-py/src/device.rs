//! `ruda.Device`, and the functions on whole devices.

use std::collections::BTreeMap;

use pyo3::{
    prelude::*,
    types::{PyString, PyTuple},
};
use ruda::{Backend, Device};
use ruda_core::{ensure, error};

use crate::failure::{Outcome, named, type_name};

/// A place where tensors live: "cpu", "cuda", "cuda:N" or "ascend:N". It equals its string.
#[pyclass(name = "Device", module = "ruda", frozen)]
pub(crate) struct PyDevice(pub(crate) Device);

/// Reads our device, torch's or a string.
pub(crate) fn parse(object: &Bound<'_, PyAny>) -> Outcome<Device> {
    if let Ok(ours) = object.cast::<PyDevice>() {
        return Ok(ours.get().0);
    }
    let kind = type_name(object);
    let spelt = object.is_instance_of::<PyString>() || kind == "device";
    ensure!(spelt, Type, "a device is a ruda.Device or a string such as \"cuda:0\", not {kind}");
    Ok(object.str()?.to_cow()?.parse()?)
}

pub(crate) fn parse_optional(object: Option<&Bound<'_, PyAny>>) -> Outcome<Option<Device>> {
    object.map(parse).transpose()
}

/// With none named, the default device.
pub(crate) fn parse_or_accelerator(object: Option<&Bound<'_, PyAny>>) -> Outcome<Device> {
    Ok(parse_optional(object)?.map_or_else(ruda::default_device, Ok)?)
}

#[pymethods]
impl PyDevice {
    #[new]
    fn new(device: &Bound<'_, PyAny>) -> Outcome<Self> {
        named("Device", || parse(device).map(Self))
    }

    /// The backend: "cpu", "cuda" or "ascend".
    #[getter]
    fn r#type(&self) -> String {
        self.0.backend().to_string()
    }

    /// The position among the devices of its type.
    #[getter]
    fn index(&self) -> u16 {
        self.0.index()
    }

    /// The product's name.
    #[getter]
    fn name(&self) -> Outcome<String> {
        Ok(ruda::device_info(self.0)?.name)
    }

    /// Its memory, in bytes.
    #[getter]
    fn memory(&self) -> Outcome<usize> {
        Ok(ruda::device_info(self.0)?.memory)
    }

    /// The instruction sets that Ruda's kernels can use on it, best last.
    #[getter]
    fn capabilities<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyTuple>> {
        Ok(PyTuple::new(py, ruda::device_info(self.0)?.capabilities)?)
    }

    /// Whether it only models hardware. No time on it means anything.
    #[getter]
    fn is_model(&self) -> Outcome<bool> {
        Ok(ruda::device_info(self.0)?.is_model)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        parse(other).is_ok_and(|other| other == self.0)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, &self.__str__()).hash()
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.0)
    }
}

/// Every usable device, the CPU first.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> Vec<PyDevice> {
    py.detach(ruda::devices).into_iter().map(PyDevice).collect()
}

/// Why each unavailable backend is so.
#[pyfunction]
pub(crate) fn backend_problems() -> BTreeMap<String, String> {
    let problem = |&backend: &Backend| match ruda::devices_of(backend) {
        Ok(devices) => devices.is_empty().then(|| (backend.to_string(), "the driver shows no device".into())),
        Err(error) => Some((backend.to_string(), error.to_string())),
    };
    Backend::ALL.iter().filter_map(problem).collect()
}

/// Waits for all work on a device, or on every device in use.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub(crate) fn synchronize(py: Python<'_>, device: Option<&Bound<'_, PyAny>>) -> Outcome<()> {
    named("synchronize", || {
        let device = parse_optional(device)?;
        Ok(py.detach(|| ruda::synchronize(device))?)
    })
}

/// Gives the cached memory of a device, or of every device in use, back to the system.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub(crate) fn empty_cache(py: Python<'_>, device: Option<&Bound<'_, PyAny>>) -> Outcome<()> {
    named("empty_cache", || {
        let device = parse_optional(device)?;
        Ok(py.detach(|| ruda::empty_cache(device))?)
    })
}

/// The bytes that Ruda's allocator holds on a device: "allocated", "cached", and the "peak" of the first.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub(crate) fn memory_stats(device: Option<&Bound<'_, PyAny>>) -> Outcome<BTreeMap<&'static str, usize>> {
    named("memory_stats", || {
        let stats = ruda::memory_stats(parse_optional(device)?.unwrap_or(Device::Cpu))?;
        Ok([("allocated", stats.allocated), ("cached", stats.cached), ("peak", stats.peak)].into())
    })
}

/// Sets how many CPU threads a call may use. Results do not depend on it.
#[pyfunction]
pub(crate) fn set_num_threads(count: &Bound<'_, PyAny>) -> Outcome<()> {
    named("set_num_threads", || {
        let count: i128 = count.extract().map_err(|_| error!(Type, "the count must be an integer, not {count}"))?;
        Ok(ruda::set_num_threads(count.try_into().unwrap_or(0))?)
    })
}

/// How many CPU threads a call may use.
#[pyfunction]
pub(crate) fn get_num_threads() -> Outcome<usize> {
    Ok(ruda::num_threads()?)
}

/// Rows of operation, dtype, backend and answer.
#[pyfunction]
pub(crate) fn support() -> Vec<[String; 4]> {
    let row = |entry: ruda::SupportEntry| {
        let operation = format!("{}.{}", entry.library, entry.operation);
        [operation, entry.dtype.to_string(), entry.backend.to_string(), entry.support.to_string()]
    };
    ruda::support().into_iter().map(row).collect()
}

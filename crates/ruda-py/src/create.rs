//! The functions that make tensors.

use pyo3::prelude::*;
use ruda::{DType, Device, Kind, Scalar, Tensor};
use ruda_core::{Dims, ensure, error};

use crate::{
    device, dtype,
    failure::{Outcome, named, type_name},
    interop, scalar,
    tensor::PyTensor,
};

type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// A tensor from any array, nested list or number. It shares an array's memory unless the dtype or the device changes.
#[pyfunction]
#[pyo3(signature = (obj, dtype=None, device=None))]
pub(crate) fn asarray(obj: &Bound<'_, PyAny>, dtype: Optional, device: Optional) -> Outcome<Py<PyTensor>> {
    named("asarray", || {
        let (dtype, device) = (dtype::parse_optional(dtype)?, device::parse_optional(device)?);
        let source = interop::import_to_keep(obj, dtype)?;
        let (dtype, device) = (dtype.unwrap_or(source.dtype()), device.unwrap_or(source.device()));
        if let Ok(ours) = obj.cast::<PyTensor>()
            && (dtype, device) == (source.dtype(), source.device())
        {
            return Ok(ours.clone().unbind());
        }
        let converted = obj.py().detach(|| convert(&source, dtype, device))?;
        Ok(Py::new(obj.py(), PyTensor(converted))?)
    })
}

/// Casts on the side that leaves fewer bytes to move, unless that is Ascend, which has few casts.
fn convert(source: &Tensor, dtype: DType, device: Device) -> ruda::Result<Tensor> {
    let casts_first = match (source.device(), device) {
        (_, Device::Ascend(_)) => true,
        (Device::Ascend(_), _) => false,
        _ => dtype.size() <= source.dtype().size(),
    };
    if casts_first { source.astype(dtype)?.to(device) } else { source.to(device)?.astype(dtype) }
}

/// A tensor that shares the memory of any array with a `__dlpack__` method.
#[pyfunction]
pub(crate) fn from_dlpack(obj: &Bound<'_, PyAny>) -> Outcome<PyTensor> {
    named("from_dlpack", || {
        ensure!(obj.hasattr("__dlpack__")?, Type, "{} has no __dlpack__ method", type_name(obj));
        interop::import_to_keep(obj, None).map(PyTensor)
    })
}

fn create(
    (shape, dtype, device): (&Bound<'_, PyAny>, Optional, Optional),
    default: DType,
    make: impl FnOnce(&[usize], DType, Device) -> ruda::Result<Tensor> + Send,
) -> Outcome<PyTensor> {
    let (py, shape) = (shape.py(), scalar::shape(shape)?);
    let dtype = dtype::parse_optional(dtype)?.unwrap_or(default);
    let device = device::parse_optional(device)?.unwrap_or(Device::Cpu);
    Ok(PyTensor(py.detach(|| make(&shape, dtype, device))?))
}

/// A tensor whose elements are unspecified until they are written. The defaults are float64 and the CPU.
#[pyfunction]
#[pyo3(signature = (shape, dtype=None, device=None))]
pub(crate) fn empty(shape: &Bound<'_, PyAny>, dtype: Optional, device: Optional) -> Outcome<PyTensor> {
    named("empty", || create((shape, dtype, device), DType::F64, Tensor::empty))
}

/// A tensor of zeros. The defaults are float64 and the CPU.
#[pyfunction]
#[pyo3(signature = (shape, dtype=None, device=None))]
pub(crate) fn zeros(shape: &Bound<'_, PyAny>, dtype: Optional, device: Optional) -> Outcome<PyTensor> {
    named("zeros", || create((shape, dtype, device), DType::F64, Tensor::zeros))
}

/// A tensor of ones. The defaults are float64 and the CPU.
#[pyfunction]
#[pyo3(signature = (shape, dtype=None, device=None))]
pub(crate) fn ones(shape: &Bound<'_, PyAny>, dtype: Optional, device: Optional) -> Outcome<PyTensor> {
    named("ones", || create((shape, dtype, device), DType::F64, Tensor::ones))
}

/// A tensor with one value, which must fit the dtype, in every element.
#[pyfunction]
#[pyo3(signature = (shape, fill_value, dtype=None, device=None))]
pub(crate) fn full(
    shape: &Bound<'_, PyAny>,
    fill_value: &Bound<'_, PyAny>,
    dtype: Optional,
    device: Optional,
) -> Outcome<PyTensor> {
    named("full", || {
        let value = scalar::number("fill_value", fill_value)?;
        let own = fill_value.getattr("dtype").map_or(Ok(value.dtype()), |dtype| dtype::parse(&dtype))?;
        create((shape, dtype, device), own, |shape, dtype, device| Tensor::full(shape, value, dtype, device))
    })
}

/// The values from `start` up to, and without, `stop`, as `numpy.arange` gives them.
#[pyfunction]
#[pyo3(signature = (start, stop=None, step=None, dtype=None, device=None))]
pub(crate) fn arange(
    start: &Bound<'_, PyAny>,
    stop: Optional,
    step: Optional,
    dtype: Optional,
    device: Optional,
) -> Outcome<PyTensor> {
    named("arange", || {
        let (py, first) = (start.py(), scalar::number("start", start)?);
        let [start, stop] =
            stop.map_or(Ok([Scalar::Int(0), first]), |stop| scalar::number("stop", stop).map(|stop| [first, stop]))?;
        let step = step.map_or(Ok(Scalar::Int(1)), |step| scalar::number("step", step))?;
        let whole = [start, stop, step].iter().all(|bound| bound.dtype().kind() < Kind::Float);
        let dtype = dtype::parse_optional(dtype)?.unwrap_or(if whole { DType::I64 } else { DType::F64 });
        let device = device::parse_optional(device)?.unwrap_or(Device::Cpu);
        Ok(PyTensor(py.detach(|| Tensor::arange(start, stop, step, dtype, device))?))
    })
}

/// A tensor on the CPU with a copy of row-major, little-endian elements.
#[pyfunction]
pub(crate) fn tensor_from_bytes(data: &[u8], shape: Vec<usize>, dtype: &str) -> Outcome<PyTensor> {
    let dtype: DType = dtype.parse()?;
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len));
    if bytes != Some(data.len()) {
        return Err(error!(Value, "{} bytes are not a {dtype} tensor of shape {}", data.len(), Dims(&shape)).into());
    }
    let tensor = Tensor::empty(&shape, dtype, Device::Cpu)?;
    // SAFETY: the new tensor is contiguous, and has exactly this many bytes.
    unsafe { (tensor.address() as *mut u8).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
    Ok(PyTensor(tensor))
}

//! `ruda.Tensor`.

use std::slice;

use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict, PyTuple},
};
use ruda::{Device, Kind, Tensor};
use ruda_core::{ensure, error};

use crate::{
    device::{self, PyDevice},
    dtype::{self, PyDType},
    failure::{Outcome, named},
    interop::{dlpack, numpy},
    rublas, scalar, subscript,
};

/// A strided array on any device. Make one with `ruda.asarray`, `zeros` and the like.
#[pyclass(name = "Tensor", module = "ruda", frozen, weakref)]
pub(crate) struct PyTensor(pub(crate) Tensor);

#[pymethods]
impl PyTensor {
    /// Makes `array @ tensor` and the like come here, not copy the tensor to the host.
    #[classattr]
    fn __array_priority__() -> f64 {
        100.0
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The step along each axis, in elements.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.rank()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// The bytes that the elements take.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.size() * self.0.dtype().size()
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.0.dtype())
    }

    /// Where the elements are.
    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    /// The address, on its device, of the element whose indices are all zero.
    #[getter]
    fn data_ptr(&self) -> usize {
        self.0.address()
    }

    /// A view with the axes in reverse order.
    #[getter(T)]
    fn reversed(&self) -> Self {
        Self(self.0.t())
    }

    /// A view with the last two axes swapped.
    #[getter(mT)]
    fn matrix_transposed(&self) -> Outcome<Self> {
        let rank = self.0.rank() as isize;
        ensure!(rank >= 2, Value, "mT: {:?} has fewer than two axes", self.0);
        Ok(Self(self.0.transpose(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())?))
    }

    /// A view with the axes in the given order, or reversed, as `numpy.transpose`.
    #[pyo3(signature = (*axes))]
    fn transpose(&self, axes: &Bound<'_, PyTuple>) -> Outcome<Self> {
        let axes = unpacked(axes)?;
        if axes.is_none() || axes.cast::<PyTuple>().is_ok_and(|axes| axes.is_empty()) {
            return Ok(self.reversed());
        }
        named("transpose", || Ok(Self(self.0.transpose(&scalar::integers("the order", &axes)?)?)))
    }

    /// The same elements in another shape, where one length may be -1. A view if the strides allow, else a copy.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> Outcome<Self> {
        named("reshape", || {
            let lens = scalar::integers("the shape", &unpacked(shape)?)?;
            Ok(Self(shape.py().detach(|| self.0.reshape(&lens))?))
        })
    }

    /// A contiguous copy.
    fn copy(&self, py: Python<'_>) -> Outcome<Self> {
        named("copy", || Ok(Self(py.detach(|| self.0.copy())?)))
    }

    /// The elements cast to a dtype. With `copy=False`, a tensor that has that dtype is shared.
    #[pyo3(signature = (dtype, *, copy=None), text_signature = "($self, dtype, *, copy=True)")]
    fn astype(&self, py: Python<'_>, dtype: &Bound<'_, PyAny>, copy: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        named("astype", || {
            let (dtype, copy) = (dtype::parse(dtype)?, copy.map_or(Ok(true), |copy| scalar::flag("copy", copy))?);
            Ok(Self(py.detach(|| if copy && dtype == self.0.dtype() { self.0.copy() } else { self.0.astype(dtype) })?))
        })
    }

    /// A copy on a device; a tensor that is there already is shared.
    fn to(&self, py: Python<'_>, device: &Bound<'_, PyAny>) -> Outcome<Self> {
        named("to", || {
            let device = device::parse(device)?;
            Ok(Self(py.detach(|| self.0.to(device))?))
        })
    }

    /// A NumPy array: a view on the CPU, and elsewhere a copy, which waits for the device.
    fn numpy<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        named("numpy", || numpy::export(py, self.on_host(py)?))
    }

    /// The only element, as a Python number. This waits for the device.
    fn item<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        Ok(scalar::to_python(py, py.detach(|| self.0.item())?)?)
    }

    /// The elements as nested lists of Python numbers.
    fn tolist<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        Ok(self.printable(py)?.call_method0("tolist")?)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let on_host = self.0.device() == Device::Cpu;
        ensure!(on_host || copy != Some(false), Value, "{:?} cannot become a NumPy array without a copy", self.0);
        let array = self.numpy(py)?;
        if dtype.is_none() && !(on_host && copy == Some(true)) {
            return Ok(array);
        }
        let options = PyDict::new(py);
        options.set_item("copy", copy.filter(|_| on_host))?;
        Ok(py.import("numpy")?.call_method("array", (array, dtype), Some(&options))?)
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Outcome<Bound<'py, PyAny>> {
        named("__dlpack__", || dlpack::export(py, &self.0, stream, max_version, dl_device, copy))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device_code(self.0.device())
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> Outcome<Self> {
        subscript::get(&self.0, key).map(Self)
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> Outcome<()> {
        subscript::set(&self.0, key, value)
    }

    fn __len__(&self) -> Outcome<usize> {
        Ok(*self.0.shape().first().ok_or_else(|| error!(Type, "a tensor with no axes has no length"))?)
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> Outcome<Bound<'py, PyAny>> {
        let builtins = this.py().import("builtins")?;
        let positions = builtins.call_method1("range", (this.get().__len__()?,))?;
        Ok(builtins.call_method1("map", (this.getattr("__getitem__")?, positions))?)
    }

    fn __matmul__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        crate::operators::if_dense([this, other], || rublas::matmul(this, other, None, None, None))
    }

    fn __rmatmul__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        crate::operators::if_dense([other, this], || rublas::matmul(other, this, None, None, None))
    }

    fn __bool__(&self, py: Python<'_>) -> Outcome<bool> {
        ensure!(self.0.size() == 1, Value, "{:?} has no single truth value", self.0);
        Ok(self.item(py)?.is_truthy()?)
    }

    fn __int__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        self.converted(py, "int")
    }

    fn __index__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        let is_integer = matches!(self.0.dtype().kind(), Kind::Signed | Kind::Unsigned);
        ensure!(is_integer && self.0.rank() == 0, Type, "{:?} is not an integer", self.0);
        self.item(py)
    }

    fn __float__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        self.converted(py, "float")
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        self.converted(py, "complex")
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Outcome<Bound<'py, PyAny>> {
        let (py, tensor) = (this.py(), &this.get().0);
        let host = py.detach(|| tensor.to(Device::Cpu)?.contiguous())?;
        let data = PyBytes::new_with(py, this.get().nbytes(), |data| {
            if !data.is_empty() {
                // SAFETY: `host` is contiguous, and has this many bytes.
                data.copy_from_slice(unsafe { slice::from_raw_parts(host.address() as _, data.len()) });
            }
            Ok(())
        })?;
        Ok(py.import("ruda._pickling")?.call_method1("reduce_tensor", (this, data))?)
    }

    fn __copy__(&self, py: Python<'_>) -> Outcome<Self> {
        self.copy(py)
    }

    fn __deepcopy__(&self, memo: &Bound<'_, PyAny>) -> Outcome<Self> {
        self.copy(memo.py())
    }

    fn __repr__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("ruda._printing")?.call_method1("format_tensor", (this,))
    }
}

impl PyTensor {
    fn on_host(&self, py: Python<'_>) -> ruda::Result<Tensor> {
        if self.0.device() == Device::Cpu { Ok(self.0.clone()) } else { py.detach(|| self.0.to(Device::Cpu)) }
    }

    /// A NumPy array that needs no other package for bfloat16.
    fn printable<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        let host = self.on_host(py)?;
        numpy::export(py, if host.dtype() == ruda::DType::BF16 { host.astype(ruda::DType::F32)? } else { host })
    }

    fn converted<'py>(&self, py: Python<'py>, builtin: &str) -> Outcome<Bound<'py, PyAny>> {
        Ok(py.import("builtins")?.call_method1(builtin, (self.item(py)?,))?)
    }
}

/// Lets `f(2, 3)` and `f((2, 3))` mean the same.
fn unpacked<'py>(arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    if arguments.len() == 1 { arguments.get_item(0) } else { Ok(arguments.clone().into_any()) }
}

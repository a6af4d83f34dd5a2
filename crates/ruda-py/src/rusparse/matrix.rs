//! What `rusparse.Matrix` wraps.

use pyo3::prelude::*;
use ruda::{
    Device,
    rusparse::{Array, Format, Matrix},
};

use super::{Storage, format};
use crate::{
    Object,
    device::{self, PyDevice},
    dtype::{self, PyDType},
    failure::{Outcome, named},
    scalar,
    tensor::PyTensor,
};

#[pyclass(name = "Matrix", module = "ruda._native.rusparse", frozen)]
pub(super) struct PyMatrix(pub(super) Matrix);

impl PyMatrix {
    fn derived(&self, py: Python<'_>, derive: impl FnOnce(&Matrix) -> ruda::Result<Matrix> + Send) -> Outcome<Self> {
        Ok(Self(py.detach(|| derive(&self.0))?))
    }
}

#[pymethods]
impl PyMatrix {
    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.0.shape().into()
    }

    #[getter]
    fn nnz(&self) -> usize {
        self.0.nnz()
    }

    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.0.dtype())
    }

    #[getter]
    fn index_dtype(&self) -> PyDType {
        PyDType(self.0.index_dtype())
    }

    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    #[getter]
    fn storage(&self) -> (&'static str, Option<(usize, usize)>, Option<usize>) {
        match self.0.format() {
            Format::Bsr(block) => ("bsr", Some(block.into()), None),
            Format::Hyb(width) => ("hyb", None, width),
            other => (other.name(), None, None),
        }
    }

    fn array(&self, name: &str) -> Option<PyTensor> {
        let names = ["data", "indices", "indptr", "row", "col", "coo_data"];
        let arrays = [Array::Data, Array::Indices, Array::Indptr, Array::Row, Array::Col, Array::CooData];
        self.0.array(arrays[names.iter().position(|&known| known == name)?]).map(PyTensor)
    }

    fn asformat(&self, py: Python<'_>, storage: Storage) -> Outcome<Self> {
        named("asformat", || format(&storage).and_then(|format| self.derived(py, |a| a.asformat(format))))
    }

    fn to(&self, device: Object) -> Outcome<Self> {
        named("to", || device::parse(device).and_then(|target| self.derived(device.py(), |a| a.to(target))))
    }

    fn astype(&self, dtype: Object) -> Outcome<Self> {
        named("astype", || dtype::parse(dtype).and_then(|target| self.derived(dtype.py(), |a| a.astype(target))))
    }

    fn transpose(&self, py: Python<'_>) -> Outcome<Self> {
        self.derived(py, Matrix::t)
    }

    fn conj(&self, py: Python<'_>) -> Outcome<Self> {
        self.derived(py, Matrix::conj)
    }

    fn add(&self, py: Python<'_>, other: &Self) -> Outcome<Self> {
        self.derived(py, |a| a.add(&other.0))
    }

    fn multiply(&self, factor: Object) -> Outcome<Self> {
        named("multiply", || {
            scalar::number("the factor", factor).and_then(|x| self.derived(factor.py(), |a| a.multiply(x)))
        })
    }

    fn divide(&self, divisor: Object) -> Outcome<Self> {
        named("divide", || {
            scalar::number("the divisor", divisor).and_then(|x| self.derived(divisor.py(), |a| a.divide(x)))
        })
    }

    fn prune(&self, threshold: Object) -> Outcome<Self> {
        named("prune", || {
            scalar::real("threshold", threshold).and_then(|x| self.derived(threshold.py(), |a| a.prune(x)))
        })
    }

    fn diagonal(&self, k: Object) -> Outcome<PyTensor> {
        named("diagonal", || {
            scalar::integer("k", k).and_then(|at| Ok(PyTensor(k.py().detach(|| self.0.diagonal(at))?)))
        })
    }

    fn to_dense(&self, py: Python<'_>, on_host: bool) -> Outcome<PyTensor> {
        let device = if on_host { Device::Cpu } else { self.0.device() };
        Ok(PyTensor(py.detach(|| self.0.to(device)?.to_dense())?))
    }
}

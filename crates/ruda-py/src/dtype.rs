//! `ruda.DType`, and reading other packages' dtypes.

use pyo3::{prelude::*, types::PyString};
use ruda::DType;
use ruda_core::error;

use crate::{
    failure::{Outcome, named},
    interop::numpy,
};

/// The type of a tensor's elements. It equals NumPy's and torch's dtype of the same name, and that name.
#[pyclass(name = "DType", module = "ruda", frozen)]
pub(crate) struct PyDType(pub(crate) DType);

/// Reads our dtype, NumPy's, torch's or a string.
pub(crate) fn parse(object: &Bound<'_, PyAny>) -> Outcome<DType> {
    if let Ok(ours) = object.cast::<PyDType>() {
        return Ok(ours.get().0);
    }
    let text = object.str()?;
    let text = text.to_cow()?;
    let name = if object.is_instance_of::<PyString>() { Some(&*text) } else { text.strip_prefix("torch.") };
    let ours = name.map(str::parse);
    let numpys = if matches!(ours, Some(Ok(_))) { None } else { numpy::parse_dtype(object) };
    match (ours, numpys) {
        (Some(Ok(dtype)), _) | (_, Some(Ok(dtype))) => Ok(dtype),
        (Some(Err(error)), _) | (_, Some(Err(error))) => Err(error.into()),
        (None, None) => Err(error!(Type, "{text} is not a dtype").into()),
    }
}

pub(crate) fn parse_optional(object: Option<&Bound<'_, PyAny>>) -> Outcome<Option<DType>> {
    object.map(parse).transpose()
}

#[pymethods]
impl PyDType {
    #[new]
    fn new(dtype: &Bound<'_, PyAny>) -> Outcome<Self> {
        named("DType", || parse(dtype).map(Self))
    }

    /// NumPy's name for it.
    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    /// Bytes in one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    /// NumPy's dtype. Through this, NumPy accepts ours wherever it takes a dtype.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        numpy::descriptor(py, self.0)
    }

    #[getter]
    fn __numpy_dtype__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        self.dtype(py)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        parse(other).is_ok_and(|other| other == self.0)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, self.0.name()).hash()
    }

    fn __getnewargs__(&self) -> (&'static str,) {
        (self.0.name(),)
    }

    fn __str__(&self) -> &'static str {
        self.0.name()
    }

    fn __repr__(&self) -> String {
        format!("ruda.{}", self.0)
    }
}

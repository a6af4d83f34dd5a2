//! What `ruprim.kernel` wraps.

use pyo3::{prelude::*, types::PyTuple};
use ruda::{
    Tensor,
    ruprim::{Reduce, Scan, Sort, kernel::Plan},
};

use super::{Array, Object, optional_axis};
use crate::{
    dtype::{self, PyDType},
    failure::{Outcome, named},
    interop::Call,
    scalar,
};

#[pyclass(name = "Plan", module = "ruda._native", frozen)]
pub(crate) struct PyPlan(Plan);

fn operand(x: Object) -> Outcome<Tensor> {
    Call::new(x.py()).input(x)
}

#[pymethods]
impl PyPlan {
    #[staticmethod]
    fn reduce(
        x: Object,
        op: Object,
        axis: Option<Object>,
        keepdims: Object,
        dtype: Option<Object>,
        ddof: Object,
    ) -> Outcome<Self> {
        named("Reduce", || {
            let (x, axes) = (operand(x)?, scalar::optional_integers("axis", axis)?);
            let (keepdims, ddof) = (keepdims.is_truthy()?, scalar::real("ddof", ddof)?);
            let call = Reduce::new(scalar::text("op", op)?.parse()?, &x)
                .keepdims(keepdims)
                .dtype(dtype::parse_optional(dtype)?)
                .ddof(ddof);
            Ok(Self(Plan::reduce(axes.as_deref().map_or(call, |axes| call.axes(axes)))?))
        })
    }

    #[staticmethod]
    fn scan(
        x: Object,
        op: Object,
        axis: Option<Object>,
        exclusive: Object,
        reverse: Object,
        dtype: Option<Object>,
    ) -> Outcome<Self> {
        named("Scan", || {
            let (x, dtype) = (operand(x)?, dtype::parse_optional(dtype)?);
            let (exclusive, reverse) = (scalar::flag("exclusive", exclusive)?, scalar::flag("reverse", reverse)?);
            let call = Scan::new(scalar::text("op", op)?.parse()?, &x).axis(optional_axis(axis)?);
            Ok(Self(Plan::scan(call.exclusive(exclusive).reverse(reverse).dtype(dtype))?))
        })
    }

    #[staticmethod]
    fn sort(x: Object, axis: Option<Object>, descending: Object, indices: Object) -> Outcome<Self> {
        named("Sort", || {
            let x = operand(x)?;
            let (descending, indices) = (scalar::flag("descending", descending)?, scalar::flag("indices", indices)?);
            let call = if indices { Sort::indices(&x) } else { Sort::values(&x) };
            Ok(Self(Plan::sort(call.axis(optional_axis(axis)?).descending(descending))?))
        })
    }

    #[getter]
    fn out_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.out_shape())
    }

    #[getter]
    fn out_dtype(&self) -> PyDType {
        PyDType(self.0.out_dtype())
    }

    #[getter]
    fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes()
    }

    fn launch<'py>(
        &self,
        x: Object<'_, 'py>,
        out: Object<'_, 'py>,
        workspace: Option<Object<'_, 'py>>,
        stream: Option<Object>,
    ) -> Array<'py> {
        named("launch", || {
            let mut call = Call::new(x.py());
            let x = call.input(x)?;
            call.launch(out, workspace, stream, |out, workspace| self.0.launch(&x, out, workspace))
        })
    }
}

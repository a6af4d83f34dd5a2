//! ONNX models.

use std::path::PathBuf;

use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};
use ruda::{
    Kind, Tensor,
    graph::{
        Spec,
        onnx::{self, Attribute, Length, Loader, Model, Plugin, Port},
    },
};

use super::{Row, calling_back, rewrites, rows};
use crate::{
    Object,
    device::{self, PyDevice},
    dtype::{self, PyDType},
    exit::call_python,
    failure::{Failure, Outcome, is_interrupted, named},
    interop::{Call, is_array, numpy},
    te::PyBuilt,
};

#[pyfunction]
pub(crate) fn onnx_operators() -> Vec<&'static str> {
    onnx::operators()
}

#[pyclass(name = "Onnx", module = "ruda._native.graph", frozen)]
pub(crate) struct PyOnnx(Model);

fn to_python<'py>(py: Python<'py>, attribute: &Attribute) -> PyResult<Bound<'py, PyAny>> {
    match attribute {
        Attribute::Float(value) => value.into_bound_py_any(py),
        Attribute::Int(value) => value.into_bound_py_any(py),
        Attribute::Text(text) => text.into_bound_py_any(py),
        Attribute::Floats(values) => values.into_bound_py_any(py),
        Attribute::Ints(values) => values.into_bound_py_any(py),
        Attribute::Texts(texts) => texts.into_bound_py_any(py),
        _ => match attribute.tensor() {
            Some(tensor) => Ok(numpy::export(py, tensor.map_err(Failure::from)?)?),
            None => Ok(py.None().into_bound(py)),
        },
    }
}

/// `build(attributes, device, specs)` gives an operator, and why if that is the CPU's instead.
fn plugin((op_type, domain, build): (String, Option<String>, Py<PyAny>)) -> Plugin {
    let build = move |attributes: &[(&str, &Attribute)], specs: &[Spec], device| {
        calling_back(|py| {
            let given = PyDict::new(py);
            attributes.iter().try_for_each(|(name, attribute)| given.set_item(name, to_python(py, attribute)?))?;
            let specs = Vec::from_iter(specs.iter().map(|spec| (spec.shape.to_vec(), PyDType(spec.dtype))));
            let (built, reason): (Bound<PyBuilt>, _) =
                call_python(build.bind(py), (given, PyDevice(device), specs))?.extract()?;
            Ok((built.get().0.clone(), reason))
        })
    };
    Plugin { op_type, domain, build: Box::new(build) }
}

type Declared<'py> = (String, PyDType, Option<Vec<Bound<'py, PyAny>>>);

fn declared<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Vec<Declared<'py>>> {
    let length = |length: &Length| match length {
        Length::Symbolic(name) if !name.is_empty() => name.into_bound_py_any(py),
        other => other.fixed().into_bound_py_any(py),
    };
    let shape = |port: &Port| port.shape.as_ref().map(|shape| shape.iter().map(length).collect()).transpose();
    ports.iter().map(|port| Ok((port.name.clone(), PyDType(port.dtype), shape(port)?))).collect()
}

impl PyOnnx {
    fn call<'py, R: Send>(
        &self,
        inputs: &Bound<'py, PyDict>,
        body: impl FnOnce(&[(&str, Tensor)]) -> ruda::Result<R> + Send,
    ) -> Outcome<(Call<'py>, R)> {
        let (mut call, names) = (Call::lengthy(inputs.py()), inputs.keys().extract::<Vec<String>>()?);
        let mut named = Vec::new();
        for (name, array) in names.iter().zip(inputs.values()) {
            let dtype = self.0.inputs().iter().find(|port| port.name == *name).map(|port| port.dtype);
            let tensor = call.input_as(&array, dtype)?;
            // A list has no dtype of its own.
            let is_list = !is_array(&array)?;
            let dtype =
                dtype.filter(|dtype| is_list && dtype.kind() == Kind::Float && tensor.dtype().kind() <= Kind::Float);
            named.push((&**name, tensor.astype(dtype.unwrap_or(tensor.dtype()))?));
        }
        let result = call.run(|| body(&named))?;
        Ok((call, result))
    }
}

#[pymethods]
impl PyOnnx {
    #[new]
    fn new(
        path: PathBuf,
        device: Object,
        plugins: Vec<(String, Option<String>, Py<PyAny>)>,
        precision: Option<Object>,
        skipped: Vec<String>,
    ) -> Outcome<Self> {
        let loader = Loader::new(device::parse(device)?).precision(dtype::parse_optional(precision)?);
        let loader = loader.plugins(plugins.into_iter().map(plugin).collect()).skipping(rewrites(&skipped)?);
        Ok(Self(device.py().detach(|| loader.interrupt_check(is_interrupted).load(&path))?))
    }

    fn device(&self) -> PyDevice {
        PyDevice(self.0.device())
    }

    fn ports<'py>(&self, py: Python<'py>) -> PyResult<[Vec<Declared<'py>>; 2]> {
        Ok([declared(py, self.0.inputs())?, declared(py, self.0.outputs())?])
    }

    fn run<'py>(&self, inputs: &Bound<'py, PyDict>) -> Outcome<Vec<Bound<'py, PyAny>>> {
        let (call, results) = named("Model.run", || self.call(inputs, |given| self.0.run(given)))?;
        results.into_iter().map(|result| call.finish(result, None)).collect()
    }

    fn profile(&self, inputs: &Bound<'_, PyDict>) -> Outcome<Vec<Row>> {
        Ok(rows(named("Model.profile", || self.call(inputs, |given| self.0.profile(given)))?.1))
    }
}

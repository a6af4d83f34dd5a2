//! What `ruda.te` calls: built operators, the table that finds one for a call, and the backends' compilers.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyBytes, PyList, PyTuple, PyType},
};
use ruda::{
    Device, Tensor,
    op::{self, Operator},
};

use crate::{Array, Object, device::PyDevice, dtype::PyDType, failure::Outcome, interop::Call};

#[pymodule(name = "te", module = "ruda._native")]
pub(crate) mod built {
    #[pymodule_export]
    use super::{PyBuilt, Variants, compile_cuda, compile_te, host_processor, pack, write_atomically};
}

/// One call's tensors.
struct Operands<'a, 'py> {
    call: Call<'py>,
    inputs: Vec<Tensor>,
    out: Option<(Object<'a, 'py>, Vec<Tensor>)>,
}

impl<'a, 'py> Operands<'a, 'py> {
    fn read(arrays: &Bound<'py, PyTuple>, out: Option<Object<'a, 'py>>) -> Outcome<Self> {
        let mut call = Call::lengthy(arrays.py());
        let inputs = call.inputs(&arrays.iter().collect::<Vec<_>>())?;
        let mut targets = |out: Object<'_, 'py>| match out.is_instance_of::<PyTuple>() || out.is_instance_of::<PyList>()
        {
            true => out.try_iter()?.map(|one| call.output(&one?)).collect(),
            false => call.output(out).map(|one| vec![one]),
        };
        let out = out.map(|out| targets(out).map(|targets| (out, targets))).transpose()?;
        Ok(Self { call, inputs, out })
    }

    fn device(&self) -> Device {
        self.inputs.iter().chain(self.out.iter().flat_map(|out| &out.1)).next().map_or(Device::Cpu, Tensor::device)
    }

    /// With a `reason`, the operator is the CPU's, and stands in for the device's.
    fn run(&self, py: Python<'py>, operator: &Operator, reason: Option<&str>) -> Array<'py> {
        let (inputs, out) = (Vec::from_iter(&self.inputs), self.out.as_ref().map(|out| Vec::from_iter(&out.1)));
        let mut results = self.call.run(|| match reason {
            None => operator.run(&inputs, out.as_deref()),
            Some(reason) => operator.run_through_host(&inputs, out.as_deref(), reason),
        })?;
        match &self.out {
            Some((out, _)) => Ok((*out).clone()),
            None if !operator.gives_tuple() => self.call.finish(results.swap_remove(0), None),
            None => {
                let arrays = results.into_iter().map(|result| self.call.finish(result, None));
                Ok(PyTuple::new(py, arrays.collect::<Outcome<Vec<_>>>()?)?.into_any())
            }
        }
    }
}

/// An operator that has been compiled for one target, and for one shape and dtype of each array.
///
/// Running it needs no compiler. It holds machine code, so load only files that you would run as programs.
#[pyclass(name = "BuiltOperator", module = "ruda.te", frozen)]
pub(crate) struct PyBuilt(pub(crate) Arc<Operator>);

fn signature<'py>(
    py: Python<'py>,
    arrays: impl Iterator<Item = (Vec<usize>, ruda::DType)>,
) -> PyResult<Bound<'py, PyList>> {
    let pairs = arrays.map(|(shape, dtype)| Ok((PyTuple::new(py, shape)?, PyDType(dtype))));
    PyList::new(py, pairs.collect::<PyResult<Vec<_>>>()?)
}

#[pymethods]
impl PyBuilt {
    #[new]
    fn new(contents: &[u8]) -> Outcome<Self> {
        Ok(Self(Arc::new(Operator::from_bytes(contents.to_vec())?)))
    }

    /// Reads a file from `ruda op build`, or from `save`.
    #[staticmethod]
    fn load(path: PathBuf) -> Outcome<Self> {
        Ok(Self(Arc::new(Operator::load(&path)?)))
    }

    /// Writes it to a file.
    fn save(&self, path: PathBuf) -> PyResult<()> {
        write_atomically(path, self.0.as_bytes())
    }

    /// Its author's name for it.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// What it was built for, such as "x86-64-v3", "sm_90" or "Ascend310".
    #[getter]
    fn target(&self) -> &str {
        self.0.target()
    }

    /// The shape and dtype of each array that it takes.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        signature(py, self.0.inputs().iter().map(|array| (array.shape.clone(), array.dtype)))
    }

    /// The shape and dtype of each array that it gives.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        signature(py, self.0.outputs().iter().map(|array| (array.shape.clone(), array.dtype)))
    }

    #[pyo3(signature = (*arrays, out=None))]
    fn __call__<'py>(&self, arrays: &Bound<'py, PyTuple>, out: Option<Object<'_, 'py>>) -> Array<'py> {
        Operands::read(arrays, out)?.run(arrays.py(), &self.0, None)
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.0.as_bytes())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Bound<'py, PyBytes>,)) {
        (py.get_type::<Self>(), (self.__bytes__(py),))
    }

    fn __repr__(&self) -> String {
        format!("<BuiltOperator {} for {}>", self.0.name(), self.0.target())
    }
}

struct Variant {
    device: Device,
    operator: Arc<Operator>,
    reason: Option<String>,
}

/// The builds of one operator with one set of attributes, the most recently used last.
#[pyclass(module = "ruda._native.te", frozen)]
pub(crate) struct Variants(Mutex<Vec<Arc<Variant>>>);

#[pymethods]
impl Variants {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// `build(device, signature)` makes what is missing. It gives an operator, and why if that is the CPU's instead.
    fn call<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        out: Option<Object<'_, 'py>>,
        build: Object<'_, 'py>,
    ) -> Array<'py> {
        let (py, operands) = (arrays.py(), Operands::read(arrays, out)?);
        let (device, inputs) = (operands.device(), &operands.inputs);
        let fits = |variant: &Arc<Variant>| {
            let (taken, given) = (variant.operator.inputs().iter(), inputs.iter());
            variant.device == device
                && taken.map(|array| (&array.shape[..], array.dtype)).eq(given.map(|x| (x.shape(), x.dtype())))
        };
        let known = {
            let mut variants = self.0.lock();
            variants
                .iter()
                .rposition(fits)
                .map(|position| variants.remove(position))
                .inspect(|found| variants.push(found.clone()))
        };
        let variant = match known {
            Some(variant) => variant,
            None => {
                let wanted = signature(py, inputs.iter().map(|x| (x.shape().to_vec(), x.dtype())))?;
                let (built, reason): (Bound<PyBuilt>, _) = build.call1((PyDevice(device), wanted))?.extract()?;
                let variant = Arc::new(Variant { device, operator: built.get().0.clone(), reason });
                self.0.lock().push(variant.clone());
                variant
            }
        };
        operands.run(py, &variant.operator, variant.reason.as_deref())
    }
}

#[pyfunction]
fn pack<'py>(py: Python<'py>, manifest: &str, binaries: &[u8]) -> Bound<'py, PyBytes> {
    PyBytes::new(py, &op::pack(manifest, binaries))
}

#[pyfunction]
fn write_atomically(path: PathBuf, contents: &[u8]) -> PyResult<()> {
    Ok(ruda_cache::write_entry(&std::path::absolute(path)?, contents)?)
}

#[pyfunction]
fn host_processor() -> Outcome<&'static str> {
    Ok(op::host_processor()?)
}

#[pyfunction]
fn compile_cuda(py: Python<'_>, source: &str, symbol: &str, arch: &str) -> Outcome<Vec<u8>> {
    Ok(py.detach(|| op::compile_cuda(source, symbol, arch))?)
}

#[pyfunction]
fn compile_te(py: Python<'_>, chip: &str, name: &str, attributes: &str) -> Outcome<[Vec<u8>; 2]> {
    Ok(py.detach(|| op::compile_te(chip, name, attributes))?)
}

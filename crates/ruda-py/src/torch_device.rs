//! What `ruda_torch` needs besides the libraries, which take its tensors as they take any.

use pyo3::{
    exceptions::PyException,
    prelude::*,
    types::{PyDict, PyTuple},
};
use ruda::{
    Layout, Tensor,
    ruprim::{Formula, Function},
};
use ruda_core::{broadcast_shapes, ensure};
use ruda_tensor::{Detour, check_output};

use crate::{
    Array, Object, device, dtype,
    failure::Outcome,
    interop::{Call, export_hosted, hosted, view_of_torch},
    scalar,
    tensor::PyTensor,
};

#[pymodule(name = "torch_device", module = "ruda._native")]
pub(crate) mod hosting {
    #[pymodule_export]
    use super::{Handler, adopt, assign, empty_strided, enable, formula, view};
}

#[pyfunction]
fn enable(device: Object) -> Outcome<()> {
    hosted::enable(device::parse(device)?);
    Ok(())
}

/// Calls a kernel for torch's dispatcher. If that raises, `recover(error, arguments, options)` has the last word.
#[pyclass(module = "ruda._native.torch_device", frozen)]
pub(crate) struct Handler {
    kernel: Py<PyAny>,
    recover: Py<PyAny>,
}

#[pymethods]
impl Handler {
    #[new]
    fn new(kernel: Py<PyAny>, recover: Py<PyAny>) -> Self {
        Self { kernel, recover }
    }

    #[pyo3(signature = (*arguments, **options))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        hosted::as_kernel(true, || self.kernel.bind(py).call(arguments, options)).or_else(|error| {
            if !error.is_instance_of::<PyException>(py) {
                return Err(error);
            }
            let options = options.cloned().unwrap_or_else(|| PyDict::new(py));
            self.recover.bind(py).call1((error.into_value(py), arguments, options))
        })
    }
}

/// The memory of a torch tensor, on the `ruda` device or another.
#[pyfunction]
fn view(tensor: Object) -> Outcome<PyTensor> {
    view_of_torch(tensor).map(PyTensor)
}

/// A torch tensor on the `ruda` device that takes the memory over, or else has a copy.
#[pyfunction]
fn adopt<'py>(tensor: &Bound<'py, PyTensor>) -> Array<'py> {
    export_hosted(tensor.py(), tensor.get().0.clone())
}

/// Contiguous, with no strides.
#[pyfunction]
fn empty_strided<'py>(shape: Object<'_, 'py>, strides: Option<Object>, dtype: Object) -> Array<'py> {
    let (lens, dtype) = (scalar::shape(shape)?, dtype::parse(dtype)?);
    let layout = match scalar::optional_integers("the strides", strides)? {
        None => Layout::contiguous(&lens)?,
        Some(strides) => {
            let fit = strides.len() == lens.len() && strides.iter().all(|&stride| stride >= 0);
            ensure!(fit, Value, "strides {strides:?} do not suit shape {lens:?}");
            Layout::new(lens.into(), strides.into())?
        }
    };
    let whole = Tensor::empty(&[layout.span().len()], dtype, hosted::device()?)?;
    // SAFETY: no stride is negative, so the layout spans just the new memory.
    export_hosted(shape.py(), unsafe { whole.reinterpret(dtype, layout, 0) })
}

/// Copies a number, or a torch tensor from any device, into a torch tensor on any device.
#[pyfunction]
fn assign(target: Object, source: Object) -> Outcome<()> {
    let (py, target) = (target.py(), view_of_torch(target)?);
    let source = match scalar::builtin(source)? {
        Some(number) => Tensor::full(&[], number, target.dtype(), target.device())?,
        None => view_of_torch(source)?,
    };
    Ok(py.detach(|| target.assign(&source))?)
}

/// `joins[1](joins[0](a, b), c)` in one pass. Each array is scaled first, and the first may have a function before
/// that.
#[pyfunction]
#[pyo3(signature = (arrays, scales, joins, out=None, first=None))]
fn formula<'py>(
    py: Python<'py>,
    arrays: Vec<Bound<'py, PyAny>>,
    scales: Vec<Bound<'py, PyAny>>,
    joins: Vec<String>,
    out: Option<Object<'_, 'py>>,
    first: Option<&str>,
) -> Array<'py> {
    let scales = scales.iter().map(|scale| scalar::number("a scale", scale)).collect::<Outcome<Vec<_>>>()?;
    let joins = joins.iter().map(|name| name.parse()).collect::<ruda::Result<Vec<_>>>()?;
    let first = first.map(str::parse::<Function>).transpose()?;
    let compute = |arrays: &[&Tensor], out: Option<&Tensor>| {
        let shape = arrays
            .iter()
            .try_fold(Default::default(), |shape: ruda_core::Shape, x| broadcast_shapes(&shape, x.shape()))?;
        let repeated = arrays.iter().map(|x| x.broadcast_to(&shape)).collect::<ruda::Result<Vec<_>>>()?;
        let terms =
            repeated.iter().zip(&scales).enumerate().map(|(at, (x, &scale))| (x, first.filter(|_| at == 0), scale));
        let formula = Formula::new(&Vec::from_iter(terms), &joins)?;
        let target = match out {
            Some(out) => check_output(out, &shape, formula.dtype()).map(|()| out.clone())?,
            None => Tensor::empty(&shape, formula.dtype(), repeated[0].device())?,
        };
        formula.run(&target).map(|()| target)
    };
    Call::of_many(py, &arrays, out, |arrays, out| {
        ruda_tensor::common_device(arrays.iter().copied().chain(out).map(|x| ("an operand", Some(x))))?;
        match Detour::open("ruprim", arrays.iter().copied(), out) {
            Some(detour) => detour.if_declined("formula", |site| compute(&site.of_all(arrays), site.out())),
            None => compute(arrays, out),
        }
    })
}

//! Other packages' arrays as tensors, and back.

mod brief;
mod call;
mod cupy;
pub(crate) mod dlpack;
pub(crate) mod hosted;
pub(crate) mod numpy;
mod torch;

use std::str::FromStr;

pub(crate) use brief::try_brief;
pub(crate) use call::Call;
use pyo3::{
    exceptions::PyMemoryError,
    ffi, intern,
    prelude::*,
    types::{PyFloat, PyInt, PyList, PyString, PyTuple},
};
use ruda::{DType, Device, Error, Foreign, Layout, Stream, Tensor};
use ruda_core::error;
pub(crate) use torch::export_hosted;

use crate::{
    exit::with_python,
    failure::{Failure, Outcome, type_name},
    scalar,
    tensor::PyTensor,
};

/// Whose arrays a call returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Package {
    NumPy,
    Torch,
    /// torch, on its `ruda` device.
    Hosted,
    CuPy,
    Ruda,
}

struct Array {
    tensor: Tensor,
    package: Package,
    /// The stream on which a package with device arrays is working.
    stream: Option<Stream>,
}

/// The package that an array is from. Other DLPack producers count as ours; lists and numbers have none.
#[inline]
fn package_of(object: &Bound<'_, PyAny>) -> Outcome<Option<Package>> {
    Ok(if object.is_exact_instance_of::<PyTensor>() {
        Some(Package::Ruda)
    } else if numpy::is_array(object) {
        Some(Package::NumPy)
    } else if object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_instance_of::<PyList>()
        || object.is_instance_of::<PyTuple>()
    {
        None
    } else if torch::is_tensor(object)? {
        Some(Package::Torch)
    } else if cupy::is_array(object)? {
        Some(Package::CuPy)
    } else {
        object.hasattr(intern!(object.py(), "__dlpack__"))?.then_some(Package::Ruda)
    })
}

/// Whether this is some package's array.
pub(crate) fn is_array(object: &Bound<'_, PyAny>) -> Outcome<bool> {
    Ok(package_of(object)?.is_some())
}

#[inline]
fn import(object: &Bound<'_, PyAny>, package: Package) -> Outcome<Array> {
    let (tensor, stream) = match package {
        Package::NumPy => (numpy::import(object)?, None),
        Package::Torch | Package::Hosted => return torch::import(object),
        Package::CuPy => cupy::import(object)?,
        Package::Ruda => match object.cast_exact::<PyTensor>() {
            Ok(ours) => (ours.get().0.clone(), None),
            Err(_) => (dlpack::import(object, None)?, None),
        },
    };
    Ok(Array { tensor, package, stream })
}

/// The memory of a torch tensor on any device.
pub(crate) fn view_of_torch(object: &Bound<'_, PyAny>) -> Outcome<Tensor> {
    ruda_core::ensure!(torch::is_tensor(object)?, Type, "{} is not a torch tensor", type_name(object));
    Ok(torch::view(object)?.tensor)
}

/// A tensor that may outlive this call. `dtype` is what a list or a number is read as.
pub(crate) fn import_to_keep(object: &Bound<'_, PyAny>, dtype: Option<DType>) -> Outcome<Tensor> {
    match package_of(object)? {
        Some(Package::Torch) => Ok(torch::import(&torch::alias(object)?)?.tensor),
        Some(package) => Ok(import(object, package)?.tensor),
        None => import_literal(object, dtype),
    }
}

/// A list, a number or anything else that NumPy can read, on the CPU.
fn import_literal(object: &Bound<'_, PyAny>, dtype: Option<DType>) -> Outcome<Tensor> {
    match scalar::builtin(object)? {
        Some(value) => Ok(Tensor::full(&[], value, dtype.unwrap_or(value.dtype()), Device::Cpu)?),
        None => numpy::import_sequence(object, dtype),
    }
}

/// One of the strings that name a `T`.
pub(crate) fn choice<T: FromStr<Err = Error>>(name: &str, object: Option<&Bound<'_, PyAny>>) -> Outcome<Option<T>> {
    object.map(|object| Ok(scalar::text(name, object)?.parse()?)).transpose()
}

/// A module that the user has imported. Importing torch or CuPy for them would take seconds.
fn imported<'py>(name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
    // SAFETY: the name is live, and the result is a new reference or null.
    let module = unsafe { Bound::from_owned_ptr_or_opt(name.py(), ffi::PyImport_GetModule(name.as_ptr())) };
    PyErr::take(name.py()).map_or(Ok(module.filter(|module| !module.is_none())), Err)
}

/// The owner of a result that another package allocated for us.
struct Allocation {
    array: Py<PyAny>,
    address: usize,
    layout: Layout,
}

/// Turns a package's new, contiguous device array and its address into a tensor for the current stream.
fn allocate_with(
    (shape, dtype, device): (&[usize], DType, Device),
    make: impl for<'py> FnOnce(Python<'py>) -> Outcome<(Bound<'py, PyAny>, usize)>,
) -> ruda::Result<Tensor> {
    let (layout, stream) = (Layout::contiguous(shape)?, Stream::current(device)?);
    let (array, address) = with_python(|py| match make(py) {
        Ok((array, address)) => Ok((array.unbind(), address)),
        Err(failure) => Err(allocation_error(py, failure)),
    })??;
    let owner = Box::new(Allocation { array, address, layout: layout.clone() });
    // SAFETY: the package made this array with this layout, for its current stream, and the owner keeps it.
    unsafe {
        Tensor::from_foreign(Foreign { address, layout, dtype, writable: true, owner, stream, stream_ordered: true })
    }
}

fn allocation_error(py: Python<'_>, failure: Failure) -> Error {
    match failure {
        Failure::Ruda(error) => error,
        Failure::Python(error)
            if error.is_instance_of::<PyMemoryError>(py) || type_name(error.value(py)) == "OutOfMemoryError" =>
        {
            error!(Memory, "{}", error.value(py))
        }
        Failure::Python(error) => error!(Device, "{error}"),
    }
}

/// A result as an array of `package`.
#[inline]
fn export(py: Python<'_>, tensor: Tensor, package: Package) -> Outcome<Bound<'_, PyAny>> {
    match tensor.owner::<Allocation>().filter(|owner| owner.address == tensor.address()) {
        Some(owner) if owner.layout == *tensor.layout() => return Ok(owner.array.bind(py).clone()),
        // Through DLPack, torch would not know the memory for its own.
        Some(owner) if package == Package::Torch => {
            return Ok(owner.array.bind(py).call_method1("as_strided", (tensor.shape(), tensor.strides()))?);
        }
        _ => {}
    }
    match package {
        Package::NumPy if tensor.rank() == 0 => Ok(numpy::export(py, tensor)?.get_item(())?),
        Package::NumPy => numpy::export(py, tensor),
        Package::Torch => torch::export(py, tensor),
        Package::Hosted => export_hosted(py, tensor),
        Package::CuPy => Ok(py.import("cupy")?.call_method1("from_dlpack", (PyTensor(tensor),))?),
        Package::Ruda => Ok(Bound::new(py, PyTensor(tensor))?.into_any()),
    }
}

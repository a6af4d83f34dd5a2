//! torch tensors, through DLPack's C exchange table, which skips the capsule.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    ptr,
};

use pyo3::{
    ffi, intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyTuple},
};
use ruda::{DType, Device, Kind, Layout, Stream, Tensor};
use ruda_core::{ensure, error};

use super::{
    Array, Package, allocate_with,
    brief::Dense,
    dlpack::{self, Description, Versioned},
    hosted, imported,
};
use crate::{failure::Outcome, tensor::PyTensor};

/// `DLPackExchangeAPI`. A function that fails returns non-zero with a Python exception set.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    previous: usize,
    allocate: usize,
    lend: usize,
    adopt: unsafe extern "C" fn(*mut Versioned, *mut *mut ffi::PyObject) -> c_int,
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Description) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

struct Torch {
    module: Py<PyAny>,
    tensor_type: Py<PyAny>,
    /// Missing before torch 2.10.
    exchange: Option<&'static Exchange>,
    dtypes: [PyOnceLock<Py<PyAny>>; DType::ALL.len()],
}

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

fn torch(py: Python<'_>) -> PyResult<&'static Torch> {
    TORCH.get_or_try_init(py, || {
        let module = py.import("torch")?.into_any();
        let tensor_type = module.getattr("Tensor")?;
        let table = tensor_type.getattr_opt("__dlpack_c_exchange_api__")?;
        // SAFETY: a capsule of this name holds a table that lives as long as the process.
        let exchange = table.and_then(|table| unsafe {
            let name = c"dlpack_exchange_api".as_ptr();
            let valid = ffi::PyCapsule_IsValid(table.as_ptr(), name) != 0;
            valid.then(|| &*ffi::PyCapsule_GetPointer(table.as_ptr(), name).cast::<Exchange>())
        });
        Ok(Torch {
            exchange: exchange.filter(|table| table.version[0] == 1),
            dtypes: [const { PyOnceLock::new() }; DType::ALL.len()],
            tensor_type: tensor_type.unbind(),
            module: module.unbind(),
        })
    })
}

#[inline]
pub(super) fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = object.py();
    if TORCH.get(py).is_none() && imported(intern!(py, "torch"))?.is_none() {
        return Ok(false);
    }
    object.is_instance(torch(py)?.tensor_type.bind(py))
}

fn check(py: Python<'_>, code: c_int) -> PyResult<()> {
    if code == 0 { Ok(()) } else { Err(PyErr::fetch(py)) }
}

fn refuse_gradients(object: &Bound<'_, PyAny>) -> Outcome<()> {
    let py = object.py();
    if object.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
        ensure!(
            !torch(py)?.module.call_method0(py, intern!(py, "is_grad_enabled"))?.is_truthy(py)?,
            Value,
            "a torch tensor requires a gradient, which this call would not record. Use ruda_torch to train, \
             or else torch.no_grad() or detach()"
        );
    }
    Ok(())
}

/// The same memory under a tensor of its own, which `tensor.data = ...` cannot free.
pub(super) fn alias<'py>(object: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
    refuse_gradients(object)?;
    Ok(object.call_method0("detach")?)
}

/// The method that applies a conjugation or negation which torch has only noted, if there is one.
pub(super) fn pending_view(object: &Bound<'_, PyAny>) -> PyResult<Option<&'static str>> {
    let py = object.py();
    Ok(if object.call_method0(intern!(py, "is_conj"))?.is_truthy()? {
        Some("resolve_conj")
    } else {
        object.call_method0(intern!(py, "is_neg"))?.is_truthy()?.then_some("resolve_neg")
    })
}

/// A view of the tensor, with torch's current stream if it is on a GPU.
pub(super) fn import(object: &Bound<'_, PyAny>) -> Outcome<Array> {
    if hosted::is_in_kernel() {
        let array = view(object)?;
        ensure!(array.package == Package::Hosted, Value, "a tensor is not on the ruda device");
        return Ok(array);
    }
    refuse_gradients(object)?;
    match pending_view(object)? {
        Some(resolve) => view(&object.call_method0(resolve)?),
        None => view(object),
    }
}

/// The same, whatever torch has noted of gradients and conjugates.
pub(super) fn view(object: &Bound<'_, PyAny>) -> Outcome<Array> {
    let py = object.py();
    let Some(describe) = torch(py)?.exchange.and_then(|exchange| exchange.describe) else {
        return import_by_capsule(object).map(|(tensor, stream)| Array { tensor, package: Package::Torch, stream });
    };
    // SAFETY: the object is a torch tensor, which the description borrows from and the owner keeps. torch reuses a
    // tensor's memory in the order of its stream.
    unsafe {
        let mut description = MaybeUninit::uninit();
        check(py, describe(object.as_ptr(), description.as_mut_ptr())).map_err(|error| {
            let reason = error.value(py).to_string();
            error!(Type, "a torch tensor must be dense and have memory: {}", reason.lines().next().unwrap_or_default())
        })?;
        let description = description.assume_init();
        if description.is_hosted() {
            let (address, layout, dtype) = description.parts()?;
            return Ok(Array { tensor: hosted::find(address, layout, dtype)?, package: Package::Hosted, stream: None });
        }
        let device = description.device()?;
        if !description.is_aligned() {
            return view(&object.call_method0("clone")?);
        }
        let stream = current_stream(py, device)?;
        let tensor = description.to_tensor(Box::new(object.clone().unbind()), true, stream.clone(), true)?;
        Ok(Array { tensor, package: Package::Torch, stream: (device != Device::Cpu).then_some(stream) })
    }
}

/// A copy of a tensor whose elements are not aligned, as those of a mapped file may not be.
pub(super) fn stand_in<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let number = |name| object.call_method0(name)?.extract::<usize>();
    let py = object.py();
    let is_unaligned = object.getattr(intern!(py, "is_cpu"))?.is_truthy()?
        && number(intern!(py, "data_ptr")).unwrap_or(0) % number(intern!(py, "element_size"))? != 0;
    is_unaligned.then(|| object.call_method0("clone")).transpose()
}

/// This needs the exchange table.
#[inline]
pub(super) fn current_stream(py: Python<'_>, device: Device) -> Outcome<Stream> {
    let (mut handle, (kind, index)) = (ptr::null_mut(), dlpack::device_code(device));
    // SAFETY: the pointer is valid, and torch never destroys the streams that it hands out.
    unsafe {
        if let Some(exchange) = torch(py)?.exchange.filter(|_| device != Device::Cpu) {
            check(py, (exchange.current_stream)(kind, index, &mut handle))?;
        }
        Ok(Stream::from_handle(device, handle as usize)?)
    }
}

/// A `torch.Tensor` itself that is real, contiguous, on a GPU, and needs no gradient.
#[inline]
pub(super) fn dense_on_gpu<'a>(object: &'a Bound<'_, PyAny>) -> Option<Dense<'a>> {
    let py = object.py();
    let torch = TORCH.get(py).filter(|torch| object.get_type_ptr().cast() == torch.tensor_type.as_ptr())?;
    let (describe, mut description) = (torch.exchange?.describe?, MaybeUninit::uninit());
    // SAFETY: the object is a torch tensor, which the description borrows from.
    let dense = unsafe {
        check(py, describe(object.as_ptr(), description.as_mut_ptr())).ok()?;
        description.assume_init().to_dense()?
    };
    let is_false =
        |answer: PyResult<Bound<PyAny>>| answer.and_then(|answer| answer.is_truthy()).is_ok_and(|truth| !truth);
    let is_plain = dense.device != Device::Cpu
        && dense.dtype.kind() != Kind::Complex
        && is_false(object.getattr(intern!(py, "requires_grad")))
        && is_false(object.call_method0(intern!(py, "is_neg")));
    is_plain.then_some(dense)
}

fn import_by_capsule(object: &Bound<'_, PyAny>) -> Outcome<(Tensor, Option<Stream>)> {
    let mut stream = None;
    if object.getattr("is_cuda")?.is_truthy()? {
        let cuda = torch(object.py())?.module.bind(object.py()).getattr("cuda")?;
        stream = Some(crate::stream::parse(&cuda.call_method1("current_stream", (object.getattr("device")?,))?)?);
    }
    Ok((dlpack::import(&object.call_method0("detach")?, stream.clone())?, stream))
}

pub(super) fn export(py: Python<'_>, tensor: Tensor) -> Outcome<Bound<'_, PyAny>> {
    let torch = torch(py)?;
    let Some(exchange) = torch.exchange else {
        return Ok(torch.module.bind(py).call_method1("from_dlpack", (PyTensor(tensor),))?);
    };
    adopt(py, exchange, dlpack::lend(tensor, false, None))
}

/// The tensor on torch's `ruda` device.
pub(crate) fn export_hosted(py: Python<'_>, tensor: Tensor) -> Outcome<Bound<'_, PyAny>> {
    let exchange = torch(py)?.exchange.ok_or_else(|| error!(Unsupported, "this torch has no DLPack exchange table"))?;
    let (tensor, loan) = hosted::Loan::of(tensor)?;
    adopt(py, exchange, dlpack::lend(tensor, false, Some(loan)))
}

fn adopt<'py>(py: Python<'py>, exchange: &Exchange, managed: *mut Versioned) -> Outcome<Bound<'py, PyAny>> {
    let mut object = ptr::null_mut();
    // SAFETY: torch takes over the managed tensor, which is from `lend`, and gives a new reference.
    unsafe {
        check(py, (exchange.adopt)(managed, &mut object))?;
        Ok(Bound::from_owned_ptr_or_err(py, object)?)
    }
}

pub(super) fn allocate(shape: &[usize], dtype: DType, device: Device) -> ruda::Result<Tensor> {
    allocate_with((shape, dtype, device), |py| empty(py, shape, dtype, device))
}

/// A contiguous GPU tensor and its address. It is torch's own, so `record_stream` and CUDA graphs know of it.
pub(super) fn empty<'py>(
    py: Python<'py>,
    shape: &[usize],
    dtype: DType,
    device: Device,
) -> Outcome<(Bound<'py, PyAny>, usize)> {
    let (torch, lens) = (torch(py)?, PyTuple::new(py, shape)?);
    let theirs = torch.dtypes[dtype as usize].get_or_try_init(py, || torch.module.getattr(py, dtype.name()))?;
    let tensor = match quick_allocator(py) {
        Some(allocate) => allocate.call1((lens, PyTuple::new(py, Layout::contiguous(shape)?.strides())?, theirs))?,
        None => {
            let options = PyDict::new(py);
            options.set_item(intern!(py, "dtype"), theirs)?;
            options.set_item(intern!(py, "device"), device.index())?;
            torch.module.bind(py).call_method(intern!(py, "empty"), (lens,), Some(&options))?
        }
    };
    let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    Ok((tensor, address))
}

/// What `torch.compile` allocates with, in a third of the time of `torch.empty`. It is private, so it may be missing,
/// and it knows only the current device, so it serves only where there is one.
fn quick_allocator(py: Python<'_>) -> Option<&Bound<'_, PyAny>> {
    static FUNCTION: PyOnceLock<Option<Py<PyAny>>> = PyOnceLock::new();
    let find = || {
        let module = py.import("torch").ok()?.into_any();
        let count: usize = module.getattr("cuda").ok()?.call_method0("device_count").ok()?.extract().ok()?;
        let path = ["_C", "_dynamo", "guards", "_empty_strided_cuda"];
        path.into_iter().try_fold(module, |parent, name| parent.getattr(name).ok()).filter(|_| count == 1)
    };
    FUNCTION.get_or_init(py, || find().map(Bound::unbind)).as_ref().map(|function| function.bind(py))
}

/// Tells autograd that the tensor has changed.
pub(super) fn bump_version(object: &Bound<'_, PyAny>) -> PyResult<()> {
    static INCREMENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    INCREMENT.import(object.py(), "torch.autograd.graph", "increment_version")?.call1((object,)).map(drop)
}

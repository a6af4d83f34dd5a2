//! DLPack 1: its C structures, and Python's protocol on top of them.

use std::{
    any::Any,
    ffi::{CStr, c_void},
    ptr::{self, NonNull},
    slice,
};

use pyo3::{
    exceptions::{PyBufferError, PyTypeError},
    ffi,
    prelude::*,
    types::PyDict,
};
use ruda::{DType, Device, Foreign, Kind, Layout, Stream, Tensor};
use ruda_core::{MAX_RANK, Shape, Strides, ensure, error};

use super::{brief::Dense, hosted};
use crate::failure::Outcome;

const VERSION: [u32; 2] = [1, 0];
const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
/// DLPack has no type for Ascend, and nothing says how to order its streams.
const EXTENSION: i32 = 12;
const CUDA_MANAGED: i32 = 13;

const KINDS: [(u8, Kind); 5] =
    [(0, Kind::Signed), (1, Kind::Unsigned), (2, Kind::Float), (5, Kind::Complex), (6, Kind::Bool)];
const BFLOAT: u8 = 4;

/// `DLTensor`.
#[repr(C)]
pub(super) struct Description {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const usize,
    strides: *const isize,
    byte_offset: usize,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub(super) struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    description: Description,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    description: Description,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// What the two kinds of managed tensor have in common.
pub(super) trait Managed: Sized + 'static {
    /// A capsule's name before and after it is consumed.
    const NAMES: [&CStr; 2];

    fn new(description: Description, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    fn contents(&self) -> ruda::Result<(&Description, u64)>;
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(description: Description, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: VERSION, context: ptr::null_mut(), deleter: Some(deleter), flags, description }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> ruda::Result<(&Description, u64)> {
        ensure!(self.version[0] == VERSION[0], Unsupported, "DLPack {} is too new", self.version[0]);
        Ok((&self.description, self.flags))
    }
}

impl Managed for Legacy {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(description: Description, _: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { description, context: ptr::null_mut(), deleter: Some(deleter) }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> ruda::Result<(&Description, u64)> {
        Ok((&self.description, 0))
    }
}

pub(crate) fn device_code(device: Device) -> (i32, i32) {
    let kind = match device {
        Device::Cpu => CPU,
        Device::Cuda(_) => CUDA,
        _ => EXTENSION,
    };
    (kind, device.index().into())
}

fn device_of((kind, index): (i32, i32)) -> ruda::Result<Device> {
    match (kind, index.try_into()) {
        (CPU | CUDA_PINNED, _) => Ok(Device::Cpu),
        (CUDA | CUDA_MANAGED, Ok(index)) => Ok(Device::Cuda(index)),
        _ => Err(error!(Unsupported, "the array is on DLPack device type {kind}, which Ruda has no backend for")),
    }
}

impl Description {
    pub(super) fn device(&self) -> ruda::Result<Device> {
        device_of(self.device.into())
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.dtype().map_or(true, |dtype| (self.data as usize).is_multiple_of(dtype.part_size()))
    }

    fn dtype(&self) -> ruda::Result<DType> {
        let Self { code, bits, lanes, .. } = *self;
        let plain = KINDS.iter().find(|kind| kind.0 == code).and_then(|kind| DType::of(kind.1, usize::from(bits / 8)));
        let dtype = if (code, bits) == (BFLOAT, 16) { Some(DType::BF16) } else { plain };
        let dtype = dtype.filter(|dtype| lanes == 1 && dtype.size() * 8 == usize::from(bits));
        dtype.ok_or_else(|| error!(Type, "the array's dtype (DLPack code {code}, {bits} bits) is not supported"))
    }

    /// The array, if it is contiguous and has axes and elements.
    ///
    /// # Safety
    /// The description's lists live as long as the result.
    #[inline]
    pub(super) unsafe fn to_dense<'a>(&self) -> Option<Dense<'a>> {
        let rank = Some(self.rank as usize).filter(|rank| (1..=MAX_RANK).contains(rank) && !self.strides.is_null())?;
        // SAFETY: by the contract; the lists have `rank` entries.
        let (shape, strides) =
            unsafe { (slice::from_raw_parts(self.shape, rank), slice::from_raw_parts(self.strides, rank)) };
        let follows = |step: usize, (&len, &stride): (&usize, &isize)| {
            (len == 1 || stride == step as isize).then_some(step * len)
        };
        shape.iter().zip(strides).rev().try_fold(1, follows)?;
        let (address, dtype) = ((self.data as usize).wrapping_add(self.byte_offset), self.dtype().ok()?);
        let dense = Dense { address, dtype, shape, device: self.device().ok()?, writable: true };
        (address != 0 && address.is_multiple_of(dtype.size())).then_some(dense)
    }

    /// # Safety
    /// This describes memory that `owner` keeps alive, and that is ready on `stream`.
    pub(super) unsafe fn to_tensor(
        &self,
        owner: Box<dyn Any + Send + Sync>,
        writable: bool,
        stream: Stream,
        stream_ordered: bool,
    ) -> ruda::Result<Tensor> {
        // SAFETY: by the contract.
        unsafe {
            let (address, layout, dtype) = self.parts()?;
            Tensor::from_foreign(Foreign { address, layout, dtype, writable, owner, stream, stream_ordered })
        }
    }

    pub(super) fn is_hosted(&self) -> bool {
        self.device[0] == EXTENSION
    }

    /// # Safety
    /// The description's lists are live.
    pub(super) unsafe fn parts(&self) -> ruda::Result<(usize, Layout, DType)> {
        let rank = self.rank as usize;
        ensure!(rank <= MAX_RANK, Value, "{} axes are more than the limit of {MAX_RANK}", self.rank);
        // SAFETY: by the contract; the lists have `rank` entries, and null strides mean row-major.
        unsafe {
            let shape = if rank == 0 { &[] } else { slice::from_raw_parts(self.shape, rank) };
            let layout = if rank == 0 || self.strides.is_null() {
                Layout::contiguous(shape)
            } else {
                Layout::new(Shape::from_slice(shape), Strides::from_slice(slice::from_raw_parts(self.strides, rank)))
            }?;
            Ok(((self.data as usize).wrapping_add(self.byte_offset), layout, self.dtype()?))
        }
    }
}

/// Another package's managed tensor, which this releases when it is dropped.
struct Borrowed<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter, and nothing else is done with the pointer.
unsafe impl<M: Managed> Send for Borrowed<M> {}
// SAFETY: likewise.
unsafe impl<M: Managed> Sync for Borrowed<M> {}

impl<M: Managed> Drop for Borrowed<M> {
    fn drop(&mut self) {
        // Deleters touch Python objects, so once the interpreter is going the memory is left to the process.
        // SAFETY: the tensor is ours to release, once.
        Python::try_attach(|_| unsafe { self.0.as_ref().deleter().map(|delete| delete(self.0.as_ptr())) });
    }
}

/// A view of any producer's array, made ready on `stream` or else on Ruda's current one.
pub(super) fn import(object: &Bound<'_, PyAny>, stream: Option<Stream>) -> Outcome<Tensor> {
    let py = object.py();
    let device = device_of(object.call_method0("__dlpack_device__")?.extract()?)?;
    let (stream, options) = (stream.map_or_else(|| Stream::current(device), Ok)?, PyDict::new(py));
    if device != Device::Cpu {
        // The protocol calls the default stream 1.
        options.set_item("stream", stream.handle().max(1))?;
    }
    options.set_item("max_version", (VERSION[0], VERSION[1]))?;
    let capsule = object.call_method("__dlpack__", (), Some(&options)).or_else(|error| {
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error);
        }
        options.del_item("max_version")?;
        object.call_method("__dlpack__", (), Some(&options))
    })?;
    let tensor = consume::<Versioned>(&capsule, &stream).or_else(|| consume::<Legacy>(&capsule, &stream));
    Ok(tensor.ok_or_else(|| error!(Type, "__dlpack__ did not return an unused DLPack capsule"))??)
}

fn consume<M: Managed>(capsule: &Bound<'_, PyAny>, stream: &Stream) -> Option<ruda::Result<Tensor>> {
    let [fresh, used] = M::NAMES;
    // SAFETY: a capsule of this name holds a live `M`, and renaming it makes that ours to release.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule.as_ptr(), fresh.as_ptr()) == 0 {
            return None;
        }
        let managed = NonNull::new(ffi::PyCapsule_GetPointer(capsule.as_ptr(), fresh.as_ptr()).cast::<M>())?;
        ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        let owner = Box::new(Borrowed(managed));
        Some(managed.as_ref().contents().and_then(|(description, flags)| {
            ensure!(description.device()? == stream.device(), Value, "the capsule is not on {}", stream.device());
            description.to_tensor(owner, flags & READ_ONLY == 0, stream.clone(), false)
        }))
    }
}

/// A managed tensor of ours. The header is first, so a pointer to it is a pointer to this.
#[repr(C)]
struct Lent<M> {
    header: std::mem::MaybeUninit<M>,
    /// With this, it is for torch's `ruda` device.
    loan: Option<Option<hosted::Loan>>,
    tensor: Tensor,
}

/// A managed tensor that keeps `tensor` alive until its deleter is called.
pub(super) fn lend<M: Managed>(tensor: Tensor, copied: bool, loan: Option<Option<hosted::Loan>>) -> *mut M {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: `lend` made this pointer from such a box, and the consumer calls this once.
        let lent = unsafe { Box::from_raw(managed.cast::<Lent<M>>()) };
        // Otherwise a Python array behind the tensor would live until the next call into Ruda.
        if lent.loan.is_none() {
            Python::try_attach(|_| drop(lent));
        }
    }
    let lent = Box::leak(Box::new(Lent::<M> { header: std::mem::MaybeUninit::uninit(), loan, tensor }));
    let (tensor, dtype) = (&lent.tensor, lent.tensor.dtype());
    let code = KINDS.iter().find(|kind| kind.1 == dtype.kind() && dtype != DType::BF16).map_or(BFLOAT, |kind| kind.0);
    let description = Description {
        data: tensor.address() as _,
        device: if lent.loan.is_some() { [EXTENSION, 0] } else { device_code(tensor.device()).into() },
        rank: tensor.rank() as i32,
        code,
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        shape: tensor.shape().as_ptr(),
        strides: tensor.strides().as_ptr(),
        byte_offset: 0,
    };
    let flags = if tensor.is_writable() { 0 } else { READ_ONLY } | if copied { COPIED } else { 0 };
    lent.header.write(M::new(description, flags, delete::<M>));
    ptr::from_mut(lent).cast()
}

fn capsule<M: Managed>(py: Python<'_>, tensor: Tensor, copied: bool) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn release_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that still has its first name still owns its `M`.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) != 0 {
                let managed = ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast::<M>();
                (*managed).deleter().inspect(|delete| delete(managed));
            }
        }
    }
    let managed = lend::<M>(tensor, copied, None).cast();
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(managed, M::NAMES[0].as_ptr(), Some(release_if_unused::<M>)),
        )
    }
}

/// `Tensor.__dlpack__`.
pub(crate) fn export<'py>(
    py: Python<'py>,
    tensor: &Tensor,
    stream: Option<isize>,
    max_version: Option<(u32, u32)>,
    dl_device: Option<(i32, i32)>,
    copy: Option<bool>,
) -> Outcome<Bound<'py, PyAny>> {
    let refuse = |reason: String| Err(PyBufferError::new_err(reason).into());
    let device = match dl_device.map_or(Ok(tensor.device()), device_of) {
        Ok(Device::Ascend(_)) => return refuse(format!("DLPack cannot describe {tensor:?}; move it to the CPU")),
        Ok(device) if device == tensor.device() || copy != Some(false) => device,
        Ok(device) => return refuse(format!("{tensor:?} cannot go to {device} without a copy")),
        Err(error) => return refuse(error.to_string()),
    };
    let copied = device != tensor.device() || copy == Some(true);
    let tensor = py.detach(|| if copied && device == tensor.device() { tensor.copy() } else { tensor.to(device) })?;
    if device != Device::Cpu && stream != Some(-1) {
        let handle = stream.unwrap_or(1).try_into().map_err(|_| error!(Value, "{stream:?} is not a stream"))?;
        // SAFETY: the protocol has the consumer pass a live stream.
        tensor.write_on(&unsafe { Stream::from_handle(device, handle) }?)?;
    }
    match max_version {
        Some((major, _)) if major >= VERSION[0] => Ok(capsule::<Versioned>(py, tensor, copied)?),
        _ if tensor.is_writable() => Ok(capsule::<Legacy>(py, tensor, copied)?),
        _ => refuse("a read-only tensor needs a consumer of DLPack 1.0 or later".into()),
    }
}

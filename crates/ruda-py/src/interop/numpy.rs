//! NumPy arrays, through the C API: a call on small arrays has a microsecond in all.

use std::{ffi::c_int, ptr, slice};

use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
    npyffi::{self, NPY_ARRAY_ALIGNED, NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE, NpyTypes},
};
use pyo3::{
    exceptions::{PyOverflowError, PyValueError},
    intern,
    prelude::*,
    sync::PyOnceLock,
};
use ruda::{DType, Device, Foreign, Kind, Layout, Stream, Tensor};
use ruda_core::{MAX_RANK, Shape, Strides, ensure, error};

use super::{brief::Dense, imported};
use crate::{
    exit::call_python,
    failure::{Outcome, type_name},
    tensor::PyTensor,
};

/// Type numbers from here on belong to other packages.
const FIRST_USER_TYPE: c_int = 256;

#[inline]
pub(super) fn is_array(object: &Bound<'_, PyAny>) -> bool {
    object.get_type_ptr() == array_type(object.py()) || object.is_instance_of::<PyUntypedArray>()
}

/// The dtype that NumPy reads `object` as, if it can.
pub(crate) fn parse_dtype(object: &Bound<'_, PyAny>) -> Option<ruda::Result<DType>> {
    // The `numpy` crate panics on `None`.
    let descriptor = (!object.is_none()).then(|| PyArrayDescr::new(object.py(), object).ok())??;
    Some(dtype_of(&descriptor))
}

#[inline]
fn dtype_of(descriptor: &Bound<'_, PyArrayDescr>) -> ruda::Result<DType> {
    builtin_dtype(descriptor).map_or_else(|| descriptor.to_string().parse(), Ok)
}

#[inline]
fn builtin_dtype(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    let kind = match descriptor.kind() {
        _ if descriptor.num() >= FIRST_USER_TYPE => None,
        b'b' => Some(Kind::Bool),
        b'u' => Some(Kind::Unsigned),
        b'i' => Some(Kind::Signed),
        b'f' => Some(Kind::Float),
        b'c' => Some(Kind::Complex),
        _ => None,
    };
    DType::of(kind?, descriptor.itemsize())
}

/// NumPy's dtype for ours.
#[inline]
pub(crate) fn descriptor(py: Python<'_>, dtype: DType) -> Outcome<Bound<'_, PyAny>> {
    static DESCRIPTORS: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];
    let descriptor = DESCRIPTORS[dtype as usize].get_or_try_init(py, || -> Outcome<_> {
        if dtype == DType::BF16 {
            let missing =
                |_| error!(Type, "NumPy has no bfloat16 of its own; run `pip install ml_dtypes`, or cast first");
            py.import("ml_dtypes").map_err(missing)?;
        }
        Ok(PyArrayDescr::new(py, dtype.name())?.into_any().unbind())
    })?;
    Ok(descriptor.bind(py).clone())
}

/// A view of the array, or of a copy if kernels cannot address it.
#[inline]
pub(super) fn import(object: &Bound<'_, PyAny>) -> Outcome<Tensor> {
    match view(object)? {
        Some(tensor) => Ok(tensor),
        None => Ok(view(&native_copy(object)?)?.ok_or_else(|| error!(Value, "NumPy cannot align this array"))?),
    }
}

/// A copy to write instead of an array that is writable, but that kernels cannot address.
pub(super) fn stand_in<'py>(object: &Bound<'py, PyAny>) -> Outcome<Option<Bound<'py, PyAny>>> {
    if view(object)?.is_some() {
        return Ok(None);
    }
    ensure!(object.getattr("flags")?.getattr("writeable")?.is_truthy()?, Value, "the output is read-only");
    native_copy(object).map(Some)
}

/// A nested list, a NumPy scalar, or any object with a buffer or `__array__`.
pub(super) fn import_sequence(object: &Bound<'_, PyAny>, dtype: Option<DType>) -> Outcome<Tensor> {
    let py = object.py();
    // Only integers need the dtype while they are read: some have no exact float, and some do not fit.
    let integer = dtype.filter(|dtype| matches!(dtype.kind(), Kind::Signed | Kind::Unsigned)).map(DType::name);
    let array = call_python(&py.import(intern!(py, "numpy"))?.getattr(intern!(py, "asarray"))?, (object, integer));
    let array = array.map_err(|error| match error {
        _ if error.is_instance_of::<PyOverflowError>(py) || error.is_instance_of::<PyValueError>(py) => {
            error!(Value, "{}", error.value(py)).into()
        }
        _ => crate::failure::Failure::from(error),
    })?;
    let numeric = !matches!(array.cast::<PyUntypedArray>().map_err(PyErr::from)?.dtype().kind(), b'O' | b'U' | b'S');
    ensure!(numeric, Type, "this {} is not an array of numbers", type_name(object));
    import(&array)
}

/// `None` for an array that is byte-swapped or unaligned, or whose strides are not whole elements.
#[inline]
fn view(object: &Bound<'_, PyAny>) -> Outcome<Option<Tensor>> {
    let array = object.cast::<PyUntypedArray>().map_err(PyErr::from)?;
    if object.get_type_ptr() != array_type(object.py()) {
        refuse_masked(object)?;
    }
    let descriptor = array.dtype();
    let dtype = dtype_of(&descriptor)?;
    // SAFETY: the object is a live array.
    let fields = unsafe { &(*array.as_array_ptr()).fields };
    let (address, writable) = (fields.data as usize, fields.flags & NPY_ARRAY_WRITEABLE != 0);
    let (shape, size) = (array.shape(), dtype.size() as isize);
    let whole = shape.iter().zip(array.strides()).all(|(&len, stride)| len <= 1 || stride & (size - 1) == 0);
    if !whole || address & (dtype.part_size() - 1) != 0 || descriptor.is_native_byteorder() == Some(false) {
        return Ok(None);
    }
    let mut strides = Strides::from_slice(array.strides());
    strides.iter_mut().for_each(|stride| *stride >>= size.trailing_zeros());
    let layout = Layout::new(Shape::from_slice(shape), strides)?;
    let (owner, stream) = (Box::new(object.clone().unbind()), Stream::default_of(Device::Cpu)?);
    // SAFETY: these are the array's own address and layout, and the owner keeps it alive.
    Ok(Some(unsafe {
        Tensor::from_foreign(Foreign { address, layout, dtype, writable, owner, stream, stream_ordered: true })
    }?))
}

#[cold]
fn native_copy<'py>(object: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
    let dtype = dtype_of(&object.cast::<PyUntypedArray>().map_err(PyErr::from)?.dtype())?;
    Ok(object.call_method1("astype", (descriptor(object.py(), dtype)?,))?)
}

#[cold]
fn refuse_masked(object: &Bound<'_, PyAny>) -> Outcome<()> {
    if let Some(module) = imported(intern!(object.py(), "numpy.ma"))? {
        let masked = object.is_instance(&module.getattr("MaskedArray")?)?;
        ensure!(!masked, Type, "a masked array's mask would be ignored; pass its `.filled(...)`");
    }
    Ok(())
}

#[inline]
fn array_type(py: Python<'_>) -> *mut pyo3::ffi::PyTypeObject {
    static TYPE: PyOnceLock<usize> = PyOnceLock::new();
    // SAFETY: this only looks the type up in NumPy's table.
    *TYPE.get_or_init(py, || unsafe { npyffi::get_type_object(py, NpyTypes::PyArray_Type) } as usize) as _
}

/// An array over the memory of a tensor on the CPU, which it keeps alive.
#[inline]
pub(crate) fn export(py: Python<'_>, tensor: Tensor) -> Outcome<Bound<'_, PyAny>> {
    let descriptor = descriptor(py, tensor.dtype())?;
    let base = Bound::new(py, PyTensor(tensor))?;
    let tensor = &base.get().0;
    let mut strides = Strides::from_slice(tensor.strides());
    strides.iter_mut().for_each(|stride| *stride *= tensor.dtype().size() as isize);
    let flags = if tensor.is_writable() { NPY_ARRAY_WRITEABLE } else { 0 };
    // SAFETY: the layout is the tensor's, whose lengths fit an `isize`. NumPy copies both lists, and takes the
    // references to the descriptor and to the base, which keeps the memory alive.
    unsafe {
        let shape = slice::from_raw_parts(tensor.shape().as_ptr().cast::<isize>(), tensor.rank());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            array_type(py),
            descriptor.into_ptr().cast(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut(),
            strides.as_mut_ptr(),
            tensor.address() as _,
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}

/// An `ndarray` itself that is contiguous and aligned, with one of NumPy's own dtypes in this machine's byte order.
#[inline]
pub(super) fn dense<'a>(object: &'a Bound<'_, PyAny>) -> Option<Dense<'a>> {
    // SAFETY: the type is checked first, and the object is a live array then.
    let (array, fields) = unsafe {
        let array =
            (object.get_type_ptr() == array_type(object.py())).then(|| object.cast_unchecked::<PyUntypedArray>())?;
        (array, &(*array.as_array_ptr()).fields)
    };
    let (descriptor, needed) = (array.dtype(), NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED);
    let is_plain =
        fields.flags & needed == needed && descriptor.is_native_byteorder() != Some(false) && array.ndim() <= MAX_RANK;
    let dtype = builtin_dtype(&descriptor).filter(|_| is_plain)?;
    Some(Dense {
        address: fields.data as _,
        dtype,
        shape: array.shape(),
        device: Device::Cpu,
        writable: fields.flags & NPY_ARRAY_WRITEABLE != 0,
    })
}

/// A contiguous array in NumPy's own memory, and its address.
#[inline]
pub(super) fn new_dense<'py>(py: Python<'py>, shape: &[usize], dtype: DType) -> Outcome<(Bound<'py, PyAny>, usize)> {
    let (descriptor, rank, lens) =
        (descriptor(py, dtype)?.into_ptr().cast(), shape.len() as c_int, shape.as_ptr().cast_mut().cast());
    // SAFETY: the shape is an array's. NumPy copies it, and takes the reference to the descriptor.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            array_type(py),
            descriptor,
            rank,
            lens,
            ptr::null_mut(),
            ptr::null_mut(),
            0,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let address = (*array.cast_unchecked::<PyUntypedArray>().as_array_ptr()).fields.data as usize;
        Ok((array, address))
    }
}

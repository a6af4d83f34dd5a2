//! `ruda.ascend`, and what `ruda precompile` and `ruda selftest` need on Ascend.

use std::path::PathBuf;

use pyo3::{
    prelude::*,
    types::{PyFloat, PyInt, PyTuple},
};
use ruda::{
    Backend, DType, Device, Foreign, Layout, Stream, Tensor,
    ascend::{Kernel, Precompilation, probes},
};
use ruda_core::{ensure, error};

use crate::{
    Object, device, dtype,
    failure::{Outcome, named, type_name},
    interop::Call,
    kernel::with_progress,
    scalar, stream,
    tensor::PyTensor,
};

fn ascend_device(object: Option<Object>, default: Device) -> Outcome<Device> {
    let device = device::parse_optional(object)?.unwrap_or(default);
    ensure!(device.backend() == Backend::Ascend, Value, "{device} is not an Ascend device");
    Ok(device)
}

/// A contiguous tensor over `nbytes` of memory from `acl.rt.malloc`, which Ruda never frees.
///
/// Its contents are ready on `stream`, by default the current one. `owner` is kept alive for as long as Ruda uses the
/// memory; without one, call `ruda.synchronize()` before freeing it.
#[pyfunction]
#[pyo3(signature = (pointer, nbytes, shape, dtype, *, device=None, stream=None, owner=None))]
pub(crate) fn from_acl(
    pointer: Object,
    nbytes: Object,
    shape: Object,
    dtype: Object,
    device: Option<Object>,
    stream: Option<Object>,
    owner: Option<Py<PyAny>>,
) -> Outcome<PyTensor> {
    named("from_acl", || {
        let (address, nbytes) = (scalar::address("pointer", pointer)?, scalar::address("nbytes", nbytes)?);
        let (layout, dtype) = (Layout::contiguous(&scalar::shape(shape)?)?, dtype::parse(dtype)?);
        let needed = layout.size() * dtype.size();
        ensure!(
            needed <= nbytes,
            Value,
            "{} {dtype} elements need {needed} bytes, and nbytes is {nbytes}",
            layout.size()
        );
        ensure!(
            address.checked_add(nbytes).is_some_and(|end| end <= isize::MAX as usize),
            Value,
            "{address:#x} is not an address"
        );
        let stream = stream.map(stream::parse).transpose()?;
        let device = ascend_device(device, stream.as_ref().map_or(Device::Ascend(0), Stream::device))?;
        let stream = stream.map_or_else(|| Stream::current(device), Ok)?;
        ensure!(stream.device() == device, Value, "the memory is on {device} and the stream is on {}", stream.device());
        let array =
            Foreign { address, layout, dtype, writable: true, owner: Box::new(owner), stream, stream_ordered: false };
        // SAFETY: the user vouches for the memory.
        Ok(PyTensor(pointer.py().detach(|| unsafe { Tensor::from_foreign(array) })?))
    })
}

/// A kernel that TE has built, from `ruda.Kernel.from_te`.
#[pyclass(name = "TeKernel", module = "ruda.ascend", frozen)]
pub(crate) struct PyTeKernel(Kernel);

impl PyTeKernel {
    pub(crate) fn load(py: Python<'_>, path: PathBuf, device: Option<Object>) -> Outcome<Self> {
        let device = ascend_device(device, Device::Ascend(0))?;
        Ok(Self(py.detach(|| Kernel::load(&path, device))?))
    }
}

#[pymethods]
impl PyTeKernel {
    /// Queues the kernel, which must write all of each output. `scalars` follow the pointers, end to end: an int as
    /// int32, a float as float32, and a NumPy number as it is.
    ///
    /// Nothing says what sizes the kernel was built for, so nothing checks them.
    #[pyo3(signature = (inputs, outputs, scalars=None, *, stream=None))]
    fn launch(&self, inputs: Object, outputs: Object, scalars: Option<Object>, stream: Option<Object>) -> Outcome<()> {
        named("Kernel.launch", || {
            let mut call = Call::lengthy(inputs.py());
            let outputs =
                listed("outputs", outputs)?.iter().map(|output| call.output(output)).collect::<Outcome<Vec<_>>>()?;
            let inputs =
                listed("inputs", inputs)?.iter().map(|input| call.input(input)).collect::<Outcome<Vec<_>>>()?;
            let mut bytes = Vec::new();
            for object in scalars.map_or(Ok(Vec::new()), |scalars| listed("scalars", scalars))? {
                let value = scalar::number("a scalar", &object)?;
                let dtype = match object.getattr("dtype") {
                    Ok(own) => dtype::parse(&own)?,
                    _ if object.is_instance_of::<PyFloat>() => DType::F32,
                    _ if object.is_instance_of::<PyInt>() => DType::I32,
                    _ => return Err(error!(Type, "a scalar cannot be {}", type_name(&object)).into()),
                };
                value.check_fits(dtype)?;
                bytes.extend(value.to_bits(dtype).iter().flat_map(|word| word.to_le_bytes()).take(dtype.size()));
            }
            call.choose_stream(stream)?;
            let [inputs, outputs] = [&inputs, &outputs].map(|tensors| tensors.iter().collect::<Vec<_>>());
            // SAFETY: the user vouches for their own code.
            call.run(|| unsafe { self.0.launch(&inputs, &outputs, &bytes) })
        })
    }
}

fn listed<'py>(name: &str, object: Object<'_, 'py>) -> Outcome<Vec<Bound<'py, PyAny>>> {
    let is_list = object.is_instance_of::<PyTuple>() || object.is_instance_of::<pyo3::types::PyList>();
    ensure!(is_list, Type, "{name} must be a list, not {}", type_name(object));
    Ok(object.extract()?)
}

/// Makes the model's next calls of an ACL function, such as "aclrtMalloc", do nothing and return `code`.
///
/// `calls=0` stops that. Code 0 shows what would happen if the call were left out.
#[pyfunction]
#[pyo3(signature = (function, code, *, calls=1))]
pub(crate) fn inject_fault(function: &str, code: i32, calls: usize) -> Outcome<()> {
    Ok(ruda::ascend::inject_fault(function, code, calls)?)
}

/// Compiles the kernels that `calls()` asks for. Returns how many there are, and why TE refused those that it did.
#[pyfunction]
pub(crate) fn precompile_te(
    chip: Option<&str>,
    runs: bool,
    calls: Object,
    progress: Py<PyAny>,
) -> Outcome<(usize, Vec<String>)> {
    let (kernels, called) = Precompilation::new(chip, runs, || calls.call0())?;
    called?;
    Ok((kernels.count(), with_progress(calls.py(), &progress, kernels.count(), |done| kernels.run(done))?))
}

#[pyfunction]
pub(crate) fn acl_version() -> Outcome<String> {
    Ok(ruda::ascend::acl_version()?.map(|part| part.to_string()).join("."))
}

#[pyfunction]
pub(crate) fn te_version(py: Python<'_>) -> Outcome<String> {
    Ok(py.detach(ruda::ascend::compiler_version)?)
}

/// Runs an entry point of `ruda/probes.py`.
#[pyfunction]
pub(crate) fn probe_kernel(py: Python<'_>, entry: &str, inputs: Vec<PyRef<PyTensor>>, out: &PyTensor) -> Outcome<()> {
    let inputs: Vec<_> = inputs.iter().map(|input| &input.0).collect();
    Ok(py.detach(|| probes::run(entry, &inputs, &out.0))?)
}

#[pyfunction]
pub(crate) fn probe_memset(device: Object, value: i32) -> Outcome<[u8; 4]> {
    Ok(Stream::current(device::parse(device)?)?.ascend()?.probe_memset(value)?)
}

#[pyfunction]
pub(crate) fn probe_event_reuse(device: Object) -> Outcome<()> {
    Ok(Stream::current(device::parse(device)?)?.ascend()?.probe_event_reuse()?)
}

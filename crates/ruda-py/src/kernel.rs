//! `ruda.Kernel`, and the kernel cache.

use std::path::PathBuf;

use pyo3::{prelude::*, types::PyTuple};
use ruda::{
    Device, Scalar, Tensor,
    cuda::{Kernel, KernelArgument, LaunchShape, Precompilation},
};
use ruda_core::{ensure, error};

use crate::{
    Object,
    ascend::PyTeKernel,
    device, dtype,
    exit::with_python,
    failure::{Failure, Outcome, named},
    interop::Call,
    scalar,
};

/// A `__global__` function from your own CUDA source, compiled into the kernel cache.
///
/// `name` may be a template instance, such as "scale<float>". No `extern "C"` is needed.
#[pyclass(name = "Kernel", module = "ruda", frozen)]
pub(crate) struct PyKernel(Kernel);

enum Argument {
    Tensor(Tensor),
    Null,
    Scalar(Scalar),
}

#[pymethods]
impl PyKernel {
    #[new]
    #[pyo3(signature = (source, name, *, device=None))]
    fn new(py: Python<'_>, source: Object, name: Object, device: Option<Object>) -> Outcome<Self> {
        named("Kernel", || {
            let (source, name) = (scalar::text("source", source)?, scalar::text("name", name)?);
            let device = device::parse_optional(device)?.unwrap_or(Device::Cuda(0));
            Ok(Self(py.detach(|| Kernel::new(source, name, device))?))
        })
    }

    /// A kernel that TE has built for Ascend, from the path of its `NAME.json` or `NAME.o`.
    #[staticmethod]
    #[pyo3(signature = (path, *, device=None))]
    fn from_te(py: Python<'_>, path: Object, device: Option<Object>) -> Outcome<PyTeKernel> {
        named("Kernel.from_te", || PyTeKernel::load(py, path.extract()?, device))
    }

    /// Compiles into the kernel cache for an architecture such as "sm_90". This needs no GPU.
    #[staticmethod]
    fn precompile(py: Python<'_>, source: Object, name: Object, arch: Object) -> Outcome<()> {
        named("Kernel.precompile", || {
            let (source, name) = (scalar::text("source", source)?, scalar::text("name", name)?);
            let arch = scalar::text("arch", arch)?;
            Ok(py.detach(|| Kernel::precompile(source, name, arch))?)
        })
    }

    /// Queues the kernel. A pointer takes a contiguous array or None, and a number is converted to its parameter's
    /// type.
    ///
    /// The arguments are checked against the function's parameters, but nothing checks what its code does.
    #[pyo3(signature = (grid, block, *args, shared_memory=None, stream=None))]
    #[pyo3(text_signature = "($self, grid, block, *args, shared_memory=0, stream=None)")]
    fn launch(
        &self,
        grid: &Bound<'_, PyAny>,
        block: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        shared_memory: Option<Object>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Outcome<()> {
        named("Kernel.launch", || {
            let shared_memory = shared_memory.map_or(Ok(0), |bytes| scalar::count("shared_memory", bytes))?;
            let shape =
                LaunchShape { grid: extents("the grid", grid)?, block: extents("the block", block)?, shared_memory };
            let mut call = Call::new(args.py());
            let mut arguments = Vec::new();
            for (position, object) in args.iter().enumerate() {
                arguments.push(if object.is_none() {
                    Argument::Null
                } else if self.0.writes(position) {
                    Argument::Tensor(call.output(&object)?)
                } else if let Some(tensor) = call.array(&object)? {
                    Argument::Tensor(tensor)
                } else {
                    Argument::Scalar(scalar::number("an argument that is not an array", &object)?)
                });
            }
            let arguments: Vec<_> = (arguments.iter())
                .map(|argument| match argument {
                    Argument::Tensor(tensor) => KernelArgument::Tensor(tensor),
                    Argument::Null => KernelArgument::Null,
                    Argument::Scalar(value) => KernelArgument::Scalar(*value),
                })
                .collect();
            call.choose_stream(stream)?;
            // SAFETY: the user vouches for their own code.
            call.run(|| unsafe { self.0.launch(shape, &arguments) })
        })
    }
}

fn extents(name: &str, object: &Bound<'_, PyAny>) -> Outcome<[u32; 3]> {
    let (lens, mut extents) = (scalar::integers(name, object)?, [1; 3]);
    ensure!((1..=3).contains(&lens.len()), Value, "{name} must have one to three lengths, not {lens:?}");
    for (extent, &len) in extents.iter_mut().zip(&lens) {
        *extent = len.try_into().map_err(|_| error!(Value, "{name} cannot be {lens:?}"))?;
    }
    Ok(extents)
}

/// Fills the kernel cache, and calls `progress(total)` after each kernel. Returns the total.
#[pyfunction]
pub(crate) fn precompile(
    py: Python<'_>,
    arch: Option<&str>,
    dtypes: Vec<Bound<'_, PyAny>>,
    progress: Py<PyAny>,
) -> Outcome<usize> {
    let kernels = Precompilation::new(arch, &dtypes.iter().map(dtype::parse).collect::<Outcome<Vec<_>>>()?)?;
    with_progress(py, &progress, kernels.count(), |done| kernels.run(done)).map(|()| kernels.count())
}

/// Runs `work` without the GIL. Its argument calls `progress(total)`, and fails if that raises or on Ctrl-C.
pub(crate) fn with_progress<R: Send>(
    py: Python<'_>,
    progress: &Py<PyAny>,
    total: usize,
    work: impl FnOnce(&(dyn Fn() -> ruda::Result<()> + Sync)) -> ruda::Result<R> + Send,
) -> Outcome<R> {
    let interruption = parking_lot::Mutex::new(None);
    let report = || {
        with_python(|py| py.check_signals().and_then(|()| progress.call1(py, (total,))).map(drop))?.map_err(|error| {
            *interruption.lock() = Some(error);
            error!(Value, "interrupted")
        })
    };
    py.detach(|| work(&report)).map_err(|error| interruption.lock().take().map_or(error.into(), Failure::from))
}

#[pyfunction]
pub(crate) fn cache_directory() -> Option<PathBuf> {
    ruda::cache_directory()
}

/// The CUDA version that the driver supports, if there is one, and NVRTC's version or why there is none.
#[pyfunction]
pub(crate) fn cuda_versions() -> (Option<String>, String) {
    let driver = ruda::cuda::driver_version().ok().map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    (
        driver,
        ruda::cuda::compiler_version().map_or_else(|error| error.to_string(), |version| format!("NVRTC {version}")),
    )
}

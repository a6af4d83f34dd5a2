//! `ruda._native`: the one extension module. The packages under `python/` give it its public face.

mod ascend;
mod create;
mod device;
mod dtype;
mod exit;
mod failure;
mod fallback;
mod graph;
mod interop;
mod kernel;
mod operators;
mod plans;
mod rublas;
mod ruccl;
mod rudnn;
mod rufft;
mod ruprim;
mod rurand;
mod rusparse;
mod rutensor;
mod scalar;
mod stream;
mod subscript;
mod te;
mod tensor;
mod torch_device;

use std::path::PathBuf;

use pyo3::prelude::*;

type Object<'a, 'py> = &'a Bound<'py, PyAny>;
type Array<'py> = failure::Outcome<Bound<'py, PyAny>>;

#[pymodule]
mod _native {
    use super::*;
    #[pymodule_export]
    use super::{
        ascend::{
            PyTeKernel, acl_version, from_acl, inject_fault, precompile_te, probe_event_reuse, probe_kernel,
            probe_memset, te_version,
        },
        create::{arange, asarray, empty, from_dlpack, full, ones, tensor_from_bytes, zeros},
        device::{
            PyDevice, backend_problems, devices, empty_cache, get_num_threads, memory_stats, set_num_threads, support,
            synchronize,
        },
        dtype::PyDType,
        failure::{DeviceError, UnsupportedError},
        fallback::{HostFallbackWarning, host_fallbacks},
        graph::networks,
        kernel::{PyKernel, cache_directory, cuda_versions, precompile},
        rublas::{
            PyGroupedMatmul, PyInt4Matmul, PyInt4Weight, PyMatmul, PyMatmulConfig, asum, axpy, cross, dot, gemm, gemv,
            ger, grouped_matmul, iamax, int4_matmul, linear, matmul, nrm2, quantize_int4, rank_k, rot, scal, swap,
            symm, triangular_call, vdot,
        },
        ruccl::collectives,
        rudnn::module,
        rufft::fourier,
        ruprim::{
            PyPlan, add_elementwise, bincount, compress, concatenate, flip, histogram, nonzero, pad, put_along_axis,
            reduce, repeat, roll, scan, scatter_add, searchsorted, segment_reduce, sort, stack, take, take_along_axis,
            tile, topk, triangle, unique,
        },
        rurand::random,
        rusparse::sparse,
        rutensor::by_labels,
        stream::{PyEvent, PyStream, current_stream},
        te::built,
        tensor::PyTensor,
        torch_device::hosting,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let sys = module.py().import("sys")?;
        let folders = sys.getattr("path")?.try_iter()?;
        ruda::add_package_directories(folders.filter_map(|folder| folder.ok()?.extract().ok()));
        if let Ok(python) = sys.getattr("executable")?.extract::<PathBuf>()
            && python.is_file()
        {
            ruda::ascend::set_default_interpreter(python);
        }
        for library in ["graph", "ruccl", "rudnn", "rufft", "rurand", "rusparse", "rutensor", "te", "torch_device"] {
            sys.getattr("modules")?.set_item(format!("ruda._native.{library}"), module.getattr(library)?)?;
        }
        exit::await_compilers_at_exit(module.py());
        ruda::set_fallback_handler(fallback::warn);
        ruda::ruccl::set_interrupt_check(ruccl::is_interrupted);
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

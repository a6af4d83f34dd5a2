//! Compute libraries for CPUs, NVIDIA GPUs and Ascend. Each library and each backend is a feature.
//!
//! ```
//! use ruda::{Tensor, rublas};
//!
//! let device = *ruda::devices().last().expect("the CPU is always there");
//! let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?.to(device)?;
//! assert_eq!(rublas::matmul(&a, &a)?.to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), ruda::Error>(())
//! ```

#[cfg(feature = "ascend")]
pub mod ascend;
#[cfg(feature = "cuda")]
pub mod cuda;
mod support;

#[cfg(feature = "blas")]
pub use rublas;
#[cfg(feature = "ccl")]
pub use ruccl;
#[cfg(any(feature = "cuda", feature = "ascend"))]
pub use ruda_cache::cache_directory;
pub use ruda_core::{
    Backend, DType, Device, Element, Error, ErrorKind, Index, Kind, Layout, MemoryStats, Result, Scalar, Support, bf16,
    c64, c128, f16,
};
pub use ruda_cpu::{add_package_directories, num_threads, set_num_threads};
#[cfg(feature = "graph")]
pub use ruda_graph as graph;
#[cfg(feature = "op")]
pub use ruda_op as op;
pub use ruda_tensor::{
    Allocator, DeviceInfo, Event, FallbackHandler, Foreign, Operand, Stream, Tensor, default_device, device_info,
    devices, devices_of, empty_cache, host_fallbacks, memory_stats, set_fallback_handler, synchronize,
};
#[cfg(feature = "dnn")]
pub use rudnn;
#[cfg(feature = "fft")]
pub use rufft;
#[cfg(feature = "prim")]
pub use ruprim;
#[cfg(feature = "rand")]
pub use rurand;
#[cfg(feature = "sparse")]
pub use rusparse;
#[cfg(feature = "tensor")]
pub use rutensor;
pub use support::{SupportEntry, support};

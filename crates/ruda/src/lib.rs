//! Compute libraries with the same calls and the same answers on CPUs, NVIDIA GPUs and Ascend.
//!
//! ```
//! use ruda::{Array, rudnn};
//!
//! let device = ruda::default_device()?;
//! let x = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?.to(device)?;
//! let logits = (x.matmul(&x.t())? - &x * 5.0)?;
//! assert_eq!(logits.to_vec::<f32>()?, [0.0, 1.0, -4.0, 5.0]);
//! assert_eq!(rudnn::softmax(&logits, -1, None, None)?.shape(), [2, 2]);
//! # Ok::<(), ruda::Error>(())
//! ```
//!
//! The libraries take and return [`Tensor`]s, and run where those are. An `Array` is a tensor with operators. Bad
//! input gives an [`Error`], and never a panic.
//!
//! Each library and each backend is a feature, and all are on by default. The CPU needs none.
//!
//! | Feature | Gives | For |
//! |---|---|---|
//! | `prim` | `ruprim`, `Array` | elementwise functions, reductions, scans, sorting, indexing |
//! | `blas` | `rublas` | matrix products, BLAS, INT4 weights |
//! | `dnn` | `rudnn` | attention, convolution, pooling, layers |
//! | `tensor` | `rutensor` | einsum |
//! | `fft` | `rufft` | Fourier transforms |
//! | `rand` | `rurand` | random numbers |
//! | `sparse` | `rusparse` | sparse matrices and solvers |
//! | `ccl` | `ruccl` | collectives |
//! | `op` | `op` | built operators |
//! | `graph` | `graph` | ONNX models |
//! | `cuda`, `ascend` | `cuda`, `ascend` | those devices, whose drivers are loaded at first use |
//!
//! What these pages show keeps working in later releases. What they hide is internal, and may change.

#[cfg(feature = "prim")]
mod array;
#[cfg(feature = "ascend")]
pub mod ascend;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "prim")]
mod operators;
mod support;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;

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
pub use ruda_cpu::{num_threads, set_num_threads};
#[cfg(feature = "graph")]
pub use ruda_graph as graph;
#[cfg(feature = "op")]
pub use ruda_op as op;
pub use ruda_tensor::{
    DeviceInfo, Event, FallbackHandler, Foreign, Operand, Stream, Tensor, default_device, device_info, devices,
    devices_of, empty_cache, host_fallbacks, memory_stats, set_fallback_handler, synchronize,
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
#[cfg(feature = "prim")]
pub use {array::Array, operators::ArrayOperand};
#[doc(hidden)]
pub use {ruda_cpu::add_package_directories, ruda_tensor::Allocator};

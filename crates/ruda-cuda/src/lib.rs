//! The CUDA runtime: the driver, streams, device memory, and kernels compiled by NVRTC. No operators.
//!
//! Both of NVIDIA's libraries are loaded at first use.

mod buffer;
mod cache;
mod driver;
mod fault;
mod function;
mod gpu;
mod graph;
mod memory;
mod nvrtc;
mod source;
mod stream;
mod tensor_map;

pub use buffer::Buffer;
pub use cache::Binary;
pub use driver::driver_version;
pub use fault::{Fault, Reporter};
pub use function::{Argument, Function, KernelTable, Launch, Module, Template};
pub use gpu::{Arch, Gpu, Limits};
pub use graph::Graph;
pub use nvrtc::{close_compiler, compiler_version};
pub use source::{Source, type_name};
pub use stream::{Event, Stream};
pub use tensor_map::{ImageAxis, MapElement, TensorMap};

//! The Ascend runtime: ACL's devices, streams and memory, and kernels compiled by TE. No operators.
//!
//! `libascendcl.so` is loaded at first use. The process may share it with other code, so it is never finalised, no
//! device is reset, and every call restores the caller's context.

pub mod acl;
mod binary;
mod buffer;
mod cache;
mod compiler;
mod event;
pub mod hccl;
mod launch;
mod library;
mod memory;
mod npu;
mod probe;
mod runtime;
mod signature;
mod stream;
mod transfer;

pub use binary::Binary;
pub use buffer::Buffer;
pub use compiler::{Chip, set_default_interpreter};
pub use event::Event;
pub use launch::{Kernel, Region, exclusively};
pub use npu::Npu;
pub use runtime::Runtime;
pub use signature::{Description, Entry, Module, Signature};
pub use stream::Stream;

/// What kernels' pointers and queued copies are aligned to, in bytes.
pub const ALIGNMENT: usize = 64;

/// Kernels move whole blocks of this many bytes, and so write up to the end of an output's last one.
pub const BLOCK_BYTES: usize = 32;

/// The memory that must lie behind a kernel's pointer to so many bytes. ACL pads its own allocations so.
pub const fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES
}

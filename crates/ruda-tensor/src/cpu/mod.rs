//! Walking, casting and filling tensors on the CPU.

mod block;
mod cast;
mod fill;
#[doc(hidden)]
pub mod loops;
mod map;
mod permute;
mod tiles;

pub use block::Block;
pub use cast::{Cast, Run};
pub(crate) use fill::fill;
pub(crate) use map::copy;
pub use map::{Loop, map, map_by};

/// Memory-bound work is handed to threads in pieces of about this many bytes, or more.
pub const TASK_BYTES: usize = 128 << 10;

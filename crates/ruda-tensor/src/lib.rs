//! Tensors on any device, the streams that order work on them, and the engine that walks them.
//!
//! Programs use it through the `ruda` crate, and only what that re-exports is stable.

mod arena;
#[cfg(feature = "ascend")]
#[doc(hidden)]
pub mod ascend;
mod boxes;
mod copy;
#[doc(hidden)]
pub mod cpu;
mod create;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub mod cuda;
mod detour;
mod device;
mod event;
mod fallback;
mod output;
mod plan;
mod scratch;
mod storage;
mod stream;
mod tensor;
mod traversal;
mod view;

pub use device::{
    DeviceInfo, default_device, device_info, devices, devices_of, empty_cache, memory_stats, synchronize,
};
pub use event::Event;
pub use fallback::{FallbackHandler, host_fallbacks, set_fallback_handler};
pub use storage::Foreign;
pub use stream::Stream;
pub use tensor::Tensor;
pub use traversal::Operand;
#[doc(hidden)]
pub use {
    arena::{measure_workspace, reusing_workspace, try_workspace, within_workspace},
    detour::{Detour, Results, Site, unless_declined},
    device::device_for_rank,
    fallback::{note_fallback, trips_through_host},
    output::{check_output, common_device},
    plan::{PlannedOperand, check_workspace},
    scratch::{Piece, lay_out},
    stream::Allocator,
    traversal::{MAX_INPUTS, Traversal},
};

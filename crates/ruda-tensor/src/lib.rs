//! Tensors on any device, the streams that order work on them, and the engine that walks them.

mod arena;
#[cfg(feature = "ascend")]
#[doc(hidden)]
pub mod ascend;
mod boxes;
mod copy;
pub mod cpu;
mod create;
#[cfg(feature = "cuda")]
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

#[doc(hidden)]
pub use arena::{measure_workspace, reusing_workspace, try_workspace, within_workspace};
pub use detour::{Detour, Results, Site, unless_declined};
pub use device::{
    DeviceInfo, default_device, device_for_rank, device_info, devices, devices_of, empty_cache, memory_stats,
    synchronize,
};
pub use event::Event;
pub use fallback::{FallbackHandler, host_fallbacks, note_fallback, set_fallback_handler, trips_through_host};
pub use output::{check_output, common_device};
pub use plan::{PlannedOperand, check_workspace};
#[doc(hidden)]
pub use scratch::{Piece, lay_out};
pub use storage::Foreign;
pub use stream::{Allocator, Stream};
pub use tensor::Tensor;
pub use traversal::{MAX_INPUTS, Operand, Traversal};

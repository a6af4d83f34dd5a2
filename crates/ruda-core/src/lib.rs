//! What every Ruda crate shares: dtypes, layouts, device names and errors. No device code.
//!
//! Programs use it through the `ruda` crate, and only what that re-exports is stable.

mod axes;
mod block_cache;
mod device;
mod dtype;
mod element;
mod error;
mod layout;
mod pieces;
mod scalar;
mod usage;
mod view;

pub use block_cache::MemoryStats;
pub use device::{Backend, Device, Support};
pub use dtype::{DType, Kind};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use layout::Layout;
pub use num_complex::{Complex32 as c64, Complex64 as c128};
pub use scalar::Scalar;
pub use view::Index;
#[doc(hidden)]
pub use {
    axes::{Axes, Axis, merge_axes, nest_by_stride, offsets_at, step_count},
    block_cache::{Block, BlockCache, Ledger, size_class},
    error::Named,
    layout::{Dims, MAX_RANK, Shape, Strides, broadcast_shapes},
    num_complex::Complex,
    pieces::{overlapping, piece, pieces},
    usage::Usage,
    view::resolve_axis,
};

/// Declares the methods of a builder, each of which sets one field.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($field:ident: $type:ty);)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(mut self, $field: impl Into<$type>) -> Self {
            self.$field = $field.into();
            self
        }
    )*};
}

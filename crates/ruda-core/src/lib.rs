//! What every Ruda crate shares: dtypes, layouts, device names and errors. No device code.

mod axes;
mod block_cache;
mod device;
mod dtype;
mod element;
mod error;
mod layout;
mod scalar;
mod usage;
mod view;

pub use axes::{Axes, Axis, merge_axes, nest_by_stride, offsets_at, step_count};
pub use block_cache::{Block, BlockCache, MemoryStats, size_class};
pub use device::{Backend, Device, Support};
pub use dtype::{DType, Kind};
pub use element::Element;
pub use error::{Error, ErrorKind, Named, Result};
pub use half::{bf16, f16};
pub use layout::{Dims, Layout, MAX_RANK, Shape, Strides, broadcast_shapes};
pub use num_complex::{Complex, Complex32 as c64, Complex64 as c128};
pub use scalar::Scalar;
pub use usage::Usage;
pub use view::{Index, resolve_axis};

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

//! Elementwise operations, reductions, scans, sorting and indexing on tensors of any layout, on any device.
//!
//! The names, the promotion and the treatment of NaN are NumPy's.
//!
//! It is `ruda::ruprim`, with the feature `prim`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_tensor::Tensor;
//! use ruprim::{Reduce, Reduction};
//!
//! let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let doubled = ruprim::multiply(&x, 2)?;
//! let rows = Reduce::new(Reduction::Sum, &doubled).axes(&[1]).run()?;
//! assert_eq!(rows.to_vec::<f32>()?, [6.0, 14.0]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

/// Calls the function of this name in the device's backend. Ascend declines, so its few kernels are matched first.
macro_rules! dispatch {
    ($device:expr, $module:ident::$function:ident($($argument:expr),*)) => {
        match $device {
            ruda_core::Device::Cpu => $crate::cpu::$module::$function($($argument),*),
            #[cfg(feature = "cuda")]
            ruda_core::Device::Cuda(_) => $crate::cuda::$module::$function($($argument),*),
            #[cfg(feature = "ascend")]
            ruda_core::Device::Ascend(_) => Err(ruda_tensor::ascend::declined("it")),
            other => Err(other.not_built()),
        }
    };
}

mod arrange;
#[cfg(feature = "ascend")]
mod ascend;
mod count;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod elementwise;
mod job;
pub mod kernel;
mod lookup;
mod pad;
mod reduce;
mod scan;
mod segment;
mod select;
mod sort;
mod subscript;
mod support;
mod unique;

pub use arrange::{Repeats, concatenate, flip, repeat, roll, stack, tile, tril, triu};
pub use count::{Bins, bincount, histogram};
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::common_kernels;
pub use elementwise::{Apply, Function, clip, functions::*, round, r#where};
#[doc(hidden)]
pub use elementwise::{Brief, BriefOperand, Expression, Formula, Term};
#[doc(hidden)]
pub use lookup::{as_indices, check_range};
pub use pad::{Padding, pad};
pub use reduce::{Reduce, Reduction};
use ruda_tensor::{Detour, Tensor};
pub use scan::{Accumulation, Scan};
pub use segment::segment_reduce;
pub use select::{OutOfRange, compress, nonzero, put_along_axis, scatter_add, take, take_along_axis};
pub use sort::{Side, Sort, searchsorted, topk};
pub use subscript::{Key, assign, index};
pub use support::{operations, support};
pub use unique::Unique;

#[inline]
fn detour<'a>(inputs: impl IntoIterator<Item = &'a Tensor>, out: Option<&'a Tensor>) -> Option<Detour<'a>> {
    Detour::open("ruprim", inputs, out)
}

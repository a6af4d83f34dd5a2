//! Einsum, contractions, permutations and reductions by the labels of axes, on tensors of any layout, on any device.
//!
//! It is `ruda::rutensor`, with the feature `tensor`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_tensor::Tensor;
//! let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! assert_eq!(rutensor::einsum("ij,kj->ik", &[&a, &a])?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

mod by_modes;
mod cost;
mod einsum;
pub mod kernel;
mod lower;
mod network;
mod order;
mod pair;
mod program;
mod report;
mod subscripts;
mod support;

pub use by_modes::{Term, elementwise, permute, reduce};
pub use einsum::{Einsum, einsum, tensordot};
pub use order::Search;
pub use report::Path;
pub use subscripts::{Label, Subscripts};
pub use support::{operations, support};

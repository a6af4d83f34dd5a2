//! Runs the operators that `ruda op build` makes. This needs no Python, no TVM and no compiler.
//!
//! It is `ruda::op`, with the feature `op`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```no_run
//! # use ruda_op::Operator;
//! # use ruda_tensor::Tensor;
//! let sign = Operator::load("sign.rudaop")?;
//! let results = sign.run(&[&Tensor::from_slice(&[-2.0f32, 0.0, 5.0], &[3])?], None)?;
//! assert_eq!(results[0].to_vec::<f32>()?, [-1.0, 0.0, 1.0]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

#[cfg(feature = "ascend")]
mod ascend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod file;
mod manifest;
mod operator;

#[cfg(feature = "ascend")]
#[doc(hidden)]
pub use ascend::compile_te;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::compile_cuda;
pub use manifest::Array;
pub use operator::Operator;
#[doc(hidden)]
pub use {cpu::host_processor, file::pack};

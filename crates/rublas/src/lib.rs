//! Dense linear algebra on tensors of any layout, on any device.
//!
//! ```
//! use ruda_tensor::Tensor;
//!
//! let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let product = rublas::matmul(&a, &a.t())?;
//! assert_eq!(product.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

#[cfg(feature = "ascend")]
mod ascend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod gemm;
pub mod kernel;
mod options;

#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::gemm::common_kernels;
pub use gemm::{Gemm, linear, matmul};
pub use options::{Activation, Precision, Transpose};
use ruda_core::{Backend, DType, Support};

/// The operations that [`support`] knows.
pub fn operations() -> Vec<&'static str> {
    vec!["matmul", "gemm", "linear"]
}

/// How a backend runs one of the [`operations`] on operands of this dtype.
pub fn support(operation: &str, dtype: DType, backend: Backend) -> Support {
    if operations().contains(&operation) { gemm::support(dtype, backend) } else { Support::Unsupported }
}

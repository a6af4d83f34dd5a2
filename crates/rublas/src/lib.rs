//! Dense linear algebra on tensors of any layout, on any device.
//!
//! It is `ruda::rublas`, with the feature `blas`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_tensor::Tensor;
//! let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let product = rublas::matmul(&a, &a.t())?;
//! assert_eq!(product.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

#[doc(hidden)]
pub mod arrays;
#[cfg(feature = "ascend")]
mod ascend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod gathered;
mod gemm;
mod grouped;
mod int4;
pub mod kernel;
mod measure;
mod options;
mod support;
mod triangular;
mod update;
mod vector;
mod window;

#[cfg(feature = "ascend")]
#[doc(hidden)]
pub use ascend::gemm::{ACTIVATIONS, GEMM};
#[doc(hidden)]
pub use cpu::gemm::{Panels, multiply_blocks};
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::gemm::{common_kernels, gathered::gathered_matmul, windowed::WindowedProduct};
#[doc(hidden)]
pub use gathered::can_gather;
pub use gemm::{Gemm, linear, matmul};
pub use grouped::grouped_matmul;
pub use int4::{Int4Parts, Int4Weight, int4_matmul, quantize_int4};
pub use measure::{asum, iamax, nrm2};
pub use options::{Activation, Precision, Side, Transpose};
pub use support::{operations, support};
pub use triangular::Triangular;
pub use update::{Update, gemv, ger, herk, symm, syrk};
pub use vector::{axpy, cross, dot, rot, scal, swap, vdot};
#[doc(hidden)]
pub use window::Window;

//! Sparse matrices in six formats, with their products, triangular solves, preconditioners and iterative solvers.
//!
//! It is `ruda::rusparse`, with the feature `sparse`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_tensor::Tensor;
//! use rusparse::{Format, Matrix, Product};
//!
//! let a = Matrix::from_dense(&Tensor::from_slice(&[2.0, 0.0, 1.0, 3.0], &[2, 2])?, Format::Csr)?;
//! let x = Tensor::from_slice(&[1.0, 10.0], &[2])?;
//! assert_eq!(Product::spmv(&a, &x).run()?.to_vec::<f64>()?, [2.0, 31.0]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

/// Calls the function of this name in the device's backend. A call on Ascend has gone to the host by now.
macro_rules! dispatch {
    ($device:expr, $module:ident::$function:ident($($argument:expr),*)) => {
        match $device {
            ruda_core::Device::Cpu => $crate::cpu::$module::$function($($argument),*),
            #[cfg(feature = "cuda")]
            ruda_core::Device::Cuda(_) => $crate::cuda::$module::$function($($argument),*),
            other => Err(other.not_built()),
        }
    };
}

mod arithmetic;
mod call;
mod compressed;
mod construct;
mod convert;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod entries;
mod factor;
pub mod kernel;
mod krylov;
mod market;
mod matrix;
mod product;
mod steps;
mod support;
mod triangular;
mod tridiagonal;
mod vector;

pub use arithmetic::{sddmm, spgemm};
pub use construct::Assembly;
pub use convert::Format;
pub use factor::{Factors, ic0, ilu0};
pub use krylov::{Convergence, Krylov, Preconditioner};
pub use market::{FileError, parse_mtx, read_mtx, write_mtx};
pub use matrix::{Array, Matrix};
pub use product::Product;
pub use rublas::Transpose;
pub use support::{operations, support};
pub use triangular::Triangular;
pub use tridiagonal::gtsv;
pub use vector::Positions;

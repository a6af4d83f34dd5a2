//! Fourier transforms of any length, on tensors of any layout, on any device. The results are those of `scipy.fft`.
//!
//! It is `ruda::rufft`, with the feature `fft`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_core::c64;
//! # use ruda_tensor::Tensor;
//! use rufft::{Function, Transform};
//!
//! let x = Tensor::from_slice(&[1.0f32, 3.0], &[2])?;
//! let spectrum = Transform::line(Function::Rfft, None, -1).run(&x, None)?;
//! assert_eq!(spectrum.to_vec::<c64>()?, [c64::new(4.0, 0.0), c64::new(-2.0, 0.0)]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

#[cfg(feature = "ascend")]
mod ascend;
mod cache;
mod chirp;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod frequencies;
pub mod kernel;
mod pass;
mod real;
mod recipe;
mod roots;
mod steps;
mod support;
mod transform;

pub use frequencies::{fftfreq, fftshift, ifftshift, next_fast_len, rfftfreq};
pub use support::{operations, support};
pub use transform::{Function, Norm, Transform};

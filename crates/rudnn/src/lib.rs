//! Attention, convolution, pooling, layers and experts, forward and backward, on tensors of any layout, on any device.
//!
//! The results are those of `torch.nn.functional`.
//!
//! It is `ruda::rudnn`, with the feature `dnn`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_tensor::Tensor;
//! use rudnn::{Attention, Convolution};
//!
//! let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[1, 1, 4])?;
//! let weight = Tensor::from_slice(&[1.0f32, 1.0], &[1, 1, 2])?;
//! assert_eq!(Convolution::new(1).stride([2]).run(&x, &weight, None, None)?.to_vec::<f32>()?, [3.0, 7.0]);
//! assert_eq!(Attention::default().is_causal(true).run([&x, &x, &x], None, None)?.shape(), [1, 1, 4]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

/// Calls the function of this name in the device's backend.
macro_rules! dispatch {
    ($device:expr, $module:ident::$function:ident($($argument:expr),*)) => {
        match $device {
            ruda_core::Device::Cpu => $crate::cpu::$module::$function($($argument),*),
            #[cfg(feature = "cuda")]
            ruda_core::Device::Cuda(_) => $crate::cuda::$module::$function($($argument),*),
            #[cfg(feature = "ascend")]
            ruda_core::Device::Ascend(_) => $crate::ascend::$module::$function($($argument),*),
            other => Err(other.not_built()),
        }
    };
}

/// The names of a function and of its backward pass, in one, two and three dimensions.
macro_rules! by_rank {
    ($stem:literal) => {
        [
            [concat!($stem, "1d"), concat!($stem, "1d_backward")],
            [concat!($stem, "2d"), concat!($stem, "2d_backward")],
            [concat!($stem, "3d"), concat!($stem, "3d_backward")],
        ]
    };
}

mod activations;
#[cfg(feature = "ascend")]
mod ascend;
mod attention;
mod call;
mod channel_norm;
mod conv;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dropout;
mod embedding;
mod experts;
mod images;
pub mod kernel;
mod loss;
mod norm;
mod pointwise;
mod resample;
mod rope;
mod routing;
mod rows;
mod softmax;
mod support;

pub use activations::{Nonlinearity, swiglu, swiglu_backward};
pub use attention::{Alignment, Attention, AttentionGradients, PagedCache};
pub use call::Gradients;
pub use channel_norm::{BatchNorm, GroupNorm};
pub use conv::Convolution;
#[doc(hidden)]
pub use conv::Packing;
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use experts::{ExpertGradients, Experts};
pub use loss::{CrossEntropy, LossReduction};
pub use norm::RowNorm;
pub use resample::{Interpolation, InterpolationMode, Pool};
pub use rope::Rope;
pub use routing::{Router, Scoring};
pub use rublas::Activation;
pub use softmax::{log_softmax, log_softmax_backward, softmax, softmax_backward};
pub use support::{operations, support};

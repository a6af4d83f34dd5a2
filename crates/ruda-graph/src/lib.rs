//! Runs a whole network in one call, on any device.
//!
//! It is `ruda::graph`, with the feature `graph`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```no_run
//! # use ruda_core::{DType, Device};
//! # use ruda_graph::onnx::Loader;
//! # use ruda_tensor::Tensor;
//! let model = Loader::new(Device::Cpu).load("resnet50.onnx")?;
//! let results = model.run(&[("pixels", Tensor::zeros(&[1, 3, 224, 224], DType::F32, Device::Cpu)?)])?;
//! assert_eq!(results[0].shape(), [1, 1000]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

mod compose;
mod compute;
mod constant;
mod graph;
mod infer;
mod network;
pub mod onnx;
mod op;
mod plan;
mod rewrite;

pub use network::Timing;
#[doc(hidden)]
pub use {
    constant::Constant,
    graph::{Graph, Spec, Value},
    network::{Network, Options, Output},
    op::Op,
    rewrite::Rewrite,
};

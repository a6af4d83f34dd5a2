//! The CUDA backend.

mod catalogue;
pub(crate) mod concatenate;
pub(crate) mod elementwise;
pub(crate) mod expression;
mod instance;
pub(crate) mod lookup;
pub(crate) mod nonzero;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod search;
pub(crate) mod segment;
pub(crate) mod sort;
pub(crate) mod tally;
pub(crate) mod top;

pub use catalogue::common_kernels;
use ruda_core::Result;
use ruda_cuda::Stream;
use ruda_tensor::Tensor;

/// The current stream, with its next work announced as reading and writing these tensors.
fn stream_for<'a>(
    inputs: impl IntoIterator<Item = &'a Tensor>,
    target: &Tensor,
    scratch: Option<&Tensor>,
) -> Result<Stream> {
    ruda_tensor::Stream::prepared(inputs, &[target, scratch.unwrap_or(target)])?.cuda()
}

/// The same for work that writes no tensor.
fn stream_reading(input: &Tensor) -> Result<Stream> {
    let stream = ruda_tensor::Stream::current(input.device())?;
    input.read_on(&stream)?;
    stream.cuda()
}

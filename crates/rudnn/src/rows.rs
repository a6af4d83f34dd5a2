//! Functions of whole rows, which a kernel keeps near it from pass to pass.

use ruda_core::Result;
use ruda_tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowFunction {
    Softmax,
    LogSoftmax,
    /// A row with nothing above minus infinity gives zeros.
    SoftmaxOrZeros,
    /// For these two, `x` is the function's result.
    SoftmaxGradient,
    LogSoftmaxGradient,
    Norm {
        centers: bool,
    },
    NormGradient {
        centers: bool,
    },
}

/// The tensors are contiguous floats, their last axis is the row, and what is written overlaps nothing.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(crate) function: RowFunction,
    pub(crate) x: &'a Tensor,
    /// Like `x`.
    pub(crate) gradient: Option<&'a Tensor>,
    pub(crate) weight: Option<&'a Tensor>,
    pub(crate) bias: Option<&'a Tensor>,
    pub(crate) eps: f64,
    pub(crate) out: Option<&'a Tensor>,
    /// In the dtype that `x` widens to. A softmax leaves each row's greatest element, and then the logarithm of each
    /// one's sum. A norm's gradient leaves the terms of its weight's.
    pub(crate) extra: Option<&'a Tensor>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(function: RowFunction, x: &'a Tensor, out: impl Into<Option<&'a Tensor>>) -> Self {
        Self { function, x, gradient: None, weight: None, bias: None, eps: 0.0, out: out.into(), extra: None }
    }

    /// The rows, and the length of each.
    pub(crate) fn sizes(&self) -> [usize; 2] {
        let len = self.x.shape()[self.x.rank() - 1];
        [self.x.size() / len, len]
    }

    pub(crate) fn run(&self) -> Result<()> {
        if self.x.size() == 0 { Ok(()) } else { dispatch!(self.x.device(), rows::run(self)) }
    }
}

//! Functions of whole rows, which a kernel keeps near it from pass to pass.

use rublas::arrays::widened;
use ruda_core::{Backend, DType, Result};
use ruda_tensor::Tensor;

use crate::call::check_shape;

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
    /// They are instead contiguous tensors with one axis moved to the end, where [`Rows::can_lie_across`] allows.
    pub(crate) is_across: bool,
    /// Like `x`.
    pub(crate) gradient: Option<&'a Tensor>,
    pub(crate) weight: Option<&'a Tensor>,
    pub(crate) bias: Option<&'a Tensor>,
    /// The rows take turns with so many sets of weights and biases, and so many neighbours share each one.
    pub(crate) sets: usize,
    pub(crate) spread: usize,
    pub(crate) eps: f64,
    pub(crate) out: Option<&'a Tensor>,
    /// In the dtype that `x` widens to. A softmax leaves each row's greatest element, and then the logarithm of each
    /// one's sum. A norm's gradient leaves the terms of its weight's.
    pub(crate) extra: Option<&'a Tensor>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(function: RowFunction, x: &'a Tensor, out: impl Into<Option<&'a Tensor>>) -> Self {
        let (gradient, weight, bias, extra) = (None, None, None, None);
        Self {
            function,
            x,
            is_across: false,
            gradient,
            weight,
            bias,
            sets: 1,
            spread: 1,
            eps: 0.0,
            out: out.into(),
            extra,
        }
    }

    /// Whether a backend has a kernel that reads a function's rows where they lie, side by side.
    pub(crate) fn can_lie_across(function: RowFunction, backend: Backend) -> bool {
        let is_forward = matches!(function, RowFunction::Softmax | RowFunction::LogSoftmax);
        backend == Backend::Cuda || (backend == Backend::Cpu && is_forward)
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

/// A weight and a bias of this shape, as the kernels take them for rows of `dtype`.
pub(crate) fn parameters(given: [Option<&Tensor>; 2], shape: &[usize], dtype: DType) -> Result<[Option<Tensor>; 2]> {
    let flat = |name, given: &Tensor| {
        check_shape(name, given, shape)?;
        given
            .astype(if given.dtype() == dtype { dtype } else { widened(dtype) })?
            .contiguous()?
            .reshaped(&[given.size()])
    };
    Ok([
        given[0].map(|weight| flat("weight", weight)).transpose()?,
        given[1].map(|bias| flat("bias", bias)).transpose()?,
    ])
}

//! The elementwise functions that `ruprim` lacks, on the same engine.

use rublas::arrays::widened;
use ruda_core::{DType, Result, Shape, broadcast_shapes};
use ruda_tensor::{Operand, Tensor, Traversal};

use crate::call::{delivered, float_dtype, target};

/// A gradient's operands are that of the result, and then the function's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pointwise {
    Relu,
    Gelu,
    GeluTanh,
    Silu,
    ReluGradient,
    GeluGradient,
    GeluTanhGradient,
    SiluGradient,
    /// `silu(gate) * up`.
    Swiglu,
    /// Of the gate.
    SwigluGradient,
    /// `exp(x - shift) * factor`.
    ScaledExp,
    /// `(x - center) * factor`.
    Standardize,
}

impl Pointwise {
    /// In the dtype that the arrays promote to.
    #[inline]
    pub(crate) fn of(self, operands: &[Operand], out: Option<&Tensor>) -> Result<Tensor> {
        self.into(float_dtype(operands.iter().filter_map(|operand| operand.tensor()))?, operands, out)
    }

    /// There are as many operands as it takes, and the first is an array.
    #[inline]
    pub(crate) fn into(self, dtype: DType, operands: &[Operand], out: Option<&Tensor>) -> Result<Tensor> {
        let arrays = || operands.iter().filter_map(|operand| operand.tensor());
        let shape = arrays().try_fold(Shape::new(), |shape, array| broadcast_shapes(&shape, array.shape()))?;
        let device = arrays().next().expect("the first operand is an array").device();
        let others = arrays().filter(|array| out.is_none_or(|out| !array.is_same_view(out)));
        let result =
            target((&shape, dtype), others, out, |_| true, || Tensor::empty_like(operands, &shape, dtype, device))?;
        if result.size() > 0 {
            dispatch!(device, pointwise::run(self, widened(dtype), &Traversal::new(&result, operands)))?;
        }
        delivered(result, out)
    }
}

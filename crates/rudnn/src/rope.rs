//! Rotary position embedding.

use rublas::arrays::widened;
use ruda_core::{Dims, Index, Result, ensure, error};
use ruda_tensor::Tensor;
use ruprim::{Apply, Function, negative};

use crate::call::{call, delivered, float_dtype, wide};

/// Turns pairs of elements of the last axis, each by an angle of its own.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rope<'a> {
    cos: &'a Tensor,
    sin: &'a Tensor,
    interleaved: bool,
}

impl<'a> Rope<'a> {
    /// The tables have a column for each pair, and any elements beyond the pairs stay as they are. Or they are as wide
    /// as the input, with a column for each element. Their other axes broadcast to the input's.
    pub fn new(cos: &'a Tensor, sin: &'a Tensor) -> Self {
        Self { cos, sin, interleaved: false }
    }

    ruda_core::setters! {
        /// A pair is two neighbours, and not an element of each half.
        interleaved(interleaved: bool);
    }

    /// The result has the dtype of `x`.
    pub fn run(&self, x: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        call("rope", [("x", x), ("cos", self.cos), ("sin", self.sin)], [], out, |operands, [], out| {
            delivered(self.turn(operands, false)?, out)
        })
    }

    /// The gradient of `x`.
    pub fn backward(&self, grad_output: &Tensor) -> Result<Tensor> {
        let required = [("grad_output", grad_output), ("cos", self.cos), ("sin", self.sin)];
        call("rope_backward", required, [], None, |operands, [], _| self.turn(operands, true))
    }

    fn turn(&self, [x, cos, sin]: [&Tensor; 3], is_backward: bool) -> Result<Tensor> {
        let shapes = [x, cos, sin].map(|operand| Dims(operand.shape()));
        let misfit =
            || error!(Value, "x is {}, cos is {} and sin is {}; they do not fit", shapes[0], shapes[1], shapes[2]);
        let (&len, &width) =
            x.shape().last().zip(cos.shape().last()).filter(|_| cos.shape() == sin.shape()).ok_or_else(misfit)?;
        let (pairs, last, dtype) = (if width == len { len / 2 } else { width }, x.rank() - 1, float_dtype([x])?);
        ensure!(2 * pairs <= len && (width < len || len.is_multiple_of(2)), Value, "{}", misfit());
        cos.broadcast_to(&[&x.shape()[..last], &[width]].concat()).map_err(|_| misfit())?;
        let half = |of: &Tensor, which: usize| {
            let (start, stop, step) =
                if self.interleaved { (which, 2 * pairs, 2) } else { (which * pairs, (which + 1) * pairs, 1) };
            of.index(&[Index::Ellipsis, Index::Slice { start: Some(start as isize), stop: Some(stop as isize), step }])
        };
        let angles = |table: &Tensor, which| if width == len { half(table, which) } else { Ok(table.clone()) };
        let result = Tensor::empty_like(&[x.into()], x.shape(), dtype, x.device())?;
        for own in 0..2 {
            let sine = angles(sin, if is_backward { 1 - own } else { own })?.astype(widened(float_dtype([x, sin])?))?;
            let sine = if (own == 0) != is_backward { negative(&sine)? } else { sine };
            let crossed = wide(Function::Multiply, &[(&half(x, 1 - own)?).into(), (&sine).into()])?;
            Apply::new(
                Function::MultiplyAdd,
                &[(&angles(cos, own)?).into(), (&half(x, own)?).into(), (&crossed).into()],
            )
            .out(&half(&result, own)?)
            .run()?;
        }
        result.narrow(last, 2 * pairs..len).assign(&x.narrow(last, 2 * pairs..len)).map(|()| result)
    }
}

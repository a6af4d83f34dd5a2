//! Activations.

use ruda_core::{Result, broadcast_shapes};
use ruda_tensor::Tensor;

use crate::{
    Activation,
    call::{call, check_shape, summed_like},
    pointwise::Pointwise,
};

/// A function of each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nonlinearity {
    /// `max(x, 0)`, keeping NaN.
    Relu,
    /// `x` times the normal distribution function of `x`.
    Gelu,
    /// Its approximation by a tanh.
    GeluTanh,
    /// `x / (1 + exp(-x))`.
    Silu,
}

impl From<Activation> for Nonlinearity {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Relu => Self::Relu,
            Activation::Gelu => Self::Gelu,
            _ => Self::Silu,
        }
    }
}

impl Nonlinearity {
    /// Forward and backward.
    #[inline]
    pub(crate) fn passes(self) -> [(&'static str, Pointwise); 2] {
        match self {
            Self::Relu => [("relu", Pointwise::Relu), ("relu_backward", Pointwise::ReluGradient)],
            Self::Gelu => [("gelu", Pointwise::Gelu), ("gelu_backward", Pointwise::GeluGradient)],
            Self::GeluTanh => [("gelu", Pointwise::GeluTanh), ("gelu_backward", Pointwise::GeluTanhGradient)],
            Self::Silu => [("silu", Pointwise::Silu), ("silu_backward", Pointwise::SiluGradient)],
        }
    }

    /// `out` may be the input.
    pub fn run(self, input: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        let (name, function) = self.passes()[0];
        call(name, [("input", input)], [], out, |[x], [], out| function.of(&[x.into()], out))
    }

    /// The input's gradient.
    pub fn backward(self, grad_output: &Tensor, input: &Tensor) -> Result<Tensor> {
        let (name, function) = self.passes()[1];
        call(name, [("grad_output", grad_output), ("input", input)], [], None, |[gradient, x], [], _| {
            check_shape("grad_output", gradient, x.shape())?;
            summed_like(&function.of(&[gradient.into(), x.into()], None)?, x)
        })
    }
}

/// `silu(gate) * up`.
pub fn swiglu(gate: &Tensor, up: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
    call("swiglu", [("gate", gate), ("up", up)], [], out, |[gate, up], [], out| {
        Pointwise::Swiglu.of(&[gate.into(), up.into()], out)
    })
}

/// The gradients of `gate` and `up`.
pub fn swiglu_backward(grad_output: &Tensor, gate: &Tensor, up: &Tensor) -> Result<(Tensor, Tensor)> {
    call(
        "swiglu_backward",
        [("grad_output", grad_output), ("gate", gate), ("up", up)],
        [],
        None,
        |[gradient, gate, up], [], _| {
            check_shape("grad_output", gradient, &broadcast_shapes(gate.shape(), up.shape())?)?;
            let of_gate = Pointwise::SwigluGradient.of(&[gradient.into(), gate.into(), up.into()], None)?;
            let of_up = Pointwise::Swiglu.of(&[gate.into(), gradient.into()], None)?;
            Ok((summed_like(&of_gate, gate)?, summed_like(&of_up, up)?))
        },
    )
}

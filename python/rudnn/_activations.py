"""Softmaxes and activations, as in `torch.nn.functional`."""

from typing import Literal

from ruda._naming import named
from ruda._native import rudnn as _native
from ruda._types import Array, DTypeLike


def softmax(x: Array, dim: int = -1, *, dtype: DTypeLike | None = None, out: Array | None = None) -> Array:
    """`exp(x) / sum(exp(x))` along an axis. `dtype` is the result's."""
    return _native.softmax("softmax", x, dim, dtype, None, out)


def softmax_backward(grad_output: Array, x: Array | None, dim: int = -1, *, output: Array | None = None) -> Array:
    """The gradient of `x`, which is not read if the forward pass's `output` is given."""
    return _softmax_backward("softmax", grad_output, x, dim, output)


def log_softmax(x: Array, dim: int = -1, *, dtype: DTypeLike | None = None, out: Array | None = None) -> Array:
    """The softmax's logarithm, with no overflow or underflow on the way."""
    return _native.softmax("log_softmax", x, dim, dtype, None, out)


def log_softmax_backward(grad_output: Array, x: Array | None, dim: int = -1, *, output: Array | None = None) -> Array:
    """The gradient of `x`, which is not read if the forward pass's `output` is given."""
    return _softmax_backward("log_softmax", grad_output, x, dim, output)


def _softmax_backward(forward: str, grad_output: Array, x: Array | None, dim: int, output: Array | None) -> Array:
    if output is None:
        with named(f"{forward}_backward"):
            output = _native.softmax(forward, x, dim, None, None, None)
    return _native.softmax(f"{forward}_backward", output, dim, None, grad_output, None)


def relu(input: Array, inplace: bool = False, *, out: Array | None = None) -> Array:
    """`max(input, 0)`, keeping NaN."""
    return _native.activation("relu", input, None, None, input if inplace else out)


def relu_backward(grad_output: Array, input: Array) -> Array:
    """The input's gradient. The result will do for the input."""
    return _native.activation("relu_backward", input, None, grad_output, None)


def gelu(input: Array, approximate: Literal["none", "tanh"] = "none", *, out: Array | None = None) -> Array:
    """The input times its normal distribution function."""
    return _native.activation("gelu", input, approximate, None, out)


def gelu_backward(grad_output: Array, input: Array, approximate: Literal["none", "tanh"] = "none") -> Array:
    """The input's gradient."""
    return _native.activation("gelu_backward", input, approximate, grad_output, None)


def silu(input: Array, inplace: bool = False, *, out: Array | None = None) -> Array:
    """`input / (1 + exp(-input))`."""
    return _native.activation("silu", input, None, None, input if inplace else out)


def silu_backward(grad_output: Array, input: Array) -> Array:
    """The input's gradient."""
    return _native.activation("silu_backward", input, None, grad_output, None)


def swiglu(gate: Array, up: Array, *, out: Array | None = None) -> Array:
    """`silu(gate) * up`, in one pass."""
    return _native.swiglu("swiglu", gate, up, None, out)


def swiglu_backward(grad_output: Array, gate: Array, up: Array) -> tuple[Array, Array]:
    """The gradients of `gate` and `up`."""
    return tuple(_native.swiglu("swiglu_backward", gate, up, grad_output, None))

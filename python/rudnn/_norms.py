"""Norms, as in `torch.nn.functional`. A result has its input's dtype, and an absent operand's gradient is None."""

from typing import TypeAlias

from ruda._native import rudnn as _native
from ruda._types import Array
from rudnn._ranked import Sizes

Gradients: TypeAlias = tuple[Array, Array | None, Array | None]


def layer_norm(
    input: Array,
    normalized_shape: Sizes,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, over the last axes, which have that shape."""
    return _native.row_norm("layer_norm", (input, weight, bias), normalized_shape, eps, None, out)


def layer_norm_backward(
    grad_output: Array,
    input: Array,
    normalized_shape: Sizes,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Gradients:
    """The gradients of the input, the weight and the bias."""
    return tuple(
        _native.row_norm("layer_norm_backward", (input, weight, bias), normalized_shape, eps, grad_output, None)
    )


def rms_norm(
    input: Array,
    normalized_shape: Sizes,
    weight: Array | None = None,
    eps: float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """`input / sqrt(mean(input ** 2) + eps) * weight`. By default `eps` is float32's epsilon, or float64's."""
    return _native.row_norm("rms_norm", (input, weight, None), normalized_shape, eps, None, out)


def rms_norm_backward(
    grad_output: Array, input: Array, normalized_shape: Sizes, weight: Array | None = None, eps: float | None = None
) -> tuple[Array, Array | None]:
    """The gradients of the input and the weight."""
    return tuple(
        _native.row_norm("rms_norm_backward", (input, weight, None), normalized_shape, eps, grad_output, None)[:2]
    )


def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """Normalises each channel of [N, C, ...]. Training uses the batch's statistics, and updates the running ones."""
    running, options = (running_mean, running_var), (training, momentum, eps)
    return _native.batch_norm("batch_norm", (input, weight, bias), running, options, None, out)


def batch_norm_backward(
    grad_output: Array,
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Gradients:
    """The gradients of the input, the weight and the bias. The running statistics stay as they are."""
    running, options = (running_mean, running_var), (training, momentum, eps)
    return tuple(_native.batch_norm("batch_norm_backward", (input, weight, bias), running, options, grad_output, None))


def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """Normalises each group of the channels of each sample of [N, C, ...]."""
    return _native.group_norm("group_norm", (input, weight, bias), num_groups, eps, None, out)


def group_norm_backward(
    grad_output: Array,
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Gradients:
    """The gradients of the input, the weight and the bias."""
    return tuple(_native.group_norm("group_norm_backward", (input, weight, bias), num_groups, eps, grad_output, None))

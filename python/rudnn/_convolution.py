"""Convolutions and their transposes."""

from typing import Literal, TypeAlias

from ruda._native import rudnn as _native
from ruda._types import Activation, Array
from rudnn._ranked import Sizes, ranked

Padding: TypeAlias = Sizes | Literal["same", "valid"]
Wanted: TypeAlias = tuple[bool, bool, bool]
Gradients: TypeAlias = tuple[Array | None, Array | None, Array | None]


def _conv(
    name: str,
    rank: int,
    /,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    activation: Activation | None = None,
    out: Array | None = None,
) -> Array:
    """`activation(convolution + bias)`, as in `torch.nn.functional`. The result is channels-last if the input is.

    Args:
        input: [N, C, ...] or [C, ...], with any strides.
        weight: [out channels, C / groups, ...].
    """
    return _native.convolution(
        name, rank, (input, weight, bias), (stride, padding, 0, dilation, groups, activation), None, out
    )


def _conv_backward(
    name: str,
    rank: int,
    /,
    grad_output: Array,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    activation: Activation | None = None,
    output_mask: Wanted = (True, True, True),
) -> Gradients:
    """The gradients of the input, the weight and the bias. One that is absent, or false in `output_mask`, is None."""
    options = (stride, padding, 0, dilation, groups, activation)
    return tuple(_native.convolution(name, rank, (input, weight, bias), options, (grad_output, output_mask), None))


def _transpose(
    name: str,
    rank: int,
    /,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    activation: Activation | None = None,
    out: Array | None = None,
) -> Array:
    """`activation(transposed convolution + bias)`, as in `torch.nn.functional`, in the input's layout.

    Args:
        input: [N, C, ...] or [C, ...], with any strides.
        weight: [C, out channels / groups, ...].
    """
    options = (stride, padding, output_padding, dilation, groups, activation)
    return _native.convolution(name, rank, (input, weight, bias), options, None, out)


def _transpose_backward(
    name: str,
    rank: int,
    /,
    grad_output: Array,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    activation: Activation | None = None,
    output_mask: Wanted = (True, True, True),
) -> Gradients:
    """The gradients of the input, the weight and the bias. One that is absent, or false in `output_mask`, is None."""
    options = (stride, padding, output_padding, dilation, groups, activation)
    return tuple(_native.convolution(name, rank, (input, weight, bias), options, (grad_output, output_mask), None))


conv1d, conv2d, conv3d = ranked("conv{}d", _conv)
conv1d_backward, conv2d_backward, conv3d_backward = ranked("conv{}d_backward", _conv_backward)
conv_transpose1d, conv_transpose2d, conv_transpose3d = ranked("conv_transpose{}d", _transpose)
conv_transpose1d_backward, conv_transpose2d_backward, conv_transpose3d_backward = ranked(
    "conv_transpose{}d_backward", _transpose_backward
)

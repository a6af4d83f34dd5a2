"""Pooling and interpolation, as in `torch.nn.functional`. A result is channels-last if its input is."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ruda._native import rudnn as _native
from ruda._types import Array
from rudnn._ranked import Sizes, ranked

# None keeps the input's length.
OutputSize: TypeAlias = int | Sequence[int | None] | None
Mode: TypeAlias = Literal["nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"]
Factors: TypeAlias = float | Sequence[float]


def _max(
    name: str,
    rank: int,
    /,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """The largest of each window, or its NaN. The indices are flat positions in a channel of the input."""
    return _native.pool(
        name, rank, input, (kernel_size, stride, padding, dilation, ceil_mode), None, return_indices, out
    )


def _max_backward(
    name: str,
    rank: int,
    /,
    grad_output: Array,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    indices: Array | None = None,
) -> Array:
    """The input's gradient. Without the forward pass's `indices`, they are found again."""
    return _native.pool(
        name, rank, input, (kernel_size, stride, padding, dilation, ceil_mode), (grad_output, indices), False, None
    )


def _avg(
    name: str,
    rank: int,
    /,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """The mean of each window."""
    options = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return _native.pool(name, rank, input, options, None, False, out)


def _avg_backward(
    name: str,
    rank: int,
    /,
    grad_output: Array,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The input's gradient."""
    options = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return _native.pool(name, rank, input, options, (grad_output, None), False, None)


def _adaptive_max(
    name: str,
    rank: int,
    /,
    input: Array,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """The largest of each of so many windows."""
    return _native.pool(name, rank, input, (output_size,), None, return_indices, out)


def _adaptive_max_backward(
    name: str, rank: int, /, grad_output: Array, input: Array, output_size: OutputSize, *, indices: Array | None = None
) -> Array:
    """The input's gradient. Without the forward pass's `indices`, they are found again."""
    return _native.pool(name, rank, input, (output_size,), (grad_output, indices), False, None)


def _adaptive_avg(name: str, rank: int, /, input: Array, output_size: OutputSize, *, out: Array | None = None) -> Array:
    """The mean of each of so many windows."""
    return _native.pool(name, rank, input, (output_size,), None, False, out)


def _adaptive_avg_backward(name: str, rank: int, /, grad_output: Array, input: Array, output_size: OutputSize) -> Array:
    """The input's gradient."""
    return _native.pool(name, rank, input, (output_size,), (grad_output, None), False, None)


def interpolate(
    input: Array,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Resizes the one to three spatial axes of [N, C, ...], to a size or by a factor."""
    return _native.interpolate(
        "interpolate", input, mode, (size, scale_factor, align_corners, recompute_scale_factor), None, out
    )


def interpolate_backward(
    grad_output: Array,
    input: Array,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Array:
    """The input's gradient."""
    options = (size, scale_factor, align_corners, recompute_scale_factor)
    return _native.interpolate("interpolate_backward", input, mode, options, grad_output, None)


max_pool1d, max_pool2d, max_pool3d = ranked("max_pool{}d", _max)
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = ranked("max_pool{}d_backward", _max_backward)
avg_pool1d, avg_pool2d, avg_pool3d = ranked("avg_pool{}d", _avg)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = ranked("avg_pool{}d_backward", _avg_backward)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = ranked("adaptive_max_pool{}d", _adaptive_max)
adaptive_max_pool1d_backward, adaptive_max_pool2d_backward, adaptive_max_pool3d_backward = ranked(
    "adaptive_max_pool{}d_backward", _adaptive_max_backward
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = ranked("adaptive_avg_pool{}d", _adaptive_avg)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = ranked(
    "adaptive_avg_pool{}d_backward", _adaptive_avg_backward
)

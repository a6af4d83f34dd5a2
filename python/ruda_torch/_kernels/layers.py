"""Convolution, pooling, resampling and softmaxes. The layers that torch would take apart are in `_fused.py`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import rudnn
from ruda_torch._kernels.table import KERNELS, Tensor, along, kernel, of_floats, require

Sizes = Sequence[int]


def per_axis(sizes: int | Sizes) -> Any:
    """One number stands for all the axes, and none for the default."""
    return sizes if isinstance(sizes, int) or len(sizes) > 1 else sizes[0] if sizes else None


def _convolution(
    suffix: str, x: Tensor, weight: Tensor, options: Sequence[Any]
) -> tuple[Callable[..., Any], list[Any]]:
    stride, padding, dilation, is_transposed, output_padding, groups = options
    require(x.dtype is weight.dtype and x.is_floating_point() and 3 <= weight.dim() <= 5)
    rest = [per_axis(output_padding), groups, per_axis(dilation)] if is_transposed else [per_axis(dilation), groups]
    return getattr(rudnn, f"conv{'_transpose' * is_transposed}{weight.dim() - 2}d{suffix}"), [
        per_axis(stride),
        per_axis(padding),
        *rest,
    ]


@kernel("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    function, rest = _convolution("", x, weight, options)
    return function(x, weight, bias, *rest)


@kernel("convolution_backward")
def convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, bias_sizes: Sizes | None, *options: Any) -> Any:
    (function, rest), wanted = _convolution("_backward", x, weight, options[:-1]), options[-1]
    return function(
        gradient, x, weight, weight.new_empty(gradient.shape[1]) if wanted[2] else None, *rest, output_mask=wanted
    )


@kernel("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *options: Any) -> Any:
    """Only training saves the batch's statistics, and that is left to torch's decomposition."""
    require(x.is_floating_point() and not options[0])
    return rudnn.batch_norm(x, mean, variance, weight, bias, *options), x.new_empty(0), x.new_empty(0)


@kernel("native_group_norm")
def group_norm(x: Tensor, *rest: Any) -> Any:
    """In torch 2.14 the generic kernel fails on channels that come last."""
    generic = torch._C.DispatchKey.CompositeExplicitAutograd
    return torch.ops.aten.native_group_norm.default._op_dk(generic, x.contiguous(), *rest)


def _window(function: Callable[..., Any], sized: int, **options: Any) -> Callable[..., Any]:
    return lambda x, *rest: function(x, *map(per_axis, rest[:sized]), *rest[sized:], **options)


def _pools(rank: int) -> dict[str, Callable[..., Any]]:
    def of(name: str) -> Any:
        return getattr(rudnn, name.format(rank))

    return {
        f"max_pool{rank}d_with_indices": _window(of("max_pool{}d"), 4, return_indices=True),
        f"max_pool{rank}d_with_indices_backward": lambda gradient, x, *rest: of("max_pool{}d_backward")(
            gradient, x, *map(per_axis, rest[:4]), rest[4], indices=rest[5]
        ),
        f"avg_pool{rank}d": _window(of("avg_pool{}d"), 3),
        f"avg_pool{rank}d_backward": lambda gradient, x, *rest: of("avg_pool{}d_backward")(
            gradient, x, *map(per_axis, rest[:3]), *rest[3:]
        ),
        f"_adaptive_avg_pool{rank}d": of("adaptive_avg_pool{}d"),
        f"_adaptive_avg_pool{rank}d_backward": lambda gradient, x: of("adaptive_avg_pool{}d_backward")(
            gradient, x, gradient.shape[-rank:]
        ),
        f"adaptive_max_pool{rank}d": lambda x, size: of("adaptive_max_pool{}d")(x, size, True),
        f"adaptive_max_pool{rank}d_backward": lambda gradient, x, indices: of("adaptive_max_pool{}d_backward")(
            gradient, x, gradient.shape[-rank:], indices=indices
        ),
    }


def _resampling(name: str, mode: Any) -> dict[str, Callable[..., Any]]:
    def options(shape: Sizes, size: Sizes, rest: Sequence[Any]) -> dict[str, Any]:
        corners, scales = (None, rest) if mode.startswith("nearest") else (rest[0], rest[1:])
        if not any(scales) or corners:
            return {"size": size, "mode": mode, "align_corners": corners}
        require(
            len(scales) == len(size)
            and [int(length * (scale or 0)) for length, scale in zip(shape[2:], scales, strict=True)] == list(size)
        )
        return {"scale_factor": scales, "mode": mode, "align_corners": corners}

    def forward(x: Tensor, size: Sizes, *rest: Any) -> Tensor:
        require(x.is_floating_point())
        return rudnn.interpolate(x, **options(x.shape, size, rest))

    def backward(gradient: Tensor, size: Sizes, shape: Sizes, *rest: Any) -> Tensor:
        return rudnn.interpolate_backward(gradient, gradient.new_empty(()).expand(shape), **options(shape, size, rest))

    return {name: forward, f"{name}_backward": backward}


def _softmax(name: str) -> dict[str, Callable[..., Any]]:
    def forward(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
        require(x.is_floating_point())
        return along(
            lambda x, axis: getattr(rudnn, name)(x, axis, dtype=torch.float32 if half_to_float else None), x, dim
        )

    def backward(gradient: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
        return getattr(rudnn, f"{name}_backward")(gradient, None, dim, output=output).to(input_dtype)

    return {f"_{name}": forward, f"_{name}_backward_data": backward}


KERNELS |= {name: of_floats(pool) for name, pool in (_pools(2) | _pools(3)).items()}
KERNELS |= _softmax("softmax") | _softmax("log_softmax")
for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    KERNELS |= _resampling(f"upsample_{linear}{rank}d", linear) | _resampling(f"upsample_nearest{rank}d", "nearest")
    KERNELS |= _resampling(f"_upsample_nearest_exact{rank}d", "nearest-exact")
KERNELS |= _resampling("upsample_bicubic2d", "bicubic")

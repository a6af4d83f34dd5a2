"""Reductions, scans and sorts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import ruprim
from ruda._native.torch_device import view
from ruda_torch._kernels.elementwise import INEXACT, cast, promoted
from ruda_torch._kernels.table import KERNELS, Tensor, along, axis_of, kernel, require

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dim: Dims) -> Any:
    """An empty list stands for all."""
    if x.dim():
        return dim if dim != [] else None
    for one in [dim] if isinstance(dim, int) else dim or ():
        axis_of(x, one)
    return None


def _summed(x: Tensor, dtype: Any) -> Any:
    return dtype or (x.dtype if x.dtype in INEXACT else torch.int64)


def _accumulating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim=None, keepdim=False, dtype=None: function(x, _axes(x, dim), _summed(x, dtype), None, keepdim)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim=None, keepdim=False: function(x, _axes(x, dim), keepdims=keepdim)


def _truth(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        found = function(x, () if dim == [] else _axes(x, dim), keepdims=keepdim)
        return found.to(torch.uint8) if x.dtype is torch.uint8 else found

    return call


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
        require(x.dtype in INEXACT)
        return function(x, _axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)

    return call


def _with_positions(values: Callable[..., Tensor], positions: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda x, dim, keepdim=False: (_plain(values)(x, dim, keepdim), _plain(positions)(x, dim, keepdim))


def _scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim, dtype=None: along(lambda x, axis: function(x, axis, _summed(x, dtype)), x, dim)


def positions_along(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis], device="ruda").view([-1] + [1] * (x.dim() - 1 - axis_of(x, axis)))


def _running(function: Callable[..., Tensor]) -> Callable[..., None]:
    def both(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        best = function(x, axis)
        return best, ruprim.cummax(ruprim.where((x == best) | x.isnan(), positions_along(x, axis), 0), axis)

    def helper(x: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
        for target, result in zip((values, indices), along(both, x, dim), strict=True):
            target.copy_(result)

    return helper


@kernel("sort.stable")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """To torch NaN is the largest, as it is to `topk`."""
    return along(
        lambda x, axis: tuple(ruprim.topk(x, x.shape[axis], axis)) if descending else _ascending(x, axis), x, dim
    )


def _ascending(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    order = ruprim.argsort(x, axis)
    return ruprim.take_along_axis(x, order, axis), order


@kernel("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return along(lambda x, axis: tuple(ruprim.topk(x, k, axis, largest)), x, dim)


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor, int], Tensor]) -> Any:
    def pick(x: Tensor, axis: int) -> tuple[Tensor, ...]:
        require(x.shape[axis])
        picked = (ruprim.take_along_axis(one, rank(x, axis), axis) for one in _ascending(x, axis))
        return tuple(one if keepdim else one.squeeze(axis) for one in picked)

    return along(pick, x, dim)


@kernel("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    require(0 < k <= (x.shape[dim] if x.dim() else 1))
    return _ranked(x, dim, keepdim, lambda x, _: torch.full([1] * x.dim(), k - 1, device="ruda"))


def _median(skips_nan: bool) -> Callable[..., Any]:
    def rank(x: Tensor, axis: int) -> Tensor:
        numbers = (~x.isnan()).sum(axis, keepdim=True)
        middle = (numbers - 1).clamp(min=0) // 2
        return middle if skips_nan else torch.where(numbers < x.shape[axis], numbers, middle)

    return lambda x, dim=None, keepdim=False: (
        _ranked(x.flatten(), 0, False, rank)[0] if dim is None else _ranked(x, dim, keepdim, rank)
    )


@kernel("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    edges: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Tensor = None
) -> Tensor:
    require(edges.dim() == 1 and side in (None, "right", "right" if right else "left"))
    edges, x = promoted(edges, x)
    return cast(
        ruprim.searchsorted(edges, x, side or ("right" if right else "left"), sorter),
        torch.int32 if out_int32 else torch.int64,
    )


@kernel("_unique2")
def unique(x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    values, inverse, counts = ruprim.unique(x, return_inverse=True, return_counts=True, equal_nan=False)
    return values, inverse.view(x.shape), counts


@kernel("bincount")
def bincount(x: Tensor, weights: Tensor = None, minlength: int = 0) -> Tensor:
    counts = ruprim.bincount(x, weights, minlength)
    return counts.float() if weights is not None and weights.dtype is torch.float32 else counts


def _log_cumulative_sum(x: Tensor, axis: int) -> Tensor:
    """Each round doubles the reach, which keeps every term accurate."""
    for power in range(math.ceil(math.log2(max(x.shape[axis], 1)))):
        (head, rest), earlier = (
            x.split([1 << power, x.shape[axis] - (1 << power)], axis),
            x.narrow(axis, 0, x.shape[axis] - (1 << power)),
        )
        x = torch.cat([head, ruprim.logaddexp(rest, earlier)], axis)
    return x.clone()


@kernel("linalg_vector_norm")
def vector_norm(x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    require(x.dtype in INEXACT and (dtype is None or torch.promote_types(x.dtype, dtype) is dtype))
    require(x.numel() or 0 <= order < math.inf)
    x = cast(x, dtype or x.dtype)
    sizes = ruprim.abs(cast(x, torch.promote_types(x.dtype, torch.float32)))
    if math.isinf(order):
        norm = _plain(ruprim.max if order > 0 else ruprim.min)(sizes, dim, keepdim)
    else:
        total = ruprim.sum(sizes**order if order else sizes != 0, _axes(x, dim), sizes.dtype, None, keepdim)
        norm = total ** (1 / order) if order else total
    return cast(norm, x.dtype.to_real())


def _mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    require((dtype or x.dtype) in INEXACT)
    return ruprim.mean(x, _axes(x, dim), dtype, None, keepdim)


TABLE: dict[str, Callable[..., Any]] = {
    "sum sum.dim_IntList": _accumulating(ruprim.sum),
    "prod prod.dim_int": _accumulating(ruprim.prod),
    "mean mean.dim": _mean,
    "max amax": _plain(ruprim.max),
    "min amin": _plain(ruprim.min),
    "argmax": _plain(ruprim.argmax),
    "argmin": _plain(ruprim.argmin),
    "count_nonzero.dim_IntList": _plain(ruprim.count_nonzero),
    "any any.dim any.dims": _truth(ruprim.any),
    "all all.dim all.dims": _truth(ruprim.all),
    "var.correction": _spread(ruprim.var),
    "std.correction": _spread(ruprim.std),
    "max.dim": _with_positions(ruprim.max, ruprim.argmax),
    "min.dim": _with_positions(ruprim.min, ruprim.argmin),
    "cumsum": _scan(ruprim.cumsum),
    "cumprod": _scan(ruprim.cumprod),
    "_cummax_helper": _running(ruprim.cummax),
    "_cummin_helper": _running(ruprim.cummin),
    "_logcumsumexp": lambda x, dim: along(_log_cumulative_sum, x, dim),
    "median median.dim": _median(skips_nan=False),
    "nanmedian nanmedian.dim": _median(skips_nan=True),
    "bucketize.Tensor": lambda x, edges, **options: searchsorted(edges, x, **options),
    "equal": lambda a, b: a.shape == b.shape and bool(view(ruprim.all(a == b)).item()),
}
for names, function in TABLE.items():
    KERNELS.update(dict.fromkeys(names.split(), function))

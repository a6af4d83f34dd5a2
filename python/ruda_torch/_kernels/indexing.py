"""Gathers, scatters and arrangements."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import ruda
import rudnn
import ruprim
from ruda._native.torch_device import adopt, view
from ruda_torch._kernels.elementwise import cast
from ruda_torch._kernels.memory import clone, empty
from ruda_torch._kernels.reductions import positions_along
from ruda_torch._kernels.table import KERNELS, Tensor, along, axis_of, check_fits, kernel, require

FOLDS: dict[str, Any] = dict.fromkeys(("sum", "add", "mean"), "sum")
FOLDS |= {"prod": "prod", "multiply": "prod", "amax": "max", "amin": "min"}
UNSIGNED = {torch.int64: torch.uint64, torch.int32: torch.uint32}


def _from_zero(index: Tensor) -> Tensor:
    """The libraries count a negative index from the end, where torch refuses it. Read as unsigned, it is too large."""
    require(index.dtype in UNSIGNED)
    return index.view(UNSIGNED[index.dtype])


def _key(indices: Sequence[Tensor]) -> tuple[Any, ...]:
    """torch's rules for index tensors are NumPy's, and they may be on the CPU."""
    return tuple(
        slice(None) if one is None else view(one.bool() if one.dtype is torch.uint8 else one) for one in indices
    )


@kernel("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    return adopt(view(x)[_key(indices)])


@kernel("_index_put_impl_")
def index_put(
    x: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    require(values.dtype is x.dtype and x.device.type == "ruda" and (values.device == x.device or not values.dim()))
    if not accumulate:
        view(x)[_key(indices)] = view(values)
        return x
    places = adopt(ruda.arange(x.numel(), device=view(x).device).reshape(x.shape)[_key(indices)])
    return x.copy_(_joined(x, places, values.to("ruda").expand(places.shape), "sum"))


def _joined(x: Tensor, places: Tensor, values: Tensor, reduction: str, include_self: bool = True) -> Tensor:
    """`x` with the values joined to it at these places, which are counted in row-major order."""
    require(reduction in FOLDS and values.dtype is x.dtype)
    flat, places, values = x.reshape(-1), places.reshape(-1), values.reshape(-1)
    if reduction in ("sum", "add") and include_self:
        return ruprim.scatter_add(flat, places, values).view(x.shape)
    if include_self:
        places, values = torch.cat([positions_along(flat, 0), places]), torch.cat([flat, values])
    counts = ruprim.scatter_add(torch.zeros_like(flat, dtype=torch.int64), places, 1)
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    joined = cast(
        ruprim.segment_reduce(ruprim.take(values, ruprim.argsort(places)), offsets, FOLDS[reduction]), x.dtype
    )
    if reduction == "mean":
        joined = joined.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor").to(x.dtype)
    return torch.where(counts > 0, joined, flat).view(x.shape)


def _trimmed(x: Tensor, shape: Sequence[int], axis: int | None) -> Tensor:
    """The start of each axis but one."""
    require(x.dim() == len(shape) and all(at == axis or length <= x.shape[at] for at, length in enumerate(shape)))
    sizes = [x.shape[at] if at == axis else length for at, length in enumerate(shape)]
    return x if sizes == list(x.shape) else x.as_strided(sizes, x.stride())


def _with_an_axis(*tensors: Any) -> list[Any]:
    return [x.view(1) if isinstance(x, torch.Tensor) and not x.dim() else x for x in tensors]


@kernel("gather")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if not index.numel():
        return empty(index.shape, x.dtype)
    source, at = _with_an_axis(x, index)
    return ruprim.take_along_axis(_trimmed(source, at.shape, axis_of(x, dim)), _from_zero(at), dim).view(index.shape)


@kernel("scatter_.src", "scatter_.value")
def scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    if index.numel():
        target, at, values = _with_an_axis(x, index, source)
        if isinstance(values, torch.Tensor):
            require(values.dtype is x.dtype)
            values = _trimmed(values, at.shape, None)
        check_fits(values, x.dtype)
        ruprim.put_along_axis(_trimmed(target, at.shape, axis_of(x, dim)), _from_zero(at), values, dim)
    return x


@kernel("scatter_reduce.two", "scatter.reduce", "scatter.value_reduce")
def scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str, include_self: bool = True) -> Tensor:
    if not index.numel():
        return clone(x)
    everywhere = torch.arange(x.numel(), device="ruda").view(x.shape)
    values = source if isinstance(source, torch.Tensor) else x.new_full(index.shape, source)
    at, values = _with_an_axis(index, values)
    return _joined(x, gather(everywhere, dim, index), _trimmed(values, at.shape, None), reduce, include_self)


@kernel("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    require(source.dtype is x.dtype and index.dim() <= 1)
    target, at, values = _with_an_axis(x, index, source if alpha == 1 else source * alpha)
    require(values.shape == (*target.shape[: axis_of(x, dim)], len(at), *target.shape[axis_of(x, dim) + 1 :]))
    return ruprim.scatter_add(target, _from_zero(at), values, dim).view(x.shape)


@kernel("index_copy_")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    (target, at, values), axis = _with_an_axis(x, index, source), axis_of(x, dim)
    require(source.dtype is x.dtype and at.dtype is torch.int64 and at.dim() == 1)
    require(values.shape == (*target.shape[:axis], len(at), *target.shape[axis + 1 :]))
    view(target)[(*[slice(None)] * axis, view(_from_zero(at)))] = view(values)
    return x


@kernel("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Tensor:
    at = index.view([-1] + [1] * (source.dim() - 1 - axis_of(x, dim))).expand(source.shape or [1])
    return scatter_reduce(x, dim, at, source, reduce, include_self)


@kernel("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.dim() <= 1)
    return along(lambda x, axis: ruprim.take(x, _from_zero(*_with_an_axis(index)), axis), x, dim)


@kernel("index_fill_.int_Tensor")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """torch's decomposition needs the value in the dtype of `x`."""
    require(not value.dim() and (x.is_complex() or not value.is_complex()))
    return x.index_fill_(dim, index, value.to(x.dtype).item())


@kernel("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype is torch.bool)
    x, mask = torch.broadcast_tensors(x, mask)
    return index(x, [mask]).flatten()


@kernel("put_")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = x.flatten().clone()
    return x.copy_(index_put(flat, [index.flatten()], source.reshape(index.numel()), accumulate).view(x.shape))


@kernel("masked_scatter_")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype is torch.bool and (count := int(mask.expand(x.shape).sum())) <= source.numel())
    return index_put(x, [mask.expand(x.shape)], source.flatten()[:count] if x.dim() or count else source.new_empty(0))


@kernel("nonzero")
def nonzero(x: Tensor) -> Tensor:
    return ruprim.stack(ruprim.nonzero(x), 1) if x.dim() else empty((int(x.bool()), 0), torch.int64)


@kernel("cat")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """A tensor of shape (0,) goes with any."""
    dtype = functools.reduce(torch.promote_types, {x.dtype for x in tensors})
    kept = [cast(x, dtype) for x in tensors if x.shape != (0,)]
    return ruprim.concatenate(kept, dim) if kept else empty((0,), dtype)


@kernel("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return ruprim.flip(x, dims) if x.dim() and dims else clone(x)


@kernel("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    require(len(shifts) == max(len(dims), 1))
    return ruprim.roll(x, shifts, dims or None)


@kernel("repeat")
def repeat(x: Tensor, repeats: Sequence[int]) -> Tensor:
    require(len(repeats) >= x.dim())
    return ruprim.tile(x, repeats)


def _padding(mode: Any) -> Callable[..., Tensor]:
    def pad(x: Tensor, widths: Sequence[int], value: float | None = None) -> Tensor:
        pairs = [(0, 0)] * (x.dim() - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
        require(
            mode != "reflect"
            or all(max(pair) < length for pair, length in zip(pairs, x.shape, strict=True) if max(pair))
        )
        check_fits(value or 0, x.dtype)
        options = {"constant_values": value or 0} if mode == "constant" else {}
        padded = ruprim.pad(x, [(max(before, 0), max(after, 0)) for before, after in pairs] or 0, mode, **options)
        if min(widths, default=0) >= 0:
            return padded
        cuts = [
            slice(max(-before, 0), length - max(-after, 0))
            for (before, after), length in zip(pairs, padded.shape, strict=True)
        ]
        require(all(cut.start <= cut.stop for cut in cuts))
        return padded[tuple(cuts)].clone(memory_format=torch.contiguous_format)

    return pad


def _triangle(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(x: Tensor, diagonal: int = 0) -> Tensor:
        require(x.dim() > 1)
        return function(x, diagonal)

    return call


def _embedding_backward(
    gradient: Tensor, ids: Tensor, count: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    shaped = gradient.new_empty(()).expand(count, gradient.shape[-1])
    return rudnn.embedding_backward(
        gradient, ids, shaped, None if padding_idx < 0 else padding_idx, scale_grad_by_freq=scale_grad_by_freq
    )


def _repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Tensor:
    result = ruprim.repeat(torch.arange(math.prod(repeats.shape), device="ruda", dtype=repeats.dtype), repeats)
    require(output_size in (None, len(result)))
    return result


KERNELS |= {
    "scatter.src": lambda x, *rest: scatter(clone(x), *rest),
    "scatter.value": lambda x, *rest: scatter(clone(x), *rest),
    "scatter_add": lambda x, dim, index, source: scatter_reduce(x, dim, index, source, "sum"),
    "take": ruprim.take,
    "index_copy": lambda x, *rest: index_copy(clone(x), *rest),
    "index_fill.int_Tensor": lambda x, *rest: index_fill(clone(x), *rest),
    "embedding": lambda weight, ids, *_: (
        rudnn.embedding(ids, weight) if weight.is_floating_point() else ruprim.take(weight, _from_zero(ids), 0)
    ),
    "embedding_dense_backward": _embedding_backward,
    "repeat_interleave.Tensor": _repeat_interleave,
    "tril": _triangle(ruprim.tril),
    "triu": _triangle(ruprim.triu),
    "constant_pad_nd": _padding("constant"),
    **{
        f"{name}_pad{rank}d": _padding(mode)
        for name, mode in (("reflection", "reflect"), ("replication", "edge"))
        for rank in (1, 2, 3)
    },
}

"""Gathers, scatters and arrangements."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ruda_torch._compile.rules.table import Rules
from ruda_torch._compile.values import Builder, Value, require

RULES = rule = Rules()


def checked(indices: Value, length: int) -> Value:
    """Only torch's subscripts count from the end."""
    return indices.op("InRange", length)


@rule("embedding")
def embedding(b: Builder, table: Value, indices: Value, *_: Any) -> Value:
    return b.add("Take", 0, table, checked(indices, table.shape[0]))


@rule("embedding_dense_backward")
def embedding_gradient(
    b: Builder, gradient: Value, indices: Value, count: int, padding: int, by_frequency: bool
) -> Value:
    require(not by_frequency)
    flat, width = indices.reshape([indices.size]), gradient.shape[-1]
    rows = gradient.reshape([indices.size, width]).wide()
    if padding >= 0:
        rows = b.where(b.test("equal", flat.dtype, flat.along(0, 2), padding), rows.dtype, 0, rows)
    return b.add("Scatter", "sum", b.full([count, width], 0, rows.dtype), flat, rows).to(b.dtype)


@rule("index_select")
def index_select(b: Builder, x: Value, dim: int, indices: Value) -> Value:
    return b.add("Take", x.axis(dim), x, checked(indices.reshape([indices.size]), x.shape[dim]))


@rule("gather")
def gather(b: Builder, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    require(indices.rank == x.rank)
    for axis in set(range(x.rank)) - {x.axis(dim)}:
        x = x.narrow(axis, 0, indices.shape[axis])
    return b.add("TakeAlong", x.axis(dim), x, checked(indices, x.shape[dim]))


@rule("scatter.value scatter.src")
def scatter(b: Builder, x: Value, dim: int, indices: Value, source: Any) -> Value:
    require(
        indices.rank == x.rank and all(x.shape[at] == indices.shape[at] for at in range(x.rank) if at != x.axis(dim))
    )
    values = source if isinstance(source, Value) else b.full(indices.shape, source, x.dtype)
    require(values.shape == indices.shape)
    return b.add("PutAlong", x.axis(dim), x, checked(indices, x.shape[dim]), values)


@rule("index.Tensor _unsafe_index.Tensor")
def index(b: Builder, x: Value, subscripts: Sequence[Value | None]) -> Value:
    given = {axis: own for axis, own in enumerate(subscripts) if own is not None}
    first, end = min(given), max(given) + 1
    require(end - first == len(given) and all(own.dtype in (torch.int32, torch.int64) for own in given.values()))
    if len(given) == 1:
        return b.add("Take", first, x, given[first])
    flat = b.full((), 0, torch.int64)
    for axis, own in given.items():
        flat = flat * x.shape[axis] + b.add("Take", 0, b.add("Arange", x.shape[axis]), own)
    return b.add("Take", first, x.reshape([*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]]), flat)


@rule("cat")
def concatenate(b: Builder, parts: Sequence[Value], dim: int = 0) -> Value:
    parts = [part for part in parts if part.shape != (0,)] or parts
    return b.add("Concatenate", parts[0].axis(dim), *(part.to(b.dtype) for part in parts))


@rule("slice_scatter")
def slice_scatter(
    b: Builder, x: Value, source: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    require(step == 1)
    first = range(x.shape[dim])[start:end].start
    after = first + source.shape[dim]
    return concatenate(b, [x.narrow(dim, 0, first), source, x.narrow(dim, after, x.shape[dim] - after)], dim)


@rule("select_scatter")
def select_scatter(b: Builder, x: Value, source: Value, dim: int, position: int) -> Value:
    return slice_scatter(b, x, source.reshape(x.narrow(dim, 0, 1).shape), dim, range(x.shape[dim])[position])


@rule("constant_pad_nd")
def pad(b: Builder, x: Value, widths: Sequence[int], value: complex = 0) -> Value:
    for axis, before, after in zip(range(x.rank)[::-1], widths[::2], widths[1::2], strict=False):
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        ends = [
            [b.full([*x.shape[:axis], own, *x.shape[axis + 1 :]], value, x.dtype)] if own > 0 else []
            for own in (before, after)
        ]
        x = b.add("Concatenate", axis, *ends[0], x, *ends[1])
    return x


@rule("flip")
def flip(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    for axis in dims if x.size > 1 else ():
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@rule("repeat")
def repeat(b: Builder, x: Value, counts: Sequence[int]) -> Value:
    pairs = list(zip(counts, [1] * (len(counts) - x.rank) + list(x.shape), strict=True))
    spaced = x.reshape([own for _, length in pairs for own in (1, length)])
    return spaced.broadcast([own for pair in pairs for own in pair]).reshape([math.prod(pair) for pair in pairs])

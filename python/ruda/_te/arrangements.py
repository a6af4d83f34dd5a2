"""The DSL's functions that move or join elements by a rule that is fixed at compile time."""

import builtins
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ruda._te.chip import check
from ruda._te.graph import Tensor, require
from ruda._te.patterns import axis_of

# From an index of the result to one of the source. Where that is beyond the source, the result is padding.
Source = Callable[[Sequence[Any]], list[Any]]


def _rearranged(x: Tensor, shape: Sequence[int], source: Source, padding: float = 0) -> Tensor:
    return Tensor("rearranged", tuple(shape), x.dtype, (x,), {"source": source, "padding": padding})


def _box(x: Tensor, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> Tensor:
    return _rearranged(
        x, shape, lambda index: [at * step + start for at, step, start in zip(index, steps, starts, strict=True)]
    )


def split(x: Tensor, split_dim: int, size_splits: Sequence[int]) -> tuple[list[list[int]], list[Tensor]]:
    check("split", x)
    axis, rank = axis_of(split_dim, x), len(x.shape)
    is_whole = sum(size_splits) == x.shape[axis] and all(length >= 0 for length in size_splits)
    require(is_whole, f"{list(size_splits)} is not a cut of axis {axis} of {x}")
    shapes = [[*x.shape[:axis], length, *x.shape[axis + 1 :]] for length in size_splits]
    starts = [[sum(size_splits[:part]) * (at == axis) for at in range(rank)] for part in range(len(shapes))]
    return shapes, [_box(x, start, shape, [1] * rank) for start, shape in zip(starts, shapes, strict=True)]


def slice(x: Tensor, begin: Sequence[int], end: Sequence[int], stride: Sequence[int] | None = None) -> Tensor:
    check("slice", x)
    steps = stride or [1] * len(x.shape)
    require(len(begin) == len(end) == len(steps) == len(x.shape), f"slice needs bounds for each axis of {x}")
    ranges = [
        range(length)[builtins.slice(*bounds)] for length, *bounds in zip(x.shape, begin, end, steps, strict=True)
    ]
    return _box(x, [one.start for one in ranges], [len(one) for one in ranges], steps)


def transdata(x: Tensor, dst_shape: Sequence[int], axes_map: Mapping[Any, Any], pad_value: float = 0) -> Tensor:
    """`axes_map` takes each axis to one of the result or to several, or takes several to one."""
    check("transdata", x)
    pairs = [[[side] if isinstance(side, int) else list(side) for side in pair] for pair in axes_map.items()]
    named = [sorted(axis for pair in pairs for axis in pair[side]) for side in (0, 1)]
    is_complete = named == [list(range(len(x.shape))), list(range(len(dst_shape)))]
    require(is_complete, f"{axes_map} does not map each axis of {x} and of {list(dst_shape)} once")

    def source(index: Sequence[Any]) -> list[Any]:
        found = {}
        for own, theirs in pairs:
            flat = sum(
                index[axis] * math.prod(dst_shape[later] for later in theirs[at + 1 :])
                for at, axis in enumerate(theirs)
            )
            for axis in own[:0:-1]:
                flat, found[axis] = flat // x.shape[axis], flat % x.shape[axis]
            found[own[0]] = flat
        return [found[axis] for axis in range(len(x.shape))]

    return _rearranged(x, dst_shape, source, pad_value)


def _members(name: str, rows: Tensor, ids: Sequence[int], count: int) -> list[list[int]]:
    """The rows that go to each place. Those with a negative id go nowhere."""
    require(isinstance(ids, (list, tuple)), f"{name} takes its ids as a list, not {ids!r}")
    require(rows.shape[:1] == (len(ids),), f"{name} needs an id for each row of {rows}, and has {len(ids)}")
    require(all(one < count for one in ids), f"{name} has the id {max(ids, default=0)}, and {count} places")
    members: list[list[int]] = [[] for _ in range(count)]
    for row, place in enumerate(ids):
        if place >= 0:
            members[place].append(row)
    return members


def _segment(fold: str) -> Callable[..., Tensor]:
    name = f"unsorted_segment_{fold}"

    def function(x: Tensor, segment_ids: Sequence[int], num_segments: int, init_value: float = 0) -> Tensor:
        check(name, x)
        attributes = {"members": _members(name, x, segment_ids, num_segments), "empty": init_value}
        attributes["fold"] = {"sum": "add", "prod": "mul"}.get(fold, fold)
        return Tensor("segment", (num_segments, *x.shape[1:]), x.dtype, (x,), attributes)

    return function


def _inplace(fold: str) -> Callable[..., Tensor]:
    name = f"inplace_{fold}"

    def function(a: Tensor, inplace_ids: Sequence[int], b: Tensor) -> Tensor:
        check(name, a, b)
        require(a.shape and a.shape[1:] == b.shape[1:], f"the rows of {a} and {b} differ")
        members = _members(name, b, inplace_ids, a.shape[0])
        require(sum(map(len, members)) == len(inplace_ids), f"{name} has a negative id")
        return Tensor("segment", a.shape, a.dtype, (b, a), {"members": members, "fold": fold})

    return function


unsorted_segment_sum, unsorted_segment_mean, unsorted_segment_prod = map(_segment, ("sum", "mean", "prod"))
unsorted_segment_min, unsorted_segment_max = map(_segment, ("min", "max"))
inplace_add, inplace_sub, inplace_update = map(_inplace, ("add", "sub", "update"))

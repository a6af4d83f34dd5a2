"""The helpers with which CANN's operators rework their shapes: `shape_util`, and `topi.cce.util` before it."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ruda._op.mistakes import require

Shape = Sequence[int]


def shape_to_list(shape: Shape) -> list[int]:
    return [int(length) for length in shape]


def scalar2tensor_one(shape: Shape) -> Shape:
    return shape or [1]


def squeeze_shape(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1] or [1]


def wrap_axes_to_positive(axes: int | Sequence[int], rank: int) -> list[int]:
    listed = [axes] if isinstance(axes, int) else list(axes)
    require(
        all(-rank <= axis < rank for axis in listed), f"the axes must be from {-rank} to {rank - 1}, and are {axes}"
    )
    return [axis % rank for axis in listed]


def axis_check(shape_len: int, axis: int | Sequence[int]) -> int | list[int]:
    axes = sorted(set(wrap_axes_to_positive(axis, shape_len)))
    return axes[0] if isinstance(axis, int) else axes


def refine_axis(axis: int | Sequence[int] | None, shape: Shape) -> list[int]:
    return list(range(len(shape))) if axis is None else sorted(set(wrap_axes_to_positive(axis, len(shape))))


def axis_transform_5d(axis: int, data_format: str) -> int:
    return "NCHW".index(data_format[axis]) if data_format in ("NCHW", "NHWC") else axis


def shape_refine(shape: Shape, reduce_axis: int | Sequence[int] | None = None, keep_dims: bool = True) -> Any:
    """Drops the axes of length one, and renumbers those that are reduced."""
    if reduce_axis is None:
        return squeeze_shape(shape)
    reduced = refine_axis(reduce_axis, shape)
    kept = [axis for axis, length in enumerate(shape) if length != 1 or axis in reduced]
    return [shape[axis] for axis in kept] or [1], [kept.index(axis) for axis in reduced]


def _runs(kinds: Sequence[Hashable]) -> list[list[int]]:
    """The neighbouring positions that are of one kind. Those of none are left out."""
    present = [position for position, kind in enumerate(kinds) if kind is not None]
    return [list(run) for _, run in itertools.groupby(present, kinds.__getitem__)]


def refine_shape_axes(shape: Shape, axes: int | Sequence[int]) -> tuple[list[int], list[int]]:
    """Joins neighbours that are all reduced, or all kept."""
    reduced = refine_axis(axes, shape)
    runs = _runs([axis in reduced if length != 1 or axis in reduced else None for axis, length in enumerate(shape)])
    return [math.prod(shape[axis] for axis in run) for run in runs] or [1], [
        at for at, run in enumerate(runs) if run[0] in reduced
    ]


simplify_axis_shape = refine_shape_axes


def unify_broadcast_shapes(shapes: Sequence[Shape], op_name: str = "") -> tuple[list[int], ...]:
    """Each shape with the rank of the longest, and then their common one."""
    padded = [[1] * (max(map(len, shapes)) - len(shape)) + shape_to_list(shape) for shape in shapes]
    columns = [set(lengths) - {1} or {1} for lengths in zip(*padded, strict=True)]
    require(all(len(column) == 1 for column in columns), f"the shapes {padded} do not broadcast together")
    return *padded, [column.pop() for column in columns]


def broadcast_shapes(
    shape1: Shape, shape2: Shape, op_name: str = "", param_name_input1: str = "", param_name_input2: str = ""
) -> tuple[list[int], ...]:
    return unify_broadcast_shapes([shape1, shape2])


produce_shapes = broadcast_shapes


def refine_shapes_for_broadcast(shape1: Shape, shape2: Shape) -> tuple[list[int], ...]:
    """Joins neighbours that broadcast alike."""
    *shapes, _ = broadcast_shapes(shape1, shape2)
    runs = _runs([(a == 1, b == 1) if (a, b) != (1, 1) else None for a, b in zip(*shapes, strict=True)])
    return tuple([math.prod(shape[axis] for axis in run) for run in runs] or [1] for shape in shapes)


def classify(ins: Sequence[Mapping[str, Any]], mode: str, extra_params: object = None) -> list[list[dict[str, Any]]]:
    """Shapes are always known here, so there is one case."""
    require(
        all(length >= 0 for one in ins for length in one["shape"]),
        "every length must be known; there are no dynamic shapes",
    )
    return [[dict(one) for one in ins]]


def variable_shape(inputs: Sequence[Mapping[str, Any]], op_mode: str = "elewise", **_: object) -> list[list[int]]:
    rank = max(len(one["shape"]) for one in inputs) if op_mode in ("elewise", "broadcast") else 0
    return [[1] * (max(rank, 1) - len(one["shape"])) + shape_to_list(one["shape"]) for one in inputs]

"""Products of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ruda._naming import named
from ruda._native import rutensor as _native
from ruda._types import Array, DTypeLike, Precision
from rutensor._arguments import Modes, Optimize, expression, search


def einsum(
    subscripts: Any,
    *operands: Any,
    out: Array | None = None,
    optimize: Optimize = True,
    memory_limit: int | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision | None = None,
) -> Array:
    """`numpy.einsum`, in either of its forms. Any character beyond ASCII is a label too.

    Args:
        optimize: True finds the optimal order for a few operands, and a greedy one for more. It may also be False, for
            left to right; "greedy" or "optimal"; or a path from `einsum_path`.
        memory_limit: The most elements that an intermediate may have.
        dtype: What the operands are cast to.
    """
    subscripts, arrays = expression(subscripts, operands)
    return _native.einsum(subscripts, arrays, (*search(optimize, memory_limit), dtype, precision), out)


class PathInfo(str):
    """A table of an order's steps, with its totals as attributes."""

    __module__ = "rutensor"

    # Two for each product that is summed, and one for any other product or sum.
    flops: float
    # The same, for one loop over every label.
    naive_flops: float
    # In elements.
    largest_intermediate: float


def einsum_path(
    subscripts: Any, *operands: Any, optimize: Optimize = True, memory_limit: int | None = None
) -> tuple[list[Any], PathInfo]:
    """The order that `einsum` takes, as `numpy.einsum_path` gives it, and what it costs. Only the shapes are read."""
    subscripts, arrays = expression(subscripts, operands)
    with named("einsum_path"):
        shapes = [tuple(x.shape) if hasattr(x, "shape") else np.shape(x) for x in arrays]
    steps, table, totals = _native.einsum_path(subscripts, shapes, *search(optimize, memory_limit))
    info = PathInfo(table)
    info.flops, info.naive_flops, info.largest_intermediate = totals
    return ["einsum_path", *map(tuple, steps)], info


def contract(
    a: Array,
    modes_a: Modes,
    b: Array,
    modes_b: Modes,
    modes_out: Modes,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    c: Array | None = None,
    out: Array | None = None,
    precision: Precision | None = None,
) -> Array:
    """`alpha * a * b + beta * c`, where the product is summed over the modes that the result lacks.

    `c` broadcasts to the result. `beta` is 1 if it is given, and if `beta` is 0, it is not read.
    """
    operands = (a, b) if c is None else (a, b, c)
    return _native.contract(operands, (modes_a, modes_b, modes_out), (alpha, beta), (None, None, None, precision), out)


def tensordot(a: Array, b: Array, axes: int | Sequence[int | Sequence[int]] = 2, *, out: Array | None = None) -> Array:
    """`numpy.tensordot`: the sum over so many last axes of `a` and first of `b`, or over two lists of axes."""
    if isinstance(axes, int | np.integer):
        if axes < 0:
            raise ValueError(f"tensordot: axes cannot be {axes}")
        axes = (range(-axes, 0), range(axes))
    if not hasattr(axes, "__len__") or getattr(axes, "ndim", 1) == 0 or len(axes) != 2:
        raise ValueError("tensordot: axes must be a number, or the axes of a and those of b")
    return _native.tensordot((a, b), axes, out)

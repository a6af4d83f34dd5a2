"""Permutations, elementwise functions and reductions, each in one pass."""

from collections.abc import Sequence
from typing import Any, Literal

from ruda._native import rutensor as _native
from ruda._types import Array, DTypeLike
from rutensor._arguments import Modes


def permute(
    x: Array, axes: Sequence[int], *, alpha: complex = 1, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """A contiguous `alpha * x.transpose(axes)`, cast to `dtype`."""
    return _native.permute(x, axes, alpha, dtype, out)


def _each(name: str, given: Any, count: int) -> Sequence[Any]:
    values = given if isinstance(given, list | tuple) else [given] * count
    if len(values) != count:
        raise ValueError(f"elementwise: {name} must be one value or {count}, not {len(values)}")
    return values


def elementwise(
    *operands_and_modes: Any,
    op: str | Sequence[str] = "add",
    alpha: complex | Sequence[complex] = 1,
    unary: str | Sequence[str | None] | None = None,
    out: Array | None = None,
) -> Array:
    """`elementwise(a, modes_a, b, modes_b, [c, modes_c,] modes_out)` is `op(op(A, B), C)`; A is `alpha * unary(a)`.

    An operand is repeated along the modes that it lacks. Each option is one value for all, or a sequence.

    Args:
        op: "add", "subtract", "multiply", "divide", "minimum" or "maximum", for each operand after the first.
        alpha: Each operand's scale.
        unary: For each operand, None or the name of one of ruprim's functions, such as "sqrt" or "conj".
    """
    if len(operands_and_modes) not in (3, 5, 7):
        raise TypeError(
            "elementwise: it takes one to three operands, each followed by its modes, and then the result's"
        )
    *pairs, modes_out = operands_and_modes
    count = len(pairs) // 2
    terms = list(zip(pairs[1::2], _each("alpha", alpha, count), _each("unary", unary, count), strict=True))
    return _native.elementwise(pairs[::2], terms, modes_out, _each("op", op, count - 1), out)


def reduce(
    x: Array,
    modes: Modes,
    modes_out: Modes,
    *,
    op: Literal["sum", "prod", "mean", "min", "max"] = "sum",
    alpha: complex = 1,
    unary: str | None = None,
    beta: complex | None = None,
    c: Array | None = None,
    modes_c: Modes | None = None,
    unary_c: str | None = None,
    out: Array | None = None,
) -> Array:
    """`alpha * op(unary(x)) + beta * unary_c(c)`, where `op` runs over the modes that the result lacks.

    `c` has the result's modes by default. `beta` is 1 if it is given, and if `beta` is 0, it is not read.
    """
    if c is None and beta:
        raise ValueError("reduce: beta is given without c")
    terms = [(modes, alpha, unary), (modes_out if modes_c is None else modes_c, 1 if beta is None else beta, unary_c)]
    return _native.reduce([x] if c is None else [x, c], terms, modes_out, op, out)

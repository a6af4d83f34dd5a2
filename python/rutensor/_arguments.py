"""NumPy's two ways to write an einsum, and its ways to choose an order."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

Modes: TypeAlias = str | Sequence[int | str | EllipsisType]
# A bool; "auto", "greedy" or "optimal", alone or paired with a memory limit; or a path.
Optimize: TypeAlias = bool | str | Sequence[Any]


def expression(first: Any, rest: tuple[Any, ...]) -> tuple[Any, Sequence[Any]]:
    """The subscripts and the operands."""
    if isinstance(first, str):
        return first, rest
    arguments = (first, *rest)
    output = arguments[-1] if len(arguments) % 2 else None
    return (arguments[1::2], output), arguments[:-1:2]


def search(optimize: Optimize, memory_limit: int | None) -> tuple[Any, int | None]:
    if isinstance(optimize, bool | str):
        return optimize, memory_limit
    match optimize:
        case ["einsum_path", *steps]:
            return steps, memory_limit
        case [str(name), int(limit) | float(limit)]:
            return name, int(limit)
    return optimize, memory_limit

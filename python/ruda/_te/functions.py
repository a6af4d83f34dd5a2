"""Every function of the DSL that builds a graph, by name."""

from collections.abc import Callable
from typing import Any

from ruda._te import arrangements, chip, patterns, vector, windows
from ruda._te.graph import ChipError


def _absent(name: str) -> Callable[..., Any]:
    def function(*operands: object, **options: object) -> None:
        raise ChipError(f"{name} takes no dtype on the {chip.NAME}")

    return function


FUNCTIONS: dict[str, Callable[..., Any]] = {name: _absent(name) for name, dtypes in chip.DTYPES.items() if not dtypes}
FUNCTIONS |= {
    name: getattr(module, name)
    for module in (vector, patterns, arrangements, windows)
    for name in chip.DTYPES
    if hasattr(module, name)
}

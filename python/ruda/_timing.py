"""The steps of a network's run."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Timing(NamedTuple):
    """One step. `name` is that of a node which it runs, and `operation` says what has been fused into it."""

    name: str
    operation: str
    shape: tuple[int, ...]
    seconds: float
    through_host: bool


Timing.__module__ = "ruda.onnx"


def timings(rows: Iterable[Any]) -> list[Timing]:
    return [Timing(name, operation, tuple(shape), *rest) for name, operation, shape, *rest in rows]

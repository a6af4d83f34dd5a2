"""What the DSL's calls build: a graph of the chip's own instructions."""

import math
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1
SIZES = {"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "float16": 2, "int32": 4, "uint32": 4, "float32": 4}


# The CPU and CUDA take any dtype and shape, and have exact division and roots.
is_limited = ContextVar("is_limited", default=True)


class ChipError(RuntimeError):
    """The Ascend 310, or its compiler, could not do this."""


@dataclass(frozen=True, eq=False)
class Tensor:
    op: str
    shape: tuple[int, ...]
    dtype: str
    inputs: tuple["Tensor", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        limit(self.dtype in SIZES, f"there is no {self.dtype} on the Ascend 310")
        limit(1 <= len(self.shape) <= MAX_RANK, f"shape {self.shape} must have 1 to {MAX_RANK} axes")
        limit(0 not in self.shape, f"shape {self.shape} is empty")
        limit(self.size <= MAX_ELEMENTS, f"shape {self.shape} has more than {MAX_ELEMENTS} elements")

    def __repr__(self) -> str:
        return f"{self.op}({self.dtype}{list(self.shape)})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * SIZES[self.dtype]


@dataclass(frozen=True, eq=False)
class Variable:
    """A number that is given at launch, after the pointers."""

    name: str
    dtype: str = "int32"


def require(condition: object, message: str) -> None:
    if not condition:
        raise ChipError(message)


def limit(condition: object, message: str) -> None:
    """What only the chip needs."""
    require(condition or not is_limited.get(), message)


def placeholder(shape: Sequence[int], dtype: str = "float32", name: str = "placeholder") -> Tensor:
    return Tensor("placeholder", tuple(map(int, shape)), dtype, attributes={"name": name})


class Whole(int):
    """As TVM's constants and lengths do, it has a `value` and a `dtype`."""

    dtype = "int32"
    value = property(int)


class Real(float):
    dtype = "float32"
    value = property(float)


def const(value: float, dtype: str | None = None) -> Whole | Real:
    is_whole = "float" not in dtype if dtype else isinstance(value, int)
    number = Whole(value) if is_whole else Real(value)
    number.dtype = dtype or number.dtype
    return number


def ancestors(tensors: Iterable[Tensor]) -> list[Tensor]:
    """These and all that they are made from, each after its inputs."""
    found: dict[Tensor, None] = {}
    pending = [(tensor, False) for tensor in tensors]
    while pending:
        tensor, is_ready = pending.pop()
        if is_ready:
            found[tensor] = None
        elif tensor not in found:
            pending += [(tensor, True), *((source, False) for source in tensor.inputs)]
    return list(found)

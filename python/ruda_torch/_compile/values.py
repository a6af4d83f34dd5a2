"""What a rule builds with."""

import json
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch

from ruda._native.graph import Graph

HALVES = (torch.float16, torch.bfloat16)


def widened(dtype: Any) -> Any:
    return torch.float32 if dtype in HALVES else dtype


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def require(condition: object) -> None:
    """Otherwise the node is left to torch."""
    if not condition:
        raise NotImplementedError


class Builder:
    """A graph, and what torch knows of the node that is being added to it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.name = graph, ""
        self.dtype: Any = None
        self.wanted: Collection[int] = ()

    def add_all(self, op: str, options: Any, *operands: "Value | None") -> list["Value"]:
        text = json.dumps({op: options}, allow_nan=False)
        results = self.graph.add(text, [None if x is None else x.number for x in operands], self.name)
        return [Value(self, number) for number in results]

    def add(self, op: str, options: Any, *operands: "Value | None") -> "Value":
        return self.add_all(op, options, *operands)[0]

    def full(self, shape: Sequence[int], value: complex, dtype: Any) -> "Value":
        return Value(self, self.graph.scalar(value, dtype_name(dtype))).broadcast(shape)

    def operand(self, x: Any, dtype: Any) -> "Value":
        """As in torch, a number or a lone element is not rounded to a half type before it is used."""
        if isinstance(x, Value):
            return x.to(widened(dtype) if x.dtype != dtype and not x.shape else dtype)
        is_exact = isinstance(x, (int, float)) and (
            not math.isfinite(x) or (abs(x) < 256 and math.frexp(x)[0] * 256 % 1 == 0 and abs(x) > 1e-4) or x == 0
        )
        return self.full((), x, dtype if is_exact else widened(dtype))

    def apply(self, function: str, dtype: Any, *operands: Any) -> "Value":
        """A function of ruprim's, whose operands and result are of this dtype."""
        return self.add("Apply", [function, dtype_name(dtype)], *(self.operand(x, dtype) for x in operands))

    def test(self, function: str, dtype: Any, *operands: Any) -> "Value":
        """The same, for one that gives bools."""
        given = (x.to(dtype) if isinstance(x, Value) else self.full((), x, dtype) for x in operands)
        return self.add("Apply", [function, "bool"], *given)

    def where(self, condition: "Value", dtype: Any, *choices: Any) -> "Value":
        given = (x.to(dtype) if isinstance(x, Value) else self.full((), x, dtype) for x in choices)
        return self.add("Apply", ["where", dtype_name(dtype)], condition, *given)


class Value:
    """Its arithmetic keeps its dtype."""

    def __init__(self, builder: Builder, number: int) -> None:
        shape, dtype = builder.graph.spec(number)
        self.builder, self.number, self.shape, self.dtype = builder, number, tuple(shape), getattr(torch, dtype)
        self.rank, self.size = len(shape), math.prod(shape)

    def op(self, op: str, options: Any) -> "Value":
        return self.builder.add(op, options, self)

    def map(self, function: str, *others: Any) -> "Value":
        return self.builder.apply(function, self.dtype, self, *others)

    def __add__(self, other: Any) -> "Value":
        return self.map("add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.map("subtract", other)

    def __mul__(self, other: Any) -> "Value":
        return self.map("multiply", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.map("divide", other)

    def to(self, dtype: Any) -> "Value":
        return self if dtype == self.dtype else self.op("Cast", dtype_name(dtype))

    def wide(self) -> "Value":
        return self.to(widened(self.dtype))

    def axis(self, axis: int) -> int:
        return axis % max(self.rank, 1)

    def reshape(self, shape: Sequence[int]) -> "Value":
        rest = -math.prod(shape)
        return self.op("Reshape", [self.size // max(rest, 1) if len_ < 0 else len_ for len_ in shape])

    def transpose(self, order: Sequence[int]) -> "Value":
        return self.op("Transpose", [self.axis(axis) for axis in order])

    def broadcast(self, shape: Sequence[int]) -> "Value":
        return self.op("Broadcast", list(shape))

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Value":
        return self.op("Slice", {"axis": self.axis(axis), "start": start, "len": length, "step": step})

    def along(self, axis: int, rank: int) -> "Value":
        """A vector, as it broadcasts along one axis of an array of this rank."""
        return self.reshape([self.size] + [1] * (rank - axis - 1))

    def without(self, axes: Collection[int]) -> "Value":
        return self.reshape([length for axis, length in enumerate(self.shape) if axis not in axes])

    def reduce(self, reduction: str, axes: Collection[int]) -> "Value":
        """The axes stay, with length one."""
        return self.op("Reduce", [reduction, list(axes)])

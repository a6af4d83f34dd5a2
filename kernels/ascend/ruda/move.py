"""Copies in a new arrangement, and casts."""

from __future__ import annotations

from typing import Any

from kernels.ascend.ruda.te import Value, dsl, operator, transposing


def truth(x: Value) -> Value:
    """1 where `x`, which float16 holds, is not zero, and 0 elsewhere."""
    return x.to("float16").through(dsl.vcmpsel, 0.0, "ne", 1.0, 0.0)


def numbers(operands: tuple[Value, ...], flags: list[bool], dtype: str) -> list[Value]:
    """The operands in one shape and dtype. `flags` marks the bools, where any byte but zero is true."""
    shape = [max(lengths) for lengths in zip(*(operand.shape for operand in operands))]
    return [(truth(x) if is_bool else x).to(dtype).broadcast(shape) for x, is_bool in zip(operands, flags)]


@operator
def cast(x: Value, *, flags: list[bool], to_bool: bool) -> Value:
    return truth(x) if flags[0] or to_bool else x


@operator
def broadcast(x: Value, *, shape: list[int]) -> Value:
    return x.broadcast(shape)


@operator
def concat(*parts: Value, axis: int) -> Value:
    return Value(dsl.concat([part.tensor for part in parts], axis))


def transpose(inputs: list[dict[str, Any]], outputs: list[dict[str, Any]], kernel_name: str, axes: list[int]) -> None:
    transposing(inputs[0], kernel_name, axes)

"""The steps of a reduction. TE may add one element after another, so each sum is short."""

from __future__ import annotations

from kernels.ascend.ruda import floats
from kernels.ascend.ruda.move import numbers
from kernels.ascend.ruda.te import PRECISE, Value, dsl, operator, reduce_sum


@operator
def fold(x: Value, *, function: str) -> Value:
    """Along the second axis."""
    if function == "sum":
        return x.to("float32").through(reduce_sum, 1)
    return x.through(dsl.reduce_min if function == "min" else dsl.reduce_max, 1, **PRECISE)


@operator
def squared_distance(*operands: Value, flags: list[bool]) -> Value:
    x, center = numbers(operands, flags, "float32")
    distance = x - center
    return distance * distance


@operator
def quotient(*operands: Value, flags: list[bool], root: bool) -> Value:
    result = floats.divide(*numbers(operands, flags, "float32"))
    return floats.sqrt(result) if root else result

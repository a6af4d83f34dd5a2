"""CANN's TE DSL under either of its names, and what turns a formula into an operator.

Every file here runs in CANN's interpreter, which may be as old as Python 3.7 and need not have Ruda.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

try:
    from tbe import dsl, tvm

    PRECISE: dict[str, object] = {"impl_mode": "high_precision"}
    reduce_sum = dsl.reduce_sum
    auto_schedule, build = dsl.auto_schedule, dsl.build
except ImportError:
    from te.lang import cce as dsl
    from topi import generic

    from te import tvm

    PRECISE = {"priority_flag": 1}
    reduce_sum = dsl.sum
    auto_schedule, build = generic.auto_schedule, dsl.cce_build_code

__all__ = [
    "PRECISE",
    "Value",
    "auto_schedule",
    "build",
    "dsl",
    "operator",
    "placeholder",
    "reduce_sum",
    "transposing",
    "tvm",
]


class Value:
    """A DSL tensor whose operators are single vector instructions."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.dtype: str = tensor.dtype
        self.shape = [int(length) for length in tensor.shape]

    def __add__(self, other: Value | float) -> Value:
        return self._with(other, dsl.vadd, dsl.vadds)

    def __sub__(self, other: Value | float) -> Value:
        return Value(dsl.vsub(self.tensor, other.tensor)) if isinstance(other, Value) else self + -other

    def __rsub__(self, other: float) -> Value:
        return -self + other

    def __mul__(self, other: Value | float) -> Value:
        return self._with(other, dsl.vmul, dsl.vmuls)

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return self.through(dsl.vabs)

    def at_most(self, other: Value | float) -> Value:
        return self._with(other, dsl.vmin, dsl.vmins)

    def at_least(self, other: Value | float) -> Value:
        return self._with(other, dsl.vmax, dsl.vmaxs)

    def clip(self, low: Value | float, high: Value | float) -> Value:
        return self.at_least(low).at_most(high)

    def to(self, dtype: str) -> Value:
        return self if dtype == self.dtype else self.through(dsl.cast_to, dtype)

    def broadcast(self, shape: Sequence[int]) -> Value:
        return self if list(shape) == self.shape else self.through(dsl.broadcast, list(shape))

    def through(self, function: Callable[..., Any], *arguments: object, **options: object) -> Value:
        """Any DSL function whose first operand this is."""
        operands = [argument.tensor if isinstance(argument, Value) else argument for argument in arguments]
        return Value(function(self.tensor, *operands, **options))

    def _with(self, other: Value | float, of_tensors: Callable[..., Any], with_number: Callable[..., Any]) -> Value:
        if isinstance(other, Value):
            return self.through(of_tensors, other)
        return self.through(with_number, tvm.const(other, self.dtype))


def placeholder(description: dict[str, Any], position: int = 0) -> Any:
    return tvm.placeholder(description["shape"], name=f"input_{position}", dtype=description["dtype"])


def operator(formula: Callable[..., Value | list[Value]]) -> Callable[..., None]:
    """Makes an entry point of a function from values and attributes to values. They are cast to the outputs' dtypes."""

    @functools.wraps(formula)
    def entry(inputs: list[dict[str, Any]], outputs: list[dict[str, Any]], kernel_name: str, **attributes: Any) -> None:
        operands = [placeholder(description, position) for position, description in enumerate(inputs)]
        values = formula(*map(Value, operands), **attributes)
        values = values if isinstance(values, list) else [values]
        # ACL checks no buffer against its kernel.
        sizes = [_size(value.shape) for value in values]
        if sizes != [_size(output["shape"]) for output in outputs]:
            raise ValueError(f"{formula.__name__} gives {sizes} elements, and its outputs are {outputs}")
        results = [value.to(output["dtype"]).tensor for value, output in zip(values, outputs)]
        with tvm.target.cce():
            schedule = auto_schedule(results)
        build(schedule, {"name": kernel_name, "tensor_list": operands + results})

    return entry


def transposing(description: dict[str, Any], kernel_name: str, axes: list[int]) -> None:
    """Only TE's newer scheduler has a template for this, and it needs a context and a classified shape."""
    from tbe.common.context import op_context

    with op_context.OpContext("static"):
        ranged = {**description, "range": [(length, length) for length in description["shape"]]}
        merged, order = dsl.classify([ranged], "transpose", {"axes": axes})[0]
        with dsl.compute():
            x = placeholder(merged)
            result = dsl.transpose(x, order)
        with tvm.target.cce():
            schedule = auto_schedule(result)
        build([schedule], {"name": kernel_name, "tensor_list": [[x, result]]})


def _size(shape: Sequence[int]) -> int:
    return functools.reduce(int.__mul__, shape, 1)

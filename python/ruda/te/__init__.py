"""Operators of your own, in Huawei's TE: one source for the CPU, CUDA and Ascend. Building needs the `te` extra."""

import os
from collections.abc import Callable, Sequence

from ruda._native.te import BuiltOperator
from ruda._op import values as _values
from ruda._op.mistakes import OperatorError
from ruda._op.operator import Operator, Spec, operator
from ruda._op.tensor import Boundary, Tensor, boundary, compute
from ruda._op.values import Value, clip, maximum, minimum, where
from ruda.te import dsl

__all__ = [
    "Boundary",
    "BuiltOperator",
    "Operator",
    "OperatorError",
    "Spec",
    "Tensor",
    "Value",
    "argmax",
    "argmin",
    "boundary",
    "ceil",
    "clip",
    "compute",
    "cos",
    "dsl",
    "erf",
    "exp",
    "floor",
    "load",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "operator",
    "prod",
    "rint",
    "sin",
    "sqrt",
    "sum",
    "tanh",
    "where",
]


def load(path: str | os.PathLike[str], entry_point: str) -> Callable[..., Operator]:
    """Reads an operator file that was written for CANN, which need not be installed.

    Call the result with the entry point's own arguments. That gives a kernel, which is called on arrays on any device.
    """
    from ruda._op.cann import loading

    return loading.load(path, entry_point)


def _function(name: str, summary: str) -> Callable[[Value | float], Value]:
    def function(x: Value | float) -> Value:
        return _values.function(name, x)

    function.__name__, function.__qualname__, function.__doc__ = name, name, f"{summary} of a value, in `compute`."
    return function


def _fold(name: str, kind: str, summary: str) -> Callable[[int | Sequence[int], Callable[..., Value | float]], Value]:
    def function(shape: int | Sequence[int], element: Callable[..., Value | float]) -> Value:
        return _values.folded(kind, shape, element)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary} of `element(*indices)` over a shape, in `compute`."
    return function


exp = _function("exp", "The exponential")
log = _function("log", "The natural logarithm")
sqrt = _function("sqrt", "The square root")
sin = _function("sin", "The sine")
cos = _function("cos", "The cosine")
tanh = _function("tanh", "The hyperbolic tangent")
erf = _function("erf", "The error function")
floor = _function("floor", "The floor")
ceil = _function("ceil", "The ceiling")
rint = _function("rint", "The nearest whole number, with ties to even,")

sum = _fold("sum", "add", "The sum, in 64 bits for integers,")
prod = _fold("prod", "mul", "The product, in 64 bits for integers,")
min = _fold("min", "min", "The least")
max = _fold("max", "max", "The greatest")
argmin = _fold("argmin", "argmin", "Along one axis, the first position of the least")
argmax = _fold("argmax", "argmax", "Along one axis, the first position of the greatest")

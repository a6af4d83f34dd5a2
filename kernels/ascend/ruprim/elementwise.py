"""Elementwise functions of operands that broadcast. `ascend/elementwise.rs` lists the same names."""

from __future__ import annotations

from typing import Any, Callable

from kernels.ascend.ruda import floats
from kernels.ascend.ruda.move import numbers, truth
from kernels.ascend.ruda.te import PRECISE, Value, dsl, operator

# A least-squares fit of erf(x) / x in x^2, up to where float16 has 1. Its relative error is under 7e-6.
ERF_LIMIT = 2.7
ERF = (
    *(1.12837138, -0.375974553, 0.112317725, -0.0261460975, 0.00470065164),
    *(-0.00062850955, 5.79288218e-05, -3.22868045e-06, 8.09519422e-08),
)
TANH_LIMIT = 4.6


def _widened(function: Callable[..., Value]) -> Callable[..., Value]:
    """Every float16 is a moderate float32, so these need no scaling."""
    return lambda *operands: function(*(operand.to("float32") for operand in operands))


def _tanh(x: Value) -> Value:
    """Lambert's continued fraction."""
    x = x.clip(-TANH_LIMIT, TANH_LIMIT)
    above, below = (floats.polynomial(x * x, terms) for terms in [(135135, 17325, 378, 1), (135135, 62370, 3150, 28)])
    return x * above * floats.reciprocal(below)


def _erf(x: Value) -> Value:
    x = x.clip(-ERF_LIMIT, ERF_LIMIT)
    return x * floats.polynomial(x * x, ERF)


def _whole(rounding: Callable[..., Any]) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        # int32 has no -0. The first term is -0 for a zero, so the second decides the sign.
        return -(0 - x.through(rounding).to("float16")) + x * 0

    return function


def _comparison(operation: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.through(dsl.vcmpsel, b, operation, 1.0, 0.0)


EITHER: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "add": Value.__add__,
    "clip": Value.clip,
    "maximum": Value.at_least,
    "minimum": Value.at_most,
    "multiply": Value.__mul__,
    "negative": Value.__neg__,
    "square": lambda x: x * x,
    "subtract": Value.__sub__,
}
FUNCTIONS: dict[str, dict[str, Callable[..., Value]]] = {
    "float32": {
        **EITHER,
        "divide": floats.divide,
        "exp": floats.exp,
        "multiply_add": lambda a, b, c: a * b + c,
        "reciprocal": lambda x: floats.divide(None, x),
        "rsqrt": floats.rsqrt,
        "sigmoid": lambda x: floats.sigmoid(x, floats.exp(-abs(x))),
        "sqrt": floats.sqrt,
    },
    "float16": {
        **EITHER,
        "ceil": _whole(dsl.ceil),
        "divide": _widened(floats.quotient),
        "equal": _comparison("eq"),
        "erf": _widened(_erf),
        "exp": lambda x: x.through(dsl.vexp),
        "floor": _whole(dsl.floor),
        "less": _comparison("lt"),
        "less_equal": _comparison("le"),
        "log": lambda x: x.through(dsl.vlog, **PRECISE),
        "logical_and": lambda a, b: truth(a).at_most(truth(b)),
        "logical_not": lambda x: 1 - truth(x),
        "logical_or": lambda a, b: truth(a).at_least(truth(b)),
        "logical_xor": lambda a, b: abs(truth(a) - truth(b)),
        "not_equal": _comparison("ne"),
        "reciprocal": _widened(floats.reciprocal),
        "rint": _whole(dsl.round),
        "rsqrt": _widened(floats.reciprocal_root),
        "sigmoid": lambda x: floats.sigmoid(x.to("float32"), (-abs(x)).through(dsl.vexp).to("float32")),
        "sqrt": _widened(floats.root),
        "tanh": _widened(_tanh),
        "trunc": _whole(dsl.trunc),
        "where": lambda condition, a, b: condition.through(dsl.vcmpsel, 0.0, "ne", a, b),
    },
}


@operator
def apply(*operands: Value, flags: list[bool], function: str, dtype: str) -> Value:
    return FUNCTIONS[dtype][function](*numbers(operands, flags, dtype))

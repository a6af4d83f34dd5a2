"""What each vector instruction does to one element, as TVM expressions.

Where the 310's behaviour is unknown, this takes the least convenient reading: every result saturates, NaN becomes zero,
and the reciprocals have eight good bits.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tvm import tirx

Expr = Any
# Evaluates an expression once, and gives a cheap one for its value.
Keep = Callable[[Expr], Expr]

ARITHMETIC = {"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "min": tirx.Min, "max": tirx.Max}
BITWISE = {"and": tirx.BitwiseAnd, "or": tirx.BitwiseOr, "not": tirx.BitwiseNot}
COMPARISONS = {"eq": tirx.EQ, "ne": tirx.NE, "lt": tirx.LT, "gt": tirx.GT, "ge": tirx.GE, "le": tirx.LE}
ROUNDINGS = {"ceil": "ceilf", "floor": "floorf", "trunc": "truncf", "round": "nearbyintf", "round_half_up": "roundf"}
UNSURE_BITS = 15
LOG_RESOLUTION = 2.0**-10


def stored(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def limits(dtype: str) -> tuple[float, float]:
    if "float" in dtype:
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def constant(value: float, dtype: str) -> Expr:
    low, high = limits(stored(dtype))
    return tirx.const(np.dtype(stored(dtype)).type(min(max(value, low), high)).item(), stored(dtype))


def saturated(value: Expr, dtype: str, keep: Keep) -> Expr:
    value, wide = keep(value), str(value.ty.dtype)
    low, high = (tirx.const(limit, wide) for limit in limits(dtype))
    held = tirx.Min(tirx.Max(value, low), high)
    return (tirx.Select(tirx.EQ(value, value), held, tirx.const(0, wide)) if "float" in wide else held).astype(dtype)


def execute(op: str, operands: list[Expr], dtype: str, attributes: Mapping[str, Any], keep: Keep) -> Expr:
    if op in BITWISE:
        return BITWISE[op](*operands)
    if op == "select":
        return tirx.Select(tirx.NE(operands[0], tirx.const(0, "int8")), *operands[1:])
    wide = [x.astype("int64" if op in ARITHMETIC and dtype == "int32" else "float32") for x in operands]
    if op == "compare":
        return COMPARISONS[attributes["operation"]](*wide).astype("int8")
    if op == "round":
        # No float16 is beyond int32, and the largest int32 is not a float32.
        whole = saturated(_call(ROUNDINGS[attributes["mode"]], wide[0]), "float16", keep)
        return saturated(whole.astype("int32"), dtype, keep)
    exact = ARITHMETIC[op](*wide) if op in ARITHMETIC else _function(op, wide[0], attributes)
    return saturated(exact, dtype, keep)


def _function(op: str, x: Expr, attributes: Mapping[str, Any]) -> Expr:
    match op:
        case "cast":
            return x
        case "abs":
            return _call("fabsf", x)
        case "rec":
            return _estimate(tirx.Div(tirx.const(1, "float32"), x))
        case "rsqrt":
            return _estimate(tirx.Div(tirx.const(1, "float32"), _call("sqrtf", x)))
        case "exp":
            return _call("expf", x)
        case "log" if attributes["precise"]:
            return _call("logf", x)
        case "log":
            return _call("nearbyintf", _call("logf", x) * (1 / LOG_RESOLUTION)) * LOG_RESOLUTION
    raise NotImplementedError(op)


def _estimate(exact: Expr) -> Expr:
    """Cuts the low bits, and then errs a little further, so that even 1 / 1 is inexact."""
    bits = tirx.BitwiseAnd(tirx.reinterpret("int32", exact), tirx.const(-1 << UNSURE_BITS, "int32"))
    return tirx.reinterpret("float32", bits) * (1 - 2.0**-9)


def _call(function: str, x: Expr) -> Expr:
    return tirx.call_pure_extern("float32", function, x)

"""Elementwise functions in float32. The names are those of `pointwise.rs`, and a few more."""

from __future__ import annotations

import math
from typing import Callable

from kernels.ascend.ruda import activations, floats
from kernels.ascend.ruda.move import numbers
from kernels.ascend.ruda.te import PRECISE, Value, dsl, operator

HIDDEN = -1e38
# Half of one more than a tanh is the sigmoid of twice its argument.
LINEAR = math.sqrt(8 / math.pi)
CUBIC = 0.044715 * LINEAR


def _gelu_tanh(x: Value) -> Value:
    moderate = x.clip(-16, 16)
    argument = moderate * (moderate * moderate * CUBIC + LINEAR)
    return x * floats.sigmoid(argument, floats.exp(-abs(argument)))


def _log(x: Value) -> Value:
    """Of a number from one up. The chip's own is float16, so Newton's method refines it."""
    estimate = x.through(dsl.vrsqrt).at_least(2.0**-14).to("float16").through(dsl.vlog, **PRECISE).to("float32") * -2
    for _ in range(2):
        excess = x * floats.exp(-estimate) - 1
        estimate += excess - excess * excess * 0.5
    return estimate


def _kept(score: Value, keep: Value) -> Value:
    return score.at_least(HIDDEN) * keep + (1 - keep) * HIDDEN


def _biased(score: Value, bias: Value, lowest: Value) -> Value:
    """A bias as low as `lowest` hides its score."""
    bias = bias.at_least(lowest)
    return _kept(score + bias, floats.step(bias - lowest))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name.title(): function for name, function in activations.BY_NAME.items()},
    "GeluTanh": _gelu_tanh,
    "Swiglu": lambda gate, up: activations.BY_NAME["silu"](gate) * up,
    "ScaledExp": lambda x, shift, factor: floats.exp(x - shift) * factor,
    "Standardize": lambda x, center, factor: (x - center) * factor,
    "Log": _log,
    "Lowered": lambda x, first, second: x - first - second,
    "Product": Value.__mul__,
    "Kept": _kept,
    "Biased": _biased,
}


@operator
def apply(*operands: Value, flags: list[bool], function: str) -> Value:
    return FUNCTIONS[function](*numbers(operands, flags, "float32"))

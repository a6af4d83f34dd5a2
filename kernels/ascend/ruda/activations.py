"""The activations that products fuse, in float32."""

from __future__ import annotations

from typing import Callable

from kernels.ascend.ruda import floats
from kernels.ascend.ruda.te import Value

# A least-squares fit of Q(x) * exp(x^2 / 2) / t in t = 1 / (1 + 0.3125 x), where Q is the normal distribution's tail.
# Its relative error is under 6e-8 up to 14.5, beyond which float32 has no Q.
TAIL_SLOPE, TAIL_LIMIT = 0.3125, 14.5
TAIL = (
    *(0.124668316, 0.124684752, 0.112500538, 0.0868573278, 0.0659467539),
    *(-0.0239322741, 0.102443788, -0.174023274, 0.101957373, -0.0211033278),
)


def _gelu(x: Value) -> Value:
    size = abs(x).at_most(TAIL_LIMIT)
    t = floats.reciprocal(size * TAIL_SLOPE + 1)
    return x.at_least(0) - size * t * floats.polynomial(t, TAIL) * floats.exp(size * size * -0.5)


def _silu(x: Value) -> Value:
    return x * floats.sigmoid(x, floats.exp(-abs(x)))


BY_NAME: dict[str, Callable[[Value], Value]] = {"relu": lambda x: x.at_least(0), "gelu": _gelu, "silu": _silu}

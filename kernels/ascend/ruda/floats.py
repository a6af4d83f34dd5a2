"""float32 functions, built from what the 310 has in float32: add, multiply, min, max, abs and two rough reciprocals.

With no comparison, a choice is made by multiplying with a step. Nothing here relies on how overflow behaves.
"""

from __future__ import annotations

import math
from typing import Sequence

from kernels.ascend.ruda.te import Value, dsl

# Each step doubles the good bits, so two make a float32 of an estimate with seven.
NEWTON_STEPS = 2
LN4_HIGH, LN4_LOW = 1.38629150390625, 2.857213640618834e-06


def step(x: Value, width: float = 1) -> Value:
    """0 up to zero, and 1 from `width`, a power of two, on."""
    return x.clip(0, width) * (1 / width)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term is first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def moderation(x: Value) -> tuple[Value, Value]:
    """A power of two `h`, and `1 / h`, such that `x * h * h` is zero or between 2^-57 and 2^46 in size."""
    size, bound = abs(x), 2.0**46
    large, small = step(size - bound), step(1 / bound - size, 2.0**-70)
    ordinary = 1 - large - small
    return large * (1 / bound) + small * bound + ordinary, large * bound + small * (1 / bound) + ordinary


def leading_power(x: Value) -> Value:
    """The greatest power of two that is not above a positive, moderate `x` (Rump's ufp)."""
    raised = x * (2.0**23 + 1)
    return raised - raised * (1 - 2.0**-24)


def reciprocal(x: Value) -> Value:
    """Of a moderate `x`, to about one unit in the last place."""
    estimate = x.through(dsl.vrec)
    for _ in range(NEWTON_STEPS):
        estimate += estimate * (1 - x * estimate)
    return estimate


def reciprocal_root(x: Value) -> Value:
    """Likewise. Zero counts as a tiny number."""
    x = x.at_least(2.0**-60)
    estimate = x.through(dsl.vrsqrt)
    for _ in range(NEWTON_STEPS):
        estimate += estimate * (0.5 - x * estimate * estimate * 0.5)
    return estimate


def _excess(a: Value, b: Value, near: Value) -> Value:
    """`a * b - near` with no rounding of the product (Dekker)."""

    def halves(x: Value) -> tuple[Value, Value]:
        raised = x * 4097
        high = raised - (raised - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - near + a_high * b_low + a_low * b_high + a_low * b_low


def _corrected(estimate: Value, error: Value) -> Value:
    # Adding zero turns -0 into +0, so that a zero keeps its sign.
    return estimate - (error + 0)


def quotient(a: Value, b: Value) -> Value:
    """Of moderate numbers. One that float32 holds is exact."""
    inverse = reciprocal(b)
    estimate = a * inverse
    return _corrected(estimate, _excess(estimate, b, a) * inverse)


def root(x: Value) -> Value:
    """Likewise."""
    inverse = reciprocal_root(x)
    estimate = x * inverse
    return _corrected(estimate, _excess(estimate, estimate, x) * inverse * 0.5)


def divide(a: Value | None, b: Value) -> Value:
    """With no `a`, `1 / b`."""
    scale, _ = moderation(b)
    b = b * scale * scale
    if a is None:
        a = abs(b) * 0 + 1
    else:
        down, up = moderation(a)
        a, scale = a * down * down, scale * up
    return quotient(a, b) * scale * scale


def sqrt(x: Value) -> Value:
    down, up = moderation(x)
    return root(x * down * down) * up


def rsqrt(x: Value) -> Value:
    scale, _ = moderation(x)
    return reciprocal_root(x * scale * scale) * scale


def exp(x: Value) -> Value:
    """`e^r * 2^k * 2^k`, where `2^k` is multiplied up from the digits of `k`."""
    x, rounder, lowest = x.clip(-104, 89), 1.5 * 2.0**23, -75
    k = x * (1 / math.log(4)) + rounder - rounder
    r = x - k * LN4_HIGH - k * LN4_LOW
    power, left = k * 0 + 2.0**lowest, k - lowest
    for digit in (64, 32, 16, 16, 8, 4, 2, 1):
        is_set = (left - (digit - 1)).clip(0, 1)
        power, left = power * (is_set * 2.0**digit).at_least(1), left - is_set * digit
    series = polynomial(r, [1 / math.factorial(order) for order in range(2, 11)])
    return (r * r * series + r + 1) * power * power


def sigmoid(x: Value, decay: Value) -> Value:
    """`decay` is `exp(-abs(x))`."""
    return decay.at_least(step(x, 2.0**-100)) * reciprocal(decay + 1)

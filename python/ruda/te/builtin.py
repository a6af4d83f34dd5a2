"""The two operators of Huawei's TE guide. Each runs on all three kinds of device."""

import math

from ruda import te
from ruda.te import dsl

__all__ = ["reduction", "sign"]

_OPERATIONS = ("SUM", "ASUM", "SUMSQ", "MEAN")


@te.operator
def reduction(x: te.Tensor, *, axis: int = 0, operation: str | int = "SUM", coeff: float = 1.0) -> te.Tensor:
    """Caffe's Reduction: SUM, ASUM, SUMSQ or MEAN (1 to 4) over an axis and all later ones, times `coeff`."""
    name = dict(enumerate(_OPERATIONS, 1)).get(operation) if isinstance(operation, int) else operation
    if name not in _OPERATIONS:
        raise ValueError(f"reduction: operation must be one of {_OPERATIONS}, or 1 to 4, not {operation!r}")
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"reduction: axis {axis} is out of range for an array of rank {x.ndim}")
    if "float" not in x.dtype:
        raise TypeError(f"reduction: x must be of floats, not {x.dtype}")
    axes = range(axis % x.ndim, x.ndim)
    # The chip would add float16 in float16.
    wide = x if x.dtype == "float64" else dsl.cast_to(x, "float32")
    terms = dsl.vabs(wide) if name == "ASUM" else wide * wide if name == "SUMSQ" else wide
    count = math.prod(x.shape[one] for one in axes) if name == "MEAN" else 1
    result: te.Tensor = dsl.cast_to(dsl.reduce_sum(terms, axes) * (coeff / count if count else math.nan), x.dtype)
    return result


@te.operator
def sign(x: te.Tensor) -> te.Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    if "int" in x.dtype:
        x = dsl.clip(x, 1, -1)
    elif x.dtype == "float32":
        # The 310 compares only float16. Three steps of 2^50 take the least float32 beyond 1.
        x = dsl.clip(x, 1, -1)
        for _ in range(3):
            x = dsl.clip(x * 2.0**50, 1, -1)
    else:
        x = dsl.vcmpsel(x, 0, "lt", -1, dsl.vcmpsel(x, 0, "gt", 1, x))
    result: te.Tensor = x
    return result

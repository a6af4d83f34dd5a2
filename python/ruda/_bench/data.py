"""The workloads' operands, and the check of their results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ruda

# The elements that are drawn. A larger operand repeats them, scaled, since drawing more would outlast the timing.
DRAWN = 1 << 22
ROUNDING = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-24, "complex64": 2**-24, "int8": 0.0}


def draw(
    shape: Sequence[int], dtype: str, device: ruda.Device, seed: int = 0, order: Sequence[int] = ()
) -> ruda.Tensor:
    """Roughly normal values, which for integers spread over thousands. `order` lists the axes as they are stored."""
    if order:
        return draw([shape[axis] for axis in order], dtype, device, seed).transpose(np.argsort(order).tolist())
    random, size = np.random.default_rng(seed), math.prod(shape)
    values = ruda.asarray(random.standard_normal(min(size, DRAWN), np.float32), device=device)
    scales = ruda.asarray(random.uniform(0.5, 1.5, (-(-size // DRAWN), 1)).astype(np.float32), device=device)
    scales *= 4096 if dtype in ("int32", "int64") else 1
    return (scales * values).reshape(-1)[:size].reshape(shape).astype(dtype, copy=False)


def wide(array: Any) -> NDArray[Any]:
    tensor = ruda.asarray(array).to("cpu")
    return tensor.astype("complex128" if "complex" in tensor.dtype.name else "float64").numpy()


def relative_error(result: Any, exact: Any) -> float:
    return float(np.linalg.norm(wide(result) - exact) / np.linalg.norm(exact))


def tolerance(dtype: str, terms: int) -> float:
    """The relative error that a dtype excuses, in sums of so many terms."""
    rounding = ROUNDING.get(dtype, 2**-53)
    return 2 * rounding + 4 * math.sqrt(terms) * min(rounding, 2**-24)

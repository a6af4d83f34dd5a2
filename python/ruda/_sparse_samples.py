"""A typical call of each of rusparse's functions, on matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ruda
import rusparse

Tensor = ruda.Tensor


def _arguments(name: str, x: Tensor, y: Tensor) -> tuple[Any, ...]:
    side, row = min(4, *x.shape), y[0]
    square, b = x[:side, :side], y[:side, :side]
    # Hermitian, and definite by its diagonal.
    definite = rusparse.asmatrix(16 * np.eye(side) + 1)
    a, solvable = rusparse.asmatrix(x), definite.astype(x.dtype)
    by_name: dict[str, tuple[Any, ...]] = {
        "axpyi": (2, x[0, :1], [0], row),
        "gather": (row, [0]),
        "gather_zero": (row, [0]),
        "roti": (x[0, :1], [0], row, 0.5, 0.25),
        "asformat": (a, "coo"),
        "spmv": (a, row),
        "spmm": (a, y.T),
        "gemmi": (y.T, a),
        "spgemm": (rusparse.asmatrix(square), rusparse.asmatrix(b)),
        "sddmm": (solvable, square, b),
        "gtsv": (square, square * 0 + 16, square, b),
        **dict.fromkeys(["doti", "scatter"], (x[0, :1], [0], row)),
        **dict.fromkeys(["ilu0", "ic0"], (solvable,)),
    }
    return by_name.get(name, (solvable, b if name == "spsm" else b[0]))


def call_of(name: str) -> Callable[[Tensor, Tensor], Any]:
    def call(x: Tensor, y: Tensor) -> Any:
        # Only the call itself may go through the host.
        arguments = _arguments(name, x.to("cpu"), y.to("cpu"))
        function = getattr(rusparse.Matrix if name == "asformat" else rusparse, name)
        result = function(*(one.to(x.device) if hasattr(one, "to") else one for one in arguments))
        result = result[0] if name in ("cg", "bicgstab") else getattr(result, "L", result)
        return result.data if isinstance(result, rusparse.Matrix) else result

    return call

"""Triangular and tridiagonal solves, preconditioners, and the iterative solvers."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ruda
from ruda._native import rusparse as _native
from ruda._types import Array, DeviceLike, Transpose
from rusparse._matrix import Matrix, MatrixLike, handle, wrap
from rusparse._operator import Operator


def spsv(
    a: MatrixLike,
    b: Array,
    *,
    lower: bool = True,
    unit_diagonal: bool = False,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """Solves `op(a) @ x = b` with one triangle of `a`. A zero or missing pivot is a `ValueError` that names the row.

    The first solve analyses the triangle, which waits for the device. The matrix keeps that for the next.
    """
    return _native.substitute("spsv", handle("spsv", a), b, (lower, unit_diagonal, trans), out)


def spsm(
    a: MatrixLike,
    b: Array,
    *,
    lower: bool = True,
    unit_diagonal: bool = False,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`spsv`, for each column of `b`."""
    return _native.substitute("spsm", handle("spsm", a), b, (lower, unit_diagonal, trans), out)


def gtsv(lower: Array, diagonal: Array, upper: Array, b: Array, *, out: Array | None = None) -> Array:
    """Solves tridiagonal systems, with partial pivoting. The last axes hold them, and the others broadcast.

    `lower` and `upper` are one shorter than `diagonal`; or they are as long, and `lower[..., 0]` and `upper[..., -1]`
    are ignored. On CUDA a singular system is raised by the next synchronisation.
    """
    return _native.gtsv((lower, diagonal, upper, b), out)


class Factors(Operator):
    """A preconditioner `L @ U`, from `ilu0` or `ic0`. Our solvers and SciPy's take it as `M`."""

    __module__ = "rusparse"

    _handle: _native.Factors

    def __init__(self) -> None:
        raise TypeError("Factors come from rusparse.ilu0 or rusparse.ic0")

    @property
    def L(self) -> Matrix:
        """The lower triangle, in CSR. After `ilu0` its diagonal is ones."""
        return wrap(self._handle.triangles[0])

    @property
    def U(self) -> Matrix:
        """The upper triangle, in CSR. After `ic0` it is the conjugate transpose of `L`."""
        return wrap(self._handle.triangles[1])

    @property
    def shape(self) -> tuple[int, int]:
        """That of the matrix."""
        return self.L.shape

    @property
    def dtype(self) -> ruda.DType:
        """That of the matrix, or float32 for a half type."""
        return self.L.dtype

    @property
    def device(self) -> ruda.Device:
        """Where they are."""
        return self.L.device

    def to(self, device: DeviceLike) -> "Factors":
        """These factors on a device."""
        return _factors(self._handle.to(device))

    def solve(self, b: Array, trans: Transpose = "N", *, out: Array | None = None) -> Array:
        """Solves `op(L @ U) @ x = b`, for a vector or a matrix."""
        return self._handle.solve(b, trans, out)

    def _apply(self, x: ruda.Tensor, trans: Transpose) -> ruda.Tensor:
        solution: ruda.Tensor = self.solve(x, trans)
        return solution

    def __repr__(self) -> str:
        return f"Factors(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"


def _factors(native: _native.Factors) -> Factors:
    factors = object.__new__(Factors)
    factors._handle = native
    return factors


def ilu0(a: MatrixLike) -> Factors:
    """The incomplete LU factors on the pattern of `a`. A zero or missing pivot is a `ValueError` that names the row."""
    return _factors(_native.ilu0(handle("ilu0", a)))


def ic0(a: MatrixLike) -> Factors:
    """The incomplete Cholesky factors of a Hermitian matrix, from its lower triangle. Pivots must be positive."""
    return _factors(_native.ic0(handle("ic0", a)))


def _iterate(
    name: str, a: MatrixLike, b: Array, x0: Array, inverse: Any, limits: tuple[Any, ...], callback: Any
) -> tuple[Array, int]:
    def shown(function: Callable[[Array], Any]) -> Callable[[ruda.Tensor], Any]:
        return lambda x: function(x.numpy() if isinstance(b, np.ndarray | list) else x)

    if callback is not None and not callable(callback):
        raise TypeError(f"{name}: callback must be a function, not {type(callback).__name__}")
    if isinstance(inverse, Factors):
        inverse = inverse._handle
    elif inverse is not None:
        inverse = shown(inverse) if callable(inverse) else handle(name, inverse)
    return _native.iterate(name, handle(name, a), b, x0, inverse, limits, None if callback is None else shown(callback))


def cg(
    a: MatrixLike,
    b: Array,
    x0: Array | None = None,
    *,
    M: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, int]:
    """Solves a Hermitian positive definite system by conjugate gradients, on the matrix's device.

    It returns the solution, and 0 if the residual's norm fell to `rtol * norm(b)` or `atol`; otherwise the number of
    iterations, or -10 after a breakdown.

    Args:
        M: Near the inverse of `a`: `Factors`, a matrix, or a function such as a `LinearOperator`.
        maxiter: By default ten for each row.
        callback: Is shown the solution after each iteration. It and `M` get NumPy arrays if `b` is one, else tensors.
    """
    return _iterate("cg", a, b, x0, M, (rtol, atol, maxiter), callback)


def bicgstab(
    a: MatrixLike,
    b: Array,
    x0: Array | None = None,
    *,
    M: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, int]:
    """Like `cg`, for any square matrix, by stabilised biconjugate gradients."""
    return _iterate("bicgstab", a, b, x0, M, (rtol, atol, maxiter), callback)

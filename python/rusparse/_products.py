"""Products."""

from ruda._native import rusparse as _native
from ruda._types import Array, Transpose
from rusparse._matrix import Matrix, MatrixLike, handle, wrap


def spmv(
    a: MatrixLike,
    x: Array,
    y: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`alpha * op(a) @ x + beta * y`, for vectors. `beta` is 1 if `y` is given, and if it is 0, `y` is not read."""
    return _native.spmv(handle("spmv", a), x, y, (alpha, beta, trans), out)


def spmm(
    a: MatrixLike,
    b: Array,
    c: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`alpha * op(a) @ b + beta * c`, for a sparse `a` and a dense `b`."""
    return _native.spmm(handle("spmm", a), b, c, (alpha, beta, trans), out)


def gemmi(
    a: Array,
    b: MatrixLike,
    c: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`alpha * a @ op(b) + beta * c`, for a dense `a` and a sparse `b`."""
    return _native.gemmi(handle("gemmi", b), a, c, (alpha, beta, trans), out)


def spgemm(a: MatrixLike, b: MatrixLike) -> Matrix:
    """`a @ b`, in CSR, with memory in proportion to the result. It stores no zero, and waits for the device."""
    return wrap(_native.spgemm(handle("spgemm", a), handle("spgemm", b)))


def sddmm(a: MatrixLike, x: Array, y: Array, *, alpha: complex = 1, beta: complex = 0) -> Matrix:
    """`alpha * (x @ y) + beta * a`, at the entries of `a` alone and in its format. `x` and `y` are dense."""
    return wrap(_native.sddmm(handle("sddmm", a), x, y, alpha, beta))

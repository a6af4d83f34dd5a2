"""BLAS's special products. Each is `alpha * product + beta * addend` as in `gemm`, and its batches broadcast."""

from ruda import _native
from ruda._types import Array, Side, Transpose


def gemv(
    a: Array,
    x: Array,
    y: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`alpha * op(a) @ x + beta * y`, for each vector along the last axis of `x`."""
    return _native.gemv(a, x, y, (alpha, beta), trans, out)


def ger(
    x: Array,
    y: Array,
    a: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    conjugate: bool = False,
    out: Array | None = None,
) -> Array:
    """`alpha * outer(x, y) + beta * a`. With `conjugate`, that of `y` is taken, as in BLAS's `gerc`."""
    return _native.ger(x, y, a, (alpha, beta), conjugate, out)


def syrk(
    a: Array,
    c: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`alpha * a @ a.T + beta * c`, or with "T" `alpha * a.T @ a + beta * c`. Both triangles are returned."""
    return _native.rank_k(False, a, c, (alpha, beta), trans, out)


def herk(
    a: Array,
    c: Array | None = None,
    *,
    alpha: float = 1,
    beta: float | None = None,
    trans: Transpose = "N",
    out: Array | None = None,
) -> Array:
    """`syrk` with conjugate transposes, so `trans` is "N" or "C". The factors are real."""
    return _native.rank_k(True, a, c, (alpha, beta), trans, out)


def symm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    lower: bool = True,
    side: Side = "left",
    out: Array | None = None,
) -> Array:
    """`alpha * a @ b + beta * c`, or on the right `b @ a`, where one triangle of `a` stands for a symmetric matrix."""
    return _native.symm(a, b, c, (alpha, beta), lower, side, out)

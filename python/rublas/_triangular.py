"""Products and solves with triangular matrices. Batches broadcast, and the other triangle of `a` is never used."""

from ruda import _native
from ruda._types import Array, Side, Transpose


def trmm(
    a: Array,
    b: Array,
    *,
    lower: bool = True,
    side: Side = "left",
    trans: Transpose = "N",
    unit_diagonal: bool = False,
    alpha: complex = 1,
    out: Array | None = None,
) -> Array:
    """`alpha * op(a) @ b`, or on the right `alpha * b @ op(a)`, with the keywords of `trsm`."""
    return _native.triangular_call("trmm", a, b, (lower, side, trans, unit_diagonal), alpha, out)


def trsm(
    a: Array,
    b: Array,
    *,
    lower: bool = True,
    side: Side = "left",
    trans: Transpose = "N",
    unit_diagonal: bool = False,
    alpha: complex = 1,
    out: Array | None = None,
) -> Array:
    """The `x` with `op(a) @ x == alpha * b`, or on the right `x @ op(a) == alpha * b`.

    As in BLAS, a zero on the diagonal gives infinities or NaN, and no error.

    Args:
        lower: Which triangle of `a` is stored.
        unit_diagonal: Takes the diagonal as ones, whatever is stored.
    """
    return _native.triangular_call("trsm", a, b, (lower, side, trans, unit_diagonal), alpha, out)


def trsv(
    a: Array,
    b: Array,
    *,
    lower: bool = True,
    trans: Transpose = "N",
    unit_diagonal: bool = False,
    out: Array | None = None,
) -> Array:
    """The `x` with `op(a) @ x == b`, for each vector along the last axis of `b`, with the keywords of `trsm`."""
    return _native.triangular_call("trsv", a, b, (lower, "left", trans, unit_diagonal), 1, out)

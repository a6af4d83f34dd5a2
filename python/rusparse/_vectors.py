"""The first level. A sparse vector is its values `x` and their `indices` in a dense vector `y`."""

from ruda._native import rusparse as _native
from ruda._types import Array


def axpyi(
    alpha: complex, x: Array, indices: Array, y: Array, *, index_base: int = 0, out: Array | None = None
) -> Array:
    """`y`, with `alpha * x` added at the indices. `out=y` updates it in place."""
    return _native.axpyi(alpha, (x, y, indices), index_base, out)


def doti(x: Array, indices: Array, y: Array, *, conjugate: bool = False, index_base: int = 0) -> Array:
    """The sum of `x * y[indices]`, or of `conj(x) * y[indices]`."""
    return _native.doti((x, y, indices), index_base, conjugate)


def gather(y: Array, indices: Array, *, index_base: int = 0, out: Array | None = None) -> Array:
    """`y[indices]`."""
    return _native.gather((y, indices), index_base, out)


def gather_zero(y: Array, indices: Array, *, index_base: int = 0) -> Array:
    """`y[indices]`. It also sets those elements of `y` itself to zero."""
    return _native.gather_zero(y, indices, index_base)


def scatter(x: Array, indices: Array, y: Array, *, index_base: int = 0, out: Array | None = None) -> Array:
    """`y`, with `x` at the indices. `out=y` updates it in place. Where an index repeats, the last value stays."""
    return _native.scatter((x, y, indices), index_base, out)


def roti(x: Array, indices: Array, y: Array, c: float, s: complex, *, index_base: int = 0) -> tuple[Array, Array]:
    """A plane rotation: `c * x + s * y[indices]`, and `y` with `c * y[indices] - conj(s) * x` at the indices."""
    return _native.roti((x, y, indices), index_base, c, s)

"""BLAS's first level. Nothing changes unless it is given as `out`."""

from ruda import _native
from ruda._types import Array


def dot(x: Array, y: Array, out: Array | None = None) -> Array:
    """`numpy.dot`: for two vectors, the sum of their products. Nothing is conjugated."""
    return _native.dot(x, y, out)


def vdot(x: Array, y: Array, *, out: Array | None = None) -> Array:
    """`numpy.vdot`: the sum of `conj(x) * y` over all the elements."""
    return _native.vdot(x, y, out)


def axpy(alpha: complex, x: Array, y: Array, *, out: Array | None = None) -> Array:
    """`alpha * x + y`, in one pass. The two broadcast."""
    return _native.axpy(alpha, x, y, out)


def scal(alpha: complex, x: Array, *, out: Array | None = None) -> Array:
    """`alpha * x`."""
    return _native.scal(alpha, x, out)


def nrm2(x: Array, *, out: Array | None = None) -> Array:
    """The Euclidean length of all the elements. Nothing overflows or underflows on the way."""
    return _native.nrm2(x, out)


def asum(x: Array, *, out: Array | None = None) -> Array:
    """The sum of `abs(real) + abs(imag)` over all the elements."""
    return _native.asum(x, out)


def iamax(x: Array, *, out: Array | None = None) -> Array:
    """The first flat position, from 0, with the greatest `abs(real) + abs(imag)`, or with a NaN."""
    return _native.iamax(x, out)


def rot(x: Array, y: Array, c: float, s: complex, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """A plane rotation: `c * x + s * y` and `c * y - conj(s) * x`. `out=(x, y)` rotates in place."""
    return _native.rot(x, y, c, s, out)


def swap(x: Array, y: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """Copies of `y` and `x`. With `out=(x, y)`, their elements change places."""
    return _native.swap(x, y, out)


def cross(
    a: Array,
    b: Array,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """`numpy.cross`, of vectors with three elements."""
    return _native.cross(a, b, (axisa, axisb, axisc) if axis is None else (axis, axis, axis), out)

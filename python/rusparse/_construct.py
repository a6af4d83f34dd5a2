"""Matrices from raw arrays, in SciPy's order."""

from typing import Any, Protocol

from ruda._naming import named
from ruda._native import rusparse as _native
from ruda._types import DeviceLike, DTypeLike
from rusparse._matrix import Format, Matrix, asmatrix, wrap

_DOC = """A matrix in {format}, from `{arrays}`.{note}

    It also takes `(data, (row, col))`, or anything that `asmatrix` does. The arrays are checked and copied; their
    entries may be in any order, and repeats are summed.

    Args:
        shape: By default the least that holds the entries.
        index_base: The first index and offset: 0 or 1.
        index_dtype: int32 or int64; by default the narrowest that will do.
        device: By default that of the arrays.
    """


class Constructor(Protocol):
    def __call__(
        self,
        arrays: Any,
        shape: tuple[int, int] | None = None,
        *,
        index_base: int = 0,
        index_dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> Matrix: ...


def _constructor(format: Format, form: str, note: str = "") -> Constructor:
    @named(f"{format}_matrix")
    def construct(
        arrays: Any,
        shape: tuple[int, int] | None = None,
        *,
        index_base: int = 0,
        index_dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> Matrix:
        name = f"{format}_matrix"
        if not isinstance(arrays, tuple):
            a = asmatrix(arrays, format, device, index_dtype=index_dtype)
            if shape is not None and tuple(shape) != a.shape:
                raise ValueError(f"{name}: the shape is {a.shape}, not {shape}")
            return a
        storage = None
        match arrays:
            case (tuple((data, indices)), tuple((rest, tuple((row, col))))) if format == "hyb":
                parts = [data, indices, rest, row, col]
            case (data, tuple((row, col))):
                name, parts, storage = "coo_matrix", [data, row, col], (format, None, None)
            case _ if format not in ("coo", "hyb") and len(arrays) == form.count(",") + 1:
                parts = list(arrays)
            case _:
                raise ValueError(f"{name}: the arrays must be given as {form}")
        return wrap(_native.assemble(name, parts, shape, index_base, index_dtype, storage, device))

    construct.__name__ = construct.__qualname__ = f"{format}_matrix"
    construct.__module__, construct.__doc__ = "rusparse", _DOC.format(format=format.upper(), arrays=form, note=note)
    return construct


coo_matrix = _constructor("coo", "(data, (row, col))")
csr_matrix = _constructor("csr", "(data, indices, indptr)")
csc_matrix = _constructor("csc", "(data, indices, indptr)")
bsr_matrix = _constructor("bsr", "(data, indices, indptr)", " `data` is [blocks, height, width].")
ell_matrix = _constructor("ell", "(data, indices)", " Both are [rows, width], and padding has the index -1.")
hyb_matrix = _constructor("hyb", "((data, indices), (coo_data, (row, col)))", " These are an ELL's and a COO's.")

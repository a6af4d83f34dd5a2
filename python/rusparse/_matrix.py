"""The matrix."""

import numbers
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

import ruda
import ruprim
from ruda import _pickling
from ruda._naming import named
from ruda._native import rusparse as _native
from ruda._types import Array, DeviceLike, DTypeLike, Transpose
from rusparse import _foreign
from rusparse._operator import Operator

Format: TypeAlias = Literal["coo", "csr", "csc", "bsr", "ell", "hyb", "auto"]
BlockSize: TypeAlias = int | tuple[int, int] | None
# Ours; a SciPy, torch or CuPy sparse matrix; or a dense array.
MatrixLike: TypeAlias = Any


def _array(name: str, doc: str) -> Any:
    def get(self: "Matrix") -> ruda.Tensor:
        if (array := self._handle.array(name)) is None:
            raise AttributeError(f"a matrix in {self.format} has no {name}")
        return array

    return property(get, doc=doc)


class Matrix(Operator):
    """A sparse matrix on some device. It never changes, and its arrays are read-only tensors.

    `asmatrix`, `read_mtx` and the constructors, such as `csr_matrix`, make one.
    """

    __module__ = "rusparse"

    _handle: _native.Matrix
    ndim = 2
    # NumPy's operators then leave the work to ours.
    __array_ufunc__ = None

    data = _array("data", "The values: [blocks, height, width] in BSR, and [rows, width] in ELL and HYB.")
    indices = _array("indices", "The column of each value or block, or in CSC its row. Padding has -1.")
    indptr = _array("indptr", "Where each row, column or row of blocks starts.")
    row = _array("row", "The row of each entry of COO, or of HYB's irregular part.")
    col = _array("col", "The column of each of those.")
    coo_data = _array("coo_data", "The values of HYB's irregular part.")

    def __init__(self) -> None:
        raise TypeError("a Matrix comes from rusparse.asmatrix, or from a constructor such as rusparse.csr_matrix")

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns."""
        return self._handle.shape

    @property
    def nnz(self) -> int:
        """The stored values, with any zeros among them, as in BSR's blocks. ELL's padding does not count."""
        return self._handle.nnz

    @property
    def dtype(self) -> ruda.DType:
        """That of the values."""
        return self._handle.dtype

    @property
    def index_dtype(self) -> ruda.DType:
        """int32 or int64."""
        return self._handle.index_dtype

    @property
    def device(self) -> ruda.Device:
        """Where it is."""
        return self._handle.device

    @property
    def format(self) -> str:
        """How it is stored, such as "csr"."""
        return self._handle.storage[0]

    @property
    def block_size(self) -> tuple[int, int] | None:
        """The height and the width of BSR's blocks."""
        return self._handle.storage[1]

    @property
    def T(self) -> "Matrix":
        """The transpose. CSR and CSC turn into each other and share their arrays. ELL and HYB give CSC."""
        return wrap(self._handle.transpose())

    def asformat(self, format: Format, block_size: BlockSize = None) -> "Matrix":
        """This matrix in a format, converted on its device. BSR's blocks are by default its own, or 2 by 2."""
        kept = self.block_size if format == "bsr" and block_size is None else block_size
        return wrap(self._handle.asformat((format, kept, None)))

    def to(self, device: DeviceLike) -> "Matrix":
        """This matrix on a device."""
        return wrap(self._handle.to(device))

    def astype(self, dtype: DTypeLike) -> "Matrix":
        """With values of a float or complex dtype."""
        return wrap(self._handle.astype(dtype))

    def conj(self) -> "Matrix":
        """The complex conjugate."""
        return wrap(self._handle.conj())

    def prune(self, threshold: float = 0.0) -> "Matrix":
        """A matrix without the entries whose magnitude is at most `threshold`."""
        return wrap(self._handle.prune(threshold))

    def diagonal(self, k: int = 0) -> ruda.Tensor:
        """The elements whose column is `k` more than their row."""
        return self._handle.diagonal(k)

    def todense(self) -> ruda.Tensor:
        """Every element, on the same device."""
        return self._handle.to_dense(False)

    def toarray(self) -> NDArray[Any]:
        """Every element, in NumPy."""
        return self._handle.to_dense(True).numpy()

    def to_scipy(self) -> Any:
        """A SciPy sparse array with its own memory: float32 for half types, and CSR for a format that SciPy lacks."""
        from scipy import sparse

        a = self.to("cpu").astype("float32" if self.dtype.itemsize == 2 else self.dtype)
        if a.format == "coo":
            return sparse.coo_array((a.data.numpy(), (a.row.numpy(), a.col.numpy())), a.shape, copy=True)
        is_ragged = any(side % block for side, block in zip(a.shape, a.block_size or (1, 1), strict=True))
        a = a.asformat("csr") if is_ragged or a.format in ("ell", "hyb") else a
        arrays = (a.data.numpy(), a.indices.numpy(), a.indptr.numpy())
        return getattr(sparse, f"{a.format}_array")(arrays, a.shape, copy=True)

    def _apply(self, x: Array, trans: Transpose) -> Array:
        return (_native.spmv if _rank(x) == 1 else _native.spmm)(self._handle, x, None, (1, None, trans), None)

    def __matmul__(self, other: Any) -> Any:
        return (
            wrap(_native.spgemm(self._handle, handle("spgemm", other)))
            if _is_sparse(other)
            else self._apply(other, "N")
        )

    def __rmatmul__(self, other: Any) -> Any:
        if _is_sparse(other):
            return wrap(_native.spgemm(handle("spgemm", other), self._handle))
        return _native.gemmi(self._handle, other, None, (1, None, "N"), None)

    def __add__(self, other: Any) -> Any:
        if _is_sparse(other):
            return wrap(self._handle.add(handle("add", other)))
        if isinstance(other, numbers.Number):
            # `sum` starts from zero. Any other number would fill the matrix.
            return self if not other else NotImplemented
        return ruprim.add(other, self.todense())

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if _is_sparse(other):
            return self + -wrap(handle("subtract", other))
        return self + other if isinstance(other, numbers.Number) else ruprim.negative(-self + other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> "Matrix":
        return self * -1

    def __mul__(self, factor: complex) -> "Matrix":
        return NotImplemented if _rank(factor) else wrap(self._handle.multiply(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> "Matrix":
        return NotImplemented if _rank(divisor) else wrap(self._handle.divide(divisor))

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce_sparse(self._handle)

    def __repr__(self) -> str:
        storage = f"format='{self.format}'" + f", block_size={self.block_size}" * bool(self.block_size)
        return f"Matrix(shape={self.shape}, nnz={self.nnz}, {storage}, dtype={self.dtype}, device='{self.device}')"


def _rank(x: Any) -> int:
    return int(x.ndim if hasattr(x, "ndim") else np.ndim(x))


def _is_sparse(source: Any) -> bool:
    return isinstance(source, Matrix) or _foreign.is_sparse(source)


def wrap(native: _native.Matrix) -> Matrix:
    matrix = object.__new__(Matrix)
    matrix._handle = native
    return matrix


def handle(function: str, source: MatrixLike) -> _native.Matrix:
    if isinstance(source, Matrix):
        return source._handle
    with named(function):
        return asmatrix(source)._handle


@named("asmatrix")
def asmatrix(
    source: MatrixLike,
    format: Format = "csr",
    device: DeviceLike | None = None,
    block_size: BlockSize = None,
    *,
    index_dtype: DTypeLike | None = None,
) -> Matrix:
    """A matrix from a SciPy, torch or CuPy sparse matrix, from a dense array, or from another of ours.

    Entries are copied, sorted and summed where they repeat. Integers count as float64.

    Args:
        format: "coo", "csr", "csc", "bsr", "ell", "hyb", or "auto", which picks from the rows' lengths.
        device: By default the source's.
        block_size: For BSR; by default the source's, or 2 by 2.
        index_dtype: int32 or int64; by default the narrowest that will do.
    """
    storage = (format, block_size, None)
    if _foreign.is_sparse(source):
        return wrap(_foreign.convert(source, storage, device, index_dtype))
    if isinstance(source, Matrix):
        a = (source if device is None else source.to(device)).asformat(format, block_size)
    else:
        a = wrap(_native.from_dense(source, storage, device))
    if index_dtype is None or a.index_dtype == index_dtype:
        return a
    listed = a.asformat("coo")
    arrays = (listed.data, listed.row, listed.col)
    return wrap(_native.assemble("coo", arrays, a.shape, 0, index_dtype, a._handle.storage, None))

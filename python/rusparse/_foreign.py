"""Other packages' sparse matrices."""

import sys
from typing import Any

from ruda._native import rusparse as _native
from ruda._types import DeviceLike, DTypeLike

Storage = tuple[str, Any, int | None]


def _of_scipy(source: Any) -> tuple[str, list[Any]]:
    if source.format in ("csr", "csc", "bsr"):
        # SciPy allows spare room after the last entry.
        end = int(source.indptr[-1]) if len(source.indptr) else None
        return source.format, [source.data[:end], source.indices[:end], source.indptr]
    listed = source if source.format == "coo" else source.tocoo()
    return "coo", [listed.data, listed.row, listed.col]


def _of_torch(source: Any) -> tuple[str, list[Any]]:
    layout = str(source.layout).removeprefix("torch.sparse_")
    if source.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise TypeError("asmatrix: the tensor requires a gradient, which only ruda_torch records; detach it")
    if source.dense_dim():
        raise ValueError("asmatrix: both axes of the tensor must be sparse")
    if layout == "coo":
        return layout, [source._values(), *source._indices()]
    if layout in ("csr", "bsr"):
        return layout, [source.values(), source.col_indices(), source.crow_indices()]
    if layout == "csc":
        return layout, [source.values(), source.row_indices(), source.ccol_indices()]
    return _of_torch(source.to_sparse_coo())


def is_sparse(source: Any) -> bool:
    return hasattr(source, "tocoo") or str(getattr(source, "layout", "")).startswith("torch.sparse")


def convert(source: Any, storage: Storage, device: DeviceLike, index_dtype: DTypeLike) -> _native.Matrix:
    """From a SciPy, CuPy or torch sparse matrix. BSR keeps its blocks, unless others are asked for."""
    if len(source.shape) != 2:
        raise ValueError(f"asmatrix: a matrix has two axes, and this one's shape is {tuple(source.shape)}")
    kind, arrays = _of_scipy(source) if hasattr(source, "tocoo") else _of_torch(source)
    if kind == storage[0] == "bsr" and storage[1] is None:
        storage = (kind, tuple(arrays[0].shape[1:]), None)
    return _native.assemble(kind, arrays, tuple(source.shape), 0, index_dtype, storage, device)

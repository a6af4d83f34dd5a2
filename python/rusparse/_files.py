"""Matrix Market files."""

import os
from typing import IO, Any

from ruda._naming import named
from ruda._native import rusparse as _native
from ruda._types import DeviceLike
from rusparse._matrix import BlockSize, Format, Matrix, MatrixLike, handle, wrap


@named("read_mtx")
def read_mtx(
    path: str | os.PathLike[str] | IO[Any],
    format: Format = "csr",
    device: DeviceLike | None = None,
    *,
    block_size: BlockSize = None,
) -> Matrix:
    """The matrix in a Matrix Market file, which may be gzipped or already open, as float64 or complex128.

    A damaged file is a `ValueError` with the line's number.
    """
    if hasattr(path, "read"):
        text = path.read()
        a = _native.parse_mtx(text.encode() if isinstance(text, str) else text, (format, block_size, None))
    else:
        a = _native.read_mtx(os.fsdecode(path), (format, block_size, None))
    return wrap(a if device is None else a.to(device))


@named("write_mtx")
def write_mtx(path: str | os.PathLike[str], a: MatrixLike) -> None:
    """Writes a file that reads back exactly, gzipped if its name ends in `.gz`. An old one stays until it is whole."""
    _native.write_mtx(os.fsdecode(path), handle("write_mtx", a))

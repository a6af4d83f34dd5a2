"""The stored forms. Pickles name this module and the functions that restore them, so none can be renamed."""

import pickle
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from ruda import _native

Stored = TypeVar("Stored", _native.Tensor, _native.Int4Weight, _native.rusparse.Matrix)

# A tensor, format 1: the dtype's name, the shape, the device's name, and the elements, row-major and little-endian.
TENSOR_FORMAT = 1
# An `Int4Weight`, format 1: the shape, the group size, the device's name, the codes, the zero points, the scales, and
# each column's group or None. The three arrays are tensors with a row for each of the weight's. A byte of codes has two
# neighbouring columns, the first in its low half.
INT4_FORMAT = 1
# A sparse matrix, format 1: the shape, its format's name, BSR's block size, HYB's width, the indices' dtype, the
# device's name, and tensors of its entries' values, rows and columns.
SPARSE_FORMAT = 1
# A generator, and its `state`, format 1: the key and the counter. A pickle has the device's name too.
GENERATOR_FORMAT = 1


def reduce_tensor(tensor: _native.Tensor, data: bytes) -> tuple[Callable[..., _native.Tensor], tuple[object, ...]]:
    return restore_tensor, (TENSOR_FORMAT, tensor.dtype.name, tensor.shape, str(tensor.device), data)


def restore_tensor(version: int, *fields: Any) -> _native.Tensor:
    _check_format("tensor", version, TENSOR_FORMAT)
    dtype, shape, device, data = fields
    return _placed("tensor", _native.tensor_from_bytes(data, shape, dtype), device)


def reduce_int4(weight: _native.Int4Weight) -> tuple[Callable[..., _native.Int4Weight], tuple[object, ...]]:
    codes, zeros, scales, groups = weight._parts()
    paired = codes[:, ::2].copy()
    paired[:, : weight.shape[1] // 2] |= codes[:, 1::2] << 4
    return restore_int4, (
        INT4_FORMAT,
        weight.shape,
        weight.group_size,
        str(weight.device),
        paired,
        zeros,
        scales,
        groups,
    )


def restore_int4(version: int, *fields: Any) -> _native.Int4Weight:
    _check_format("weight", version, INT4_FORMAT)
    (rows, columns), group_size, device, paired, zeros, scales, groups = fields
    codes = _native.stack([paired & 15, paired >> 4], -1, None, None).reshape(rows, -1)[:, :columns]
    return _placed("weight", _native.Int4Weight._from_parts(codes, zeros, scales, group_size, groups), device)


def reduce_sparse(a: _native.rusparse.Matrix) -> tuple[Callable[..., Any], tuple[object, ...]]:
    listed = a.to("cpu").asformat(("coo", None, None))
    entries = map(listed.array, ("data", "row", "col"))
    return restore_sparse, (SPARSE_FORMAT, a.shape, *a.storage, a.index_dtype.name, str(a.device), *entries)


def restore_sparse(version: int, *fields: Any) -> Any:
    from rusparse._matrix import wrap

    _check_format("matrix", version, SPARSE_FORMAT)
    shape, format, block_size, width, index_dtype, device, *entries = fields
    a = _native.rusparse.assemble("coo", entries, shape, 0, index_dtype, (format, block_size, width), None)
    return wrap(_placed("matrix", a, device))


def restore_generator(version: int, *fields: Any) -> Any:
    from rurand import Generator

    _check_format("generator", version, GENERATOR_FORMAT)
    key, counter, device = fields
    generator = Generator(0, _present("generator", device))
    generator.state = {"format": version, "key": key, "counter": counter}
    return generator


def _check_format(kind: str, version: int, latest: int) -> None:
    if version != latest:
        raise pickle.UnpicklingError(f"this {kind} is stored in format {version}, which needs a later Ruda")


def _placed(kind: str, value: Stored, device: str) -> Stored:
    return value.to(_present(kind, device))


def _present(kind: str, device: str) -> str:
    if device == "cpu" or device in _native.devices():
        return device
    warnings.warn(f"this {kind} was stored from {device}, which is not present; it is on cpu now", stacklevel=4)
    return "cpu"

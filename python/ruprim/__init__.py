"""Elementwise functions, reductions, scans, sorting and indexing, with NumPy's names and rules, on any device.

They take NumPy arrays, torch and CuPy tensors and `ruda.Tensor`. A result has the type and the device of the first
array operand.
"""

from ruprim import _elementwise, kernel
from ruprim._arranging import concatenate, flip, pad, repeat, roll, stack, tile, tril, triu
from ruprim._elementwise import *  # noqa: F403
from ruprim._indexing import compress, nonzero, put_along_axis, scatter_add, take, take_along_axis
from ruprim._reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    max,
    mean,
    min,
    prod,
    segment_reduce,
    std,
    sum,
    var,
)
from ruprim._scans import cummax, cummin, cumprod, cumsum, segment_scan
from ruprim._sorting import TopK, argsort, bincount, histogram, searchsorted, sort, topk, unique

__all__ = [
    "TopK",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "compress",
    "concatenate",
    "count_nonzero",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "flip",
    "histogram",
    "kernel",
    "max",
    "mean",
    "min",
    "nonzero",
    "pad",
    "prod",
    "put_along_axis",
    "repeat",
    "roll",
    "scatter_add",
    "searchsorted",
    "segment_reduce",
    "segment_scan",
    "sort",
    "stack",
    "std",
    "sum",
    "take",
    "take_along_axis",
    "tile",
    "topk",
    "tril",
    "triu",
    "unique",
    "var",
]
__all__ += _elementwise.__all__

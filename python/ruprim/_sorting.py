"""Sorting, searching and counting."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ruda import _native
from ruda._types import Array

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


class TopK(NamedTuple):
    """What `topk` gives: the elements, and their int64 positions along the axis."""

    values: Array
    indices: Array


TopK.__module__ = "ruprim"


def sort(
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
    out: Array | None = None,
) -> Array:
    """The elements in order along an axis, or with None flattened. NaN is last, in either direction.

    The sort is stable, whatever `kind` and `stable` say.
    """
    if kind not in _KINDS:
        raise ValueError(f"sort: kind must be one of {_KINDS}, not {kind!r}")
    return _native.sort(a, axis, descending, False, out)


def argsort(
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
    out: Array | None = None,
) -> Array:
    """Where the elements of `sort` come from. Equal elements keep their order, in either direction."""
    if kind not in _KINDS:
        raise ValueError(f"argsort: kind must be one of {_KINDS}, not {kind!r}")
    return _native.sort(a, axis, descending, True, out)


def topk(x: Array, k: int, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` largest or smallest elements along an axis, in order, and their indices.

    Of equal elements the first wins. NaN counts as larger than any number, as in `torch.topk`.
    """
    return TopK(*_native.topk(x, k, axis, largest))


def searchsorted(a: Array, v: Array, side: Literal["left", "right"] = "left", sorter: Array | None = None) -> Array:
    """Where each of `v` would go in `a`, which is in ascending order or is put so by the indices `sorter`."""
    return _native.searchsorted(a, v, side, sorter)


def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Array:
    """The distinct elements, or slices along an axis, in ascending order. This waits for the device.

    With any `return_` flag, the result is a tuple that goes on with where each first occurs, the indices that rebuild
    `ar` from them, and how often each occurs.
    """
    results = _native.unique(ar, (bool(return_index), bool(return_inverse), bool(return_counts)), axis, equal_nan)
    return results if len(results) > 1 else results[0]


def bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    """How often each number from 0 up occurs, or the float64 sum of its weights. This waits for the device."""
    return _native.bincount(x, weights, minlength)


def histogram(
    a: Array,
    bins: int | Array = 10,
    range: Sequence[float] | None = None,
    density: bool | None = None,
    weights: Array | None = None,
) -> tuple[Array, Array]:
    """The count, or the sum of the weights, in each bin; and the edges.

    Args:
        bins: A count of equal bins, or their edges. Each has its lower edge, and the last has its upper one too.
        range: What equal bins cover; by default from the least element to the greatest, which waits for the device.
        density: Scales the histogram so that its area is one.
    """
    totals, edges = _native.histogram(a, bins, range, bool(density), weights)
    return totals, edges

"""Integers that are wider than the kernels' own."""

import operator
from typing import Any


def unsigned(name: str, value: Any, bits: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not 0 <= number < 1 << bits:
        raise ValueError(f"{name} must be from 0 to 2**{bits} - 1, not {number}")
    return number


def joined(name: str, value: Any, words: int) -> int:
    """From an integer, or from its words of 32 bits, the lowest first."""
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return unsigned(name, value, 32 * words)
    if len(value) != words:
        raise ValueError(f"{name} must have {words} words, not {len(value)}")
    return sum(unsigned(f"{name}[{place}]", word, 32) << 32 * place for place, word in enumerate(value))

"""Einsum, contractions, permutations and reductions, by the labels of axes.

Modes are a string with a letter for each axis, or a sequence of integers or names. Results are contiguous.
"""

from rutensor import kernel
from rutensor._by_modes import elementwise, permute, reduce
from rutensor._products import PathInfo, contract, einsum, einsum_path, tensordot

__all__ = ["PathInfo", "contract", "einsum", "einsum_path", "elementwise", "kernel", "permute", "reduce", "tensordot"]

"""The device's kernels, by their operators' names.

A kernel raises ValueError, TypeError or NotImplementedError for what it does not take, before it has written anything.
"""

from ruda_torch._kernels import (
    elementwise,
    indexing,
    layers,
    memory,
    optimizers,
    products,
    recurrent,
    reductions,
    sampling,
)
from ruda_torch._kernels.table import COMPOSITES, KERNELS

__all__ = [
    "COMPOSITES",
    "KERNELS",
    "elementwise",
    "indexing",
    "layers",
    "memory",
    "optimizers",
    "products",
    "recurrent",
    "reductions",
    "sampling",
]

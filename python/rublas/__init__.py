"""Dense linear algebra on NumPy arrays, torch and CuPy tensors and `ruda.Tensor`, on any device.

A result has the type and the device of the first array operand.
"""

from rublas import kernel
from rublas._int4 import int4_matmul, quantize_int4
from rublas._matmul import gemm, grouped_matmul, linear, matmul
from rublas._triangular import trmm, trsm, trsv
from rublas._updates import gemv, ger, herk, symm, syrk
from rublas._vectors import asum, axpy, cross, dot, iamax, nrm2, rot, scal, swap, vdot
from ruda._native import Int4Weight

__all__ = [
    "Int4Weight",
    "asum",
    "axpy",
    "cross",
    "dot",
    "gemm",
    "gemv",
    "ger",
    "grouped_matmul",
    "herk",
    "iamax",
    "int4_matmul",
    "kernel",
    "linear",
    "matmul",
    "nrm2",
    "quantize_int4",
    "rot",
    "scal",
    "swap",
    "symm",
    "syrk",
    "trmm",
    "trsm",
    "trsv",
    "vdot",
]

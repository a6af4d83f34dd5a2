"""Sparse matrices in six formats, with their products, triangular solves, preconditioners and iterative solvers.

Where a function takes a matrix, a SciPy, torch or CuPy one will do, and is converted for that call.
"""

from rusparse import kernel
from rusparse._construct import bsr_matrix, coo_matrix, csc_matrix, csr_matrix, ell_matrix, hyb_matrix
from rusparse._files import read_mtx, write_mtx
from rusparse._matrix import Matrix, asmatrix
from rusparse._products import gemmi, sddmm, spgemm, spmm, spmv
from rusparse._solvers import Factors, bicgstab, cg, gtsv, ic0, ilu0, spsm, spsv
from rusparse._vectors import axpyi, doti, gather, gather_zero, roti, scatter

__all__ = [
    "Factors",
    "Matrix",
    "asmatrix",
    "axpyi",
    "bicgstab",
    "bsr_matrix",
    "cg",
    "coo_matrix",
    "csc_matrix",
    "csr_matrix",
    "doti",
    "ell_matrix",
    "gather",
    "gather_zero",
    "gemmi",
    "gtsv",
    "hyb_matrix",
    "ic0",
    "ilu0",
    "kernel",
    "read_mtx",
    "roti",
    "scatter",
    "sddmm",
    "spgemm",
    "spmm",
    "spmv",
    "spsm",
    "spsv",
    "write_mtx",
]

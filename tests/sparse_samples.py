"""Sparse matrices of every texture, with SciPy's as their reference."""

import ml_dtypes
import numpy as np
from scipy import sparse

import ruda
import rusparse
from helpers import random, widened

FORMATS = ["coo", "csr", "csc", "bsr", "ell", "hyb"]
EXACT = ["float32", "float64", "complex64", "complex128"]


def scattered(shape, lengths, dtype="float64", seed=0):
    """Rows of these lengths, in float64 or complex128, with values that `dtype` holds."""
    generator, lengths = np.random.default_rng(seed), np.minimum(np.broadcast_to(lengths, shape[:1]), shape[1])
    indices = [np.sort(generator.choice(shape[1], length, replace=False)) for length in lengths]
    values = widened(random((int(lengths.sum()),), dtype, seed))
    return sparse.csr_array((values, np.concatenate([[], *indices]).astype(int), np.cumsum([0, *lengths])), shape)


def uneven(shape, dtype="float64", seed=0):
    """With empty rows at both ends and within."""
    lengths = np.random.default_rng(seed).choice([0, 0, 1, 2, 3, 7, 40], shape[0])
    lengths[:1] = lengths[-1:] = 0
    return scattered(shape, lengths, dtype, seed)


def laplacian(side):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, "csr")


def dominant(side, dtype="float64", length=6, hermitian=False):
    """So its triangles are well conditioned, and it is definite if Hermitian."""
    a = scattered((side, side), length, dtype)
    a = a + a.conj().T if hermitian else a
    a = (a + sparse.diags_array(abs(a).sum(0) + abs(a).sum(1) + 1)).tocsr()
    a.data = widened(a.data.astype(dtype))
    return a


def ours(a, device, format="csr", dtype=None, **options):
    matrix = rusparse.asmatrix(a, format, **options)
    return (matrix.astype(dtype) if dtype else matrix).to(device)


def assert_near(result, exact, magnitude, terms=16):
    """It may be off by its own rounding, and by that of so many additions of terms of this magnitude."""
    result = ruda.asarray(result).numpy()
    eps = float(ml_dtypes.finfo(result.dtype).eps)
    assert result.shape == exact.shape
    allowed = min(eps, 2.0**-23) * (8 + np.sqrt(terms)) * magnitude + eps * abs(exact)
    wrong = ~(abs(widened(result) - exact) <= allowed + float(ml_dtypes.finfo(result.dtype).smallest_subnormal))
    assert not wrong.any(), f"{wrong.sum()} of {wrong.size} are wrong, the first at {np.argwhere(wrong)[0]}"


def assert_matrix(result, exact, magnitude=None):
    """The same entries in canonical order, whose values are equal or else near."""
    result, exact = result.to("cpu").asformat("csr"), sparse.csr_array(exact, copy=True)
    exact.sum_duplicates()
    assert result.shape == exact.shape
    np.testing.assert_array_equal(result.indptr, exact.indptr)
    np.testing.assert_array_equal(result.indices, exact.indices)
    if magnitude is None:
        np.testing.assert_array_equal(widened(result.data.numpy()), exact.data)
    elif exact.nnz:
        assert_near(result.data, exact.data, sparse.csr_array(magnitude)[exact.tocoo().coords], 1000)

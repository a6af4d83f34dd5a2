"""Bad calls get a clear error, and change nothing."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import rublas
import ruda
from rublas import Int4Weight, gemm, linear, matmul

ones = np.ones
SQUARE = ones((2, 2))
WEIGHT = rublas.quantize_int4(ones((4, 2)))
WORDS = ones((2, 1), np.int32)
HUGE = np.broadcast_to(np.float32(1), (2**40, 1))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (
            ValueError,
            "matmul: a is 4x3 and b is 5x2; the inner sizes must match",
            lambda: matmul(ones((4, 3)), ones((5, 2))),
        ),
        (ValueError, r"matmul: a is \(\) .* at least one axis", lambda: matmul(2.0, SQUARE)),
        (ValueError, "batch sizes must match", lambda: matmul(ones((2, 2, 2)), ones((3, 2, 2)))),
        (ValueError, r"gemm: a is 2x3 \(to be transposed\)", lambda: gemm(ones((2, 3)), ones((3, 2)), trans_a="T")),
        (ValueError, "gemm: c is 3x2, which does not broadcast", lambda: gemm(SQUARE, SQUARE, ones((3, 2)))),
        (ValueError, "gemm: beta is 2, but there is no c", lambda: gemm(SQUARE, SQUARE, beta=2)),
        (ValueError, 'gemm: trans must be "N", "T" or "C"', lambda: gemm(SQUARE, SQUARE, trans_b="X")),
        (TypeError, "gemm: trans_a must be a string, not bool", lambda: gemm(SQUARE, SQUARE, trans_a=True)),
        (TypeError, "gemm: alpha must be a number, not str", lambda: gemm(SQUARE, SQUARE, alpha="2")),
        (TypeError, "gemm: alpha must be a number", lambda: gemm(SQUARE, SQUARE, alpha=SQUARE)),
        (ValueError, "linear: x is 2x2 and weight is 2x3", lambda: linear(SQUARE, ones((2, 3)))),
        (ValueError, r"weight must be \[N, K\]", lambda: linear(SQUARE, ones((2, 2, 2)))),
        (ValueError, r"linear: bias is \(3,\)", lambda: linear(SQUARE, SQUARE, ones(3))),
        (ValueError, "linear: activation must be", lambda: linear(SQUARE, SQUARE, activation="tanh")),
        (TypeError, "cannot give int64", lambda: linear([[1]], [[1]], activation="gelu")),
        (TypeError, "cannot give complex128", lambda: linear([[1j]], [[1]], activation="relu")),
        (ValueError, "matmul: precision must be", lambda: matmul(SQUARE, SQUARE, precision="half")),
        (TypeError, "a float64 result cannot be stored as int32", lambda: matmul(SQUARE, SQUARE, out_dtype="int32")),
        (TypeError, "matmul: dtype float8 is not supported", lambda: matmul(SQUARE, SQUARE, out_dtype="float8")),
        (TypeError, "matmul: dtype object is not supported", lambda: matmul(SQUARE.astype(object), SQUARE)),
        (TypeError, "matmul: this str is not an array", lambda: matmul("abc", SQUARE)),
        (TypeError, "matmul: this NoneType is not an array", lambda: matmul(None, SQUARE)),
        (ValueError, "matmul: .*inhomogeneous", lambda: matmul([[1, 2], [3]], SQUARE)),
        (TypeError, "mask would be ignored", lambda: matmul(np.ma.masked_equal(SQUARE, 0), SQUARE)),
        (TypeError, "an output must be an array, not list", lambda: matmul(SQUARE, SQUARE, out=SQUARE.tolist())),
        (ValueError, "out is read-only", lambda: matmul(SQUARE, SQUARE, out=np.frombuffer(bytes(32)).reshape(2, 2))),
        (ValueError, "elements overlap", lambda: matmul(SQUARE, SQUARE, out=as_strided(ones(3), (2, 2), (8, 8)))),
        (ValueError, "33 axes are more than the limit", lambda: matmul(ones((1,) * 33), SQUARE)),
        (ValueError, "matmul: shape .* is too large", lambda: matmul(HUGE, HUGE.T)),
        (MemoryError, "matmul: cannot allocate", lambda: matmul(HUGE, ones((1, 1024)))),
        (ValueError, r"dot: x is \(2,\) and y is \(3,\)", lambda: rublas.dot(ones(2), ones(3))),
        (ValueError, "vdot: x has 4 elements and y has 3", lambda: rublas.vdot(SQUARE, ones(3))),
        (ValueError, "axpy: .*broadcast", lambda: rublas.axpy(1, SQUARE, ones(3))),
        (TypeError, "scal: alpha must be a number", lambda: rublas.scal(SQUARE, 2)),
        (ValueError, "iamax: .*empty", lambda: rublas.iamax([])),
        (TypeError, "rot: c must be real", lambda: rublas.rot(SQUARE, SQUARE, 1j, 0)),
        (TypeError, "swap: out must be a tuple of 2", lambda: rublas.swap(SQUARE, SQUARE, out=SQUARE)),
        (ValueError, "swap: x is 2x2 and y is", lambda: rublas.swap(SQUARE, ones(2))),
        (ValueError, "cross: the vectors must have 3 elements", lambda: rublas.cross(SQUARE, SQUARE)),
        (ValueError, "gemv: .*x must end in 2", lambda: rublas.gemv(ones((2, 3)), ones(3), trans="T")),
        (ValueError, "ger: x must have an axis", lambda: rublas.ger(1, ones(2))),
        (TypeError, "herk: alpha and beta must be real", lambda: rublas.herk(SQUARE, alpha=1j)),
        (ValueError, 'syrk: trans must be "N" or "T"', lambda: rublas.syrk(SQUARE * 1j, trans="C")),
        (ValueError, "symm: a must be square", lambda: rublas.symm(ones((2, 3)), SQUARE)),
        (ValueError, "trsm: .*b must have 2 columns", lambda: rublas.trsm(SQUARE, ones((2, 3)), side="right")),
        (ValueError, "trsm: side must be", lambda: rublas.trsm(SQUARE, SQUARE, side="L")),
        (TypeError, "trmm: lower must be True or False", lambda: rublas.trmm(SQUARE, SQUARE, lower="U")),
        (ValueError, "trsv: .*b must end in 2", lambda: rublas.trsv(SQUARE, ones(3))),
        (ValueError, "grouped_matmul: 1 groups need 2 offsets", lambda: rublas.grouped_matmul(SQUARE, [SQUARE], [0])),
        (TypeError, "offsets must be integers", lambda: rublas.grouped_matmul(SQUARE, [SQUARE], [0.0, 2.0])),
        (ValueError, r"weights \[E, K, N\]", lambda: rublas.grouped_matmul(SQUARE, SQUARE, [0, 2])),
        (ValueError, "quantize_int4: group_size must be positive", lambda: rublas.quantize_int4(SQUARE, 0)),
        (ValueError, "quantize_int4: .*infinity or a NaN", lambda: rublas.quantize_int4([[1, np.nan]])),
        (ValueError, "quantize_int4: .*infinity or a NaN", lambda: rublas.quantize_int4([[1, -np.inf]])),
        (TypeError, "int4_matmul: weight must be of type Int4Weight", lambda: rublas.int4_matmul(SQUARE, SQUARE)),
        (TypeError, "int4_matmul: x must be .*, not float64", lambda: rublas.int4_matmul(SQUARE, WEIGHT)),
        (ValueError, "int4_matmul: .*last sizes must match", lambda: rublas.int4_matmul([1, 2, 3], WEIGHT)),
        (ValueError, "int4_matmul: bias must have 4", lambda: rublas.int4_matmul([1, 2], WEIGHT, [1, 2])),
        (TypeError, "from_awq: qweight must be int32", lambda: Int4Weight.from_awq(SQUARE, WORDS, SQUARE)),
        (ValueError, "from_awq: qzeros is 2x1", lambda: Int4Weight.from_awq(WORDS, WORDS, ones((2, 2), "f2"))),
        (
            ValueError,
            "version must be 1 or 2",
            lambda: Int4Weight.from_gptq(WORDS, WORDS, ones((2, 8), "f2"), version=3),
        ),
        (
            ValueError,
            "needs a group from 0 to 1",
            lambda: Int4Weight.from_gptq(WORDS.repeat(8, 1), WORDS, ones((2, 8), "f2"), [2] * 16),
        ),
    ],
)
def test_message(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("error", "shape", "dtype", "options"),
    [
        (ValueError, (2, 3), "float64", {}),
        (ValueError, (1, 2, 2), "float64", {}),
        (TypeError, (2, 2), "int64", {}),
        (TypeError, (2, 2), "float64", {"out_dtype": "float32"}),
        (TypeError, (2, 2), "float64", {"alpha": 1j}),
    ],
)
def test_a_refused_call_leaves_out_alone(device, error, shape, dtype, options):
    x, out = ruda.asarray(SQUARE, device=device), ruda.full(shape, 7, dtype, device)
    with pytest.raises(error):
        gemm(x, x, out=out, **options)
    assert (out.numpy() == 7).all()


def test_different_devices_are_both_named(gpu):
    with pytest.raises(ValueError, match="matmul: a is on cpu and b is on cuda:0"):
        matmul(SQUARE, ruda.asarray(SQUARE, device=gpu))

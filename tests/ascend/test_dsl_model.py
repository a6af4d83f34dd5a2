"""The model's compiler refuses what the 310 could not run, and computes as badly as it might."""

import json

import numpy as np
import pytest

import ruda
from ruda._te import graph, patterns, schedule, vector
from ruda._te.functions import FUNCTIONS
from ruda._te.graph import ChipError, placeholder

HALF, SINGLE, WHOLE = (placeholder([4, 16], dtype) for dtype in ("float16", "float32", "int32"))
TILES = placeholder([1, 1, 16, 16], "float16")
FRACTAL = {"format_a": "FRACTAL_NZ", "format_b": "FRACTAL_NZ"}


@pytest.mark.parametrize(
    ("message", "formula"),
    [
        ("vexp takes float16 on the Ascend310, not float32", lambda: vector.vexp(SINGLE)),
        ("vlog takes float16", lambda: vector.vlog(SINGLE)),
        ("vcmp takes float16", lambda: vector.vcmp(SINGLE, SINGLE)),
        ("vcmpsel takes float16", lambda: vector.vcmpsel(SINGLE)),
        ("floor takes float16", lambda: vector.floor(SINGLE)),
        ("vdiv takes float16, float32", lambda: vector.vdiv(WHOLE, WHOLE)),
        ("vand takes int16", lambda: vector.vand(HALF, HALF)),
        ("cast_to takes", lambda: vector.cast_to(HALF, "uint16")),
        ("needs one dtype", lambda: vector.vadd(HALF, SINGLE)),
        ("does not broadcast", lambda: vector.vadd(HALF, placeholder([1, 16], "float16"))),
        ("gather takes no dtype", lambda: FUNCTIONS["gather"](HALF, WHOLE)),
        ("there is no float64", lambda: placeholder([4], "float64")),
        ("there is no bfloat16", lambda: placeholder([4], "bfloat16")),
        ("1 to 8 axes", lambda: placeholder([1] * 9, "float16")),
        ("more than 2147483647 elements", lambda: placeholder([2**16, 2**15], "int8")),
        ("matmul takes float16", lambda: patterns.matmul(SINGLE, SINGLE)),
        ("whole 16x16 tiles", lambda: patterns.matmul(HALF, HALF, trans_b=True)),
        ("is not in FRACTAL_NZ", lambda: patterns.matmul(HALF, HALF, **FRACTAL)),
        ("inner sizes", lambda: patterns.matmul(TILES, placeholder([1, 2, 16, 16], "float16"), **FRACTAL)),
        ("must be called inside OpContext", lambda: patterns.transpose(HALF, [1, 0])),
        ("must be called inside tvm.target.cce", lambda: schedule.auto_schedule(vector.vabs(HALF))),
    ],
)
def test_a_call_that_the_chip_lacks_is_refused(message, formula):
    with pytest.raises(ChipError, match=message):
        formula()


@pytest.mark.parametrize(
    ("message", "x", "formula"),
    [
        ("cannot hold all of", HALF, lambda x: patterns.reduce_sum(patterns.reduce_max(x, 0), 0)),
        ("broadcast cannot follow", HALF, lambda x: vector.broadcast(patterns.reduce_sum(x, 0), x.shape)),
        ("kernel's own inputs", HALF, lambda x: patterns.concat([vector.vabs(x), x], 0)),
        ("nothing can follow", HALF, lambda x: vector.vabs(patterns.concat([x, x], 0))),
        ("kernel's own inputs", TILES, lambda x: patterns.matmul(vector.vabs(x), x, **FRACTAL)),
        ("must be computed", HALF, lambda x: x),
        ("tensor_list must be", HALF, lambda x: vector.vabs(SINGLE)),
        ("not in the flowtable", HALF, lambda x: vector.vmuls(x, graph.Variable("n"))),
    ],
)
def test_a_graph_that_is_not_one_kernel_is_refused(build, message, x, formula):
    with pytest.raises(ChipError, match=message):
        build([x], [formula(x)])


@pytest.fixture
def run(build, npu):
    def result(formula, *operands):
        inputs = [placeholder(operand.shape, operand.dtype.name) for operand in operands]
        output = formula(*inputs)
        out = ruda.empty(output.shape, output.dtype, npu)
        ruda.Kernel.from_te(build(inputs, [output])).launch([ruda.asarray(x, device=npu) for x in operands], [out])
        return out.numpy()

    return result


def test_reciprocals_are_rough(run):
    x = np.geomspace(1e-20, 1e20, 4000).astype(np.float32)
    for formula, exact, (least, most) in [
        (vector.vrec, 1 / x, (8, 7)),
        (vector.vrsqrt, x**-0.5, (8, 7)),
        (lambda x: vector.vrec(x, "high_precision"), 1 / x, (16, 14)),
        (vector.vsqrt, x**0.5, (8, 7)),
    ]:
        assert 2.0**-least < abs(run(formula, x) / exact - 1).max() < 2.0**-most


def test_overflow_saturates_and_nan_is_lost(run):
    x = np.array([40000, -40000, np.inf, np.nan, 1], np.float16)
    assert run(vector.vadd, x, x).tolist() == [65504, -65504, 65504, 0, 2]
    assert run(vector.vmul, *[np.array([2**20, -(2**20), 7], np.int32)] * 2).tolist() == [2**31 - 1, 2**31 - 1, 49]


def test_some_float32_work_passes_through_float16(run):
    x = np.array([[2049, 1]], np.float32)
    assert run(lambda x: vector.cast_to(x, "int32"), x).tolist() == [[2048, 1]]
    assert run(lambda x: patterns.reduce_max(x, 1), x).tolist() == [2048]
    assert run(lambda x: patterns.reduce_max(x, 1, impl_mode="high_precision"), x).tolist() == [2049]
    assert run(lambda x: patterns.reduce_sum(x, 0), np.ones(4096, np.float16)).tolist() == [2048]


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (lambda a, b: vector.vmadd(a, b, a), lambda a, b: a * a + b),
        (lambda a, b: vector.vmla(a, b, a), lambda a, b: a * b + a),
        (lambda a, b: vector.vaxpy(a, b, 3), lambda a, b: a * 3 + b),
        (vector.vsubrelu, lambda a, b: np.maximum(a - b, 0)),
        (
            lambda a, b: vector.vadd(vector.clip(a, 2, -1), vector.vlrelu(b, 0.5)),
            lambda a, b: a.clip(-1, 2) + np.maximum(b, b / 2),
        ),
        (lambda a, b: vector.vcmpsel(a, b, "gt"), np.maximum),
        (
            lambda a, b: vector.vlogic(vector.vcmp(a, 0, "ge"), vector.vcmp(a, b), "logic_or"),
            lambda a, b: (a >= 0) | (a < b),
        ),
        (
            lambda a, b: vector.vand(vector.round(a), vector.vnot(vector.floor(b))),
            lambda a, b: np.rint(a).astype(int) & ~np.floor(b).astype(int),
        ),
        (lambda a, b: patterns.reduce_mean(vector.vmul(a, b), 0), lambda a, b: (a * b).mean(0)),
        (lambda a, b: patterns.matmul(a, b, trans_a=True, alpha_num=5, dst_dtype="float32"), lambda a, b: a.T @ b),
    ],
)
def test_the_functions_mean_what_te_s_do(run, formula, reference):
    a, b = np.random.default_rng(0).integers(-8, 9, (2, 16, 32)) / 2
    np.testing.assert_array_equal(run(formula, a.astype(np.float16), b.astype(np.float16)), reference(a, b))


def test_the_metadata_is_te_s(build):
    description = json.loads(build([HALF], [vector.vabs(patterns.reduce_sum(HALF, 0))], "tail").read_text())
    assert (description["kernelName"], description["blockDim"]) == ("tail__kernel0", 2)
    assert description["workspace"]["size"] == [32]
    with pytest.raises(ChipError, match="not a C name"):
        build([HALF], [vector.vabs(HALF)], "a-b")

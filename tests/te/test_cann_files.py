"""Operator files that were written for CANN."""

import sys
from pathlib import Path

import numpy as np
import pytest

import ruda
from helpers import assert_same, is_ascend, random, widened
from operators import run
from ruda import te

OLD, NEW = (Path(__file__).parent / "cann" / name for name in ("of_2019.py", "of_today.py"))


def described(array):
    return {
        "shape": array.shape,
        "dtype": array.dtype.name,
        "format": "ND",
        "ori_shape": array.shape,
        "ori_format": "ND",
    }


def test_the_guides_reduction(device):
    x = np.arange(24, dtype="float16").reshape(2, 3, 4) / 2
    kernel = te.load(OLD, "reduction")((2, 3, 4), "float16", 1, "SUM", 2)
    assert kernel.name == "Reduction"
    assert_same(run(kernel, device, x), 2 * x.sum((1, 2)))
    assert not {"te", "tbe", "topi", "impl"} & set(sys.modules)


def test_the_2018_sign_is_right_for_every_finite_half(device):
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    x = x[np.isfinite(x)].reshape(1, 62, -1)
    assert_same(run(te.load(OLD, "sign")(x.shape, "float16"), device, x), np.sign(x))


def test_float32_is_precise_on_the_host_and_passes_through_float16_on_the_chip(device):
    x = random((3, 50), "float32")
    for path, name, exact in [(OLD, "softplus", np.logaddexp(0, widened(x))), (NEW, "exp", np.exp(widened(x)))]:
        result = run(te.load(path, name)(described(x), described(x)), device, x)
        assert (result.shape, result.dtype) == (x.shape, x.dtype)
        error = abs(result - exact).max() / exact.max()
        assert 1e-5 < error < 2e-3 if is_ascend(device) else error < 2e-7


def test_a_broadcast_with_joined_axes(device):
    x, y = np.rint(random((2, 3, 4, 5), "float32") * 9), np.rint(random((4, 5), "float32"))
    kernel = te.load(NEW, "distance")(described(x), described(y), described(x), kernel_name="far")
    assert_same(run(kernel, device, x, y), (x - y) ** 2)


def test_mistakes(tmp_path):
    x, distance = np.ones((2, 3), "float16"), te.load(NEW, "distance")
    kernel = te.load(OLD, "sign")((2, 3), "float16")
    (tmp_path / "other.py").write_text("from tbe.dsl.base import operation")
    for call, error, message in [
        (lambda: te.load(NEW, "imperative")({}, {}), ruda.UnsupportedError, r"of_today.py:\d+: this operator uses TIK"),
        (lambda: te.load(NEW, "nothing"), ValueError, "has no function nothing"),
        (lambda: te.load(tmp_path / "other.py", "f"), ImportError, "Ruda does not provide CANN's tbe.dsl.base"),
        (lambda: distance(described(x), described(x.T), {}), te.OperatorError, r"of_today.py:\d+: .* do not broadcast"),
        (lambda: distance(*[described(x.astype("int8"))] * 3), te.OperatorError, "dtype of x must be one of"),
        (
            lambda: distance(described(x), described(x.astype("float32")), {}),
            te.OperatorError,
            "inputs dtype not equal",
        ),
        (lambda: distance(x, x, x), te.OperatorError, "x is a REQUIRED_INPUT"),
        (
            lambda: te.load(OLD, "reduction")((2,), "float16", 1, "SUM", 2),
            te.OperatorError,
            "axes must be from -1 to 0",
        ),
        (lambda: kernel(x.T), ValueError, r"data has shape \(3, 2\), and the kernel was built for \(2, 3\)"),
        (lambda: kernel(x.astype("float32")), TypeError, "built for float16"),
        (lambda: kernel(x, x), TypeError, "takes 1 array"),
    ]:
        with pytest.raises(error, match=message):
            call()

"""Reductions against NumPy in float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import ruda
import ruprim
from helpers import (
    DTYPES,
    LAYOUTS,
    as_supported,
    assert_same,
    for_numpy,
    place,
    promised,
    random,
    widened,
    with_specials,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROUNDED = ["sum", "prod", "mean", "var", "std"]
EXACT = ["min", "max", "argmin", "argmax", "any", "all", "count_nonzero"]


def assert_reduction(name, values, x, **options):
    result = getattr(ruprim, name)(x, **options).numpy()
    expected = np.asarray(getattr(np, name)(for_numpy(values), **options))
    if values.dtype == ml_dtypes.bfloat16 and expected.dtype == np.float32:
        expected = expected.astype(values.dtype)
    if name in EXACT or expected.dtype.kind in "iu":
        assert_same(result, expected)
        return
    # Along an outer axis NumPy adds one by one, so float64 would not be exact enough to judge float64.
    exact = getattr(np, name)(widened(values) * np.longdouble(1), **options)
    size = getattr(np, name)(abs(widened(values)), **options) if name in ("sum", "mean") else abs(exact)
    limits, count = ml_dtypes.finfo(expected.dtype), values.size // max(1, expected.size)
    steps = 4 + (count if name == "prod" else np.log2(count + 1))
    allowed = steps * min(float(limits.eps), 2.0**-23) * size + float(limits.eps) * abs(exact)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    close = abs(widened(result) - exact) <= allowed + float(limits.smallest_normal)
    assert (close | (np.isnan(exact) & np.isnan(widened(result)))).all()


@pytest.mark.parametrize("name", ["sum", "var", "min", "count_nonzero"])
def test_down_narrow_columns(torch_device, name):
    for dtype, width in itertools.product(["float32", "float64", "int8"], [8, 10, 37, 63]):
        values = random((2, 203, width), dtype)
        assert_reduction(name, values, place(values, torch_device), axis=1)


@pytest.mark.parametrize("name", ["sum", "var", "argmin"])
def test_down_a_few_long_rows(torch_device, name):
    for rows in (11, 64):
        values = random((rows, 270_001), "float32")
        assert_reduction(name, values, place(values, torch_device), axis=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ROUNDED + EXACT)
def test_every_dtype(device, name, dtype):
    values = random((20, 24) if name == "prod" else (130, 200), dtype)
    for axis in (None, 0, 1):
        with as_supported(device, f"ruprim.{name}", dtype):
            assert_reduction(name, values, place(values, device), axis=axis)


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32", "complex128"])
@pytest.mark.parametrize("name", EXACT[:4])
def test_nan_and_ties_give_the_first(device, name, dtype):
    for shape, layout in [((300, 5), "dense"), ((70, 4100), "transposed")]:
        values = with_specials(shape, dtype)
        for values_, axis in itertools.product([values, np.nan_to_num(values), np.zeros_like(values)], [None, 0, 1]):
            if not promised(device, f"ruprim.{name}", [values_], values_).all():
                continue
            x = place(values_, device, layout)
            if dtype == "complex128" and "arg" not in name:
                assert_same(np.isnan(getattr(ruprim, name)(x, axis).numpy()), np.isnan(values_).any(axis))
            else:
                assert_reduction(name, values_, x, axis=axis)


@given(array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=20), st.sampled_from(LAYOUTS), st.data())
def test_any_axes_and_layout(device, shape, layout, data):
    values = random(shape, "float32")
    axes = tuple(axis - len(shape) * (axis % 2) for axis in range(len(shape)) if data.draw(st.booleans()))
    name = data.draw(st.sampled_from(["sum", "var", "max"] if values.size else ["sum", "mean", "all", "prod"]))
    assert_reduction(name, values, place(values, device, layout), axis=axes, keepdims=data.draw(st.booleans()))


SHAPES = [(3_000_001,), (700_000, 3), (3, 700_000), (1500, 2052), (9000, 33), (40, 9000), (33, 64, 515), (5000, 4, 5)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", ["sum", "std", "argmax"])
def test_shapes_beyond_one_part(device, name, shape):
    values = random(shape, "float32")
    axes = [None, *range(len(shape))] + ([(0, 2)] if len(shape) == 3 and name != "argmax" else [])
    for layout, axis in itertools.product(["dense", "offset", "reversed"], axes):
        assert_reduction(name, values, place(values, device, layout), axis=axis)


@pytest.mark.parametrize("name", ["sum", "var", "argmax"])
def test_results_in_another_order_than_the_operand(torch_device, name):
    values = random((9, 130, 3, 7), "float32")
    for order, axis in itertools.product([(3, 2, 1, 0), (0, 2, 1, 3), (2, 0, 3, 1)], range(4)):
        assert_reduction(name, values.transpose(order), place(values, torch_device).transpose(order), axis=axis)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize("place_of_exception", [None, 0, 70_000, -1])
def test_one_element_settles_a_long_any_or_all(device, dtype, place_of_exception):
    for usual, name in itertools.product([0, 1], ["any", "all", "min", "max"]):
        values = np.full(300_000, usual, dtype)
        if place_of_exception is not None:
            values[place_of_exception] = 1 - usual
        assert_reduction(name, values, place(values, device), keepdims=bool(usual))


def test_long_sums_stay_accurate_along_every_axis(device):
    for shape, axis in [((1_000_000, 2), 0), ((1_000_000, 16), 0), ((2, 1_000_000), 1)]:
        sums = ruprim.sum(ruda.full(shape, 0.1, "float32", device), axis).numpy()
        np.testing.assert_allclose(sums, 100000.0015, rtol=1e-6)
    assert ruprim.sum(ruda.ones(1 << 25, "float32", device)).item() == 1 << 25


def test_half_sums_do_not_overflow_on_the_way(device):
    assert ruprim.mean(ruda.full(8, 30000, "float16", device)).item() == 30000
    assert ruprim.sum(ruda.asarray([60000, 60000, -60000, -60000], "float16", device)).item() == 0


def test_a_variance_loses_nothing_to_the_mean(device):
    values = random((100_000,), "float32") + np.float32(1e4)
    np.testing.assert_allclose(ruprim.var(place(values, device), ddof=1).item(), widened(values).var(ddof=1), rtol=1e-5)
    assert ruprim.std(place(values[:2], device), correction=5).item() == np.inf


@pytest.mark.parametrize("axis", [0, 1])
def test_a_variance_of_outliers_and_specials(torch_device, axis):
    values = random((6, 50_000), "float32")
    values[0, 0], values[1, -1], values[2], values[3, 777], values[4, 0], values[5] = (
        1e6,
        1e6,
        0.1,
        np.inf,
        np.nan,
        1e30,
    )
    values[5, ::2] *= -1
    result = ruprim.var(place(values if axis else values.T, torch_device), axis).numpy()
    np.testing.assert_allclose(result, [*widened(values[:3]).var(1), np.nan, np.nan, np.inf], rtol=1e-5, atol=1e-14)


def test_dtype_and_out(device):
    values = random((50, 7), "int8")
    x = place(values, device)
    for dtype in ("int8", "uint16", "float32", "bool"):
        assert_same(ruprim.sum(x, 0, dtype), np.sum(values, 0, dtype))
    out = ruda.zeros((2, 7), "float64", device)[1, ::-1]
    assert ruprim.sum(x, 0, out=out) is out
    assert_same(out, values.sum(0, np.float64))
    assert_same(ruprim.max(x, 0, out=x[0]), values.max(0))


def test_arg_reductions_over_several_axes(device):
    values = random((6, 7, 8), "float32")
    assert_same(ruprim.argmin(place(values, device), (0, 2)), values.transpose(1, 0, 2).reshape(7, -1).argmin(1))


def test_the_bits_depend_on_neither_threads_nor_address(device, threads):
    values = random((1200, 2100), "float32")
    results = []
    for count, shift in [(1, 0), (2, 1), (5, 0)]:
        threads(count)
        x = place(np.concatenate([np.zeros(shift, np.float32), values.ravel()]), device)[shift:].reshape(values.shape)
        calls = itertools.product([ruprim.sum, ruprim.var, ruprim.cumsum], [None, 0, 1])
        results.append([function(x, axis).numpy().tobytes() for function, axis in calls])
    assert results[0] == results[1] == results[2]


def test_positions_beyond_31_bits(device):
    x = ruda.zeros(2**31 + 8, "uint8", device)
    x[2**31 + 5] = 1
    assert ruprim.argmax(x).item() == 2**31 + 5
    assert ruprim.take(x, [2**31 + 5, -4]).tolist() == [1, 0]
    assert ruprim.cumsum(x, dtype="uint8")[-5:].tolist() == [0, 0, 1, 1, 1]
    ruprim.subtract(1, x, out=x)
    assert ruprim.count_nonzero(x).item() == 2**31 + 7
    del x
    ruda.empty_cache()

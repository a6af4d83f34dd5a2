"""Casts and strided copies."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import ruda
from helpers import COMPLEXES, DTYPES, FLOATS, INTEGERS, LAYOUTS, is_ascend, place, random


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_matches_numpy(device, source):
    for target in DTYPES:
        values = random((301,), source)
        if source in FLOATS + COMPLEXES and target in INTEGERS:
            values = (abs(values) * 20).astype(source)
        real = values.real if source in COMPLEXES and target not in [*COMPLEXES, "bool"] else values
        with np.errstate(over="ignore"):
            expected = (real.astype("float32") if source == "bfloat16" else real).astype(target)
        result = place(values, device).astype(target).numpy()
        assert (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes()), target


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_value_widens_and_comes_back(device, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    if is_ascend(device) and dtype == "float16":
        values = values[np.isfinite(values)]
    wide = place(values, device).astype("float32")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(wide.numpy(), values.astype("float32"))
        np.testing.assert_array_equal(wide.astype(dtype).numpy().astype("float32"), values.astype("float32"))


def test_halves_of_every_short_length(torch_device):
    for length in range(1, 50):
        values = random((length,), "float32")
        halves = place(values, torch_device).astype("float16")
        for step in (1, 3, -1):
            exact = values.astype("float16").astype("float32")[::step]
            np.testing.assert_array_equal(halves[::step].astype("float32").numpy(), exact)


def test_casts_that_numpy_leaves_undefined_agree_on_every_device(device):
    values = ruda.asarray([np.nan, 1e30, -1e30, -1.5, 300.0], device=device)
    assert values.astype("uint8").tolist() == [0, 255, 0, 255, 44]
    assert values.astype("int64").tolist() == [0, 2**63 - 1, -(2**63), -1, 300]


@given(array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=7), st.sampled_from(LAYOUTS), st.data())
def test_copies_of_any_layout(device, shape, layout, data):
    values, order = random(shape, "int16"), data.draw(st.permutations(range(len(shape))))
    copy = place(values, device, layout).transpose(order).copy()
    assert copy.numpy().flags.c_contiguous
    np.testing.assert_array_equal(copy.numpy(), values.transpose(order))


@pytest.mark.parametrize("shape", [(1000, 777), (3, 200001), (200001, 3)])
def test_large_transposing_cast(device, shape):
    values = random(shape, "float32")
    np.testing.assert_array_equal(place(values, device).T.astype("float64").numpy(), values.T)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_each_edge_of_a_transposed_tile(dtype):
    for shape in itertools.product([3, 4, 7, 8, 9, 15, 17, 23, 130], repeat=2):
        values = random(shape, dtype)
        for target in (dtype, "float32"):
            out = ruda.zeros(shape[::-1], target, "cpu")
            out[...] = place(values, "cpu").T
            np.testing.assert_array_equal(out.numpy(), values.T.astype(target))

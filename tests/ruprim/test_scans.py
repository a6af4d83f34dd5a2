"""Scans, and scans and reductions over segments."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import ruda
import ruprim
from helpers import DTYPES, LAYOUTS, assert_same, for_numpy, place, random, widened, with_specials

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
FLAGS = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]


def identity(op, dtype):
    if op in ("sum", "prod"):
        return op == "prod"
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    if dtype.kind == "b":
        return op == "min"
    infinity = np.inf if op == "min" else -np.inf
    return complex(infinity, infinity) if dtype.kind == "c" else infinity


def scanned(op, values, axis, exclusive=False, reverse=False):
    values = np.moveaxis(values, axis, 0)[:: -1 if reverse else 1]
    totals = UFUNCS[op].accumulate(values)
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], identity(op, totals.dtype)), totals[:-1]])
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", UFUNCS)
def test_every_dtype(device, op, dtype):
    shape = (12, 11) if op == "prod" else (150, 90)
    values = (with_specials if op in ("min", "max") and "complex" not in dtype else random)(shape, dtype)
    for axis, flags in [(0, FLAGS[2]), (1, FLAGS[0])]:
        result = getattr(ruprim, f"cum{op}")(place(values, device), axis, **flags).numpy()
        if values.dtype.kind in "biu":
            assert_same(result, scanned(op, values, axis, **flags))
        elif op in ("min", "max"):
            assert_same(result, scanned(op, for_numpy(values), axis, **flags).astype(dtype))
        else:
            exact, size = (scanned(op, x, axis, **flags) for x in (widened(values), abs(widened(values))))
            limits = ml_dtypes.finfo(dtype)
            allowed = 16 * min(float(limits.eps), 2.0**-23) * size + float(limits.eps) * abs(exact)
            assert result.dtype == dtype
            assert (abs(widened(result) - exact) <= allowed + float(limits.smallest_normal)).all()


@given(
    array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=20),
    st.sampled_from(LAYOUTS),
    st.sampled_from(FLAGS),
    st.data(),
)
def test_any_axis_and_layout(device, shape, layout, flags, data):
    values, axis = random(shape, "int32"), data.draw(st.sampled_from([None, *range(-len(shape), 0)]))
    expected = scanned("sum", values.ravel(), 0, **flags) if axis is None else scanned("sum", values, axis, **flags)
    assert_same(ruprim.cumsum(place(values, device, layout), axis, **flags), expected)


SHAPES = [(9_000_001,), (3, 300_001), (300_001, 3), (70, 20_000), (20_000, 70), (2, 8192), (40, 2, 5000)]


@pytest.mark.parametrize("flags", [FLAGS[0], FLAGS[3]], ids=["plain", "exclusive-reverse"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes_beyond_one_tile(device, shape, flags):
    values = random(shape, "int64")
    whole = (values % 2).astype(np.float32)
    for x, axis in itertools.product([values, whole], range(len(shape))):
        assert_same(ruprim.cumsum(place(x, device), axis, **flags), scanned("sum", x, axis, **flags))


@pytest.mark.parametrize("flags", [FLAGS[0], FLAGS[3]], ids=["plain", "exclusive-reverse"])
@pytest.mark.parametrize("dtype", ["int16", "float16"])
def test_short_axes_in_any_order(torch_device, dtype, flags):
    values = (random((21, 700, 5, 2), "int64") % 2).astype(dtype)
    for order, axis in itertools.product([(0, 1, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0)], range(4)):
        for x in [place(values, torch_device).transpose(order), place(values.transpose(order), torch_device)]:
            assert_same(ruprim.cumsum(x, axis, **flags), scanned("sum", values.transpose(order), axis, **flags))


def test_a_long_float_scan_is_accurate_and_repeats(device):
    x = ruda.full(1 << 25, 0.1, "float32", device)
    first, *others = (ruprim.cumsum(x).numpy() for _ in range(3))
    np.testing.assert_allclose(first[::997], np.arange(1, x.size + 1, 997) * float(np.float32(0.1)), rtol=1e-4)
    assert all(np.array_equal(first, other) for other in others)


def test_in_place_and_dtype(device):
    values = random((30, 20), "int16")
    x = place(values, device)
    assert_same(ruprim.cumsum(x, 1, "int16", out=x), values.cumsum(1, np.int16))


def offsets_for(rows, kind):
    generator = np.random.default_rng(0)
    cuts = {
        "one": [],
        "tiny": generator.integers(0, rows + 1, min(rows, 3000)),
        "uneven": [0, 0, 1, rows // 50, rows // 50, rows - 7, rows],
    }[kind]
    return np.array([0, *sorted(cuts), rows], np.int32)


SEGMENTED = [(2000,), (2_200_000,), (9000, 3), (5000, 40), (300, 2, 5)]


@pytest.mark.parametrize("kind", ["one", "tiny", "uneven"])
@pytest.mark.parametrize("shape", SEGMENTED, ids=str)
def test_segments(device, shape, kind):
    values, offsets = random(shape, "int32"), offsets_for(shape[0], kind)
    x, segments = place(values, device, "transposed" if len(shape) == 3 else "dense"), np.split(values, offsets[1:-1])
    for op in ("sum", "max"):
        expected = [UFUNCS[op].reduce(segment, initial=identity(op, values.dtype)) for segment in segments]
        assert_same(ruprim.segment_reduce(x, place(offsets, device), op), np.stack(expected))
    for op, flags in zip(["sum", "min", "max", "sum"], FLAGS, strict=True):
        expected = np.concatenate([scanned(op, segment, 0, **flags) for segment in segments])
        assert_same(ruprim.segment_scan(x, place(offsets, device), op, **flags), expected)


def test_segments_of_floats(device):
    x = ruda.asarray([60000, 60000, 2, 3, np.nan], "float16", device)
    for op, expected in [("mean", [60000, np.nan, 2.5, np.nan]), ("min", [60000, np.inf, 2, np.nan])]:
        assert_same(ruprim.segment_reduce(x, [0, 2, 2, 4, 5], op), np.array(expected, np.float16))
    assert ruprim.segment_reduce(x[2:4], [0, 0, 2], "prod").tolist() == [1, 6]
    assert ruprim.segment_reduce(x[:0], [0, 0]).tolist() == [0]
    assert ruprim.segment_reduce(x[:0], [0]).shape == (0,)
    total = ruprim.segment_reduce(ruda.full((1_000_000, 2), 0.1, "float32", device), [0, 1_000_000]).numpy()
    np.testing.assert_allclose(total, 100000.0015, rtol=1e-6)

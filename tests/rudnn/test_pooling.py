"""Pooling and interpolation, against torch in float64."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import rudnn
from autograd import assert_close, assert_layer, for_torch, functional, placed
from helpers import FLOATS, LAYOUTS, as_supported, assert_same, place, random

EVERY_LAYOUT = st.sampled_from([*LAYOUTS, "channels_last"])


def per_axis(data, rank, low, high):
    return data.draw(st.tuples(*[st.integers(low, high)] * rank))


def assume_torch_takes(name, x, **options):
    try:
        assume(getattr(functional, name)(for_torch(x), **options).isfinite().all())
    except RuntimeError:
        assume(False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["dense", "channels_last"])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("options", [(2,), (3, 2, 1)])
def test_common_windows(device, dtype, layout, name, options):
    x = random((2, 24, 21, 38), dtype)
    result = assert_layer(device, name, x, *options, layout=layout)
    assert result.strides[1 if layout == "channels_last" else -1] == 1
    with as_supported(device, f"rudnn.{name}", dtype):
        getattr(rudnn, name)(placed(x, device, layout), *options)


@pytest.mark.parametrize("channels", [8, 13, 32, 45])
def test_channels_that_fill_vectors_or_not(torch_device, channels):
    x = random((2, channels, 9, 11), "float32")
    assert_layer(torch_device, "interpolate", x, scale_factor=1.7, mode="bilinear", layout="channels_last", roundings=4)
    x[0, -1, 4, 4], x[1, 0, 0, 0] = np.nan, -np.inf
    for name in ["max_pool2d", "avg_pool2d"]:
        result = getattr(rudnn, name)(placed(x, torch_device, "channels_last"), 3, 2, 1)
        np.testing.assert_allclose(result.numpy(), getattr(functional, name)(for_torch(x), 3, 2, 1).detach(), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("shape", "layout"), [((7, 5, 10, 9), "dense"), ((2, 9, 70, 81), "dense"), ((19, 3, 8, 7), "channels_last")]
)
def test_small_and_large_planes(torch_device, dtype, shape, layout):
    for name in ["max_pool2d", "avg_pool2d"]:
        assert_layer(torch_device, name, random(shape, dtype), 3, 2, 1, layout=layout, ceil_mode=True)
        assert_layer(torch_device, name, random(shape, dtype), 6, 5, 3, layout=layout)


@given(st.data())
def test_random_windows(torch_device, data):
    rank, kind = data.draw(st.integers(1, 3)), data.draw(st.sampled_from(["max", "avg"]))
    x = random((*data.draw(st.sampled_from([(3,), (2, 5)])), *per_axis(data, rank, 1, 11)), "float32").round(1)
    options = {"kernel_size": per_axis(data, rank, 1, 4), "stride": per_axis(data, rank, 1, 3)}
    options["padding"] = [data.draw(st.integers(0, taps // 2)) for taps in options["kernel_size"]]
    options["ceil_mode"] = data.draw(st.booleans())
    if kind == "max":
        options["dilation"] = per_axis(data, rank, 1, 2)
    else:
        options["count_include_pad"] = data.draw(st.booleans())
        options.update({"divisor_override": 3} if rank > 1 and data.draw(st.booleans()) else {})
    assume_torch_takes(name := f"{kind}_pool{rank}d", x, **options)
    assert_layer(torch_device, name, x, layout=data.draw(EVERY_LAYOUT), **options)
    if kind == "max":
        indices = getattr(rudnn, name)(place(x, torch_device), return_indices=True, **options)[1]
        assert_same(indices, getattr(functional, name)(for_torch(x), return_indices=True, **options)[1])


@given(st.data())
def test_adaptive_windows(torch_device, data):
    rank, kind = data.draw(st.integers(1, 3)), data.draw(st.sampled_from(["max", "avg"]))
    x, sizes = random((2, 3, *per_axis(data, rank, 1, 12)), "float32"), per_axis(data, rank, 1, 7)
    sizes = (None, *sizes[1:]) if rank > 1 and data.draw(st.booleans()) else sizes
    assert_layer(torch_device, f"adaptive_{kind}_pool{rank}d", x, sizes, layout=data.draw(EVERY_LAYOUT))


@pytest.mark.parametrize("layout", ["dense", "channels_last"])
def test_a_global_mean_does_not_drift(device, layout):
    x = np.full((1, 3, 700, 700), 0.1, np.float32)
    assert_close(rudnn.adaptive_avg_pool2d(placed(x, device, layout), 1), x[..., :1, :1])


@given(st.data())
def test_interpolation(torch_device, data):
    rank = data.draw(st.integers(1, 3))
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    options = {"mode": data.draw(st.sampled_from(["nearest", "nearest-exact", "area", *smooth]))}
    if options["mode"] in smooth:
        options["align_corners"] = data.draw(st.booleans())
    if data.draw(st.booleans()):
        options["size"] = per_axis(data, rank, 1, 13)
    else:
        options["scale_factor"] = data.draw(st.sampled_from([0.5, 0.75, 1.5, 2, 2.25, 3]))
        options["recompute_scale_factor"] = data.draw(st.booleans())
    x = random((2, 3, *per_axis(data, rank, 2, 9)), "float64")
    # Where a factor rounds down to one or two, torch's nearest pixel depends on the rank and on the pass.
    assume(options["mode"] != "nearest" or options.get("scale_factor") != 2.25 or min(x.shape[2:]) > 3)
    assert_layer(torch_device, "interpolate", x, layout=data.draw(EVERY_LAYOUT), **options)


def test_the_nearest_pixel_follows_the_factor(device):
    x = place(np.array([[[3.0, 5.0]]]), device)
    assert_same(rudnn.interpolate(x, scale_factor=2.25), [[[3.0, 3.0, 3.0, 5.0]]])
    assert_same(rudnn.interpolate_backward([[[1, 1, 1, 1]]], x, scale_factor=2.25), [[[3.0, 1.0]]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_interpolation_in_each_dtype(device, dtype, mode):
    assert_layer(device, "interpolate", random((2, 16, 9, 14), dtype), scale_factor=2, mode=mode)


@pytest.mark.parametrize("dtype", FLOATS)
def test_max_pooling_keeps_nan(device, dtype):
    x = place(np.array([[1, np.nan, -np.inf, -np.inf, 2, 7]], dtype), device)
    values, indices = rudnn.max_pool1d(x, 2, 2, return_indices=True)
    assert_same(values, np.array([[np.nan, -np.inf, 7]], dtype))
    assert_same(indices, [[1, 2, 5]])
    gradient = rudnn.max_pool1d_backward(place(np.ones((1, 3), dtype), device), x, 2, indices=indices)
    assert_same(gradient, np.array([[0, 1, 1, 0, 0, 1]], dtype))
    if not device.startswith("ascend"):
        assert_same(rudnn.max_pool1d(x, 2), values.numpy())

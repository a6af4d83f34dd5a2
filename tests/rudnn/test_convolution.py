"""Convolutions and their transposes, against torch in float64."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ruda
import rudnn
from autograd import assert_close, assert_layer, for_torch, functional, placed
from helpers import FLOATS, LAYOUTS, as_supported, assert_same, place, random
from rudnn.kernel import Convolution

IMAGES = ["dense", "channels_last"]
WIDE_IMAGES = [(1, 300), (9, 2), (19, 37), (33, 45), (4, 150)]
# The input, the weight, and the options.
CASES = {
    "3x3": ((3, 64, 13, 17), (128, 64, 3, 3), {"padding": 1}),
    "3x3 deep": ((2, 128, 16, 16), (192, 128, 3, 3), {"padding": 1}),
    "3x3 valid": ((2, 40, 20, 19), (72, 40, 3, 3), {}),
    "stem": ((2, 3, 37, 41), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "1x1": ((2, 128, 9, 11), (40, 128, 1, 1), {}),
    "1x1 strided": ((2, 64, 9, 11), (64, 64, 1, 1), {"stride": 2}),
    "strided": ((2, 64, 18, 15), (64, 64, 3, 3), {"stride": 2, "padding": 1}),
    "grouped": ((2, 48, 12, 12), (24, 16, 3, 2), {"groups": 3, "dilation": (2, 3), "padding": (4, 0)}),
    "depthwise": ((2, 40, 19, 35), (40, 1, 3, 3), {"groups": 40, "padding": 1}),
    "depthwise doubled": ((2, 5, 19, 35), (10, 1, 5, 5), {"groups": 5, "padding": 2, "stride": 2}),
    "depthwise strided": ((2, 6, 45, 52), (6, 1, 3, 3), {"groups": 6, "padding": 1, "stride": 2}),
    "depthwise 7x7": ((2, 137, 13, 23), (137, 1, 7, 7), {"groups": 137, "padding": 3}),
    "few features": (
        (2, 10, 70, 61),
        (6, 5, 4, 3),
        {"groups": 2, "padding": (5, 1), "stride": (2, 1), "dilation": (3, 2)},
    ),
    "many channels": ((11, 70, 45, 52), (5, 70, 3, 3), {"padding": 1}),
    "1d": ((2, 80, 300), (96, 80, 5), {"stride": 3, "padding": 7}),
    "3d": ((2, 64, 5, 6, 7), (32, 64, 2, 3, 3), {"stride": (1, 2, 1), "padding": (1, 0, 2)}),
}


def operands(case, dtype):
    image, weight, options = CASES[case]
    return [random(shape, dtype, seed) for seed, shape in enumerate([image, weight, weight[:1]])], options


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", IMAGES)
@pytest.mark.parametrize("case", CASES)
def test_convolutions(torch_device, case, dtype, layout):
    arrays, options = operands(case, dtype)
    result = assert_layer(torch_device, f"conv{arrays[0].ndim - 2}d", *arrays, layout=layout, **options)
    assert result.strides[1 if layout == "channels_last" else -1] == 1


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layout", IMAGES)
@pytest.mark.parametrize("case", ["strided", "grouped", "depthwise doubled", "1d", "3d"])
def test_transposes(torch_device, case, dtype, layout):
    (x, weight, _), options = operands(case, dtype)
    y, bias = random((2, len(weight), *x.shape[2:]), dtype), random(x.shape[1:2], dtype)
    extra = int(np.min(options.get("stride", 1))) - 1
    name = f"conv_transpose{x.ndim - 2}d"
    assert_layer(torch_device, name, y, weight, bias, layout=layout, output_padding=extra, **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", IMAGES)
@pytest.mark.parametrize("case", ["3x3 valid", "stem", "grouped"])
def test_where_it_runs(device, dtype, layout, case):
    arrays, options = operands(case, dtype)
    name, tensors = f"conv{arrays[0].ndim - 2}d", [placed(x, device, layout) for x in arrays]
    with as_supported(device, f"rudnn.{name}", dtype):
        result = getattr(rudnn, name)(*tensors, **options)
    assert_close(result, getattr(functional, name)(*map(for_torch, arrays), **options).detach())


def assert_every_config(device, arrays, layout, **options):
    exact = functional.conv2d(*map(for_torch, arrays), **options).relu().detach()
    tensors = [placed(x, device, layout) for x in arrays]
    for config in Convolution(*tensors, activation="relu", **options).configs():
        plan = Convolution(*tensors, config=config, activation="relu", **options)
        out = placed(np.full(plan.out_shape, 7, arrays[0].dtype), device, layout)
        assert plan.launch(*tensors, out=out, workspace=ruda.empty(plan.workspace_bytes, "uint8", device)) is out
        assert_close(out, exact)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("case", ["3x3", "depthwise", "strided"])
def test_every_config(torch_device, case, dtype):
    arrays, options = operands(case, dtype)
    assert_every_config(torch_device, arrays, "channels_last", **options)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("groups", [1, 6])
@pytest.mark.parametrize(("width", "stride"), [(8, 2), (25, 1)])
def test_fused_activations(device, activation, name, groups, width, stride):
    def reference(*operands, activation, **options):
        return getattr(functional, activation)(getattr(functional, name)(*operands, **options))

    arrays = [random(shape, "float32") for shape in [(2, 6, 7, width), (6, 6 // groups, 3, 3), (6,)]]
    assert_layer(device, name, *arrays, reference=reference, activation=activation, stride=stride, groups=groups)


@given(st.data())
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_random_geometry(torch_device, data):
    rank, groups, channels, features = (data.draw(st.integers(1, 3)) for _ in range(4))
    sizes, taps, stride, dilation, padding = (
        data.draw(st.tuples(*[st.integers(*bounds)] * rank)) for bounds in [(1, 9), (1, 4), (1, 3), (1, 3), (0, 4)]
    )
    name, batch = data.draw(st.sampled_from(["conv", "conv_transpose"])), data.draw(st.sampled_from([(), (2,)]))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    weight = (groups * features, channels, *taps)
    if name == "conv_transpose":
        weight, options["output_padding"] = (groups * channels, features, *taps), [step // 2 for step in stride]
    elif data.draw(st.integers(0, 5)) == 0:
        options.update(stride=1, padding="same")
    arrays = [random(shape, "float64") for shape in [(*batch, groups * channels, *sizes), weight]]
    try:
        getattr(functional, f"{name}{rank}d")(*map(for_torch, arrays), **options).sum().backward()
    except RuntimeError:
        assume(False)
    layout = data.draw(st.sampled_from([*LAYOUTS, "channels_last"]))
    assert_layer(torch_device, f"{name}{rank}d", *arrays, layout=layout, **options)


@given(st.data())
def test_random_depthwise_geometry(torch_device, data):
    """With features and lines on both sides of what fills a vector."""
    groups, features = data.draw(st.sampled_from([2, 3, 5, 9, 16, 21])), data.draw(st.integers(1, 2))
    sizes = data.draw(st.sampled_from([(70,), (3, 7), (6, 23), (150, 31), (3, 4, 26)]))
    taps, dilation, padding = (
        data.draw(st.tuples(*[st.integers(*ends)] * len(sizes))) for ends in [(1, 4), (1, 3), (0, 6)]
    )
    assume(all(n + 2 * p > (k - 1) * d for n, k, d, p in zip(sizes, taps, dilation, padding, strict=True)))
    options = {"stride": data.draw(st.sampled_from([1, 1, 2, 3])), "dilation": dilation, "padding": padding}
    dtype = data.draw(st.sampled_from(["bfloat16", "float32", "float64"]))
    layout = data.draw(st.sampled_from([*IMAGES, *LAYOUTS]))
    shapes = [(2, groups, *sizes), (groups * features, 1, *taps), (groups * features,)]
    arrays = [random(shape, dtype) for shape in shapes]
    assert_layer(torch_device, f"conv{len(sizes)}d", *arrays, layout=layout, groups=groups, **options)


@given(st.data())
def test_every_config_of_any_depthwise_window_on_the_cpu(data):
    groups, features = data.draw(st.sampled_from([8, 16, 21, 130])), data.draw(st.integers(1, 2))
    sizes, taps, stride, dilation, padding = (
        data.draw(st.tuples(*[st.integers(*ends)] * 2)) for ends in [(1, 40), (1, 7), (1, 3), (1, 2), (0, 9)]
    )
    assume(all(n + 2 * p > (k - 1) * d for n, k, d, p in zip(sizes, taps, dilation, padding, strict=True)))
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    dtype, layout = data.draw(st.sampled_from(FLOATS)), data.draw(st.sampled_from(IMAGES))
    shapes = [(2, groups, *sizes), (groups * features, 1, *taps), (groups * features,)]
    assert_every_config("cpu", [random(shape, dtype) for shape in shapes], layout, **options)


@given(st.data())
def test_every_config_of_few_features_on_the_cpu(data):
    groups, channels, features = (data.draw(st.integers(*ends)) for ends in [(1, 2), (16, 90), (1, 9)])
    sizes, taps, dilation, padding = (
        data.draw(st.tuples(*[st.integers(*ends)] * 2)) for ends in [(1, 40), (1, 4), (1, 3), (0, 9)]
    )
    assume(all(n + 2 * p > (k - 1) * d for n, k, d, p in zip(sizes, taps, dilation, padding, strict=True)))
    dtype, layout = data.draw(st.sampled_from(FLOATS)), data.draw(st.sampled_from(IMAGES))
    shapes = [(2, groups * channels, *sizes), (groups * features, channels, *taps), (groups * features,)]
    arrays = [random(shape, dtype) for shape in shapes]
    assert_every_config("cpu", arrays, layout, dilation=dilation, padding=padding, groups=groups)


@given(st.data())
def test_every_config_of_few_channels_on_the_cpu(data):
    groups, channels = data.draw(st.sampled_from([1, 1, 2])), data.draw(st.sampled_from([1, 3, 4, 10]))
    features, sizes = data.draw(st.sampled_from([2, 7, 15, 23, 67])), data.draw(st.sampled_from(WIDE_IMAGES))
    taps, stride, padding = (data.draw(st.tuples(*[st.integers(*ends)] * 2)) for ends in [(2, 7), (1, 3), (0, 9)])
    assume(all(n + 2 * p >= k for n, k, p in zip(sizes, taps, padding, strict=True)))
    dtype, layout = data.draw(st.sampled_from(FLOATS)), data.draw(st.sampled_from(IMAGES))
    shapes = [(2, groups * channels, *sizes), (groups * features, channels, *taps), (groups * features,)]
    arrays = [random(shape, dtype) for shape in shapes]
    assert_every_config("cpu", arrays, layout, stride=stride, padding=padding, groups=groups)


@pytest.mark.parametrize("layout", [*LAYOUTS, "channels_last"])
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
@pytest.mark.parametrize(("features", "stride"), [(11, 1), (70, 2), (70, 3)])
def test_few_channels_in_any_layout_on_the_cpu(layout, activation, features, stride):
    arrays = [random(shape, "float32") for shape in [(2, 3, 35, 49), (features, 3, 4, 5), (features,)]]
    options = {"stride": stride, "padding": 2}
    exact = getattr(functional, activation)(functional.conv2d(*map(for_torch, arrays), **options))
    result = rudnn.conv2d(*(placed(x, "cpu", layout) for x in arrays), activation=activation, **options)
    assert_close(result, exact.detach())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_grouped_dilated_convolution_by_hand(device, dtype):
    x, weight = np.arange(1, 21).reshape(1, 4, 1, 5), np.arange(1, 17).reshape(4, 2, 1, 2)
    result = rudnn.conv2d(*(place(one.astype(dtype), device) for one in (x, weight)), dilation=(1, 2), groups=2)
    assert_same(result[0, :, 0], np.array([[57, 67, 77], [129, 155, 181], [621, 663, 705], [853, 911, 969]], dtype))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_infinity_reaches_only_its_windows(torch_device, dtype):
    (x, weight, _), options = operands("3x3", dtype)
    x[1, 3, 6, 6], weight = np.inf, abs(weight)
    result = rudnn.conv2d(place(x, torch_device), place(weight, torch_device), **options)
    assert_close(result, functional.conv2d(for_torch(x), for_torch(weight), **options).detach())


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((6, 64, 57, 60), (96, 64, 3, 3), {"stride": 2, "padding": 1}),
        ((4, 48, 66, 67), (64, 48, 3, 3), {"stride": (3, 2), "dilation": (1, 2)}),
        ((8, 3, 120, 121), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((8, 40, 115, 116), (40, 1, 3, 3), {"groups": 40, "padding": 1}),
    ],
)
def test_convolutions_too_long_to_be_bound_by_launches(gpu, image, weight, options):
    assert_layer(
        gpu, "conv2d", random(image, "float32"), random(weight, "float32", 1), layout="channels_last", **options
    )


def test_out_empty_batches_and_unwanted_gradients(device):
    x, weight = random((2, 8, 6, 6), "float32"), random((8, 8, 3, 3), "float32")
    assert_layer(device, "conv2d", x[:0], weight, weight[0, :, 0, 0])
    out, filters = place(x, device, "stepped"), place(weight, device)
    assert [
        one is None for one in rudnn.conv2d_backward(out, out, filters, padding=1, output_mask=(False, True, True))
    ] == [True, False, True]
    assert rudnn.conv2d(out, filters, padding=1, out=out) is out
    assert_close(out, functional.conv2d(for_torch(x), for_torch(weight), padding=1).detach())


@pytest.mark.parametrize("case", ["3x3", "3x3 deep", "stem", "depthwise", "1x1", "strided", "grouped"])
@pytest.mark.parametrize("layout", IMAGES)
def test_the_same_bits_at_any_thread_count(threads, case, layout):
    arrays, options = operands(case, "float32")
    arrays = [placed(x, "cpu", layout) for x in arrays]
    results = []
    for count in (1, 5):
        threads(count)
        result = rudnn.conv2d(*arrays, **options)
        results.append([result, *rudnn.conv2d_backward(result, *arrays, **options)])
    for pair in zip(*results, strict=True):
        assert_same(*pair)

"""Softmaxes, norms, activations, embeddings and the loss, against torch in float64."""

import numpy as np
import pytest

import ruda
import rudnn
from autograd import assert_close, assert_layer, for_torch, functional, placed, torch
from helpers import FLOATS, LAYOUTS, as_supported, assert_same, place, random

WIDTHS = [1, 3, 6, 7, 29, 64, 97, 1000, 2051, 4096, 50257]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_softmaxes(device, dtype, name, dim):
    x = random((5, 33, 20), dtype)
    assert_layer(device, name, x, dim, roundings=2)
    with as_supported(device, f"rudnn.{name}", dtype):
        getattr(rudnn, name)(place(x, device), dim)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("width", WIDTHS)
def test_rows_of_any_width(torch_device, dtype, width):
    x, weight, bias = (random(shape, dtype, seed) for seed, shape in enumerate([(19, width), (width,), (width,)]))
    assert_layer(torch_device, "softmax", x, -1, roundings=2)
    assert_layer(torch_device, "log_softmax", x, -1, roundings=2)
    if width > 1:
        assert_layer(torch_device, "layer_norm", x, (width,), weight, bias)
        assert_layer(torch_device, "rms_norm", x, (width,), weight, 1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    "shape", [(7, 2, 3), (3, 21, 150), (2, 64, 5), (2, 65, 5), (5, 640, 13), (2, 3001, 19), (1, 5000, 3)]
)
def test_softmaxes_along_a_middle_axis(torch_device, dtype, shape):
    for name in ("softmax", "log_softmax"):
        assert_layer(torch_device, name, random(shape, dtype), 1, roundings=2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmaxes_of_extremes(torch_device, dtype):
    x = np.array([[60000, 60000, -60000], [-np.inf, 0, 0], [-np.inf] * 3, [np.nan, 1, 2], [np.inf, 1, 2]], dtype)
    for name in ("softmax", "log_softmax"):
        exact = getattr(functional, name)(for_torch(x), -1).detach().to(getattr(torch, dtype)).double()
        assert_close(getattr(rudnn, name)(place(x, torch_device)), exact, scale=1e-3)
        across = getattr(rudnn, name)(place(np.tile(x.T, 9).copy(), torch_device), 0)
        assert_close(across, exact.T.repeat(1, 9), scale=1e-3)
    assert rudnn.softmax(place(x, torch_device), dtype="float32").dtype == "float32"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "groups"),
    [((3, 18, 19, 23), 6), ((1, 640, 9, 9), 32), ((40, 16, 3), 16), ((5, 3, 7, 11), 3), ((2, 8, 41, 25), 2)],
)
def test_group_norm_of_channels_last_images(torch_device, dtype, shape, groups):
    x, weight, bias = (random(one, dtype, seed) for seed, one in enumerate([shape, shape[1:2], shape[1:2]]))
    result = assert_layer(torch_device, "group_norm", x, groups, weight, bias, layout="channels_last")
    assert result.strides[1] == 1


def test_group_norm_far_from_zero(torch_device):
    x = random((2, 32, 40, 41), "float32") + 1024
    result = rudnn.group_norm(placed(x, torch_device, "channels_last"), 4)
    # A mean near 1024 is within 2^-14 once it is rounded.
    np.testing.assert_allclose(result.numpy(), functional.group_norm(for_torch(x), 4).detach(), rtol=0, atol=2**-12)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("is_affine", [False, True])
def test_row_norms(device, dtype, is_affine):
    x = random((3, 5, 4, 12), dtype)
    weight, bias = (random((4, 12), dtype, seed) if is_affine else None for seed in (1, 2))
    assert_layer(device, "layer_norm", x, (4, 12), weight, bias)
    assert_layer(device, "rms_norm", x, (4, 12), weight, 1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_norms_of_rows_of_one_element(torch_device, layout):
    x, weight = random((40, 1), "float32"), random((1,), "float32")
    result = rudnn.rms_norm(place(x, torch_device, layout), (1,), place(weight, torch_device), 0.5)
    np.testing.assert_allclose(result.numpy(), x / np.sqrt(x * x + 0.5) * weight, rtol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm_s_default_epsilon_is_torch_s(torch_device, dtype):
    x = torch.full((2, 8), 2.0**-12, dtype=getattr(torch, dtype), device=torch_device)
    assert_close(rudnn.rms_norm(x, (8,)), functional.rms_norm(x, (8,)).double().cpu())


@pytest.mark.parametrize("name", ["layer_norm", "group_norm", "batch_norm"])
@pytest.mark.parametrize("width", [32, 2048])
def test_a_large_mean_does_not_hide_the_variance(torch_device, name, width):
    x = (4096 + np.tile([-1.0, 1.0], (2, 2, width // 2))).astype(np.float32)
    arguments = {"layer_norm": [width], "group_norm": [2], "batch_norm": [None, None, None, None, True]}[name]
    assert_close(getattr(rudnn, name)(place(x, torch_device), *arguments, eps=1e-12), x - 4096)


def test_a_row_whose_start_is_unlike_the_rest(torch_device):
    x = random((2, 1 << 16), "float32")
    x[:, :16] = 1e4
    assert_layer(torch_device, "layer_norm", x, (1 << 16,))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["dense", "channels_last"])
@pytest.mark.parametrize("training", [False, True])
def test_channel_norms(device, dtype, layout, training):
    x, (mean, variance, weight, bias) = random((4, 6, 5, 7), dtype), random((4, 6), dtype)
    options = {"layout": layout, "constants": (1, 2), "training": training}
    assert_layer(device, "batch_norm", x, mean, abs(variance), weight, bias, **options)
    assert_layer(device, "group_norm", x, 3, *([weight, bias] if training else []), layout=layout)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((5, 12), 3),
        ((3, 8, 4, 6), 8),
        ((3, 8, 16), 2),
        ((9, 6, 100, 120), 2),
        ((1, 4, 150, 151), 1),
        ((2, 3, 2, 3, 5), 1),
    ],
)
def test_groups_of_any_size(torch_device, dtype, shape, groups):
    x, (weight, bias) = random(shape, dtype, 1), random((2, shape[1]), dtype)
    for parameters in [(weight, bias), (weight, None), (None, bias)]:
        exact = functional.group_norm(for_torch(x), groups, *map(for_torch, parameters)).detach()
        ours = (placed(one, torch_device, "dense") for one in (x, groups, *parameters))
        assert_close(rudnn.group_norm(*ours), exact)


def test_training_updates_the_running_statistics(device):
    x, running = random((9, 4), "float32"), abs(random((2, 4), "float32"))
    ours, theirs = [place(one, device) for one in running], [for_torch(one).detach() for one in running]
    rudnn.batch_norm(place(x, device), *ours, training=True, momentum=0.3)
    functional.batch_norm(for_torch(x), *theirs, training=True, momentum=0.3)
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(device, dtype):
    x, up = (random((7, 301), "float64") * 3).astype(dtype), random((301,), dtype, 1)
    for name, options in [("relu", {}), ("silu", {}), ("gelu", {}), ("gelu", {"approximate": "tanh"})]:
        assert_layer(device, name, x, **options)
    assert_layer(device, "swiglu", x, up, reference=lambda gate, up: functional.silu(gate) * up, roundings=2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_of_extremes(torch_device, dtype):
    x = np.array([np.nan, np.inf, 60000, -60000, 0], dtype)
    for options in [{}, {"approximate": "tanh"}]:
        assert_same(rudnn.gelu(place(x, torch_device), **options), np.array([np.nan, np.inf, 60000, 0, 0], dtype))
        slopes = rudnn.gelu_backward([1, 1, 1], place(x[2:], torch_device), **options)
        assert_close(slopes, [1, 0, 0.5])
    for name in ("relu", "silu"):
        values = place(x, torch_device)
        assert getattr(rudnn, name)(values, inplace=True) is values
        assert_same(values, np.array([np.nan, np.inf, 60000, 0, 0], dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_out(device, layout):
    x, weight = random((6, 40), "float32"), random((40,), "float32")
    for name, arguments in [("softmax", [0]), ("softmax", [1]), ("layer_norm", [(40,), weight]), ("gelu", [])]:
        assert_layer(device, name, x, *arguments, layout=layout)
        out, rest = place(x, device, layout), [one.tolist() if one is weight else one for one in arguments]
        assert getattr(rudnn, name)(out, *rest, out=out) is out
        assert_close(out, getattr(functional, name)(for_torch(x), *map(for_torch, arguments)).detach())


@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_empty_rows(device, shape):
    x = random(shape, "float32")
    assert_layer(device, "softmax", x, -1)
    assert_layer(device, "layer_norm", x, shape[1:], random(shape[1:], "float32"))
    assert_layer(device, "silu", x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("pairs", [8, 3])
def test_rope(device, dtype, interleaved, pairs):
    def reference(x, cos, sin, interleaved):
        turned, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
        halves = turned.unflatten(-1, (pairs, 2)).unbind(-1) if interleaved else turned.chunk(2, -1)
        product = torch.complex(*halves) * torch.complex(cos, sin)
        return torch.cat([torch.stack([product.real, product.imag], -1 if interleaved else -2).flatten(-2), rest], -1)

    x, angles = random((2, 3, 9, 16), dtype), random((9, pairs), "float64")
    tables = [np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)]
    result = assert_layer(device, "rope", x, *tables, reference=reference, constants=(1, 2), interleaved=interleaved)
    if pairs == 8:
        wide = [np.repeat(one, 2, -1) if interleaved else np.tile(one, 2) for one in tables]
        assert_same(rudnn.rope(*(place(one, device) for one in (x, *wide)), interleaved=interleaved), result.numpy())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("options", [{}, {"padding_idx": -2}, {"scale_grad_by_freq": True}], ids=str)
def test_embedding(device, dtype, options):
    indices = np.random.default_rng(0).integers(0, 11, (4, 50))
    assert_layer(device, "embedding", indices, random((12, 24), dtype), **options)


def test_embedding_with_a_largest_norm(device):
    weight, indices = random((6, 8), "float32"), np.array([1, 4, 4])
    ours, theirs = place(weight, device), for_torch(weight).detach()
    with pytest.raises(ValueError, match="out is"):
        rudnn.embedding(indices.tolist(), ours, max_norm=1.0, out=ruda.zeros((3, 7), "float32", device))
    assert_close(ours, theirs)
    exact = functional.embedding(for_torch(indices), theirs, max_norm=1.0)
    assert_close(rudnn.embedding(indices.tolist(), ours, max_norm=1.0), exact)
    assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("shape", [(9,), (30, 9), (4, 9, 3, 2)], ids=str)
def test_cross_entropy(device, dtype, reduction, smoothing, shape):
    x, weight = random(shape, dtype), abs(random((9,), dtype))
    classes = np.random.default_rng(0).integers(0, 9, shape[:1] + shape[2:] if len(shape) > 1 else ())
    options = {"reduction": reduction, "label_smoothing": smoothing, "constants": (1, 2)}
    assert_layer(device, "cross_entropy", x, classes, weight, ignore_index=2, **options)
    assert_layer(device, "cross_entropy", x, classes, None, **options)
    assert_layer(device, "cross_entropy", x, abs(random(shape, dtype, 3)), weight, **options)


def test_cross_entropy_skips_what_it_ignores(device):
    x = np.array([[0, -np.inf, 0], [np.nan, 1, 2]], np.float32)
    assert_close(rudnn.cross_entropy(place(x, device), [0, -100]), np.log(2))


@pytest.mark.parametrize("index", [-1, 3, 1 << 40])
def test_bad_indices_are_an_error(device, index):
    x = ruda.ones((3, 3), "float32", device)
    for call in [
        lambda: rudnn.embedding([0, index], x),
        lambda: rudnn.embedding_backward(x[:2], [0, index], x),
        lambda: rudnn.cross_entropy(x, [0, index, 1]),
        lambda: rudnn.cross_entropy_backward(1, x, [0, index, 1]),
        lambda: rudnn.max_pool1d_backward(x[:1, :1], x[:1], 3, indices=[[index]]),
    ]:
        with pytest.raises(IndexError):
            call().numpy()
    assert_same(rudnn.embedding([2], x), np.ones((1, 3), np.float32))

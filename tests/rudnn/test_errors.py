"""Bad arguments are refused by name, and leave `out` as it was."""

import numpy as np
import pytest

import ruda
import rudnn
from helpers import assert_same

HUGE = 1 << 62
IMAGE, FILTERS, HEADS = (1, 4, 6, 6), (2, 4, 3, 3), (2, 5, 8)


class Shape(tuple):
    """Stands for ones of that shape."""


def of(*shapes):
    return [Shape(shape) for shape in shapes]


BAD_VALUES = [
    ("attention", of(HEADS, (2, 5, 7), HEADS), {}),
    ("attention", of(HEADS, HEADS, (2, 4, 8)), {}),
    ("attention", of((4, 5, 8), HEADS, HEADS), {}),
    ("attention", of((3, 5, 8), HEADS, HEADS), {"enable_gqa": True}),
    ("attention", of((8,), (8,), (8,)), {}),
    ("attention", of(HEADS, HEADS, HEADS, (4, 5)), {}),
    ("attention", of(HEADS, HEADS, HEADS), {"window": 0}),
    ("attention", of(HEADS, HEADS, HEADS), {"causal_alignment": "left"}),
    ("attention_backward", of((2, 5, 7), HEADS, HEADS, HEADS), {}),
    ("paged_attention", [*of((2, 3, 8), (4, 4, 2, 8), (4, 4, 2, 8)), [[0], [1]], [1, 1]], {}),
    ("paged_attention", [*of((2, 2, 8), (4, 4, 2, 8), (4, 4, 2, 8)), [[0], [1]], [1]], {}),
    ("conv2d", of(IMAGE, (2, 3, 3, 3)), {}),
    ("conv2d", of(IMAGE, (2, 4, 7, 7)), {}),
    ("conv2d", of(IMAGE, (2, 4, 0, 3)), {}),
    ("conv2d", of(IMAGE, FILTERS, (3,)), {}),
    ("conv2d", of((6, 6), FILTERS), {}),
    ("conv1d", of(IMAGE, FILTERS), {}),
    *(
        ("conv2d", of(IMAGE, FILTERS), options)
        for options in [
            {"stride": 0},
            {"stride": (1, 1, 1)},
            {"dilation": HUGE},
            {"padding": -1},
            {"padding": HUGE},
            {"padding": "full"},
            {"padding": "same", "stride": 2},
            {"groups": 0},
            {"activation": "tanh"},
        ]
    ),
    ("conv2d_backward", of((1, 2, 4, 5), IMAGE, FILTERS), {}),
    ("conv_transpose2d", of(IMAGE, (4, 2, 3, 3)), {"output_padding": 1}),
    ("conv_transpose2d", of(IMAGE, (4, 2, 3, 3)), {"padding": 4}),
    ("conv_transpose2d", of(IMAGE, (4, 2, 3, 3)), {"stride": HUGE}),
    ("max_pool2d", [*of(IMAGE), 0], {}),
    ("max_pool2d", [*of(IMAGE), 7], {}),
    ("max_pool2d", [*of(IMAGE), 2], {"padding": 2}),
    ("max_pool2d", [*of(IMAGE), HUGE], {"dilation": HUGE}),
    ("avg_pool2d", [*of(IMAGE), 2], {"divisor_override": 0}),
    ("adaptive_avg_pool2d", [*of(IMAGE), -1], {}),
    ("adaptive_max_pool2d", [*of((1, 4, 0, 6)), 1], {}),
    ("interpolate", of(IMAGE), {}),
    ("interpolate", of(IMAGE), {"size": 2, "scale_factor": 2}),
    ("interpolate", of(IMAGE), {"scale_factor": np.nan}),
    ("interpolate", of(IMAGE), {"size": 2, "mode": "linear"}),
    ("interpolate", of(IMAGE), {"size": 2, "align_corners": True}),
    ("layer_norm", [*of(HEADS), 5], {}),
    ("layer_norm", [*of(HEADS), 8, *of((5,))], {}),
    ("batch_norm", [*of(IMAGE), None, None], {}),
    ("batch_norm", [*of((1, 4)), None, None], {"training": True}),
    ("group_norm", [*of(IMAGE), 3], {}),
    ("group_norm", [*of(IMAGE), 0], {}),
    ("gelu", of(HEADS), {"approximate": "erf"}),
    ("swiglu", of(HEADS, (5,)), {}),
    ("rope", of(HEADS, (5, 5), (5, 5)), {}),
    ("cross_entropy", [*of((2, 3)), [0]], {}),
    ("cross_entropy", [*of((2, 3)), [0, 0]], {"label_smoothing": 2}),
    ("moe_route", [*of((2, 3)), 4], {}),
    ("moe", [*of((1, 8), (1, 1)), [[0]], *of(HEADS, HEADS, HEADS)], {}),
]


def call(device, name, arguments, options):
    arrays = [ruda.ones(one, "float32", device) if isinstance(one, Shape) else one for one in arguments]
    return getattr(rudnn, name)(*arrays, **options)


@pytest.mark.parametrize(("name", "arguments", "options"), BAD_VALUES, ids=str)
def test_bad_values(device, name, arguments, options):
    with pytest.raises(ValueError, match=f"^{name}: "):
        call(device, name, arguments, options)


@pytest.mark.parametrize("options", [{"size": 1 << 30}, {"scale_factor": 1e300}])
def test_sizes_that_cannot_be_allocated(device, options):
    with pytest.raises((MemoryError, ValueError), match="interpolate"):
        call(device, "interpolate", of(IMAGE), options)


def test_bad_types_axes_and_outputs(device):
    x, out = ruda.ones(HEADS, "float32", device), ruda.full((2, 5), 7, "float32", device)
    with pytest.raises(TypeError, match=r"softmax: .* real"):
        rudnn.softmax(x.astype("complex64"))
    with pytest.raises(TypeError, match="embedding"):
        rudnn.embedding([0.5], out)
    with pytest.raises(IndexError, match="softmax"):
        rudnn.softmax(x, 3)
    for refused in (rudnn.softmax, rudnn.relu, lambda x, out: rudnn.attention(x, x, x, out=out)):
        with pytest.raises(ValueError, match="out"):
            refused(x, out=out)
    assert_same(out, np.full((2, 5), 7, np.float32))


def test_results_have_the_first_operand_s_type(torch, torch_device):
    x = torch.ones(HEADS, device=torch_device)
    assert all(isinstance(one, torch.Tensor) for one in rudnn.attention_backward(x, x, x, x))
    assert_same(rudnn.softmax([[1, 1]]), [[0.5, 0.5]])
    with pytest.raises((TypeError, ValueError), match="ruda_torch"):
        rudnn.relu(x.requires_grad_())

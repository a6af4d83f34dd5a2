"""Routing and the experts, against a dense sum over the experts in float64."""

import numpy as np
import pytest

import ruda
import rudnn
from autograd import assert_close, assert_layer, for_torch, functional, torch
from helpers import FLOATS, as_supported, assert_same, is_ascend, place, random


def every_expert(x, weights, ids, w_gate, w_up, w_down):
    gate, up = (torch.einsum("...h,eih->...ei", x, matrices) for matrices in (w_gate, w_up))
    shares = torch.einsum("...k,...ke->...e", weights, functional.one_hot(ids.long(), len(w_gate)).double())
    return torch.einsum("...e,...ei,ehi->...h", shares, functional.silu(gate) * up, w_down)


def problem(dtype, tokens, experts, top_k, width, inner):
    shapes = [(experts, inner, width), (experts, inner, width), (experts, width, inner)]
    matrices = [(random(shape, "float64", seed) / 8).astype(dtype) for seed, shape in enumerate(shapes)]
    # The last expert is idle, and a token may choose another twice.
    ids = np.random.default_rng(0).integers(0, experts - 1, (*tokens, top_k))
    return [random((*tokens, width), dtype), abs(random(ids.shape, dtype)), ids, *matrices]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "sizes", [((2, 9), 4, 2, 32, 16), ((300,), 9, 3, 136, 72), ((5,), 3, 1, 7, 5), ((0,), 3, 2, 8, 8)]
)
def test_experts(device, dtype, sizes):
    if is_ascend(device) and sizes[0] == (300,):
        pytest.skip("the model would compile too many kernels")
    arrays = problem(dtype, *sizes)
    assert_layer(device, "moe", *arrays, reference=every_expert, roundings=4)
    if arrays[0].size:
        with as_supported(device, "rudnn.moe", dtype):
            rudnn.moe(*(place(x, device) for x in arrays))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("renormalize", [False, True])
def test_routing(device, dtype, scoring, renormalize):
    logits, options = (
        random((3, 50, 64), "float64").round(1).astype(dtype),
        {"renormalize": renormalize, "scoring": scoring},
    )
    weights, ids = rudnn.moe_route(place(logits, device), 8, **options)
    best = np.argsort(-logits.astype(np.float64), kind="stable")[..., :8]
    assert_same(ids, best)
    leaf, gradient = for_torch(logits), random(best.shape, weights.dtype.name)
    exact = (leaf.softmax(-1) if scoring == "softmax" else leaf.sigmoid()).gather(-1, torch.tensor(best))
    exact = exact / exact.sum(-1, keepdim=True) if renormalize else exact
    assert weights.dtype == ("float64" if dtype == "float64" else "float32")
    assert_close(weights, exact.detach())
    result = rudnn.moe_route_backward(place(gradient, device), place(logits, device), 8, **options)
    assert_close(result, torch.autograd.grad(exact, leaf, for_torch(gradient))[0])


@pytest.mark.parametrize("bad", [-1, 4, 1 << 40])
def test_a_bad_id_is_an_error(device, bad):
    arrays = problem("float16", (6,), 4, 2, 16, 16)
    arrays[2][3, 1] = bad
    with pytest.raises(IndexError, match="moe"):
        rudnn.moe(*(place(x, device) for x in arrays)).numpy()
    ruda.synchronize(device)

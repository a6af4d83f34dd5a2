"""Dropout, alone and in attention, against the mask that its generator is documented to give."""

import numpy as np
import pytest

import rudnn
from autograd import assert_close, torch
from helpers import FLOATS, assert_same, on_the_device, place, random, widened
from rurand import Generator


def kept(p, shape):
    return Generator(9).spawn(1)[0].bernoulli(1 - p, shape).numpy()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["dense", "transposed", "offset"])
def test_dropout(device, dtype, layout):
    values = random((51, 103), dtype)
    x, expected = place(values, device, layout), (widened(values) * kept(0.75, values.shape) * 4).astype(dtype)
    assert_same(rudnn.dropout(x, 0.75, generator=Generator(9, device)), expected)
    assert_same(rudnn.dropout_backward(x, None, 0.75, generator=Generator(9)), expected)
    assert rudnn.dropout(x, 0.75, inplace=True, generator=Generator(9)) is x
    assert_same(x, expected)


def test_edges_and_refusals(device):
    x, generator = place(np.ones(999, np.float32), device), Generator(0)
    assert set(rudnn.dropout(x, 1).tolist()) == {0}
    with on_the_device():
        assert set(rudnn.dropout(x, 0).tolist()) == set(rudnn.dropout(x, 0.9, False).tolist()) == {1}
    assert rudnn.dropout(x, generator=generator).tolist() != rudnn.dropout(x, generator=generator).tolist()
    with pytest.raises(ValueError, match="between 0 and 1"):
        rudnn.dropout(x, 1.5)
    with pytest.raises(ValueError, match="needs a generator"):
        rudnn.dropout_backward(x, x, 0.5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("queries", "keys", "is_causal"), [(13, 19, False), (531, 533, True)])
def test_attention(device, dtype, queries, keys, is_causal):
    shapes = [(2, 4, queries, 8), (2, 2, keys, 8), (2, 2, keys, 6), (2, 4, queries, 6)]
    arrays = [random(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    q, k, v, gradient = (torch.tensor(widened(x), requires_grad=True) for x in arrays)
    scores = q @ k.repeat_interleave(2, 1).mT * 8**-0.5
    weights = scores.masked_fill(torch.ones(queries, keys).triu(1).bool() & is_causal, -np.inf).softmax(-1)
    exact = (weights * torch.tensor(kept(0.25, scores.shape)) / 0.75) @ v.repeat_interleave(2, 1)
    *qkv, grad_output = (place(x, device) for x in arrays)
    options = {"dropout_p": 0.25, "is_causal": is_causal, "enable_gqa": True}
    results = [
        rudnn.attention(*qkv, generator=Generator(9), **options),
        *rudnn.attention_backward(grad_output, *qkv, generator=Generator(9), **options),
    ]
    for result, expected in zip(results, [exact, *torch.autograd.grad(exact, (q, k, v), gradient)], strict=True):
        assert_close(result, expected.detach().numpy(), 3)


def test_a_refused_call_leaves_the_generator_where_it_was():
    generator, x = Generator(5), np.ones((1, 2, 4, 8), "complex64")
    before = generator.state
    with pytest.raises(TypeError):
        rudnn.dropout(x, 0.5, generator=generator)
    with pytest.raises(TypeError):
        rudnn.attention(x, x, x, dropout_p=0.5, generator=generator)
    assert generator.state == before

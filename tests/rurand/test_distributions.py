"""The distributions, against scipy.stats, and their edges. The seeds are fixed, so a test that passes always will."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import ruda
from helpers import FLOATS, widened
from rurand import Generator

SIZE = 2_000_000
UNLIKELY = 1e-4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normals_and_their_tails(torch_device, dtype):
    z = (widened(Generator(1, torch_device).normal(3, 2, SIZE, dtype).numpy()) - 3) / 2
    assert stats.kstest(z, "norm").pvalue > UNLIKELY
    edges = np.array([-np.inf, -4.3, -4, -3.5, -3, 3, 3.5, 4, 4.3, np.inf])
    assert stats.chisquare(np.histogram(z, edges)[0], np.diff(stats.norm.cdf(edges)) * SIZE).pvalue > UNLIKELY
    for power in (1, 2):
        assert stats.pearsonr(z[::2] ** power, z[1::2] ** power).pvalue > UNLIKELY


def test_uniforms(torch_device):
    generator = Generator(2, torch_device)
    assert stats.kstest(generator.uniform(-1, 3, SIZE).numpy(), stats.uniform(-1, 4).cdf).pvalue > UNLIKELY
    steps = generator.random(10_000, "float64").numpy() * 2**53
    assert (steps % 1 == 0).all()
    assert stats.binomtest(int((steps % 2).sum()), steps.size).pvalue > UNLIKELY
    first, second = (child.random(SIZE).numpy() for child in generator.spawn(2))
    assert stats.pearsonr(first, second).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_upper_bound_is_never_reached(device, dtype):
    generator, step = Generator(3, device), float(ml_dtypes.finfo(dtype).eps)
    assert widened(generator.random(100_000, dtype).numpy()).max() < 1
    for low, high in [(1, 1 + step), (-1 - step, -1), (-float(ml_dtypes.finfo(dtype).smallest_subnormal), 0), (5, 5)]:
        for bound in (high, [high]):
            assert set(widened(generator.uniform(low, bound, 1000, dtype).numpy())) == {low}


def test_edges(device):
    generator = Generator(4, device)
    for p in (0, 1, [0.0], [1.0]):
        assert generator.bernoulli(p, 10**6).numpy().sum() == np.sum(p) * 10**6
    assert set(generator.normal(3, 0, 1000).tolist()) == {3}
    assert np.isfinite(generator.normal(0, 60000, 1000, "float16").numpy()).all()
    assert generator.normal([[0], [1]], [1, 2, np.float32(3)]).shape == (2, 3)
    assert generator.uniform(np.float32(0), np.int8(1)).shape == ()


def test_integers_have_no_bias(torch_device):
    """Without rejection, one residue in three would be twice as likely."""
    values = Generator(5, torch_device).integers(3 << 62, size=300_000, dtype="uint64").numpy()
    for classes in (values % 3, values >> 62):
        assert stats.chisquare(np.bincount(classes.astype(int))).pvalue > UNLIKELY


def test_every_order_is_as_likely():
    generator = Generator(6)
    orders = [tuple(generator.permutation(4).tolist()) for _ in range(5000)]
    assert stats.chisquare([orders.count(order) for order in itertools.permutations(range(4))]).pvalue > UNLIKELY


def test_categories(device):
    weights = np.array([[0, 1, 2, 0.01, 0], [5e-300, 0, 0, 0, 1e-300]])
    drawn = Generator(7, device).categorical(weights.tolist(), (100_000, 2), "uint8").numpy()
    for row, positions in zip(weights, drawn.T, strict=True):
        counts = np.bincount(positions, minlength=5)
        assert not counts[row == 0].any()
        assert stats.chisquare(counts[row > 0], row[row > 0] / row.sum() * 100_000).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "message"),
    [
        ("uniform", (2, 1), ValueError, "low cannot exceed high.*; got 2 and 1"),
        ("uniform", (-3e38, 3e38), ValueError, "must be finite"),
        ("uniform", (0.9999, 1, 4, "float16"), ValueError, "no float16 lies"),
        ("uniform", (0, 1, 4, "int32"), TypeError, "must be a float"),
        ("uniform", ([0, 0], 1, 3), ValueError, "does not broadcast"),
        ("normal", (0, -1), ValueError, "scale cannot be negative"),
        ("normal", (np.nan, 1), ValueError, "must be finite"),
        ("normal", (1j, 1), TypeError, "must be real"),
        ("normal", (0, 1, -1), ValueError, "negative length"),
        ("bernoulli", (1.5,), ValueError, "between 0 and 1"),
        ("integers", (0,), ValueError, "must not be empty"),
        ("integers", (0, 257, 4, "uint8"), ValueError, "must fit"),
        ("integers", (0, 2.5), TypeError, "must be integers"),
        ("permutation", (-1,), ValueError, "cannot be negative"),
        ("permutation", (2.5,), IndexError, "out of range"),
        ("categorical", ([],), ValueError, "no categories"),
        ("categorical", ([1] * 300, 1, "int8"), ValueError, "do not fit"),
    ],
)
def test_a_refusal_leaves_the_generator_alone(device, name, arguments, kind, message):
    generator = Generator(0, device)
    with pytest.raises(kind, match=f"{name}: .*{message}"):
        getattr(generator, name)(*arguments)
    assert generator.state["counter"] == 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("uniform", ([0, 2], 1), "low cannot exceed high"),
        ("normal", (0, [1, np.nan]), "must be finite"),
        ("bernoulli", ([0.5, -0.1],), "between 0 and 1"),
        ("integers", ([0, 5], 5), "must not be empty"),
        ("integers", ([-1], 5, None, "uint64"), "must fit"),
        ("categorical", ([[1, 1], [0, 0]],), "some in each row"),
        ("categorical", ([1, -1],), "none negative"),
        ("categorical", ([1, np.inf],), "must be finite"),
    ],
)
def test_arrays_are_checked(device, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(Generator(0, device), name)(*arguments).numpy()
    ruda.synchronize(device)


def test_other_refusals():
    for seed, kind in [(-1, ValueError), (2**128, ValueError), (1.5, TypeError)]:
        with pytest.raises(kind, match="seed must be"):
            Generator(seed)
    with pytest.raises(ValueError, match="must have format 1"):
        Generator().state = {"format": 2, "key": 0, "counter": 0}
    with pytest.raises(TypeError, match="out is float64 and dtype is float32"):
        Generator().random(dtype="float32", out=np.zeros(3))

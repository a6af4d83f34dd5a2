"""The stream, which is a promise to users. The reference is docs/rurand.md, in Python's integers."""

import copy
import math
import pickle

import numpy as np
import pytest

import ruda
from helpers import FLOATS, INTEGERS, assert_same, place
from rurand import Generator, kernel

WORD = (1 << 32) - 1
SEED = 0x0123456789ABCDEF_FEDCBA9876543210


def block(key, counter):
    x, keys = [counter >> shift & WORD for shift in (0, 32, 64, 96)], [key & WORD, key >> 32]
    for _ in range(10):
        a, b = x[0] * 0xD2511F53, x[2] * 0xCD9E8D57
        x = [b >> 32 ^ x[1] ^ keys[0], b & WORD, a >> 32 ^ x[3] ^ keys[1], a & WORD]
        keys = [keys[0] + 0x9E3779B9 & WORD, keys[1] + 0xBB67AE85 & WORD]
    return x


def words(count, width=32, key=SEED % 2**64, counter=SEED >> 64 << 64):
    stream = [word for step in range(-(-count * width // 128)) for word in block(key, counter + step)]
    return np.array(stream, np.uint32).view(f"uint{width}")[:count]


def test_the_published_vectors(device):
    assert Generator(0, device).bits(4).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    out = ruda.empty(4, "uint32", device)
    assert kernel.fill(out, 2**64 - 1, 2**128 - 1) == 0
    assert out.tolist() == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    kernel.fill(out, (0xA4093822, 0x299F31D0), (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344))
    assert out.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize("counter", [0, 2**32 - 300, 2**64 - 7, 2**128 - 1])
def test_the_counter_carries(device, counter):
    out = ruda.empty(5001, "uint32", device)
    assert kernel.fill(out, 5, counter) == (counter + 1251) % 2**128
    assert_same(out, words(5001, 32, 5, counter))


def test_each_draw_starts_at_a_new_block(device):
    generator = Generator(SEED, device)
    drawn = [generator.bits(size).tolist() for size in (3, 0, 5, None)]
    stream = words(16).tolist()
    assert drawn == [stream[:3], [], stream[4:9], stream[12]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_uniforms(device, dtype, as_arrays):
    wide, width, kept = (np.float64, 64, 53) if dtype == "float64" else (np.float32, 32, 24)
    low, high = np.array([-0.7, 2.3]).astype(dtype)
    units = (words(4099, width) >> (width - kept)).astype(wide) * wide(2**-kept)
    expected = np.minimum((wide(low) + (wide(high) - wide(low)) * units).astype(dtype), np.nextafter(high, low))
    assert_same(Generator(SEED, device).uniform([-0.7] if as_arrays else -0.7, 2.3, 4099, dtype), expected)


@pytest.mark.parametrize(("dtype", "width", "kept"), [("float32", 32, 24), ("float64", 64, 53)])
def test_normals(device, dtype, width, kept):
    first, second = words(8194, width).reshape(-1, 2).T
    u = ((first >> 1).astype(dtype) + 0.5).astype(np.longdouble) / 2 ** (width - 1)
    angle = ((second >> (width - kept)).astype(np.longdouble) / 2**kept - 0.5) * np.arccos(np.longdouble(0))
    pairs = np.where(second & 1, [np.sin(angle), np.cos(angle)], [np.cos(angle), np.sin(angle)])
    exact = (pairs * np.sqrt(-2 * np.log(u)) * np.where(second & 2, -1, 1)).T.ravel()[:-1]
    for scale in (1, [1]):
        result = Generator(SEED, device).normal(0, scale, exact.size, dtype).numpy()
        assert (abs(result - exact) <= 4 * np.finfo(dtype).eps * abs(exact)).all()


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float64"])
def test_bernoulli_draws(device, dtype):
    for p in (0.3, [0.3]):
        assert_same(Generator(SEED, device).bernoulli(p, 4099, dtype), (words(4099) + 0.5 < 0.3 * 2**32).astype(dtype))


def below(span, place):
    for tries in range(100):
        key = SEED % 2**64 ^ tries * 0x9E3779B97F4A7C15 % 2**64
        product = int(words(2, 64, key, (SEED >> 64 << 64) + place // 2)[place % 2]) * span
        if product % 2**64 >= 2**64 % span:
            return product >> 64
    raise AssertionError


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(device, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for low, last in [(least, most), (least, least + (most - least) // 2 + 1), (most, most), (3, 9)]:
        expected = [low + below(last - low + 1, place) for place in range(131)]
        assert Generator(SEED, device).integers(low, last + 1, 131, dtype).tolist() == expected
        bounds = place(np.array([low], dtype), device), place(np.full(131, last, dtype), device)
        assert Generator(SEED, device).integers(*bounds, dtype=dtype, endpoint=True).tolist() == expected


def test_permutations(device):
    order, x = np.argsort(words(999, 64), kind="stable"), np.arange(1998.0).reshape(2, 999)
    assert_same(Generator(SEED, device).permutation(999), order)
    assert_same(Generator(SEED, device).permutation(place(x, device), -1), x[:, order])
    assert Generator(SEED, device).permutation(0).tolist() == []


def test_categories(device):
    weights = np.array([[1, 0, 2.5], [0, 0.1, 0.3]])
    sums = np.cumsum((weights / weights.max(1)[:, None] * 2**60).astype(np.uint64), 1).tolist()
    expected = [sum(end <= below(sums[at % 2][-1], at) for end in sums[at % 2]) for at in range(60)]
    assert Generator(SEED, device).categorical(weights.tolist(), (30, 2)).numpy().ravel().tolist() == expected


@pytest.mark.parametrize("name", ["bits", "uniform", "normal"])
def test_long_draws_are_alike_everywhere(device, threads, name):
    threads(1)
    expected = getattr(Generator(1), name)(size=300_001).numpy()
    threads(3)
    result = getattr(Generator(1, device), name)(size=300_001).numpy()
    np.testing.assert_array_max_ulp(result.astype(float), expected.astype(float), 8 << 29 if name == "normal" else 0)


@pytest.mark.parametrize("layout", ["dense", "transposed", "offset", "reversed"])
@pytest.mark.parametrize("shape", [(7, 9), (4100,)])
def test_out_is_filled_in_row_major_order(device, layout, shape):
    out = place(np.zeros(shape, np.float16), device, layout)
    assert Generator(3, device).uniform(out=out) is out
    assert_same(out, Generator(3).uniform(size=math.prod(shape), dtype="float16").numpy().reshape(shape))


def test_states_copies_and_pickles(device):
    generator = Generator(SEED, device)
    generator.bits(6)
    state, twins = generator.state, [copy.copy(generator), pickle.loads(pickle.dumps(generator)), Generator()]
    assert state == {"format": 1, "key": SEED % 2**64, "counter": (SEED >> 64 << 64) + 2}
    twins[2].state, expected = state, generator.bits(9).numpy()
    assert twins[1].device == device
    for twin in twins:
        assert_same(twin.bits(9), expected)


def test_a_stored_generator_opens():
    stored = b"cruda._pickling\nrestore_generator\n(I1\nI5\nI7\nVcpu\ntR."
    assert pickle.loads(stored).bits(4).tolist() == block(5, 7)
    with pytest.raises(pickle.UnpicklingError, match="format 2"):
        pickle.loads(stored.replace(b"I1", b"I2"))


def test_children(device):
    parent = Generator(SEED, device)
    for child, (low, high) in zip(parent.spawn(3), words(6, 64).reshape(3, 2).tolist(), strict=True):
        assert (child.state, child.device) == (Generator(low | high << 64).state, device)
    assert_same(parent.bits(4), words(16)[12:])
    assert Generator().state != Generator().state

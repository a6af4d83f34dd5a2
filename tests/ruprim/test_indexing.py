"""Indexing and arranging against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import ruda
import ruprim
from helpers import DTYPES, LAYOUTS, assert_same, place, random, widened, with_specials

layouts = st.sampled_from(LAYOUTS)
shapes = array_shapes(max_dims=4, max_side=6)
any_shapes = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5)


def indices_into(length, shape, dtype="int64", seed=0):
    return np.asarray(np.random.default_rng(seed).integers(0 if dtype[0] == "u" else -length, length, shape, dtype))


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@given(shapes, any_shapes, layouts, st.sampled_from(["int8", "int32", "int64", "uint64"]), st.data())
def test_take(device, shape, chosen, layout, index_dtype, data):
    values, axis = random(shape, "float32"), data.draw(st.none() | axes_of(shape))
    indices = indices_into(min(values.size, 100) if axis is None else shape[axis], chosen, index_dtype)
    x = place(values, device, layout)
    assert_same(ruprim.take(x, place(indices, device, layout), axis), np.take(values, indices.astype(int), axis))
    for mode in ("wrap", "clip"):
        wild = indices_into(50, chosen)
        assert_same(ruprim.take(x, place(wild, device), axis, mode=mode), np.take(values, wild, axis, mode=mode))


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "complex64", "complex128"])
@pytest.mark.parametrize("width", [1, 3, 6, 64])
def test_many_rows_move_whole(device, dtype, width):
    values, indices = random((1000, width), dtype), indices_into(1000, 20_000)
    for layout in ("dense", "offset"):
        x = place(values, device, layout)
        assert_same(ruprim.take(x, place(indices, device), 0), values[indices])
        new, expected = random((20_000, width), dtype, 1), values.copy()
        x[indices] = place(new, device)
        expected[indices] = new
        assert_same(x, expected)


@given(shapes, layouts, st.data())
def test_along_an_axis(device, shape, layout, data):
    values, axis = random(shape, "int16"), data.draw(axes_of(shape))
    chosen = [data.draw(st.sampled_from([1, side])) for side in shape]
    chosen[axis] = data.draw(st.integers(0, 7))
    x, indices = place(values, device, layout), indices_into(shape[axis], chosen)
    expected = np.take_along_axis(values, indices, axis)
    assert_same(ruprim.take_along_axis(x, place(indices, device), axis), expected)
    new = random(expected.shape, "int16", 1)
    ruprim.put_along_axis(x, place(indices, device), place(new, device), axis)
    for index in np.ndindex(new.shape):
        target = list(index)
        target[axis] = np.broadcast_to(indices, new.shape)[index]
        values[tuple(target)] = new[index]
    assert_same(x, values)


def test_put_into_a_flattened_view(device):
    x = ruda.zeros((2, 3), "int32", device).T
    ruprim.put_along_axis(x, [1, -2], 7, None)
    assert x.tolist() == [[0, 7], [0, 0], [7, 0]]


@given(shapes, any_shapes, layouts, st.data())
def test_scatter_add(device, shape, chosen, layout, data):
    values, axis = random(shape, "int32"), data.draw(st.integers(0, len(shape) - 1))
    indices = indices_into(shape[axis], chosen)
    full = (*shape[:axis], *chosen, *shape[axis + 1 :])
    added, x = random(full[data.draw(st.integers(0, len(full))) :], "int32", 1), place(values, device, layout)
    result = ruprim.scatter_add(x, place(indices, device), place(added, device), axis)
    assert_same(x, values)
    np.add.at(values, (slice(None),) * axis + (indices,), np.broadcast_to(added, full).copy())
    assert_same(result, values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_add_in_every_dtype(device, dtype):
    values, added = ((random(shape, "uint8") % 2).astype(dtype) for shape in [(300, 20), (9000, 20)])
    indices = indices_into(300, 9000)
    result = ruprim.scatter_add(place(values, device), place(indices, device), place(added, device))
    np.add.at(values, indices, added)
    assert_same(result, values)


def test_scatter_add_of_floats_repeats_its_bits(device, threads):
    added, indices = random((100_000, 16), "float32"), np.minimum(indices_into(50, 100_000, "uint8"), 5)
    results = []
    for count in (1, 3, 4):
        threads(count)
        results.append(
            ruprim.scatter_add(ruda.zeros((6, 16), "float32", device), indices.tolist(), place(added, device)).numpy()
        )
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], [widened(added)[indices == row].sum(0) for row in range(6)], atol=0.02)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(0,), (5, 0), (77,), (300_001,), (30, 41, 70)], ids=str)
def test_nonzero_and_compress(device, dtype, shape):
    values = with_specials(shape, dtype)
    for layout in ("offset", "transposed"):
        for result, expected in zip(ruprim.nonzero(place(values, device, layout)), np.nonzero(values), strict=True):
            assert_same(result, expected)
    condition = random((shape[0] // 2,), "bool")
    assert_same(ruprim.compress(place(condition, device), place(values, device), 0), np.compress(condition, values, 0))


@st.composite
def keys(draw, shape):
    """An index with at least one array in it."""
    key, axis, count = [], 0, draw(st.integers(0, 4))
    while axis < len(shape):
        kind, length = draw(st.sampled_from(["array", "array", "mask", "int", "slice", "new", "true"])), shape[axis]
        covered = draw(st.integers(1, len(shape) - axis)) if kind == "mask" else int(kind not in ("new", "true"))
        key.append(
            {
                "array": indices_into(length, draw(st.sampled_from([(count,), (2, 1), ()])), seed=axis),
                "mask": random(shape[axis : axis + covered], "bool", count),
                "int": draw(st.integers(-length, length - 1)),
                "slice": draw(st.slices(length)),
                "new": None,
                "true": True,
            }[kind]
        )
        axis += covered
    if draw(st.booleans()):
        key[draw(st.integers(0, len(key) - 1))] = ...
    return tuple(key)


@given(shapes, layouts, st.data())
def test_subscripts_match_numpy(device, shape, layout, data):
    values, key = random(shape, "int32"), data.draw(keys(shape))
    x = place(values, device, layout)
    ours = tuple(place(part, device) if isinstance(part, np.ndarray) else part for part in key)
    try:
        expected = values[key]
    except IndexError:
        with pytest.raises(IndexError):
            x[ours].numpy()
        return
    assert_same(x[ours], expected)
    # NumPy does not say which of several values stays, so each element gets one of its own.
    x[ours] = place(np.asarray(~expected), device)
    values[key] = ~expected
    assert_same(x, values)
    x[ours], values[key] = 7, 7
    assert_same(x, values)


def test_assignment_from_and_by_the_tensor_itself(device):
    values = np.array([3, 0, 1, 2])
    x = place(values, device)
    x[x] = x[::-1]
    assert x.tolist() == [1, 0, 3, 2]
    x[x > 1] = -1
    x[[0, 0]] += 10
    assert x.tolist() == [11, 0, -1, -1]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from(["int8", "uint8", "float32"]), layouts), min_size=1),
    shapes,
    st.data(),
)
def test_concatenate_and_stack(device, parts, shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    arrays = [random((*shape[:axis], length, *shape[axis + 1 :]), dtype) for length, dtype, _ in parts]
    placed = [place(array, device, part[2]) for array, part in zip(arrays, parts, strict=True)]
    for along in (axis, None):
        assert_same(ruprim.concatenate(placed, along), np.concatenate(arrays, along))
    assert_same(
        ruprim.stack([placed[0], arrays[0].tolist() if arrays[0].size else placed[0]], -1 - axis, dtype="float64"),
        np.stack([arrays[0]] * 2, -1 - axis, dtype="float64"),
    )


@pytest.mark.parametrize(
    ("dtype", "inner"), [("bool", 1), ("float16", 3), ("float32", 2), ("complex128", 5), ("int8", 48)]
)
@pytest.mark.parametrize("rows", [1, 7])
def test_concatenating_many_long_arrays(torch_device, dtype, inner, rows):
    arrays = [random((rows, seed % 5 * seed**2, inner), dtype, seed) for seed in range(40)]
    assert_same(ruprim.concatenate([place(array, torch_device) for array in arrays], 1), np.concatenate(arrays, 1))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_rows_of_each_short_length(torch_device, dtype):
    for length in [*range(1, 36), 63, 64, 65, 255, 256, 257]:
        values, indices = random((3, 40, length), dtype), indices_into(40, (50,))
        x = place(values, torch_device, "offset")
        assert_same(ruprim.take(x, indices.tolist(), 1), values[:, indices])
        assert_same(ruprim.concatenate([x, x], 2), np.concatenate([values, values], 2))


def test_taking_from_a_permuted_array(device):
    values, indices = random((30, 5, 40, 4), "float32"), indices_into(40, (50,))
    assert_same(
        ruprim.take(place(values, device).transpose((2, 1, 3, 0)), indices.tolist(), 0),
        values.transpose(2, 1, 3, 0)[indices],
    )


@given(shapes, layouts, st.sampled_from(["constant", "edge", "reflect", "symmetric", "wrap"]), st.data())
def test_pad(device, shape, layout, mode, data):
    values, pair = random(shape, "int16"), st.tuples(st.integers(0, 13), st.integers(0, 13))
    pairs = st.integers(0, 3) | pair | st.tuples(*[pair] * len(shape))
    options = {"constant_values": data.draw(pairs)} if mode == "constant" else {}
    widths = data.draw(pairs)
    assert_same(
        ruprim.pad(place(values, device, layout), widths, mode, **options), np.pad(values, widths, mode, **options)
    )


def test_pad_by_axis(device):
    values = random((2, 3, 4), "int8")
    assert_same(ruprim.pad(place(values, device), {-1: (1, 2), 0: 3}), np.pad(values, [(3, 3), (0, 0), (1, 2)]))


@given(any_shapes, layouts, st.data())
def test_flip_roll_tile_and_repeat(device, shape, layout, data):
    values, counts = random(shape, "float32"), st.integers(0, 3)
    x = place(values, device, layout)
    calls = [("flip", None), ("tile", data.draw(st.lists(counts, max_size=4))), ("repeat", data.draw(counts))]
    calls += [("roll", data.draw(st.integers(-30, 30)))]
    if shape:
        axis, axes = data.draw(axes_of(shape)), data.draw(st.lists(axes_of(shape), min_size=1, max_size=3))
        calls += [("flip", axis), ("roll", 4, axes), ("roll", [7 - 5 * i for i in range(len(axes))], axes)]
        calls += [("repeat", 2, axis), ("repeat", data.draw(st.tuples(*[counts] * shape[axis])), axis)]
        calls += itertools.product(["tril", "triu"], [0, data.draw(st.integers(-6, 6))])
    for name, *arguments in calls:
        result = getattr(ruprim, name)(x, *arguments)
        assert_same(result, getattr(np, name)(values, *arguments))
        assert result.data_ptr != x.data_ptr or not result.size


def test_operands_with_zero_strides(torch_device):
    values = random((300, 1, 20), "int32")
    expected = np.broadcast_to(values, (300, 50, 20))
    if torch_device == "cpu":
        x = ruda.asarray(expected)
    else:
        x = ruda.asarray(pytest.importorskip("torch").from_dlpack(place(values, torch_device)).expand(300, 50, 20))
    for name, axis in itertools.product(["sum", "argmax", "cumsum", "sort", "flip"], [None, 0, 1, 2]):
        assert_same(getattr(ruprim, name)(x, axis), getattr(np, name)(expected, axis))
    assert_same(ruprim.take(x, x[0] % 50, 1), np.take(expected, expected[0] % 50, 1))
    assert_same(ruprim.where(x > 0)[1], np.where(expected > 0)[1])

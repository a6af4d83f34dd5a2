"""The operators of `ruda.Tensor`, and ruprim on other packages' arrays."""

import operator

import numpy as np
import pytest

import ruda
import ruprim
from helpers import assert_same, place, random

ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "truediv", "lt", "le", "eq", "ne", "gt", "ge"])
def test_binary_operators(device, name):
    function, a, b = getattr(operator, f"__{name}__"), np.array([[7, 2, 5]], np.int16), np.array([[2], [3]], np.int16)
    x = place(a, device)
    assert_same(function(x, place(b, device)), function(a, b))
    assert_same(function(x, 3), function(a, 3))
    assert_same(function(3, x), function(3, a))
    assert_same(function(np.int32(3), x), function(np.int32(3), a))
    assert_same(function(b.tolist(), x), function(b.tolist(), a))


@pytest.mark.parametrize("name", [*ARITHMETIC, "truediv"])
def test_in_place_operators_write_through_views(device, name):
    function, values = (
        getattr(operator, f"__i{name}__"),
        np.arange(6, dtype="float32" if name == "truediv" else "int16"),
    )
    x = place(values, device)
    view = x[::2]
    assert function(view, 2) is view
    function(values[::2], 2)
    assert_same(x, values)


def test_unary_operators(device):
    values = random((5,), "int8")
    for function in (operator.neg, operator.pos, operator.abs, operator.invert):
        assert_same(function(place(values, device)), function(values))


def test_other_objects_get_their_turn(device):
    x = ruda.arange(3, device=device)
    assert operator.eq(x, None) is False
    assert 2 in x
    assert "abc"[ruprim.max(x)] == "c"
    for error, call in [
        (TypeError, lambda: x + "a"),
        (TypeError, lambda: hash(x)),
        (TypeError, lambda: operator.iadd(x, 0.5)),
    ]:
        with pytest.raises(error):
            call()
    assert x.tolist() == [0, 1, 2]


def test_numpy_in_gives_numpy_out():
    values = random((4, 5), "float32")
    assert type(ruprim.exp(values)) is type(values + ruda.asarray(values)) is np.ndarray
    assert type(ruprim.sum(values)) is np.float32
    assert [type(array) for array in ruprim.topk(values.tolist(), 2)] == [np.ndarray] * 2
    swapped = values.astype(">f4")
    ruprim.put_along_axis(swapped, np.zeros((4, 1), int), 9, 1)
    assert_same(ruprim.negative(swapped, out=swapped)[:, 0], np.full(4, -9, np.float32))


def test_torch_in_gives_torch_out(torch_device, torch):
    x = torch.randn(40, 30, device=torch_device)
    calls = [
        (ruprim.add(x.T, 1), x.T + 1),
        (ruprim.max(x, 0), x.amax(0)),
        (ruprim.flip(x, 0), x.flip(0)),
        (ruprim.sort(x, 0), x.sort(0).values),
        (ruprim.take(x, [[1], [2]], 1), x[:, [[1], [2]]]),
        (ruprim.nonzero(x > 0)[1], (x > 0).nonzero()[:, 1]),
        (ruprim.concatenate([x, x.tolist()], dtype=torch.float32), torch.cat([x, x])),
    ]
    for result, expected in calls:
        assert type(result) is torch.Tensor
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    version = x._version
    ruprim.put_along_axis(x, [[0]], 1.5, 0)
    assert x._version > version
    assert x[0].tolist() == [1.5] * 30


def test_cupy_in_gives_cupy_out(cupy):
    x = cupy.arange(12.0).reshape(3, 4)
    for result, expected in [
        (ruprim.add(x.T, 1), x.T + 1),
        (ruprim.cumsum(x), x.cumsum()),
        (ruprim.tile(x, 2), cupy.tile(x, 2)),
    ]:
        assert type(result) is cupy.ndarray
        assert_same(result.get(), expected.get())

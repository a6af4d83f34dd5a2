"""Index expressions, boundaries, schedules and the bounds check."""

import operator

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from helpers import assert_same, random, widened, with_specials
from operators import example, run
from ruda import te

PADDINGS = {"mirror": "reflect", "symmetric": "symmetric", "clamp": "edge", "wrap": "wrap", "constant": "constant"}


def aligned(frames, radius):
    _, height, width = frames.shape
    padded = np.pad(frames, [(0, 0), (radius, radius + 16), (radius, radius + 16)], "reflect").astype(int)
    result = np.empty_like(padded)
    for f, y, x in np.ndindex(len(frames), -(-height // 16), -(-width // 16)):
        y, x = 16 * y, 16 * x
        tiles = sliding_window_view(padded[f, y : y + 16 + 2 * radius, x : x + 16 + 2 * radius], (16, 16)).reshape(
            -1, 16, 16
        )
        result[f, y : y + 16, x : x + 16] = tiles[
            abs(tiles - padded[0, y + radius :, x + radius :][:16, :16]).sum((1, 2)).argmin()
        ]
    return result[:, :height, :width].astype(frames.dtype)


@pytest.mark.parametrize(("shape", "radius"), [((3, 37, 50), 4), ((2, 1, 5), 2), ((1, 16, 16), 1), ((2, 100, 83), 3)])
def test_the_tile_example(torch_device, shape, radius):
    frames = random(shape, "uint16")
    assert_same(run(example("align_tiles").align, torch_device, frames, radius=radius), aligned(frames, radius))


@pytest.mark.parametrize("shape", [(1, 2), (9, 45)])
def test_boundaries(torch_device, shape):
    def padded(x):
        sources = [te.boundary(x, mode, 7) for mode in PADDINGS]
        return [te.compute((shape[0] + 25, shape[1] + 9), lambda y, x: source[y - 20, x - 4]) for source in sources]  # noqa: B023

    x = random(shape, "int16")
    for result, mode in zip(run(padded, torch_device, x), PADDINGS.values(), strict=True):
        assert_same(
            result, np.pad(x, [(20, 5), (4, 5)], mode, **({"constant_values": 7} if mode == "constant" else {}))
        )


SCHEDULES = {
    "none": lambda rows, blurred: None,
    "kept": lambda rows, blurred: rows.keep(),
    "tiles": lambda rows, blurred: rows.compute_at(blurred.tile(8, 32), "x"),
    "odd tiles": lambda rows, blurred: rows.vectorize("x", 4).compute_at(blurred.tile(y=5, x=7).parallel("y"), "x"),
    "strips": lambda rows, blurred: rows.compute_at(blurred.tile(y=4), "y"),
    "rows": lambda rows, blurred: rows.compute_at(blurred.vectorize("x", 8), 0),
    "points": lambda rows, blurred: rows.compute_at(blurred, "x"),
    "columns in lanes": lambda rows, blurred: blurred.vectorize("y"),
    "taps in lanes": lambda rows, blurred: blurred.vectorize("k").parallel("x"),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [*((name, "mirror") for name in SCHEDULES), *(("tiles", mode) for mode in PADDINGS if mode != "mirror")],
)
def test_a_schedule_changes_no_result(torch_device, name, mode):
    def blur(image):
        source = te.boundary(image, mode)
        rows = te.compute(image.shape, lambda y, x: source[y, x - 1] + 2 * source[y, x] + source[y, x + 1])
        columns = te.boundary(rows, mode)
        blurred = te.compute(image.shape, lambda y, x: te.sum(5, lambda k: columns[y + k - 2, x] * (k + 1)))
        SCHEDULES[name](rows, blurred)
        return blurred

    image = random((35, 70), "int16").astype("int32")
    windows = sliding_window_view(np.pad(image, [(2, 2), (1, 1)], PADDINGS[mode]), (5, 3))
    assert_same(run(blur, torch_device, image), np.einsum("yxij,i,j->yx", windows, np.arange(1, 6), [1, 2, 1]))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64", "float32", "float64"])
def test_operators_follow_numpy(torch_device, dtype):
    names = ["add", "sub", "mul", "floordiv", "mod", "lt", "ge", "eq", "ne", "truediv"]
    functions = [
        getattr(operator, name) for name in names + ["and_", "or_", "xor", "lshift", "rshift"] * ("int" in dtype)
    ]
    functions += [lambda a, b: abs(a) - -b, lambda a, b: (a > 3) & ~(b > 3), lambda a, b: a // 7 + b % 7]
    a, b = with_specials((2, 203), dtype)
    a[:40], b[:40] = np.arange(-20, 20).astype(dtype), np.resize([0, 1, -1, 3, -3, 7, 64], 40).astype(dtype)
    if "float" in dtype:
        a[~np.isfinite(a)], b[np.isinf(b)] = 1.5, 2.5

    def everything(a, b):
        return [te.compute(a.shape, lambda i: function(a[i], b[i])) for function in functions]  # noqa: B023

    for result, function in zip(run(everything, torch_device, a, b), functions, strict=True):
        with np.errstate(all="ignore"):
            assert_same(result, function(a, b))


def test_functions_and_casts(torch_device):
    functions = {
        te.sin: np.sin,
        te.cos: np.cos,
        te.tanh: np.tanh,
        te.erf: scipy.special.erf,
        te.floor: np.floor,
        te.rint: np.rint,
    }
    functions |= {(lambda x: abs(x) ** 1.5): lambda x: abs(x) ** 1.5, (lambda x: x**3): lambda x: x**3}
    x = np.concatenate([random((500,), "float32") * 3, [0, 1e-20, 0.499, 0.5, 90]], dtype="float32")
    results = run(lambda x: [te.compute(x.shape, lambda i: f(x[i])) for f in functions], torch_device, x)  # noqa: B023
    for result, reference in zip(results, functions.values(), strict=True):
        np.testing.assert_allclose(result, reference(widened(x)), rtol=4 * 2.0**-23, atol=1e-44)

    x, dtypes = (
        np.float32([np.nan, np.inf, -np.inf, 300.7, -1.9, 1e10] * 4),
        ["uint8", "int32", "bool", "float16", "bfloat16"],
    )
    results = run(lambda x: [te.compute(x.shape, lambda i: x[i].astype(dtype)) for dtype in dtypes], torch_device, x)  # noqa: B023
    assert results[0][:6].tolist() == [0, 255, 0, 255, 0, 255]
    assert results[1][:6].tolist() == [0, 2**31 - 1, -(2**31), 300, -1, 2**31 - 1]
    for result, dtype in zip(results[2:], dtypes[2:], strict=True):
        with np.errstate(over="ignore"):
            assert_same(result, x.astype(dtype))


def test_folds(torch_device):
    def folds(x):
        rows, length = x.shape
        each = [
            te.compute(rows, lambda r, fold=fold: fold(length, lambda k: x[r, k]))
            for fold in (te.min, te.max, te.argmin, te.argmax)
        ]
        mean = lambda r: te.sum(length, lambda k: x[r, k]) / length  # noqa: E731
        spread = te.compute(rows, lambda r: te.sum(length, lambda j: (x[r, j] - mean(r)) ** 2))
        return *each, spread, te.compute((), lambda: te.sum(x.shape, lambda r, k: x[r, k] > 0))

    x = random((21, 77), "float32").round(1)
    x[3, [5, 50]] = np.nan
    *each, spread, count = run(folds, torch_device, x)
    for result, name in zip(each, ["min", "max", "argmin", "argmax"], strict=True):
        assert_same(result, getattr(x, name)(1))
    np.testing.assert_allclose(spread, widened(x).var(1) * 77, rtol=1e-5)
    assert_same(count, (x > 0).sum())


def test_accesses_that_are_safe_only_when_chosen_or_held(torch_device):
    def formulas(x, at):
        n = x.shape[0]
        return [
            te.compute(n, lambda i: te.where(i > 0, x[i] - x[i - 1], 0)),
            te.compute(n, lambda i: te.where((i + 2 >= n) | (i == 0), -1, x[i + 2])),
            te.compute(at.shape, lambda i: te.where((at[i] >= 0) & (at[i] < n), x[at[i]], -1)),
            te.compute(at.shape, lambda i: x[te.clip(at[i], 0, n - 1)] + x[-1]),
            te.compute(at.shape, lambda i: te.boundary(x, "wrap")[at[i]]),
            te.compute(at.shape, lambda i: x[at[i].astype("uint8")]),
        ]

    x, at = np.arange(300) ** 2, np.array([0, 299, 300, -1, 2**62, -(2**63)] * 4)
    expected = [np.diff(x, prepend=0), np.r_[-1, x[3:], -1, -1], np.where((at >= 0) & (at < 300), x[at % 300], -1)]
    expected += [x[at.clip(0, 299)] + x[-1], x[at % 300], x[at.astype("uint8")]]
    for result, wanted in zip(run(formulas, torch_device, x, at), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, i, j: x[i, j + 1], "axis 1: the index runs from 1 to 5, and the length is 5"),
        (lambda x, i, j: x[i - 1, j], "axis 0: the index runs from -1 to 2"),
        (lambda x, i, j: x[j, i], "axis 0"),
        (lambda x, i, j: x[-5, j], "axis 0"),
        (lambda x, i, j: x[i, x[i, j]], "axis 1: the index runs from -2147483648"),
        (lambda x, i, j: te.where(j > 0, x[i, j - 2], 0), "axis 1: the index runs from -1"),
        (lambda x, i, j: te.where(j > 0, 0, x[i, j - 1]), "axis 1"),
        (lambda x, i, j: te.where((j > 0) | (i > 0), x[i, j - 1], 0), "axis 1"),
        (lambda x, i, j: te.sum(3, lambda k: x[i, j // 2 + k + 1]), "axis 1"),
        (lambda x, i, j: x[i, (te.clip(x[i, j], 0, 4).astype("uint8") - 1) % 6], "axis 1"),
    ],
)
def test_an_access_that_can_be_out_of_bounds_is_refused(element, message):
    bad = te.operator(lambda image: te.compute(image.shape, lambda i, j: element(image, i, j)))
    with pytest.raises(
        te.OperatorError,
        match=f"test_compute.py:{element.__code__.co_firstlineno}: image can be read out of bounds on {message}",
    ):
        bad.infer(((4, 5), "int32"))


def test_a_long_chain_compiles(torch_device):
    def chain(x):
        for _ in range(300):
            x = x + 1
        return te.compute(x.shape, lambda i: sum(x[i] for _ in range(1200)))

    assert_same(run(chain, torch_device, np.arange(20)), (np.arange(20) + 300) * 1200)

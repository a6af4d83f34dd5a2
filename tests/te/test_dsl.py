"""Every function of the DSL, against NumPy or torch. Small whole numbers and halves make the results exact."""

import functools

import ml_dtypes
import numpy as np
import pytest

from helpers import FLOATS, INTEGERS, assert_same, is_ascend, random, widened, with_specials
from operators import run
from ruda._te import chip
from ruda.te import dsl


def halves(shape, dtype="float16", seed=0):
    return (np.random.default_rng(seed).integers(-8, 9, shape) / 2).astype(dtype)


def assert_all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
        assert result.shape == np.shape(wanted)


def test_the_table_is_covered():
    assert all(callable(getattr(dsl, name)) and getattr(dsl, name).__doc__ for name in chip.DTYPES)


def test_exact_arithmetic(device):
    def formulas(a, b, c):
        pairs = [
            function(a, b)
            for function in (dsl.vadd, dsl.vsub, dsl.vmul, dsl.vmin, dsl.vmax, dsl.vaddrelu, dsl.vsubrelu)
        ]
        numbers = [function(a, 1.5) for function in (dsl.vadds, dsl.vmuls, dsl.vmins, dsl.vmaxs, dsl.vlrelu)]
        triples = [function(a, b, c) for function in (dsl.vmla, dsl.vmadd, dsl.vmaddrelu)]
        return (
            *pairs,
            *numbers,
            *triples,
            dsl.vabs(a),
            dsl.vrelu(a),
            dsl.clip(a, 2, -1),
            dsl.vaxpy(a, b, 3),
            1 - a * 2 + -b,
        )

    a, b, c = halves((3, 5, 37))
    relu = functools.partial(np.maximum, 0)
    expected = [a + b, a - b, a * b, np.minimum(a, b), np.maximum(a, b), relu(a + b), relu(a - b)]
    expected += [a + 1.5, a * 1.5, np.minimum(a, 1.5), np.maximum(a, 1.5), np.where(a > 0, a, 1.5 * a)]
    expected += [a * b + c, a * c + b, relu(a * c + b), abs(a), relu(a), a.clip(-1, 2), a * 3 + b, 1 - 2 * a - b]
    assert_all_equal(run(formulas, device, a, b, c), expected)


def test_choices_and_bits(device):
    def formulas(a, b):
        flags = [dsl.vcmp(a, b, operation) for operation in ("eq", "ne", "lt", "le", "gt", "ge")]
        bits, (i, j) = dsl.vcmp(a, 0.5, "gt", mode="bit"), (dsl.floor(a), dsl.ceil(b))
        logic = [
            dsl.vlogic(flags[3], flags[5]),
            dsl.vlogic(flags[2], flags[4], "logic_or"),
            dsl.vlogic(flags[0], None, "logic_not"),
        ]
        chosen = [dsl.vsel(bits, a, 7), dsl.vsel(flags[2], 1, b), dsl.vcmpsel(a), dsl.vcmpsel(a, b, "gt", 1, 0)]
        rounded = [
            dsl.trunc(a),
            dsl.round(a),
            dsl.round_half_up(a),
            dsl.cast_to(a, "int32"),
            dsl.cast_to(a * 2, "int8"),
        ]
        return *flags, bits, *logic, *chosen, *rounded, dsl.vand(i, j), dsl.vor(i, j), dsl.vnot(i)

    a, b = halves((2, 5, 24))
    i, j = np.floor(a).astype(int), np.ceil(b).astype(int)
    expected = [
        a == b,
        a != b,
        a < b,
        a <= b,
        a > b,
        a >= b,
        np.packbits(a > 0.5, -1, "little"),
        a == b,
        a != b,
        a != b,
    ]
    expected += [np.where(a > 0.5, a, 7), np.where(a < b, 1, b), np.where(a < 2, a, 0), a > b]
    expected += [np.trunc(a), np.rint(a), np.trunc(a + np.copysign(0.5, a)), np.trunc(a), a * 2, i & j, i | j, ~i]
    assert_all_equal(run(formulas, device, a, b), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_inexact_functions(device, dtype):
    def formulas(x):
        precise = [function(x, "high_precision") for function in (dsl.vrec, dsl.vsqrt, dsl.vrsqrt, dsl.vlog)]
        return *precise, dsl.vexp(x), 3 / x, dsl.vmod(x, dsl.broadcast(16, x.shape, x.dtype))

    x = np.geomspace(0.05, 10, 301).astype(dtype)
    wide, is_on_chip = widened(x), is_ascend(device) and dtype == "float16"
    expected = [1 / wide, wide**0.5, wide**-0.5, np.log(wide), np.exp(wide), 3 / wide, wide]
    for result, exact in zip(run(formulas, device, x, is_native=is_on_chip), expected, strict=True):
        assert result.dtype == dtype
        np.testing.assert_allclose(
            widened(result), exact, rtol=float(ml_dtypes.finfo(dtype).eps) * (4 if is_on_chip else 2)
        )


def test_exp_and_log_over_all_of_float32(torch_device):
    x = np.concatenate(
        [np.arange(0, 2**32, 65521, np.uint64).astype(np.uint32).view(np.float32), [0, np.inf, -np.inf]],
        dtype="float32",
    )
    with np.errstate(all="ignore"):
        expected = [function(widened(x)).astype("float32") for function in (np.exp, np.log)]
    for result, exact in zip(run(lambda x: (dsl.vexp(x), dsl.vlog(x)), torch_device, x), expected, strict=True):
        np.testing.assert_allclose(result, exact, rtol=2 * 2.0**-23, atol=2.0**-148)


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_the_host_takes_every_dtype(torch_device, dtype):
    def formulas(a, b):
        return a + b, a * b, dsl.vmax(a, b), dsl.vmin(a, b), dsl.vabs(a), dsl.vcmp(a, b, "ne"), dsl.reduce_max(a, 1)

    a, b = with_specials((2, 40, 19), dtype)
    with np.errstate(all="ignore"):
        expected = [a + b, a * b, np.maximum(a, b), np.minimum(a, b), abs(a), a != b, functools.reduce(np.maximum, a.T)]
    for result, wanted in zip(run(formulas, torch_device, a, b), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("axis", [0, -1, (0, 2), (0, 1, 2)])
def test_reductions(device, axis):
    def formulas(x):
        folds = [fold(x, axis) for fold in (dsl.reduce_min, dsl.reduce_max, dsl.reduce_mean)]
        return (
            *folds,
            *dsl.tuple_sum([x, dsl.vabs(x)], axis, keepdims=True),
            dsl.reduce_prod(dsl.vcmpsel(x, 0, "lt", -1, 1), axis),
        )

    x = halves((4, 2, 16))
    folds = [x.min(axis), x.max(axis), x.mean(axis), x.sum(axis, keepdims=True), abs(x).sum(axis, keepdims=True)]
    assert_all_equal(run(formulas, device, x), map(np.atleast_1d, [*folds, np.where(x < 0, -1, 1).prod(axis)]))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3_000_017,), 0),
        ((3, 100_003), 1),
        ((100_003, 3), 0),
        ((5003, 70), 0),
        ((70, 5, 3001), (0, 2)),
        ((9001, 7), 1),
        ((3, 0), 1),
        ((0, 3), 1),
    ],
)
def test_long_sums_are_accurate_and_the_same_at_every_thread_count(torch_device, threads, shape, axis):
    x = abs(random(shape, "float32"))
    results = [threads(count) or run(lambda x: dsl.reduce_sum(x, axis), torch_device, x) for count in (1, 3)]
    assert_same(*results)
    np.testing.assert_allclose(results[0], np.atleast_1d(widened(x).sum(axis)), rtol=32 * 2.0**-24)


def test_a_softmax_is_cut_into_kernels_for_the_chip(device):
    def softmax(x):
        powers = dsl.vexp(x - dsl.broadcast(dsl.reduce_max(x, -1, keepdims=True), x.shape))
        return powers / dsl.broadcast(dsl.reduce_sum(powers, -1, keepdims=True), x.shape)

    x = halves((5, 12))
    np.testing.assert_allclose(
        run(softmax, device, x), np.exp(widened(x)) / np.exp(widened(x)).sum(-1, keepdims=True), rtol=6e-3
    )


def test_arrangements(device):
    def formulas(x):
        blocked = dsl.transdata(x, (2, 2, 3, 5, 16), {0: 0, 1: (1, 4), 2: 2, 3: 3}, pad_value=9)
        back = dsl.transdata(blocked, x.shape, {0: 0, (1, 4): 1, 2: 2, 3: 3})
        _, (first, second) = dsl.split(x, 1, [3, 17])
        return (
            blocked,
            back,
            dsl.concat([second * 2, first], 1),
            dsl.transpose(x, [3, 1, 0, 2]),
            dsl.broadcast(first, (2, *first.shape)),
        )

    x = halves((2, 20, 3, 5), "float32")
    blocked = (
        np.pad(x, [(0, 0), (0, 12), (0, 0), (0, 0)], constant_values=9).reshape(2, 2, 16, 3, 5).transpose(0, 1, 3, 4, 2)
    )
    expected = [
        blocked,
        x,
        np.concatenate([x[:, 3:] * 2, x[:, :3]], 1),
        x.transpose(3, 1, 0, 2),
        np.stack([x[:, :3]] * 2),
    ]
    assert_all_equal(run(formulas, device, x), expected)


def test_rows_by_a_list_of_ids(device):
    ids, places, names = [2, 0, -1, 2, 3], [4, 0, 4], ["sum", "mean", "prod", "min", "max"]

    def formulas(x, y):
        segments = [getattr(dsl, f"unsorted_segment_{name}")(x, ids, 4, 7) for name in names]
        return *segments, *(
            function(x, places, y) for function in (dsl.inplace_add, dsl.inplace_sub, dsl.inplace_update)
        )

    x, y = halves((5, 21), "float32"), halves((3, 21), "float32", 1)
    expected = [np.stack([x[1], np.full(21, 7), getattr(np, name)(x[[0, 3]], 0), x[4]]) for name in names]
    added, updated = np.zeros_like(x), x.copy()
    np.add.at(added, places, y)
    updated[[0, 4]] = y[1:]
    assert_all_equal(run(formulas, device, x, y), [*expected, x + added, x - added, updated])


def test_lookups(torch_device):
    def formulas(x, at, pairs):
        gathered = [
            dsl.gather(x, at, 1),
            dsl.gather(x, at, 2, batch_dims=1),
            dsl.gather_nd(x, pairs),
            dsl.gather_nd(x, at, 1),
        ]
        ordered = [
            *dsl.sort(x, 1, return_type="both"),
            dsl.topk(x, 2, direction="descend"),
            dsl.slice(x, [1, 0, 3], [3, 9, 20], [1, 2, 3]),
        ]
        return *gathered, *ordered

    x, at, pairs = (
        halves((3, 5, 20), "float32"),
        np.array([[4, 0], [1, 1], [3, 2]], "int32"),
        np.array([[2, 4], [0, 1]]),
    )
    expected = [x[:, at], np.take_along_axis(x, at[:, None], 2), x[*pairs.T], x[range(3), *at.T]]
    expected += [np.sort(x, 1), np.argsort(x, 1, stable=True), np.sort(x)[..., :-3:-1], x[1:, ::2, 3::3]]
    assert_all_equal(run(formulas, torch_device, x, at, pairs), expected)
    for wrong in (5, -1):
        with pytest.raises(IndexError, match=f"index {wrong} is out of range for an axis of length 5"):
            run(lambda x, at: dsl.gather(x, at, 1), torch_device, x, np.array([0, wrong]))


def test_scatters(torch_device):
    ufuncs = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "min": np.minimum,
        "max": np.maximum,
    }

    def formulas(x, at, rows, pairs, single):
        return *(dsl.scatter(x, at, rows, name) for name in [*ufuncs, "update"]), dsl.scatter_nd(
            x, pairs, single, "add"
        )

    x, at, pairs = halves((6, 19), "float32"), np.array([5, 0, 5, 2, 5]), np.array([[1, 18], [0, 0], [1, 18]], "int32")
    rows, single = 2 ** np.rint(halves((5, 19), "float32")), np.float32([1, 2, 4])
    expected = [x.copy() for _ in range(8)]
    for ufunc, wanted in zip(ufuncs.values(), expected, strict=False):
        ufunc.at(wanted, at, rows)
    expected[6][[0, 2, 5]] = rows[[1, 3, 4]]
    np.add.at(expected[7], tuple(pairs.T), single)
    assert_all_equal(run(formulas, torch_device, x, at, rows, pairs, single), expected)


def fractal(matrix, width=16):
    return matrix.reshape(-1, 16, matrix.shape[1] // width, width).transpose(2, 0, 1, 3).copy()


def test_products(device):
    def formulas(a, b, bias, fa, fb, qa, qb):
        nz = {"format_a": "FRACTAL_NZ", "format_b": "FRACTAL_NZ"}
        return (
            dsl.matmul(a, b, tensor_bias=bias, dst_dtype="float32"),
            dsl.vrelu(dsl.matmul(b, a * 2, trans_a=True, trans_b=True)),
            dsl.matmul(fa, fb, **nz),
            dsl.gemm(qa, qb, {"format_a": "FRACTAL_NZ", "format_b": "FRACTAL_Z"}),
        )

    a, b, bias = halves((16, 32)) * 2, halves((32, 48)) * 2, halves(48)
    quantised = [fractal(one.astype("int8"), 32) for one in (a, b.T)]
    product = widened(a) @ widened(b)
    results = run(formulas, device, a, b, bias, fractal(a), fractal(b), *quantised)
    assert_all_equal(results, [product + bias, np.maximum(2 * product.T, 0), fractal(product), fractal(product)])


def blocked(images):
    return images.reshape(len(images), -1, 16, *images.shape[2:]).transpose(0, 1, 3, 4, 2).copy()


@pytest.mark.parametrize("groups", [1, 2])
def test_convolution(device, torch, groups):
    def formula(x, w, bias):
        options = {
            "filter_h": 3,
            "filter_w": 2,
            "pad_h": [1, 1],
            "pad_w": [2, 2],
            "stride_h": 2,
            "stride_w": 1,
            "dilate_h": 1,
            "dilate_w": 2,
        }
        return dsl.conv(x, w, {**options, "bias_tensor": bias, "group": groups, "mad_dtype": "float32"})

    x, w, bias = halves((2, 32, 5, 6)), halves((32, 32 // groups, 3, 2)), halves(32)
    expected = torch.conv2d(
        *(torch.from_numpy(widened(one)) for one in (x, w, bias)), (2, 1), (1, 2), (1, 2), groups
    ).numpy()
    packed = w.reshape(groups, -1, 16, 2 // groups, 16, 6).transpose(0, 3, 5, 1, 2, 4).reshape(12, -1, 16, 16)
    np.testing.assert_array_equal(
        run(formula, device, blocked(x), packed, bias), blocked(expected).reshape(2, 2, -1, 16)
    )


def test_pooling(device, torch):
    def formulas(x):
        caffe = [dsl.pooling2d(x, (3, 2), (2, 2), mode, pad=(1, 1, 0, 0), data_mode=0) for mode in ("MAX", "AVG")]
        tensorflow = [dsl.pooling2d(x, (3, 3), (1, 1), "AVG", padding) for padding in ("SAME", "VALID")]
        return *caffe, *tensorflow, *(dsl.pooling2d(x, (1, 1), (1, 1), mode) for mode in ("GMP", "GAP"))

    x = halves((2, 16, 6, 7))
    t, pools = torch.from_numpy(widened(x)), torch.nn.functional
    expected = [pool(t, (3, 2), 2, (1, 0), ceil_mode=True) for pool in (pools.max_pool2d, pools.avg_pool2d)]
    expected += [pools.avg_pool2d(t, 3, 1, pad, count_include_pad=False) for pad in (1, 0)]
    expected += [t.amax((2, 3), True), t.mean((2, 3), True)]
    for result, wanted in zip(run(formulas, device, blocked(x)), expected, strict=True):
        np.testing.assert_allclose(result, blocked(wanted.numpy()), rtol=2**-10, strict=False)

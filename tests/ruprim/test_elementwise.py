"""Every elementwise function against NumPy: dtypes, values, layouts and `out`."""

import itertools
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import ruda
import ruprim
from helpers import (
    COMPLEXES,
    DTYPES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    as_supported,
    assert_same,
    place,
    promised,
    random,
    widened,
    with_specials,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXACT_UNARY = "bitwise_invert ceil conj floor imag isfinite isinf isnan logical_not negative positive real rint round"
EXACT_BINARY = """add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign equal greater
    greater_equal less less_equal logical_and logical_or logical_xor maximum minimum nextafter not_equal remainder
    subtract"""
EXACT = [*EXACT_UNARY.split(), "signbit", "trunc", *EXACT_BINARY.split()]
ROUNDED_UNARY = """abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal rsqrt
    sigmoid sign sin sinh sqrt square tan tanh"""
ROUNDED_BINARY = ["atan2", "divide", "floor_divide", "hypot", "logaddexp", "multiply", "pow"]
ROUNDED = [*ROUNDED_UNARY.split(), *ROUNDED_BINARY]
BINARY = [*EXACT_BINARY.split(), *ROUNDED_BINARY]
NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]


def of_reals(function):
    def reference(x):
        dtype = np.cbrt(x).dtype
        return np.asarray(function(x.astype(np.float64))).astype(dtype)

    return reference


OURS_ALONE = {
    "erf": of_reals(np.vectorize(math.erf, otypes=[float])),
    "rsqrt": of_reals(lambda x: 1 / np.sqrt(x)),
    "sigmoid": of_reals(lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))),
}


def reference(name):
    return OURS_ALONE.get(name) or getattr(np, name)


def outcome(function, *operands, **options):
    try:
        return function(*operands, **options)
    except (TypeError, OverflowError, ValueError):
        return None


def test_the_lists_cover_the_library():
    ours = {getattr(ruprim, name).__name__ for name in ruprim._elementwise.__all__}
    assert ours == {*EXACT, *ROUNDED, "clip", "where"}
    assert pickle.loads(pickle.dumps(ruprim.exp)) is ruprim.exp


@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_dtypes_promote_as_in_numpy(name):
    arrays = [np.ones(2, dtype) for dtype in NUMPY_DTYPES]
    numbers = [True, 2, 2.5, 2j]
    cases = [*itertools.product(arrays, arrays + numbers), *itertools.product(numbers, arrays)]
    for operands in cases if name in BINARY else [(array,) for array in arrays]:
        expected, result = outcome(reference(name), *operands), outcome(getattr(ruprim, name), *operands)
        assert getattr(result, "dtype", None) == getattr(expected, "dtype", None), operands


def operands_for(name, dtype, specials):
    draw = with_specials if specials else random
    operands = [draw((1500,), dtype, seed) for seed in range(1 + (name in BINARY))]
    if dtype in INTEGERS and ("shift" in name or name == "pow"):
        operands[1] = (operands[1] % 70).astype(dtype) - np.array(dtype[0] == "i" and name != "pow", dtype)
    if name == "reciprocal" and dtype in ["bool", *INTEGERS]:
        operands[0][operands[0] == 0] = 1
    return operands


def expected_for(name, operands):
    """None if NumPy does not take the dtype."""
    if operands[0].dtype != ml_dtypes.bfloat16 or name == "nextafter":
        return outcome(reference(name), *operands)
    wide = outcome(reference(name), *(operand.astype(np.float32) for operand in operands))
    return wide.astype("bfloat16") if wide is not None and wide.dtype == np.float32 else wide


def specified(device, name, operands, expected, *others):
    """Our result, and the others, wherever the device promises one."""
    placed = [place(operand, device) for operand in operands]
    with as_supported(device, f"ruprim.{name}", operands[0].dtype):
        result = getattr(ruprim, name)(*placed).numpy()
    kept = promised(device, f"ruprim.{name}", operands, expected)
    assert (result.shape, kept.any()) == (expected.shape, True)
    return [values[kept] for values in (result, expected, *others)]


@pytest.mark.parametrize("name", EXACT)
def test_exact_functions(device, name):
    for dtype in DTYPES:
        operands = operands_for(name, dtype, specials=True)
        expected = expected_for(name, operands)
        if expected is None:
            with pytest.raises(TypeError, match=f"{name}: {dtype} is not supported"):
                getattr(ruprim, name)(*operands)
            continue
        result, expected = specified(device, name, operands, expected)
        assert_same(result, expected)
        if dtype in FLOATS and name not in ("maximum", "minimum", "nextafter"):
            zeros = expected == 0
            assert_same(np.signbit(result[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("name", ROUNDED)
def test_rounded_functions(device, name):
    for dtype, specials in itertools.product(DTYPES, [False, True]):
        operands = operands_for(name, dtype, specials)
        expected = expected_for(name, operands)
        if expected is None or (specials and dtype in COMPLEXES):
            continue
        if expected.dtype.kind in "biu":
            assert_same(*specified(device, name, operands, expected))
            continue
        exact = reference(name)(*map(widened, operands)) if name != "floor_divide" else widened(expected)
        result, expected, exact = specified(device, name, operands, expected, exact)
        limits = ml_dtypes.finfo(expected.dtype)
        # A sum that cancels is only as good as its terms.
        floor = 1 if name == "logaddexp" or dtype in COMPLEXES else float(limits.smallest_normal)
        ulps = 1 if expected.dtype.itemsize == 2 else 16 if dtype in COMPLEXES else 4
        assert result.dtype == expected.dtype
        rounded, tolerance = widened(exact.astype(expected.dtype)), ulps * float(limits.eps)
        np.testing.assert_allclose(widened(result), rounded, rtol=tolerance, atol=tolerance * floor, err_msg=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_next_to_each_eighth_of_a_turn(torch_device, name, dtype):
    angles = (np.arange(1 << 21) * np.arctan(np.longdouble(1))).astype(dtype)
    exact = getattr(np, name)(angles.astype(np.longdouble))
    errors = abs(getattr(ruprim, name)(place(angles, torch_device)).numpy() - exact)
    assert (errors <= 4 * np.spacing(abs(exact).astype(dtype))).all()


@pytest.mark.parametrize("name", [name for name in EXACT + ROUNDED if name != "round"])
def test_small_numpy_arrays_get_what_tensors_get(name):
    function = getattr(ruprim, name)
    for dtype in DTYPES:
        arrays = [operand[:60].reshape(3, 20) for operand in operands_for(name, dtype, specials=True)]
        for operands in [arrays, [arrays[0], 2], [1.5, arrays[0]], [arrays[0], 300]][: 4 if name in BINARY else 1]:
            expected = outcome(function, *(x if np.isscalar(x) else ruda.asarray(x) for x in operands))
            if expected is None:
                assert outcome(function, *operands) is None
                continue
            assert_same(function(*operands), expected.numpy())
            if expected.dtype == dtype:
                out = arrays[0].copy()
                assert function(*(out if x is arrays[0] else x for x in operands), out=out) is out
                assert_same(out, expected.numpy())


@pytest.mark.parametrize("name", ["add", "divide", "greater", "imag", "isnan", "logical_or", "maximum", "pow", "sqrt"])
def test_torch_s_gpu_tensors_get_what_tensors_get(gpu, torch, name):
    function = getattr(ruprim, name)
    # The direct path opens once Ruda has met torch.
    ruprim.negative(torch.ones(1))
    for dtype in ("bool", "uint8", "int32", "float16", "float32"):
        tensors = [place(operand, gpu)[3:] for operand in operands_for(name, dtype, specials=True)]
        for operands in [tensors, [tensors[0], 2], [0.1, tensors[0]]][: 3 if name in BINARY else 1]:
            with torch.cuda.stream(torch.cuda.Stream()):
                result = function(*(x if np.isscalar(x) else torch.from_dlpack(x) for x in operands)).cpu()
            assert_same(result, function(*operands).numpy())


def test_torch_s_lazy_negatives_and_gradients_are_seen(torch_device, torch):
    x = torch.ones(4, device=torch_device)
    assert ruprim.add(x, x).tolist() == [2] * 4
    assert ruprim.add(x, x._neg_view()).tolist() == [0] * 4
    with pytest.raises(ValueError, match="requires a gradient"):
        ruprim.add(x, x.clone().requires_grad_())


def sweep(dtype, count, seed=0):
    """Every magnitude, then many of the everyday ones, then the edges."""
    generator, limits = np.random.default_rng(seed), np.finfo(dtype)
    edges = [0, 0.5, 1, 2, 3, 88.5, 89.2, 709.5, 710.3, limits.max, limits.smallest_subnormal, np.inf, np.nan]
    parts = [
        generator.integers(0, 2**limits.bits, count, f"u{limits.bits // 8}").view(dtype),
        generator.standard_normal(count) * 10 ** generator.uniform(-2, 2.5, count),
        1 + generator.standard_normal(count // 4) * 10 ** generator.uniform(-7, 0, count // 4),
        np.arange(count // 4) * (np.pi / 2),
        generator.choice([*edges, *np.negative(edges)], 4000),
    ]
    return np.concatenate([np.asarray(part).astype(dtype) for part in parts])


TRANSCENDENTALS = [name for name in ROUNDED if name not in ("floor_divide", "logaddexp")]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TRANSCENDENTALS)
def test_the_documented_error_bound(device, name, dtype, request):
    count = 1 << (22 if request.config.getoption("--full") else 16)
    operands = [sweep(dtype, count, seed) for seed in range(1 + (name in BINARY))]
    wide = np.float64 if dtype == "float32" or name == "erf" else np.longdouble
    if wide is np.longdouble and np.finfo(wide).nmant <= 52:
        pytest.skip("needs a type wider than float64")
    formulas = {
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    }
    exact = formulas.get(name, reference(name))(*(operand.astype(wide) for operand in operands))
    result, rounded, exact, *operands = specified(device, name, operands, exact.astype(dtype), exact, *operands)
    ordinary = np.isfinite(rounded) & (exact != 0) & (abs(rounded) < np.finfo(dtype).max)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(result[special], rounded[special])
    assert_same(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))
    errors = abs(result[ordinary] - exact[ordinary]) / np.spacing(abs(rounded[ordinary]))
    worst = [operand[ordinary][np.argmax(errors)] for operand in operands]
    assert errors.max() <= 4, worst


COMPLEX_FUNCTIONS = "abs acos acosh asin asinh atan atanh cos cosh exp log log10 log2 sin sinh sqrt tan tanh"


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS.split())
def test_complex_branch_cuts_and_special_values(device, name):
    parts = [0.0, 1e-200, 1e-9, 0.5, 1.0, 1.5, 30.0, 709.9, 1e200, np.inf]
    parts = [*parts, *np.negative(parts), np.nan]
    z = np.array([complex(re, im) for re in parts for im in parts])
    result, expected = getattr(ruprim, name)(place(z, device)).numpy(), getattr(np, name)(z)
    for part in (np.real, np.imag):
        ours, theirs = part(result), part(expected)
        # C leaves the sign of an infinity open beside a NaN, and where the angle is not a number.
        unsigned = np.isnan(expected) | np.isnan(z)
        ours, theirs = (np.where(unsigned, abs(x), x) for x in (ours, theirs))
        size = np.where(np.isfinite(expected), abs(expected), abs(theirs))
        close = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)) | (abs(ours - theirs) <= 1e-14 * size)
        assert close.all(), [*zip(z[~close], result[~close], expected[~close], strict=True)][:5]


layouts = st.sampled_from(LAYOUTS)


@given(
    mutually_broadcastable_shapes(num_shapes=3, max_dims=4, min_side=0, max_side=9),
    st.sampled_from([("float32", "float32"), ("int8", "float16"), ("float64", "int32"), ("uint8", "uint8")]),
    st.tuples(layouts, layouts, layouts),
)
def test_broadcasting_and_layouts(device, shapes, dtypes, layouts):
    a, b = (random(shape, dtype, 1) for shape, dtype in zip(shapes.input_shapes, dtypes, strict=False))
    condition = random(shapes.input_shapes[2], "bool")
    operands = [place(a, device, layouts[0]), place(b, device, layouts[1])]
    assert_same(ruprim.subtract(*operands), a - b)
    out = place(np.zeros(shapes.result_shape, np.result_type(a, b)), device, layouts[2])
    assert ruprim.where(place(condition, device), *operands, out=out) is out
    assert_same(out, np.where(condition, a, b))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(300_001,), (517, 1030), (70_000, 3), (3, 70_000), (37, 41, 67)])
def test_shapes_beyond_one_tile(device, dtype, shape):
    a, b = random(shape, dtype), random(shape, dtype, 1)
    for layout in LAYOUTS:
        assert_same(ruprim.add(place(a, device), place(b, device, layout)), a + b)
        assert_same(place(b, device, layout).copy(), b)
    for part in (b[..., :1], b[:1]):
        assert_same(ruprim.add(place(a, device), place(part, device)), a + part)


def test_a_result_keeps_the_order_that_its_operands_share(device):
    x = place(random((5, 6, 7), "float32"), device).transpose(2, 0, 1)
    assert ruprim.add(x, 1).strides == ruprim.add(x, x[0]).strides == x.strides
    assert ruprim.add(x, x.copy()).strides == (30, 6, 1)


def test_out_may_overlap_the_operands(device):
    values = random((200, 200), "float32")
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x[3], lambda x: x[:, :1]):
        x = place(values, device)
        assert_same(ruprim.add(x, view(x), out=x), values + view(values))
    x = place(values, device)
    assert_same(ruprim.sin(x * 1e7, out=x), ruprim.sin(place(values * 1e7, device)).numpy())


def test_out_dtype_and_where(device):
    a, mask = np.array([100, 90, -3], np.int8), np.array([True, False, True])
    x = place(a, device)
    assert_same(ruprim.add(x, x, ruda.zeros((2, 3), "int32", device)), np.add(a, a, np.zeros((2, 3), np.int32)))
    assert_same(ruprim.add(x, x, dtype="int16"), np.add(a, a, dtype="int16"))
    assert_same(ruprim.negative(x, x.copy(), where=place(mask, device)), np.negative(a, a.copy(), where=mask))
    assert_same(ruprim.pow(x, x, x.copy(), where=x > 0), np.pow(a, a, a.copy(), where=a > 0))


def test_numbers_take_the_array_s_dtype(device):
    halves, small = np.array([1.0, 3.0], np.float16), np.array([0, 200], np.uint8)
    assert_same(ruprim.multiply(place(halves, device), 0.1), halves * 0.1)
    assert_same(ruprim.divide(place(small, device), 300), small / 300)
    assert_same(ruprim.multiply(place(widened(halves), device), 10**30), widened(halves) * 10**30)
    assert_same(ruprim.add(place(halves, device), np.float64(0.1)), halves + np.float64(0.1))
    assert_same(ruprim.add(1, 2.5), np.float64(3.5))


@pytest.mark.parametrize("name", ["less", "less_equal", "equal", "not_equal", "greater", "greater_equal"])
def test_integers_compare_exactly(device, name):
    signed = np.array([[-1], [2**63 - 1], [2**53 + 1], [0]], np.int64)
    unsigned = np.array([2**64 - 1, 2**63, 2**53, 2**53 + 1, 0], np.uint64)
    cases = [(signed, unsigned), (signed, 2**63), (unsigned, -1), (np.array([0, 255], np.uint8), 256)]
    for pair in cases + [pair[::-1] for pair in cases]:
        operands = [x if isinstance(x, int) else place(x, device) for x in pair]
        assert_same(getattr(ruprim, name)(*operands), getattr(np, name)(*pair))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
def test_clip(device, dtype):
    x, low, high = (with_specials((500,), dtype, seed) for seed in range(3))
    kept = promised(device, "ruprim.clip", [x, low, high], x)
    x, low, high = x[kept], low[kept], high[kept]
    for bounds in [(low, high), (low, None), (None, high), (-1000, 1000), (0, 1.5)]:
        placed = [place(bound, device) if isinstance(bound, np.ndarray) else bound for bound in bounds]
        assert_same(ruprim.clip(place(x, device), *placed), np.clip(x, *bounds))
    assert_same(ruprim.clip(place(x, device)), x)
    assert_same(ruprim.clip(place(x, device), max=place(high, device)), np.minimum(x, high))


def test_round_to_decimals(device):
    x = random((300,), "float64") * 1000
    for decimals in (-2, 1, 3):
        assert_same(ruprim.round(place(x, device), decimals), np.round(x, decimals))
        assert_same(ruprim.round(place(x.astype(np.int32), device), decimals), np.round(x.astype(np.int32), decimals))
    huge = np.array([1e308, np.inf, 0.5])
    assert_same(ruprim.round(place(huge, device), 400), huge)
    assert_same(ruprim.round(place(huge, device), -400), [0, np.inf, 0])


def test_any_byte_is_true(device):
    flags = np.array([0, 1, 2, 255], np.uint8).view(bool)
    x = place(flags, device)
    assert_same(ruprim.equal(x, True), [False, True, True, True])
    assert_same(ruprim.bitwise_xor(x, x[::-1]), [True, False, False, True])
    assert_same(ruprim.add(x, 0), [0, 1, 1, 1])
    assert (ruprim.sum(x).item(), ruprim.argmax(x).item(), ruprim.all(x[1:]).item()) == (3, 1, True)


@pytest.mark.parametrize("dtype", ["float16", "int64"])
@pytest.mark.parametrize("shape", [(2, 70, 119, 2), (4, 14, 100, 5), (3, 1100, 2, 2), (9, 3, 2, 3, 2)])
def test_short_axes_in_different_orders(torch_device, dtype, shape):
    a, b = random(shape, dtype), random(shape[::-1], dtype, 1)
    for other, placed in [(b.T, place(b, torch_device).transpose()), (a[:1, :, :1], place(a[:1, :, :1], torch_device))]:
        x = place(a, torch_device)
        assert_same(ruprim.maximum(x, placed), np.maximum(a, other))
        assert_same(ruprim.subtract(x, placed, out=x), a - other)


@pytest.mark.parametrize("dtype", ["int8", "float16", "int32", "float64", "complex128"])
def test_a_column_times_short_rows(torch_device, dtype):
    for width in range(1, 35):
        column, rows = random((301, 1), "int8").astype(dtype), random((301, width), "int8", 1).astype(dtype)
        x = place(column, torch_device)[::-1]
        assert_same(ruprim.multiply(x, place(rows, torch_device)), column[::-1] * rows)
        (filled := place(rows, torch_device))[...] = x
        assert_same(filled, np.broadcast_to(column[::-1], rows.shape))


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "minimum", "maximum", "square", "ceil", "floor", "rint", "trunc"]
)
def test_every_float16(torch_device, name):
    """The length leaves a part of a vector."""
    values, theirs = np.arange(2**16 + 5).astype(np.uint16).view(np.float16), getattr(np, name)
    for other in [np.random.default_rng(0).permutation(values), 0.1]:
        operands = [values, other][: theirs.nin]
        x, *rest = (place(one, torch_device) if np.ndim(one) else one for one in operands)
        with np.errstate(all="ignore"):
            assert_same(getattr(ruprim, name)(x, *rest, out=x), theirs(*operands))

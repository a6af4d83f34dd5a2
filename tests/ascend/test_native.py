"""What runs on the chip, and how well. The shared tests check the answers of everything else."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import rublas
import ruda
import ruprim
from helpers import DTYPES, as_supported, assert_product, assert_same, on_the_device, place, random, run_python, widened
from ruda import _samples

IN_BOTH = """add subtract multiply divide negative abs minimum maximum clip reciprocal sqrt rsqrt square exp sigmoid
    concatenate stack sum mean var std min max"""
IN_HALF = "log tanh erf rint round floor ceil trunc equal not_equal less less_equal greater greater_equal where"
PRODUCTS = ["rublas.matmul", "rublas.gemm", "rublas.linear"]


def test_the_native_operations():
    def native(dtype):
        return {name for name, by_dtype in ruda.support().items() if by_dtype[dtype]["ascend"] == "native"}

    in_both, in_half = ({f"ruprim.{name}" for name in names.split()} for names in (IN_BOTH, IN_HALF))
    assert native("float16") >= {*PRODUCTS, *in_both, *in_half}
    assert native("float32") >= {*PRODUCTS, *in_both}
    assert native("int8") >= {*PRODUCTS}
    # float16's accuracy must never pass for float32's.
    assert not native("float32") & in_half


@pytest.mark.parametrize("dtype", DTYPES)
def test_support_tells_the_truth(npu, dtype):
    for name, by_dtype in ruda.support().items():
        assert (by_dtype[dtype]["ascend"] == "unsupported") == (by_dtype[dtype]["cpu"] == "unsupported")
        if by_dtype[dtype]["cpu"] == "native":
            sample, before = _samples.of_operation(name, dtype), ruda.host_fallbacks()
            with as_supported(npu, name, dtype):
                assert {result.device for result in sample.run(sample.operands((6, 8)), npu)} == {npu}
            if by_dtype[dtype]["ascend"] == "through-host":
                assert ruda.host_fallbacks()[name] == before.get(name, 0) + 1


def test_a_fallback_warns_once_at_the_user_s_line_and_is_counted(npu):
    script = """
        import ruda, ruprim
        x = ruda.ones(3, "float32", "ascend:0")
        ruprim.sort(x)
        ruprim.sort(x)
        ruprim.tanh(x)
        print(ruda.host_fallbacks())
    """
    done = run_python(script=script, PYTHONWARNINGS="always")
    assert done.stdout == "{'ruprim.sort': 2, 'ruprim.tanh': 1}\n"
    assert [line.partition(" on ascend:0 goes through the host, since ")[::2] for line in done.stderr.splitlines()] == [
        ("<string>:4: HostFallbackWarning: ruprim.sort", "the chip has no kernel for it"),
        ("<string>:6: HostFallbackWarning: ruprim.tanh", "the chip has no kernel for tanh of float32 into float32"),
    ]


def test_a_refused_fallback_changes_nothing(npu, monkeypatch):
    x, before = place(np.array([3.0, 1.0, 2.0]), npu), ruda.host_fallbacks()
    with pytest.raises(np.exceptions.AxisError):
        ruprim.sort(x, 5)
    monkeypatch.setenv("RUDA_STRICT", "1")
    with pytest.raises(ruda.UnsupportedError, match="sort: RUDA_STRICT forbids going through the host from ascend:0"):
        ruprim.sort(x, out=x)
    assert (x.tolist(), ruda.host_fallbacks()) == ([3, 1, 2], before)


def test_the_warning_can_be_made_an_error(npu):
    script = """
        import warnings, ruda, ruprim
        warnings.simplefilter("error")
        x = ruda.asarray([2, 1], device="ascend:0")
        for _ in range(2):
            try:
                ruprim.sort(x, out=x)
            except ruda.HostFallbackWarning:
                print(x.tolist(), ruda.host_fallbacks())
    """
    assert run_python(script=script).stdout == "[2, 1] {}\n" * 2


def test_an_infinite_number_takes_the_host_s_arithmetic(npu):
    x = place(np.array([1, -2], np.float16), npu)
    with on_the_device(False):
        assert ruprim.multiply(x, np.inf).tolist() == [np.inf, -np.inf]
    with on_the_device():
        assert ruprim.where(x > 0, x, -np.inf).tolist() == [1, -np.inf]
        assert (x * 60000).tolist() == [60000, -65504]


HALF_FUNCTIONS = {
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    **{
        name: getattr(np, name)
        for name in ["exp", "log", "tanh", "sqrt", "reciprocal", "rint", "floor", "ceil", "trunc"]
    },
}


@pytest.mark.parametrize("name", HALF_FUNCTIONS)
def test_every_float16_value_is_within_one_place(npu, name):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with warnings.catch_warnings(action="ignore"):
        expected = HALF_FUNCTIONS[name](widened(x)).astype(np.float16)
    kept = np.isfinite(x) & np.isfinite(expected)
    with on_the_device():
        result = getattr(ruprim, name)(place(x[kept], npu)).numpy()
    places = abs(result.view(np.int16).astype(int) - expected[kept].view(np.int16))
    assert places.max() <= (name in ("erf", "rsqrt", "sigmoid", "exp", "log", "tanh"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_exact_quotients_and_roots_are_exact(npu, dtype):
    side = 45 if dtype == "float16" else 4000
    a, b = np.random.default_rng(0).integers(1, side, (2, 50_000)).astype(dtype)
    with on_the_device():
        assert_same(place(a * b, npu) / place(b, npu), a)
        assert_same(ruprim.sqrt(place(a * a, npu)), a)


@st.composite
def forward_views(draw):
    shape = draw(array_shapes(max_dims=4, max_side=12))
    window = tuple(
        slice(draw(st.integers(0, n - 1)), draw(st.integers(n // 2 + 1, n)), draw(st.integers(1, 3))) for n in shape
    )
    return shape, window, draw(st.permutations(range(len(shape))))


@given(forward_views(), st.sampled_from(["int8", "float16", "float32", "complex128"]))
def test_views_that_run_forward_are_read_and_written_on_the_chip(npu, view, dtype):
    shape, window, order = view
    values = random(shape, dtype)
    x, expected = place(values, npu), values[window].transpose(order)
    update = random(expected.shape, dtype, 1)
    with on_the_device():
        assert_same(x[window].transpose(order).copy(), expected)
        x[window].transpose(order)[...] = place(update, npu)
    expected[...] = update
    assert_same(x, values)


def test_far_apart_elements_move_without_what_is_between(npu):
    values = random((3, 2, 200_000), "int16")
    x, window = place(values, npu), np.s_[::-1, :, 7:3:-2]
    assert_same(x[window].numpy(), values[window])
    x[window] = values[window] = np.arange(12).reshape(3, 2, 2)
    assert_same(x, values)


def test_many_arrays_are_joined_on_the_chip(npu):
    arrays = [random((5, 1 + index % 3), "float16", index) for index in range(70)]
    with on_the_device():
        for axis in (1, None):
            assert_same(ruprim.concatenate([place(array, npu) for array in arrays], axis), np.concatenate(arrays, axis))


def test_a_result_does_not_spill_into_its_neighbours(npu):
    whole, x = ruda.full(4096, 7, "float16", npu), ruda.ones(1000, "float16", npu)
    for start, length in [(0, 1000), (1024, 1), (2048, 999), (3101, 33)]:
        with on_the_device():
            ruprim.add(x[:length], 1, out=whole[start : start + length])
    assert np.bincount(whole.numpy().astype(int)).tolist() == [0, 0, 2033, 0, 0, 0, 0, 2063]


def test_the_documented_error_of_float32_products(npu):
    """Lines of every size, and within a line, elements over eight orders of magnitude."""
    generator = np.random.default_rng(0)
    for k in (16, 256, 4096):
        a, b = generator.standard_normal((2, 64, k)) * 10 ** generator.uniform(-4, 4, (2, 64, k))
        a, b = (np.float32(x * 10 ** generator.uniform(-14, 12, (64, 1))) for x in (a, b))
        with on_the_device():
            result = rublas.matmul(place(a, npu), place(b, npu).T).numpy()
        errors = abs(result - widened(a) @ widened(b).T) / (abs(widened(a)) @ abs(widened(b)).T)
        assert errors.max() < 2.0**-24 * (8 + math.sqrt(k / 16))


def test_float32_products_span_the_whole_range(npu):
    a = np.array([[3e38, 1e37], [1e-45, 0], [0, 0], [1, 2**-36 * 1.2345]], np.float32)
    b = np.array([[1e-38, 1, 0], [-2e-38, 0, 1]], np.float32)
    with on_the_device():
        assert_product(rublas.matmul(place(a, npu), place(b, npu)), a, b)


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [("float16", None), ("float32", None), ("int8", None), ("int8", "int32")]
)
def test_products_with_batches_views_and_factors_stay_on_the_chip(npu, dtype, out_dtype):
    a, b, c = random((2, 1, 19, 40), dtype), random((3, 40, 21), dtype, 1), random((21,), dtype, 2)
    with on_the_device():
        operands = place(a, npu, "offset"), place(b, npu, "transposed"), place(c, npu, "stepped")
        assert_product(rublas.gemm(*operands, alpha=2, beta=-3, out_dtype=out_dtype), a, b, c, 2, -3)

"""The transforms, against SciPy's in double precision."""

import itertools
import math

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import ruda
import rufft
from helpers import DTYPES, LAYOUTS, assert_same, is_ascend, on_the_device, place, random, widened
from rufft.kernel import Transform

FAMILIES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
OF_REALS = ("rfft", "ihfft")


def operand(name, shape, real="float32"):
    return random(shape, real if name.startswith(OF_REALS) else np.result_type(real, 1j).name)


def assert_transform(result, name, x, *arguments, **options):
    """The relative error may grow as the root of log n, and no element's may stand out."""
    result, exact = ruda.asarray(result).numpy(), getattr(scipy.fft, name)(widened(x), *arguments, **options)
    assert result.shape == exact.shape
    assert result.dtype.kind == exact.dtype.kind
    allowed = np.finfo(result.dtype).eps * (1 + math.log2(1 + max(exact.size, x.size))) ** 0.5 * 1.5
    scale = max(np.linalg.norm(exact), np.finfo(float).tiny)
    assert np.linalg.norm(result - exact) <= allowed * scale
    assert abs(result - exact).max(initial=0) <= 8 * allowed * abs(exact).max(initial=0)


def check(device, name, x, *arguments, layout="dense", **options):
    placed = place(x, device, layout)
    result = getattr(rufft, name)(placed, *arguments, **options)
    assert result.device == device
    assert_transform(result, name, x, *arguments, **options)
    assert_same(placed, x)
    return result


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 3, 8, 30, 31, 37, 74, 243, 1000, 1009, 1024, 2310, 8192])
def test_lengths(torch_device, real, n):
    for name in FAMILIES:
        check(torch_device, name, operand(name, (11, n), real), n)


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("n", [16, 19, 21, 32, 34, 36])
def test_many_short_lines(torch_device, real, n):
    for name, layout in itertools.product(["ifft", "rfft", "irfft"], ["padded", "stepped"]):
        check(torch_device, name, operand(name, (3, 101, n // 2 + 1 if name == "irfft" else n), real), n, layout=layout)


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("n", [3**10, 51187, 65537, 2 * 65537, 100_000, 1 << 18])
def test_long_lengths(torch_device, real, n):
    for name in FAMILIES:
        check(torch_device, name, operand(name, (2, n), real), n)


@pytest.mark.parametrize(("name", "shape"), [("rfft", (1 << 23,)), ("ifft", (999_983,)), ("irfft", (5000, 513))])
def test_what_is_larger_than_the_cache(torch_device, name, shape):
    check(torch_device, name, operand(name, shape))


def test_every_short_length():
    for n in range(1, 300):
        for name in FAMILIES:
            check("cpu", name, operand(name, (9, n)), n, norm="ortho" if n % 3 else None)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(40, 24), (9, 75), (20_000, 3), (2, 70_000)])
def test_layouts_and_axes(torch_device, layout, shape):
    for name in ("ifft", "rfft", "irfft"):
        for axis in (0, 1):
            check(torch_device, name, operand(name, shape), axis=axis, layout=layout)


@pytest.mark.parametrize("name", [family + suffix for family in FAMILIES for suffix in "2n"])
@pytest.mark.parametrize(
    "options", [{}, {"s": (4, 9), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 7), "norm": "forward"}]
)
def test_several_axes(device, name, options):
    with on_the_device():
        check(device, name, operand(name, (5, 6, 8)), **options)


@st.composite
def calls(draw):
    shape = draw(array_shapes(max_dims=4, max_side=9))
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(1, len(shape)))]
    return shape, [draw(st.integers(1, 12)) for _ in axes], axes


@given(calls(), st.sampled_from(FAMILIES), st.sampled_from(LAYOUTS), st.sampled_from([None, "ortho", "forward"]))
def test_random_calls(call, family, layout, norm):
    shape, lens, axes = call
    x = operand(family, shape, "float64")
    result = getattr(rufft, family + "n")(place(x, "cpu", layout), lens, axes, norm)
    np.testing.assert_allclose(result.numpy(), getattr(scipy.fft, family + "n")(x, lens, axes, norm), 0, 1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(device, dtype):
    is_single = dtype in ("float16", "bfloat16", "float32", "complex64")
    assert check(device, "fft", random((3, 12), dtype)).dtype == ("complex64" if is_single else "complex128")


@pytest.mark.parametrize("n", [1, 17, 256, 1024, 1025])
def test_what_the_cube_takes(npu, n):
    for name in ("ifft", "rfft", "irfft"):
        with on_the_device(n <= 1024):
            check(npu, name, operand(name, (3, n)), n)


@pytest.mark.parametrize("name", ["ifft2", "rfft2", "irfft2"])
@pytest.mark.parametrize("lens", [(6, 300), (134, 67), (3, 1215)])
def test_every_config_of_a_plan(torch_device, name, lens):
    values = operand(name, lens)
    x = place(values, torch_device)
    for config in Transform(name, x, lens).configs():
        plan = Transform(name, x, lens, config=config)
        out = ruda.empty(plan.out_shape, "float32" if name == "irfft2" else "complex64", torch_device)
        workspace = ruda.empty(plan.workspace_bytes, "uint8", torch_device)
        rufft.kernel.clear_cache()
        assert plan.launch(x, out=out, workspace=workspace) is out
        assert_transform(out, name, values, lens)
        assert rufft.kernel.cache_info().entries == 0
    with pytest.raises(ValueError, match="the plan is for"):
        plan.launch(x[1:], out=out, workspace=workspace)


@pytest.mark.parametrize("n", [16, 70_000])
@pytest.mark.parametrize("layout", ["dense", "offset", "transposed"])
def test_out(device, n, layout):
    values = operand("fft", (2, n))
    x, out = place(values, device, layout), place(np.zeros((2, n), np.float32), device, layout)
    assert rufft.irfft(x, n, out=out) is out
    assert_transform(out, "irfft", values, n)
    assert_transform(rufft.fft(x, out=x), "fft", values)


def test_known_faults_of_other_libraries(device):
    def run(name, values, n=None):
        return getattr(rufft, name)(ruda.asarray(values, device=device), n).numpy()

    assert run("irfft", [4 + 1j, 2 - 1j, 7], 1).tolist() == [4]
    assert run("rfft", [5]).tolist() == [5]
    spectrum = run("rfft", [1, 4, 2])
    np.testing.assert_allclose(spectrum, [7, -2 - 3**0.5 * 1j])
    np.testing.assert_allclose(run("irfft", spectrum, 3), [1, 4, 2])
    np.testing.assert_allclose(run("irfft", spectrum), [2.5, 4.5])
    for n in (7, 65537):
        np.testing.assert_allclose(run("fft", [0, 1], n), np.exp(-2j * np.pi * np.arange(n) / n), 0, 1e-12)


def test_empty_operands(device):
    assert rufft.rfft(ruda.ones((0, 10), device=device)).shape == (0, 6)
    assert rufft.fft(ruda.ones((2, 0), device=device), 3).tolist() == [[0] * 3] * 2
    assert rufft.fftn(ruda.ones(2, device=device), axes=()).tolist() == [1, 1]


def test_the_same_bits_at_any_thread_count(threads):
    for shape in [(700, 500), (1 << 19,)]:
        x, results = operand("rfft", shape), []
        for count in (1, 3):
            threads(count)
            results.append(rufft.rfftn(x))
        assert_same(*results)


@pytest.mark.parametrize(
    ("name", "options", "kind", "message"),
    [
        ("fft", {"n": 0}, ValueError, "at least one point"),
        ("fft", {"n": -1}, ValueError, "n cannot be negative"),
        ("fft", {"n": 2.5}, TypeError, "n must be an integer"),
        ("fft", {"n": 1 << 45}, MemoryError, ""),
        ("ifft", {"axis": 2}, IndexError, "axis 2 is out of range"),
        ("irfft", {}, ValueError, "axis 1 would have 0"),
        ("rfft", {}, TypeError, "x must be real"),
        ("fft2", {"axes": (0, -2)}, ValueError, "repeat"),
        ("fftn", {"s": (1, 2, 3)}, ValueError, "only 2 axes"),
        ("fftn", {"s": (1, 2), "axes": 0}, ValueError, "equally long"),
        ("hfftn", {"axes": ()}, ValueError, "at least one axis"),
        ("fft", {"norm": "both"}, ValueError, "norm must be"),
    ],
)
def test_refusals(device, name, options, kind, message):
    if kind is MemoryError and is_ascend(device):
        pytest.skip("the host is asked next")
    with pytest.raises(kind, match=f"{name}: .*{message}"):
        getattr(rufft, name)(ruda.ones((3, 1), "complex64", device), **options)


def test_the_cache_is_bounded():
    for n in range(1, 100):
        rufft.fft(np.ones(n))
    assert rufft.kernel.cache_info().entries == 64

"""Permutations, and elementwise functions and reductions by labels, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ruda
import rutensor
from helpers import LAYOUTS, as_supported, assert_same, place, random, widened


def assert_near(result, exact, dtype):
    assert result.dtype == dtype
    tolerance = {"float16": 2.0**-10, "float32": 2.0**-20}.get(dtype, 2.0**-48)
    np.testing.assert_allclose(widened(result.numpy()), exact, tolerance, tolerance * abs(exact).max())


@settings(max_examples=settings.default.max_examples // 2)
@given(
    st.integers(2, 9), st.integers(0, 1 << 30), st.sampled_from(["uint8", "int16", "float32", "int64", "complex128"])
)
def test_large_permutations(torch_device, rank, seed, dtype):
    generator = np.random.default_rng(seed)
    weights = 12 ** generator.random(rank)
    shape = np.maximum(np.rint(weights * (5e5 / weights.prod()) ** (1 / rank)), 1).astype(int).tolist()
    x, axes = random(shape, dtype), generator.permutation(rank).tolist()
    layout = LAYOUTS[seed % 12] if seed % 12 < len(LAYOUTS) else "dense"
    assert_same(rutensor.permute(place(x, torch_device, layout), axes), x.transpose(axes))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("count", [50, 900])
def test_permutations_within_small_blocks(torch_device, dtype, count):
    x, axes = random((count, 3, 20, 5, 17), dtype), (0, 4, 2, 3, 1)
    assert_same(rutensor.permute(place(x, torch_device), axes), x.transpose(axes))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2,) * 19, (*range(1, 19, 2), *range(18, -1, -2))),
        ((8, 200, 200, 3), (0, 3, 1, 2)),
        ((300, 310, 3), (1, 0, 2)),
        ((2, 5, 7, 17, 3, 6), (5, 2, 0, 3, 1, 4)),
        ((70, 90, 50), (1, 0, 2)),
        ((5, 7), (-1, 0)),
    ],
    ids=str,
)
@pytest.mark.parametrize(("alpha", "dtype"), [(1, None), (1, "float16"), (-2, None), (0.5, "float64")])
def test_scales_and_casts(torch_device, shape, axes, alpha, dtype):
    x = random(shape, "float32")
    expected = (alpha * x.transpose(axes)).astype(dtype or "float32")
    assert_same(rutensor.permute(place(x, torch_device), axes, alpha=alpha, dtype=dtype), expected)
    out = place(np.zeros_like(expected), torch_device, "offset")
    assert rutensor.permute(place(x, torch_device), axes, alpha=alpha, out=out) is out
    assert_same(out, expected)


def test_permuting_in_place_and_on_ascend(device):
    x = random((6, 6, 6), "float16")
    out = place(x, device)
    with as_supported(device, "rutensor.permute", "float16"):
        rutensor.permute(out, (2, 0, 1), alpha=2, out=out)
    assert_same(out, 2 * x.transpose(2, 0, 1))
    with pytest.raises(ValueError, match=r"^permute: "):
        rutensor.permute(out, (0, 0, 1))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("side", [5, 70])
def test_elementwise(device, dtype, side):
    arrays = [random(shape, dtype) for shape in [(side, 3, side + 1), (side + 1, side), (3, 3)]]
    (a, b, c), (x, y, z) = map(widened, arrays), (place(one, device) for one in arrays)
    a, b, c = a.transpose(2, 1, 0), b[:, None], np.diag(c)[:, None]
    with as_supported(device, "rutensor.elementwise", dtype):
        assert_near(rutensor.elementwise(x, "ijk", y, "ki", "kji", alpha=(2, -1)), 2 * a - b, dtype)
    options = {"op": ("multiply", "maximum"), "alpha": (0.5, 1, -2), "unary": ("exp", "abs", "square")}
    assert_near(
        rutensor.elementwise(x, "ijk", y, "ki", z, "jj", "kji", **options),
        np.maximum(0.5 * np.exp(a) * abs(b), -2 * c**2),
        dtype,
    )
    assert_near(
        rutensor.elementwise(x, "ijk", y, "ki", z, "jj", "kji", op="subtract", unary=[None, "abs", None]),
        a - abs(b) - c,
        dtype,
    )


def test_elementwise_dtypes_and_overlap(device):
    z, n = random((40, 40), "complex128"), np.arange(40)
    x, counts = place(z, device), place(n, device)
    assert_near(rutensor.elementwise(x, "ij", x, "ji", "ij", unary=("abs", "imag")), abs(z) + z.T.imag, "float64")
    assert_same(rutensor.elementwise(counts, "i", counts, "j", "ji", op="multiply", alpha=(3, 1)), 3 * np.outer(n, n))
    assert_near(rutensor.elementwise(counts, "i", "i", unary="sqrt"), np.sqrt(n), "float64")
    assert rutensor.elementwise(x, "ij", x, "ji", "ij", alpha=(1, 1j), unary=(None, "conj"), out=x) is x
    assert_near(x, z + 1j * z.conj().T, "complex128")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("unary", [None, "square"])
def test_reduce(device, dtype, op, unary):
    x, c = random((7, 900, 5), dtype), random((7, 5), dtype)
    exact = getattr(np, op)(widened(x) ** (2 if unary else 1), 1).T
    tensor, options = place(x, device), {"op": op, "unary": unary}
    assert_near(rutensor.reduce(tensor, "ijk", "ki", **options), exact, dtype)
    result = rutensor.reduce(tensor, "ijk", "ki", alpha=0.5, beta=2, c=place(c, device), modes_c="ik", **options)
    assert_near(result, 0.5 * exact + 2 * widened(c).T, dtype)


def test_complex64_functions_that_are_computed_in_complex128(device):
    z = random((3, 5000), "complex64")
    x, exact = place(z, device), widened(z)
    result = rutensor.elementwise(x, "ij", x, "ij", "ij", op="divide", unary=("sqrt", "exp"), alpha=(2, 1))
    np.testing.assert_allclose(result.numpy(), 2 * np.sqrt(exact) / np.exp(exact), rtol=1e-6)
    np.testing.assert_allclose(rutensor.reduce(x, "ij", "i", unary="exp").numpy(), np.exp(exact).sum(1), rtol=1e-5)


def test_reductions_whose_function_changes_the_dtype(device):
    z = random((3, 50_000), "complex128")
    assert_near(rutensor.reduce(place(z, device), "ij", "i", op="max", unary="abs"), abs(z).max(1), "float64")
    assert_near(rutensor.reduce(place(z, device), "ij", "j", unary="conj"), z.conj().sum(0), "complex128")
    assert rutensor.reduce(place(np.array([[1, 4], [9, 16]]), device), "ii", "", unary="sqrt").item() == 5
    assert rutensor.reduce(place(np.full(8, 30000, np.float16), device), "i", "", alpha=0.125).item() == 30000


def test_refusals(device):
    x = ruda.ones((2, 3), device=device)
    for call, message in [
        (lambda: rutensor.elementwise(x, "ij", x, "ij", "i"), "'j' is in an operand and not in the result"),
        (lambda: rutensor.elementwise(x, "ij", x, "ji", "ij"), "'j' is 3 in operand 0 and 2 in operand 1"),
        (lambda: rutensor.elementwise(x, "ij", x, "ij", "ij", op="less"), "op must be add"),
        (lambda: rutensor.elementwise(x, "ij", x, "ij", "ij", alpha=(1, 2, 3)), "alpha must be one value or 2"),
        (lambda: rutensor.elementwise(x, "ij", "ij", unary="add"), "add is not a function of 1"),
        (lambda: rutensor.reduce(x, "ij", "i", unary="isnan"), "isnan is not a function of 1"),
        (lambda: rutensor.reduce(x, "ij", "i", unary="frob"), "unary must be one of"),
        (lambda: rutensor.reduce(x, "ij", "i", op="argmax"), "op must be"),
        (lambda: rutensor.reduce(x, "ij", "i", beta=2), "beta is given without c"),
    ]:
        with pytest.raises(ValueError, match=f"^(elementwise|reduce): {message}"):
            call()

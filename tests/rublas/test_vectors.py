"""BLAS's first level, against SciPy's BLAS and NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from scipy.linalg import blas

import rublas
import ruda
from helpers import COMPLEXES, FLOATS, as_supported, assert_product, assert_same, is_ascend, place, random, widened

INEXACT = FLOATS + COMPLEXES
VECTOR_LAYOUTS = ["dense", "offset", "stepped", "reversed"]


def assert_near(result, exact, dtype, magnitude=None, units=4):
    result, limits = ruda.asarray(result).numpy(), ml_dtypes.finfo(dtype)
    assert (result.dtype, result.shape) == (dtype, np.shape(exact))
    allowed = units * float(limits.eps) * abs(exact if magnitude is None else magnitude)
    assert (abs(widened(result) - exact) <= allowed + float(limits.smallest_subnormal)).all()


def routine(name, x):
    return blas.get_blas_funcs(name, [widened(x)])


@pytest.mark.parametrize("dtype", [*INEXACT, "int8", "int64"])
@pytest.mark.parametrize("layout", VECTOR_LAYOUTS)
def test_inner_products(device, dtype, layout):
    for n in (0, 1, 37, 1000 if is_ascend(device) else 300_001):
        x, y = random((n,), dtype), random((n,), dtype, 1)
        operands = place(x, device, layout), place(y, device)
        assert_product(rublas.dot(*operands), x, y)
        assert_product(rublas.vdot(*operands), x.conj(), y)


@pytest.mark.parametrize(
    "shapes", [((), (3,)), ((2, 3), (3,)), ((3,), (3, 4)), ((2, 5, 3), (4, 3, 6)), ((3,), (2, 3, 0))]
)
def test_dot_of_any_ranks_is_numpy_s(device, shapes):
    x, y = (random(shape, "int8").astype("float64") for shape in shapes)
    assert_same(rublas.dot(place(x, device), place(y, device)), np.dot(x, y))


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("layout", VECTOR_LAYOUTS)
def test_scaling(device, dtype, layout):
    x, y, alpha = random((1003,), dtype), random((1003,), dtype, 1), 0.3 - 2j if dtype in COMPLEXES else 0.3
    ours, addend = place(x, device, layout), place(y, device, "stepped")
    assert_near(rublas.scal(alpha, ours), routine("scal", x)(alpha, widened(x)), dtype)
    exact, magnitude = routine("axpy", x)(widened(x), widened(y), a=alpha), abs(alpha * widened(x)) + abs(widened(y))
    assert_near(rublas.axpy(alpha, ours, addend), exact, dtype, magnitude)
    assert_same(addend, y)
    assert rublas.axpy(alpha, ours, addend, out=addend) is addend
    assert_near(addend, exact, dtype, magnitude)


def test_a_factor_is_not_rounded_to_a_half_type(device):
    x = place(np.array([2**-14, 2**-10], np.float16), device)
    assert rublas.scal(2**20, x).tolist() == [64, 1024]
    assert_same(rublas.axpy(2, place(np.int32([1, 2]), device), [[1], [2]]), [[3, 5], [4, 6]])


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("layout", VECTOR_LAYOUTS)
def test_measures(device, dtype, layout):
    real = np.empty(0, dtype).real.dtype
    for n in (1, 45, 20_011 if dtype == "float16" or is_ascend(device) else 700_001):
        x = random((n,), dtype)
        ours, wide = place(x, device, layout), widened(x)
        assert_near(rublas.nrm2(ours), routine("nrm2", x)(wide), real, units=64 if real == "float64" else 2)
        assert_near(
            rublas.asum(ours),
            (blas.dzasum if dtype in COMPLEXES else blas.dasum)(wide),
            real,
            units=64 if real == "float64" else 4,
        )
        assert_same(rublas.iamax(ours), np.int64((blas.izamax if dtype in COMPLEXES else blas.idamax)(wide)))


@pytest.mark.parametrize("dtype", INEXACT)
def test_nrm2_neither_overflows_nor_underflows(device, dtype):
    limits = ml_dtypes.finfo(dtype)
    for unit in (2.0 ** (limits.maxexp - 4), float(limits.smallest_normal), float(limits.smallest_subnormal)):
        x = np.zeros(5000, dtype)
        x[[7, 4000]] = 3 * unit, -4 * unit
        assert float(rublas.nrm2(place(x, device)).item()) == pytest.approx(5 * unit, rel=4e-16, abs=0)
    for values, expected in [([1, np.inf], np.inf), ([np.nan, 1], np.nan), ([0, 0], 0), ([], 0)]:
        np.testing.assert_equal(rublas.nrm2(place(np.array(values, dtype), device)).item(), expected)


def test_iamax_takes_the_first_of_a_tie_or_a_nan(device):
    x = np.zeros(400_000, np.float32)
    x[[399_999, 70_001, 200_000]] = 2, -2, 2
    assert rublas.iamax(place(x, device)).item() == 70_001
    x[[300_000, 350_000, 5]] = np.nan, -np.nan, np.inf
    assert rublas.iamax(place(x, device)).item() == 300_000
    assert rublas.iamax(place(np.array([[5, 3 + 3j], [0, 1]]), device, "transposed")).item() == 1
    assert rublas.iamax(place(np.array([2**62, -(2**62) - 1, 3]), device)).item() == 1


@pytest.mark.parametrize("dtype", INEXACT)
def test_rot_and_swap(device, dtype):
    x, y, sine = random((77,), dtype), random((77,), dtype, 1), 0.8j if dtype in COMPLEXES else 0.8
    ours = place(x, device, "stepped"), place(y, device)
    wide = widened(x), widened(y)
    exact = (0.6 * wide[0] + sine * wide[1], 0.6 * wide[1] - np.conj(sine) * wide[0])
    if dtype in FLOATS:
        np.testing.assert_allclose(exact, blas.drot(*wide, 0.6, sine), atol=1e-14)
    for result, expected in zip(rublas.swap(*ours), (y, x), strict=True):
        assert_same(result, expected)
    for out in (None, ours):
        for result, expected in zip(rublas.rot(*ours, 0.6, sine, out=out), exact, strict=True):
            assert_near(result, expected, dtype, abs(wide[0]) + abs(wide[1]))
    before = [operand.numpy().copy() for operand in ours]
    assert rublas.swap(*ours, out=ours) is ours
    assert_same(ours[0], before[1])
    assert_same(ours[1], before[0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128", "int32"])
def test_cross(device, dtype):
    a, b = (random((3, 5, 3), "int8") // 8).astype(dtype), (random((3, 3), "int8") // 8).astype(dtype)
    for options in ({"axisa": 0, "axisb": 0}, {"axisa": 0, "axisc": 0}):
        with as_supported(device, "rublas.cross", dtype):
            assert_same(rublas.cross(place(a, device), place(b, device), **options), np.cross(a, b, **options))
    assert_same(rublas.cross(place(b, device), place(b.T, device), axis=0), np.cross(b, b.T, axis=0))


def test_results_are_of_the_first_operand_s_package(torch):
    x = torch.tensor([3.0, 4.0])
    assert [type(result) for result in (rublas.nrm2(x), *rublas.rot(x, x, 1, 0))] == [torch.Tensor] * 3
    assert (rublas.dot([1.0, 2.0], [3, 4]), type(rublas.nrm2(x.numpy()))) == (11, np.float32)

"""BLAS's second and third levels, against SciPy's BLAS in float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy.linalg import blas

import rublas
import ruda
from helpers import (
    COMPLEXES,
    FLOATS,
    LAYOUTS,
    as_supported,
    assert_product,
    assert_same,
    is_ascend,
    place,
    random,
    widened,
)

INEXACT = FLOATS + COMPLEXES


def op(a, trans):
    return a if trans == "N" else a.mT if trans == "T" else a.mT.conj()


def routine(name, x):
    return blas.get_blas_funcs(name, [widened(x)])


def assert_matches(result, exact, dtype):
    """To the dtype's precision beside the largest element, since the matrices are well conditioned."""
    result, eps = ruda.asarray(result).numpy(), float(ml_dtypes.finfo(dtype).eps)
    assert (result.dtype, result.shape) == (dtype, exact.shape)
    summing = min(eps, 2**-23) * (8 + max(exact.shape) ** 0.5)
    assert abs(widened(result) - exact).max() <= (eps + summing) * abs(exact).max()


def triangle(n, dtype, lower, unit_diagonal=False, batch=()):
    """Well conditioned, with NaN wherever nothing may be read."""
    a = widened(random((*batch, n, n), dtype)) / n + np.diag(np.full(n, np.nan if unit_diagonal else 1.0))
    a += np.eye(n) * (0.5j if dtype in COMPLEXES else 2)
    return np.where(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, a, np.nan).astype(dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("trans", "NTC")
def test_gemv(device, dtype, trans):
    a, x, y = op(random((70, 131), dtype), trans).copy(), random((131,), dtype), random((70,), dtype)
    with as_supported(device, "rublas.gemv", dtype):
        result = rublas.gemv(
            place(a, device), place(x, device, "stepped"), place(y, device), alpha=2, beta=-1, trans=trans
        )
    assert_matches(
        result, routine("gemv", a)(2, widened(a), widened(x), -1, widened(y), trans="NTC".index(trans)), dtype
    )


def test_batches_of_vectors(device):
    a, x, y = random((3, 1, 5, 7), "float32"), random((4, 7), "float32"), random((5,), "float32")
    out = ruda.empty((3, 4, 5), "float32", device)
    assert rublas.gemv(*(place(values, device) for values in (a, x, y)), out=out) is out
    assert_product(out[..., None], a, x[..., None], y[:, None])
    assert_product(rublas.ger(place(x, device), place(y, device)), x[..., None], y[None])


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("conjugate", [False, True])
def test_ger(device, dtype, conjugate):
    x, y, a = random((33,), dtype), random((70,), dtype), random((33, 70), dtype)
    out, reference = place(a, device), blas.dger if dtype in FLOATS else blas.zgerc if conjugate else blas.zgeru
    with as_supported(device, "rublas.ger", dtype):
        rublas.ger(place(x, device), place(y, device, "offset"), out, alpha=3, conjugate=conjugate, out=out)
    assert_matches(out, reference(3, widened(x), widened(y), a=widened(a)), dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("name", ["syrk", "herk"])
@pytest.mark.parametrize("transposes", [False, True])
def test_rank_k_updates(device, dtype, name, transposes):
    mirror = "T" if name == "syrk" else "C"
    trans = mirror if transposes else "N"
    for n in (20, {"cpu": 333, "cuda:0": 1100}.get(device, 1)):
        a, c = op(random((n, 45), dtype), trans).copy(), random((n, n), dtype)
        c = ((widened(c) + op(widened(c), mirror)) / 2).astype(dtype)
        with as_supported(device, f"rublas.{name}", dtype):
            result = getattr(rublas, name)(place(a, device), place(c, device), alpha=0.5, beta=2, trans=trans).numpy()
        reference = routine(name if dtype in COMPLEXES else "syrk", a)
        assert_matches(np.triu(result), np.triu(reference(0.5, widened(a), 2, widened(c), "NTC".index(trans))), dtype)
        assert_same(result, op(result, mirror))


def test_rank_k_updates_of_batches_and_integers(device):
    a = random((2, 150, 9), "float32")
    assert_product(rublas.syrk(place(a, device, "transposed")), a, a.mT)
    whole = random((150, 9), "int32")
    assert_product(rublas.syrk(place(whole, device)), whole, whole.T)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize(("lower", "side"), list(itertools.product([True, False], ["left", "right"])))
def test_symm(device, dtype, lower, side):
    a, b = triangle(67, dtype, lower), random((67, 40) if side == "left" else (40, 67), dtype)
    result = rublas.symm(place(a, device), place(b, device), place(b, device), alpha=2, beta=3, lower=lower, side=side)
    assert_matches(result, routine("symm", a)(2, widened(a), widened(b), 3, widened(b), side == "right", lower), dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("name", ["trmm", "trsm"])
def test_every_option_of_a_triangle(device, dtype, name):
    for lower, side, trans, unit in itertools.product([True, False], ["left", "right"], "NTC", [False, True]):
        a, b = triangle(203, dtype, lower, unit), random((203, 71) if side == "left" else (71, 203), dtype)
        options = {"lower": lower, "side": side, "trans": trans, "unit_diagonal": unit, "alpha": 1 if unit else -2}
        exact = routine(name, a)(
            options["alpha"], widened(a), widened(b), side == "right", lower, "NTC".index(trans), unit
        )
        assert_matches(getattr(rublas, name)(place(a, device), place(b, device), **options), exact, dtype)


@pytest.mark.parametrize("dtype", INEXACT)
def test_trsv(device, dtype):
    for n, lower, trans, unit in itertools.product([1, 300], [True, False], "NTC", [False, True]):
        a, b = triangle(n, dtype, lower, unit), random((n,), dtype)
        exact = routine("trsv", a)(widened(a), widened(b), lower=lower, trans="NTC".index(trans), diag=unit)
        result = rublas.trsv(place(a, device), place(b, device), lower=lower, trans=trans, unit_diagonal=unit)
        assert_matches(result, exact, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_triangles_in_batches_and_in_place(device, layout):
    n = 40 if is_ascend(device) else 1100 if layout == "dense" else 150
    a, b = triangle(n, "float32", True, batch=(2, 1)), random((2, 3, n, 5), "float32")
    dense, ours = widened(np.nan_to_num(a)), place(a, device, layout)
    for function, exact in [(rublas.trmm, dense @ b), (rublas.trsm, np.linalg.solve(dense, b))]:
        out = place(b, device, layout)
        assert function(ours, out, out=out) is out
        assert_matches(out, exact, "float32")
    assert_matches(rublas.trsv(ours, place(b[..., 0], device, layout)), exact[..., 0], "float32")


def test_empty_singular_and_integer_triangles(device):
    for a, b in [((0, 0), (0, 3)), ((2, 2), (2, 0)), ((0, 2, 2), (2, 3))]:
        for function in (rublas.trmm, rublas.trsm, rublas.symm):
            assert function(ruda.ones(a, device=device), ruda.ones(b, device=device)).shape == (*a[:-2], *b)
    assert_same(rublas.trsv(place(np.array([[2, 9], [1, 0]]), device), [1, 3]), [0.5, np.inf])
    assert_same(rublas.trmm(place(np.array([[2, 9], [1, 3]]), device), [[1], [3]]), [[2], [10]])


def test_solves_have_the_same_bits_at_any_thread_count(threads):
    a, b = triangle(500, "float32", True), random((500, 300), "float32")
    results = [threads(count) or (rublas.trsm(a, b).tobytes(), rublas.nrm2(b), rublas.vdot(b, b)) for count in (1, 3)]
    assert results[0] == results[1]

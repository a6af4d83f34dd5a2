"""Triangular and tridiagonal solves, preconditioners and iterative solvers, held to their residuals and to SciPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import ruda
import rusparse
from helpers import assert_same, place, random, widened
from rusparse.kernel import Spsv
from sparse_samples import EXACT, FORMATS, assert_near, dominant, laplacian, ours


def assert_solves(a, x, b, terms=100):
    dtype, x = x.dtype.name, widened(ruda.asarray(x).numpy())
    assert_near(b.astype(dtype), a @ x, abs(a) @ abs(x), terms)


@pytest.mark.parametrize("dtype", EXACT)
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(("length", "columns"), [(3, ()), (20, (3,)), (150, ()), (6, (37,))])
def test_triangular_solves(device, dtype, lower, length, columns):
    exact, b = dominant(400, dtype, length), random((400, *columns), dtype)
    a, triangle = ours(exact, device, dtype=dtype), (sparse.tril if lower else sparse.triu)(exact)
    solve = rusparse.spsm if columns else rusparse.spsv
    for trans, op in [("N", triangle), ("T", triangle.T), ("C", triangle.conj().T)]:
        assert_solves(op, solve(a, place(b, device), lower=lower, trans=trans), b)


@pytest.mark.parametrize("format", FORMATS)
def test_a_unit_diagonal_is_not_read(device, format):
    a, x = ours(np.array([[0, 9, 9], [2, np.nan, 9], [0, 3, 0]]), device, format), place(np.ones(3), device)
    assert rusparse.spsv(a, x, unit_diagonal=True, out=x) is x
    assert x.tolist() == [1, -1, 4]
    with pytest.raises(ValueError, match="spsv: the pivot of row 0 is zero or missing"):
        rusparse.spsv(a, x)


@pytest.mark.parametrize("kind", ["grid", "chain", "arrow"])
def test_many_levels_and_long_rows(torch_device, kind):
    side = 90_000 if kind == "grid" else 20_000
    exact = laplacian(300) if kind == "grid" else sparse.diags_array([0.5, 2], offsets=[-1, 0], shape=(side, side))
    if kind == "arrow":
        exact = sparse.eye_array(side, format="lil") * side
        exact[-1, :-1] = exact[1:, 0] = 1
    a, b = ours(exact, torch_device), random((side,), "float64")
    plan, out = Spsv(a, place(b, torch_device)), ruda.empty(side, "float64", torch_device)
    for _ in range(2):
        plan.launch(place(b, torch_device), out=out, workspace=ruda.empty(plan.workspace_bytes, "uint8", torch_device))
        assert_solves(sparse.tril(exact), out, b, side)
    assert_solves(sparse.tril(exact), rusparse.ilu0(ours(sparse.tril(exact), torch_device)).solve(b.tolist()), b, side)


def test_any_nan_passes_through_a_solve(device):
    b = np.full(3, -1, np.int64).view(np.float64)
    assert np.isnan(rusparse.spsv(ours(np.tri(3), device), place(b, device)).numpy()).all()


@pytest.mark.parametrize("dtype", EXACT)
@pytest.mark.parametrize("name", ["ilu0", "ic0"])
def test_factors_match_the_matrix_on_its_pattern(device, dtype, name):
    exact = dominant(300, dtype, 12, hermitian=name == "ic0")
    factors = getattr(rusparse, name)(ours(sparse.tril(exact) if name == "ic0" else exact, device, "coo", dtype))
    assert (factors.shape, factors.dtype, factors.device) == ((300, 300), dtype, device)
    lower, upper, dense = widened(factors.L.toarray()), widened(factors.U.toarray()), exact.toarray()
    assert_same(lower != 0, np.tril(dense) != 0)
    assert_same(upper != 0, np.triu(dense) != 0)
    assert (np.diag(lower) == 1).all() if name == "ilu0" else (upper == lower.conj().T).all()
    assert_near(dense.astype(dtype), lower @ upper * (dense != 0), abs(lower) @ abs(upper))
    b = random((300, 2), dtype)
    assert_solves(lower @ upper, factors.solve(place(b, device)), b, 1000)
    assert_solves((lower @ upper).conj().T, factors.solve(place(b, device), "C"), b, 1000)


@pytest.mark.parametrize(
    ("name", "matrix", "message"),
    [
        ("ilu0", [[1, 2, 0], [3, 0, 1], [0, 1, 1]], "row 1 is missing"),
        ("ilu0", [[1, 2, 0], [3, 6, 1], [0, 1, 1]], "row 1 is zero"),
        ("ilu0", [[1, 0], [1, np.nan]], "row 1 is not finite"),
        ("ic0", [[1, 2], [2, 1]], "row 1 is not positive"),
        ("ic0", [[0, 2], [2, 1]], "row 0 is missing"),
        ("ic0", [[1, 2]], "must be square"),
    ],
)
def test_a_bad_pivot_names_its_row(device, name, matrix, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        getattr(rusparse, name)(ours(np.array(matrix), device))


@pytest.mark.parametrize("dtype", EXACT)
@pytest.mark.parametrize("side", [1, 2, 50])
def test_tridiagonal_systems(device, dtype, side):
    (lower, diagonal, upper), b = random((3, 40, side), dtype), random((2, 40, side), dtype, 1)
    diagonal[:, 0] *= side == 1
    x = rusparse.gtsv(*(place(one, device) for one in (lower, diagonal, upper, b)))
    assert_same(rusparse.gtsv(*(place(one, device) for one in (lower[:, 1:], diagonal, upper[:, :-1], b))), x.numpy())
    for system in range(40):
        a = np.diag(widened(diagonal[system])) + np.diag(lower[system, 1:], -1) + np.diag(upper[system, :-1], 1)
        solution = widened(x.numpy()[:, system].T)
        # Pivoting bounds the residual's norm, and not each of its elements.
        assert_near(b[:, system].T, a @ solution, abs(a).max() * abs(solution).max())


def test_a_singular_tridiagonal_system(device):
    with pytest.raises(ValueError, match="tridiagonal system 1 is singular: the pivot of row 1 is zero"):
        rusparse.gtsv([1], place(np.array([[2.0, 2.0], [1.0, 1.0]]), device), [1], [1, 1]).numpy()
    with pytest.raises(ValueError, match="gtsv: diagonal is"):
        rusparse.gtsv([1], [1, 1, 1], [1], [1, 1])


def counted(solve, *arguments, **options):
    steps = []
    x, info = solve(*arguments, callback=steps.append, **options)
    return ruda.asarray(x).numpy(), info, len(steps)


@pytest.mark.parametrize("name", ["cg", "bicgstab"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_solvers_keep_pace_with_scipy_s(device, name, dtype):
    grid, drift = laplacian(20), 0.125j if "complex" in dtype else 0
    drift += 0.25 * (name == "bicgstab")
    exact = grid + sparse.eye_array(400) / 4 + (sparse.triu(grid, 1) - sparse.tril(grid, -1)) * drift
    a, b, solve = ours(exact, device, dtype=dtype), random((400,), dtype), getattr(rusparse, name)
    factors, counts = (rusparse.ic0 if name == "cg" else rusparse.ilu0)(a), []
    jacobi = ours(sparse.diags_array(1 / exact.diagonal()), device, dtype=dtype)
    for inverse in (None, factors, jacobi):
        x, info, steps = counted(solve, a, place(b, device), M=inverse, rtol=1e-4)
        assert (info, x.dtype) == (0, dtype)
        assert np.linalg.norm(exact @ x - b) <= 1.01e-4 * np.linalg.norm(b)
        assert abs(steps - counted(getattr(linalg, name), a, b, M=inverse, rtol=1e-4)[2]) <= 2
        counts.append(steps)
    assert counts[1] < counts[0] * 0.6


@pytest.mark.parametrize("name", ["cg", "bicgstab"])
def test_how_solvers_end(device, name):
    a, solve, b = ours(laplacian(9), device), getattr(rusparse, name), place(np.ones(81), device)
    x, info = solve(a, b, M=lambda residual: residual / 4, rtol=1e-12)
    assert info == 0
    assert counted(solve, a, b, x)[1:] == (0, 0)
    assert solve(a, b, maxiter=2)[1] == 2
    assert solve(a, b * 0, x)[0].tolist() == [0] * 81
    assert solve(a * 0, b)[1] == solve(a, place(np.full(81, np.nan), device))[1] == -10
    tiny, info = solve(a.astype("float32"), place(np.full(81, 2.0**-90, np.float32), device))
    assert info == 0
    np.testing.assert_allclose(tiny.numpy(), x.numpy() * 2.0**-90, rtol=1e-4)
    with pytest.raises(ZeroDivisionError):
        solve(a, b, callback=lambda _: 1 / 0)
    for options in [{"rtol": -1}, {"maxiter": 0}, {"x0": b[:3]}, {"M": ours(np.eye(2), device)}]:
        with pytest.raises(ValueError, match=f"^{name}: "):
            solve(a, b, **options)


def test_scipy_s_solvers_take_our_matrices(device):
    exact = laplacian(8)
    a, b = ours(exact, device, "hyb"), np.ones(64)
    expected = linalg.spsolve(exact, b)
    for solve in (linalg.gmres, linalg.bicg, linalg.minres, linalg.lgmres):
        x, info = solve(a, b, M=rusparse.ic0(a), rtol=1e-12)
        assert info == 0
        np.testing.assert_allclose(x, expected, rtol=1e-7)
    np.testing.assert_allclose(linalg.lsqr(a, b, atol=1e-12, btol=1e-12)[0], expected, rtol=1e-7)
    np.testing.assert_allclose(
        linalg.eigsh(a, 1, which="LA", v0=random((64,), "float64"))[0], 4 + 4 * np.cos(np.pi / 9)
    )

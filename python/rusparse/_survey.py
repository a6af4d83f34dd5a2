"""The matrices that are timed, and the table of each format's product with the first."""

import math
from functools import partial

import numpy as np

import ruda
import ruprim
import rusparse
from ruda._bench import Contest, Workload, draw, race, relative_error, wide
from rusparse._matrix import Format

FORMATS: list[Format] = ["csr", "coo", "csc", "bsr", "ell", "hyb"]
ALPHA, BETA = 2.0, 0.5
COLUMNS = "{:<6} {:>10} {:>10} {:>10} {:>6} {:>6} {:>9} {:>9} {:>9}"


def laplacian(side: int, device: ruda.Device) -> rusparse.Matrix:
    """The five-point stencil on a square grid."""
    points = ruda.arange(side * side, device=device).reshape(side, side)
    pairs = [(points, points), (points[1:], points[:-1]), (points[:, 1:], points[:, :-1])]
    pairs += [(second, first) for first, second in pairs[1:]]
    rows, columns = (ruprim.concatenate(ends, None) for ends in zip(*pairs, strict=True))
    return rusparse.csr_matrix((ruprim.where(rows == columns, 4.0, -1.0), (rows, columns)))


def power_law(side: int, device: ruda.Device) -> rusparse.Matrix:
    """With random columns, and 12 entries in a row on average."""
    random = np.random.default_rng(0)
    weights = np.minimum(random.pareto(1.3, side) + 0.3, side / 50)
    indptr = np.rint(np.cumsum([0, *weights]) * (12 * side / weights.sum())).astype(np.int64)
    indices = random.integers(0, side, indptr[-1], np.int32)
    arrays = (draw(indices.shape, "float64", device), indices, indptr)
    return rusparse.csr_matrix(arrays, (side, side), device=device)


def product_bytes(a: rusparse.Matrix, vectors: float) -> float:
    """Those of its arrays, and of so many dense vectors."""
    names = ("data", "indices", "indptr", "row", "col", "coo_data")
    return (
        sum(int(getattr(a, name).nbytes) for name in names if hasattr(a, name))
        + vectors * a.shape[0] * a.dtype.itemsize
    )


def survey(device: ruda.Device, side: int | None = None) -> None:
    """Prints the speed of `y = alpha * a @ x + beta * y` in each format."""
    csr = laplacian(side or (1500 if device.type == "cpu" else 4000), device)
    x, y = (draw(csr.shape[:1], "float64", device, seed) for seed in (0, 1))
    grid, out = np.pad(wide(x).reshape(math.isqrt(len(x)), -1), 1), y.copy()
    stencil = 4 * grid[1:-1, 1:-1] - grid[2:, 1:-1] - grid[:-2, 1:-1] - grid[1:-1, 2:] - grid[1:-1, :-2]
    print(f"\nThe 2-D Laplacian in float64, on {device}: {device.name}")

    def row(a: rusparse.Matrix) -> str:
        multiply = partial(rusparse.spmv, a, x, y, alpha=ALPHA, beta=BETA, out=out)
        contest = Contest(multiply, {}, relative_error(multiply(), ALPHA * stencil.ravel() + BETA * wide(y)), 1e-14)
        [seconds] = race(Workload(a.format, device, 0, lambda: contest), contest).seconds.values()
        rates = (2 * csr.nnz / seconds / 1e9, product_bytes(a, 3) / seconds / 1e9, seconds * 1e3)
        return COLUMNS.format(a.format, *a.shape, a.nnz, ALPHA, BETA, *(f"{rate:.3f}" for rate in rates))

    print(COLUMNS.format("format", "m", "n", "nnz", "alpha", "beta", "GFLOP/s", "GB/s", "ms"))
    for format in FORMATS:
        print(row(csr.asformat(format)), flush=True)

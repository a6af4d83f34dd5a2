"""What `ruda bench rusparse` times. Its work is counted from the sizes, so that listing it builds nothing."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import ruda
import ruprim
import rusparse
from ruda._bench import Chance, Contest, Workload, draw, optional_module, relative_error, tolerance, torch_for, wide
from rusparse._survey import laplacian, power_law

TOLERANCE = 1e-12
Peers = dict[str, Callable[[], object]]


@lru_cache(1)
def sample(make: Callable[[int, ruda.Device], rusparse.Matrix], side: int, device: ruda.Device) -> rusparse.Matrix:
    return make(side, device)


def twins(a: rusparse.Matrix) -> dict[str, tuple[Any, Callable[[ruda.Tensor], Any]]]:
    """Each peer's copy of the matrix, and its way to view a tensor."""
    found: dict[str, tuple[Any, Callable[[ruda.Tensor], Any]]] = {}
    arrays = [array.copy() for array in (a.data, a.indices, a.indptr)]
    if a.device.type == "cpu" and optional_module("scipy"):
        found["scipy"] = a.to_scipy(), np.from_dlpack
    if a.device.type == "cuda" and (cupy := optional_module("cupy")):
        sparse = optional_module("cupyx.scipy.sparse")
        found["cupy"] = sparse.csr_matrix(tuple(map(cupy.from_dlpack, arrays)), a.shape), cupy.from_dlpack
    if torch := torch_for(a.device):
        with warnings.catch_warnings(action="ignore"):
            found["torch"] = torch.sparse_csr_tensor(*map(torch.from_dlpack, arrays[::-1]), a.shape), torch.from_dlpack
    return found


def last_rows(a: rusparse.Matrix, x: ruda.Tensor) -> Any:
    """The end of `a @ x`, by NumPy."""
    offsets = a.indptr[-101:].numpy()
    terms = wide(ruprim.take(x, a.indices[offsets[0] :], 0)).T * wide(a.data[offsets[0] :])
    return np.array([run.sum(-1) for run in np.split(terms, offsets[1:-1] - offsets[0], -1)])


def product(matrix: Callable[[], rusparse.Matrix], columns: tuple[int, ...], dtype: str = "float64") -> Contest:
    a = matrix().astype(dtype)
    x = draw((a.shape[1], *columns), dtype, a.device)
    peers: Peers = {name: partial(twin.__matmul__, view(x)) for name, (twin, view) in twins(a).items()}
    error = relative_error((a @ x)[-100:], last_rows(a, x))
    return Contest(partial(a.__matmul__, x), peers, error, tolerance(dtype, a.shape[1]))


def square(matrix: Callable[[], rusparse.Matrix]) -> Contest:
    a = matrix()
    x = draw(a.shape[1:], "float64", a.device)
    peers: Peers = {name: partial(twin.__matmul__, twin) for name, (twin, _) in twins(a).items() if name != "torch"}
    return Contest(
        partial(rusparse.spgemm, a, a), peers, relative_error((a @ a @ x)[-100:], last_rows(a, a @ x)), TOLERANCE
    )


def substitution(matrix: Callable[[], rusparse.Matrix], analyses: bool) -> Contest:
    listed = matrix().asformat("coo")
    a = rusparse.csr_matrix(
        (ruprim.where(listed.row >= listed.col, listed.data, 0.0), (listed.row, listed.col))
    ).prune()
    b, peers = draw(a.shape[1:], "float64", a.device), Peers()
    for name, (twin, view) in twins(a).items():
        if linalg := optional_module({"scipy": "scipy", "cupy": "cupyx.scipy"}.get(name, "ruda") + ".sparse.linalg"):
            peers[name] = partial(linalg.spsolve_triangular, twin, view(b))
    error = relative_error(b[-100:], last_rows(a, rusparse.spsv(a, b)))
    # `astype` shares the arrays, and not the analysis.
    return Contest(lambda: rusparse.spsv(a.astype(a.dtype) if analyses else a, b), peers, error, TOLERANCE)


def reading(matrix: Callable[[], rusparse.Matrix]) -> Contest:
    a, folder = matrix(), tempfile.TemporaryDirectory()

    def path() -> Path:
        return Path(folder.name, "a.mtx")

    rusparse.write_mtx(path(), a)
    io = optional_module("scipy.io")
    peers: Peers = {"scipy": lambda: io.mmread(path(), spmatrix=False).tocsr()} if io else {}
    return Contest(
        lambda: rusparse.read_mtx(path()), peers, relative_error(rusparse.read_mtx(path()).data, wide(a.data)), 0
    )


def workloads(device: ruda.Device) -> Iterator[Workload]:
    side, rows = (4000, 4_000_000) if device.type == "cuda" else (1500, 560_000)
    grid, graph = partial(sample, laplacian, side, device), partial(sample, power_law, rows, device)
    small_graph, points = partial(sample, power_law, rows // 20, device), side * side
    yield Workload(f"spmv Laplacian {side}^2", device, 10 * points, partial(product, grid, ()), True)
    yield Workload(f"spmm Laplacian {side}^2, 4 columns", device, 40 * points, partial(product, grid, (4,)))
    yield Workload(f"spgemm Laplacian {side}^2", device, 50 * points, partial(square, grid))
    for name, analyses in [("spsv", False), ("spsv and its analysis,", True)]:
        yield Workload(f"{name} Laplacian {side}^2", device, 5 * points, partial(substitution, grid, analyses))
    yield Workload(f"spmv power law {rows}", device, 24 * rows, partial(product, graph, ()), True)
    yield Workload(f"spmm power law {rows}, 32 columns", device, 32 * 24 * rows, partial(product, graph, (32,)))
    yield Workload(f"spgemm power law {rows // 20}", device, 288 * rows // 20, partial(square, small_graph))
    if device.type == "cpu":
        text = 34 * 12 * rows // 4
        contest = partial(reading, partial(sample, power_law, rows // 4, device))
        yield Workload(f"read_mtx power law {rows // 4}", device, text, contest, unit="B")


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    def matrix(entries: int) -> tuple[str, int, Callable[[], rusparse.Matrix]]:
        entries = max(entries, 4096)
        make, side = chance.pick((laplacian, math.isqrt(entries // 5)), (power_law, entries // 12))
        return f"{make.__name__} {side}", entries, partial(sample, make, side, device)

    for columns in [(), (chance.length(2, 256),)]:
        width, dtype = math.prod(columns), chance.pick("float32", "float64")
        name, entries, make = matrix(chance.elements() // math.isqrt(4 * width))
        title = f"spmm {name}, {width} columns {dtype}" if columns else f"spmv {name} {dtype}"
        yield Workload(title, device, 2 * entries * width, partial(product, make, columns, dtype))
    name, entries, make = matrix(chance.elements() // 32)
    yield Workload(f"spgemm {name}", device, 16 * entries, partial(square, make))

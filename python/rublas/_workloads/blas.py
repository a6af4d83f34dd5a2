"""BLAS's other routines, in float32."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

import rublas
import ruda
import ruprim
from ruda._bench import Contest, Workload, draw, optional_module, relative_error, torch_for, wide

Call = Callable[..., Any]


@dataclass(frozen=True)
class Routine:
    name: str
    shapes: list[tuple[int, ...]]
    work: float
    unit: Literal["FLOP", "B"]
    ours: Call
    # Given NumPy's arrays in float64, `scipy.linalg.blas` and such arrays in float32, and torch and its tensors.
    exact: Call
    openblas: Call
    torch: Call

    def contest(self, device: ruda.Device) -> Contest:
        tensors = [draw(shape, "float32", device, seed) for seed, shape in enumerate(self.shapes)]
        if self.name.startswith("tr"):
            side = self.shapes[0][0]
            tensors[0] = ruprim.tril(tensors[0] / side + ruda.asarray(np.eye(side), "float32", device))
        exact = self.exact(*map(wide, tensors))
        error = relative_error(self.ours(*tensors), exact)
        arrays: list[Any] = tensors
        peers: dict[str, Callable[[], object]] = {}
        if torch := torch_for(device):
            arrays = [torch.from_dlpack(tensor) for tensor in tensors]
            peers["torch"] = partial(self.torch, torch, *arrays)
        if device.type == "cpu" and (blas := optional_module("scipy.linalg.blas")):
            arrays = [tensor.numpy() for tensor in tensors]
            peers["scipy"] = partial(self.openblas, blas, *arrays)
        return Contest(partial(self.ours, *arrays), peers, error, 1e-5)


def workloads(device: ruda.Device) -> Iterator[Workload]:
    size, side, order = 1 << 24, 8192, 2048
    line, square = (size,), (order, order)
    # SciPy's routines are given transposes, which are in Fortran's order and so are not copied.
    for routine in [
        Routine(
            "dot",
            [line] * 2,
            8 * size,
            "B",
            rublas.dot,
            np.dot,
            lambda blas, x, y: blas.sdot(x, y),
            lambda torch, x, y: torch.dot(x, y),
        ),
        Routine(
            "axpy in place",
            [line] * 2,
            12 * size,
            "B",
            lambda x, y: rublas.axpy(0.5, x, y, out=y),
            lambda x, y: 0.5 * x + y,
            lambda blas, x, y: blas.saxpy(x, y, a=0.5),
            lambda torch, x, y: y.add_(x, alpha=0.5),
        ),
        Routine(
            "nrm2",
            [line],
            4 * size,
            "B",
            rublas.nrm2,
            np.linalg.norm,
            lambda blas, x: blas.snrm2(x),
            lambda torch, x: torch.linalg.vector_norm(x),
        ),
        Routine(
            "gemv",
            [(side, side), (side,)],
            4 * side**2,
            "B",
            rublas.gemv,
            np.matmul,
            lambda blas, a, x: blas.sgemv(1, a.T, x, trans=1),
            lambda torch, a, x: torch.mv(a, x),
        ),
        Routine(
            "gemv transposed",
            [(side, side), (side,)],
            4 * side**2,
            "B",
            partial(rublas.gemv, trans="T"),
            lambda a, x: x @ a,
            lambda blas, a, x: blas.sgemv(1, a.T, x),
            lambda torch, a, x: torch.mv(a.T, x),
        ),
        Routine(
            "trsm",
            [square] * 2,
            order**3,
            "FLOP",
            rublas.trsm,
            np.linalg.solve,
            lambda blas, a, b: blas.strsm(1, a.T, b.T, side=1),
            lambda torch, a, b: torch.linalg.solve_triangular(a, b, upper=False),
        ),
        Routine(
            "trsv",
            [square, (order,)],
            2 * order**2,
            "B",
            rublas.trsv,
            np.linalg.solve,
            lambda blas, a, b: blas.strsv(a.T, b, trans=1),
            lambda torch, a, b: torch.linalg.solve_triangular(a, b[:, None], upper=False),
        ),
        Routine(
            "trmm",
            [square] * 2,
            order**3,
            "FLOP",
            rublas.trmm,
            np.matmul,
            lambda blas, a, b: blas.strmm(1, a.T, b.T, side=1),
            lambda torch, a, b: a @ b,
        ),
        Routine(
            "syrk",
            [square],
            order**3,
            "FLOP",
            rublas.syrk,
            lambda a: a @ a.T,
            lambda blas, a: blas.ssyrk(1, a.T, trans=1),
            lambda torch, a: a @ a.T,
        ),
    ]:
        name = f"{routine.name} {'x'.join(map(str, routine.shapes[0]))}"
        yield Workload(name, device, routine.work, partial(routine.contest, device), unit=routine.unit)

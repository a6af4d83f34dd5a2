"""The kernel layer: plans for one matrix, which launch into your buffers and allocate nothing.

Making a plan runs it once, which analyses the matrix, compiles the kernels and measures the workspace.
"""

from typing import TypeAlias

from ruda._naming import named as _named
from ruda._native import rusparse as _native
from ruda._plan import Plan as _Plan
from ruda._types import Array, StreamLike, Transpose
from rusparse import _matrix
from rusparse._matrix import MatrixLike

__all__ = ["Config", "Spmm", "Spmv", "Spsv"]

Config: TypeAlias = _native.Config


class _OfOneMatrix(_Plan[Config]):
    def launch(
        self, x: Array, *, out: Array, workspace: Array | None = None, stream: StreamLike | None = None
    ) -> Array:
        """Queues the work for a dense operand like the plan's, and returns `out`, which should be contiguous."""
        return self._plan.launch(x, out, workspace, stream)


class _Product(_OfOneMatrix):
    def __init__(
        self,
        a: MatrixLike,
        x: Array,
        config: Config | None = None,
        *,
        alpha: complex = 1,
        beta: complex = 0,
        trans: Transpose = "N",
    ) -> None:
        with _named(name := type(self).__name__):
            self._plan = _native.Plan.product(_matrix.handle(name, a), x, (alpha, beta, trans), config)


class Spmv(_Product):
    """A plan for `out = alpha * op(a) @ x + beta * out`, with vectors like `x`."""


class Spmm(_Product):
    """The same, with dense matrices like `x`."""


class Spsv(_OfOneMatrix):
    """A plan for `rusparse.spsv` or `spsm`, with right-hand sides like `b`. It holds the triangle's analysis."""

    def __init__(
        self,
        a: MatrixLike,
        b: Array,
        config: Config | None = None,
        *,
        lower: bool = True,
        unit_diagonal: bool = False,
        trans: Transpose = "N",
    ) -> None:
        with _named("Spsv"):
            self._plan = _native.Plan.solve(_matrix.handle("Spsv", a), b, (lower, unit_diagonal, trans), config)

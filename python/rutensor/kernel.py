"""The kernel layer: plans that launch into your buffers and allocate nothing.

Making a plan runs it once, which finds its order, compiles its kernels and measures its workspace.
"""

from typing import Any, TypeAlias

from ruda._naming import named as _named
from ruda._native import rutensor as _native
from ruda._plan import Plan as _Plan
from ruda._types import Array, Precision, StreamLike
from rutensor import _arguments
from rutensor._arguments import Optimize

__all__ = ["Config", "Einsum"]

Config: TypeAlias = _native.Config


class Einsum(_Plan[Config]):
    """A plan for `rutensor.einsum` on operands with the shapes, strides, dtypes and device of these."""

    @_named("Einsum")
    def __init__(
        self,
        subscripts: Any,
        *operands: Any,
        config: Config | None = None,
        optimize: Optimize = True,
        memory_limit: int | None = None,
        precision: Precision | None = None,
    ) -> None:
        options = (*_arguments.search(optimize, memory_limit), None, precision)
        self._plan = _native.Plan(*_arguments.expression(subscripts, operands), options, config)

    def launch(
        self, *operands: Array, out: Array, workspace: Array | None = None, stream: StreamLike | None = None
    ) -> Array:
        """Queues the work into `out`, which should be contiguous, and returns `out`."""
        return self._plan.launch(operands, out, workspace, stream)

"""The kernel layer: plans that launch into your buffers and allocate nothing.

Making a plan runs it once, which builds its tables, compiles its kernels and measures its workspace.
"""

from typing import NamedTuple, TypeAlias

from ruda._naming import named as _named
from ruda._native import rufft as _native
from ruda._plan import Plan as _Plan
from ruda._types import Array, Axes, StreamLike
from rufft._transforms import Lengths, Norm

__all__ = ["CacheInfo", "Config", "Transform", "cache_info", "clear_cache"]

Config: TypeAlias = _native.Config


class Transform(_Plan[Config]):
    """A plan for the function of this name, on operands with the shape, strides, dtype and device of `x`.

    `s` and `axes` are that function's second and third arguments.
    """

    @_named("Transform")
    def __init__(
        self,
        name: str,
        x: Array,
        s: Lengths = None,
        axes: Axes = None,
        norm: Norm = None,
        *,
        config: Config | None = None,
    ) -> None:
        self._plan = _native.Plan(
            name, x, (s, (-2, -1) if axes is None and str(name).endswith("2") else axes, norm), config
        )

    def launch(
        self, x: Array, *, out: Array, workspace: Array | None = None, stream: StreamLike | None = None
    ) -> Array:
        """Queues the work into `out`, which should be contiguous, and returns `out`."""
        return self._plan.launch(x, out, workspace, stream)


class CacheInfo(NamedTuple):
    """How many lengths' tables are cached, and about how much memory they take."""

    entries: int
    bytes: int


def cache_info() -> CacheInfo:
    """What the cache holds."""
    return CacheInfo(*_native.cache_info())


def clear_cache() -> None:
    """Forgets the cached tables. A plan keeps its own."""
    _native.clear_cache()

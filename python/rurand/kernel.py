"""The kernel layer: filling your buffer from an explicit key and counter."""

from collections.abc import Sequence
from typing import Literal

from ruda._native import rurand as _native
from ruda._types import Array, StreamLike
from rurand._arguments import joined as _joined

__all__ = ["fill"]


def fill(
    out: Array,
    key: int | Sequence[int],
    counter: int | Sequence[int] = 0,
    distribution: Literal["bits", "uniform", "normal"] = "bits",
    *,
    stream: StreamLike | None = None,
) -> int:
    """Queues the work, and returns the first counter that it leaves unused. It allocates only for an `out` with gaps.

    Args:
        out: uint32 for bits, and otherwise a float.
        key, counter: Integers of 64 and 128 bits, or their words of 32 bits, the lowest first.
    """
    return _native.fill(out, _joined("fill: key", key, 2), _joined("fill: counter", counter, 4), distribution, stream)

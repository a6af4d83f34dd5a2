"""Names for what the functions accept."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

# A NumPy array, a torch or CuPy tensor, another DLPack producer, a `ruda.Tensor`, a nested list or a number.
# A result's type follows the first array's, so it is as open.
Array: TypeAlias = Any
# Ours, NumPy's or torch's, or a string.
DTypeLike: TypeAlias = Any
# Ours or torch's, or a string.
DeviceLike: TypeAlias = Any
# Ours, torch's or CuPy's.
StreamLike: TypeAlias = Any
# One axis, several, or None for all.
Axes: TypeAlias = int | Sequence[int] | None

Accumulation: TypeAlias = Literal["sum", "prod", "min", "max"]
Activation: TypeAlias = Literal["relu", "gelu", "silu"]
Precision: TypeAlias = Literal["full", "tf32"]
Side: TypeAlias = Literal["left", "right"]
Transpose: TypeAlias = Literal["N", "T", "C"]

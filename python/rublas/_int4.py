"""Weights of four bits."""

from ruda import _native
from ruda._native import Int4Weight
from ruda._types import Array


def quantize_int4(weight: Array, group_size: int = 128) -> Int4Weight:
    """Rounds `weight`, [N, K], to the nearest of 16 even levels for each run of `group_size` columns of a row.

    The levels span the group and include zero. The last group of a row may be short. This waits for the device.
    """
    return _native.quantize_int4(weight, group_size)


def int4_matmul(x: Array, weight: Int4Weight, bias: Array | None = None, *, out: Array | None = None) -> Array:
    """`x @ weight.dequantize().T + bias`, without building the dense weight.

    Args:
        x: [..., K], in float16, bfloat16 or float32, which is the result's dtype too. It is not quantised.
        bias: [N].
    """
    return _native.int4_matmul(x, weight, bias, out)

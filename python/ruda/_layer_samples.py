"""A typical call of each of rudnn's functions, on matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ruda
import rudnn
import rurand

Tensor = ruda.Tensor


def _images(x: Tensor, rank: int) -> Tensor:
    """With a channel for each row."""
    return x[None, :, *(None,) * (rank - 1), :]


def _filters(y: Tensor, rank: int) -> Tensor:
    return y[:, None, *(None,) * (rank - 1), :2].copy()


def _first(x: Tensor) -> list[int]:
    return [0] * len(x)


def _cache(y: Tensor) -> Tensor:
    return y.reshape(1, len(y), 1, -1)


def _append(x: Tensor, y: Tensor) -> Tensor:
    values = y.copy()
    rudnn.paged_append(x[:1, None], x[:1, None], _cache(y), _cache(values), [[0]], [2])
    return values


def _arguments(name: str, x: Tensor, y: Tensor) -> tuple[Any, ...]:
    rank = int(name[-2]) if name[-2].isdigit() else 1
    if name.startswith("conv"):
        return (_images(x, rank), _filters(y, rank), None, 1, 0, *([0, len(x)] if "transpose" in name else [1, len(x)]))
    if "pool" in name or name == "interpolate":
        return _images(x, rank), [1] * (rank - 1) + [2]
    width, expert = x.shape[1], y[None] * 2**-4
    by_name: dict[str, tuple[Any, ...]] = {
        "attention": (x * 2**-2, y, y),
        "paged_attention": (x[:1, None] * 2**-2, _cache(y), _cache(y), [[0]], [len(y)]),
        "layer_norm": (x, width, y[0], y[-1]),
        "rms_norm": (x, width, y[0], 1e-6),
        "batch_norm": (x, y[0], abs(y[-1]), y[0], y[-1]),
        "group_norm": (x[None], 1, y[:, 0], y[:, -1]),
        "swiglu": (x, y),
        "rope": (x, y[:, : width // 2], y[:, : width // 2]),
        "embedding": (_first(x), y),
        "cross_entropy": (x, _first(x)),
        "moe_route": (x, 1),
        "moe": (x, y[:, :1], np.zeros((len(x), 1), int).tolist(), expert, expert, expert.mT),
    }
    return by_name.get(name, (x,))


def call_of(name: str) -> Callable[[Tensor, Tensor], Any]:
    forward = name.removesuffix("_backward")

    def call(x: Tensor, y: Tensor) -> Any:
        # Only the call itself may go through the host.
        arguments = _arguments(forward, x.to("cpu"), y.to("cpu"))
        if name != forward:
            output = getattr(rudnn, forward)(*arguments)
            output = output[0] if isinstance(output, tuple) else output
            arguments = ((ruda.arange(output.size) % 7 - 2).reshape(output.shape).astype(output.dtype), *arguments)
        options = {"generator": rurand.Generator(0)} if forward == "dropout" else {}
        operands = (one.to(x.device) if isinstance(one, Tensor) else one for one in arguments)
        result = getattr(rudnn, name)(*operands, **options)
        return tuple(one for one in result if one is not None) if isinstance(result, tuple) else result

    return _append if name == "paged_append" else call

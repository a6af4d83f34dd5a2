"""Softmax, layer norm, pooling and the experts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ruda
import rudnn
from ruda._bench import Contest, Workload, draw, relative_error, tolerance, torch_for, wide


def alike(
    device: ruda.Device, dtype: str, shapes: list[tuple[int, ...]], call: Callable[..., Any], exact: Callable[..., Any]
) -> Contest:
    """`call` is given rudnn or `torch.nn.functional`. `exact` is given the first operand's last row in its place."""
    arrays: list[Any] = [draw(shape, dtype, device, seed) for seed, shape in enumerate(shapes)]
    error = relative_error(call(rudnn, *arrays)[-1], exact(wide(arrays[0][-1]), *map(wide, arrays[1:])))
    peers: dict[str, Callable[[], object]] = {}
    if torch := torch_for(device):
        arrays = [torch.from_dlpack(array) for array in arrays]
        peers["torch"] = partial(call, torch.nn.functional, *arrays)
    return Contest(partial(call, rudnn, *arrays), peers, error, tolerance(dtype, shapes[0][-1]))


def experts(device: ruda.Device, dtype: str, top_k: int, count: int, tokens: int, width: int, inner: int) -> Contest:
    shapes = [(count, inner, width), (count, inner, width), (count, width, inner)]
    matrices = [draw(shape, dtype, device, seed) * width**-0.5 for seed, shape in enumerate(shapes, 2)]
    arrays: list[Any] = [
        draw((tokens, width), dtype, device),
        *rudnn.moe_route(draw((tokens, count), dtype, device, 1), top_k),
        *matrices,
    ]

    def of_expert(token: Any, expert: int) -> Any:
        gate, up, down = (wide(matrix[expert]) for matrix in matrices)
        return down @ (gate @ token / (1 + np.exp(-gate @ token)) * (up @ token))

    exact = wide(arrays[1][-1]) @ np.array(
        [of_expert(wide(arrays[0][-1]), expert) for expert in arrays[2][-1].tolist()]
    )
    error, peers = relative_error(rudnn.moe(*arrays)[-1], exact), dict[str, Callable[[], object]]()
    if torch := torch_for(device):
        x, weights, ids, w_gate, w_up, w_down = arrays = [torch.from_dlpack(array) for array in arrays]

        def loop() -> None:
            out, shares = torch.zeros_like(x), weights.to(x.dtype)
            for expert in range(count):
                rows, slots = torch.where(ids == expert)
                own = x[rows]
                hidden = torch.nn.functional.silu(own @ w_gate[expert].T) * (own @ w_up[expert].T)
                out.index_add_(0, rows, hidden @ w_down[expert].T * shares[rows, slots, None])

        peers["torch loop"] = loop
    return Contest(partial(rudnn.moe, *arrays), peers, error, 2 * tolerance(dtype, width))


def workloads(device: ruda.Device) -> Iterator[Workload]:
    is_gpu = device.type == "cuda"
    dtype, (rows, width), batch = ("bfloat16", (32768, 4096), 128) if is_gpu else ("float32", (4096, 1024), 8)
    size = ruda.DType(dtype).itemsize
    calls: list[tuple[str, list[tuple[int, ...]], float, Callable[..., Any], Callable[..., Any]]] = [
        ("softmax", [(rows, width)], 2, lambda nn, x: nn.softmax(x, -1), lambda x: np.exp(x) / np.exp(x).sum()),
        ("softmax", [(rows // 32, 50257)], 2, lambda nn, x: nn.softmax(x, -1), lambda x: np.exp(x) / np.exp(x).sum()),
        (
            "layer_norm",
            [(rows, width), (width,), (width,)],
            2,
            lambda nn, x, weight, bias: nn.layer_norm(x, (width,), weight, bias),
            lambda x, weight, bias: (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weight + bias,
        ),
        (
            "max_pool2d",
            [(batch, 64, 112, 112)],
            1.25,
            lambda nn, x: nn.max_pool2d(x, 2),
            lambda x: x.reshape(64, 56, 2, 56, 2).max((2, 4)),
        ),
    ]
    for name, shapes, traffic, call, exact in calls:
        contest, work = partial(alike, device, dtype, shapes, call, exact), traffic * size * float(np.prod(shapes[0]))
        yield Workload(f"{name} {'x'.join(map(str, shapes[0]))} {dtype}", device, work, contest, unit="B")
    tokens, width, inner = (4096, 2048, 1024) if is_gpu else (256, 512, 256)
    for top_k, count in [(2, 8), (8, 64)]:
        name, flops = f"moe top {top_k} of {count}, {tokens}x{width}x{inner}", 6 * tokens * top_k * width * inner
        yield Workload(name, device, flops, partial(experts, device, dtype, top_k, count, tokens, width, inner))

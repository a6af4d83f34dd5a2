"""Softmax, layer norm, pooling and the experts."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ruda
import rudnn
from ruda._bench import Chance, Contest, Workload, draw, relative_error, tolerance, torch_for, wide

Order = tuple[int, ...]
CHANNELS_LAST = (0, 2, 3, 1)


def alike(
    device: ruda.Device,
    dtype: str,
    name: str,
    shapes: list[tuple[int, ...]],
    traffic: float,
    call: Callable[..., Any],
    exact: Callable[..., Any],
    order: Order = (),
) -> Workload:
    """`call` is given rudnn or `torch.nn.functional`. `exact` is given the first operand's last row in its place."""

    def contest() -> Contest:
        arrays: list[Any] = [draw(shape, dtype, device, seed, order) for seed, shape in enumerate(shapes)]
        error = relative_error(call(rudnn, *arrays)[-1], exact(wide(arrays[0][-1]), *map(wide, arrays[1:])))
        peers: dict[str, Callable[[], object]] = {}
        if torch := torch_for(device):
            arrays = [torch.from_dlpack(array) for array in arrays]
            peers["torch"] = partial(call, torch.nn.functional, *arrays)
        return Contest(partial(call, rudnn, *arrays), peers, error, tolerance(dtype, math.prod(shapes[0][1:])))

    title = f"{name} {'x'.join(map(str, shapes[0]))}{' NHWC' * bool(order)} {dtype}"
    return Workload(title, device, traffic * ruda.DType(dtype).itemsize * math.prod(shapes[0]), contest, unit="B")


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


def softmax(device: ruda.Device, dtype: str, shape: tuple[int, ...], axis: int = -1) -> Workload:
    def exact(x: Any) -> Any:
        shares = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
        # Those of a long row are so small that float16 has only whole steps of 2^-24 for them.
        return np.round(shares * 2**24) / 2**24 if dtype == "float16" else shares

    name = "softmax" if axis == -1 else f"softmax along axis {axis} of"
    return alike(device, dtype, name, [shape], 2, lambda nn, x: nn.softmax(x, axis), exact)


def layer_norm(device: ruda.Device, dtype: str, rows: int, width: int) -> Workload:
    return alike(
        device,
        dtype,
        "layer_norm",
        [(rows, width), (width,), (width,)],
        2,
        lambda nn, x, weight, bias: nn.layer_norm(x, (width,), weight, bias),
        lambda x, weight, bias: (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weight + bias,
    )


def group_norm(device: ruda.Device, dtype: str, shape: tuple[int, ...], groups: int, order: Order) -> Workload:
    def exact(x: Any) -> Any:
        rows = x.reshape(groups, -1)
        return ((rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)).reshape(x.shape)

    return alike(
        device, dtype, f"group_norm, {groups} of", [shape], 2, lambda nn, x: nn.group_norm(x, groups), exact, order
    )


def pool(device: ruda.Device, dtype: str, kind: str, shape: tuple[int, ...], taps: int, order: Order = ()) -> Workload:
    def exact(x: Any) -> Any:
        windows = sliding_window_view(x, (taps, taps), (1, 2))[:, ::2, ::2]
        return (np.max if kind == "max" else np.mean)(windows, (3, 4))

    name = f"{kind}_pool2d"
    return alike(
        device, dtype, f"{name} {taps}/2", [shape], 1.25, lambda nn, x: getattr(nn, name)(x, taps, 2), exact, order
    )


def workloads(device: ruda.Device) -> Iterator[Workload]:
    is_gpu = device.type == "cuda"
    dtype, (rows, width), batch = ("bfloat16", (32768, 4096), 128) if is_gpu else ("float32", (4096, 1024), 8)
    yield softmax(device, dtype, (rows, width))
    yield softmax(device, dtype, (rows // 32, 50257))
    yield layer_norm(device, dtype, rows, width)
    yield pool(device, dtype, "max", (batch, 64, 112, 112), 2)
    tokens, width, inner = (4096, 2048, 1024) if is_gpu else (256, 512, 256)
    for top_k, count in [(2, 8), (8, 64)]:
        name, flops = f"moe top {top_k} of {count}, {tokens}x{width}x{inner}", 6 * tokens * top_k * width * inner
        yield Workload(name, device, flops, partial(experts, device, dtype, top_k, count, tokens, width, inner))


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    def images(channels: int) -> tuple[tuple[int, ...], Order]:
        side = chance.length(7, 160)
        return (chance.elements() // (channels * side**2) + 1, channels, side, side), chance.pick((), CHANNELS_LAST)

    rank = chance.pick(2, 2, 3)
    yield softmax(device, chance.float_dtype(), chance.shape(chance.elements(), rank), 1 - rank)
    width = chance.length(16, 16384)
    yield layer_norm(device, chance.float_dtype(), chance.elements() // width + 1, width)
    groups = chance.pick(1, 8, 32)
    shape, order = images(groups * chance.length(2, 16))
    yield group_norm(device, chance.float_dtype(), shape, groups, order)
    shape, order = images(chance.length(3, 512))
    yield pool(device, chance.float_dtype(), chance.pick("max", "avg"), shape, chance.pick(2, 3), order)

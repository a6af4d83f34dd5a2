"""Grouped products."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import rublas
import ruda
from ruda._bench import Chance, Contest, Workload, draw, relative_error, tolerance, torch_for, wide


def contest(device: ruda.Device, dtype: str, groups: int, m: int, n: int, k: int, layout: str) -> Contest:
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.multinomial(m, random.dirichlet(np.ones(groups)))]).astype(np.int32)
    weights = draw((groups, k, n), dtype, device, 1) if layout == "N" else draw((groups, n, k), dtype, device, 1).mT
    tensors: list[Any] = [draw((m, k), dtype, device), weights, ruda.asarray(offsets, device=device)]
    rows = np.arange(0, m, m // 8 + 1).tolist()
    exact = [wide(tensors[0][row]) @ wide(weights[int(np.searchsorted(offsets, row, "right")) - 1]) for row in rows]
    error = relative_error(rublas.grouped_matmul(*tensors)[:: m // 8 + 1], np.array(exact))

    peers: dict[str, Callable[[], object]] = {}
    if torch := torch_for(device):
        a, b, ends = tensors = [torch.from_dlpack(tensor) for tensor in tensors]
        spans = [slice(*pair) for pair in itertools.pairwise(offsets.tolist())]

        def loop() -> None:
            out = a.new_empty(m, n)
            for span, matrix in zip(spans, b, strict=True):
                torch.matmul(a[span], matrix, out=out[span])

        peers["torch loop"] = loop
        if device.type == "cuda" and torch.cuda.get_device_capability()[0] >= 9:
            peers["torch"] = partial(torch._grouped_mm, a, b, ends[1:].clone())
    return Contest(partial(rublas.grouped_matmul, *tensors), peers, error, tolerance(dtype, k))


def workload(device: ruda.Device, dtype: str, groups: int, m: int, n: int, k: int, layout: str) -> Workload:
    name = f"grouped, {groups} groups {m}x{n}x{k} {dtype} N{layout}"
    return Workload(name, device, 2 * m * n * k, partial(contest, device, dtype, groups, m, n, k, layout))


def workloads(device: ruda.Device) -> Iterator[Workload]:
    if device.type == "cuda":
        dtype, cases = "bfloat16", [(64, 32768, 2048, 2048), (64, 512, 1024, 2048), (8, 8192, 1408, 2048)]
    else:
        dtype, cases = "float32", [(16, 2048, 1024, 512), (64, 256, 512, 256)]
    for sizes, layout in itertools.product(cases, "NT"):
        yield workload(device, dtype, *sizes, layout)


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    dtype, most = ("bfloat16", 4096) if chance.is_gpu else ("float32", 1024)
    # torch's kernel needs aligned rows.
    n, k = (8 * chance.length(4, most / 8) for _ in "nk")
    yield workload(device, dtype, chance.length(2, 64), chance.length(32, 2 * most), n, k, chance.pick("N", "T"))

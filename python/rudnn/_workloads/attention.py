"""Attention, forward and backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import ruda
import rudnn
from ruda._bench import Chance, Contest, Workload, draw, relative_error, tolerance, torch_for, wide


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    keys: int
    depth: int
    causal: bool = False
    # If a query is decoded against the keys, the heads that they have.
    key_heads: int | None = None
    backward: bool = False

    def workload(self, device: ruda.Device, dtype: str, headline: bool = False) -> Workload:
        kind = "decode" if self.key_heads else "attention backward" if self.backward else "attention"
        name = f"{kind} {self.batch}x{self.heads}x{self.keys}x{self.depth}{' causal' * self.causal} {dtype}"
        contest = partial(self.contest, device, dtype)
        if self.key_heads:
            return Workload(
                name,
                device,
                2 * self.batch * self.key_heads * self.keys * self.depth * ruda.DType(dtype).itemsize,
                contest,
                unit="B",
            )
        flops = (10 if self.backward else 4) * self.batch * self.heads * self.keys**2 * self.depth / (1 + self.causal)
        return Workload(name, device, flops, contest, headline)

    def contest(self, device: ruda.Device, dtype: str) -> Contest:
        of_queries = (self.batch, self.heads, 1 if self.key_heads else self.keys, self.depth)
        of_keys = (self.batch, self.key_heads or self.heads, self.keys, self.depth)
        arrays: list[Any] = [
            draw(shape, dtype, device, seed) for seed, shape in enumerate([of_queries, of_keys, of_keys, of_queries])
        ]
        if torch := torch_for(device):
            arrays = [torch.from_dlpack(array) for array in arrays]
        *qkv, gradient = arrays
        options: dict[str, Any] = {"is_causal": self.causal, "enable_gqa": bool(self.key_heads)}
        ours: Callable[[], Any] = partial(rudnn.attention, *qkv, **options)
        if self.backward:
            output, lse = rudnn.attention(*qkv, **options, return_lse=True)
            ours = partial(rudnn.attention_backward, gradient, *qkv, **options, output=output, lse=lse)

        # The last query of the last head sees every key.
        query, k, v, slope = (
            wide(qkv[0][-1, -1, -1]),
            wide(qkv[1][-1, -1]),
            wide(qkv[2][-1, -1]),
            wide(gradient[-1, -1, -1]),
        )
        weights = np.exp(k @ query / self.depth**0.5)
        weights /= weights.sum()
        exact = (weights * (v @ slope - weights @ v @ slope)) @ k / self.depth**0.5 if self.backward else weights @ v
        error = relative_error((ours()[0] if self.backward else ours())[-1, -1, -1], exact)
        return Contest(
            ours, self.peers(torch, qkv, gradient, options) if torch else {}, error, 2 * tolerance(dtype, self.keys)
        )

    def peers(
        self, torch: Any, qkv: list[Any], gradient: Any, options: dict[str, Any]
    ) -> dict[str, Callable[[], object]]:
        attend, kinds = torch.nn.functional.scaled_dot_product_attention, torch.nn.attention.SDPBackend
        is_half_on_gpu = gradient.is_cuda and gradient.itemsize == 2
        backends = (
            {"cudnn": kinds.CUDNN_ATTENTION, "flash": kinds.FLASH_ATTENTION} if is_half_on_gpu else {"torch": None}
        )

        def forward(backend: Any, operands: list[Any]) -> Any:
            if backend is None:
                return attend(*operands, **options)
            with torch.nn.attention.sdpa_kernel(backend):
                return attend(*operands, **options)

        if not self.backward:
            return {name: partial(forward, backend, qkv) for name, backend in backends.items()}
        leaves = [x.detach().requires_grad_() for x in qkv]
        return {
            name: partial(torch.autograd.grad, forward(backend, leaves), leaves, gradient, retain_graph=True)
            for name, backend in backends.items()
        }


def workloads(device: ruda.Device) -> Iterator[Workload]:
    if device.type == "cuda":
        dtype, named = "bfloat16", [Case(4, 16, 4096, 128), Case(4, 16, 4096, 128, True), Case(16, 12, 1024, 64, True)]
        others = [
            Case(32, 12, 577, 64),
            Case(2, 8, 4096, 256, True),
            Case(1, 32, 32768, 128, key_heads=8),
            Case(32, 32, 4096, 128, key_heads=8),
        ]
    else:
        dtype, named = "float32", [Case(1, 12, 1024, 64), Case(1, 12, 1024, 64, True)]
        others = [Case(4, 12, 197, 64), Case(1, 32, 8192, 128, key_heads=8)]
    for case in named + others + [replace(case, backward=True) for case in named]:
        yield case.workload(device, dtype, case in named)
    yield Case(*((8, 12) if device.type == "cuda" else (1, 12)), 1024, 64).workload(
        device, "float32" if device.type == "cuda" else "bfloat16", False
    )


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    def case() -> Case:
        while True:
            batch, heads, keys = chance.length(1, 64), chance.length(1, 32), chance.length(16, 8192)
            depth = chance.pick(32, 40, 64, 64, 80, 96, 128, 128)
            if chance.is_worth_timing(4 * batch * heads * keys**2 * depth):
                return Case(batch, heads, keys, depth, chance.pick(False, True))

    yield case().workload(device, chance.float_dtype())
    yield replace(case(), backward=True).workload(device, chance.float_dtype())
    key_heads, depth = chance.pick(1, 2, 4, 8), chance.pick(64, 128)
    batch = chance.length(1, 16)
    keys, heads = chance.elements() // (batch * key_heads * depth) + 16, key_heads * chance.pick(1, 4, 8)
    yield Case(batch, heads, keys, depth, key_heads=key_heads).workload(device, chance.float_dtype())

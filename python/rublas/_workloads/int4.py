"""Products with weights of four bits."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import rublas
import ruda
from ruda._bench import Contest, Workload, draw, relative_error, tolerance, torch_for, wide

GROUP_SIZE = 128


def torch_int4(torch: Any, x: Any, n: int, k: int) -> Callable[[], object]:
    """On random codes, since its time does not depend on them."""
    scales = torch.rand(k // GROUP_SIZE, n, 2, dtype=x.dtype, device=x.device)
    if x.is_cuda:
        codes = torch._convert_weight_to_int4pack(torch.randint(256, (n, k // 2), device=x.device).byte(), 8)
        return partial(torch._weight_int4pack_mm, x, codes, GROUP_SIZE, scales)
    codes = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (n, k)).int(), 1)
    return partial(torch._weight_int4pack_mm_for_cpu, x, codes, GROUP_SIZE, scales)


def contest(device: ruda.Device, dtype: str, rows: int, n: int, k: int, peer: str) -> Contest:
    weight = rublas.quantize_int4(draw((n, k), dtype, device, 1), GROUP_SIZE)
    x: Any = draw((rows, k), dtype, device)
    dense = weight.dequantize()
    error = relative_error(rublas.int4_matmul(x, weight)[-4:, ::97], wide(x[-4:]) @ wide(dense[::97]).T)
    peers: dict[str, Callable[[], object]] = {}
    if torch := torch_for(device):
        x = torch.from_dlpack(x)
        if peer == "int4":
            peers["torch int4"] = torch_int4(torch, x, n, k)
        elif peer == "dense":
            peers["torch dense"] = partial(torch.nn.functional.linear, x, torch.from_dlpack(dense))
    if peer == "own":
        peers["ruda dense"] = partial(rublas.linear, x, dense)
    return Contest(partial(rublas.int4_matmul, x, weight), peers, error, tolerance(dtype, k))


def workloads(device: ruda.Device) -> Iterator[Workload]:
    if device.type == "cuda":
        peers = {1: "int4", 16: "dense", 64: "dense", 512: "own", 4096: "own"}
        cases = [("bfloat16", rows, 28672, 8192, peer) for rows, peer in peers.items()]
        cases += [("bfloat16", 1, 4096, 4096, "int4"), ("bfloat16", 512, 4096, 4096, "own")]
    else:
        # For float32 rows, torch's int4 kernel is far slower than its dense product.
        rivals = {"bfloat16": "int4", "float32": "dense"}
        cases = [
            (dtype, rows, 11008, 4096, "own" if rows == 512 else peer)
            for dtype, peer in rivals.items()
            for rows in (1, 8, 512)
        ]
    for case in cases:
        dtype, rows, n, k, _ = case
        yield Workload(f"int4 {rows}x{n}x{k} {dtype}", device, 2 * rows * n * k, partial(contest, device, *case))

"""What `ruda bench rufft` times."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import ruda
import rufft
from ruda._bench import Chance, Contest, Workload, draw, optional_module, relative_error, tolerance, torch_for, wide


def transform(device: ruda.Device, name: str, shape: Sequence[int], dtype: str) -> Contest:
    x = draw(shape, dtype, device)
    x = x if name.startswith("r") else rufft.rfft(x) if name == "irfft" else x + 1j * draw(shape, dtype, device, 1)
    peers: dict[str, Callable[[], object]] = {}
    if device.type == "cpu":
        peers["numpy"] = partial(getattr(np.fft, name), x.numpy())
        if scipy := optional_module("scipy.fft"):
            peers["scipy"] = partial(getattr(scipy, name), x.numpy(), workers=ruda.get_num_threads())
    if device.type == "cuda" and (cupy := optional_module("cupy")):
        peers["cupy"] = partial(getattr(cupy.fft, name), cupy.from_dlpack(x.copy()))
    if torch := torch_for(device):
        peers["torch"] = partial(getattr(torch.fft, name), torch.from_dlpack(x))
    ours, stages = partial(getattr(rufft, name), x), max(math.prod(shape[1:]).bit_length(), 4)
    error = relative_error(ours()[-1], getattr(np.fft, name)(wide(x[-1])))
    return Contest(ours, peers, error, tolerance(dtype, stages))


def workload(device: ruda.Device, name: str, shape: Sequence[int], dtype: str, headline: bool = False) -> Workload:
    flops = (2.5 if "r" in name else 5) * math.prod(shape) * math.log2(math.prod(shape[1:]))
    title = f"{name} {'x'.join(map(str, shape))} {dtype}"
    return Workload(title, device, flops, partial(transform, device, name, shape, dtype), headline)


def workloads(device: ruda.Device) -> Iterator[Workload]:
    more = 16 if device.type == "cuda" else 1
    cases = [
        ("rfft", (4096 * more, 1024), "float32"),
        ("rfft", (4096 * more, 1000), "float32"),
        ("rfft", (more, 1 << 22), "float32"),
        ("irfft", (4096 * more, 1024), "float32"),
        ("rfft2", (4 * more, 1024, 1024), "float32"),
        ("rfft", (4096 * more, 1009), "float32"),
        ("fft", (more, 1_000_003), "float32"),
        ("fft", (32768 * more, 64), "float32"),
        ("fft", (512 * more, 4096), "float32"),
        ("fft", (32 * more, 65536), "float32"),
        ("rfft", (1024 * more, 2310), "float64"),
    ]
    for case in cases:
        yield workload(device, *case, case == cases[0])


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    for name, axes in [("fft", 1), (chance.pick("rfft", "irfft"), 1), (chance.pick("fft2", "rfft2"), 2)]:
        elements = chance.elements() // 2
        lengths = [chance.length(8, elements ** (1 / axes)) for _ in range(axes)]
        shape = (max(1, elements // math.prod(lengths)), *lengths)
        yield workload(device, name, shape, chance.pick("float32", "float32", "float64"))

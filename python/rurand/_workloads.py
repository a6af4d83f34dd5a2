"""What `ruda bench rurand` times."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ruda
import rurand
from ruda._bench import Chance, Contest, Workload, optional_module, torch_for, wide

# Each one's arguments, mean and standard deviation.
LAWS: dict[str, tuple[tuple[float, ...], float, float]] = {
    "uniform": ((), 0.5, 12**-0.5),
    "normal": ((), 0, 1),
    "bernoulli": ((0.25,), 0.25, 3**0.5 / 4),
    "integers": ((1000,), 499.5, 288.675),
}
DRAWS = [(name, dtype) for dtype in ("float32", "float64") for name in ("uniform", "normal")]
DRAWS += [("bernoulli", "bool"), ("integers", "int64")]
SAMPLE = 1 << 16


def of_numpy(generator: Any, name: str, size: int, dtype: str) -> Any:
    if name == "integers":
        return generator.integers(1000, size=size, dtype=dtype)
    if name == "bernoulli":
        return generator.random(size, "float32") < 0.25
    return (generator.random if name == "uniform" else generator.standard_normal)(size, dtype)


def of_torch(torch: Any, name: str, size: int, dtype: str, device: ruda.Device) -> Any:
    out = torch.empty(size, dtype=getattr(torch, dtype), device=str(device))
    return getattr(out, "random_" if name == "integers" else f"{name}_")(*LAWS[name][0])


def drawing(device: ruda.Device, name: str, size: int, dtype: str) -> Contest:
    arguments, mean, deviation = LAWS[name]
    ours = partial(getattr(rurand.Generator(0, device), name), *arguments, size=size, dtype=dtype)
    peers: dict[str, Callable[[], object]] = {}
    if package := optional_module("numpy" if device.type == "cpu" else "cupy"):
        peers[package.__name__] = partial(of_numpy, package.random.default_rng(0), name, size, dtype)
    if torch := torch_for(device):
        peers["torch"] = partial(of_torch, torch, name, size, dtype, device)
    last = wide(ours()[-SAMPLE:])
    return Contest(ours, peers, np.hypot(last.mean() - mean, last.std() - deviation) / deviation, 5 * last.size**-0.5)


def workload(device: ruda.Device, name: str, dtype: str, size: int) -> Workload:
    work, contest = np.dtype(dtype).itemsize * size, partial(drawing, device, name, size, dtype)
    return Workload(f"{name} {size} {dtype}", device, work, contest, dtype == "float32", "B")


def workloads(device: ruda.Device) -> Iterator[Workload]:
    for name, dtype in DRAWS:
        yield workload(device, name, dtype, 1 << (28 if device.type == "cuda" else 24))


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    yield workload(device, *chance.pick(*DRAWS), chance.elements())

"""The general product."""

import math
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rublas
import ruda
from ruda._bench import Chance, Contest, Workload, relative_error, tolerance, torch_for, wide

# NumPy, and torch on some processors, multiply these in a plain loop. Such a peer would take minutes.
SOMETIMES_UNTUNED = {"float16", "bfloat16", "int8"}
SLOWEST_FLOPS = 5e9


@dataclass(frozen=True)
class Product:
    m: int
    n: int
    k: int
    dtype: str
    # Whether each operand is stored as it is ("N") or transposed ("T").
    layout: str = "NN"
    batch: int = 1
    # With a bias and GELU.
    fused: bool = False

    def workload(self, device: ruda.Device, headline: bool = False) -> Workload:
        batch = f"{self.batch} of " if self.batch > 1 else ""
        call, layout = ("linear+gelu", "") if self.fused else ("matmul", f" {self.layout}")
        name = f"{call} {batch}{self.m}x{self.n}x{self.k} {self.dtype}{layout}"
        flops = (8 if "complex" in self.dtype else 2) * self.batch * self.m * self.n * self.k
        return Workload(name, device, flops, lambda: self.contest(device), headline)

    def operands(self, device: ruda.Device) -> list[ruda.Tensor]:
        random = np.random.default_rng(0)

        def draw(*shape: int) -> ruda.Tensor:
            values: NDArray[Any]
            if self.dtype == "int8":
                values = random.integers(-128, 128, shape, np.int8)
            else:
                values = random.standard_normal(
                    shape, np.float64 if self.dtype in ("float64", "complex128") else np.float32
                )
            if "complex" in self.dtype:
                values = values + 1j * random.permutation(values)
            return ruda.asarray(values, device=device).astype(self.dtype, copy=False)

        def matrix(rows: int, columns: int, layout: str) -> ruda.Tensor:
            batch = [self.batch] if self.batch > 1 else []
            return draw(*batch, rows, columns) if layout == "N" else draw(*batch, columns, rows).mT

        return [matrix(self.m, self.k, self.layout[0]), matrix(self.k, self.n, self.layout[1]), draw(self.n)]

    def ours(self, a: Any, b: Any, bias: Any) -> Callable[[], Any]:
        if self.fused:
            weight = b.T
            return lambda: rublas.linear(a, weight, bias, activation="gelu")
        if self.dtype == "int8":
            return lambda: rublas.matmul(a, b, out_dtype=ruda.int32)
        return lambda: rublas.matmul(a, b)

    def torch_peer(self, torch: Any, a: Any, b: Any, bias: Any) -> Callable[[], Any]:
        if self.fused:
            functional, weight = torch.nn.functional, b.T
            return lambda: functional.gelu(functional.linear(a, weight, bias))
        multiply = torch._int_mm if self.dtype == "int8" else torch.matmul
        return lambda: multiply(a, b)

    def torch_is_tuned(self, torch: Any, device: ruda.Device) -> bool:
        if device.type != "cpu" or self.dtype not in SOMETIMES_UNTUNED:
            return True
        call = self.torch_peer(
            torch, *map(torch.from_dlpack, replace(self, m=256, n=256, k=256, batch=1).operands(device))
        )
        return 2 * 256**3 / min(timeit.repeat(call, number=1, repeat=5)) > SLOWEST_FLOPS

    def contest(self, device: ruda.Device) -> Contest:
        tensors = self.operands(device)
        ours, peers = self.ours(*tensors), {}
        if torch := torch_for(device):
            theirs = [torch.from_dlpack(tensor) for tensor in tensors]
            ours = self.ours(*theirs)
            if self.torch_is_tuned(torch, device):
                peers["torch"] = self.torch_peer(torch, *theirs)
        if device.type == "cpu" and self.dtype not in SOMETIMES_UNTUNED and not self.fused:
            a, b = (tensor.numpy() for tensor in tensors[:2])
            ours, peers["numpy"] = self.ours(a, b, None), lambda: np.matmul(a, b)
        return Contest(ours, peers, self.error(ruda.asarray(ours()), *tensors), tolerance(self.dtype, self.k))

    def error(self, result: ruda.Tensor, a: ruda.Tensor, b: ruda.Tensor, bias: ruda.Tensor) -> float:
        """The relative error of some rows from end to end, against NumPy in float64."""
        rows = slice(None, None, self.m // 16 + 1)
        exact = wide(a[..., rows, :]) @ wide(b)
        if self.fused:
            exact += wide(bias)
            exact *= 0.5 * np.vectorize(math.erfc)(-exact / math.sqrt(2))
        return relative_error(result[..., rows, :], exact)


def cube(size: int, dtype: str, layout: str = "NN") -> Product:
    return Product(size, size, size, dtype, layout)


def workloads(device: ruda.Device) -> Iterator[Workload]:
    if device.type != "cuda":
        size, usual = 2048, "float32" if device.type == "cpu" else "float16"
        headline = [cube(2048, usual), cube(1024, "float64"), cube(256, usual), Product(8, 4096, 4096, usual)]
        others = [cube(4, usual), Product(4096, 1, 4096, usual)]
    else:
        size, usual = 4096, "bfloat16"
        headline = [cube(8192, usual), cube(4096, usual), cube(1024, usual), Product(16, 8192, 8192, usual)]
        headline += [cube(4096, "float32"), cube(4096, "float64")]
        others = [Product(8192, 1, 8192, "float32")]
    others += [cube(size, dtype) for dtype in ("float16", "bfloat16", "float64", "complex64", "complex128", "int8")]
    others += [cube(size, usual, layout) for layout in ("NT", "TN", "TT")]
    others += [cube(size, "int8", "NT"), cube(size - 1, usual), replace(headline[3], layout="NT")]
    others += [Product(64, 64, 64, usual, batch=512), Product(64, 64, 65536, usual, "TN")]
    others += [Product(size // 2, 3072, 768, usual, "NT", fused=True)]
    for product in dict.fromkeys(headline + others):
        yield product.workload(device, product in headline)


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    def product(dtype: str, longest: int, batch: int = 1) -> Product:
        while True:
            m, n, k = (chance.length(least, longest) for least in (1, 1, 2))
            if chance.is_worth_timing(2 * batch * m * n * k):
                return Product(m, n, k, dtype, chance.pick("NN", "NN", "NT", "NT", "TN", "TT"), batch)

    longest = 16384 if chance.is_gpu else 8192
    yield product("bfloat16" if chance.is_gpu else "float32", longest).workload(device)
    yield product(chance.pick("float64", "complex64", "float32" if chance.is_gpu else "float64"), longest).workload(
        device
    )
    yield product(chance.float_dtype(), 512, chance.length(2, 4096)).workload(device)
    yield replace(product(chance.float_dtype(), longest), layout="NT", fused=True).workload(device)

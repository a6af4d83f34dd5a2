"""A typical call of every operation, for `ruda selftest` and for `ruda precompile` on Ascend."""

import importlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import rublas
import ruda
import rufft
import ruprim
import rurand
import rutensor
from ruda import _layer_samples, _sparse_samples

Call = Callable[..., Any]

OF_POSITIVES = ("acosh", "log", "log10", "log1p", "log2", "pow", "rsqrt", "sqrt")


def _rows(x: ruda.Tensor) -> list[int]:
    return [0, len(x) // 3, len(x)]


def _places(x: ruda.Tensor) -> Any:
    return np.zeros(x.shape, np.int64).tolist()


def _threes(x: ruda.Tensor) -> ruda.Tensor:
    return x.reshape(-1)[: x.size // 3 * 3].reshape(-1, 3)


def _squares(*matrices: ruda.Tensor) -> list[ruda.Tensor]:
    """Small, since a random triangle's inverse grows fast."""
    return [x[: min(4, *x.shape), : min(4, *x.shape)] for x in matrices]


def _put(x: ruda.Tensor, y: ruda.Tensor) -> ruda.Tensor:
    ruprim.put_along_axis(x, _places(x), y, 0)
    return x


# The operations whose operands are more than a list of like arrays.
CALLS: dict[str, Call] = {
    "rublas.matmul": lambda x, y: rublas.matmul(x, y.T),
    "rublas.gemm": lambda x, y: rublas.gemm(x, y, x @ y.T, alpha=2, beta=3, trans_b="T"),
    "rublas.linear": lambda x, y: rublas.linear(x, y),
    "rublas.dot": lambda x, y: rublas.dot(x.reshape(-1), y.reshape(-1)),
    "rublas.axpy": lambda x, y: rublas.axpy(2, x, y),
    "rublas.scal": lambda x: rublas.scal(2, x),
    "rublas.rot": lambda x, y: rublas.rot(x, y, 0.5, 0.25),
    "rublas.cross": lambda x, y: rublas.cross(_threes(x), _threes(y)),
    "rublas.gemv": lambda x, y: rublas.gemv(x, y[0]),
    "rublas.ger": lambda x, y: rublas.ger(x[0], y[0]),
    "rublas.symm": lambda x, y: rublas.symm(*_squares(x, y)),
    "rublas.trmm": lambda x, y: rublas.trmm(*_squares(x, y)),
    "rublas.trsm": lambda x, y: rublas.trsm(*_squares(x, y)),
    "rublas.trsv": lambda x, y: rublas.trsv(*_squares(x, y)),
    "rublas.grouped_matmul": lambda x, y: rublas.grouped_matmul(
        x, ruda.asarray([y.numpy().T] * 2, device=y.device), _rows(x)
    ),
    "rublas.quantize_int4": lambda x: rublas.quantize_int4(x).to("cpu").dequantize().to(x.device),
    "rublas.int4_matmul": lambda x, y: rublas.int4_matmul(x, rublas.quantize_int4(y.to("cpu")).to(x.device)),
    "ruprim.bincount": lambda x: ruprim.bincount(x.reshape(-1)),
    "ruprim.clip": lambda x, y, z: ruprim.clip(x, y, z),
    "ruprim.compress": lambda x: ruprim.compress([True], x, 0),
    "ruprim.concatenate": lambda x, y: ruprim.concatenate([x, y], -1),
    "ruprim.pad": lambda x: ruprim.pad(x, 1, constant_values=1),
    "ruprim.put_along_axis": _put,
    "ruprim.repeat": lambda x: ruprim.repeat(x, 2, -1),
    "ruprim.roll": lambda x: ruprim.roll(x, 1, -1),
    "ruprim.scatter_add": lambda x, y: ruprim.scatter_add(x, [0] * len(y), y),
    "ruprim.searchsorted": lambda x: ruprim.searchsorted(x.reshape(-1)[:1], x),
    "ruprim.segment_reduce": lambda x: ruprim.segment_reduce(x, _rows(x)),
    "ruprim.segment_scan": lambda x: ruprim.segment_scan(x, _rows(x)),
    "ruprim.stack": lambda x, y: ruprim.stack([x, y]),
    "ruprim.take": lambda x: ruprim.take(x, [0, -1]),
    "ruprim.take_along_axis": lambda x: ruprim.take_along_axis(x, _places(x), 0),
    "ruprim.tile": lambda x: ruprim.tile(x, 2),
    "ruprim.topk": lambda x: ruprim.topk(x, 1),
    "ruprim.where": lambda x, y, z: ruprim.where(x, y, z),
    "rutensor.einsum": lambda x, y: rutensor.einsum("ik,jk", x, y),
    "rutensor.contract": lambda x, y: rutensor.contract(x, "ik", y, "jk", "ij"),
    "rutensor.tensordot": lambda x, y: rutensor.tensordot(x, y, (1, 1)),
    "rutensor.permute": lambda x: rutensor.permute(x, (1, 0)),
    "rutensor.elementwise": lambda x, y: rutensor.elementwise(x, "ij", y, "ij", "ij"),
    "rutensor.reduce": lambda x: rutensor.reduce(x, "ij", "i"),
}

# What no call above reaches on a dense array: other layouts, axes and options.
VARIANTS: dict[str, Call] = {
    "a transposed copy": lambda x: x.T.copy(),
    "a strided copy": lambda x: x[..., 1::2].copy(),
    "a strided assignment": lambda x, y: x.__setitem__(np.s_[..., 1:], y[..., :-1]) or x,
    "a broadcast": lambda x, y: x * y[:1],
    "a cast to float16": lambda x: x.astype("float16"),
    "a cast to float32": lambda x: x.astype("float32"),
    "a broadcast along rows": lambda x, y: (x - y[..., :1].copy(), x / y[..., :1].copy()),
    "arithmetic with a number": lambda x: (x + 2, x - 2, 2 - x, x * 2, x / 2, 2 / x),
    "limits that are numbers": lambda x: (ruprim.maximum(x, 0), ruprim.minimum(x, 0), ruprim.clip(x, 0, 1)),
    **{
        f"{name} along axis {axis}": partial(lambda x, name, axis: getattr(ruprim, name)(x, axis), name=name, axis=axis)
        for name in ("sum", "mean", "var", "std", "min", "max")
        for axis in (0, -1)
    },
    "matmul of untransposed operands": lambda x, y: rublas.matmul(x, y.T.copy()),
    "matmul with a factor": lambda x, y: rublas.gemm(x, y, alpha=2, trans_b="T"),
    "linear with a bias": lambda x, y: rublas.linear(x, y, y[:, 0].copy()),
    "matmul of a transposed a": lambda x, y: rublas.matmul(x.T, y),
    **{
        f"linear with {name}": partial(lambda x, y, name: rublas.linear(x, y, 1, activation=name), name=name)
        for name in ("relu", "gelu", "silu")
    },
}
HALF_VARIANTS: dict[str, Call] = {
    "comparisons with a number": lambda x: (x < 2, x <= 2, x > 2, x >= 2, x == 2, x != 2),
    "a choice of a number": lambda x, y: (ruprim.where(x < y, x, 0), ruprim.where(x < y, 0, x)),
}


@dataclass(frozen=True)
class Sample:
    name: str
    dtype: str
    call: Call

    def operands(self, shape: Sequence[int]) -> list[ruda.Tensor]:
        """On the CPU. No function overflows on them, or divides by zero."""
        parameters = inspect.signature(self.call).parameters.values()
        count = sum(one.default is one.empty and one.kind != one.KEYWORD_ONLY for one in parameters)
        generator, is_whole = np.random.default_rng(0), "int" in self.dtype or self.dtype == "bool"
        values: Any = generator.uniform(1, 4, (count, math.prod(shape)))
        if self.dtype == "bool":
            values = values > 2.5
        elif not is_whole and self.name.endswith("prod"):
            values = np.where(values > 3.99, 2, generator.choice([-1.0, 1.0], values.shape))
        elif not is_whole and self.name.rpartition(".")[2] not in OF_POSITIVES:
            values = (values - 0.9) * generator.choice([-1, 1], values.shape)
        return [ruda.asarray(row.reshape(shape)).astype(self.dtype) for row in values]

    def run(self, operands: Sequence[ruda.Tensor], device: ruda.Device | str) -> list[ruda.Tensor]:
        result = self.call(*(operand.copy().to(device) for operand in operands))
        return list(result) if isinstance(result, tuple) else [result]


def _draw(name: str, x: ruda.Tensor) -> Any:
    draw = getattr(rurand.Generator(0, x.device), name)
    if name == "permutation":
        return draw(2, out=x[0, :2] if x.ndim > 1 else x[:2])
    arguments: dict[str, list[Any]] = {"bernoulli": [0.5], "integers": [2], "categorical": [[1, 2]]}
    return draw(*arguments.get(name, []), out=x)


def of_operation(name: str, dtype: str) -> Sample:
    library, _, function = name.partition(".")
    if library == "rufft":
        return Sample(name, dtype, lambda x: getattr(rufft, function)(x, norm="ortho"))
    if library == "rurand":
        return Sample(name, dtype, partial(_draw, function))
    if samples := {"rudnn": _layer_samples, "rusparse": _sparse_samples}.get(library):
        return Sample(name, dtype, samples.call_of(function))
    return Sample(name, dtype, CALLS.get(name) or getattr(importlib.import_module(library), function))


def native_samples(backend: str, dtypes: Sequence[str], rank: int) -> Iterator[Sample]:
    """For operands of this rank. Products need matrices."""
    for dtype in dtypes:
        names = [name for name, by_dtype in ruda.support().items() if by_dtype[dtype][backend] == "native"]
        samples = [of_operation(name, dtype) for name in names]
        if dtype in ("float16", "float32"):
            samples += [Sample(name, dtype, call) for name, call in VARIANTS.items()]
        if dtype == "float16":
            samples += [Sample(name, dtype, call) for name, call in HALF_VARIANTS.items()]
        is_product = ("rublas", "rudnn", "rufft", "rutensor", "matmul", "linear")
        yield from (sample for sample in samples if rank == 2 or not sample.name.startswith(is_product))

"""What `ruda bench ruprim` times."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import ruda
import ruprim
from ruda._bench import Chance, Contest, Workload, draw, optional_module, relative_error, tolerance, torch_for

# The results that are compared with a peer's.
CHECKED = 1 << 16


@dataclass(frozen=True)
class Primitive:
    name: str
    shapes: list[tuple[int, ...]]
    # The bytes that must move for each element of the first operand, in float32.
    traffic: float
    # The call, given a module with NumPy's functions, and given torch.
    call: Callable[..., Any]
    torch_call: Callable[..., Any]
    # Ruda's, if it differs from NumPy's.
    own_call: Callable[..., Any] | None = None
    # Whether int64 indices into the first operand follow the operands, as many as it has rows.
    indexed: bool = False
    dtype: str = "float32"
    # The first operand's axes as they are stored, if that is not in order.
    order: tuple[int, ...] = ()

    def workload(self, device: ruda.Device, headline: bool = False) -> Workload:
        stored = f" stored {''.join(map(str, self.order))}" * bool(self.order)
        name = f"{self.name} {'x'.join(map(str, self.shapes[0]))}{stored} {self.dtype}"
        work = self.traffic * math.prod(self.shapes[0]) * ruda.DType(self.dtype).itemsize / 4
        return Workload(name, device, work, lambda: self.contest(device), headline, "B")

    def operands(self, device: ruda.Device) -> list[ruda.Tensor]:
        random = np.random.default_rng(0)
        rows = self.shapes[0][0]
        indices = [ruda.asarray(random.integers(0, rows, rows), device=device)] if self.indexed else []
        others = [draw(shape, self.dtype, device, seed) for seed, shape in enumerate(self.shapes[1:], 1)]
        return [draw(self.shapes[0], self.dtype, device, 0, self.order), *others, *indices]

    def contest(self, device: ruda.Device) -> Contest:
        tensors = self.operands(device)
        arrays: list[Any] = tensors
        peers: dict[str, Callable[[], object]] = {}
        numpy = np if device.type == "cpu" else optional_module("cupy") if device.type == "cuda" else None
        if numpy:
            arrays = [numpy.from_dlpack(tensor) for tensor in tensors]
            peers[numpy.__name__] = partial(self.call, numpy, *arrays)
        if torch := torch_for(device):
            theirs = [torch.from_dlpack(tensor) for tensor in tensors]
            peers["torch"] = partial(self.torch_call, torch, *theirs)
            arrays = arrays if device.type == "cpu" else theirs
        ours = partial(self.own_call or self.call, ruprim, *arrays)
        # A sum of normal values cancels, so its error is large beside the result.
        return Contest(ours, peers, self.error(ruda.asarray(ours()), tensors, numpy), 1e-4 + tolerance(self.dtype, 1))

    def error(self, result: ruda.Tensor, tensors: list[ruda.Tensor], numpy: Any) -> float:
        """The relative error of some results, against NumPy or CuPy in float64."""
        wide = [tensor.astype("float64") if "float" in tensor.dtype.name else tensor for tensor in tensors]
        arrays = [numpy.from_dlpack(tensor) if numpy else tensor.numpy() for tensor in wide]
        step = result.size // CHECKED | 1
        exact, ours = (ruda.asarray(x).reshape(-1)[::step].numpy() for x in (self.call(numpy or np, *arrays), result))
        return relative_error(ours, exact)


def alike(name: str, shapes: list[tuple[int, ...]], traffic: float, call: Callable[..., Any]) -> Primitive:
    """A call that is spelled the same in every package."""
    return Primitive(name, shapes, traffic, call, call)


def sorting(name: str, shape: tuple[int, ...]) -> Primitive:
    return Primitive(name, [shape], 8, lambda xp, x: xp.sort(x), lambda torch, x: torch.sort(x))


def top(shape: tuple[int, ...], k: int) -> Primitive:
    def partitioned(xp: Any, x: Any) -> Any:
        # CuPy partitions one row at a time, so its sort is quicker.
        return xp.sort(np.partition(x, -k)[..., -k:] if xp is np else x)[..., : -k - 1 : -1]

    return Primitive(
        f"top {k} of rows",
        [shape],
        4,
        partitioned,
        lambda torch, x: torch.topk(x, k),
        lambda _, x: ruprim.topk(x, k).values,
    )


def gather(name: str, shape: tuple[int, ...], traffic: float) -> Primitive:
    return Primitive(
        name,
        [shape],
        traffic,
        lambda xp, x, at: xp.take(x, at, 0),
        lambda torch, x, at: torch.index_select(x, 0, at),
        indexed=True,
    )


def workloads(device: ruda.Device) -> Iterator[Workload]:
    size = 1 << (28 if device.type == "cuda" else 24)
    side = math.isqrt(size)
    line, square = (size,), (side, side)
    headline = [
        alike("add", [line, line], 12, lambda xp, a, b: xp.add(a, b)),
        alike("exp", [line], 8, lambda xp, x: xp.exp(x)),
        alike("sum", [line], 4, lambda xp, x: xp.sum(x)),
        alike("cumsum", [line], 8, lambda xp, x: xp.cumsum(x, 0)),
        sorting("sort", (size // 4,)),
        alike("add", [(16,), (16,)], 12, lambda xp, a, b: xp.add(a, b)),
    ]
    others = [
        alike("add a row to", [square, (side,)], 8, lambda xp, a, b: xp.add(a, b)),
        alike("add a transposed", [square, square], 12, lambda xp, a, b: xp.add(a, b.T)),
        alike("sum along the first axis", [square], 4, lambda xp, x: xp.sum(x, 0)),
        alike("sum along the last axis", [square], 4, lambda xp, x: xp.sum(x, 1)),
        alike("argmax along the last axis", [square], 4, lambda xp, x: xp.argmax(x, 1)),
        alike("cumsum along the first axis", [square], 8, lambda xp, x: xp.cumsum(x, 0)),
        top((size // 4096, 1024), 10),
        gather("gather elements", (size // 4,), 16),
        gather("gather rows", (size // 256, 256), 8),
        sorting("sort rows", (size // 128, 32)),
        Primitive(
            "argsort",
            [(size // 4,)],
            12,
            lambda xp, x: xp.argsort(x, kind="stable"),
            lambda torch, x: torch.argsort(x, stable=True),
        ),
    ]
    for primitive in headline + others:
        yield primitive.workload(device, primitive in headline)


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    floats = ("float32", "float32", "float64", "float16")
    numbers = (*floats, "int32", "int64")

    def shape(share: int = 1) -> tuple[int, ...]:
        return chance.shape(chance.elements() // share, chance.pick(1, 2, 2, 3, 4))

    def varied(primitive: Primitive, dtypes: tuple[str, ...]) -> Workload:
        order = chance.order(len(primitive.shapes[0]))
        order = chance.pick((), () if order == tuple(sorted(order)) else order)
        return replace(primitive, dtype=chance.pick(*dtypes), order=order).workload(device)

    def along(name: str, traffic: float, share: int = 1) -> Primitive:
        lengths = shape(share)
        axis = chance.pick(*range(len(lengths)))
        return alike(f"{name} along {axis} of", [lengths], traffic, lambda xp, x: getattr(xp, name)(x, axis))

    def function(name: str, shapes: list[tuple[int, ...]]) -> Primitive:
        title = " ".join([name, *(f"{'x'.join(map(str, other))} and" for other in shapes[1:])])
        return alike(title, shapes, 8, lambda xp, *operands: getattr(xp, name)(*operands))

    lengths = shape()
    repeated = tuple(chance.pick(length, length, 1) for length in lengths)
    yield varied(function(chance.pick("add", "multiply", "maximum", "less"), [lengths, repeated]), numbers)
    yield varied(function(chance.pick("exp", "tanh", "sin", "abs", "floor"), [shape()]), floats)
    yield varied(along("sum", 4), numbers)
    yield varied(along(chance.pick("max", "argmax"), 4), numbers)
    yield varied(along(chance.pick("mean", "var"), 4), floats)
    yield varied(along("cumsum", 8), numbers)
    yield varied(sorting("sort", shape(4)), numbers)
    lengths = shape(2)
    yield varied(top(lengths, chance.length(1, min(lengths[-1], 256))), floats)
    yield varied(gather("gather", shape(), 8), numbers)
    lengths = shape()
    axis = chance.pick(*range(len(lengths)))
    joining = alike(f"concatenate along {axis}", [lengths] * 2, 16, lambda xp, *parts: xp.concatenate(parts, axis))
    yield varied(joining, numbers)

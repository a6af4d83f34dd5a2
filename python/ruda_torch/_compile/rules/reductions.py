"""Reductions, scans and softmaxes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ruda_torch._compile.rules.table import Rules
from ruda_torch._compile.values import Builder, Value, require

RULES = rule = Rules()
Axes = int | Sequence[int] | None


def axes_of(x: Value, dim: Axes) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [x.axis(axis) for axis in given if x.rank]


def reduce(name: str, b: Builder, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    axes = axes_of(x, dim)
    require(name not in ("any", "all") or dim != [])
    result = (x.to(b.dtype) if name in ("sum", "prod", "mean") else x).reduce(name, axes).to(b.dtype)
    return result if keepdim else result.without(axes)


RULES |= {name: functools.partial(reduce, name) for name in ["sum", "prod", "mean", "any", "all", "argmax", "argmin"]}
for extreme in ["max", "min"]:
    rule(f"a{extreme} {extreme}.default")(functools.partial(reduce, extreme))


@rule("max.dim")
def greatest(b: Builder, x: Value, dim: int, keepdim: bool = False, name: str = "max") -> list[Value]:
    results = [x.reduce(own, axes_of(x, dim)) for own in (name, "arg" + name)]
    return results if keepdim else [result.without(axes_of(x, dim)) for result in results]


rule("min.dim")(functools.partial(greatest, name="min"))


@rule("var_mean.correction")
def variance_and_mean(
    b: Builder, x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    axes = axes_of(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    require(x.dtype.is_floating_point)
    variance = x.wide().reduce("var", axes)
    if freedom != count:
        variance *= count / freedom if freedom > 0 else math.inf
    return [own.to(x.dtype).without([] if keepdim else axes) for own in (variance, x.reduce("mean", axes))]


rule("var.correction")(lambda *arguments, **options: variance_and_mean(*arguments, **options)[0])


@rule("cumsum")
def cumsum(b: Builder, x: Value, dim: int, dtype: Any = None) -> Value:
    return x.to(b.dtype).op("Scan", {"accumulation": "sum", "axis": x.axis(dim), "exclusive": False, "reverse": False})


def softmax(log: bool, b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    return x.to(b.dtype).op("Softmax", {"axis": x.axis(dim), "log": log})


rule("_softmax")(functools.partial(softmax, False))
rule("_log_softmax")(functools.partial(softmax, True))


@rule("topk")
def topk(b: Builder, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    return b.add_all("TopK", {"k": k, "axis": x.axis(dim), "largest": largest}, x)

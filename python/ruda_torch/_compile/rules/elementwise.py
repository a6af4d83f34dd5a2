"""Functions of each element, casts, and new tensors. `b.dtype` is the result's."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ruda_torch._compile.rules.table import Rules
from ruda_torch._compile.values import Builder, Value, require

RULES = rule = Rules()
SAME = "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp expm1 floor hypot log log10 log1p log2"
SAME += " logaddexp maximum minimum reciprocal rsqrt sigmoid sin sinh sqrt tan tanh trunc"
SAME += " bitwise_and bitwise_or bitwise_xor"
FUNCTIONS = {name: name for name in SAME.split()} | {"mul": "multiply", "neg": "negative", "abs": "abs"}
FUNCTIONS |= {"bitwise_not": "bitwise_invert", "true_divide": "divide", "clamp_min": "maximum", "clamp_max": "minimum"}
TESTS = {name: name for name in ["isnan", "isinf", "logical_and", "logical_not", "logical_or", "logical_xor"]}
TESTS |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}


def are_real(*operands: Any) -> bool:
    return not any(x.dtype.is_complex if isinstance(x, Value) else isinstance(x, complex) for x in operands)


def function(name: str, b: Builder, *operands: Any) -> Value:
    require(are_real(*operands) or name in ("multiply", "negative", "divide"))
    return b.apply(name, b.dtype, *operands)


def test(name: str, b: Builder, *operands: Any) -> Value:
    like = [
        torch.empty([1] * bool(x.shape), dtype=x.dtype, device="meta") if isinstance(x, Value) else x for x in operands
    ]
    return b.test(name, torch.result_type(like[0], like[-1]), *operands)


RULES |= {name: functools.partial(function, ours) for name, ours in FUNCTIONS.items()}
RULES |= {name: functools.partial(test, ours) for name, ours in TESTS.items()}
rule("round.default")(lambda b, x: x.map("rint") if x.dtype.is_floating_point else x)
rule("where.self")(lambda b, condition, x, y: b.where(condition, b.dtype, x, y))
rule("relu")(lambda b, x: x.op("Activate", "relu") if x.dtype.is_floating_point else x.map("maximum", 0))
rule("silu")(lambda b, x: x.op("Activate", "silu"))
rule("gelu")(lambda b, x, approximate="none": x.op("Activate", "gelu" if approximate == "none" else "gelu_tanh"))
rule("clone lift_fresh_copy")(lambda b, x, memory_format=None: x)
rule("copy.default")(lambda b, x, source, non_blocking=False: source.to(x.dtype).broadcast(x.shape))
rule("full.default")(lambda b, shape, value, **_: b.full(shape, value, b.dtype))
rule("full_like")(lambda b, x, value, **_: b.full(x.shape, value, b.dtype))
rule("scalar_tensor")(lambda b, value, **_: b.full((), value, b.dtype))
rule("_to_copy prims.convert_element_type")(lambda b, x, *_, **__: x.to(b.dtype))


def scaled(b: Builder, x: Any, alpha: complex) -> Any:
    return x if alpha == 1 else b.operand(x, b.dtype).wide() * alpha


def joined(name: str, b: Builder, x: Any, y: Any, alpha: complex = 1) -> Value:
    if alpha == 1:
        return b.apply(name, b.dtype, x, y)
    return b.operand(x, b.dtype).wide().map(name, scaled(b, y, alpha)).to(b.dtype)


rule("add.Tensor add.Scalar")(functools.partial(joined, "add"))
rule("sub.Tensor sub.Scalar")(functools.partial(joined, "subtract"))


@rule("div")
def divide(b: Builder, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    require(rounding_mode is None)
    return b.apply("divide", b.dtype, x, y)


@rule("pow")
def power(b: Builder, x: Any, y: Any) -> Value:
    require(b.dtype.is_floating_point)
    if y == 3:
        return (lambda own: own * own * own)(b.operand(x, b.dtype).wide()).to(b.dtype)
    roots = {0.5: "sqrt", -0.5: "rsqrt"}
    return b.apply(roots[y], b.dtype, x) if y in roots else b.apply("pow", b.dtype, x, y)


@rule("clamp")
def clamp(b: Builder, x: Value, min: Any = None, max: Any = None) -> Value:
    if min is None or max is None:
        require(min is not max)
        return b.apply("minimum", b.dtype, x, max) if min is None else b.apply("maximum", b.dtype, x, min)
    return b.apply("clip", b.dtype, x, min, max)


rule("hardtanh")(lambda b, x, min_val=-1, max_val=1: clamp(b, x, min_val, max_val))


@rule("arange")
def arange(b: Builder, *bounds: Any, **_: Any) -> Value:
    require(all(isinstance(bound, int) for bound in bounds))
    numbers = range(*bounds)
    return (b.add("Arange", len(numbers)) * numbers.step + numbers.start).to(b.dtype)


@rule("prims.broadcast_in_dim")
def broadcast(b: Builder, x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    lengths = dict(zip(axes, x.shape, strict=True))
    return x.reshape([lengths.get(axis, 1) for axis in range(len(shape))]).broadcast(shape)

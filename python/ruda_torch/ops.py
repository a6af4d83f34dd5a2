"""Ruda's fused operations as `torch.library` operators, on ordinary CPU and CUDA tensors. They need no `enable`.

They record gradients, and each stays one node under `torch.compile`.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

import rublas
import rudnn
import ruprim

__all__ = ["attention", "from_te", "grouped_matmul", "int4_matmul", "moe", "moe_route"]


def _define(name: str, schema: str, function: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    def call(*arguments: Any) -> Any:
        results = function(*(x.detach() if isinstance(x, Tensor) else x for x in arguments))
        return results.contiguous() if isinstance(results, Tensor) else tuple(x.contiguous() for x in results)

    op = custom_op(f"ruda::{name}", call, mutates_args=(), schema=schema)
    op.register_fake(fake)
    return op


def _differentiate(op: Any, backward: Callable[..., Sequence[Tensor | None]]) -> None:
    """`backward` takes the results' gradients, the arguments and the results. It gives the arguments' own."""

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        everything = [*inputs, *(output if isinstance(output, tuple) else ())]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in everything))
        ctx.others, ctx.count = [None if isinstance(x, Tensor) else x for x in everything], len(inputs)

    def pull_back(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        return (*backward(gradients, *saved), *[None] * ctx.count)[: ctx.count]

    op.register_autograd(pull_back, setup_context=save)


def _like(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in tensors)


_ATTENTION = "Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, float? scale, bool enable_gqa"


def _attention_fake(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Any:
    rows = (
        *(q.shape[:-2] if enable_gqa else torch.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])),
        q.shape[-2],
    )
    return q.new_empty((*rows, v.shape[-1])), q.new_empty(rows, dtype=torch.promote_types(q.dtype, torch.float32))


_attention = _define(
    "attention",
    f"({_ATTENTION}) -> (Tensor, Tensor)",
    lambda q, k, v, mask, is_causal, scale, gqa: rudnn.attention(
        q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=gqa, return_lse=True
    ),
    _attention_fake,
)
_attention_backward = _define(
    "attention_backward",
    f"(Tensor gradient, {_ATTENTION}, Tensor output, Tensor lse, bool mask_grad) -> Tensor[]",
    lambda gradient, q, k, v, mask, is_causal, scale, gqa, output, lse, mask_grad: rudnn.attention_backward(
        gradient,
        q,
        k,
        v,
        mask,
        is_causal=is_causal,
        scale=scale,
        enable_gqa=gqa,
        output=output,
        lse=lse,
        mask_grad=mask_grad,
    ),
    lambda gradient, *rest: list(_like(*rest[: 3 + rest[-1]])),
)
_differentiate(
    _attention,
    lambda gradients, *saved: _attention_backward(
        gradients[0], *saved, saved[3] is not None and saved[3].requires_grad
    ),
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`rudnn.attention`, with the arguments of `scaled_dot_product_attention`."""
    return _attention(q, k, v, attn_mask, is_causal, scale, enable_gqa)[0]


_ROUTE = "Tensor logits, int top_k, bool renormalize, str scoring"
_route = _define(
    "moe_route",
    f"({_ROUTE}) -> (Tensor, Tensor)",
    lambda logits, k, renormalize, scoring: rudnn.moe_route(logits, k, renormalize=renormalize, scoring=scoring),
    lambda logits, k, *_: tuple(
        logits.new_empty((*logits.shape[:-1], k), dtype=dtype) for dtype in (logits.dtype, torch.int64)
    ),
)
_route_backward = _define(
    "moe_route_backward",
    f"(Tensor gradient, {_ROUTE}) -> Tensor",
    lambda gradient, logits, k, renormalize, scoring: rudnn.moe_route_backward(
        gradient, logits, k, renormalize=renormalize, scoring=scoring
    ),
    lambda gradient, logits, *_: _like(logits)[0],
)
_differentiate(_route, lambda gradients, *saved: [_route_backward(gradients[0], *saved[:4])])


def moe_route(
    logits: Tensor, top_k: int, *, renormalize: bool = True, scoring: str = "softmax"
) -> tuple[Tensor, Tensor]:
    """`rudnn.moe_route`: each token's weights, and its experts."""
    weights, ids = _route(logits, top_k, renormalize, scoring)
    return weights, ids


_MOE = "Tensor x, Tensor weights, Tensor ids, Tensor w_gate, Tensor w_up, Tensor w_down"
_moe = _define(
    "moe", f"({_MOE}) -> Tensor", rudnn.moe, lambda x, *rest: x.new_empty((*x.shape[:-1], rest[-1].shape[1]))
)
_moe_backward = _define(
    "moe_backward",
    f"(Tensor gradient, {_MOE}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    rudnn.moe_backward,
    lambda gradient, x, weights, ids, *matrices: _like(x, weights, *matrices),
)
_differentiate(_moe, lambda gradients, *saved: (*(found := _moe_backward(*gradients, *saved))[:2], None, *found[2:]))


def moe(x: Tensor, weights: Tensor, ids: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    """`rudnn.moe`: each token through its SwiGLU experts."""
    return _moe(x, weights, ids, w_gate, w_up, w_down)


def _group_gradients(a: Tensor, gradient: Tensor, offsets: Tensor) -> Tensor:
    """This waits for the device."""
    ends = offsets.tolist()
    out = a.new_empty((len(ends) - 1, a.shape[1], gradient.shape[1]))
    for group, (start, end) in enumerate(itertools.pairwise(ends)):
        rublas.gemm(a[start:end], gradient[start:end], trans_a="T", out=out[group])
    return out


_grouped = _define(
    "grouped_matmul",
    "(Tensor a, Tensor weights, Tensor offsets) -> Tensor",
    rublas.grouped_matmul,
    lambda a, weights, _: a.new_empty((a.shape[0], weights.shape[2])),
)
_grouped_backward = _define(
    "grouped_matmul_backward",
    "(Tensor a, Tensor gradient, Tensor offsets) -> Tensor",
    _group_gradients,
    lambda a, gradient, offsets: a.new_empty((offsets.shape[0] - 1, a.shape[1], gradient.shape[1])),
)
_differentiate(
    _grouped,
    lambda gradients, a, weights, offsets: (
        _grouped(*gradients, weights.mT, offsets),
        _grouped_backward(a, *gradients, offsets),
    ),
)


def grouped_matmul(a: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """`rublas.grouped_matmul`: rows `offsets[i]` to `offsets[i + 1]` of `a`, times `weights[i]`."""
    return _grouped(a, weights, offsets)


class _Int4Handle:
    """An operator takes only tensors and numbers, so it finds a weight by this one's number. Pickles name it."""

    _numbers = itertools.count()

    def __init__(self, weight: rublas.Int4Weight) -> None:
        self.weight, self.number = weight, next(self._numbers)
        _handles[self.number] = self

    def __reduce__(self) -> tuple[type, tuple[rublas.Int4Weight]]:
        return _Int4Handle, (self.weight,)


_handles: weakref.WeakValueDictionary[int, _Int4Handle] = weakref.WeakValueDictionary()
_int4 = _define(
    "int4_matmul",
    "(Tensor x, Tensor? bias, int weight) -> Tensor",
    lambda x, bias, number: rublas.int4_matmul(x, _handles[number].weight, bias).to(x.dtype),
    lambda x, bias, number: x.new_empty((*x.shape[:-1], _handles[number].weight.shape[0])),
)
_int4_backward = _define(
    "int4_matmul_backward",
    "(Tensor gradient, int weight) -> (Tensor, Tensor)",
    lambda gradient, number: (
        rublas.matmul(gradient, _handles[number].weight.dequantize(gradient.dtype)),
        ruprim.sum(gradient, tuple(range(gradient.dim() - 1))),
    ),
    lambda gradient, number: (
        gradient.new_empty((*gradient.shape[:-1], _handles[number].weight.shape[1])),
        gradient.new_empty(gradient.shape[-1]),
    ),
)
_differentiate(_int4, lambda gradients, x, bias, number: _int4_backward(*gradients, number)[: 1 + (bias is not None)])


def int4_matmul(x: Tensor, weight: rublas.Int4Weight | _Int4Handle, bias: Tensor | None = None) -> Tensor:
    """`rublas.int4_matmul`, in the dtype of `x`. The weight is a constant, and gets no gradient."""
    if isinstance(weight, _Int4Handle):
        return _int4(x, bias, weight.number)
    result = _int4(x, bias, (handle := _Int4Handle(weight)).number)
    if result.grad_fn:
        result.grad_fn.metadata["weight"] = handle
    return result


_names = itertools.count()


def from_te(operator: Any, backward: Callable[..., Any] | None = None, **attributes: Any) -> Callable[..., Any]:
    """A `ruda.te` operator with these attributes, as a function of torch tensors.

    `backward(*gradients, *inputs)` gives the gradient of each input. It may be another function from here.
    """

    def fake(tensors: Sequence[Tensor]) -> list[Tensor]:
        specs = operator.infer(*((tuple(map(int, x.shape)), x.dtype) for x in tensors), **attributes)
        listed = [specs] if hasattr(specs, "shape") else specs
        return [tensors[0].new_empty(shape, dtype=getattr(torch, dtype.name)) for shape, dtype in listed]

    def run(tensors: Sequence[Tensor]) -> list[Tensor]:
        results = operator(*map(torch.detach, tensors), **attributes)
        return list(results) if isinstance(results, tuple) else [results]

    op = custom_op(
        f"ruda::te_{operator.name}_{next(_names)}", run, mutates_args=(), schema="(Tensor[] tensors) -> Tensor[]"
    )
    op.register_fake(fake)
    if backward:

        def pull_back(ctx: Any, gradients: Sequence[Tensor]) -> list[Tensor]:
            found = backward(*gradients, *ctx.saved_tensors)
            return [found] if isinstance(found, Tensor) else list(found)

        op.register_autograd(pull_back, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0]))

    def call(*tensors: Tensor) -> Any:
        results = op(list(tensors))
        return results[0] if len(results) == 1 else tuple(results)

    return call

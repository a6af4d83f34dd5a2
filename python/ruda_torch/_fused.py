"""The layers that torch would take apart before any kernel saw them. Each is taken above autograd, with its gradient.

What a layer does not take, and a gradient of a gradient, go through torch's own composition.
"""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

import rublas
import rudnn
import ruprim
from ruda._native.torch_device import Handler, empty_strided
from ruda_torch import _random
from ruda_torch._kernels.layers import per_axis
from ruda_torch._kernels.table import Tensor, require
from ruda_torch._routing import OPERATORS
from ruda_torch._routing import operator as aten_operator

PLAIN = (torch.Tensor, torch.nn.Parameter)
LAYERS: dict[str, Callable[..., "Layer"]] = {}


class Layer(NamedTuple):
    """The functions take the tensors as arguments, and hold none of their own."""

    tensors: Sequence[Tensor]
    forward: Callable[..., Tensor]
    # Takes the gradient, which gradients are wanted, the tensors, and what `train` has added.
    backward: Callable[..., Sequence[Tensor]]
    # Gives the result, and more for the backward pass.
    train: Callable[..., Sequence[Tensor]] | None = None
    can_repeat: bool = True


def _reraise(error: Exception, *_: object) -> NoReturn:
    raise torch.OutOfMemoryError(str(error)) if isinstance(error, MemoryError) else error


_as_kernel = Handler(operator.call, _reraise)


def layer(name: str) -> Callable[[Callable[..., Layer]], Callable[..., Layer]]:
    return lambda describe: LAYERS.setdefault(name, describe)


class Fused(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, found: Layer, composed: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        saved = _as_kernel(found.train, *tensors) if found.train else ()
        ctx.save_for_backward(*tensors, *saved)
        ctx.layer, ctx.composed = found._replace(tensors=()), composed
        return saved[0] if saved else _as_kernel(found.forward, *tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        wanted, saved = ctx.needs_input_grad[2:], ctx.saved_tensors
        if (
            not torch.is_grad_enabled()
            and type(gradient) is torch.Tensor
            and not torch._C._functorch.is_legacy_batchedtensor(gradient)
        ):
            return None, None, *_as_kernel(ctx.layer.backward, gradient.resolve_neg(), wanted, *saved)
        if not ctx.layer.can_repeat:
            raise RuntimeError("on the ruda device, attention with dropout has no second derivative")
        builds_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Views, so that a tensor which is given twice gets each of its gradients once.
            tensors = [x.view_as(x) if is_wanted else x for x, is_wanted in zip(saved, wanted, strict=False)]
            inputs = [x for x, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]
            found = iter(torch.autograd.grad(ctx.composed(*tensors), inputs, gradient, create_graph=builds_graph))
        return None, None, *(next(found) if is_wanted else None for is_wanted in wanted)


def _kernel(op: Any, describe: Callable[..., Layer]) -> Callable[..., Tensor]:
    composite = functools.partial(op._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)

    def recomposed(
        arguments: Sequence[Any], options: dict[str, Any], tensors: Sequence[Tensor]
    ) -> Callable[..., Tensor]:
        """Running statistics have been updated once already, so it gets copies of what it is not given."""
        numbers = [next((at for at, x in enumerate(tensors) if x is given is not None), None) for given in arguments]
        rest = [given if number is None else None for given, number in zip(arguments, numbers, strict=True)]
        order = [at for at, x in enumerate(tensors) if x is not None]

        def call(*again: Tensor) -> Tensor:
            slots = iter(order)
            fresh = (given.clone() if isinstance(given, torch.Tensor) else given for given in rest)
            return composite(
                *(
                    given if number is None else again[next(slots)]
                    for given, number in zip(fresh, numbers, strict=True)
                ),
                **options,
            )

        return call

    def kernel(*arguments: Any, **options: Any) -> Tensor:
        try:
            require(torch.autograd.forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active())
            require(not torch._C._len_torch_dispatch_stack() and arguments[0].is_floating_point())
            found, needs_gradient = describe(*arguments, **options), False
            for x in found.tensors:
                if x is not None:
                    require(type(x) in PLAIN and not x.is_neg())
                    needs_gradient |= x.requires_grad
            if needs_gradient and torch.is_grad_enabled():
                return Fused.apply(found, recomposed(arguments, options, found.tensors), *found.tensors)
            return _as_kernel(found.forward, *found.tensors)
        except (ValueError, TypeError, IndexError, NotImplementedError) as error:
            if "in earlier work" in str(error):
                raise
        return composite(*arguments, **options)

    return kernel


@layer("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Layer:
    require(
        x.dtype is weight.dtype
        and weight.dim() == 2
        and (bias is None or (bias.dtype is x.dtype and bias.shape == weight.shape[:1]))
    )

    def backward(gradient: Tensor, wanted: Sequence[bool], x: Tensor, weight: Tensor, _: Tensor) -> Sequence[Tensor]:
        rows = (
            [one.reshape(one.shape[:-1].numel(), one.shape[-1]) for one in (gradient, x)]
            if wanted[1] or wanted[2]
            else []
        )
        return (
            rublas.matmul(gradient, weight) if wanted[0] else None,
            rublas.gemm(*rows, trans_a="T") if wanted[1] else None,
            ruprim.sum(rows[0], 0) if wanted[2] else None,
        )

    return Layer((x, weight, bias), rublas.linear, backward)


@layer("layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5, _: bool = True
) -> Layer:
    return Layer(
        (x, weight, bias),
        lambda x, weight, bias: rudnn.layer_norm(x, shape, weight, bias, eps),
        lambda gradient, _, x, weight, bias: rudnn.layer_norm_backward(gradient, x, shape, weight, bias, eps),
    )


@layer("rms_norm")
def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor = None, eps: float | None = None) -> Layer:
    return Layer(
        (x, weight),
        lambda x, weight: rudnn.rms_norm(x, shape, weight, eps),
        lambda gradient, _, x, weight: rudnn.rms_norm_backward(gradient, x, shape, weight, eps),
    )


@layer("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5, _: bool = True
) -> Layer:
    return Layer(
        (x, weight, bias),
        lambda x, weight, bias: rudnn.group_norm(x, groups, weight, bias, eps),
        lambda gradient, _, x, weight, bias: rudnn.group_norm_backward(gradient, x, groups, weight, bias, eps),
    )


@layer("batch_norm")
def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *rest: Any) -> Layer:
    options = rest[:3]
    return Layer(
        (x, weight, bias),
        lambda x, weight, bias: rudnn.batch_norm(x, mean, variance, weight, bias, *options),
        lambda gradient, _, x, weight, bias: rudnn.batch_norm_backward(
            gradient, x, mean, variance, weight, bias, *options
        ),
    )


@layer("max_pool2d")
def max_pool(x: Tensor, *options: Any) -> Layer:
    """With no gradient to come, the indices are not needed."""
    require(not (x.requires_grad and torch.is_grad_enabled()))
    sizes = list(map(per_axis, options))
    return Layer((x,), lambda x: rudnn.max_pool2d(x, *sizes), NotImplemented)


@layer("cross_entropy_loss")
def cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor = None, reduction: int = 1, ignore_index: int = -100, smoothing: float = 0
) -> Layer:
    require(not target.requires_grad and (weight is None or (weight.dtype is x.dtype and not weight.requires_grad)))
    require(target.dtype in (torch.int64, x.dtype))
    options: dict[str, Any] = {
        "ignore_index": ignore_index,
        "reduction": ("none", "mean", "sum")[reduction],
        "label_smoothing": smoothing,
    }
    return Layer(
        (x, target, weight),
        functools.partial(rudnn.cross_entropy, **options),
        lambda gradient, _, *tensors: (rudnn.cross_entropy_backward(gradient, *tensors, **options), None, None),
    )


@layer("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **rest: Any,
) -> Layer:
    require(q.dtype is k.dtype is v.dtype and not (is_causal and attn_mask is not None))
    options: dict[str, Any] = {"is_causal": is_causal, **rest}
    # The backward pass makes the mask again, from the same start.
    start = _random.source().spawn(1)[0] if dropout_p else None

    def forward(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, return_lse: bool = False) -> Tensor:
        # Models take the heads out of each token and put them back, so the result lies that way too.
        is_by_token = q.dim() == 4 and q.stride(1) < q.stride(2) and q.shape[0] == k.shape[0] and q.shape[1] > 1
        if is_by_token:
            (batch, heads, length, _), width = q.shape, v.shape[-1]
            out = empty_strided(
                (batch, heads, length, width), (length * heads * width, width, heads * width, 1), q.dtype
            )
        return rudnn.attention(
            q,
            k,
            v,
            mask,
            dropout_p,
            generator=copy.copy(start),
            return_lse=return_lse,
            out=out if is_by_token else None,
            **options,
        )

    def backward(gradient: Tensor, wanted: Sequence[bool], *saved: Tensor) -> Sequence[Tensor]:
        *tensors, output, lse = saved
        q, k, v, mask = tensors
        found = rudnn.attention_backward(
            gradient,
            q,
            k,
            v,
            mask,
            dropout_p,
            generator=copy.copy(start),
            output=output,
            lse=lse,
            mask_grad=wanted[3],
            **options,
        )
        return (*found, None)[:4]

    return Layer((q, k, v, attn_mask), forward, backward, functools.partial(forward, return_lse=True), not dropout_p)


def register() -> None:
    """The second key serves `inference_mode`."""
    for name, describe in LAYERS.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            OPERATORS.impl(name, _kernel(aten_operator(name), describe), key)

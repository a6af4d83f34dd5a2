"""Products, convolutions, pools, norms and attention."""

import functools
from collections.abc import Sequence
from typing import Any

from ruda_torch._compile.rules.table import Rules
from ruda_torch._compile.values import Builder, Value, dtype_name, require

RULES = rule = Rules()
Sizes = int | Sequence[int]


@rule("mm.default bmm.default")
def product(b: Builder, x: Value, y: Value) -> Value:
    return b.add("Product", None, x, y)


@rule("addmm.default baddbmm.default")
def add_product(b: Builder, addend: Value, x: Value, y: Value, beta: complex = 1, alpha: complex = 1) -> Value:
    result = product(b, x, y) if alpha == 1 else product(b, x, y) * alpha
    return result + (addend if beta == 1 else addend * beta) if beta else result


def each(sizes: Sizes, rank: int) -> list[int]:
    given = [sizes] if isinstance(sizes, int) else list(sizes)
    return given * rank if len(given) == 1 else given


def windows(
    rank: int, stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool, extra: Sizes, groups: int
) -> dict[str, Any]:
    sizes = {"stride": each(stride, rank), "padding": each(padding, rank), "dilation": each(dilation, rank)}
    return {**sizes, "groups": groups, "output_padding": each(extra, rank) if transposed else None}


@rule("convolution")
def convolve(b: Builder, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    return b.add("Convolve", [windows(weight.rank - 2, *options)], x, weight, bias)


@rule("convolution_backward")
def convolve_gradient(b: Builder, gradient: Value, x: Value, weight: Value, _: Any, *options: Any) -> list[Value]:
    require(x.dtype.is_floating_point)
    own, others = windows(weight.rank - 2, *options[:-1]), [0, *range(2, gradient.rank)]
    both = [
        b.add("ConvolveGradient", {"windows": own, "of_weight": which}, gradient, x, weight) for which in (False, True)
    ]
    return [*both, gradient.reduce("sum", others).without(others)]


def pooling(
    rank: int, size: Sizes, stride: Sizes = (), padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False
) -> dict[str, Any]:
    """A max pool's."""
    given = {"size": size, "stride": stride, "padding": padding, "dilation": dilation}
    options = {"is_max": True, "is_adaptive": False, "ceil_mode": ceil_mode, "count_include_pad": True}
    return {name: each(sizes, rank) for name, sizes in given.items()} | options


def averaging(
    rank: int,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> dict[str, Any]:
    return pooling(rank, size, stride, padding, 1, ceil_mode) | {
        "is_max": False,
        "count_include_pad": counts_padding,
        "divisor": divisor,
    }


def adaptive(rank: int, size: Sizes) -> dict[str, Any]:
    return pooling(rank, size) | {"is_max": False, "is_adaptive": True}


def pool(describe: Any, rank: int, b: Builder, x: Value, *options: Any) -> Any:
    results = b.add_all("Pool", {"pooling": describe(rank, *options), "with_indices": 1 in b.wanted}, x)
    return results if describe is pooling else results[0]


def pool_gradient(describe: Any, rank: int, b: Builder, gradient: Value, x: Value, *options: Any) -> Value:
    indices, options = (options[-1], options[:-1]) if describe is pooling else (None, options or (gradient.shape[2:],))
    require(x.rank == rank + 2)
    return b.add("PoolGradient", describe(rank, *options), gradient, x, indices)


for stem, describe in {
    "max_pool{}d_with_indices": pooling,
    "avg_pool{}d": averaging,
    "_adaptive_avg_pool{}d": adaptive,
}.items():
    for rank in (2, 3):
        rule(stem.format(rank))(functools.partial(pool, describe, rank))
        rule(stem.format(rank) + "_backward")(functools.partial(pool_gradient, describe, rank))


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    b: Builder, x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, _: float, eps: float
) -> list[Value]:
    scale = (variance.wide() + eps).map("rsqrt")
    scale = scale * weight.wide() if weight else scale
    shift = bias.wide() - scale * mean.wide() if bias else (scale * mean.wide()).map("negative")
    result = b.add("Apply", ["multiply_add", dtype_name(x.dtype)], x, scale.along(1, x.rank), shift.along(1, x.rank))
    return [result, *[b.full([0], 0, scale.dtype)] * 2]


@rule("native_layer_norm")
def layer_norm(
    b: Builder, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    results, axes = (
        [b.add("Norm", {"axes": len(shape), "centers": True, "eps": eps}, x, weight, bias)],
        range(x.rank - len(shape), x.rank),
    )
    if max(b.wanted, default=0) > 0:
        results += [x.wide().reduce("mean", axes), (x.wide().reduce("var", axes) + eps).map("rsqrt")]
    return results


def attend(
    b: Builder, q: Value, k: Value, v: Value, mask: Value | None, dropout: float, is_causal: bool, scale: float | None
) -> list[Value]:
    require(not dropout)
    return b.add_all(
        "Attend", {"weighting": {"is_causal": is_causal, "scale": scale}, "with_lse": 1 in b.wanted}, q, k, v, mask
    )


@rule("_scaled_dot_product_flash_attention_for_cpu")
def cpu_attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    return attend(b, q, k, v, attn_mask, dropout_p, is_causal, scale)


@rule("_scaled_dot_product_flash_attention")
def flash_attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    debug: bool = False,
    scale: float | None = None,
) -> list[Value]:
    # Its causal mask is aligned at the other end.
    require(not is_causal or q.shape[2] == k.shape[2])
    return attend(b, q, k, v, None, dropout_p, is_causal, scale)


@rule("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def biased_attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    _: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *__: bool,
    scale: float | None = None,
) -> list[Value]:
    return attend(b, q, k, v, bias, dropout_p, is_causal, scale)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def cpu_attention_gradient(
    b: Builder, *operands: Any, attn_mask: Value | None = None, scale: float | None = None
) -> list[Value]:
    gradient, q, k, v, result, lse, dropout, is_causal = operands
    require(not dropout)
    return b.add_all(
        "AttendGradient", {"is_causal": is_causal, "scale": scale}, gradient, q, k, v, attn_mask, result, lse
    )

"""Embeddings of tokens and of their positions, and the loss."""

from typing import Literal, TypeAlias

from ruda._native import rudnn as _native
from ruda._types import Array

Reduction: TypeAlias = Literal["none", "mean", "sum"]


def embedding(
    input: Array,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """The row of `weight` for each index, as in `torch.nn.functional`. `max_norm` changes `weight` itself."""
    options = (padding_idx, max_norm, norm_type, scale_grad_by_freq)
    return _native.embedding("embedding", (input, weight), options, None, out)


def embedding_backward(
    grad_output: Array,
    input: Array,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Array:
    """The gradient of `weight`, which is dense."""
    options = (padding_idx, max_norm, norm_type, scale_grad_by_freq)
    return _native.embedding("embedding_backward", (input, weight), options, grad_output, None)


def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False, out: Array | None = None) -> Array:
    """Rotary position embedding: turns each pair `(a, b)` of the last axis to `(a cos - b sin, b cos + a sin)`.

    Args:
        cos, sin: A column for each pair; any elements of `x` beyond the pairs stay as they are. Or they are as wide as
            `x`, with a column for each element. Their other axes broadcast to those of `x`.
        interleaved: A pair is two neighbours, and not an element of each half.
    """
    return _native.rope("rope", (x, cos, sin), interleaved, out)


def rope_backward(grad_output: Array, x: Array | None, cos: Array, sin: Array, *, interleaved: bool = False) -> Array:
    """The gradient of `x`, which is not read."""
    return _native.rope("rope_backward", (grad_output, cos, sin), interleaved, None)


def cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The loss of logits, [C] or [N, C, ...], against classes or their probabilities, as in `torch.nn.functional`."""
    return _native.cross_entropy(
        "cross_entropy", (input, target), weight, (ignore_index, reduction, label_smoothing), None
    )


def cross_entropy_backward(
    grad_output: Array,
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The gradient of the logits."""
    options = (ignore_index, reduction, label_smoothing)
    return _native.cross_entropy("cross_entropy_backward", (input, target), weight, options, grad_output)

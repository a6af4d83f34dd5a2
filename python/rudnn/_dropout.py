"""Dropout."""

from typing import Any

from ruda._native import rudnn as _native
from ruda._types import Array
from rurand import Generator


def stream_of(name: str, p: float, generator: Generator | None) -> Any:
    if generator is None and name.endswith("backward") and p != 0:
        raise ValueError(f"{name}: dropout needs a generator in the state that the forward pass found its own in")
    if not isinstance(generator, Generator | None):
        raise TypeError(f"{name}: generator must be a rurand.Generator, not {type(generator).__name__}")
    return (generator or Generator())._handle


def dropout(
    input: Array,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    generator: Generator | None = None,
    out: Array | None = None,
) -> Array:
    """Zeroes each element with probability `p`, and divides the rest by `1 - p`. Without `training` it is a copy.

    Args:
        generator: It may be on any device. The elements that are kept are those where `bernoulli(1 - p, input.shape)`
            of its next child is true. By default it is a new one, and then there can be no backward pass.
    """
    p = p if training else 0
    return _native.dropout("dropout", input, p, stream_of("dropout", p, generator), input if inplace else out)


def dropout_backward(
    grad_output: Array,
    input: Array = None,
    p: float = 0.5,
    training: bool = True,
    *,
    generator: Generator | None = None,
) -> Array:
    """The gradient of `input`, which itself is not needed. The mask is made again.

    Args:
        generator: One in the state that `dropout` found its own in, such as a `copy.copy` from before that call.
    """
    if isinstance(input, float):
        raise TypeError("dropout_backward: the second argument is the input, or None; p comes third")
    p = p if training else 0
    return _native.dropout("dropout_backward", grad_output, p, stream_of("dropout_backward", p, generator), None)

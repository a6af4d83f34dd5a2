"""A mixture of experts."""

from typing import Literal, TypeAlias

from ruda._native import rudnn as _native
from ruda._types import Array

Scoring: TypeAlias = Literal["softmax", "sigmoid"]


def moe_route(
    logits: Array, top_k: int, *, renormalize: bool = True, scoring: Scoring = "softmax"
) -> tuple[Array, Array]:
    """Each token's best experts: their weights, in float32 or wider, and their int64 ids. A tie goes to the lower id.

    Args:
        logits: [..., E].
        renormalize: Scales a token's weights to add up to one.
    """
    return tuple(_native.moe_route("moe_route", logits, (top_k, renormalize, scoring), None))


def moe_route_backward(
    grad_output: Array, logits: Array, top_k: int, *, renormalize: bool = True, scoring: Scoring = "softmax"
) -> Array:
    """The gradient of the logits, from that of the weights."""
    return _native.moe_route("moe_route_backward", logits, (top_k, renormalize, scoring), grad_output)


def moe(
    x: Array, weights: Array, ids: Array, w_gate: Array, w_up: Array, w_down: Array, *, out: Array | None = None
) -> Array:
    """For each token, the weighted sum of `w_down[e] @ (silu(w_gate[e] @ x) * (w_up[e] @ x))` over its experts.

    No token is dropped. On CUDA nothing waits for the device, so a bad id is raised by the next synchronisation.

    Args:
        x: [..., H].
        weights, ids: [..., top_k], as `moe_route` gives them.
        w_gate, w_up: [E, I, H].
        w_down: [E, H, I].
    """
    return _native.moe("moe", (x, weights, ids, w_gate, w_up, w_down), None, out)


def moe_backward(
    grad_output: Array, x: Array, weights: Array, ids: Array, w_gate: Array, w_up: Array, w_down: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The gradients of `x`, `weights`, `w_gate`, `w_up` and `w_down`. This waits for the device."""
    return tuple(_native.moe("moe_backward", (x, weights, ids, w_gate, w_up, w_down), grad_output, None))

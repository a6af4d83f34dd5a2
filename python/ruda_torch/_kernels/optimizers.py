"""Adam's steps under `fused=True`, which transformers' `Trainer` asks for by default."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ruda_torch._kernels.table import KERNELS, Tensor


def _adam(
    is_decay_decoupled: bool,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    greatest_squares: Sequence[Tensor],
    steps: Sequence[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor = None,
    found_inf: Tensor = None,
) -> None:
    """This waits for the device, where torch keeps the counts of steps."""
    if not weights or (found_inf is not None and found_inf.item()):
        return
    rate, counts = float(lr), torch.stack(list(steps)).tolist()
    for at, (weight, gradient, mean, square) in enumerate(zip(weights, gradients, means, squares, strict=True)):
        if grad_scale is not None:
            gradient.div_(grad_scale)
        gradient = -gradient if maximize else gradient
        if weight_decay and is_decay_decoupled:
            weight.mul_(1 - rate * weight_decay)
        elif weight_decay:
            gradient = gradient.add(weight, alpha=weight_decay)
        mean.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        spread = greatest_squares[at].clamp_min_(square) if amsgrad else square
        # In float16, `eps` would be zero.
        spread = spread.to(torch.promote_types(spread.dtype, torch.float32)).sqrt()
        spread.div_((1 - beta2 ** counts[at]) ** 0.5).add_(eps)
        weight.addcdiv_(mean, spread, value=-rate / (1 - beta1 ** counts[at]))


for overload in ("", ".tensor_lr"):
    KERNELS[f"_fused_adam_{overload}"] = functools.partial(_adam, False)
    KERNELS[f"_fused_adamw_{overload}"] = functools.partial(_adam, True)

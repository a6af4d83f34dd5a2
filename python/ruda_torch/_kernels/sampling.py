"""Random numbers."""

from typing import Any

import torch

import ruprim
from ruda._native.torch_device import formula
from ruda_torch._kernels.memory import like, resize
from ruda_torch._kernels.table import KERNELS, Tensor, kernel, of_floats, require
from ruda_torch._random import source


@kernel("normal_")
def normal(x: Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Tensor:
    if x.is_complex():
        source(generator).normal(mean, std * 0.5**0.5, out=torch.view_as_real(x))
        return x
    return source(generator).normal(mean, std, out=x)


@kernel("uniform_")
def uniform(x: Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Tensor:
    source(generator).uniform(low, high, out=torch.view_as_real(x) if x.is_complex() else x)
    return x


@kernel("random_.from")
def integers(x: Tensor, low: int, high: int | None, generator: Any = None) -> Tensor:
    """With no end, it goes as far as the dtype holds every whole number."""
    if high is None:
        high = (
            2
            if x.dtype is torch.bool
            else int(2 / torch.finfo(x.dtype).eps) + 1
            if x.is_floating_point()
            else torch.iinfo(x.dtype).max + 1
        )
    if not x.is_floating_point():
        return source(generator).integers(low, high, out=x)
    return x.copy_(source(generator).integers(low, high, out=like(x, torch.int64)))


@kernel("exponential_")
def exponential(x: Tensor, lambd: float = 1, generator: Any = None) -> Tensor:
    """Never zero, which a race of such times would divide by."""
    require(lambd > 0 and x.is_floating_point())
    chances = uniform(like(x, torch.promote_types(x.dtype, torch.float32)), generator=generator)
    return x.copy_(ruprim.log1p(-chances.clamp(min=torch.finfo(chances.dtype).eps / 4)) / -lambd)


@kernel("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    require(weights.dim() in (1, 2) and weights.is_floating_point() and count > 0)
    require(((weights >= 0) & weights.isfinite()).all() & (weights.sum(-1) > 0).all())
    if replacement:
        draws = torch.empty((count, *weights.shape[:-1]), dtype=torch.int64, device="ruda")
        return source(generator).categorical(weights, out=draws).movedim(0, -1).contiguous()
    return ruprim.topk(weights / exponential(like(weights, torch.float32), generator=generator), count).indices


@kernel("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    kept = source().bernoulli(1 if train is False else 1 - p, out=like(x, torch.bool))
    return _kept(x, kept, 1 if train is False else 1 / (1 - p) if p < 1 else 0), kept


@kernel("native_dropout_backward")
@of_floats
def _kept(x: Tensor, kept: Tensor, scale: float) -> Tensor:
    return formula((x, kept), (float(scale), 1), ("multiply",))


KERNELS |= {
    "random_": lambda x, generator=None: integers(x, 0, None, generator),
    "random_.to": lambda x, high, generator=None: integers(x, 0, high, generator),
    "bernoulli_.float": lambda x, p=0.5, generator=None: source(generator).bernoulli(p, out=x),
    "bernoulli_.Tensor": lambda x, p, generator=None: source(generator).bernoulli(p, out=x),
    "randperm.generator_out": lambda n, generator, out: resize(out, [n]).copy_(
        source(generator).permutation(n, out=like(out, torch.int64))
    ),
}

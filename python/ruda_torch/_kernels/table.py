"""The table, and what its entries share."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch

Tensor: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}
# Written in torch's own operators, from which autograd finds their gradients.
COMPOSITES: dict[str, Callable[..., Any]] = {}


def kernel(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


def composite(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: COMPOSITES.setdefault(name, function)


def require(condition: object) -> None:
    """Leaves the call to torch, which explains it or else makes it."""
    if not condition:
        raise NotImplementedError


def check_fits(number: Any, dtype: Any) -> None:
    """torch refuses a value that would become infinite or lose its imaginary part, where the libraries round it."""
    if dtype.is_floating_point and not isinstance(number, torch.Tensor):
        size = abs(number)
        if number.imag or (size > 65504 and torch.finfo(dtype).max < size < math.inf):
            raise RuntimeError(f"value {number} cannot be converted to type {dtype} without overflow")


def of_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """The libraries would give floats for integers, where torch keeps them or refuses."""

    def call(x: Tensor, *arguments: Any, **options: Any) -> Any:
        require(x.is_floating_point())
        return function(x, *arguments, **options)

    return call


def axis_of(x: Tensor, dim: int) -> int:
    """To torch, a tensor with no axes has an axis 0."""
    rank = max(x.dim(), 1)
    require(-rank <= dim < rank)
    return int(dim % rank)


def along(function: Callable[..., Any], x: Tensor, dim: int) -> Any:
    """`function(x, axis)`, where a tensor with no axes is given one meanwhile."""
    if x.dim():
        return function(x, dim)
    results = function(x.view(1), dim)
    return tuple(one.view(()) for one in results) if isinstance(results, tuple) else results.view(())

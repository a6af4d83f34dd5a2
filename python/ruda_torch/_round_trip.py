"""The last resort: torch's own kernel, on copies on the CPU."""

import collections
import os
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import ruda

_counts: collections.Counter[str] = collections.Counter()


def fallbacks() -> dict[str, int]:
    """How often each operator, such as "aten.lgamma.out", has made a round trip to torch's CPU kernels."""
    return dict(_counts)


def _note(name: str) -> None:
    if os.environ.get("RUDA_STRICT", "0") not in ("", "0"):
        raise ruda.UnsupportedError(f"RUDA_STRICT forbids a round trip to the CPU, and the ruda device has no {name}")
    if name not in _counts:
        warnings.warn(f"{name} makes a round trip to torch's CPU kernels", ruda.HostFallbackWarning, stacklevel=2)
    _counts[name] += 1


def is_ours(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.device.type == "ruda"


def named(op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[Any, Any]:
    """The given values, by their parameters' names."""
    return dict(zip((one.name for one in op._schema.arguments), arguments, strict=False)) | options


def check_devices(op: Any, given: dict[str, Any]) -> None:
    """As on CUDA, only numbers and indices may be on the CPU."""
    for name, value in given.items():
        for x in tree_leaves(value):
            if isinstance(x, torch.Tensor) and not is_ours(x) and x.dim() and name not in ("indices", "batch_sizes"):
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but {op} found ruda:0 and {x.device}"
                )


def round_trip(op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A call that torch itself refuses raises torch's own error, and is not counted."""
    given = named(op, arguments, options)
    copies: dict[int, tuple[Any, Any]] = {}
    check_devices(op, given)
    if any(one.alias_info and not one.alias_info.is_write for one in op._schema.returns):
        raise NotImplementedError(f"the ruda device cannot make the view {op}")
    first = next((x for x in tree_leaves(given) if is_ours(x)), None)

    def on_cpu(x: Any) -> Any:
        if is_ours(x):
            return copies.setdefault(id(x), (x, x.detach().cpu()))[1]
        return torch.device("cpu") if isinstance(x, torch.device) else x

    moved = tree_map(on_cpu, given)
    for parameter in op._schema.arguments:
        # torch gives a kernel the numbers that it had wrapped as tensors unwrapped, and some refuse them.
        if str(parameter.type) == "Tensor" and isinstance(number := moved.get(parameter.name), (int, float, complex)):
            dtype = torch.result_type(number if first is None else first, number)
            wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
            moved[parameter.name] = torch.tensor(number, dtype=wide, device="cpu").to(dtype)
    values = list(moved.values())
    results = op(*values[: len(arguments)], **{name: moved[name] for name in options})
    _note(str(op))

    written = {}
    for parameter in op._schema.arguments:
        for x in (
            tree_leaves(given.get(parameter.name)) if parameter.alias_info and parameter.alias_info.is_write else ()
        ):
            if is_ours(x):
                copy = copies[id(x)][1]
                written[id(copy)] = x.resize_(copy.shape).copy_(copy)
    return tree_map_only(torch.Tensor, lambda x: written[id(x)] if id(x) in written else x.to("ruda"), results)

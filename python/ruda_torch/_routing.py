"""Where each operator goes: to its kernel, through torch's decompositions, or last to the CPU."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ruda._native.torch_device import Handler
from ruda_torch._kernels import COMPOSITES, KERNELS, memory
from ruda_torch._round_trip import check_devices, is_ours, named, round_trip

aten = torch.ops.aten
Route = Callable[..., Any]
# torch undoes a library's registrations once it is collected.
OPERATORS, EVERY_OPERATOR = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
# Their decompositions lose accuracy, give other results than torch's kernels, or take what those refuse.
NOT_DECOMPOSED = {"add", "addcdiv", "addcmul", "clamp", "clamp_max", "clamp_min", "pow", "sinc", "sub"}
NOT_DECOMPOSED |= {"embedding", "index_add", "index_copy", "index_select", "masked_fill", "take"}
NOT_DECOMPOSED |= {"_scaled_dot_product_flash_attention_for_cpu"}
# These round integers in another way.
DECOMPOSED_FOR_FLOATS = {"linspace", "logspace", "upsample_bilinear2d", "upsample_bicubic2d"}

_state = threading.local()
_handlers: dict[Any, Handler] = {}


def operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet, None), overload or "default", None)


def _recover(op: Any, error: Exception, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A kernel refuses what torch would, and some that torch takes. torch's own tells which, and in its own words."""
    if isinstance(error, MemoryError):
        raise torch.OutOfMemoryError(str(error)) from None
    if op in memory.ESSENTIAL or not isinstance(error, (ValueError, TypeError, IndexError, NotImplementedError)):
        raise RuntimeError(f"{op}: {error}") if isinstance(error, (ValueError, TypeError)) else error
    if "in earlier work" in str(error) or "RUDA_STRICT" in str(error):
        raise error
    check_devices(op, named(op, arguments, options))
    if any(isinstance(x, torch.Tensor) and not is_ours(x) for x in tree_leaves((arguments, options))):
        arguments, options = tree_map_only(torch.Tensor, lambda x: x.to("ruda"), (arguments, options))
        return _handlers[op](*arguments, **options)
    return _decomposed(op, *arguments, **options)


def _name(op: Any) -> str:
    return str(op.overloadpacket.__name__).removesuffix("_")


def _decomposition(op: Any) -> Route | None:
    import torch._decomp

    found: Route | None = torch._decomp.decomposition_table.get(op)
    return None if _name(op) in NOT_DECOMPOSED else found


def _decomposed(op: Any, *arguments: Any, **options: Any) -> Any:
    """Some decompositions end in the operator that they started from."""
    active, function = vars(_state).setdefault("active", set()), _decomposition(op)
    first = next((x for x in (options.get("out"), *arguments) if isinstance(x, torch.Tensor)), None)
    is_rounded = _name(op) in DECOMPOSED_FOR_FLOATS and first is not None and not first.is_floating_point()
    if function and _name(op) not in active and not is_rounded:
        check_devices(op, named(op, arguments, options))
        active.add(_name(op))
        try:
            with contextlib.suppress(AssertionError, NotImplementedError, ValueError, TypeError):
                if (result := function(*arguments, **options)) is not NotImplemented:
                    return result
        finally:
            active.remove(_name(op))
    return round_trip(op, arguments, options)


def _parameters(op: Any) -> list[tuple[str, str]]:
    return [(one.name, str(one.type)) for one in op._schema.arguments if not one.is_out]


def _functional(op: Any) -> Route | None:
    """What gives the results that an `out=` or in-place operator stores."""
    packet = getattr(aten, _name(op), None) if op.namespace == "aten" and op._schema.is_mutable else None
    for other in (getattr(packet, overload) for overload in packet.overloads()) if packet else ():
        if (
            not other._schema.is_mutable
            and _parameters(other) == _parameters(op)
            and len(other._schema.returns) == len(op._schema.returns)
        ):
            # Not through the dispatcher, which refuses the numbers that it has itself put in the place of tensors.
            if other in _handlers:
                return _handlers[other]
            if _decomposition(other):
                return lambda *arguments, other=other, **options: (
                    NotImplemented
                    if _name(op) in vars(_state).get("active", ())
                    else _decomposed(other, *arguments, **options)
                )
    return None


def _stored(op: Any, functional: Route, names: list[str], *arguments: Any, **options: Any) -> Any:
    targets = [options[name] for name in names] or [arguments[0]]
    if not all(map(is_ours, targets)):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} would store outside ruda:0")
    results = functional(*arguments, **{name: value for name, value in options.items() if name not in names})
    if results is NotImplemented:
        return round_trip(op, arguments, options)
    pairs = list(zip(targets, results if isinstance(results, tuple) else [results], strict=True))
    # Only an elementwise operator casts its result. Others refuse another dtype, or work in it.
    if torch.Tag.pointwise not in op.tags and any(target.dtype is not result.dtype for target, result in pairs):
        return round_trip(op, arguments, options)
    for target, result in pairs:
        if not torch.can_cast(result.dtype, target.dtype):
            raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
        if not names and result.shape != target.shape:
            raise RuntimeError(f"output with shape {target.shape} doesn't match the broadcast shape {result.shape}")
        target.resize_(result.shape).copy_(result)
    return tuple(targets) if len(targets) > 1 else targets[0]


@functools.cache
def _route(op: Any) -> Route:
    is_of_tensors = all(str(one.type) == "Tensor" for one in op._schema.returns)
    if op._schema.returns and is_of_tensors and (functional := _functional(op)):
        return functools.partial(_stored, op, functional, [one.name for one in op._schema.arguments if one.is_out])
    return functools.partial(_decomposed, op)


def register() -> None:
    for name, kernel in KERNELS.items():
        if op := operator(name):
            _handlers[op] = Handler(kernel, functools.partial(_recover, op))
            OPERATORS.impl(op, _handlers[op], "PrivateUse1")
    # torch's generic kernel of it refuses other devices.
    OPERATORS.impl(aten.mode.values, _route(aten.mode.values), "PrivateUse1")
    for name, function in COMPOSITES.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            OPERATORS.impl(name, function, key)
    memory.register_views(OPERATORS)
    EVERY_OPERATOR.fallback(lambda op, *arguments, **options: _route(op)(*arguments, **options), "PrivateUse1")

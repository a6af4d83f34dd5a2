"""Elementwise operators, with torch's promotion in place of NumPy's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import rudnn
import ruprim
from ruda._native.torch_device import formula
from ruda_torch._kernels.memory import clone, empty, like
from ruda_torch._kernels.table import KERNELS, Tensor, kernel, of_floats, require

Kernel = Callable[..., Tensor]
HALVES = (torch.float16, torch.bfloat16)
INEXACT = {*HALVES, torch.float32, torch.float64, torch.complex64, torch.complex128}


def cast(x: Any, dtype: Any) -> Any:
    return x.to(dtype) if isinstance(x, torch.Tensor) and x.dtype is not dtype else x


def promoted(a: Any, b: Any, is_inexact: bool = False) -> tuple[Any, Any]:
    """Operands on which NumPy's promotion gives torch's."""
    if isinstance(a, torch.Tensor):
        dtype = a.dtype
        is_alike = dtype in INEXACT if type(b) in (int, float) else getattr(b, "dtype", None) is dtype
        if is_alike and (not is_inexact or dtype in INEXACT):
            return a, b
    elif not isinstance(b, torch.Tensor):
        a = torch.tensor(a, device="ruda")
    dtype = torch.result_type(a, b)
    dtype = torch.get_default_dtype() if is_inexact and dtype not in INEXACT else dtype
    return cast(a, dtype), cast(b, dtype)


def _unary(name: str, function: Kernel, is_inexact: bool = False) -> None:
    def call(x: Tensor) -> Tensor:
        return function(x.to(torch.get_default_dtype()) if is_inexact and x.dtype not in INEXACT else x)

    KERNELS[name], KERNELS[f"{name}_"] = call, lambda x: function(x, out=x)


def _binary(name: str, overloads: str, function: Kernel, is_inexact: bool = False) -> None:
    for overload in overloads.split() or [""]:
        suffix = f".{overload}".rstrip(".")
        KERNELS[name + suffix] = lambda a, b: function(*promoted(a, b, is_inexact))
        KERNELS[f"{name}_{suffix}"] = lambda a, b: function(*promoted(a, b, is_inexact), out=a)


for name in "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal rsqrt".split():  # noqa: SIM905
    _unary(name, getattr(ruprim, name), is_inexact=True)
for name in ("sigmoid", "sin", "sinh", "sqrt", "tan", "tanh"):
    _unary(name, getattr(ruprim, name), is_inexact=True)
for name in ("abs", "ceil", "floor", "trunc", "round", "logical_not", "isnan", "isinf", "signbit", "bitwise_not"):
    _unary(name, getattr(ruprim, name))
_unary("neg", ruprim.negative)
_unary("_conj_physical", ruprim.conj)
_unary("silu", of_floats(rudnn.silu))
_unary("exp2", functools.partial(ruprim.pow, 2), is_inexact=True)
_unary("relu", lambda x, out=None: rudnn.relu(x, out=out) if x.dtype in INEXACT else ruprim.maximum(x, 0, out))

for name, other in {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}.items():
    _binary(name, "Tensor Scalar", getattr(ruprim, other))
for name in ("and", "or", "xor", "left_shift", "right_shift"):
    _binary(f"bitwise_{name}", "Tensor", getattr(ruprim, f"bitwise_{name}"))
for name in ("maximum", "minimum", "logical_and", "logical_or", "logical_xor", "floor_divide"):
    _binary(name, "", getattr(ruprim, name))
for name in ("atan2", "hypot", "logaddexp", "nextafter"):
    _binary(name, "", getattr(ruprim, name), is_inexact=True)
_binary("__lshift__", "Tensor Scalar", ruprim.bitwise_left_shift)
_binary("__rshift__", "Tensor Scalar", ruprim.bitwise_right_shift)
_binary("remainder", "Tensor Scalar Scalar_Tensor", ruprim.remainder)
_binary("copysign", "Tensor", ruprim.copysign, is_inexact=True)


def _scaling(function: Kernel) -> Kernel:
    """torch does not round a number to a half type first. That would make a loss scale of 65536 infinite."""

    def call(a: Any, b: Any, out: Tensor = None) -> Tensor:
        if type(b) in (int, float) and a.dtype in HALVES:
            return function(a, b, like(a) if out is None else out, dtype="float32")
        return function(a, b, out)

    return call


def _power(a: Any, b: Any, out: Tensor = None) -> Tensor:
    if isinstance(b, (int, float)) and b == 3 and isinstance(a, torch.Tensor):
        return formula((a, a), (1, 1), ("multiply",), out, "square")
    return ruprim.pow(a, b, out)


_binary("mul", "Tensor Scalar", _scaling(ruprim.multiply))
_binary("div", "Tensor Scalar", _scaling(ruprim.divide), is_inexact=True)
_binary("pow", "Tensor_Tensor Tensor_Scalar Scalar Tensor", _power)


def _sum(function: Kernel, join: str, is_in_place: bool) -> Kernel:
    def call(target: Any, b: Any, alpha: float = 1) -> Tensor:
        (a, b), out = promoted(target, b), target if is_in_place else None
        if alpha == 1:
            return function(a, b, out)
        if not isinstance(b, torch.Tensor):
            return function(a, b * alpha, out)
        require(isinstance(a, torch.Tensor) and (a.dtype in INEXACT or type(alpha) is int))
        return formula((a, b), (1, alpha), (join,), out)

    return call


for name, join in (("add", "add"), ("sub", "subtract")):
    for overload in ("Tensor", "Scalar"):
        KERNELS[f"{name}.{overload}"], KERNELS[f"{name}_.{overload}"] = (
            _sum(getattr(ruprim, join), join, own) for own in (False, True)
        )


def _fmod(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    rest = ruprim.remainder(abs(a), abs(b))
    return ruprim.copysign(rest, a) if rest.dtype in INEXACT else ruprim.where(a < 0, -rest, rest)


@kernel("div.Tensor_mode", "div.Scalar_mode")
def divide(a: Any, b: Any, rounding_mode: str | None) -> Tensor:
    a, b = promoted(a, b, rounding_mode is None)
    if rounding_mode != "trunc":
        return {None: ruprim.divide, "floor": ruprim.floor_divide}[rounding_mode](a, b)
    return (
        ruprim.trunc(ruprim.divide(a, b))
        if torch.result_type(a, b) in INEXACT
        else ruprim.floor_divide(a - _fmod(a, b), b)
    )


def _alike(*tensors: Tensor) -> list[Tensor]:
    dtype = functools.reduce(torch.promote_types, {x.dtype for x in tensors if x.dim()} or {x.dtype for x in tensors})
    require(all(torch.can_cast(x.dtype, dtype) for x in tensors))
    return [cast(x, dtype) for x in tensors]


@kernel("clamp", "clamp.Tensor")
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    require((min is not None or max is not None) and not x.is_complex())
    for bound in (bound for bound in (min, max) if bound is not None):
        x = cast(x, torch.result_type(x, bound))
    return ruprim.clip(x, cast(min, x.dtype), cast(max, x.dtype))


@kernel("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Any, out: Tensor = None) -> Tensor:
    require(mask.dtype is torch.bool)
    kind = complex if x.is_complex() else float if x.dtype in INEXACT else bool if x.dtype is torch.bool else int
    return ruprim.where(mask, cast(value, x.dtype) if isinstance(value, torch.Tensor) else kind(value), x, out=out)


@kernel("lerp.Scalar")
def lerp(a: Tensor, b: Tensor, weight: float, out: Tensor = None) -> Tensor:
    require(a.dtype is b.dtype)
    return formula((a, b), (1 - weight, weight), ("add",), out)


def _add_product(join: str) -> Kernel:
    def call(x: Tensor, a: Tensor, b: Tensor, value: Any = 1, out: Tensor = None) -> Tensor:
        operands = _alike(a, b, x)
        require(join != "divide" or operands[0].is_floating_point())
        return formula(operands, (value, 1, 1), (join, "add"), out)

    return call


def _complex(real: Tensor, imag: Tensor) -> Tensor:
    require(real.dtype is imag.dtype and real.dtype in (torch.float32, torch.float64))
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imag), -1))


def _sign(x: Tensor) -> Tensor:
    if x.dtype is torch.bool:
        return clone(x)
    return masked_fill(ruprim.sign(x), ruprim.isnan(x), 0) if x.is_floating_point() else ruprim.sign(x)


def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return ruprim.atan2(ruprim.imag(x), ruprim.real(x))
    return ruprim.atan2(0.0, promoted(x, 0, True)[0] + 0.0)


def _threshold_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return rudnn.relu_backward(gradient, x) if threshold == 0 else masked_fill(gradient, x <= threshold, 0)


KERNELS |= {
    "fmod.Tensor": _fmod,
    "fmod.Scalar": _fmod,
    "fmax": lambda a, b: torch.where((a >= b) | b.isnan(), a, b),
    "fmin": lambda a, b: torch.where((a <= b) | b.isnan(), a, b),
    "sign": _sign,
    "sgn": _sign,
    "angle": _angle,
    "complex": _complex,
    "polar": lambda size, angle: _complex(size * angle.cos(), size * angle.sin()),
    "round.decimals": lambda x, decimals: ruprim.round(x, decimals),
    "clamp_min": clamp,
    "clamp_min.Tensor": clamp,
    "clamp_max": lambda x, max: clamp(x, None, max),
    "clamp_max.Tensor": lambda x, max: clamp(x, None, max),
    "hardtanh": of_floats(lambda x, low=-1, high=1: ruprim.clip(x, low, high)),
    "where.self": lambda condition, a, b: ruprim.where(condition, *promoted(a, b)),
    "masked_fill_.Scalar": lambda x, mask, value: masked_fill(x, mask, value, x),
    "masked_fill_.Tensor": lambda x, mask, value: masked_fill(x, mask, value, x),
    "lerp_.Scalar": lambda a, b, weight: lerp(a, b, weight, a),
    "addcmul": _add_product("multiply"),
    "addcdiv": _add_product("divide"),
    "addcmul_": lambda x, a, b, value=1: _add_product("multiply")(x, a, b, value, x),
    "addcdiv_": lambda x, a, b, value=1: _add_product("divide")(x, a, b, value, x),
    "gelu": of_floats(rudnn.gelu),
    "gelu_backward": rudnn.gelu_backward,
    "silu_backward": rudnn.silu_backward,
    "threshold_backward": _threshold_backward,
    "tanh_backward": lambda gradient, y: formula(
        (y.conj_physical(), gradient, gradient), (-1, 1, 1), ("multiply", "add"), None, "square"
    ),
    "sigmoid_backward": lambda gradient, y: formula(
        (y := y.conj_physical(), y, gradient), (-1, 1, 1), ("add", "multiply"), None, "square"
    ),
    "scalar_tensor": lambda value, dtype=None, **_: empty((), dtype).fill_(value),
}

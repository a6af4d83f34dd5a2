"""Elementwise operators, with torch's promotion in place of NumPy's."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

import rudnn
import ruprim
from ruda._native.torch_device import formula
from ruda_torch._kernels.memory import clone, like
from ruda_torch._kernels.table import KERNELS, Tensor, check_fits, kernel, of_floats, require

Kernel = Callable[..., Tensor]
HALVES = (torch.float16, torch.bfloat16)
INEXACT = {*HALVES, torch.float32, torch.float64, torch.complex64, torch.complex128}
NARROW = {dtype: torch.iinfo(dtype) for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32)}


def cast(x: Any, dtype: Any) -> Any:
    return x.to(dtype) if isinstance(x, torch.Tensor) and x.dtype is not dtype else x


def _operand(x: Any, dtype: Any) -> Any:
    """To torch, a number that is too large for an integer dtype wraps round."""
    if type(x) is int and (limits := NARROW.get(dtype)):
        return (x - limits.min) % (1 << limits.bits) + limits.min
    return cast(x, dtype)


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
    return _operand(a, dtype), _operand(b, dtype)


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


def _scaling(function: Kernel, is_inexact: bool, is_in_place: bool) -> Kernel:
    """torch does not round a single factor to a half type first. That would make a loss scale of 65536 infinite."""

    def call(a: Any, b: Any) -> Tensor:
        if (dtype := getattr(a, "dtype", None)) in HALVES and getattr(b, "dtype", None) is not dtype:
            is_single = not isinstance(b, torch.Tensor) or not b.dim()
            if is_single and torch.result_type(a, b) is dtype:
                return function(a, b, a if is_in_place else like(a), dtype="float32")
        return function(*promoted(a, b, is_inexact), a if is_in_place else None)

    return call


def _power(a: Any, b: Any, out: Tensor = None) -> Tensor:
    """An exponent does not wrap round."""
    a, exponent = promoted(a, b)
    require(getattr(a, "dtype", None) is not torch.bool and (type(b) is not int or exponent == b))
    if isinstance(b, (int, float)) and b == 3 and isinstance(a, torch.Tensor):
        return formula((a, a), (1, 1), ("multiply",), out, "square")
    if isinstance(exponent, torch.Tensor) and exponent.dtype.is_signed and exponent.dtype not in INEXACT:
        # ruprim refuses an integer's negative power. To torch it is zero, unless the base is 1 or -1.
        is_whole = exponent >= 0
        powers = ruprim.pow(a, torch.where(is_whole, exponent, exponent & 1))
        return ruprim.multiply(powers, ruprim.logical_or(is_whole, abs(a) == 1), out)
    return ruprim.pow(a, exponent, out)


KERNELS |= dict.fromkeys(("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar"), _power)
KERNELS |= dict.fromkeys(("pow_.Tensor", "pow_.Scalar"), lambda a, b: _power(a, b, a))


def _can_scale(dtype: Any, factor: Any) -> bool:
    """Whether the factor leaves the result's dtype as it is."""
    if dtype in INEXACT:
        return type(factor) is not complex or bool(dtype.is_complex)
    return type(factor) is int and dtype is not torch.bool


def _sum(function: Kernel, join: str, is_in_place: bool) -> Kernel:
    def call(target: Any, b: Any, alpha: float = 1) -> Tensor:
        (a, b), out = promoted(target, b), target if is_in_place else None
        if alpha == 1:
            return function(a, b, out)
        require(isinstance(a, torch.Tensor) and _can_scale(a.dtype, alpha))
        if not isinstance(b, torch.Tensor):
            return function(a, _operand(b * alpha, a.dtype), out)
        return formula((a, b), (1, alpha), (join,), out)

    return call


for overload, ending in itertools.product(("Tensor", "Scalar"), ("", "_")):
    KERNELS[f"add{ending}.{overload}"] = _sum(ruprim.add, "add", bool(ending))
    KERNELS[f"sub{ending}.{overload}"] = _sum(ruprim.subtract, "subtract", bool(ending))
    KERNELS[f"mul{ending}.{overload}"] = _scaling(ruprim.multiply, False, bool(ending))
    KERNELS[f"div{ending}.{overload}"] = _scaling(ruprim.divide, True, bool(ending))


def _fmod(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    if torch.result_type(a, b) in INEXACT:
        return ruprim.copysign(ruprim.remainder(abs(a), abs(b)), a)
    # The lowest integer has no absolute value.
    rest = ruprim.remainder(a, b)
    return ruprim.where((rest != 0) & ((rest < 0) != (a < 0)), rest - b, rest)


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
    require(min is not None or max is not None)
    for bound in (bound for bound in (min, max) if bound is not None):
        x = cast(x, torch.result_type(x, bound))
        check_fits(bound, x.dtype)
        require(not x.is_complex())
        # torch wraps or refuses an integer that is out of range, where NumPy would ignore it.
        if type(bound) is int and x.dtype not in INEXACT:
            require(torch.iinfo(x.dtype).min <= bound <= torch.iinfo(x.dtype).max)
    return ruprim.clip(x, cast(min, x.dtype), cast(max, x.dtype))


@kernel("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Any, out: Tensor = None) -> Tensor:
    require(mask.dtype is torch.bool)
    if isinstance(value, torch.Tensor):
        require(not value.dim() and (x.is_complex() or not value.is_complex()))
        return ruprim.where(mask, cast(value, x.dtype), x, out=out)
    check_fits(value, x.dtype)
    kind = complex if x.is_complex() else float if x.dtype in INEXACT else bool if x.dtype is torch.bool else int
    return ruprim.where(mask, kind(value), x, out=out)


@kernel("lerp.Scalar")
def lerp(a: Tensor, b: Tensor, weight: float, out: Tensor = None) -> Tensor:
    require(a.dtype is b.dtype and a.dtype in INEXACT and _can_scale(a.dtype, weight))
    if abs(weight) > 1:
        # The two products would cancel.
        return formula((a, b - a), (1, weight), ("add",), out)
    return formula((a, b), (1 - weight, weight), ("add",), out)


def _add_product(join: str) -> Kernel:
    def call(x: Tensor, a: Tensor, b: Tensor, value: Any = 1, out: Tensor = None) -> Tensor:
        operands = _alike(a, b, x)
        require(
            _can_scale(operands[0].dtype, value)
            and (join != "divide" or operands[0].is_floating_point() or operands[0].is_complex())
        )
        return formula(operands, (value, 1, 1), (join, "add"), out)

    return call


def _complex(real: Tensor, imag: Tensor) -> Tensor:
    require(real.dtype is imag.dtype and real.dtype in (torch.float32, torch.float64))
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imag), -1))


def _where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    require(condition.dtype in (torch.bool, torch.uint8))
    return ruprim.where(condition, *promoted(a, b))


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
    "where.self": _where,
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
}

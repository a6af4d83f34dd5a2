"""The DSL's elementwise functions. Those that the chip has no instruction for are composed as TE composes them."""

from collections.abc import Callable, Sequence
from typing import Any

from ruda._te.chip import check
from ruda._te.graph import Tensor, Variable, is_limited, limit, require

Number = float | Variable
FAST, PRECISE = "high_performance", "high_precision"
COMPARISONS = ("eq", "ne", "lt", "gt", "ge", "le")


def _apply(op: str, *operands: Tensor | Number, dtype: str | None = None, **attributes: Any) -> Tensor:
    """Numbers take the shape and dtype of the last tensor."""
    like = [operand for operand in operands if isinstance(operand, Tensor)][-1]
    inputs = tuple(x if isinstance(x, Tensor) else _filled(x, like.shape, like.dtype) for x in operands)
    require(all(x.shape == like.shape for x in inputs), f"{op} does not broadcast, and its operands are {inputs}")
    return Tensor(op, like.shape, dtype or like.dtype, inputs, attributes)


def _filled(value: Number, shape: Sequence[int], dtype: str) -> Tensor:
    require(isinstance(value, (int, float, Variable)), f"{value!r} is not a number")
    require(all(length >= 0 for length in shape), f"shape {list(shape)} has a negative length")
    return Tensor("constant", tuple(shape), dtype, attributes={"value": value})


def _of_tensors(name: str, op: str) -> Callable[..., Tensor]:
    def function(*operands: Tensor) -> Tensor:
        check(name, *operands)
        require(len(operands) == (1 if op in ("abs", "exp", "not") else 2), f"{name} has {len(operands)} operands")
        return _apply(op, *operands)

    return function


def _with_number(name: str, op: str) -> Callable[[Tensor, Number], Tensor]:
    def function(x: Tensor, scalar: Number) -> Tensor:
        check(name, x)
        return _apply(op, x, _filled(scalar, x.shape, x.dtype))

    return function


def _rounding(name: str) -> Callable[..., Tensor]:
    def function(x: Tensor, dtype: str = "int32") -> Tensor:
        check(name, x)
        limit(dtype == "int32", f"{name} gives int32, not {dtype}")
        return _apply("round", x, dtype=dtype, mode=name)

    return function


vadd, vsub, vmul, vmin, vmax = (_of_tensors(f"v{op}", op) for op in ("add", "sub", "mul", "min", "max"))
vabs, vexp, vand, vor, vnot = (_of_tensors(f"v{op}", op) for op in ("abs", "exp", "and", "or", "not"))
vadds, vmuls, vmins, vmaxs = (_with_number(f"v{op}s", op) for op in ("add", "mul", "min", "max"))
ceil, floor, trunc, round_half_up = map(_rounding, ("ceil", "floor", "trunc", "round_half_up"))


def round(x: Tensor, dtype: str = "int32", decimals: int = 0) -> Tensor:
    if decimals == 0:
        return _rounding("round")(x, dtype)
    limit(False, "round takes no decimals on the Ascend310")
    scale = _filled(10.0**decimals, x.shape, x.dtype)
    return cast_to(vdiv(_rounding("round")(vmul(x, scale), x.dtype), scale), dtype)


def is_precise(impl_mode: str) -> bool:
    require(impl_mode in (FAST, PRECISE), f"impl_mode is {FAST} or {PRECISE}, not {impl_mode!r}")
    return impl_mode == PRECISE


def vrec(x: Tensor, impl_mode: str = FAST) -> Tensor:
    check("vrec", x)
    estimate = _apply("rec", x)
    if not is_limited.get():
        return estimate
    return vmul(estimate, vadds(vmuls(vmul(x, estimate), -1), 2)) if is_precise(impl_mode) else estimate


def vdiv(a: Tensor, b: Tensor) -> Tensor:
    check("vdiv", a, b)
    return vmul(a, vrec(b, PRECISE)) if is_limited.get() else _apply("div", a, b)


def vsqrt(x: Tensor, impl_mode: str = FAST) -> Tensor:
    check("vsqrt", x)
    if not is_limited.get():
        return _apply("sqrt", x)
    if not is_precise(impl_mode):
        return vrec(_apply("rsqrt", x), PRECISE)
    root = cast_to(vexp(vmuls(vlog(cast_to(x, "float16")), 0.5)), x.dtype)
    for _ in range(3):
        root = vmuls(vadd(root, vdiv(x, root)), 0.5)
    return root


def vrsqrt(x: Tensor, impl_mode: str = FAST) -> Tensor:
    check("vrsqrt", x)
    return vrec(vsqrt(x, PRECISE), PRECISE) if is_precise(impl_mode) else _apply("rsqrt", x)


def vlog(x: Tensor, impl_mode: str = FAST) -> Tensor:
    check("vlog", x)
    return _apply("log", x, precise=is_precise(impl_mode))


def vmod(a: Tensor, b: Tensor) -> Tensor:
    check("vmod", a, b)
    return vsub(a, vmul(b, cast_to(floor(vdiv(a, b)), a.dtype))) if is_limited.get() else _apply("mod", a, b)


def vrelu(x: Tensor) -> Tensor:
    check("vrelu", x)
    return vmaxs(x, 0)


def vlrelu(x: Tensor, alpha: float = 0) -> Tensor:
    return vadd(vmaxs(x, 0), vmuls(vmins(x, 0), alpha))


def vaddrelu(a: Tensor, b: Tensor) -> Tensor:
    check("vaddrelu", a, b)
    return vrelu(vadd(a, b))


def vsubrelu(a: Tensor, b: Tensor) -> Tensor:
    check("vsubrelu", a, b)
    return vrelu(vsub(a, b))


def clip(x: Tensor, max_value: float, min_value: float) -> Tensor:
    return vmaxs(vmins(x, max_value), min_value)


def vaxpy(a: Tensor, b: Tensor, scalar: Number) -> Tensor:
    check("vaxpy", a, b)
    return vadd(vmuls(a, scalar), b)


def vmla(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    check("vmla", a, b, c)
    return vadd(vmul(a, b), c)


def vmadd(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    check("vmadd", a, b, c)
    return vadd(vmul(a, c), b)


def vmaddrelu(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return vmaxs(vmadd(a, b, c), 0)


def vlogic(a: Tensor, rhs: Tensor | None = None, operation: str = "logic_and") -> Tensor:
    require(operation in ("logic_and", "logic_or", "logic_not"), f"vlogic has no {operation!r}")
    operands = [a] if rhs is None else [a, rhs]
    check("vlogic", *operands)
    require((rhs is None) == (operation == "logic_not"), f"{operation} has {len(operands)} operands")
    return _apply("compare", a, 0, operation="eq") if rhs is None else _apply(operation.removeprefix("logic_"), a, rhs)


# TE lets these three through in any dtype, and then computes in float16 without a word. The model refuses.
def vcmp(a: Tensor, b: Tensor | Number, operation: str = "lt", mode: str = "bool") -> Tensor:
    check("vcmp", *(x for x in (a, b) if isinstance(x, Tensor)))
    require(operation in COMPARISONS, f"operation is one of {COMPARISONS}, not {operation!r}")
    require(mode in ("bool", "bit"), f"mode is bool or bit, not {mode!r}")
    flags = _apply("compare", a, b, dtype="bool", operation=operation)
    if mode == "bool":
        return flags
    require(a.shape and a.shape[-1] % 8 == 0, f"mode bit needs a last axis that is a multiple of 8, and has {a}")
    return Tensor("packed", (*a.shape[:-1], a.shape[-1] // 8), "uint8", (flags,))


def vsel(condition: Tensor, a: Tensor | Number, b: Tensor | Number) -> Tensor:
    require(isinstance(condition, Tensor), f"vsel takes a tensor as its condition, not {condition!r}")
    if condition.dtype == "uint8" and condition.shape:
        condition = Tensor("unpacked", (*condition.shape[:-1], condition.shape[-1] * 8), "bool", (condition,))
    require(condition.dtype == "bool", f"vsel takes a bool condition, or bits in uint8, not {condition.dtype}")
    dtypes = [x.dtype for x in sorted((a, b), key=lambda x: not isinstance(x, Tensor)) if hasattr(x, "dtype")]
    choices = [x if isinstance(x, Tensor) else _filled(x, condition.shape, [*dtypes, "float16"][0]) for x in (a, b)]
    check("vsel", *choices)
    return _apply("select", condition, *choices)


def vcmpsel(
    lhs: Tensor,
    rhs: Tensor | Number | None = None,
    operation: str = "lt",
    slhs: Tensor | Number | None = None,
    srhs: Tensor | Number | None = None,
) -> Tensor:
    check("vcmpsel", lhs)
    rhs = 2.0 if rhs is None else rhs
    otherwise = srhs if srhs is not None else rhs if isinstance(rhs, Tensor) else 0.0
    chosen = lhs if slhs is None else slhs
    if not isinstance(chosen, Tensor) and not isinstance(otherwise, Tensor):
        chosen = _filled(chosen, lhs.shape, lhs.dtype)
    return vsel(vcmp(lhs, rhs, operation), chosen, otherwise)


def cast_to(x: Tensor, dtype: str, f1628IntegerFlag: bool = True) -> Tensor:
    if isinstance(x, Tensor) and x.dtype == dtype:
        return x
    check("cast_to", x)
    if "float16" not in (x.dtype, dtype) and is_limited.get():
        return cast_to(cast_to(x, "float16"), dtype, f1628IntegerFlag)
    if dtype == "int32" and "float" in x.dtype:
        return trunc(x)
    if dtype in ("int8", "uint8") and "float" in x.dtype:
        return _apply("round", x if f1628IntegerFlag else vadds(x, -0.5), dtype=dtype, mode="round")
    result = _apply("cast", x, dtype=dtype)
    check("cast_to", result)
    return result


def broadcast(x: Tensor | Number, shape: Sequence[int], output_dtype: str | None = None) -> Tensor:
    if not isinstance(x, Tensor):
        return _filled(x, shape, output_dtype or getattr(x, "dtype", "int32" if isinstance(x, int) else "float16"))
    check("broadcast", x)
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    fits = len(x.shape) <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)
    require(fits, f"{x} does not broadcast to {list(shape)}")
    repeated = x if x.shape == tuple(shape) else Tensor("broadcast", tuple(shape), x.dtype, (x,))
    return cast_to(repeated, output_dtype or x.dtype)

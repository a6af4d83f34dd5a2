"""What an author computes with inside `te.compute`."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

import ruda
from ruda._op import expr
from ruda._op.expr import INDEX, INDEX_LIMIT, Expr, is_float
from ruda._op.mistakes import here, require
from ruda._types import DTypeLike

Operand: TypeAlias = "Value | float"


def dtype_name(dtype: DTypeLike) -> str:
    try:
        name = ruda.DType(dtype.lower() if isinstance(dtype, str) else dtype).name
    except TypeError as error:
        raise here().mistake(error) from None
    require("complex" not in name, f"an operator cannot work on {name}")
    return name


def _binary(op: str, is_swapped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: _combined(op, other, self) if is_swapped else _combined(op, self, other)


class Value:
    """One element, or one index. It has Python's arithmetic, comparisons and bitwise operators.

    Dtypes mix as NumPy's do, where an index is like a Python int. An integer over zero gives 0.
    """

    __module__ = "ruda.te"
    __array_ufunc__ = None

    def __init__(self, e: Expr, dtype: str, is_weak: bool = False) -> None:
        is_small = dtype == "int64" and max(-e.low, e.high) < INDEX_LIMIT
        self._expr, self._is_weak = expr.cast(e, INDEX) if is_small else e, is_weak
        self.dtype = dtype

    def astype(self, dtype: DTypeLike) -> "Value":
        """Floats are truncated and held to an integer's range, with NaN as 0. Integers wrap."""
        name = dtype_name(dtype)
        return Value(converted(self._expr, name) if name != self.dtype else self._expr, name)

    __add__, __radd__, __sub__, __rsub__ = _binary("add"), _binary("add", True), _binary("sub"), _binary("sub", True)
    __mul__, __rmul__, __mod__, __rmod__ = _binary("mul"), _binary("mul", True), _binary("mod"), _binary("mod", True)
    __truediv__, __rtruediv__, __rpow__ = _binary("div"), _binary("div", True), _binary("pow", True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rlshift__, __rshift__, __rrshift__ = (
        _binary(op, swap) for op in ("shl", "shr") for swap in (False, True)
    )
    __lt__, __gt__, __le__, __ge__ = _binary("lt"), _binary("lt", True), _binary("le"), _binary("le", True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]

    def __pow__(self, exponent: Operand) -> "Value":
        if isinstance(exponent, int) and 0 < exponent <= 16:
            return functools.reduce(operator.mul, [self] * exponent)
        return _combined("pow", self, exponent)

    def __neg__(self) -> "Value":
        return self * -1 if is_float(self.dtype) else 0 - self

    def __abs__(self) -> "Value":
        return function("fabs", self) if is_float(self.dtype) else self if self._expr.low >= 0 else maximum(self, -self)

    def __invert__(self) -> "Value":
        return (
            Value(expr.apply("not", self._expr), "bool")
            if self.dtype == "bool"
            else self ^ Value(expr.const(-1), "int64").astype(self.dtype)
        )

    def __bool__(self) -> NoReturn:
        raise here().mistake("a value is not known until the operator runs; use te.where, te.minimum, &, | and ~")

    __index__ = __float__ = __bool__

    def __repr__(self) -> str:
        return f"<a value of {self.dtype}>"


def converted(e: Expr, dtype: str) -> Expr:
    wide = expr.cast(e, expr.computed(dtype))
    return wide if wide.dtype == dtype else expr.apply("rounded", wide, value=dtype)


def constant(number: float, dtype: str) -> Expr:
    """The nearest value that the dtype has."""
    if dtype == "bool":
        return expr.const(bool(number), dtype)
    if not is_float(dtype):
        least, most = expr.range_of(dtype)
        require(not math.isnan(number), f"{dtype} has no NaN")
        return expr.const(min(max(number, least), most), dtype)
    return expr.const(ruda.full((), float(number), dtype).item(), expr.computed(dtype))


def value_of(x: object) -> Value:
    if isinstance(x, Value):
        return x
    if isinstance(x, np.generic) or (isinstance(x, (int, float)) and hasattr(x, "dtype")):
        name = dtype_name(x.dtype)
        return Value(constant(x.item() if isinstance(x, np.generic) else x, name), name, isinstance(x, int))
    if isinstance(x, (int, float)):
        name = (
            "bool" if isinstance(x, bool) else "float64" if isinstance(x, float) else "int64" if x < 2**63 else "uint64"
        )
        require(name == "float64" or -(2**63) <= x < 2**64, f"{x} does not fit in 64 bits")
        return Value(expr.const(x, name), name, is_weak=True)
    raise here().mistake(f"{x!r} is not a value or a number; index a tensor to get one of its elements")


def _promoted(a: Value, b: Value) -> str:
    if a._is_weak != b._is_weak:
        weak, strong = (a, b) if a._is_weak else (b, a)
        is_literal = weak._expr.op == "const" and not is_float(weak.dtype) and strong.dtype != "bool"
        if is_float(strong.dtype) or is_literal:
            return strong.dtype
    if "bfloat16" in (a.dtype, b.dtype) and a.dtype != b.dtype:
        return np.result_type(*(expr.computed(x.dtype) for x in (a, b))).name
    return a.dtype if a.dtype == b.dtype else np.result_type(a.dtype, b.dtype).name


def _alike(a: Value, b: Value, dtype: str) -> tuple[Expr, Expr]:
    if dtype == "int64" and all(
        not is_float(x.dtype) and max(-x._expr.low, x._expr.high) < INDEX_LIMIT for x in (a, b)
    ):
        return expr.cast(a._expr, INDEX), expr.cast(b._expr, INDEX)

    def cast(x: Value) -> Expr:
        if x._expr.op != "const" or not x._is_weak:
            return expr.cast(x._expr, expr.computed(dtype))
        require(
            is_float(dtype) or constant(x._expr.value, dtype).value == x._expr.value,
            f"{x._expr.value} does not fit {dtype}",
        )
        return constant(x._expr.value, dtype)

    return cast(a), cast(b)


def _combined(op: str, first: Operand, second: Operand) -> Value:
    a, b = value_of(first), value_of(second)
    dtype, is_bitwise = _promoted(a, b), op in ("and", "or", "xor", "shl", "shr")
    require(not (is_bitwise and is_float(dtype)), f"{dtype} has no bitwise operators")
    require(
        dtype != "bool" or op in ("and", "or", "xor", "eq", "ne"),
        "bools have no arithmetic or order; cast one with astype",
    )
    if op in ("div", "pow") and not is_float(dtype):
        dtype = "float64"
    x, y = _alike(a, b, dtype)
    is_exact = not is_bitwise and (op not in ("floordiv", "mod") or (y.op == "const" and y.value > 0))
    if x.dtype == INDEX and (
        not is_exact or (op == "mul" and max(-x.low, x.high) * max(-y.low, y.high) >= INDEX_LIMIT)
    ):
        x, y = expr.cast(x, "int64"), expr.cast(y, "int64")
    result = expr.apply("call", x, y, value="pow") if op == "pow" else expr.apply(op, x, y)
    return Value(result, "bool" if op in expr.COMPARISONS else dtype, a._is_weak and b._is_weak)


def function(name: str, x: Operand) -> Value:
    x = value_of(x)
    dtype = x.dtype if is_float(x.dtype) else "float64"
    return Value(expr.apply("call", expr.cast(x._expr, expr.computed(dtype)), value=name), dtype, x._is_weak)


def minimum(a: Operand, b: Operand) -> Value:
    """The lesser, or NaN if either is."""
    return _combined("min", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """The greater, or NaN if either is."""
    return _combined("max", a, b)


def clip(x: Operand, low: Operand, high: Operand) -> Value:
    """`minimum(maximum(x, low), high)`."""
    return minimum(maximum(x, low), high)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` if the condition holds, and else `b`. A side may read what is in bounds only when it is chosen."""
    first, second = value_of(a), value_of(b)
    dtype, flag = _promoted(first, second), expr.cast(value_of(condition)._expr, "bool")
    return Value(expr.where(flag, *_alike(first, second, dtype)), dtype, first._is_weak and second._is_weak)


def lengths(shape: Any) -> tuple[int, ...]:
    try:
        found = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    except TypeError:
        raise here().mistake(f"a shape is made of whole numbers, not {shape!r}") from None
    require(min(found, default=0) >= 0 and len(found) <= 32, f"{found} is not a shape")
    require(math.prod(filter(None, found)) < INDEX_LIMIT, f"shape {found} is too large")
    return found


def evaluated(shape: Sequence[int], element: Callable[..., Operand]) -> tuple[list[Expr], Value]:
    """The axes, which are named after the function's parameters, and its value on them."""
    require(callable(element), f"{element!r} is not a function of the indices")
    try:
        bound = inspect.signature(element).bind(*shape)
    except TypeError:
        raise here().mistake(f"the function must take {len(shape)} indices, for shape {tuple(shape)}") from None
    names = [name for name, given in bound.arguments.items() if not isinstance(given, tuple)]
    axes = [expr.axis(names[at] if at < len(names) else f"i{at}", length) for at, length in enumerate(shape)]
    return axes, value_of(element(*(Value(one, "int64", is_weak=True) for one in axes)))


def folded(kind: str, shape: int | Sequence[int], element: Callable[..., Operand]) -> Value:
    axes, term = evaluated(lengths(shape), element)
    count, e, dtype = math.prod(one.extent for one in axes), term._expr, term.dtype
    require(count > 0 or kind in ("add", "mul"), f"{kind} needs at least one term")
    if kind.startswith("arg"):
        require(len(axes) == 1 and dtype != "bool", f"{kind} takes numbers along one axis")
        return Value(expr.fold(kind, e, axes), "int64", is_weak=True)
    if is_float(dtype):
        return Value(expr.fold(kind, e, axes), dtype)
    if kind in ("min", "max"):
        total = expr.fold(kind, expr.cast(e, {"bool": "uint8", INDEX: "int64"}.get(e.dtype, e.dtype)), axes)
        return Value(expr.cast(total, dtype), dtype)
    # As in NumPy the result has 64 bits, but a sum that cannot need them is made in 32.
    dtype = "uint64" if dtype.startswith("uint") else "int64"
    summed = "int32" if kind == "add" and max(-e.low, e.high) * count < 2**31 else dtype
    return Value(expr.cast(expr.fold(kind, expr.cast(e, summed), axes), dtype), dtype)

"""The operations that a machine lacks, in terms of those that it has."""

import functools
import math

import ruda
from ruda._op import expr
from ruda._op.expr import INDEX, Expr, apply, const, is_float, node, where
from ruda._op.stage import Stage


def bits(e: Expr, dtype: str) -> Expr:
    return node("bits", dtype, e)


def _call(name: str, *operands: Expr | float) -> Expr:
    return apply("call", *operands, value=name)


def raw_type(stage: Stage) -> str:
    return {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}.get(stage.storage, stage.storage)


def padded_bytes(stage: Stage) -> int:
    return -(-stage.size * ruda.DType(stage.storage).itemsize // 64) * 64


def widened(stored: Expr, dtype: str) -> Expr:
    """An element as it is computed, from the bits in memory."""
    if dtype == "float16":
        return node("from_half", "float32", stored)
    if dtype == "bfloat16":
        return bits(apply("shl", node("convert", "uint32", stored), 16), "float32")
    return apply("ne", stored, 0) if dtype == "bool" else stored


def narrowed(e: Expr, dtype: str) -> Expr:
    """The bits in memory of an element."""
    if dtype in ("float16", "bfloat16") and e.op == "rounded" and e.value == dtype:
        e = e.args[0]
    if dtype == "float16":
        return node("to_half", "uint16", e)
    if dtype == "bfloat16":
        word = bits(e, "uint32")
        even = apply("add", apply("add", word, 0x7FFF), apply("and", apply("shr", word, 16), 1))
        return node("convert", "uint16", where(apply("ne", e, e), 0x7FC0, apply("shr", even, 16)))
    return expr.cast(e, "uint8" if dtype == "bool" else dtype)


def _edge(mode: str, at: Expr, length: int) -> Expr:
    if mode == "clamp":
        return apply("min", apply("max", at, 0), length - 1)
    period = {"wrap": length, "mirror": 2 * length - 2, "symmetric": 2 * length}[mode]
    turn = apply("mod", at, period)
    return turn if mode == "wrap" else apply("min", turn, apply("sub", period - (mode == "symmetric"), turn))


def _to_integer(x: Expr, dtype: str) -> Expr:
    least, most = expr.range_of(dtype)
    held = where(apply("le", most + 1, x), most, where(apply("le", x, least), least, node("convert", dtype, x)))
    return where(apply("ne", x, x), 0, held)


def _divided(op: str, a: Expr, b: Expr) -> Expr:
    """Python's `//` and `%`, from C's."""
    if a.dtype == INDEX:
        turns = max(0, -(a.low // b.value))
        raw = node("quotient" if op == "floordiv" else "remainder", INDEX, apply("add", a, turns * b.value), b)
        return node("sub", INDEX, raw, const(turns)) if op == "floordiv" and turns else raw
    if is_float(a.dtype):
        rest = _call("fmod", a, b)
        quotient = _call("rint", apply("div", apply("sub", a, rest), b))
    else:
        # Neither zero nor -1 reaches the machine, which would trap.
        is_zero, is_negation = apply("eq", b, 0), apply("eq", b, -1) if b.low < 0 else const(False, "bool")
        safe = b if b.low > 0 else where(apply("or", is_zero, is_negation), 1, b)
        quotient, rest = (node(name, a.dtype, a, safe) for name in ("quotient", "remainder"))
        quotient = where(is_zero, 0, where(is_negation, apply("sub", 0, a), quotient))
    is_over = apply("and", apply("ne", rest, 0), apply("ne", apply("lt", rest, 0), apply("lt", b, 0)))
    if op == "mod":
        return where(is_over, apply("add", rest, b), rest)
    whole = where(is_over, apply("sub", quotient, 1), quotient)
    return where(apply("eq", b, 0), apply("div", a, b), whole) if is_float(a.dtype) else whole


def _extreme(op: str, a: Expr, b: Expr) -> Expr:
    a, b = (b, a) if a.op == "const" else (a, b)
    is_second = apply("lt", b, a) if op == "min" else apply("lt", a, b)
    may_be_nan = b.op != "const" or math.isnan(b.value)
    return where(apply("or", is_second, apply("ne", b, b)) if may_be_nan else is_second, b, a)


def _shifted(op: str, a: Expr, count: Expr) -> Expr | None:
    """As in NumPy, a count that is negative or too large shifts everything out."""
    width = int(a.dtype.partition("int")[2])
    if count.low >= 0 and count.high < width:
        return None
    held = apply("min", apply("max", count, 0), width - 1)
    gone = apply("shr", a, width - 1) if op == "shr" and a.dtype[0] == "i" else const(0, a.dtype)
    return where(apply("eq", held, count), apply(op, a, held), gone)


def expansion(e: Expr) -> Expr | None:
    match e.op:
        case "load":
            return expr.cast(widened(Expr("fetch", raw_type(e.value), e.args, e.value), e.value.storage), e.dtype)
        case "rounded":
            return widened(narrowed(e.args[0], e.value), e.value)
        case "edge":
            return _edge(e.value[0], e.args[0], e.value[1])
        case "inside":
            return apply("and", apply("le", 0, e.args[0]), apply("lt", e.args[0], e.value))
        case "cast":
            [x] = e.args
            if x.dtype == "bool":
                return where(x, const(1, e.dtype), 0)
            return (
                _to_integer(x, e.dtype) if is_float(x.dtype) and not is_float(e.dtype) else node("convert", e.dtype, x)
            )
        case "floordiv" | "mod":
            return _divided(e.op, *e.args)
        case "min" | "max" if is_float(e.dtype):
            return _extreme(e.op, *e.args)
        case "xor" | "ne" | "eq" if e.args[0].dtype == "bool":
            differ = apply("and", apply("or", *e.args), apply("not", apply("and", *e.args)))
            return apply("not", differ) if e.op == "eq" else differ
        case "shl" | "shr":
            return _shifted(e.op, *e.args)
    return None


def _polynomial(x: Expr, coefficients: list[float]) -> Expr:
    """The constant term is first."""
    return functools.reduce(
        lambda total, one: _call("fmuladd", total, x, one), coefficients[-2::-1], const(coefficients[-1], x.dtype)
    )


LN2_HIGH, LN2_LOW = 0.693359375, math.log(2) - 0.693359375


def _exp(x: Expr) -> Expr:
    """`e^r * 2^k`. The power is applied in two halves, so that the result may be subnormal."""
    x, rounder = apply("min", apply("max", x, -104), 89), const(1.5 * 2**23, "float32")
    shifted = _call("fmuladd", x, 1 / math.log(2), rounder)
    k, whole = apply("sub", shifted, rounder), apply("sub", bits(shifted, "int32"), bits(rounder, "int32"))
    result = _polynomial(
        _call("fmuladd", k, -LN2_LOW, _call("fmuladd", k, -LN2_HIGH, x)), [1 / math.factorial(n) for n in range(8)]
    )
    half = apply("shr", whole, 1)
    for power in (half, apply("sub", whole, half)):
        result = apply("mul", result, bits(apply("shl", apply("add", power, 127), 23), "float32"))
    return result


def _log(x: Expr) -> Expr:
    """`k ln 2 + 2 atanh(s)`, for `x = 2^k (1 + s) / (1 - s)`."""
    is_tiny = apply("lt", x, 2.0**-126)
    word = bits(where(is_tiny, apply("mul", x, 2.0**24), x), "int32")
    power = apply("shr", apply("sub", word, 0x3F3504F3), 23)
    f = apply("sub", bits(apply("sub", word, apply("shl", power, 23)), "float32"), 1)
    k, s = (
        apply("sub", expr.cast(power, "float32"), where(is_tiny, const(24, "float32"), 0)),
        apply("div", f, apply("add", f, 2)),
    )
    square = apply("mul", s, s)
    near = _call(
        "fmuladd", s, apply("sub", apply("mul", square, _polynomial(square, [2 / n for n in (3, 5, 7, 9)])), f), f
    )
    finite = _call("fmuladd", k, LN2_HIGH, _call("fmuladd", k, LN2_LOW, near))
    special = where(apply("eq", x, 0), -math.inf, where(apply("lt", x, 0), math.nan, x))
    return where(apply("and", apply("lt", 0, x), apply("lt", x, math.inf)), finite, special)


def _tanh(x: Expr) -> Expr:
    size, series = (
        _call("fabs", x),
        [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875],
    )
    far = apply("sub", 1, apply("div", 2, apply("add", _exp(apply("add", size, size)), 1)))
    near = apply("mul", x, _polynomial(apply("mul", x, x), series))
    return where(apply("lt", size, 0.5), near, _call("copysign", far, x))


# The library's own would be called for one lane at a time.
IN_LANES = {"exp": _exp, "log": _log, "tanh": _tanh}

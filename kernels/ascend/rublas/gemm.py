"""Matrix products on the cube unit, in FRACTAL_NZ.

The cube takes float16. A float32 operand is scaled, line by line, to fill that range, and is cut into three terms of
eleven bits each. A line is a row of `a` or a column of `b`.
"""

from __future__ import annotations

from kernels.ascend.ruda import floats
from kernels.ascend.ruda.move import numbers
from kernels.ascend.ruda.te import PRECISE, Value, dsl, operator

# Each term is this much smaller than the one before, and is stored this much larger.
TERM_RATIO = 2.0**11
# A least-squares fit of Q(x) * exp(x^2 / 2) / t in t = 1 / (1 + 0.3125 x), where Q is the normal distribution's tail.
# Its relative error is under 6e-8 up to 14.5, beyond which float32 has no Q.
TAIL_SLOPE, TAIL_LIMIT = 0.3125, 14.5
TAIL = (
    *(0.124668316, 0.124684752, 0.112500538, 0.0868573278, 0.0659467539),
    *(-0.0239322741, 0.102443788, -0.174023274, 0.101957373, -0.0211033278),
)


@operator
def scales(x: Value, *, axes: list[int]) -> list[Value]:
    """For each line a power of two, and its inverse. Its square takes the line's largest element to 2^12 to 2^15."""
    largest = abs(x).through(dsl.reduce_max, axes, **PRECISE)
    down, up = floats.moderation(largest)
    power = floats.leading_power((largest * down * down).at_least(2.0**-60).through(dsl.vrsqrt))
    inverse = floats.leading_power(power.through(dsl.vrec) * 1.5)
    return [power * down * 2.0**7, inverse * up * 2.0**-7]


@operator
def split(x: Value, scale: Value, *, count: int) -> list[Value]:
    scale = scale.broadcast(x.shape)
    rest = x * scale * scale
    terms = [rest.to("float16")]
    while len(terms) < count:
        rest = (rest - terms[-1].to("float32")) * TERM_RATIO
        terms.append(rest.to("float16"))
    return terms


@operator
def product(a: Value, b: Value, earlier: Value | None = None, *, trans: list[bool], next_order: bool) -> Value:
    """Adds the products of lesser terms, which are of the `next_order` or of this one."""
    formats = {"format_a": "FRACTAL_NZ", "format_b": "FRACTAL_NZ", "format_out": "FRACTAL_NZ"}
    if a.dtype == "int8":
        return a.through(dsl.gemm, b, {**formats, "format_b": "FRACTAL_Z", "dst_dtype": "int32"})
    total = a.through(dsl.matmul, b, trans_a=trans[0], trans_b=trans[1], dst_dtype="float32", **formats)
    if earlier is None:
        return total
    return total + (earlier * (1 / TERM_RATIO) if next_order else earlier)


@operator
def unscale(total: Value, *inverses: Value) -> Value:
    first, *others = (inverse.broadcast(total.shape) for inverse in inverses)
    inverse = first * others[0] if others else first
    return total * inverse * inverse


def _gelu(x: Value) -> Value:
    size = abs(x).at_most(TAIL_LIMIT)
    t = floats.reciprocal(size * TAIL_SLOPE + 1)
    return x.at_least(0) - size * t * floats.polynomial(t, TAIL) * floats.exp(size * size * -0.5)


def _silu(x: Value) -> Value:
    return x * floats.sigmoid(x, floats.exp(-abs(x)))


@operator
def finish(*operands: Value, flags: list[bool], names: list[str], activation: str | None) -> Value:
    """`activation(alpha * product + beta * c)`. `names` says which of the four are given."""
    given = dict(zip(names, numbers(operands, flags, operands[0].dtype)))
    total = given["product"] * given["alpha"] if "alpha" in given else given["product"]
    if "c" in given:
        total += given["c"] * given["beta"] if "beta" in given else given["c"]
    if activation == "relu":
        return total.at_least(0)
    return {"gelu": _gelu, "silu": _silu}[activation](total) if activation else total

"""Matrix products on the cube unit, in FRACTAL_NZ.

The cube takes float16. A float32 operand is scaled, line by line, to fill that range, and is cut into three terms of
eleven bits each. A line is a row of `a` or a column of `b`.
"""

from __future__ import annotations

from kernels.ascend.ruda import activations, floats
from kernels.ascend.ruda.move import numbers
from kernels.ascend.ruda.te import PRECISE, Value, dsl, operator

# Each term is this much smaller than the one before, and is stored this much larger.
TERM_RATIO = 2.0**11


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


@operator
def finish(*operands: Value, flags: list[bool], names: list[str], activation: str | None) -> Value:
    """`activation(alpha * product + beta * c)`. `names` says which of the four are given."""
    given = dict(zip(names, numbers(operands, flags, operands[0].dtype)))
    total = given["product"] * given["alpha"] if "alpha" in given else given["product"]
    if "c" in given:
        total += given["c"] * given["beta"] if "beta" in given else given["c"]
    return activations.BY_NAME[activation](total) if activation else total

"""Operators whose results share their operand's memory."""

from collections.abc import Sequence

from ruda_torch._compile.rules.table import Rules
from ruda_torch._compile.values import Builder, Value

RULES = rule = Rules()
rule("alias detach")(lambda b, x: x)
rule("view.default _unsafe_view reshape")(lambda b, x, shape: x.reshape(shape))
rule("permute")(lambda b, x, order: x.transpose(order))
rule("t")(lambda b, x: x.transpose(range(x.rank)[::-1]))


@rule("transpose.int")
def transpose(b: Builder, x: Value, first: int, second: int) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.transpose([swapped.get(axis, axis) for axis in range(x.rank)])


@rule("expand")
def expand(b: Builder, x: Value, shape: Sequence[int], implicit: bool = False) -> Value:
    return x.broadcast([x.shape[at] if shape[at] < 0 else shape[at] for at in range(-len(shape), 0)])


@rule("unsqueeze")
def unsqueeze(b: Builder, x: Value, dim: int) -> Value:
    axis = dim % (x.rank + 1)
    return x.reshape([*x.shape[:axis], 1, *x.shape[axis:]])


@rule("squeeze")
def squeeze(b: Builder, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    given = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    return x.without([x.axis(axis) for axis in given if x.rank and x.shape[axis] == 1])


@rule("slice.Tensor")
def slice_(
    b: Builder, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    positions = range(x.shape[dim])[start:end:step]
    return x.narrow(dim, positions.start, len(positions), step if len(positions) > 1 else 1)


@rule("select.int")
def select(b: Builder, x: Value, dim: int, index: int) -> Value:
    return x.narrow(dim, range(x.shape[dim])[index], 1).without([x.axis(dim)])


@rule("split_with_sizes")
def split(b: Builder, x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return [x.narrow(dim, sum(sizes[:at]), size) for at, size in enumerate(sizes)]

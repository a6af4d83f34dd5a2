"""What each node of the DSL's graph means on the CPU and CUDA, as a stage."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ruda._op import expr, values
from ruda._op.expr import INDEX, Expr, apply, where
from ruda._op.stage import Stage, copy_of, define
from ruda._op.values import Value
from ruda._te.graph import Tensor as Node
from ruda._te.patterns import CUBE_SIDE
from ruda._te.windows import Window

Index = list[Expr]
ROUNDINGS = {"round": "rint", "round_half_up": "round"}


def stage_of(node: Node, name: str) -> Stage:
    if "stage" not in node.attributes:
        sources = [stage_of(source, name) for source in node.inputs]
        if node.op == "concat":
            action = {"kind": "concatenate", "axis": node.attributes["axis"]}
            stage = Stage(name, node.shape, node.dtype, action=action, sources=tuple(sources))
        elif node.op == "product":
            stage = _product(node, name, *sources)
        else:
            element = ELEMENTS.get(node.op, _elementwise)(node, *sources)
            stage = define(name, node.shape, node.dtype, element)
        node.attributes["stage"] = stage
    found: Stage = node.attributes["stage"]
    return found


def typed(stage: Stage, index: Sequence[Expr]) -> Expr:
    """An element, in its own dtype even if it is known to be a small int64."""
    return expr.cast(stage[index], expr.computed(stage.dtype))


def position(at: Expr) -> Value:
    return Value(at, "int64", is_weak=True)


def at_positions(stage: Stage, index: Sequence[Any]) -> Expr:
    return typed(stage, [expr.cast(values.value_of(at)._expr, INDEX) for at in index])


def unflattened(flat: Expr, shape: Sequence[int]) -> Index:
    steps = [max(1, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return [
        apply("mod", apply("floordiv", flat, step), max(length, 1)) for step, length in zip(steps, shape, strict=True)
    ]


def _elementwise(node: Node, *sources: Stage) -> Callable[[Index], Expr]:
    def element(index: Index) -> Expr:
        operands, dtype = [typed(source, index) for source in sources], expr.computed(node.dtype)
        match node.op, node.attributes.get("operation", ""):
            case "constant", _:
                return values.constant(node.attributes["value"], node.dtype)
            case "compare", "gt" | "ge" as test:
                return apply({"gt": "lt", "ge": "le"}[test], *operands[::-1])
            case "compare", test:
                return apply(test, *operands)
            case "select", _:
                return where(*operands)
            case "cast", _:
                return values.converted(operands[0], node.dtype)
            case "round", _:
                mode = node.attributes["mode"]
                return expr.cast(apply("call", *operands, value=ROUNDINGS.get(mode, mode)), dtype)
            case "abs" | "not", _:
                x = Value(operands[0], node.dtype)
                return expr.cast((abs(x) if node.op == "abs" else ~x)._expr, dtype)
            case "rec", _:
                return apply("div", 1, *operands)
            case "rsqrt", _:
                return apply("div", 1, apply("call", *operands, value="sqrt"))
            case "exp" | "log" | "sqrt", _:
                return apply("call", *operands, value=node.op)
        return apply(node.op, *operands)

    return element


def _broadcast(node: Node, source: Stage) -> Callable[[Index], Expr]:
    return lambda index: typed(source, index[len(index) - len(source.shape) :])


def _transpose(node: Node, source: Stage) -> Callable[[Index], Expr]:
    return lambda index: typed(source, [index[node.attributes["axes"].index(axis)] for axis in range(len(index))])


def _rearranged(node: Node, source: Stage) -> Callable[[Index], Expr]:
    def element(index: Index) -> Expr:
        places = [at._expr for at in node.attributes["source"](list(map(position, index)))]
        flags = [expr.inside(at, length) for at, length in zip(places, source.shape, strict=True)]
        is_inside = functools.reduce(functools.partial(apply, "and"), flags, expr.const(True, "bool"))
        return where(is_inside, typed(source, places), values.constant(node.attributes["padding"], node.dtype))

    return element


def _packed(node: Node, flags: Stage) -> Callable[[Index], Expr]:
    def element(index: Index) -> Expr:
        bits = [flags[[*index[:-1], expr.affine([(index[-1], 8)], bit)]] for bit in range(8)]
        terms = [where(flag, expr.const(1 << bit, "uint8"), 0) for bit, flag in enumerate(bits)]
        return functools.reduce(functools.partial(apply, "or"), terms)

    return element


def _unpacked(node: Node, bits: Stage) -> Callable[[Index], Expr]:
    def element(index: Index) -> Expr:
        byte, bit = bits[[*index[:-1], apply("floordiv", index[-1], 8)]], apply("mod", index[-1], 8)
        return apply("ne", apply("and", apply("shr", byte, expr.cast(bit, "uint8")), 1), 0)

    return element


def _reduce(node: Node, source: Stage) -> Callable[[Index], Expr]:
    def element(index: Index) -> Expr:
        folded = {axis: expr.axis(f"k{axis}", source.shape[axis]) for axis in sorted(node.attributes["axes"])}
        kept = [at for axis, at in enumerate(index) if len(index) < len(source.shape) or axis not in folded]
        rest, kind = iter(kept), node.attributes["fold"]
        term = typed(source, [folded[axis] if axis in folded else next(rest) for axis in range(len(source.shape))])
        total = expr.fold("add" if kind == "mean" else kind, term, list(folded.values()))
        return apply("div", total, math.prod(axis.extent for axis in folded.values())) if kind == "mean" else total

    return element


def joined_rows(
    kind: str, row: Callable[[Expr], Expr], first: Expr, end: Expr, most: int, start: Expr, is_added_to: bool
) -> Expr:
    """Rows `first` to `end` of a list, of which there are at `most` so many, joined to `start` or else in its place."""
    count, step = apply("sub", end, first), expr.axis("member", max(most, 1))
    if kind == "update":
        return where(apply("lt", 0, count), row(apply("sub", end, 1)), start)
    inner = {"sub": "add", "mean": "add", "div": "mul"}.get(kind, kind)
    total = expr.fold(inner, row(apply("add", first, step)), [step], count)
    if is_added_to:
        return apply(kind, start, total)
    if kind == "mean":
        mean = apply("div", expr.cast(total, "float64"), expr.cast(count, "float64"))
        total = expr.cast(mean, total.dtype)
    return where(apply("lt", 0, count), total, start)


def _segment(node: Node, rows: Stage, start: Stage | None = None) -> Callable[[Index], Expr]:
    members = node.attributes["members"]
    tables = [list(itertools.chain(*members)), [0, *itertools.accumulate(map(len, members))]]
    order, starts = (Stage("a table", (len(table),), "int64", values=table) for table in tables)

    def element(index: Index) -> Expr:
        first, end = (small(starts[[apply("add", index[0], step)]], order.size) for step in (0, 1))
        own = typed(start, index) if start else values.constant(node.attributes["empty"], node.dtype)

        def row(at: Expr) -> Expr:
            return typed(rows, [small(order[[at]], rows.shape[0]), *index[1:]])

        return joined_rows(
            node.attributes["fold"], row, first, end, max(map(len, members), default=0), own, bool(start)
        )

    return element


def small(number: Expr, most: int) -> Expr:
    """A loaded number that is known to be from zero to `most`, as an index."""
    wide = expr.cast(number, "int64")
    return expr.cast(apply("min", apply("max", wide, 0), most), INDEX)


def _matrix(stage: Stage) -> Stage:
    """In rows, and stored in its own dtype, which is what rublas is quickest on."""
    if len(stage.shape) == 2:
        matrix = stage if stage.is_stored else copy_of(stage)
    else:
        across, down, height, width = stage.shape

        def element(index: Index) -> Expr:
            row, column = map(position, index)
            return at_positions(stage, [column // width, row // height, row % height, column % width])

        matrix = define(stage.name, (down * height, across * width), stage.dtype, element)
    matrix.is_stored = True
    return matrix


def _bias(bias: Stage | None, channel: Value, dtype: str) -> Expr:
    if bias is None:
        return expr.const(0, dtype)
    element = expr.cast(bias[unflattened(channel._expr, bias.shape)], dtype)
    return where(expr.inside(channel._expr, bias.size), element, 0)


def _product(node: Node, name: str, a: Stage, b: Stage, bias: Stage | None = None) -> Stage:
    action = {"kind": "matmul", "transposed": node.attributes["flipped"]}
    product = Stage(name, node.attributes["sizes"][:2], node.dtype, action=action, sources=(_matrix(a), _matrix(b)))

    def element(index: Index) -> Expr:
        at = list(map(position, index))
        row, column = at if len(at) == 2 else (at[1] * CUBE_SIDE + at[2], at[0] * CUBE_SIDE + at[3])
        total = at_positions(product, [row, column])
        return apply("add", total, _bias(bias, column, node.dtype)) if bias else total

    return define(name, node.shape, node.dtype, element) if bias or len(node.shape) == 4 else product


def _tap(window: Window, output: Value, name: str) -> tuple[Expr, Value]:
    tap = expr.axis(name, window.taps)
    return tap, output * window.stride + position(tap) * window.dilation - window.before


def _pixel(images: Stage, index: Sequence[Value], padding: float) -> Expr:
    is_inside = apply("and", *(expr.inside(index[axis]._expr, images.shape[axis]) for axis in (2, 3)))
    return where(is_inside, at_positions(images, index), padding)


def _convolution(node: Node, data: Stage, weight: Stage, bias: Stage | None = None) -> Callable[[Index], Expr]:
    (down, along), blocks = node.attributes["windows"], data.shape[1] // node.attributes["groups"]

    def element(index: Index) -> Expr:
        image, n1, pixel, n0 = map(position, index)
        block, c0 = expr.axis("block", blocks), expr.axis("c0", CUBE_SIDE)
        (i, h), (j, w) = _tap(down, pixel // along.outputs, "i"), _tap(along, pixel % along.outputs, "j")
        c1 = n1 // weight.shape[1] * blocks + position(block)
        tap = (c1 * down.taps + position(i)) * along.taps + position(j)
        factor = at_positions(weight, [tap, n1 % weight.shape[1], n0, position(c0)])
        total = expr.fold(
            "add", apply("mul", _pixel(data, [image, c1, h, w, position(c0)], 0), factor), [block, i, j, c0]
        )
        return apply("add", expr.cast(total, node.dtype), _bias(bias, n1 * CUBE_SIDE + n0, node.dtype))

    return element


def _pooling(node: Node, images: Stage) -> Callable[[Index], Expr]:
    (down, along), is_max = node.attributes["windows"], node.attributes["is_max"]

    def element(index: Index) -> Expr:
        image, c1, row, column, c0 = map(position, index)
        (i, h), (j, w) = _tap(down, row, "i"), _tap(along, column, "j")
        total = expr.fold(
            "max" if is_max else "add", _pixel(images, [image, c1, h, w, c0], -math.inf if is_max else 0), [i, j]
        )
        sides = zip((down, along), (row, column), node.attributes["counted"], strict=True)
        height, width = (window.counted_taps(at, pads, values.minimum) for window, at, pads in sides)
        return total if is_max else apply("div", total, expr.cast((height * width)._expr, total.dtype))

    return element


ELEMENTS: dict[str, Callable[..., Callable[[Index], Expr]]] = {
    "broadcast": _broadcast,
    "transpose": _transpose,
    "rearranged": _rearranged,
    "packed": _packed,
    "unpacked": _unpacked,
    "reduce": _reduce,
    "segment": _segment,
    "convolution": _convolution,
    "pooling": _pooling,
}

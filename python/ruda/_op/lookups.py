"""The DSL's functions whose indices are data. The Ascend 310 has none of them, so they go straight to stages."""

import math
from collections.abc import Callable, Sequence

from ruda._op import expr
from ruda._op.expr import Expr, apply, where
from ruda._op.meanings import Index, joined_rows, small, typed, unflattened
from ruda._op.stage import Stage, define
from ruda._te.chip import check
from ruda._te.graph import Tensor as Node
from ruda._te.graph import require
from ruda._te.patterns import axis_of

REDUCTIONS = ("update", "add", "sub", "mul", "div", "min", "max")


def _stage(node: Node) -> Stage:
    stage: Stage = node.attributes["stage"]
    return stage


def _node(stage: Stage, checks: Sequence[Stage] = ()) -> Node:
    stage.sources += tuple(checks)
    stage.schedule.is_kept |= bool(checks)
    return Node("computed", stage.shape, stage.dtype, attributes={"stage": stage})


def _coordinates(indices: Node, lengths: Sequence[int], is_stacked: bool) -> tuple[list[Stage], list[Stage]]:
    """A stage for each coordinate, and one that refuses it if it is out of range."""
    require(
        isinstance(indices, Node) and "int" in indices.dtype, f"indices must be a tensor of integers, not {indices!r}"
    )
    source = _stage(indices)

    def column(at: int) -> Stage:
        return define(
            "indices", indices.shape[:-1], indices.dtype, lambda index: typed(source, [*index, expr.const(at)])
        )

    columns = [column(at) for at in range(len(lengths))] if is_stacked else [source]
    actions = [{"kind": "check_indices", "bound": length} for length in lengths]
    return columns, [
        Stage("a check", (0,), "bool", action=action, sources=(one,))
        for one, action in zip(columns, actions, strict=True)
    ]


def _gathered(params: Node, indices: Node, axis: int, batch: int, is_stacked: bool) -> Node:
    listed, depth = (indices.shape[:-1], indices.shape[-1]) if is_stacked else (indices.shape, 1)
    fits = (
        0 <= batch <= min(axis, len(listed))
        and params.shape[:batch] == listed[:batch]
        and axis + depth <= len(params.shape)
    )
    require(fits, f"{indices} cannot index {params} at axis {axis}, with {batch} batch axes")
    lengths, end = params.shape[axis : axis + depth], axis + len(listed) - batch
    columns, checks = _coordinates(indices, lengths, is_stacked)

    def element(index: Index) -> Expr:
        found = [
            small(column[index[:batch] + index[axis:end]], max(length - 1, 0))
            for column, length in zip(columns, lengths, strict=True)
        ]
        return typed(_stage(params), [*index[:axis], *found, *index[end:]])

    shape = (*params.shape[:axis], *listed[batch:], *params.shape[axis + depth :])
    return _node(define("gather", shape, params.dtype, element), checks)


def gather(params: Node, indices: Node, axis: int | None = None, batch_dims: int = 0) -> Node:
    check("gather", params)
    check("gather", indices)
    return _gathered(params, indices, axis_of(batch_dims if axis is None else axis, params), batch_dims, False)


def gather_nd(params: Node, indices: Node, batch_dims: int = 0) -> Node:
    check("gather_nd", params)
    check("gather_nd", indices)
    axis_of(-1, indices)
    return _gathered(params, indices, batch_dims, batch_dims, True)


def _order(keys: Stage, axis: int, descending: bool = False) -> Stage:
    action = {"kind": "argsort", "axis": axis, "descending": descending}
    return Stage("an order", keys.shape, "int64", action=action, sources=(keys,))


def _scatter(name: str, is_stacked: bool) -> Callable[..., Node]:
    def function(
        var: Node, indices: Node, update: Node, reduction: str, scatter_axis: int = 0, is_ref: bool = True
    ) -> Node:
        """The updates are sorted by their places, so that each place finds its own and nothing races."""
        check(name, var, update)
        check("gather", indices)
        require(reduction in REDUCTIONS, f"reduction is one of {REDUCTIONS}, not {reduction!r}")
        require(reduction != "div" or "float" in var.dtype, "only floats can be divided")
        listed, depth = (indices.shape[:-1], indices.shape[axis_of(-1, indices)]) if is_stacked else (indices.shape, 1)
        axis, count = axis_of(scatter_axis, var), math.prod(listed)
        lengths, wanted = var.shape[axis : axis + depth], (*var.shape[:axis], *listed, *var.shape[axis + depth :])
        require(
            update.shape == wanted and len(lengths) == depth,
            f"for {var} and {indices} the update must be {list(wanted)}, not {update}",
        )
        columns, checks = _coordinates(indices, lengths, is_stacked)

        def place(index: Index) -> Expr:
            found = [
                small(column[unflattened(index[0], listed)], length)
                for column, length in zip(columns, lengths, strict=True)
            ]
            return expr.flattened(found, lengths)

        places = define("the places", (count,), "int64", place)
        places.schedule.is_kept, order = True, _order(places, 0)

        def start(index: Index) -> Expr:
            below = expr.const(0)
            for step in (1 << power for power in reversed(range(count.bit_length()))):
                probe = apply("add", below, step - 1)
                is_below = apply(
                    "and", apply("lt", probe, count), apply("lt", places[[small(order[[probe]], count)]], index[0])
                )
                below = apply("add", below, where(is_below, expr.const(step), 0))
            return below

        starts = define("the starts", (math.prod(lengths) + 1,), "int64", start)
        starts.schedule.is_kept = True

        def element(index: Index) -> Expr:
            def row(at: Expr) -> Expr:
                own = unflattened(small(order[[at]], count), listed)
                return typed(_stage(update), [*index[:axis], *own, *index[axis + depth :]])

            flat = expr.flattened(index[axis : axis + depth], lengths)
            first, end = (starts[[apply("add", flat, step)]] for step in (0, 1))
            return joined_rows(reduction, row, first, end, count, typed(_stage(var), index), True)

        return _node(define(name, var.shape, var.dtype, element), checks)

    return function


def topk(
    x: Node,
    k: int,
    sort_axis: int = -1,
    direction: str = "ascend",
    return_type: str = "value",
    indices_dtype: str | None = None,
) -> Node | list[Node]:
    check("topk", x)
    axis = axis_of(sort_axis, x)
    require(direction in ("ascend", "descend"), f"direction is ascend or descend, not {direction!r}")
    require(return_type in ("value", "indices", "both"), f"return_type is value, indices or both, not {return_type!r}")
    require(indices_dtype in (None, "int32", "int64"), f"indices_dtype is int32 or int64, not {indices_dtype!r}")
    require(
        isinstance(k, int) and 0 <= k <= x.shape[axis],
        f"k is {k!r}, and axis {axis} of {x} has {x.shape[axis]} elements",
    )
    order, dtype = _order(_stage(x), axis, direction == "descend"), indices_dtype or "int32"
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])

    def element(index: Index) -> Expr:
        return typed(_stage(x), [*index[:axis], small(order[index], x.shape[axis]), *index[axis + 1 :]])

    found = [
        define("sorted", shape, x.dtype, element),
        define("positions", shape, dtype, lambda index: expr.cast(order[index], dtype)),
    ]
    return list(map(_node, found)) if return_type == "both" else _node(found[return_type == "indices"])


def sort(
    x: Node,
    sort_axis: int = -1,
    direction: str = "ascend",
    return_type: str = "value",
    indices_dtype: str | None = None,
) -> Node | list[Node]:
    check("sort", x)
    return topk(x, x.shape[axis_of(sort_axis, x)], sort_axis, direction, return_type, indices_dtype)


LOOKUPS: dict[str, Callable[..., object]] = {
    "gather": gather,
    "gather_nd": gather_nd,
    "scatter": _scatter("scatter", False),
    "scatter_nd": _scatter("scatter_nd", True),
    "sort": sort,
    "topk": topk,
}

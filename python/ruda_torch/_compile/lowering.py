"""From one of torch's nodes to a graph's values."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import tree_leaves

from ruda._native.graph import Graph
from ruda_torch._compile.rules import RULES, VIEWS, name_of
from ruda_torch._compile.values import Builder, Value, dtype_name, require

Node: TypeAlias = Any


def source_of(node: Node) -> Node:
    """The node that has several results, if this picks one of them; else itself."""
    return node.args[0] if node.target is operator.getitem else node


def is_view(node: Node) -> bool:
    return name_of(source_of(node).target) in VIEWS


def example(number: Any) -> Any:
    """The value that a symbol had when it was traced. `int` would tie the graph to it."""
    found = number.node.hint if isinstance(number, (torch.SymInt, torch.SymFloat, torch.SymBool)) else number
    require(isinstance(found, (int, float)))
    return found


def lower(builder: Builder, node: Node, value_of: Callable[[Node], Any]) -> Any:
    arguments, options = torch.fx.map_arg((node.args, node.kwargs), value_of)
    if node.target is operator.getitem:
        return operator.getitem(*arguments)
    builder.name = node.name
    builder.dtype = next(x.dtype for x in tree_leaves(node.meta["val"]) if x is not None)
    builder.wanted = {user.args[1] for user in node.users if user.target is operator.getitem}
    return RULES[name_of(node.target)](builder, *arguments, **options)


def can_lower(node: Node, device: Any) -> bool:
    """Tries the node's rule on operands like those that torch has traced, and compares the results with torch's."""
    builder = Builder(Graph())

    def spec(x: Any) -> tuple[tuple[int, ...], Any]:
        require(isinstance(x, torch.Tensor) and x.device == device and x.layout == torch.strided and not x.is_nested)
        return tuple(map(example, x.shape)), x.dtype

    def stand_in(source: Node) -> Any:
        if not isinstance(x := source.meta.get("val"), torch.Tensor):
            return example(x)
        return Value(builder, builder.graph.input(spec(x)[0], dtype_name(x.dtype)))

    try:
        require(name_of(node.target) in RULES and device.type in ("cpu", "cuda", "ruda"))
        expected = node.meta.get("val")
        require(any(isinstance(x, torch.Tensor) for x in tree_leaves(expected)))
        found = lower(builder, node, stand_in)
        pairs = (
            [(found, expected)] if isinstance(found, Value) else [(found[at], expected[at]) for at in builder.wanted]
        )
        return all(ours is not None and (ours.shape, ours.dtype) == spec(theirs) for ours, theirs in pairs)
    except (NotImplementedError, ValueError, TypeError, IndexError, OverflowError):
        return False

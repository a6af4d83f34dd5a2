"""Cuts a graph into segments that Ruda runs, with what it lacks between them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ruda_torch._compile import lowering
from ruda_torch._compile.lowering import Node, is_view, source_of
from ruda_torch._compile.segment import Segment


def _tensors(node: Node) -> list[Any]:
    return [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def _stages(nodes: Sequence[Node], ours: Collection[Node]) -> dict[Node, int]:
    """Stage `2 * n` is torch's, and `2 * n + 1` a segment. Each node is as early as it can be; torch's random numbers
    and checks also keep their order. A view has the stage of what it is made from."""
    stages: dict[Node, int] = {}
    latest = 0
    for node in nodes:
        stage = max((stages[source] for source in node.all_input_nodes), default=0)
        if node in ours:
            stage |= not is_view(node)
        else:
            stage += stage % 2
            if node.op == "call_function" and (
                node.is_impure() or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            ):
                stage = latest = max(stage, latest)
        stages[node] = stage
    return stages


def split(
    module: Any, frozen: Collection[int], skipped: Sequence[str]
) -> tuple[Callable[[list[Any]], Any], Counter[str]]:
    """Also counts the operators that are left to torch. `frozen` has the positions of the inputs that never change."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    *nodes, output = module.graph.nodes
    devices = [x.device for node in nodes for x in _tensors(node)]
    device = next((own for own in devices if own.type != "cpu"), torch.device("cpu"))
    ours: set[Node] = set()
    for node in nodes:
        if source_of(node) in ours if source_of(node) is not node else lowering.can_lower(node, device):
            ours.add(node)
    stages, views = _stages(nodes, ours), {node for node in ours if is_view(node)}
    weights = {node for at, node in enumerate(module.graph.find_nodes(op="placeholder")) if at in frozen}

    # Both sides make the views that they need for themselves, since those cost nothing.
    members: dict[int, set[Node]] = defaultdict(set)
    by_torch = {node for node in nodes if node not in ours} | {output}
    exported: set[Node] = set()
    for node in [output, *reversed(nodes)]:
        if node in ours and node not in views:
            members[stages[node]].add(node)
        segments = [stage for stage, own in members.items() if node in own]
        for source in node.all_input_nodes:
            if source in views:
                by_torch.update([source] * (node in by_torch))
                for stage in segments:
                    members[stage].add(source)
            elif source in ours and (node in by_torch or any(stage != stages[source] for stage in segments)):
                exported.add(source)

    graph, copies = torch.fx.Graph(), dict[Node, Node]()
    for stage in range(max(stages.values(), default=0) + 1):
        if own := members.get(stage):
            segment = Segment([node for node in nodes if node in own], exported, weights, device, skipped)
            call = graph.call_function(segment.as_function(), tuple(copies[node] for node in segment.inputs))
            copies.update({node: torch.fx.Proxy(call)[at].node for at, node in enumerate(segment.outputs)})
        for node in nodes:
            if stages[node] == stage and node in by_torch:
                copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.node_copy(output, copies.__getitem__)
    forward = torch.fx.GraphModule(module, graph).forward

    def program(arguments: list[Any]) -> Any:
        given = arguments.copy()
        arguments.clear()
        return forward(*given)

    program._boxed_call = True  # type: ignore[attr-defined]
    left = (node.target for node in nodes if node not in ours and _tensors(node))
    return program, Counter(str(op) for op in left if getattr(op, "namespace", "ruda") != "ruda" and not op.is_view)

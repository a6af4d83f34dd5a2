"""Nodes that run in one call."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from ruda._native.graph import Graph, Network
from ruda._timing import Timing, timings
from ruda_torch._compile.lowering import Node, example, lower
from ruda_torch._compile.values import Builder, Value

_profiles: list[list[Timing]] = []


@contextlib.contextmanager
def profile() -> Iterator[list[Timing]]:
    """Gives a list, which gets the steps that `torch.compile(backend="ruda")` runs meanwhile, each with its time."""
    steps: list[Timing] = []
    _profiles.append(steps)
    try:
        yield steps
    finally:
        _profiles[:] = [other for other in _profiles if other is not steps]


class Segment:
    """Its inputs are tensors, then frozen weights, and then numbers. Each set of shapes and numbers gets a plan."""

    def __init__(
        self,
        nodes: Sequence[Node],
        exported: Collection[Node],
        frozen: Collection[Node],
        device: Any,
        skipped: Sequence[str],
    ) -> None:
        inside = set(nodes)
        read = {source: None for node in nodes for source in node.all_input_nodes if source not in inside}
        numbers = [node for node in read if not isinstance(node.meta["val"], torch.Tensor)]
        weights = [node for node in read if node in frozen and node not in numbers]
        self.inputs = [*(node for node in read if node not in frozen and node not in numbers), *weights, *numbers]
        self.outputs = [node for node in nodes if node in exported]
        self._nodes, self._device, self._skipped = nodes, device, skipped
        self._weights = slice(len(read) - len(weights) - len(numbers), len(read) - len(numbers))
        # torch has planned its own views of the results for these orders.
        strides = [[example(stride) for stride in node.meta["val"].stride()] for node in self.outputs]
        self._orders = [sorted(range(len(own)), key=own.__getitem__, reverse=True) for own in strides]
        self._networks: dict[tuple[int, ...], tuple[Network, list[int], list[Any]]] = {}

    def as_function(self) -> Callable[..., list[Any]]:
        def segment(*arguments: Any) -> list[Any]:
            # The first array says where the work goes.
            tensors = arguments[: self._weights.start] or [torch.empty(0, device=self._device)]
            key, trace = repr(arguments[self._weights.stop :]).encode(), functools.partial(self._trace, arguments)
            with torch._C._AutoDispatchBelowADInplaceOrView():
                results, rows = self._network(arguments[self._weights]).run(tensors, key, trace, bool(_profiles))
            for steps in _profiles:
                steps += timings(rows)
            return results

        return segment

    def _network(self, weights: Sequence[Any]) -> Network:
        """torch uses one graph for all models of a class. Each has its network, until a weight is written or dies."""
        key, versions = tuple(map(id, weights)), [0 if x.is_inference() else x._version for x in weights]
        found = self._networks.get(key)
        if found is None or found[1] != versions:
            watches = [weakref.ref(x, lambda _: self._networks.pop(key, None)) for x in weights]
            found = self._networks[key] = Network(self._skipped), versions, watches
        return found[0]

    def _trace(self, arguments: Sequence[Any], graph: Graph) -> list[tuple[int, list[int]]]:
        builder, values = Builder(graph), dict(zip(self.inputs, arguments, strict=True))
        for position, node in enumerate(self.inputs[: self._weights.stop]):
            is_weight = position >= self._weights.start
            values[node] = Value(builder, graph.weight(node.name, values[node]) if is_weight else position)
        for node in self._nodes:
            values[node] = lower(builder, node, values.__getitem__)
        return [(values[node].number, order) for node, order in zip(self.outputs, self._orders, strict=True)]

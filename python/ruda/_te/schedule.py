"""What TE's scheduler accepts as one kernel."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruda._te.graph import Tensor, ancestors, require

PATTERNS = ("reduce", "product", "concat", "transpose", "rearranged", "segment", "convolution", "pooling")
SCOPES = {"cce": "tvm.target.cce()", "static": 'OpContext("static")', "compute": "tbe.dsl.compute()"}

_scopes: list[str] = []


@dataclass(frozen=True)
class Schedule:
    outputs: list[Tensor]
    # The one step that is not elementwise.
    pattern: Tensor | None


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    _scopes.append(name)
    try:
        yield
    finally:
        _scopes.pop()


def require_scopes(function: str, *names: str) -> None:
    require(
        set(names) <= set(_scopes), f"{function} must be called inside {' and '.join(map(SCOPES.__getitem__, names))}"
    )


def classify(inputs: Sequence[Mapping[str, Any]], mode: str, options: Mapping[str, Any]) -> list[list[Any]]:
    require_scopes("classify", "static")
    require(mode == "transpose", f"the model classifies only transposes, not {mode!r}")
    require("range" in inputs[0], "classify needs the input's range")
    return [[dict(inputs[0]), list(options["axes"])]]


def auto_schedule(outs: Tensor | Sequence[Tensor], option: object = None) -> Schedule:
    require_scopes("auto_schedule", "cce")
    outputs = [outs] if isinstance(outs, Tensor) else list(outs)
    require(all(x.op != "placeholder" for x in outputs), "an output must be computed; this one is an input")
    nodes = ancestors(outputs)
    patterns = [node for node in nodes if node.op in PATTERNS]
    require(len(patterns) <= 1, f"one kernel cannot hold all of {patterns}")
    for pattern in patterns:
        _check_fusion(pattern, nodes, outputs)
    return Schedule(outputs, patterns[0] if patterns else None)


def _check_fusion(pattern: Tensor, nodes: list[Tensor], outputs: list[Tensor]) -> None:
    before = set(ancestors([pattern]))
    require(all(node in before for node in nodes if node.op == "broadcast"), f"a broadcast cannot follow {pattern}")
    if pattern.op == "reduce":
        return
    require(all(x.op == "placeholder" for x in pattern.inputs), f"{pattern} must read the kernel's own inputs")
    require(len(outputs) == 1, f"a kernel with {pattern} has one output")
    require(pattern.op in ("product", "convolution") or outputs[0] is pattern, f"nothing can follow {pattern}")

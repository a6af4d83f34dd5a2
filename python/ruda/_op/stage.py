"""Stages: the arrays of an operator, and how each is made."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ruda._op import expr
from ruda._op.expr import Expr
from ruda._op.mistakes import Place, here


@dataclass
class Schedule:
    """What the author has asked for. Axes are given by position, and what is left open is chosen."""

    is_kept: bool = False
    tiles: list[int] = field(default_factory=list)
    parallel: int | None = None
    # An axis's name, which may be a fold's, and the lanes.
    vector: tuple[str, int | None] | None = None
    # The axis of `Stage.host`, in whose loop this is computed.
    level: int | None = None


@dataclass(eq=False)
class Stage:
    """It has a `body` over its `axes`, a library's `action` on `sources`, or constant `values`. An input has none."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[Expr, ...] = ()
    body: Expr | None = None
    action: dict[str, Any] | None = None
    sources: tuple["Stage", ...] = ()
    values: list[int] | None = None
    # A half type is kept in float32, unless it must be stored as it is.
    is_stored: bool = False
    schedule: Schedule = field(default_factory=Schedule)
    host: "Stage | None" = None
    place: Place = field(default_factory=here)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> str:
        return self.dtype if self.is_stored else expr.computed(self.dtype)

    def element(self, op: str, *index: Expr) -> Expr:
        return expr.node(op, self.body.dtype if self.body else expr.computed(self.dtype), *index, value=self)

    def __getitem__(self, index: Sequence[Expr]) -> Expr:
        """An index that may be out of bounds is clamped, so that both sides of a choice can be computed."""
        if self.size == 0:
            return expr.const(0, self.element("read").dtype)
        return self.element(
            "read", *(expr.edge("clamp", at, length) for at, length in zip(index, self.shape, strict=True))
        )

    def reads(self) -> list["Stage"]:
        parts = expr.walk(self.body) if self.body else []
        return list(dict.fromkeys([*self.sources, *(e.value for e in parts if e.op in ("read", "load"))]))


def define(name: str, shape: Sequence[int], dtype: str, body: Callable[[list[Expr]], Expr]) -> Stage:
    axes = [expr.axis(f"i{position}", length) for position, length in enumerate(shape)]
    return Stage(name, tuple(map(int, shape)), dtype, tuple(axes), body(axes))


def copy_of(stage: Stage) -> Stage:
    return define(stage.name, stage.shape, stage.dtype, stage.__getitem__)


def ordered(roots: Iterable[Stage]) -> list[Stage]:
    """These and all that they read, each after what it reads."""
    found: dict[Stage, None] = {}
    pending = [(root, False) for root in list(roots)[::-1]]
    while pending:
        stage, is_ready = pending.pop()
        if is_ready:
            found[stage] = None
        elif stage not in found:
            pending += [(stage, True), *((source, False) for source in stage.reads()[::-1])]
    return list(found)


def dump(stages: Sequence[Stage]) -> str:
    """JSON that is the same for equal stages, wherever they were written. Each comes after what it reads."""
    numbers, records = {stage: number for number, stage in enumerate(stages)}, []
    for stage in stages:
        parts = expr.walk(*stage.axes, stage.body) if stage.body else []
        positions = {e: position for position, e in enumerate(parts)}
        nodes = [
            [e.op, e.dtype, [positions[arg] for arg in e.args], numbers[e.value] if e.op == "read" else e.value]
            for e in parts
        ]
        plain = {name: getattr(stage, name) for name in ("name", "shape", "dtype", "action", "values", "is_stored")}
        links = {"sources": [numbers[source] for source in stage.sources], "host": stage.host and numbers[stage.host]}
        records.append([plain, links, asdict(stage.schedule), nodes, stage.body and positions[stage.body]])
    return json.dumps(records)


def parse(text: str, places: Sequence[Sequence[Any]]) -> list[Stage]:
    stages: list[Stage] = []
    records = json.loads(text)
    for (plain, links, schedule, nodes, body), place in zip(records, places, strict=True):
        parts: list[Expr] = []
        for op, dtype, positions, value in nodes:
            args = [parts[position] for position in positions]
            if op == "axis":
                parts.append(expr.axis(*value))
            elif op == "fold":
                parts.append(expr.fold(value, args[0], args[2:], args[1]))
            elif op == "affine":
                parts.append(expr.affine(zip(args, value[0], strict=True), value[1]))
            else:
                value = stages[value] if op == "read" else tuple(value) if isinstance(value, list) else value
                parts.append(expr.node(op, dtype, *args, value=value))
        stage = Stage(**{**plain, "shape": tuple(plain["shape"])}, schedule=Schedule(**schedule), place=Place(*place))
        stage.sources = tuple(stages[source] for source in links["sources"])
        if parts:
            stage.axes, stage.body = tuple(parts[: len(stage.shape)]), parts[body]
        stages.append(stage)
    for stage, (_, links, *_) in zip(stages, records, strict=True):
        stage.host = None if links["host"] is None else stages[links["host"]]
    return stages

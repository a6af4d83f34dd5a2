"""A stage's loops: its tiles, the stages that are computed inside them, and the axis that is worked on in lanes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ruda._op import expr
from ruda._op.expr import Expr, affine, apply
from ruda._op.stage import Stage


@dataclass
class Nest:
    """Stores `body` at `offset` of the stage, for each point of the axes."""

    stage: Stage
    axes: list[Expr]
    offset: Expr
    body: Expr
    # Where an axis stops, in the last tile.
    limits: dict[Expr, Expr] = field(default_factory=dict)
    # Each comes after so many of the axes, and writes scratch.
    guests: list[tuple[int, "Nest"]] = field(default_factory=list)

    def limit(self, axis: Expr) -> Expr:
        return self.limits.get(axis) or expr.const(axis.extent)

    def parts(self) -> list[Expr]:
        return expr.walk(self.offset, self.body, *self.limits.values()) + [
            e for _, guest in self.guests for e in guest.parts()
        ]

    def arrays(self) -> list[Stage]:
        """What it reads from memory."""
        scratch = [guest.stage for _, guest in self.guests]
        return list(dict.fromkeys(e.value for e in self.parts() if e.op == "load" and e.value not in scratch))


def top_folds(body: Expr) -> list[Expr]:
    """Those that are inside no other."""
    folds = [e for e in expr.walk(body) if e.op == "fold"]
    inner = {e for fold in folds for e in expr.walk(*fold.args)}
    return [fold for fold in folds if fold not in inner]


def within_edges(e: Expr) -> Expr | None:
    return e.args[0] if e.op == "edge" else None


def is_contiguous(body: Expr, axis: Expr) -> bool:
    """Whether neighbours along the axis read neighbours, or the same element, away from any boundary."""
    offsets = [e.args[0] for e in expr.walk(body) if e.op == "load" and axis in e.free]
    return all(expr.stride(expr.rewritten(offset, within_edges), axis) in (0, 1) for offset in offsets)


def cost(body: Expr) -> int:
    """Roughly, the steps in one element."""
    return 1 + sum(math.prod(axis.extent for axis in fold.args[2:]) * cost(fold.args[0]) for fold in top_folds(body))


def _can_merge(outer: Expr, inner: Expr, roots: Sequence[Expr]) -> bool:
    for e in expr.walk(*roots):
        if e.op == "affine":
            factors = expr.terms_of(e)[0]
            if factors.get(outer, 0) != factors.get(inner, 0) * inner.extent:
                return False
        elif outer in e.args or inner in e.args:
            return False
    return outer not in roots and inner not in roots


def merged(axes: Sequence[Expr], roots: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """Drops the axes of length one, and joins neighbours that every index walks as one."""
    roots = [expr.substituted(root, {axis: expr.const(0) for axis in axes if axis.extent == 1}) for root in roots]
    kept: list[Expr] = []
    for axis in (axis for axis in axes if axis.extent != 1):
        if kept and _can_merge(kept[-1], axis, roots):
            both = expr.axis(axis.value[0], kept[-1].extent * axis.extent)
            roots = [expr.substituted(root, {kept[-1]: expr.const(0), axis: both}) for root in roots]
            kept[-1] = both
        else:
            kept.append(axis)
    return kept, list(roots)


def plain(stage: Stage) -> Nest:
    assert stage.body
    axes, (offset, body) = merged(stage.axes, [expr.flattened(stage.axes, stage.shape), stage.body])
    return Nest(stage, axes, offset, body)


def tiled(nest: Nest, sizes: Sequence[int]) -> Nest:
    """Each axis keeps its position, as a loop over its tiles, and the loops within the tiles come last."""
    outer, inner, limits, places = [], [], {}, {}
    for axis, size in zip(nest.axes, sizes, strict=True):
        name, size = axis.value[0], min(size, axis.extent)
        outer.append(expr.axis(f"{name} tile", -(-axis.extent // size)) if size else axis)
        if size:
            inner.append(expr.axis(name, size))
            limits[inner[-1]] = apply("min", affine([(outer[-1], -size)], axis.extent), size)
            places[axis] = affine([(outer[-1], size), (inner[-1], 1)])
    offset, body = (expr.substituted(e, places) for e in (nest.offset, nest.body))
    return Nest(nest.stage, outer + inner, offset, body, limits)


def _window(accesses: Sequence[Expr], length: int, outer: frozenset[Expr]) -> tuple[Expr, int]:
    """Where the positions that one step of the outer loops reads start, and how many there are."""
    whole = expr.const(0), length
    folded = [at for at in accesses if at.op == "edge" and at.free - outer]
    parts = [expr.separated(at.args[0] if at in folded else at, outer) for at in accesses]
    known = [part for part in parts if part]
    if len(known) < len(parts) or len({part[0] for part in known}) > 1:
        return whole
    low, high = min(part[1].low for part in known), max(part[1].high for part in known)
    start, count = affine([(known[0][0], 1)], low), high - low + 1
    # A window that is moved within the axis holds what a mirror shows, unless that reaches too far.
    overshoot = max(
        (max(-at.args[0].low, at.args[0].high - length + 1) for at in folded if at.value[0] != "clamp"), default=0
    )
    if count >= length or overshoot >= count or any(at.value[0] == "wrap" for at in folded):
        return whole
    return apply("min", apply("max", start, 0), length - count), count


def scheduled(stage: Stage, guests: Sequence[Stage], depth: int | None = None) -> Nest:
    """As the author asked. With a `depth`, every guest comes after so many axes."""
    assert stage.body
    nest = Nest(stage, list(stage.axes), expr.flattened(stage.axes, stage.shape), stage.body)
    nest = tiled(nest, stage.schedule.tiles or [0] * len(stage.axes))
    for guest in reversed(guests):
        family, level = [nest, *(inner for _, inner in nest.guests)], depth or (guest.schedule.level or 0) + 1
        reads = [e for member in family for e in expr.walk(member.body) if e.op == "read" and e.value is guest]
        if not reads or not guest.body:
            continue
        outer = frozenset(nest.axes[:level])
        windows = [
            _window([read.args[axis] for read in reads], length, outer) for axis, length in enumerate(guest.shape)
        ]
        scratch = replace(guest, shape=tuple(count for _, count in windows))

        def load(
            e: Expr, guest: Stage = guest, scratch: Stage = scratch, windows: list[tuple[Expr, int]] = windows
        ) -> Expr | None:
            if e.op != "read" or e.value is not guest:
                return None
            index = [
                _in_window(at, *window, length) for at, window, length in zip(e.args, windows, guest.shape, strict=True)
            ]
            return scratch.element("load", expr.flattened(index, scratch.shape))

        for member in family:
            member.body = expr.rewritten(member.body, load)
        axes = [expr.axis(axis.value[0], count) for axis, count in zip(guest.axes, scratch.shape, strict=True)]
        places = {old: apply("add", start, new) for old, new, (start, _) in zip(guest.axes, axes, windows, strict=True)}
        own = Nest(
            scratch,
            [axis for axis in axes if axis.extent > 1],
            expr.flattened(axes, scratch.shape),
            expr.substituted(guest.body, places),
        )
        nest.guests.insert(0, (level, own))
    return nest


def _in_window(at: Expr, start: Expr, count: int, length: int) -> Expr:
    return expr.const(0) if count == 1 else at if count == length else apply("sub", at, start)


def lane_axis(nest: Nest, has_own_lanes: bool) -> tuple[Expr | None, dict[Expr, int | None]]:
    """The nest's own axis to work on in lanes, or else the folds whose last axis is, each with any lanes asked for."""
    folds = [fold for fold in top_folds(nest.body) if not fold.value.startswith("arg")]
    if nest.stage.schedule.vector:
        name, lanes = nest.stage.schedule.vector
        if named := {fold: lanes for fold in folds if fold.args[-1].value[0] == name}:
            return None, named
        own = next((axis for axis in reversed(nest.axes) if axis.value[0] == name), None)
    else:
        own = nest.axes[-1] if nest.axes else None
        dense: dict[Expr, int | None] = {
            fold: None for fold in folds if fold.args[-1].extent >= 8 and is_contiguous(fold.args[0], fold.args[-1])
        }
        if dense and not (own and own.extent >= 16 and is_contiguous(nest.body, own)):
            return None, dense
    # The lanes of a fold must all stop at once.
    is_even = all(own not in e.args[1].free for e in expr.walk(nest.body) if e.op == "fold")
    return own if has_own_lanes and is_even else None, {}


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1

"""Which stages are kept in memory. The rest are computed wherever they are read."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ruda._op import expr
from ruda._op.expr import Expr
from ruda._op.host.loops import is_contiguous, merged, top_folds
from ruda._op.stage import Schedule, Stage, ordered

# An element is computed again up to so many times, which costs less than a trip through memory.
MOST_REPEATS = 4
FREE = ("const", "axis", "affine", "read", "cast", "edge", "inside", "where")


# For each stage, the kept stages that read it, and where.
Reads = dict[Stage, dict[tuple[Stage, Expr], None]]


def _note_reads(reads: Reads, reader: Stage, body: Expr) -> None:
    for e in expr.walk(body):
        if e.op == "read":
            reads.setdefault(e.value, {})[reader, e] = None


def _is_inlined(stage: Stage, body: Expr, reads: Iterable[tuple[Stage, Expr]]) -> bool:
    parts, folded = expr.walk(body), [(reader, read.free - set(reader.axes)) for reader, read in reads]
    visits = sum(reader.size * math.prod(axis.extent for axis in axes) for reader, axes in folded)
    if any(e.op == "fold" for e in parts):
        return visits <= stage.size and not any(axes for _, axes in folded)
    return visits <= MOST_REPEATS * stage.size or all(e.op in FREE or e.dtype == expr.INDEX for e in parts)


def _inlined(stages: Sequence[Stage], needed: set[Stage]) -> list[Stage]:
    """Those that are kept, last first. Each body is rewritten once, so a long chain takes no quadratic time."""
    kept, reads, meanings = [], Reads(), dict[Expr, Expr]()
    for stage in reversed(stages):
        own = reads.get(stage, {})
        if stage.body and stage not in needed and not stage.schedule.is_kept and _is_inlined(stage, stage.body, own):
            for reader, read in own:
                meanings[read] = expr.substituted(stage.body, dict(zip(stage.axes, read.args, strict=True)))
                _note_reads(reads, reader, meanings[read])
        else:
            kept.append(stage)
            _note_reads(reads, stage, stage.body or expr.const(0))

    @functools.cache
    def expanded(e: Expr) -> Expr:
        return expanded(meanings[e]) if e in meanings else expr.rebuilt(e, list(map(expanded, e.args)))

    for stage in kept:
        stage.body = stage.body and expanded(stage.body)
    return kept


def place(arrays: Sequence[Stage], is_gpu: bool) -> list[Stage]:
    """Each comes after what it reads. Reads of those that are no guests have become loads."""
    stages = ordered(arrays)
    needed = {*arrays, *(source for stage in stages for source in stage.sources)}
    for stage in stages:
        if stage.host and stage in needed:
            raise stage.place.mistake(
                f"all of {stage.name} is needed in memory, so it cannot be computed at {stage.host.name}"
            )
    kept = _inlined(stages, needed)
    _check_guests(kept)
    for stage in kept:
        stage.body = stage.body and expr.rewritten(stage.body, _load)
    for stage in kept:
        if (
            stage.body
            and not stage.host
            and stage.schedule.vector is None
            and all(guest.host is not stage for guest in kept)
        ):
            _split_long_folds(stage, is_gpu)
    return ordered(arrays)


def _check_guests(kept: Sequence[Stage]) -> None:
    for guest in kept:
        if (host := guest.host) is None:
            continue
        if host.host:
            raise guest.place.mistake(
                f"{host.name} is itself computed at {host.host.name}; compute {guest.name} there too"
            )
        if guest.schedule.tiles or guest.schedule.parallel is not None:
            raise guest.place.mistake(
                f"{guest.name} is computed inside a loop, so it can be neither tiled nor parallel"
            )
        for reader in (reader for reader in kept if guest in reader.reads() and reader is not host):
            if reader.host is not host or (reader.schedule.level or 0) < (guest.schedule.level or 0):
                raise guest.place.mistake(
                    f"{guest.name} is read by {reader.name}, which is not computed within that loop of {host.name}"
                )


def _load(e: Expr) -> Expr | None:
    return (
        e.value.element("load", expr.flattened(e.args, e.value.shape)) if e.op == "read" and not e.value.host else None
    )


def _piece(count: int, results: int, is_dense: bool, is_gpu: bool) -> int:
    """How many terms one thread, or one warp, takes at a time. That also bounds how many are added in a row."""
    if is_dense:
        return 1024 if is_gpu and results * count < 1 << 23 else 4096 if is_gpu else 16384
    return count if results > 1 << 16 else max(64, results * count >> 18) if is_gpu else 512


def _split_long_folds(stage: Stage, is_gpu: bool) -> None:
    """A long fold becomes a stage of partial results, and a short fold of those."""
    assert stage.body
    stage.body = expr.rewritten(stage.body, _merged_fold)
    for fold in top_folds(stage.body):
        term, limit, first, *rest = fold.args
        own = [axis for axis in stage.axes if axis in fold.free]
        inner, is_dense = math.prod(axis.extent for axis in rest), is_contiguous(term, fold.args[-1])
        piece = _piece(first.extent * inner, math.prod(axis.extent for axis in own), is_dense, is_gpu)
        if fold.value.startswith("arg") or first.extent * inner <= 2 * piece or limit.op != "const":
            continue
        steps = max(1, piece // inner)
        part, step, other = (
            expr.axis("part", -(-first.extent // steps)),
            expr.axis("step", steps),
            expr.axis("part", -(-first.extent // steps)),
        )
        left = expr.apply("min", expr.affine([(part, -steps)], first.extent), steps)
        shifted = expr.substituted(term, {first: expr.affine([(part, steps), (step, 1)])})
        axes = (*own, part) if is_dense else (part, *own)
        body = expr.fold(fold.value, shifted, [step] * (steps > 1) + rest, left if steps > 1 else None)
        partial = replace(
            stage,
            shape=tuple(axis.extent for axis in axes),
            dtype=fold.dtype,
            axes=axes,
            body=body,
            schedule=Schedule(),
        )
        _split_long_folds(partial, is_gpu)
        offset = expr.flattened([other if axis is part else axis for axis in axes], partial.shape)
        stage.body = expr.substituted(
            stage.body, {fold: expr.fold(fold.value, partial.element("load", offset), [other])}
        )
        return _split_long_folds(stage, is_gpu)
    return None


def _merged_fold(e: Expr) -> Expr | None:
    if e.op != "fold" or e.value.startswith("arg") or e.args[1].op != "const":
        return None
    axes, [term] = merged(e.args[2:], [e.args[0]])
    return expr.fold(e.value, term, axes)

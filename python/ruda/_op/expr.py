"""Expressions of one element. Equal ones are one object, and each whole number knows its bounds.

Half types are computed in float32. An `index` is a whole number too small to overflow, so its sums are kept as
canonical affine forms, which is what the bounds checks, the tiles and the vectoriser reason about.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

INDEX = "index"
INDEX_LIMIT = 2**48
COMPARISONS = ("lt", "le", "eq", "ne")
Bounds = tuple[int, int]


class Expr:
    __slots__ = ("__weakref__", "args", "dtype", "free", "high", "low", "op", "serial", "value")
    _serials = itertools.count()

    def __init__(self, op: str, dtype: str, args: tuple["Expr", ...], value: Any) -> None:
        self.op, self.dtype, self.args, self.value, self.serial = op, dtype, args, value, next(self._serials)
        self.free: frozenset[Expr] = frozenset([self] if op == "axis" else ()).union(*(arg.free for arg in args))
        if op == "fold":
            self.free -= set(args[2:])
        exact, (least, most) = exact_bounds(self), range_of(dtype)
        self.low, self.high = exact if exact and least <= exact[0] <= exact[1] <= most else (least, most)

    @property
    def extent(self) -> int:
        """Of an axis."""
        return int(self.value[1])


_interned: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()


def is_float(dtype: str) -> bool:
    return "float" in dtype


def computed(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def range_of(dtype: str) -> Bounds:
    if dtype == "bool" or is_float(dtype):
        return 0, 1
    bits = 64 if dtype == INDEX else int(dtype.partition("int")[2])
    return (0, 2**bits - 1) if dtype[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def exact_bounds(e: Expr, of: Callable[[Expr], Bounds] = lambda arg: (arg.low, arg.high)) -> Bounds | None:
    """What the result would lie within if nothing wrapped, given its operands' bounds."""
    if is_float(e.dtype) or e.op in COMPARISONS or (e.args and e.op != "where" and is_float(e.args[0].dtype)):
        return None
    match e.op, [of(arg) for arg in e.args]:
        case "const", _:
            return int(e.value), int(e.value)
        case "axis", _:
            return 0, max(e.extent - 1, 0)
        case "affine", terms:
            ends = [
                sorted((low * factor, high * factor)) for (low, high), factor in zip(terms, e.value[0], strict=True)
            ]
            return e.value[1] + sum(end[0] for end in ends), e.value[1] + sum(end[1] for end in ends)
        case "access" | "read" | "load", _ if e.value.body:
            return e.value.body.low, e.value.body.high
        case "edge", _:
            return 0, max(e.value[1] - 1, 0)
        case "cast", [own]:
            return own
        case "where", [_, a, b]:
            return min(a[0], b[0]), max(a[1], b[1])
        case "min" | "max", [a, b]:
            choose = min if e.op == "min" else max
            return choose(a[0], b[0]), choose(a[1], b[1])
        case "add", [a, b]:
            return a[0] + b[0], a[1] + b[1]
        case "sub", [a, b]:
            return a[0] - b[1], a[1] - b[0]
        case "mul", [a, b]:
            return min(x * y for x in a for y in b), max(x * y for x in a for y in b)
        case "floordiv", [a, b] if b[0] > 0:
            return min(x // y for x in a for y in b), max(x // y for x in a for y in b)
        case "mod", [_, b] if b[0] > 0:
            return 0, b[1] - 1
        case "and", [a, b] if max(a[0], b[0]) >= 0:
            return 0, min(one[1] for one in (a, b) if one[0] >= 0)
        case "shr", [a, b] if a[0] >= 0 and 0 <= b[0] <= b[1] < 64:
            return a[0] >> b[1], a[1] >> b[0]
        case "fold", [term, *_]:
            count = math.prod(axis.extent for axis in e.args[2:])
            is_whole = e.args[1].op == "const"
            sums = min(0, term[0] * count), max(0, term[1] * count)
            return {"add": sums, "min": term if is_whole else None, "max": term if is_whole else None}.get(e.value)
    return None


def node(op: str, dtype: str, *args: Expr, value: Any = None) -> Expr:
    key = (op, dtype, *map(id, args), id(value) if op in ("access", "read", "load") else repr(value))
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Expr(op, dtype, args, value)
    return found


def const(value: float, dtype: str = INDEX) -> Expr:
    if dtype == "float32":
        with np.errstate(over="ignore"):
            value = float(np.float32(value))
    return node("const", dtype, value=float(value) if is_float(dtype) else int(value))


def axis(name: str, extent: int) -> Expr:
    return Expr("axis", INDEX, (), (name, int(extent)))


def terms_of(e: Expr) -> tuple[dict[Expr, int], int]:
    if e.op == "affine":
        return dict(zip(e.args, e.value[0], strict=True)), e.value[1]
    return ({}, e.low) if e.low == e.high else ({e: 1}, 0)


def affine(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    factors: dict[Expr, int] = {}
    for term, scale in terms:
        atoms, own = terms_of(term)
        offset += own * scale
        for atom, factor in atoms.items():
            factors[atom] = factors.get(atom, 0) + factor * scale
    kept = sorted((atom for atom in factors if factors[atom]), key=lambda atom: atom.serial)
    if not kept:
        return const(offset)
    if len(kept) == 1 and (factors[kept[0]], offset) == (1, 0):
        return kept[0]
    return node("affine", INDEX, *kept, value=(tuple(int(factors[atom]) for atom in kept), int(offset)))


def flattened(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    return affine((at, math.prod(shape[position + 1 :])) for position, at in enumerate(index))


def _divided(op: str, a: Expr, divisor: int) -> Expr:
    atoms, offset = terms_of(a)
    whole = affine(
        ((atom, factor // divisor) for atom, factor in atoms.items() if factor % divisor == 0), offset // divisor
    )
    rest = affine([(a, 1), (whole, -divisor)])
    if (quotient := rest.low // divisor) == rest.high // divisor:
        return affine([(whole, 1)], quotient) if op == "floordiv" else affine([(rest, 1)], -quotient * divisor)
    return affine([(whole, op == "floordiv"), (node(op, INDEX, rest, const(divisor)), 1)])


def apply(op: str, *operands: Expr | float, value: Any = None) -> Expr:
    """An operation on operands of one dtype, which numbers take."""
    dtype = next(x.dtype for x in operands if isinstance(x, Expr))
    args = [x if isinstance(x, Expr) else const(x, dtype) for x in operands]
    if dtype == INDEX and len(args) == 2:
        a, b = args
        gap = affine([(a, 1), (b, -1)])
        if op in ("add", "sub"):
            return gap if op == "sub" else affine([(a, 1), (b, 1)])
        if op == "mul" and "const" in (a.op, b.op):
            return affine([(a, b.value) if b.op == "const" else (b, a.value)])
        if op in ("floordiv", "mod") and b.op == "const" and b.value > 0:
            return _divided(op, a, b.value)
        if op in ("min", "max") and (gap.high <= 0 or gap.low >= 0):
            return a if (gap.high <= 0) == (op == "min") else b
        if op in ("lt", "le") and (gap.high < (op == "le") or gap.low >= (op == "le")):
            return const(gap.high < (op == "le"), "bool")
    if dtype == "bool" and op in ("and", "or") and "const" in (args[0].op, args[1].op):
        known, other = args if args[0].op == "const" else args[::-1]
        return other if known.value == (op == "and") else known
    return node(op, "bool" if op in COMPARISONS else dtype, *args, value=value)


def where(condition: Expr, a: Expr | float, b: Expr | float) -> Expr:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Expr))
    a, b = (x if isinstance(x, Expr) else const(x, dtype) for x in (a, b))
    if condition.op == "const" or a is b:
        return a if condition.value else b
    return node("where", dtype, condition, a, b)


def cast(e: Expr, dtype: str) -> Expr:
    """Floats are truncated and held to an integer's range, and integers wrap."""
    if e.dtype == dtype:
        return e
    if dtype == "bool":
        return apply("ne", e, 0)
    if not is_float(e.dtype):
        least, most = range_of(dtype)
        if e.op == "const" and (is_float(dtype) or least <= e.value <= most):
            return const(e.value, dtype)
        # A cast that kept every value is no step on the way.
        if e.op == "cast" and exact_bounds(e) == (e.low, e.high):
            return cast(e.args[0], dtype)
    return node("cast", dtype, e)


def inside(at: Expr, length: int) -> Expr:
    if at.high < 0 or at.low >= length or (at.low >= 0 and at.high < length):
        return const(0 <= at.low < length, "bool")
    return node("inside", "bool", at, value=int(length))


def edge(mode: str, at: Expr, length: int) -> Expr:
    """A position that has been brought within an axis."""
    if length <= 1:
        return const(0)
    return at if at.low >= 0 and at.high < length else node("edge", INDEX, at, value=(mode, int(length)))


def identity(kind: str, dtype: str) -> Expr:
    least, most = (-math.inf, math.inf) if is_float(dtype) else range_of(dtype)
    return const({"add": 0, "mul": 1, "min": most, "max": least}[kind], dtype)


def fold(kind: str, term: Expr, axes: Sequence[Expr], limit: Expr | None = None) -> Expr:
    """Combines a term over some axes, of which the first may stop early. An arg- kind has one axis."""
    if kind.startswith("arg"):
        found = node("fold", INDEX, term, const(axes[0].extent), *axes, value=kind)
        found.low, found.high = 0, axes[0].extent - 1
        return found
    if any(one.extent == 0 for one in axes):
        return identity(kind, term.dtype)
    return node("fold", term.dtype, term, limit or const(axes[0].extent), *axes, value=kind) if axes else term


def rebuilt(e: Expr, args: Sequence[Expr]) -> Expr:
    if all(old is new for old, new in zip(e.args, args, strict=True)):
        return e
    match e.op:
        case "affine":
            return affine(zip(args, e.value[0], strict=True), e.value[1])
        case "where":
            return where(*args)
        case "cast":
            return cast(args[0], e.dtype)
        case "inside":
            return inside(args[0], e.value)
        case "edge":
            return edge(e.value[0], args[0], e.value[1])
        case "fold":
            return fold(e.value, args[0], args[2:], args[1])
        case "access" | "read" | "load" | "bits":
            return node(e.op, e.dtype, *args, value=e.value)
    return apply(e.op, *args, value=e.value)


def walk(*roots: Expr) -> list[Expr]:
    """Each part once, after its own parts."""
    found: dict[Expr, None] = {}
    pending = [(root, False) for root in roots[::-1]]
    while pending:
        e, is_ready = pending.pop()
        if is_ready:
            found[e] = None
        elif e not in found:
            pending += [(e, True), *((arg, False) for arg in e.args[::-1])]
    return list(found)


def rewritten(root: Expr, change: Callable[[Expr], Expr | None]) -> Expr:
    """`change` sees each part once its own parts have been changed."""
    done: dict[Expr, Expr] = {}
    for e in walk(root):
        fresh = rebuilt(e, [done[arg] for arg in e.args])
        done[e] = change(fresh) or fresh
    return done[root]


def substituted(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    done = dict(replacements)
    for e in walk(root):
        if e not in done:
            done[e] = rebuilt(e, [done[arg] for arg in e.args])
    return done[root]


def separated(e: Expr, outer: frozenset[Expr] | set[Expr]) -> tuple[Expr, Expr] | None:
    """The part of an index that depends on the outer axes alone, and the rest, unless some term mixes the two."""
    atoms, _ = terms_of(e)
    if any(atom.free & outer and atom.free - outer for atom in atoms):
        return None
    own = affine((atom, factor) for atom, factor in atoms.items() if atom.free <= outer)
    return own, affine([(e, 1), (own, -1)])


def stride(e: Expr, along: Expr) -> int | None:
    """How an index moves with one axis, if it does so evenly."""
    atoms, _ = terms_of(e)
    return None if any(along in atom.free and atom is not along for atom in atoms) else atoms.get(along, 0)

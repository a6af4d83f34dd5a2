"""Proving that an author's accesses stay within their tensors."""

import weakref

from ruda._op import expr
from ruda._op.expr import INDEX, Bounds, Expr
from ruda._op.mistakes import Place, here

# What the conditions around an access say: bounds of affine forms that have no offset.
Facts = frozenset[tuple[Expr, int, int]]
UNBOUNDED = 2**70

places: weakref.WeakKeyDictionary[Expr, Place] = weakref.WeakKeyDictionary()


def _fact(e: Expr, low: int, high: int) -> Facts:
    offset = expr.terms_of(e)[1]
    form, opposite = expr.affine([(e, 1)], -offset), expr.affine([(e, -1)], offset)
    return frozenset([(form, low - offset, high - offset), (opposite, offset - high, offset - low)])


def _assuming(condition: Expr, is_true: bool) -> Facts:
    args = condition.args
    match condition.op:
        case "not":
            return _assuming(args[0], not is_true)
        case "and" | "or" if is_true == (condition.op == "and"):
            return _assuming(args[0], is_true) | _assuming(args[1], is_true)
        case "lt" | "le" | "eq" | "ne" if not expr.is_float(args[0].dtype) and args[0].dtype != "uint64":
            gap = expr.affine(zip((expr.cast(arg, INDEX) for arg in args), (1, -1), strict=True))
            if condition.op in ("lt", "le"):
                most = -(condition.op == "lt")
                return _fact(gap, -UNBOUNDED, most) if is_true else _fact(gap, most + 1, UNBOUNDED)
            if is_true == (condition.op == "eq"):
                return _fact(gap, 0, 0)
            return _fact(gap, gap.low + (gap.low == 0), gap.high - (gap.high == 0))
    return frozenset()


def _narrowed(e: Expr, facts: Facts) -> Bounds:
    low, high = e.low, e.high
    if e.dtype != INDEX:
        return low, high
    if e.op == "where":
        sides = [_narrowed(side, facts | _assuming(e.args[0], side is e.args[1])) for side in e.args[1:]]
        low, high = min(side[0] for side in sides), max(side[1] for side in sides)
    elif e.op in ("affine", "floordiv", "min", "max", "mul"):
        low, high = expr.exact_bounds(e, lambda arg: _narrowed(arg, facts)) or (low, high)
    offset = expr.terms_of(e)[1]
    form = expr.affine([(e, 1)], -offset)
    for _, least, most in (fact for fact in facts if fact[0] is form):
        low, high = max(low, least + offset), min(high, most + offset)
    return low, high


def checked(body: Expr, is_empty: bool) -> Expr:
    """Turns each access into a read, or refuses it."""
    pending: list[tuple[Expr, Facts]] = [] if is_empty else [(body, frozenset())]
    seen = set()
    while pending:
        e, facts = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if e.op == "where":
            condition, a, b = e.args
            pending += [
                (condition, facts),
                (a, facts | _assuming(condition, True)),
                (b, facts | _assuming(condition, False)),
            ]
            continue
        pending += [(arg, facts) for arg in e.args]
        for axis, (at, length) in enumerate(zip(e.args, e.value.shape, strict=True) if e.op == "access" else ()):
            low, high = _narrowed(at, facts)
            if low <= high and (low < 0 or high >= length):
                raise (places.get(e) or here()).mistake(
                    f"{e.value.name} can be read out of bounds on axis {axis}: the index runs from {low} to {high}, "
                    f"and the length is {length}. Use te.boundary, te.clip or te.where"
                )
    return expr.rewritten(body, lambda e: e.value[e.args] if e.op == "access" else None)

"""Expressions as TVM's statements: what the CPU and CUDA share."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import tirx

from ruda._op import expr
from ruda._op.expr import INDEX, Expr, apply, is_float
from ruda._op.host import primitives
from ruda._op.host.loops import Nest
from ruda._op.stage import Stage

Tir = Any
PLAIN = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": tirx.Div,
    "quotient": tirx.Div,
    "remainder": tirx.Mod,
    "lt": tirx.LT,
    "le": tirx.LE,
    "eq": tirx.EQ,
    "ne": tirx.NE,
    "and": tirx.BitwiseAnd,
    "or": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor,
    "shl": tirx.shift_left,
    "shr": tirx.shift_right,
    "where": tirx.Select,
}
LOGICAL = {"and": tirx.And, "or": tirx.Or, "not": tirx.Not}


class Emitter:
    index_type = "int64"

    def __init__(self) -> None:
        self.declarations: list[Tir] = []
        self.statements: list[Tir] = []
        self.buffers: dict[Stage, Tir] = {}
        self.known: dict[Expr, Tir] = {}
        # The axis whose points are the lanes of a vector, if there is one now.
        self.lane: Expr | None = None
        # The folds that are to be made in lanes, and how many lanes if the author has said.
        self.lane_folds: dict[Expr, int | None] = {}

    def special(self, e: Expr, operands: list[Tir], dtype: str) -> Tir:
        """A call, a cast of bits or a half."""
        raise NotImplementedError

    def wrapping(self, operand: Tir, e: Expr) -> Tir:
        """An operand of whole-number arithmetic, in a type whose overflow the compiler does not assume away."""
        raise NotImplementedError

    def fold_in_lanes(self, fold: Expr) -> Tir:
        raise NotImplementedError

    def sequence(self) -> Tir:
        return _sequence(self.declarations + self.statements)

    def lanes_of(self, e: Expr) -> int:
        return self.lane.extent if self.lane in e.free and self.lane else 1

    def type_of(self, dtype: str, lanes: int = 1) -> str:
        return (self.index_type if dtype == INDEX else dtype) + f"x{lanes}" * (lanes > 1)

    def constant(self, value: float, dtype: str) -> Tir:
        return tirx.const(bool(value) if dtype == "bool" else value, self.type_of(dtype))

    def value(self, e: Expr, lanes: int = 1) -> Tir:
        """With `lanes`, a scalar is repeated."""
        if e not in self.known:
            self.known[e] = self.constant(e.value, e.dtype) if e.op == "const" else self.bind(self.computed(e))
        return tirx.Broadcast(self.known[e], lanes) if lanes > self.lanes_of(e) else self.known[e]

    def bind(self, value: Tir) -> Tir:
        """Evaluates it once, here, and gives a cheap expression for the result."""
        raise NotImplementedError

    def local(self, dtype: str) -> Tir:
        buffer = tirx.decl_buffer((1,), dtype, name="r", scope="local", layout=None)
        self.declarations.append(tirx.AllocBuffer(buffer))
        return buffer

    def computed(self, e: Expr) -> Tir:
        lanes = self.lanes_of(e)
        dtype = self.type_of(e.dtype, lanes)
        if (simpler := self.expansion(e)) is not None:
            return self.value(simpler, lanes)
        if e.op == "fetch":
            return self.buffers[e.value][self.offset(e.args[0])]
        if e.op == "fold":
            return self.fold_in_lanes(e) if e in self.lane_folds else self.fold(e)
        operands = [self.value(arg, lanes) for arg in e.args]
        if e.op == "affine":
            total = self.value(expr.const(e.value[1]), lanes)
            for operand, factor in zip(operands, e.value[0], strict=True):
                total = tirx.Add(total, tirx.Mul(operand, self.value(expr.const(factor), lanes)))
            return total
        if e.op == "convert":
            return tirx.Cast(dtype, operands[0])
        if e.op in ("min", "max"):
            return tirx.Select((tirx.LT if e.op == "min" else tirx.GT)(*operands), *operands)
        if e.op in LOGICAL and e.args[0].dtype == "bool":
            return LOGICAL[e.op](*operands)
        if e.op == "ne" and is_float(e.args[0].dtype):
            # TVM's own is false for NaN.
            return tirx.Not(tirx.EQ(*operands))
        if e.op in ("add", "sub", "mul") and "int" in e.dtype and expr.exact_bounds(e) != (e.low, e.high):
            return tirx.Cast(dtype, PLAIN[e.op](*(self.wrapping(operand, e) for operand in operands)))
        return PLAIN[e.op](*operands) if e.op in PLAIN else self.special(e, operands, dtype)

    def expansion(self, e: Expr) -> Expr | None:
        return primitives.expansion(e)

    def offset(self, e: Expr) -> Tir:
        if self.lane and expr.stride(e, self.lane) == 1:
            return tirx.Ramp(
                self.value(expr.affine([(e, 1), (self.lane, -1)])), self.constant(1, INDEX), self.lane.extent
            )
        return self.value(e)

    def store(self, nest: Nest) -> Tir:
        value = self.value(primitives.narrowed(nest.body, nest.stage.storage), self.lanes_of(nest.offset))
        return tirx.BufferStore(self.buffers[nest.stage], value, [self.offset(nest.offset)])

    @contextlib.contextmanager
    def block(self, wrap: Callable[[Tir], Tir]) -> Iterator[None]:
        """What is computed inside is forgotten after it."""
        outer, self.statements, self.known = (self.statements, self.known), [], dict(self.known)
        yield
        inner, (self.statements, self.known) = _sequence(self.statements), outer
        self.statements.append(wrap(inner))

    @contextlib.contextmanager
    def loop(self, axis: Expr, limit: Expr | None = None, is_unrolled: bool = False) -> Iterator[None]:
        counter, count = tirx.Var("i", self.index_type), self.value(limit or expr.const(axis.extent))
        kind = tirx.ForKind.UNROLLED if is_unrolled else tirx.ForKind.SERIAL
        with self.block(lambda body: tirx.For(counter, self.constant(0, INDEX), count, kind, body)):
            self.known[axis] = counter
            yield

    @contextlib.contextmanager
    def loops(self, axes: Sequence[Expr], first_limit: Expr) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for position, axis in enumerate(axes):
                stack.enter_context(self.loop(axis, None if position else first_limit))
            yield

    def unravel(self, flat: Expr, axes: Sequence[Expr]) -> None:
        """Gives the axes the values that they have at this step of their loops."""
        for axis in axes[:0:-1]:
            self.known[axis], flat = self.value(apply("mod", flat, axis.extent)), apply("floordiv", flat, axis.extent)
        if axes:
            self.known[axes[0]] = self.value(flat)

    def opaque(self, value: Tir, dtype: str, lanes: int = 1) -> Expr:
        """An expression for what has been computed already."""
        e = Expr("opaque", dtype, (self.lane,) if lanes > 1 and self.lane else (), None)
        self.known[e] = self.bind(value)
        return e

    def register(self, start: Expr, lanes: int = 1) -> "Register":
        return Register(self, start, lanes)

    def hoist(self, fold: Expr) -> None:
        """Computes, before a fold's loops, what does not change in them."""
        outside = fold.free
        for e in expr.walk(fold.args[0]):
            for arg in e.args if not e.free <= outside else ():
                if arg.free <= outside and arg.dtype != INDEX:
                    self.value(arg)

    def fold(self, fold: Expr) -> Tir:
        (term, limit, *axes), lanes = fold.args, self.lanes_of(fold)
        self.hoist(fold)
        best = self.register(expr.identity(fold.value.removeprefix("arg"), term.dtype), lanes)
        if not fold.value.startswith("arg"):
            with self.loops(axes, limit):
                best.write(apply(fold.value, best.read(), term))
            return self.value(best.read())
        found = self.register(expr.const(0), lanes)
        with self.loops(axes, limit):
            so_far = best.read()
            is_better = apply("lt", term, so_far) if fold.value == "argmin" else apply("lt", so_far, term)
            if is_float(term.dtype):
                is_better = apply("or", is_better, apply("and", apply("ne", term, term), apply("eq", so_far, so_far)))
            found.write(expr.where(is_better, axes[0], found.read()))
            best.write(expr.where(is_better, term, so_far))
        return self.value(found.read())


class Register:
    def __init__(self, emitter: Emitter, start: Expr, lanes: int) -> None:
        self.emitter, self.dtype, self.lanes = emitter, start.dtype, lanes
        self.buffer = emitter.local(emitter.type_of(start.dtype, lanes))
        self.write(start)

    def read(self) -> Expr:
        return self.emitter.opaque(self.buffer[0], self.dtype, self.lanes)

    def write(self, e: Expr) -> None:
        value = self.emitter.value(e, self.lanes)
        self.emitter.statements.append(tirx.BufferStore(self.buffer, value, [0]))


def _sequence(statements: list[Tir]) -> Tir:
    return tirx.SeqStmt(statements) if len(statements) > 1 else statements[0] if statements else tirx.Evaluate(0)

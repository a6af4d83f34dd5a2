"""A stage as a C function for the host: `void stage(uint64_t* arrays, uint8_t* scratch, int64_t task)`."""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.ir import PointerType, PrimType

from ruda._op import expr
from ruda._op.expr import INDEX, Expr, affine, apply
from ruda._op.host import loops, primitives
from ruda._op.host.emitter import Emitter, Tir
from ruda._op.host.loops import Nest, power_of_two
from ruda._op.host.primitives import padded_bytes, raw_type
from ruda._op.stage import Schedule, Stage

PLAIN_C_FUNCTION = 1
# A thread's scratch, as `ruda_cpu::SCRATCH_BYTES` has it.
SCRATCH_BYTES = 6 << 20
# About as many steps as a task takes.
TASK_STEPS = 1 << 15
# The lanes do not depend on the instruction set, so neither does the order of a sum.
LANES, FOLD_LANES, COLUMN_LANES = 16, 32, 64


class HostEmitter(Emitter):
    def bind(self, value: Tir) -> Tir:
        """For LLVM, TVM would expand a bound variable at each use, in exponential time. It cannot store bools."""
        if (dtype := str(value.ty.dtype)).startswith("bool"):
            return value
        self.statements.append(tirx.BufferStore(register := self.local(dtype), value, [0]))
        return register[0]

    def special(self, e: Expr, operands: list[Tir], dtype: str) -> Tir:
        half = self.type_of("float16", self.lanes_of(e))
        match e.op, e.value:
            case "bits", _:
                return tirx.reinterpret(dtype, operands[0])
            case "from_half", _:
                return tirx.Cast(dtype, tirx.reinterpret(half, operands[0]))
            case "to_half", _:
                return tirx.reinterpret(dtype, tirx.Cast(half, operands[0]))
            case "call", "erf" | "fmod":
                name, lanes = e.value + "f" * (e.dtype == "float32"), range(self.lanes_of(e))
                each = [
                    tirx.call_pure_extern(e.dtype, name, *(_part(x, lane, len(lanes)) for x in operands))
                    for lane in lanes
                ]
                return tirx.Shuffle(each, list(lanes)) if len(lanes) > 1 else each[0]
        return tirx.call_llvm_pure_intrin(dtype, f"llvm.{e.value}", *operands)

    def wrapping(self, operand: Tir, e: Expr) -> Tir:
        """TVM tells LLVM that even unsigned numbers never wrap. Twice the bits cannot, and LLVM narrows them again."""
        bits, lanes = int(e.dtype.partition("int")[2]), self.lanes_of(e)
        return tirx.Cast(self.type_of(f"int{2 * bits}", lanes), tirx.Cast(self.type_of(f"int{bits}", lanes), operand))

    def expansion(self, e: Expr) -> Expr | None:
        if e.op == "call" and e.dtype == "float32" and e.value in primitives.IN_LANES:
            return primitives.IN_LANES[e.value](*e.args)
        return super().expansion(e)

    @contextlib.contextmanager
    def in_lanes(self, lane: Expr) -> Iterator[None]:
        self.lane, self.known[lane] = lane, tirx.Ramp(self.constant(0, INDEX), self.constant(1, INDEX), lane.extent)
        yield
        self.lane = None

    def fold_in_lanes(self, fold: Expr) -> Tir:
        """Each lane combines every so-manieth term, and then the halves of the vector are combined."""
        (term, limit, *axes, last), kind = fold.args, fold.value
        lane = expr.axis("lane", min(self.lane_folds[fold] or FOLD_LANES, power_of_two(last.extent)))
        if lane.extent == 1:
            return self.fold(fold)
        self.hoist(fold)
        count, start = expr.const(last.extent) if axes else limit, expr.identity(kind, fold.dtype)
        step, extra = expr.axis("step", last.extent // lane.extent), expr.axis("extra", lane.extent)
        rest, left = self.register(start), apply("mod", count, lane.extent)
        with self.in_lanes(lane):
            totals = self.register(start, lane.extent)
        with self.loops(axes, limit):
            with self.loop(step, apply("floordiv", count, lane.extent)), self.in_lanes(lane):
                totals.write(
                    apply(kind, totals.read(), expr.substituted(term, {last: affine([(step, lane.extent), (lane, 1)])}))
                )
            if left.high > 0:
                with self.loop(extra, left):
                    self.known[last] = self.value(affine([(count, 1), (left, -1), (extra, 1)]))
                    rest.write(apply(kind, rest.read(), term))
        vector, width = self.bind(totals.buffer[0]), lane.extent
        while (width := width // 2) > 0:
            with self.in_lanes(expr.axis("lane", width)) if width > 1 else contextlib.nullcontext():
                halves = [tirx.Shuffle([vector], list(range(first, first + width))) for first in (0, width)]
                total = apply(kind, *(self.opaque(half, fold.dtype, width) for half in halves))
                vector = self.value(total)
        return self.value(apply(kind, total, rest.read()) if left.high > 0 else total)

    def nest(self, nest: Nest, first: int = 0) -> None:
        """The loops from the `first` on. The one that is made in lanes goes innermost."""
        vector, _ = loops.lane_axis(nest, has_own_lanes=True)
        asked = nest.stage.schedule.vector and nest.stage.schedule.vector[1]
        is_movable = vector in nest.axes[max([first, *(depth for depth, _ in nest.guests)]) :]
        lanes = (
            min(asked or (COLUMN_LANES if loops.cost(nest.body) > 64 else LANES), power_of_two(vector.extent))
            if vector and is_movable
            else 1
        )
        with contextlib.ExitStack() as stack:
            for depth in range(first, len(nest.axes) + 1):
                for guest in (guest for own, guest in nest.guests if own == depth):
                    with self.block(lambda body: body):
                        self.nest(guest)
                if depth < len(nest.axes) and (nest.axes[depth] is not vector or lanes == 1):
                    stack.enter_context(self.loop(nest.axes[depth], nest.limit(nest.axes[depth])))
            self.lane_folds = loops.lane_axis(nest, has_own_lanes=True)[1]
            if vector and lanes > 1:
                self.vectors(nest, vector, lanes)
            else:
                self.statements.append(self.store(nest))

    def vectors(self, nest: Nest, axis: Expr, lanes: int) -> None:
        """A vector that is not whole, or that crosses a boundary, is made a lane at a time."""
        step, lane, limit = expr.axis("step", -(-axis.extent // lanes)), expr.axis("lane", lanes), nest.limit(axis)
        start = affine([(step, lanes)])
        if limit.op == "const" and axis.extent % lanes:
            start = apply("min", start, axis.extent - lanes)
        at = {axis: apply("add", start, lane)}
        whole = replace(nest, offset=expr.substituted(nest.offset, at), body=expr.substituted(nest.body, at))
        conditions = [apply("le", affine([(start, 1)], lanes), limit)]

        def interior(e: Expr) -> Expr | None:
            parts = (
                expr.separated(e.args[0], whole.body.free - {lane})
                if e.op in ("edge", "inside") and lane in e.free
                else None
            )
            length = e.value[1] if e.op == "edge" else e.value
            if not parts or parts[1].high - parts[1].low >= length:
                return None
            conditions.extend([apply("le", -parts[1].low, parts[0]), apply("lt", parts[0], length - parts[1].high)])
            return e.args[0] if e.op == "edge" else expr.const(True, "bool")

        inner = replace(whole, body=expr.rewritten(whole.body, interior))
        is_plain = functools.reduce(functools.partial(apply, "and"), conditions)
        with self.loop(step, apply("floordiv", affine([(limit, 1)], lanes - 1), lanes)):
            with self.only_if(is_plain), self.in_lanes(lane):
                self.statements.append(self.store(inner))
            if not (is_plain.op == "const" and is_plain.value):
                with (
                    self.only_if(apply("not", is_plain)),
                    self.loop(lane, apply("min", apply("sub", limit, start), lanes)),
                ):
                    self.statements.append(self.store(whole))

    def only_if(self, condition: Expr) -> contextlib.AbstractContextManager[None]:
        flag = self.value(condition)
        wrap: Callable[[Tir], Tir] = lambda body: tirx.IfThenElse(flag, body, None)  # noqa: E731
        return self.block(wrap)

    def view(self, address: Tir, dtype: str, size: int) -> Tir:
        buffer = tirx.decl_buffer((size,), dtype, layout=None)
        self.declarations.append(tirx.DeclBuffer(buffer, data=tirx.reinterpret(PointerType(PrimType(dtype)), address)))
        return buffer


def _part(vector: Tir, lane: int, lanes: int) -> Tir:
    return tirx.Shuffle([vector], [lane]) if lanes > 1 else vector


def _nest(stage: Stage, guests: Sequence[Stage]) -> tuple[Nest, int]:
    """The loops, and how many of them are shared among the threads."""
    if not guests and replace(stage.schedule, is_kept=False) == Schedule():
        nest = loops.plain(stage)
        vector, _ = loops.lane_axis(nest, has_own_lanes=True)
        size = max(COLUMN_LANES, power_of_two(TASK_STEPS // loops.cost(nest.body)))
        if vector and vector.extent > size:
            nest = loops.tiled(nest, [size * (axis is vector) for axis in nest.axes])
        return nest, len(nest.axes) - bool(vector)
    nest, schedule = loops.scheduled(stage, guests), stage.schedule
    vector, _ = loops.lane_axis(nest, has_own_lanes=True)
    most = min(
        [
            len(stage.axes) if vector not in nest.axes[: len(stage.axes)] else nest.axes.index(vector),
            *(depth for depth, _ in nest.guests),
        ]
    )
    if schedule.parallel is not None and any(depth <= schedule.parallel for depth, _ in nest.guests):
        raise stage.place.mistake(
            f"a stage is computed outside the parallel loop of {stage.name}; make an outer loop parallel"
        )
    return nest, most if schedule.parallel is None else schedule.parallel + 1


def compile_stage(
    stage: Stage, guests: Sequence[Stage], symbol: str, processor: str
) -> tuple[dict[str, Any], bytes, list[Stage]]:
    """The step, the object, and the stages that it reads."""
    nest, shared = _nest(stage, guests)
    emitter, reads, scratch = HostEmitter(), nest.arrays(), 0
    table, spare, number = (tirx.Var(name, "uint64") for name in ("arrays", "scratch", "task"))
    addresses = emitter.view(table, "uint64", len(reads) + 1)
    for position, array in enumerate([*reads, stage]):
        emitter.buffers[array] = emitter.view(addresses[position], raw_type(array), array.size)
    for _, guest in nest.guests:
        emitter.buffers[guest.stage] = emitter.view(
            spare + tirx.const(scratch, "uint64"), raw_type(guest.stage), guest.stage.size
        )
        scratch += padded_bytes(guest.stage)
        if scratch > SCRATCH_BYTES:
            shape = list(guest.stage.shape)
            raise guest.stage.place.mistake(
                f"each step needs {shape} of {guest.stage.name}, and the scratch holds {SCRATCH_BYTES >> 20} MB"
            )

    points = math.prod(axis.extent for axis in nest.axes[:shared])
    steps = math.prod(axis.extent for axis in nest.axes[shared:]) * loops.cost(nest.body)
    steps += sum(guest.stage.size * loops.cost(guest.body) for _, guest in nest.guests)
    batch = expr.axis("batch", min(points, max(1, TASK_STEPS // steps)))
    task = expr.axis("task", -(-points // batch.extent))
    emitter.known[task] = tirx.Cast("int64", number)
    with emitter.loop(batch, apply("min", affine([(task, -batch.extent)], points), batch.extent)):
        emitter.unravel(affine([(task, batch.extent), (batch, 1)]), nest.axes[:shared])
        emitter.nest(nest, shared)

    machine = (
        {"mtriple": "aarch64-linux-gnu"}
        if processor == "aarch64"
        else {"mtriple": "x86_64-linux-gnu", "mcpu": processor}
    )
    target = tvm.target.Target({"kind": "llvm", "opt-level": 2, **machine})
    attributes = {"global_symbol": symbol, "calling_conv": PLAIN_C_FUNCTION, "target": target}
    function = tirx.PrimFunc([table, spare, number], emitter.sequence()).with_attr(attributes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stage.o")
        tvm.get_global_func("target.build.llvm")(tvm.IRModule({symbol: function}), target).write_to_file(str(path))
        return {"kind": "cpu", "symbol": symbol, "tasks": task.extent, "scratch": scratch}, path.read_bytes(), reads

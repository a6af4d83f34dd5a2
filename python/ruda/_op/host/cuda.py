"""A stage as a CUDA kernel of its arrays' addresses. `kernels/cuda/ruda/operator.cuh` has what it calls."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.ir import PointerType, PrimType

from ruda._native import te as _native
from ruda._op import expr
from ruda._op.expr import INDEX, Expr, affine, apply
from ruda._op.host import loops
from ruda._op.host.emitter import Emitter, Tir
from ruda._op.host.loops import Nest, power_of_two
from ruda._op.host.primitives import padded_bytes, raw_type
from ruda._op.stage import Stage

DEVICE_KERNEL = 2
THREADS, WARP = 256, 32
SHARED_BYTES = 48 << 10
# So many loads of one thread are in flight at once.
ELEMENTS_AT_ONCE, TERMS_AT_ONCE = 4, 16
REINTERPRETATIONS = {"float32": "__uint_as_float", "uint32": "__float_as_uint"}

# TVM is asked only for the source.
tvm.register_global_func("tvm_callback_cuda_compile", lambda *_: bytearray(b"unused"), override=True)


class GpuEmitter(Emitter):
    def __init__(self, index_type: str) -> None:
        super().__init__()
        self.index_type = index_type
        self.thread = self.launch_axis("thread_index", THREADS)
        # So many neighbouring threads work on one element.
        self.width = 1

    def bind(self, value: Tir) -> Tir:
        name = tirx.Var("v", value.ty)
        self.statements.append(tirx.Bind(name, value))
        return name

    def launch_axis(self, name: str, extent: int) -> Expr:
        axis = expr.axis(name, extent)
        self.known[axis] = self.bind(tirx.Cast(self.index_type, tirx.call_pure_extern("int32", name)))
        return axis

    def constant(self, value: float, dtype: str) -> Tir:
        """TVM would print too few digits of a float."""
        if dtype == "float32":
            return tirx.call_pure_extern(
                dtype, "__int_as_float", tirx.const(*struct.unpack("i", struct.pack("f", value)), "int32")
            )
        if dtype == "float64":
            return tirx.call_pure_extern(
                dtype, "__longlong_as_double", tirx.const(*struct.unpack("q", struct.pack("d", value)), "int64")
            )
        if dtype == "uint64" and value >= 2**63:
            return tirx.Cast(dtype, self.bind(tirx.const(int(value) - 2**64, "int64")))
        return super().constant(value, dtype)

    def special(self, e: Expr, operands: list[Tir], dtype: str) -> Tir:
        names = {"bits": REINTERPRETATIONS.get(dtype), "from_half": "widen_half", "to_half": "round_to_half"}
        return tirx.call_pure_extern(dtype, names.get(e.op) or e.value + "f" * (dtype == "float32"), *operands)

    def wrapping(self, operand: Tir, e: Expr) -> Tir:
        return tirx.Cast("uint64" if "64" in e.dtype else "uint32", operand)

    def fold_in_lanes(self, fold: Expr) -> Tir:
        (term, limit, *axes, last), kind, width = fold.args, fold.value, self.width
        self.hoist(fold)
        total, lane = self.register(expr.identity(kind, fold.dtype)), apply("mod", self.thread, width)
        count = apply(
            "floordiv", affine([(expr.const(last.extent) if axes else limit, 1), (lane, -1)], width - 1), width
        )
        group = min(TERMS_AT_ONCE, power_of_two(count.high))
        round_, step, extra = (
            expr.axis("round", count.high // group),
            expr.axis("step", group),
            expr.axis("extra", group),
        )
        left = apply("mod", count, group)

        def take(number: Expr) -> None:
            self.known[last] = self.value(affine([(number, width), (lane, 1)]))
            total.write(apply(kind, total.read(), term))

        with self.loops(axes, limit):
            with self.loop(round_, apply("floordiv", count, group)), self.loop(step, is_unrolled=True):
                take(affine([(round_, group), (step, 1)]))
            if left.high > 0:
                with self.loop(extra, left):
                    take(affine([(count, 1), (left, -1), (extra, 1)]))
        result = total.read()
        for power in range(width.bit_length() - 1):
            theirs = tirx.call_extern(fold.dtype, "exchanged", self.value(result), 1 << power)
            result = apply(kind, result, self.opaque(theirs, fold.dtype))
        return self.value(result)

    def elements(self, nest: Nest, axes: Sequence[Expr], first: Expr, rounds: int) -> None:
        """So many rounds of the block's threads. Those beyond the end repeat the last element, and store nothing."""
        self.lane_folds, self.width = _lane_folds(nest)
        count, round_ = math.prod(axis.extent for axis in axes), expr.axis("round", rounds)
        with self.loop(round_, is_unrolled=rounds <= ELEMENTS_AT_ONCE):
            item = affine(
                [(first, 1), (round_, THREADS // self.width), (apply("floordiv", self.thread, self.width), 1)]
            )
            conditions = [apply("lt", item, count), apply("lt", apply("mod", self.thread, self.width), 1)]
            raw = [expr.axis("raw", axis.extent) for axis in axes]
            self.unravel(apply("min", item, count - 1), raw)
            for axis, at in zip(axes, raw, strict=True):
                conditions.append(apply("lt", at, nest.limit(axis)))
                self.known[axis] = self.value(apply("min", at, apply("sub", nest.limit(axis), 1)))
            is_stored = self.value(functools.reduce(functools.partial(apply, "and"), conditions))
            store = self.store(nest)
            self.statements.append(tirx.IfThenElse(is_stored, store, None))

    def all_elements(self, nest: Nest, axes: Sequence[Expr]) -> None:
        count = math.prod(axis.extent for axis in axes) * _lane_folds(nest)[1]
        self.elements(nest, axes, expr.const(0), -(-count // THREADS))


def _lane_folds(nest: Nest) -> tuple[dict[Expr, int | None], int]:
    folds = loops.lane_axis(nest, has_own_lanes=False)[1]
    return folds, min([WARP if folds else 1, *(power_of_two(fold.args[-1].extent) for fold in folds)])


def _index_type(nest: Nest, arrays: Sequence[Stage]) -> str:
    """With room for the sums that are made on the way."""
    reach = [max(-e.low, e.high) for e in nest.parts() if e.dtype == INDEX]
    return "int32" if max([*reach, *(array.size for array in arrays)]) < 1 << 29 else "int64"


def compile_stage(
    stage: Stage, guests: Sequence[Stage], symbol: str, arch: str
) -> tuple[dict[str, Any], bytes, list[Stage]]:
    """The step, the CUBIN, and the stages that it reads. A block takes a step of the last loop that has guests."""
    depth = max(((guest.schedule.level or 0) + 1 for guest in guests), default=0)
    nest = loops.scheduled(stage, guests, depth) if guests else loops.plain(stage)
    reads, shared = nest.arrays(), 0
    emitter = GpuEmitter(_index_type(nest, [*reads, stage]))
    pointers = [tirx.Var("array", PointerType(PrimType(raw_type(array)), "global")) for array in (*reads, stage)]
    for array, pointer in zip((*reads, stage), pointers, strict=True):
        emitter.buffers[array] = tirx.decl_buffer((array.size,), raw_type(array), layout=None)
        emitter.declarations.append(tirx.DeclBuffer(emitter.buffers[array], data=pointer))

    if guests:
        block = emitter.launch_axis("block_index", math.prod(axis.extent for axis in nest.axes[:depth]))
        emitter.unravel(block, nest.axes[:depth])
        for _, guest in nest.guests:
            if (shared := shared + padded_bytes(guest.stage)) > SHARED_BYTES:
                needs = f"each block needs {list(guest.stage.shape)} of {guest.stage.name}"
                raise guest.stage.place.mistake(
                    f"{needs}, and its shared memory holds {SHARED_BYTES >> 10} KB; use smaller tiles"
                )
            emitter.buffers[guest.stage] = tirx.decl_buffer(
                (guest.stage.size,), raw_type(guest.stage), scope="shared", layout=None
            )
            emitter.declarations.append(tirx.AllocBuffer(emitter.buffers[guest.stage]))
            emitter.all_elements(guest, guest.axes)
            emitter.statements.append(tirx.Evaluate(tirx.call_extern("void", "__syncthreads")))
        emitter.all_elements(nest, nest.axes[depth:])
    else:
        rounds = ELEMENTS_AT_ONCE if loops.cost(nest.body) == 1 and stage.size >= 1 << 18 else 1
        span = rounds * THREADS // _lane_folds(nest)[1]
        block = emitter.launch_axis("block_index", -(-stage.size // span))
        emitter.elements(nest, nest.axes, affine([(block, span)]), rounds)

    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    attributes = {"global_symbol": symbol, "calling_conv": DEVICE_KERNEL, "target": target, "tirx.noalias": True}
    function = tirx.PrimFunc(pointers, emitter.sequence()).with_attr(attributes)
    source = tvm.get_global_func("target.build.cuda")(tvm.IRModule({symbol: function}), target).inspect_source()
    cubin = _native.compile_cuda(source[source.index('extern "C" __global__') :], symbol, arch)
    return {"kind": "cuda", "symbol": symbol, "blocks": block.extent, "threads": THREADS}, cubin, reads

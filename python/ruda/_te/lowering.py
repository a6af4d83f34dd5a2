"""From a schedule to a TVM function, whose one parameter is the argument block that ACL gives a kernel."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from tvm import tirx
from tvm.ir import PointerType, PrimType

from ruda._te import instructions
from ruda._te.graph import SIZES, Tensor, Variable
from ruda._te.instructions import Expr, constant, limits, stored
from ruda._te.patterns import BLOCK_BYTES, CUBE_SIDE
from ruda._te.schedule import Schedule
from ruda._te.windows import Window

POINTER_BYTES = 8


class Lowering:
    def __init__(self, buffers: Sequence[Tensor], variables: Sequence[Variable]) -> None:
        self.block = tirx.Var("arguments", PointerType(PrimType("uint8")))
        self.declarations: list[Expr] = []
        self.body: list[Expr] = []
        self.memory: dict[Tensor, Expr] = {}
        for position, tensor in enumerate(buffers):
            address = self._argument(position * POINTER_BYTES, "uint64")
            self.memory[tensor] = self._view(address, stored(tensor.dtype), tensor.size)
        self.variables: dict[Variable, Expr] = {}
        offset = len(buffers) * POINTER_BYTES
        for variable in variables:
            self.variables[variable] = self._argument(offset, variable.dtype)
            offset += SIZES[variable.dtype]

    def function(self, schedule: Schedule) -> Expr:
        if pattern := schedule.pattern:
            getattr(self, f"_{pattern.op}")(pattern)
        for output in schedule.outputs:
            if output is not schedule.pattern:
                with self._loops(output.shape) as index:
                    self._store(output, index, self._value(output, index, {}))
        return tirx.PrimFunc([self.block], _sequence(self.declarations + self.body))

    def _value(self, tensor: Tensor, index: list[Expr], known: dict[Tensor, Expr]) -> Expr:
        """One element. `known` holds those that have been computed at this index."""
        if tensor in known:
            return known[tensor]
        if tensor.op in ("placeholder", "reduce", "product", "convolution"):
            value = self._load(tensor, index)
        elif tensor.op == "constant":
            number = tensor.attributes["value"]
            is_variable = isinstance(number, Variable)
            value = self.variables[number].astype(tensor.dtype) if is_variable else constant(number, tensor.dtype)
        elif tensor.op == "broadcast":
            [source] = tensor.inputs
            value = self._value(source, _clamped(index[-len(source.shape) :], source.shape), {})
        elif tensor.op == "packed":
            flags = [self._value(tensor.inputs[0], [*index[:-1], index[-1] * 8 + bit], {}) for bit in range(8)]
            value = tirx.Cast("uint8", sum(flag.astype("int32") * (1 << bit) for bit, flag in enumerate(flags)))
        elif tensor.op == "unpacked":
            byte = self._value(tensor.inputs[0], [*index[:-1], tirx.Div(index[-1], _index(8))], {}).astype("int64")
            value = ((byte >> tirx.Mod(index[-1], _index(8))) & 1).astype("int8")
        else:
            operands = [self._value(source, index, known) for source in tensor.inputs]
            value = self._keep(instructions.execute(tensor.op, operands, tensor.dtype, tensor.attributes, self._keep))
        known[tensor] = value
        return value

    def _reduce(self, result: Tensor) -> None:
        """One element after another, in the result's dtype: the least accurate order that TE might choose."""
        [source], fold = result.inputs, result.attributes["fold"]
        low, high = limits(result.dtype)
        with self._loops(result.shape) as index:
            self._store(result, index, constant({"add": 0, "mul": 1, "min": high, "max": low}[fold], result.dtype))
        kept = [1 if axis in result.attributes["axes"] else length for axis, length in enumerate(source.shape)]
        with self._loops(source.shape) as index:
            totals, at = self.memory[result], _offset(_clamped(index, kept), kept)
            operands = [totals[at], self._value(source, index, {})]
            self._write(totals, at, instructions.execute(fold, operands, result.dtype, {}, self._keep))

    def _concat(self, result: Tensor) -> None:
        axis, start = result.attributes["axis"], 0
        for source in result.inputs:
            with self._loops(source.shape) as index:
                self._store(result, [*index[:axis], index[axis] + start, *index[axis + 1 :]], self._load(source, index))
            start += source.shape[axis]

    def _transpose(self, result: Tensor) -> None:
        [source] = result.inputs
        with self._loops(source.shape) as index:
            self._store(result, [index[axis] for axis in result.attributes["axes"]], self._load(source, index))

    def _rearranged(self, result: Tensor) -> None:
        [source] = result.inputs
        with self._loops(result.shape) as index:
            at = [one.value for one in result.attributes["source"]([_Position(one) for one in index])]
            is_inside = tirx.all(*(one < length for one, length in zip(at, source.shape, strict=True)))
            value = self._load(
                source, [tirx.min(one, length - 1) for one, length in zip(at, source.shape, strict=True)]
            )
            self._store(
                result, index, tirx.Select(is_inside, value, constant(result.attributes["padding"], result.dtype))
            )

    def _segment(self, result: Tensor) -> None:
        (rows, *start), fold = result.inputs, result.attributes["fold"]
        for place, members in enumerate(result.attributes["members"]):
            with self._loops([1, *result.shape[1:]]) as (_, *rest):
                terms = [self._load(one, [place, *rest]) for one in start] + [
                    self._load(rows, [row, *rest]) for row in members
                ]
                total, *others = (
                    terms[-1:] if fold == "update" else terms or [constant(result.attributes["empty"], result.dtype)]
                )
                for term in others:
                    total = self._keep(
                        instructions.execute(
                            "add" if fold == "mean" else fold, [total, term], result.dtype, {}, self._keep
                        )
                    )
                if fold == "mean" and members:
                    total = (total.astype("float32") / len(members)).astype(result.dtype)
                self._store(result, [place, *rest], total)

    def _product(self, result: Tensor) -> None:
        """As on the cube, the products of one tile are summed, and then added to the result."""
        (m, n, k), dtype = result.attributes["sizes"], result.dtype
        depth = BLOCK_BYTES // SIZES[result.inputs[0].dtype]
        with self._loops(result.shape) as index:
            column = index[0] * CUBE_SIDE + index[3] if len(index) == 4 else index[1]
            self._store(result, index, self._bias(result, column))

        def element(operand: int, row: tuple[Expr, Expr], column: tuple[Expr, Expr]) -> Expr:
            place = (column, row) if result.attributes["flipped"][operand] else (row, column)
            matrix = result.inputs[operand]
            return self.memory[matrix][_tiled(matrix, *place)].astype(dtype)

        tile, sums = self._local(dtype, depth * CUBE_SIDE), self._local(dtype, CUBE_SIDE)
        with self._loops([n // CUBE_SIDE, k // depth]) as (n1, k1):
            with self._loops([depth, CUBE_SIDE]) as (k0, n0):
                self._write(tile, k0 * CUBE_SIDE + n0, element(1, (k1, k0), (n1, n0)))
            with self._loops([m // CUBE_SIDE, CUBE_SIDE]) as (m1, m0):
                zero = tirx.const(0, "int64")
                self._write(sums, _lanes(zero), tirx.Broadcast(tirx.const(0, dtype), CUBE_SIDE))
                with self._loops([depth]) as (k0,):
                    products = tirx.Broadcast(element(0, (m1, m0), (k1, k0)), CUBE_SIDE) * tile[_lanes(k0 * CUBE_SIDE)]
                    self._write(sums, _lanes(zero), sums[_lanes(zero)] + products)
                totals, row = self.memory[result], _lanes(_tiled(result, (m1, m0), (n1, zero)))
                self._write(totals, row, totals[row] + sums[_lanes(zero)])

    def _convolution(self, result: Tensor) -> None:
        (data, weight, *_), (down, along) = result.inputs, result.attributes["windows"]
        blocks, per_group = data.shape[1] // result.attributes["groups"], _index(weight.shape[1])
        with self._loops([*result.shape[:2], down.outputs, along.outputs, CUBE_SIDE]) as (image, n1, row, column, n0):
            total = self._local("float32", 1)
            self._write(total, 0, self._bias(result, n1 * CUBE_SIDE + n0))
            with (
                self._loops([blocks]) as (block,),
                self._taps(down, row) as (i, h),
                self._taps(along, column) as (j, w),
                self._loops([CUBE_SIDE]) as (c0,),
            ):
                c1 = tirx.Div(n1, per_group) * blocks + block
                x, factor = (
                    self._load(data, [image, c1, h, w, c0]),
                    self._load(weight, [(c1 * down.taps + i) * along.taps + j, tirx.Mod(n1, per_group), n0, c0]),
                )
                self._write(total, 0, total[0] + x.astype("float32") * factor.astype("float32"))
            self._store(result, [image, n1, row * along.outputs + column, n0], total[0])

    def _bias(self, result: Tensor, channel: Expr) -> Expr:
        zero = tirx.const(0, result.dtype)
        if len(result.inputs) < 3:
            return zero
        bias = result.inputs[2]
        return tirx.Select(
            channel < bias.size, self.memory[bias][tirx.min(channel, bias.size - 1)].astype(result.dtype), zero
        )

    def _pooling(self, result: Tensor) -> None:
        """A mean is summed in float32."""
        [source], (down, along), is_max = result.inputs, result.attributes["windows"], result.attributes["is_max"]
        with self._loops(result.shape) as (image, c1, row, column, c0):
            total = self._local("float32", 1)
            self._write(total, 0, constant(limits(result.dtype)[0] if is_max else 0, "float32"))
            with self._taps(down, row) as (_, h), self._taps(along, column) as (_, w):
                x = self._load(source, [image, c1, h, w, c0]).astype("float32")
                self._write(total, 0, tirx.max(total[0], x) if is_max else total[0] + x)
            sides = zip((down, along), (row, column), result.attributes["counted"], strict=True)
            height, width = (window.counted_taps(at, pads, tirx.min) for window, at, pads in sides)
            value = total[0] if is_max else total[0] / (height * width).astype("float32")
            self._store(result, [image, c1, row, column, c0], value.astype(result.dtype))

    @contextlib.contextmanager
    def _taps(self, window: Window, output: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Each tap of a result that is not on the padding, and its input."""
        with self._loops([window.taps]) as (tap,):
            at = output * window.stride + tap * window.dilation - window.before
            yield tap, at
            self.body = [tirx.IfThenElse(tirx.all(at >= 0, at < window.length), _sequence(self.body), None)]

    @contextlib.contextmanager
    def _loops(self, shape: Sequence[int]) -> Iterator[list[Expr]]:
        index = [tirx.Var(f"i{axis}", "int64") for axis in range(len(shape))]
        outer, self.body = self.body, []
        yield index
        nest = _sequence(self.body)
        for position, length in zip(index[::-1], shape[::-1], strict=True):
            nest = tirx.For(position, tirx.const(0, "int64"), tirx.const(length, "int64"), tirx.ForKind.SERIAL, nest)
        self.body = [*outer, nest]

    def _keep(self, value: Expr) -> Expr:
        # TVM expands a bound variable at each use, which takes exponential time in a chain of Newton steps.
        register = self._local(str(value.ty.dtype), 1)
        self._write(register, 0, value)
        return register[0]

    def _load(self, tensor: Tensor, index: Sequence[Expr]) -> Expr:
        return self.memory[tensor][_offset(index, tensor.shape)]

    def _store(self, tensor: Tensor, index: Sequence[Expr], value: Expr) -> None:
        self._write(self.memory[tensor], _offset(index, tensor.shape), value)

    def _write(self, buffer: Expr, offset: Expr, value: Expr) -> None:
        self.body.append(tirx.BufferStore(buffer, value, [offset]))

    def _local(self, dtype: str, size: int) -> Expr:
        buffer = tirx.decl_buffer((size,), dtype, name="local", scope="local", layout=None)
        self.declarations.append(tirx.AllocBuffer(buffer))
        return buffer

    def _view(self, address: Expr, dtype: str, size: int) -> Expr:
        buffer = tirx.decl_buffer((size,), dtype, layout=None)
        self.declarations.append(tirx.DeclBuffer(buffer, data=tirx.reinterpret(PointerType(PrimType(dtype)), address)))
        return buffer

    def _argument(self, offset: int, dtype: str) -> Expr:
        return self._view(tirx.reinterpret("uint64", self.block) + tirx.const(offset, "uint64"), dtype, 1)[0]


class _Position:
    """An index that is not negative, whose `//` and `%` are the kinds that the code generator takes."""

    def __init__(self, value: Expr) -> None:
        self.value = value

    def __add__(self, other: "_Position | int") -> "_Position":
        return _Position(self.value + (other if isinstance(other, int) else other.value))

    __radd__ = __add__

    def __mul__(self, other: int) -> "_Position":
        return _Position(self.value * other)

    def __floordiv__(self, other: int) -> "_Position":
        return _Position(tirx.Div(self.value, _index(other)))

    def __mod__(self, other: int) -> "_Position":
        return _Position(tirx.Mod(self.value, _index(other)))


def _index(number: int) -> Expr:
    return tirx.const(int(number), "int64")


def _sequence(statements: list[Expr]) -> Expr:
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


def _offset(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    steps = zip(index, shape, strict=True)
    return functools.reduce(lambda offset, step: offset * step[1] + step[0], steps, tirx.const(0, "int64"))


def _clamped(index: Sequence[Expr], shape: Sequence[int]) -> list[Expr]:
    return [at if length > 1 else tirx.const(0, "int64") for at, length in zip(index, shape, strict=True)]


def _tiled(matrix: Tensor, row: tuple[Expr, Expr], column: tuple[Expr, Expr]) -> Expr:
    """The offset of an element, whose row and column are each a tile and a place in it."""
    if len(matrix.shape) == 4:
        return _offset([column[0], row[0], row[1], column[1]], matrix.shape)
    return _offset([row[0] * CUBE_SIDE + row[1], column[0] * CUBE_SIDE + column[1]], matrix.shape)


def _lanes(start: Expr) -> Expr:
    return tirx.Ramp(start, tirx.const(1, "int64"), CUBE_SIDE)

"""The tensors that an operator's function works on, and their schedules."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, Self, cast

from ruda._op import bounds, expr, values
from ruda._op.expr import INDEX, Expr
from ruda._op.mistakes import Place, here, require
from ruda._op.stage import Stage
from ruda._op.values import Operand, Value
from ruda._te import graph
from ruda._types import DTypeLike

Mode = Literal["mirror", "symmetric", "clamp", "wrap", "constant"]
MOST_LANES = 64


@dataclass(eq=False)
class Call:
    """A call of a DSL function, which TE makes again for Ascend."""

    function: str
    arguments: list[Any]
    is_precise: bool
    # The older DSL casts an operand whose dtype the chip's instruction lacks.
    may_cast: bool
    results: list["Tensor"] = field(default_factory=list)
    place: Place = field(default_factory=here)


def _arithmetic(name: str, is_swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def method(self: "Tensor", other: Any) -> "Tensor":
        from ruda._op.recording import recorded

        if name in ("vadd", "vmul") and not isinstance(other, Tensor):
            return cast("Tensor", recorded(f"{name}s")(self, other))
        other = other if isinstance(other, Tensor) else recorded("broadcast")(other, self.shape, self.dtype)
        return cast("Tensor", recorded(name)(*((other, self) if is_swapped else (self, other))))

    return method


class Tensor:
    """An array inside an operator, which has a `shape` and a `dtype` but no elements yet.

    `+`, `-`, `*` and `/` are the DSL's, so they do not broadcast. Inside `te.compute`, indexing gives one element.
    The other methods schedule it on the CPU and CUDA. They never change what is computed, and return the tensor.
    """

    __module__ = "ruda.te"
    __array_ufunc__ = None

    def __init__(self, stage: Stage, call: Call | None = None) -> None:
        self._stage, self._call = stage, call
        self.shape: tuple[int, ...] = tuple(map(graph.Whole, stage.shape))
        self.dtype: str = stage.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def name(self) -> str:
        """What messages call it."""
        return self._stage.name

    def __repr__(self) -> str:
        return f"{self.name}({self.dtype}{list(self.shape)})"

    __add__ = __radd__ = _arithmetic("vadd")
    __mul__ = __rmul__ = _arithmetic("vmul")
    __sub__, __rsub__ = _arithmetic("vsub"), _arithmetic("vsub", True)
    __truediv__, __rtruediv__ = _arithmetic("vdiv"), _arithmetic("vdiv", True)

    def __neg__(self) -> "Tensor":
        return self * -1

    def __iter__(self) -> Iterator[NoReturn]:
        raise here().mistake(f"{self} has no elements until the operator runs")

    def __getitem__(self, index: Any) -> Value:
        """A number that is negative counts from the end."""
        given = zip(_positions(self, index), self.shape, strict=True)
        places = [at + length if isinstance(at, int) and at < 0 else at for at, length in given]
        access = self._stage.element("access", *(_as_index(values.value_of(at)) for at in places))
        bounds.places[access] = here()
        return Value(access, self.dtype)

    def __call__(self, *index: Operand) -> Value:
        return self[index]

    def _axis(self, axis: int | str) -> int:
        names = [one.value[0] for one in self._stage.axes]
        require(self._stage.body, f"{self} is not computed element by element, so it has no loops to schedule")
        is_known = axis in names if isinstance(axis, str) else isinstance(axis, int) and -self.ndim <= axis < self.ndim
        require(is_known, f"{self} has no axis {axis!r}; its axes are {', '.join(names)}")
        return names.index(axis) if isinstance(axis, str) else axis % self.ndim

    def keep(self) -> Self:
        """Computes all of it into memory, and not wherever it is read."""
        self._stage.schedule.is_kept = True
        return self

    def tile(self, *sizes: int, **named: int) -> Self:
        """Cuts the last axes, or those that are named, into tiles. The loops over the tiles go outside those within."""
        tiles = [0] * self.ndim
        given: list[tuple[int | str, int]] = [*zip(range(-len(sizes), 0), sizes, strict=True), *named.items()]
        for axis, size in given:
            require(isinstance(size, int) and size > 0, f"a tile's size must be a positive whole number, not {size!r}")
            tiles[self._axis(axis)] = int(size)
        self._stage.schedule.tiles = tiles
        return self.keep()

    def parallel(self, axis: int | str) -> Self:
        """Shares this axis's loop, over its tiles if it has any, and the loops around it among the CPU's threads."""
        self._stage.schedule.parallel = self._axis(axis)
        return self.keep()

    def vectorize(self, axis: int | str, lanes: int | None = None) -> Self:
        """Works on neighbours along this axis at once. It may be the last axis of a `te.sum` or its like."""
        parts = expr.walk(self._stage.body) if self._stage.body else []
        is_folded = any(e.op == "fold" and e.args[-1].value[0] == axis and not e.value.startswith("arg") for e in parts)
        name = str(axis) if is_folded else self._stage.axes[self._axis(axis)].value[0]
        require(
            lanes in (None, *(1 << power for power in range(MOST_LANES.bit_length()))),
            f"lanes must be a power of two up to {MOST_LANES}",
        )
        self._stage.schedule.vector = name, lanes
        return self.keep()

    def compute_at(self, consumer: "Tensor", axis: int | str) -> Self:
        """Computes what each step of the consumer's loop over that axis, or over its tiles, needs into scratch."""
        require(
            isinstance(consumer, Tensor) and consumer is not self, f"compute_at takes a later tensor, not {consumer!r}"
        )
        require(self._stage.body, f"{self} is not computed element by element, so it cannot move")
        self._stage.host, self._stage.schedule.level, self._stage.place = consumer._stage, consumer._axis(axis), here()
        consumer.keep()
        return self.keep()


def _positions(tensor: Tensor, index: Any) -> tuple[Any, ...]:
    positions = tuple(index) if isinstance(index, (tuple, list)) else (index,)
    require(len(positions) == tensor.ndim, f"{tensor} needs {tensor.ndim} indices, not {len(positions)}")
    return tuple(operator.index(at) if hasattr(at, "item") and "int" in str(at.dtype) else at for at in positions)


def _as_index(at: Value) -> Expr:
    require("int" in at.dtype, f"an index must be a whole number, not {at.dtype}")
    return expr.cast(at._expr, INDEX)


def placeholder(shape: Sequence[int], dtype: DTypeLike, name: str) -> Tensor:
    return Tensor(Stage(name, values.lengths(shape), values.dtype_name(dtype), is_stored=True))


def compute(shape: int | Sequence[int], element: Callable[..., Operand], name: str | None = None) -> Tensor:
    """A tensor whose elements are `element(*indices)`, for the CPU and CUDA. The parameters' names are its axes'.

    An access that can be out of bounds is refused here.
    """
    shape = values.lengths(shape)
    axes, value = values.evaluated(shape, element)
    require(value._expr.free <= set(axes), "it uses an index of another tensor, or of a sum that it is not inside")
    name = name or getattr(element, "__name__", "<lambda>").replace("<lambda>", f"the tensor of line {here().line}")
    return Tensor(Stage(name, shape, value.dtype, tuple(axes), bounds.checked(value._expr, 0 in shape)))


class Boundary:
    """A tensor that can be indexed anywhere, from `te.boundary`."""

    __module__ = "ruda.te"

    def __init__(self, tensor: Tensor, mode: Mode, value: float) -> None:
        self._tensor, self._mode, self._value = tensor, mode, value

    def __getitem__(self, index: Any) -> Value:
        tensor, mode = self._tensor, self._mode
        places = []
        for given, length in zip(_positions(tensor, index), map(int, tensor.shape), strict=True):
            at = values.value_of(given)
            if max(-_as_index(at).low, _as_index(at).high) >= expr.INDEX_LIMIT:
                period = {"mirror": max(2 * length - 2, 1), "symmetric": 2 * length, "wrap": length}.get(mode)
                at = at % period if period else values.clip(at, max(at._expr.low, -1), length)
            places.append((_as_index(at), length))
        if mode != "constant":
            return Value(tensor._stage[[expr.edge(mode, *place) for place in places]], tensor.dtype)
        element = tensor._stage[[at for at, _ in places]]
        outside = expr.cast(values.constant(self._value, tensor.dtype), element.dtype)
        for place in places:
            element = expr.where(expr.inside(*place), element, outside)
        return Value(element, tensor.dtype)


def boundary(tensor: Tensor, mode: Mode, value: float = 0) -> Boundary:
    """The tensor, continued beyond its edges. `abcd` goes on as follows.

    "mirror" `cba`, "symmetric" `dcb`, "clamp" `ddd`, "wrap" `abc`, and "constant" with `value`.
    """
    require(isinstance(tensor, Tensor), f"boundary takes a tensor, not {tensor!r}")
    modes = ("mirror", "symmetric", "clamp", "wrap", "constant")
    require(mode in modes, f"mode is one of {modes}, not {mode!r}")
    require(mode == "constant" or 0 not in tensor.shape, f"{tensor} has no elements to continue")
    return Boundary(tensor, mode, value)

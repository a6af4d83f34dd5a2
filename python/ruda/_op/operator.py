"""`ruda.te.Operator`: a function over DSL tensors, as a call on arrays."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import ruda
from ruda._native.te import BuiltOperator, Variants
from ruda._op import building, tensor, values
from ruda._op.mistakes import Place
from ruda._op.program import Program
from ruda._op.tensor import Tensor
from ruda._types import Array, DeviceLike


class Spec(NamedTuple):
    """An array's shape and dtype. Any pair of the two will do for one, and so will an array."""

    shape: tuple[int, ...]
    dtype: ruda.DType


Spec.__module__ = "ruda.te"


def _spec(given: Any) -> Spec:
    is_pair = (
        isinstance(given, (tuple, list)) and len(given) == 2 and not isinstance(given[1], (int, float, list, tuple))
    )
    if not is_pair and not (hasattr(given, "shape") and hasattr(given, "dtype")):
        given = ruda.asarray(given)
    shape, dtype = given if is_pair else (given.shape, given.dtype)
    return Spec(values.lengths(shape), ruda.DType(dtype))


def _check_attribute(name: str, value: Any) -> None:
    """Its `repr` must tell it from every other."""

    def check(item: Any) -> None:
        if isinstance(item, (list, tuple, dict)):
            for one in item.values() if isinstance(item, dict) else item:
                check(one)
        elif not isinstance(item, (int, float, str, bytes, type(None), type, range, np.generic, np.dtype, ruda.DType)):
            raise TypeError(
                f"the attribute {name} must be made of numbers, strings, dtypes, lists and dicts, not "
                f"{type(item).__name__}; arrays are given by position"
            )

    check(value)


class Operator:
    """A call on arrays, from `@te.operator` or from a file that `te.load` has read.

    It is compiled for each device, set of attributes, and shape and dtype of its arrays, into the kernel cache.
    """

    __module__ = "ruda.te"

    def __init__(self, name: str, place: Place) -> None:
        self.name: str = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
        self._place = place
        self._variants: dict[str, tuple[Variants, Callable[..., Any]]] = {}

    def __repr__(self) -> str:
        return f"<ruda.te operator {self.name}>"

    def _separate(
        self, arguments: tuple[Any, ...], attributes: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arrays and the attributes."""
        return arguments, attributes

    def _program(self, specs: Sequence[Spec], attributes: Mapping[str, Any], is_for_chip: bool) -> Program:
        raise NotImplementedError

    def _trace(self, target: str, arguments: Sequence[Any], attributes: dict[str, Any]) -> Program:
        arrays, attributes = self._separate(tuple(arguments), attributes)
        for name, value in attributes.items():
            _check_attribute(name, value)
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in attributes.items()}
        return self._program(list(map(_spec, arrays)), plain, target.startswith("Ascend"))

    def __call__(self, /, *arrays: Array, out: Array | None = None, **attributes: Any) -> Any:
        """With several results, `out` is a tuple."""
        arrays, attributes = self._separate(arrays, attributes)
        key = repr(attributes)
        if (entry := self._variants.get(key)) is None:
            for name, value in attributes.items():
                _check_attribute(name, value)
            entry = self._variants[key] = Variants(), functools.partial(self._variant, copy.deepcopy(attributes))
        return entry[0].call(arrays, out, entry[1])

    def _variant(
        self, attributes: dict[str, Any], device: ruda.Device, specs: Sequence[Any]
    ) -> tuple[BuiltOperator, str | None]:
        target = building.target_name(device)
        program = self._trace(target, specs, attributes)
        reason = "; ".join(map(str, building.obstacles(program, target, self._place)))
        if not reason:
            try:
                return building.build(program, target, self._place), None
            except ruda.UnsupportedError as refusal:
                reason = str(refusal)
        # ACL forbids starting a process while a copy is queued.
        ruda.synchronize(device)
        return self.build("cpu", *specs, **attributes), reason

    def infer(self, /, *arrays: Any, **attributes: Any) -> Spec | tuple[Spec, ...]:
        """The shape and dtype of each result, with nothing compiled or run. A `(shape, dtype)` will do for an array."""
        program = self._trace("cpu", arrays, attributes)
        shapes = program.shapes[len(program.inputs) :]
        specs = tuple(
            Spec(shape, ruda.DType(output.dtype)) for shape, output in zip(shapes, program.outputs, strict=True)
        )
        return specs if program.gives_tuple else specs[0]

    def check(self, target: DeviceLike, /, *arrays: Any, **attributes: Any) -> list[str]:
        """All that would stop it on a target such as "Ascend310", each with its line. This needs no compiler."""
        name = building.target_name(target)
        return list(map(str, building.obstacles(self._trace(name, arrays, attributes), name, self._place)))

    def build(self, target: DeviceLike, /, *arrays: Any, **attributes: Any) -> BuiltOperator:
        """Compiles it for a device, or for a target such as "sm_90", "Ascend310" or "aarch64" that need not be here."""
        name = building.target_name(target)
        return building.build(self._trace(name, arrays, attributes), name, self._place)


class Defined(Operator):
    def __init__(self, function: Callable[..., Any]) -> None:
        code = getattr(function, "__code__", None)
        super().__init__(
            getattr(function, "__name__", "operator"),
            Place(code.co_filename, code.co_firstlineno) if code else Place("?", 0),
        )
        functools.update_wrapper(self, function)
        self._function, self._signature = function, inspect.signature(function)
        positional = [one for one in self._signature.parameters.values() if one.kind < one.KEYWORD_ONLY]
        self._names = [one.name for one in positional]
        self._most_arrays = sum(one.default is one.empty for one in positional)
        self._takes_any_number = any(one.kind == one.VAR_POSITIONAL for one in positional)
        if "out" in self._signature.parameters:
            raise self._place.mistake("an operator's parameter cannot be called out, which is where its results go")

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def _separate(
        self, arguments: tuple[Any, ...], attributes: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A parameter that has a default is an attribute, even if it is given by position."""
        count = self._most_arrays
        if len(arguments) <= count or self._takes_any_number:
            return arguments, attributes
        self._bind(arguments, attributes)
        return arguments[:count], {**dict(zip(self._names[count:], arguments[count:], strict=False)), **attributes}

    def _bind(self, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        try:
            self._signature.bind(*arguments, **attributes)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None

    def _program(self, specs: Sequence[Spec], attributes: Mapping[str, Any], is_for_chip: bool) -> Program:
        self._bind(specs, attributes)
        named = len(self._names) - self._takes_any_number
        names = [self._names[at] if at < named else f"{self._names[-1]}[{at - named}]" for at in range(len(specs))]
        inputs = [tensor.placeholder(*spec, name) for spec, name in zip(specs, names, strict=True)]
        returned = self._function(*inputs, **attributes)
        outputs = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        if not outputs or not all(isinstance(output, Tensor) for output in outputs):
            raise self._place.mistake(f"{self.name} must return a tensor or a tuple of them, not {returned!r}")
        return Program.of(self.name, inputs, outputs, isinstance(returned, (tuple, list)))


def operator(function: Callable[..., Tensor | Sequence[Tensor]]) -> Operator:
    """Turns a function over DSL tensors and keyword attributes into a call on ordinary arrays."""
    if not callable(function):
        raise TypeError(f"operator takes a function, not {type(function).__name__}")
    return Defined(function)

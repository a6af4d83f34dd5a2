"""Runs ONNX models on any device. Neither the `onnx` package nor PyTorch is needed."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import ruda
from ruda._naming import named as _named
from ruda._native import graph as _graph
from ruda._timing import Timing
from ruda._timing import timings as _timings
from ruda._types import Array, DeviceLike, DTypeLike

if TYPE_CHECKING:
    from ruda.te import Operator

__all__ = ["Model", "Plugin", "Port", "Timing", "load", "operators"]


class Port(NamedTuple):
    """A declared input or output. A length that is not fixed is its name, or `None`; so is a shape of any rank."""

    name: str
    dtype: ruda.DType
    shape: tuple[int | str | None, ...] | None


class Plugin:
    """Runs the nodes of one type, of `domain` or of any, with a `ruda.te` operator.

    `attributes` turns a node's attributes, as a dict, into the operator's. Without it they are passed as they are.
    """

    def __init__(
        self,
        op_type: str,
        operator: "Operator",
        attributes: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        *,
        domain: str | None = None,
    ) -> None:
        if not isinstance(op_type, str) or not isinstance(operator, ruda.te.Operator):
            raise TypeError(f"Plugin: it takes a node's type and a ruda.te operator, not {op_type!r} and {operator!r}")
        if not isinstance(domain, str | None) or not (attributes is None or callable(attributes)):
            raise TypeError(f"Plugin: attributes is a function and domain a string, not {attributes!r} and {domain!r}")
        self.op_type, self.operator, self.attributes, self.domain = op_type, operator, attributes, domain

    def __repr__(self) -> str:
        return f"Plugin({self.op_type!r}, {self.operator!r})"

    def _build(self, given: dict[str, Any], device: ruda.Device, specs: list[Any]) -> Any:
        return self.operator._variant(dict(self.attributes(given) if self.attributes else given), device, specs)


class Model:
    """A model on a device, from `load`. The first run with each shape of the inputs makes a plan for the later ones."""

    def __init__(self, loaded: _graph.Onnx) -> None:
        self._loaded = loaded
        inputs, outputs = (
            [Port(name, dtype, None if shape is None else tuple(shape)) for name, dtype, shape in ports]
            for ports in loaded.ports()
        )
        self.inputs: list[Port] = inputs
        self.outputs: list[Port] = outputs
        self.device: ruda.Device = loaded.device()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<ruda.onnx.Model ({inputs}) -> ({outputs}) on {self.device}>"

    def run(self, inputs: Mapping[str, Array]) -> list[Any]:
        """The outputs, in order. They are arrays of the first input's kind, on that input's device."""
        results = self._loaded.run(_as_dict("Model.run", inputs))
        return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]

    def profile(self, inputs: Mapping[str, Array]) -> list[Timing]:
        """Runs it twice, and gives the steps of the second run: their times, and which went through the host."""
        return _timings(self._loaded.profile(_as_dict("Model.profile", inputs)))


def _as_dict(function: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        raise TypeError(f"{function}: the inputs must be a dict of names to arrays, not {type(inputs).__name__}")
    return dict(inputs)


@_named("load")
def load(
    path: str | os.PathLike[str],
    device: DeviceLike = "cpu",
    plugins: Iterable["Plugin | Operator"] = (),
    *,
    precision: DTypeLike | None = None,
    _skip: Sequence[str] = (),
) -> Model:
    """Reads a model. If it has operators that Ruda lacks, the error lists them all.

    An operator in `plugins` stands for a `Plugin` of the nodes that have its name. With a `precision` of float16 or
    bfloat16, float32 products, convolutions, pools and attention run in that, as Ascend's cube needs.
    """
    os.stat(os.fspath(path))
    given = [own if isinstance(own, Plugin) else Plugin(getattr(own, "name", ""), own) for own in plugins]
    return Model(_graph.Onnx(path, device, [(own.op_type, own.domain, own._build) for own in given], precision, _skip))


def operators() -> list[str]:
    """The operators of ONNX's own domain that need no plugin."""
    return _graph.onnx_operators()

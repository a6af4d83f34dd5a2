"""An operator that has been traced for one signature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ruda._op.stage import Stage, copy_of
from ruda._op.tensor import Tensor


@dataclass
class Program:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    gives_tuple: bool
    # The shapes of the caller's arrays, inputs first. One may differ from its tensor's, but has as many elements.
    shapes: list[tuple[int, ...]]

    @classmethod
    def of(cls, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], gives_tuple: bool) -> "Program":
        """Each output gets an array of its own."""
        distinct: list[Tensor] = []
        for output in outputs:
            distinct.append(Tensor(copy_of(output._stage)) if output in [*inputs, *distinct] else output)
        return cls(name, list(inputs), distinct, gives_tuple, [tensor._stage.shape for tensor in (*inputs, *distinct)])

    def manifest(self, target: str) -> dict[str, Any]:
        """All but the temporaries and the steps."""
        tensors = zip((*self.inputs, *self.outputs), self.shapes, strict=True)
        arrays = [{"name": tensor.name, "shape": shape, "dtype": tensor.dtype} for tensor, shape in tensors]
        count = len(self.inputs)
        return {
            "name": self.name,
            "target": target,
            "inputs": arrays[:count],
            "outputs": arrays[count:],
            "gives_tuple": self.gives_tuple,
        }


class Binaries:
    """The part of a built operator's file that follows the manifest."""

    def __init__(self) -> None:
        self.contents = b""

    def add(self, binary: bytes) -> dict[str, int]:
        self.contents += binary
        return {"start": len(self.contents) - len(binary), "end": len(self.contents)}


def described(stage: Stage, dtype: str) -> dict[str, Any]:
    return {"name": stage.name, "shape": stage.shape, "dtype": dtype, "values": stage.values}

"""Linear layers with INT4 weights."""

from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar

import torch

import rublas
import ruda
from ruda._native.torch_device import view
from ruda_torch.ops import _Int4Handle, int4_matmul

Model = TypeVar("Model", bound=Any)
# The extra state, format 1: this number, the group size, and tensors of the codes, the zero points and the scales.
STATE_FORMAT = 1


class Int4Linear(torch.nn.Module):  # type: ignore[misc]
    """`torch.nn.Linear`, with a constant weight of four bits an element. It moves and is saved as any module is."""

    __module__ = "ruda_torch"

    def __init__(self, weight: rublas.Int4Weight, bias: Any = None) -> None:
        super().__init__()
        self._handle = _Int4Handle(weight)
        self.out_features, self.in_features = weight.shape
        self.register_parameter("bias", bias)

    def forward(self, x: Any) -> Any:
        """`x @ weight.T + bias`."""
        return int4_matmul(x, self._handle, self.bias)

    def extra_repr(self) -> str:
        """Its sizes, as `torch.nn.Linear` prints them."""
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"

    def get_extra_state(self) -> dict[str, Any]:
        """The weight, for `state_dict`."""
        *arrays, groups = self._handle.weight.to("cpu")._parts()
        tensors = [torch.from_dlpack(array).clone() for array in arrays]
        return {
            "format": STATE_FORMAT,
            "group_size": self._handle.weight.group_size,
            "tensors": tensors,
            "groups": groups,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Takes the weight from `load_state_dict`, and stays on its device."""
        if state.get("format") != STATE_FORMAT:
            raise RuntimeError(f"the INT4 weight is in format {state.get('format')}; this release reads {STATE_FORMAT}")
        codes, zeros, scales = (ruda.asarray(tensor.cpu()) for tensor in state["tensors"])
        weight = rublas.Int4Weight._from_parts(codes, zeros, scales, state["group_size"], state["groups"])
        if weight.shape != self._handle.weight.shape:
            raise RuntimeError(
                f"the stored INT4 weight has shape {weight.shape}, and this one {self._handle.weight.shape}"
            )
        self._handle = _Int4Handle(weight.to(self._handle.weight.device))

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Self:
        """Where `fn` sends a tensor that is with the weight, the weight goes too."""
        weight = self._handle.weight
        probe = fn(torch.empty(1, device=str(weight.device) if weight.device.type == "cuda" else "cpu"))
        if probe.device.type != "meta" and (device := view(probe).device) != weight.device:
            self._handle = _Int4Handle(weight.to(device))
        super()._apply(fn, recurse)
        return self


def quantize_int4(model: Model, group_size: int = 128, skip: Collection[str] = ()) -> Model:
    """Swaps the model's `torch.nn.Linear` layers for `Int4Linear`s, in place, and returns it.

    It leaves those that `skip` names, those whose weight is tied to another, and those that torch's own attention and
    transformer layers read directly.
    """
    if type(model) is torch.nn.Linear:
        raise TypeError("a lone Linear cannot be swapped in place; put it in a torch.nn.Sequential")
    owners: dict[Any, set[Any]] = {}
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            owners.setdefault(parameter, set()).add(module)
    swapped: dict[Any, Int4Linear] = {}
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        path, _, own = name.rpartition(".")
        is_read_directly = isinstance(model.get_submodule(path), torch.nn.TransformerEncoderLayer)
        if (
            type(layer) is torch.nn.Linear
            and name not in skip
            and len(owners[layer.weight]) == 1
            and not is_read_directly
        ):
            swapped[layer] = swapped.get(layer) or Int4Linear(
                rublas.quantize_int4(layer.weight.detach(), group_size), layer.bias
            )
            setattr(model.get_submodule(path), own, swapped[layer])
    return model

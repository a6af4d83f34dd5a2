"""Calls a DSL function on an author's tensors with the chip's limits lifted, and records the call for Ascend."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ruda._op import values
from ruda._op.lookups import LOOKUPS
from ruda._op.meanings import stage_of
from ruda._op.mistakes import OperatorError, here
from ruda._op.tensor import Call, Tensor
from ruda._te import graph, vector
from ruda._te.functions import FUNCTIONS

# What CANN calls the operands, in their order.
CANN_NAMES = ("raw_tensor", "raw_tensors", "tensor", "data", "var", "lhs", "tensor_a", "rhs", "tensor_b")


@contextlib.contextmanager
def limited(is_limited: bool) -> Iterator[None]:
    token = graph.is_limited.set(is_limited)
    try:
        yield
    finally:
        graph.is_limited.reset(token)


def mapped(argument: Any, kind: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """The same lists and dicts, with each object of this kind changed."""
    if isinstance(argument, kind):
        return change(argument)
    if isinstance(argument, (list, tuple, range)):
        return [mapped(item, kind, change) for item in argument]
    if isinstance(argument, dict):
        return {key: mapped(item, kind, change) for key, item in argument.items()}
    return argument


def found_in(argument: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(argument, kind, found.append)
    return found


def _plain(number: Any) -> Any:
    return (
        number.tolist()
        if isinstance(number, (np.generic, np.ndarray))
        else int(number)
        if number.dtype == "int32"
        else number
    )


@functools.cache
def recorded(name: str, may_cast: bool = False) -> Callable[..., Any]:
    function = LOOKUPS.get(name) or FUNCTIONS[name]
    signature = inspect.signature(function)

    def call(*arguments: Any, **options: Any) -> Any:
        if renamed := [key for key in options if key in CANN_NAMES and key not in signature.parameters]:
            arguments += tuple(options.pop(key) for key in sorted(renamed, key=CANN_NAMES.index))
        try:
            bound = signature.bind(*arguments, **options)
            bound.apply_defaults()
            for parameter, given in bound.arguments.items():
                is_dtype = parameter.endswith("dtype") and given is not None
                bound.arguments[parameter] = (
                    values.dtype_name(given)
                    if is_dtype
                    else mapped(given, (np.generic, np.ndarray, graph.Whole), _plain)
                )
            with limited(False):
                nodes = {tensor: _node(tensor) for tensor in found_in(bound.args, Tensor)}
                returned = function(*mapped(bound.args, Tensor, nodes.__getitem__))
                record = Call(
                    name, _needed(bound), vector.is_precise(bound.arguments.get("impl_mode", vector.FAST)), may_cast
                )
                given_back = {node: tensor for tensor, node in nodes.items()}
                results = mapped(
                    returned, graph.Tensor, lambda node: given_back.get(node) or Tensor(stage_of(node, name), record)
                )
        except OperatorError:
            raise
        except graph.ChipError as error:
            raise here().mistake(error) from None
        except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
            raise here().mistake(f"{name} cannot take these arguments: {type(error).__name__}: {error}") from None
        record.results = found_in(results, Tensor)
        return tuple(results) if isinstance(returned, tuple) else results

    shown = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    vars(call)["__signature__"] = inspect.Signature(shown)
    call.__name__ = call.__qualname__ = name
    return call


def _node(tensor: Tensor) -> graph.Tensor:
    return graph.Tensor(tensor.name, tensor._stage.shape, tensor.dtype, attributes={"stage": tensor._stage})


def _needed(bound: inspect.BoundArguments) -> list[Any]:
    """By position, since CANN's releases name the parameters differently, and up to the last that is no default."""
    arguments = list(bound.args)
    for parameter in list(bound.signature.parameters.values())[::-1]:
        if parameter.default is parameter.empty:
            break
        if parameter.name != "impl_mode" and (type(arguments[-1]), arguments[-1]) != (
            type(parameter.default),
            parameter.default,
        ):
            break
        arguments.pop()
    return arguments

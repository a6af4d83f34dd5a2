"""Makes, in CANN's interpreter, the DSL calls that a user's operator made in Ruda's."""

from __future__ import annotations

from typing import Any

from kernels.ascend.ruda.te import PRECISE, auto_schedule, build, dsl, placeholder, reduce_sum, transposing, tvm


def _function(name: str) -> Any:
    """CANN keeps a few functions under its older package alone."""
    if name == "reduce_sum":
        return reduce_sum
    if hasattr(dsl, name):
        return getattr(dsl, name)
    from te.lang import cce

    return getattr(cce, "round_to" if name == "clip" else name)


def _decoded(argument: Any, tensors: dict[int, Any]) -> Any:
    if isinstance(argument, list):
        return [_decoded(item, tensors) for item in argument]
    if not isinstance(argument, dict):
        return argument
    [(kind, value)] = argument.items()
    if kind == "tensor":
        return tensors[value]
    if kind == "constant":
        return tvm.const(*value)
    return {tuple(key) if isinstance(key, list) else key: _decoded(item, tensors) for key, item in value}


def _results(returned: Any) -> list[Any]:
    """`split` gives shapes too."""
    if isinstance(returned, (list, tuple)):
        return [tensor for item in returned for tensor in _results(item)]
    return [returned] if hasattr(returned, "shape") else []


def replay(_: object, __: object, kernel_name: str, reads: list[Any], calls: list[Any], writes: list[int]) -> None:
    """Tensors have numbers. Each call has a function's name, its arguments, and the numbers of its results."""
    if calls[0]["function"] == "transpose":
        transposing(reads[0], kernel_name, calls[0]["arguments"][1])
        return
    tensors = {read["number"]: placeholder(read, position) for position, read in enumerate(reads)}
    inputs = list(tensors.values())
    for call in calls:
        options = PRECISE if call["is_precise"] else {}
        returned = _function(call["function"])(*_decoded(call["arguments"], tensors), **options)
        tensors.update(zip(call["results"], _results(returned)))
    outputs = [tensors[number] for number in writes]
    with tvm.target.cce():
        schedule = auto_schedule(outputs)
    build(schedule, {"name": kernel_name, "tensor_list": inputs + outputs})

"""An operator on Ascend: what would stop it on a 310, its cut into TE's kernels, and their compilation."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ruda._native import te as _native
from ruda._op.mistakes import Place
from ruda._op.program import Binaries, Program, described
from ruda._op.recording import found_in, limited, mapped
from ruda._op.stage import Stage
from ruda._op.tensor import Call, Tensor
from ruda._te import graph, schedule, vector
from ruda._te.functions import FUNCTIONS
from ruda._te.graph import ChipError


class Obstacle(NamedTuple):
    place: Place
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


class Kernel(NamedTuple):
    reads: list[Tensor]
    calls: list[Call]
    writes: list[Tensor]


def _operands(call: Call) -> list[Tensor]:
    return found_in(call.arguments, Tensor)


def _calls(outputs: Sequence[Tensor]) -> tuple[list[Call], list[Tensor]]:
    """Those that make the outputs, in order, and the tensors that no call makes."""
    calls: dict[Call, None] = {}
    others: dict[Tensor, None] = {}
    pending = [(output, False) for output in outputs[::-1]]
    while pending:
        tensor, is_ready = pending.pop()
        if tensor._call is None:
            others[tensor] = None
        elif is_ready:
            calls[tensor._call] = None
        elif tensor._call not in calls:
            pending += [(tensor, True), *((operand, False) for operand in _operands(tensor._call)[::-1])]
    return list(calls), list(others)


def _on_chip(calls: Sequence[Call]) -> dict[Tensor, graph.Tensor]:
    """Makes the calls under the chip's limits. What they do not make is an input."""
    nodes: dict[Tensor, graph.Tensor] = {}
    with limited(True), schedule.scope("static"), schedule.scope("compute"):
        for call in calls:
            nodes |= {x: graph.placeholder(x.shape, x.dtype) for x in _operands(call) if x not in nodes}
            options = {"impl_mode": vector.PRECISE} if call.is_precise else {}
            returned = FUNCTIONS[call.function](*mapped(call.arguments, Tensor, nodes.__getitem__), **options)
            nodes |= zip(call.results, found_in(returned, graph.Tensor), strict=True)
    return nodes


def _like(tensor: Tensor, dtype: str) -> Tensor:
    return Tensor(Stage(tensor.name, tensor._stage.shape, dtype))


def _through(call: Call, dtype: str) -> list[Call]:
    """The call with its numbers cast to another dtype, and its results cast back."""
    numbers = [
        x for x in _operands(call) if x.dtype not in ("bool", dtype) and (x.dtype, call.function) != ("uint8", "vsel")
    ]
    casts = {x: _like(x, dtype) for x in numbers}
    inner = replace(call, arguments=mapped(call.arguments, Tensor, lambda x: casts.get(x, x)))
    nodes = _on_chip([inner])
    inner.results = [x if nodes[x].dtype == x.dtype else _like(x, nodes[x].dtype) for x in call.results]
    pairs = [
        list(casts.items()),
        [pair for pair in zip(inner.results, call.results, strict=True) if pair[0] is not pair[1]],
    ]
    before, after = ([Call("cast_to", [x, y.dtype], False, False, [y], call.place) for x, y in side] for side in pairs)
    _on_chip([*before, inner, *after])
    return [*before, inner, *after]


def _legal(call: Call) -> list[Call]:
    try:
        _on_chip([call])
    except ChipError:
        for dtype in ("float32", "float16") if call.may_cast else ():
            with contextlib.suppress(ChipError):
                return _through(call, dtype)
        raise
    return [call]


def examine(program: Program, place: Place) -> tuple[list[Call], list[Obstacle]]:
    """The calls as the Ascend 310 would make them, and all that it could not do. `place` is the operator's own."""
    (calls, others), legal, obstacles = _calls(program.outputs), [], []
    for tensor in others:
        if tensor not in program.inputs:
            reason = "TE schedules only the DSL's functions, so neither te.compute nor an output that is a copy"
            obstacles.append(Obstacle(tensor._stage.place, reason))
    for tensor in program.inputs:
        try:
            graph.placeholder(tensor.shape, tensor.dtype)
        except ChipError as error:
            obstacles.append(Obstacle(place, f"{tensor.name}: {error}"))
    for call in calls:
        try:
            legal += _legal(call)
        except ChipError as error:
            obstacles.append(Obstacle(call.place, str(error)))
            legal.append(call)
    return legal, list(dict.fromkeys(obstacles))


def _patterns(call: Call) -> list[str]:
    with contextlib.suppress(ChipError):
        return [node.op for node in graph.ancestors(_on_chip([call]).values()) if node.op in schedule.PATTERNS]
    return ["unknown"]


def _is_one_kernel(calls: Sequence[Call], outputs: Sequence[Tensor]) -> bool:
    with contextlib.suppress(ChipError), schedule.scope("cce"):
        nodes = _on_chip(calls)
        schedule.auto_schedule([nodes[output] for output in outputs])
        return True
    return False


def _kernels(program: Program, calls: Sequence[Call]) -> Iterator[Kernel]:
    """If TE cannot take all the calls at once, each that is not elementwise ends a kernel."""
    if _is_one_kernel(calls, program.outputs):
        read = {operand for call in calls for operand in _operands(call)}
        yield Kernel([tensor for tensor in program.inputs if tensor in read], list(calls), program.outputs)
        return
    patterns, stored = {call: _patterns(call) for call in calls}, {*program.inputs, *program.outputs}
    used = {*program.outputs, *(operand for call in calls for operand in _operands(call))}
    for call in filter(patterns.__getitem__, calls):
        stored |= {*call.results, *(_operands(call) if patterns[call] != ["reduce"] else ())}
    for position, last in enumerate(calls):
        for result in (result for result in last.results if result in stored and result in used):
            own, needed = [last], dict.fromkeys(_operands(last))
            for call in reversed(calls[:position]):
                if any(made in needed and made not in stored for made in call.results):
                    own.insert(0, call)
                    needed |= dict.fromkeys(_operands(call))
            yield Kernel([tensor for tensor in needed if tensor in stored], own, [result])


def _encoded(argument: Any, numbers: dict[Tensor, int]) -> Any:
    """As `kernels/ascend/ruda/replay.py` reads it."""
    if isinstance(argument, Tensor):
        return {"tensor": numbers.setdefault(argument, len(numbers))}
    if isinstance(argument, (graph.Whole, graph.Real)):
        return {"constant": [_encoded(argument.value, numbers), argument.dtype]}
    if isinstance(argument, (list, tuple)):
        return [_encoded(item, numbers) for item in argument]
    if isinstance(argument, dict):
        return {"items": [[key, _encoded(item, numbers)] for key, item in argument.items()]}
    # The chip has no infinity, and nor has JSON.
    return max(-3e38, min(argument, 3e38)) if isinstance(argument, float) and not abs(argument) < 1e300 else argument


def _request(kernel: Kernel) -> str:
    numbers: dict[Tensor, int] = {}

    def numbered(tensors: Sequence[Tensor]) -> list[int]:
        return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

    reads = [
        {"number": number, "shape": x.shape, "dtype": x.dtype}
        for x, number in zip(kernel.reads, numbered(kernel.reads), strict=True)
    ]
    calls = [
        {
            "function": call.function,
            "arguments": _encoded(call.arguments, numbers),
            "is_precise": call.is_precise,
            "results": numbered(call.results),
        }
        for call in kernel.calls
    ]
    return json.dumps({"reads": reads, "calls": calls, "writes": numbered(kernel.writes)})


def plan(program: Program, calls: Sequence[Call], target: str) -> dict[str, Any]:
    """A manifest whose steps hold requests for TE, in place of its binaries."""
    arrays, steps = [*program.inputs, *program.outputs], []
    kernels = list(_kernels(program, calls))
    for number, kernel in enumerate(kernels):
        arrays += [tensor for tensor in kernel.writes if tensor not in arrays]
        reads, writes = ([arrays.index(tensor) for tensor in side] for side in (kernel.reads, kernel.writes))
        name = program.name if len(kernels) == 1 else f"{program.name}_{number}"
        steps.append({"kind": "ascend", "reads": reads, "writes": writes, "name": name, "request": _request(kernel)})
    temporaries = [described(tensor._stage, tensor.dtype) for tensor in arrays[len(program.shapes) :]]
    return {**program.manifest(target), "temporaries": temporaries, "steps": steps}


def compile_plan(manifest: dict[str, Any]) -> bytes:
    binaries = Binaries()
    for step in manifest["steps"]:
        files = _native.compile_te(manifest["target"], step["name"], step.pop("request"))
        step["binary"], step["metadata"] = map(binaries.add, files)
    return _native.pack(json.dumps(manifest), binaries.contents)


def te_files(built: _native.BuiltOperator) -> dict[str, bytes]:
    """What TE wrote to `kernel_meta/`, by name."""
    _, manifest, binaries = bytes(built).split(b"\n", 2)
    return {
        f"{step['name']}.{suffix}": binaries[step[part]["start"] : step[part]["end"]]
        for step in json.loads(manifest)["steps"]
        for suffix, part in (("o", "binary"), ("json", "metadata"))
    }

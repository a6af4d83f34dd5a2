"""From a traced operator to a built one, through the kernel cache."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import ruda
from ruda import _native
from ruda._native.te import BuiltOperator
from ruda._op import ascend, child, stage
from ruda._op.mistakes import PACKAGE, OperatorError, Place
from ruda._op.program import Program
from ruda._te import chip
from ruda._types import DeviceLike

PROCESSORS = ("x86-64", "x86-64-v3", "x86-64-v4", "aarch64")
MODEL = f"{chip.NAME}Model"


def target_name(target: DeviceLike) -> str:
    """A device stands for what it is."""
    name = str(target)
    if name == chip.NAME and os.environ.get("RUDA_ASCEND") == "model":
        return MODEL
    if name in PROCESSORS or re.fullmatch(r"sm_\d+|Ascend[\w-]+", name):
        return name
    try:
        device = ruda.Device(target)
    except ValueError:
        kinds = f"a device, a GPU such as sm_90, a chip such as {chip.NAME}, or one of {', '.join(PROCESSORS)}"
        raise ValueError(f"{name!r} is not a target; use {kinds}") from None
    if device.type == "cpu":
        return _native.te.host_processor()
    return device.capabilities[0].split()[0] + "Model" * device.is_model


def obstacles(program: Program, target: str, place: Place) -> list[ascend.Obstacle]:
    """Only the 310's limits are known here. For other chips, TE has the word on the DSL's functions."""
    found = ascend.examine(program, place)[1] if target.startswith("Ascend") else []
    return found if target in (chip.NAME, MODEL) else [one for one in found if "te.compute" in one.reason]


def build(program: Program, target: str, place: Place) -> BuiltOperator:
    if target.startswith("Ascend"):
        if found := obstacles(program, target, place):
            raise OperatorError("\n".join(str(one.place.mistake(one.reason)) for one in found))
        manifest = ascend.plan(program, ascend.examine(program, place)[0], target)
        key = json.dumps([manifest, target == MODEL and _native.te.host_processor()])
        return _cached(program.name, key, lambda: ascend.compile_plan(manifest))

    arrays = [tensor._stage for tensor in (*program.inputs, *program.outputs)]
    stages = stage.ordered(arrays)
    for one in stages:
        if one not in arrays and not (one.body or one.action) and one.values is None:
            raise one.place.mistake(f"{one.name} is read, but is not one of this operator's inputs")
        if one.host and one.host not in stages:
            raise one.place.mistake(f"{one.name} is computed at {one.host.name}, which no output needs")
    request = {
        "manifest": program.manifest(target),
        "stages": stage.dump(stages),
        "arrays": [stages.index(one) for one in arrays],
    }
    return _cached(
        program.name,
        json.dumps(request),
        lambda: child.compile_request({**request, "places": [one.place for one in stages]}),
    )


@functools.cache
def _compiler_digest() -> bytes:
    """TVM's version is pinned by Ruda's."""
    sources = sorted(path for folder in ("_op", "_te") for path in (PACKAGE / folder).rglob("*.py"))
    return hashlib.sha256(b"".join([ruda.__version__.encode(), *map(Path.read_bytes, sources)])).digest()


def _cached(name: str, key: str, compile_it: Callable[[], bytes]) -> BuiltOperator:
    folder, digits = _native.cache_directory(), hashlib.sha256(_compiler_digest() + key.encode()).hexdigest()[:32]
    path = folder and Path(folder, "operators", f"{name[:64]}-{digits}.rudaop")
    with contextlib.suppress(ValueError):
        if path:
            return BuiltOperator.load(path)
    built = BuiltOperator(compile_it())
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError):
        if path:
            built.save(path)
    return built

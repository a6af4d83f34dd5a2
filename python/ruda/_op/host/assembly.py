"""From stages to the file of a built operator."""

import json
from typing import Any

from ruda._native import te as _native
from ruda._op import stage as stages
from ruda._op.host import cpu, cuda, placement
from ruda._op.program import Binaries, described
from ruda._op.stage import Stage


def _kept_apart(arrays: list[Stage], manifest: dict[str, Any]) -> list[Stage]:
    """A library sees an array in the caller's shape. Where that is not the stage's, it gets a copy to work on."""
    shapes = [tuple(array["shape"]) for array in manifest["inputs"] + manifest["outputs"]]
    reshaped = {stage for stage, shape in zip(arrays, shapes, strict=True) if stage.shape != shape}
    for stage in stages.ordered(arrays):
        if stage.action:
            stage.sources = tuple(stages.copy_of(source) if source in reshaped else source for source in stage.sources)
    return [stages.copy_of(stage) if stage.action and stage in reshaped else stage for stage in arrays]


def assemble(request: dict[str, Any]) -> bytes:
    manifest, parsed = request["manifest"], stages.parse(request["stages"], request["places"])
    target, arrays = manifest["target"], _kept_apart([parsed[number] for number in request["arrays"]], manifest)
    is_gpu, given, binaries = target.startswith("sm_"), len(arrays), Binaries()
    steps: list[dict[str, Any]] = []
    for array in arrays:
        array.is_stored = True

    kept = placement.place(arrays, is_gpu)
    for stage in (stage for stage in kept if stage.host is None):
        arrays += [stage] * (stage not in arrays)
        if stage.action:
            step, reads = dict(stage.action), list(stage.sources)
        elif stage.body and stage.size:
            guests = [guest for guest in kept if guest.host is stage]
            step, binary, reads = (cuda if is_gpu else cpu).compile_stage(stage, guests, f"stage_{len(steps)}", target)
            step["binary"] = binaries.add(binary)
        else:
            continue
        steps.append({**step, "reads": list(map(arrays.index, reads)), "writes": [arrays.index(stage)]})
    temporaries = [described(stage, stage.storage) for stage in arrays[given:]]
    return _native.pack(json.dumps({**manifest, "temporaries": temporaries, "steps": steps}), binaries.contents)

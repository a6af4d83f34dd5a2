"""Writes `kernel_meta/NAME.o` and `NAME.json`, as TE does.

The object is the host's. After it comes what the ACL model checks a launch against, as little-endian 64-bit numbers:
the bytes behind each pointer; how many pointers are inputs, and how many there are; the bytes of scalars; `MAGIC`.
"""

import hashlib
import json
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm

from ruda._te import chip
from ruda._te.graph import SIZES, Tensor, Variable, ancestors, require
from ruda._te.lowering import Lowering
from ruda._te.schedule import Schedule

MAGIC = b"RUDAMDL1"
PLAIN_C_FUNCTION = 1


def build(schedule: Schedule | list[Schedule], config: Mapping[str, Any], processor: str) -> None:
    """A config's `flowtable` lists `tvm.var`s, which are packed after the pointers, as TIK's are."""
    name, tensors, variables = config.get("name", "cce_op"), config["tensor_list"], config.get("flowtable", [])
    if isinstance(schedule, list):
        require(len(schedule) == len(tensors) == 1, "the model builds one static shape at a time")
        [schedule], [tensors] = schedule, tensors
    require(re.fullmatch(r"[A-Za-z_]\w{0,199}", name, re.ASCII), f"{name!r} is not a C name of up to 200 characters")
    inputs = _inputs(schedule, list(tensors), variables)
    spilled = [schedule.pattern] if schedule.pattern and schedule.pattern not in tensors else []
    buffers, symbol = [*tensors, *spilled], f"{name}__kernel0"

    # LLVM's higher levels take twice as long, and most kernels run once.
    target = tvm.target.Target({"kind": "llvm", "mcpu": processor, "opt-level": 1})
    attributes = {"global_symbol": symbol, "calling_conv": PLAIN_C_FUNCTION, "target": target}
    function = Lowering(buffers, variables).function(schedule).with_attr(attributes)
    path = Path("kernel_meta", f"{name}.o")
    path.parent.mkdir(exist_ok=True)
    tvm.get_global_func("target.build.llvm")(tvm.IRModule({symbol: function}), target).write_to_file(str(path))

    numbers = [*(buffer.nbytes for buffer in buffers), inputs, len(buffers), sum(SIZES[v.dtype] for v in variables)]
    binary = path.read_bytes() + struct.pack(f"<{len(numbers)}Q", *numbers) + MAGIC
    path.write_bytes(binary)
    description = {
        "binFileName": name,
        "binFileSuffix": ".o",
        "blockDim": chip.CORES,
        "kernelName": symbol,
        "magic": "RT_DEV_BINARY_MAGIC_ELF",
        "opParaSize": 0,
        "parameters": [0] * len(buffers),
        "sha256": hashlib.sha256(binary).hexdigest(),
    }
    if spilled:
        description["workspace"] = {"num": 1, "size": [spilled[0].nbytes], "type": [0]}
    path.with_suffix(".json").write_text(json.dumps(description, indent=4))


def _inputs(schedule: Schedule, tensors: list[Tensor], variables: list[Variable]) -> int:
    """Checks the arguments against the graph, and counts the inputs."""
    nodes = ancestors(schedule.outputs)
    read = {node for node in nodes if node.op == "placeholder"}
    is_listed = set(tensors[: len(read)]) == read and tensors[len(read) :] == schedule.outputs
    require(is_listed, f"tensor_list must be the inputs that are read, then the outputs; it is {tensors}")
    numbers = [node.attributes["value"] for node in nodes if node.op == "constant"]
    require(all(x in variables for x in numbers if isinstance(x, Variable)), "a variable is not in the flowtable")
    return len(read)

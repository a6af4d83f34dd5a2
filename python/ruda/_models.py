"""`ruda run`, and `ruda precompile` of a model."""

import argparse
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ruda
from ruda import _precompile, onnx
from ruda._op import commands, datafiles


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"ruda {command}", description=description)
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument(
        "-i",
        "--input",
        metavar="NAME=ARRAY",
        action="append",
        default=[],
        help="x.npy, x.bin:2x3:float16, or 2x3:float16 for random values; may be repeated",
    )
    parser.add_argument(
        "--plugin",
        metavar="[TYPE=]OPERATOR",
        action="append",
        default=[],
        help="one of `ruda op list`, or FILE.py:NAME of an operator or a plugin; may be repeated",
    )
    parser.add_argument("--precision", choices=["float16", "bfloat16"], help="for float32 products and convolutions")
    return parser


def _plugin(text: str) -> Any:
    op_type, _, name = text.rpartition("=")
    found = commands.named(name)
    if not isinstance(found, (onnx.Plugin, ruda.te.Operator)):
        raise ValueError(f"there is no plugin or operator {name}; name one of `ruda op list`, or FILE.py:NAME")
    return onnx.Plugin(op_type, found) if op_type and isinstance(found, ruda.te.Operator) else found


def _by_name(settings: Sequence[str], ports: Sequence[onnx.Port]) -> dict[str, str]:
    """A model's only input or output need not be named."""
    pairs = [
        setting.partition("=") if "=" in setting or len(ports) != 1 else (ports[0].name, "=", setting)
        for setting in settings
    ]
    if unnamed := [name for name, sign, _ in pairs if not sign]:
        raise ValueError(f"give {unnamed[0]} as NAME={unnamed[0]}, with one of {[port.name for port in ports]}")
    return {name: value for name, _, value in pairs}


def _show_profile(steps: Sequence[onnx.Timing]) -> None:
    total, by_operation = sum(step.seconds for step in steps), defaultdict[str, list[float]](list)
    for step in steps:
        by_operation[step.operation].append(step.seconds)
        shape, where = "x".join(map(str, step.shape)), "  (through the host)" * step.through_host
        print(f"{step.seconds * 1e3:9.3f} ms  {step.operation:44} {shape:18} {step.name}{where}")
    print(
        f"\n{total * 1e3:9.3f} ms  in {len(steps)} steps, {sum(step.through_host for step in steps)} through the host"
    )
    for operation, times in sorted(by_operation.items(), key=lambda item: -sum(item[1])):
        print(f"{sum(times) * 1e3:9.3f} ms  {operation} ({len(times)})")


def run(arguments: Sequence[str]) -> int:
    parser = _parser("run", "Runs an ONNX model.")
    parser.add_argument("--device", metavar="D", default="cpu", help="such as cuda:0; default: %(default)s")
    parser.add_argument(
        "-o", "--output", metavar="NAME=FILE", action="append", default=[], help="writes an output; may be repeated"
    )
    parser.add_argument("--profile", action="store_true", help="show each step's time, and which go through the host")
    options = parser.parse_args(arguments)
    model = onnx.load(options.model, options.device, map(_plugin, options.plugin), precision=options.precision)
    files, names = _by_name(options.output, model.outputs), [port.name for port in model.outputs]
    if unknown := sorted(files.keys() - names):
        raise ValueError(f"the model has no output {unknown[0]}; it gives {names}")
    given = enumerate(_by_name(options.input, model.inputs).items())
    inputs = {name: datafiles.read(text, None, seed) for seed, (name, text) in given}
    for name, result in zip(names, map(ruda.asarray, model.run(inputs)), strict=True):
        print(f"{name}: {result.dtype}, shape {result.shape}" + ("" if name in files else f"\n{result}"))
        if name in files:
            datafiles.write(Path(files[name]), result)
    if options.profile:
        print(f"\nOn {model.device}, {model.device.name}:")
        _show_profile(model.profile(inputs))
    return 0


def precompile(arguments: Sequence[str]) -> int:
    parser = _parser(
        "precompile", "Fills the kernel cache with what a model needs. A free length is 1 unless it is given."
    )
    parser.add_argument("--arch", help="such as Ascend310, which need not be here; default: the first accelerator")
    options = parser.parse_args(arguments)
    if for_ascend := _precompile.is_for_ascend(options.arch):
        device = ruda.Device("ascend:0")
    else:
        device = next(
            (
                own
                for own in ruda.devices()
                if not options.arch or options.arch in own.capabilities
                if own.type == "cuda"
            ),
            ruda.Device("cpu"),
        )
        if options.arch and device.type == "cpu":
            raise ValueError(f"a model's CUDA kernels are chosen on the GPU, and there is no {options.arch} here")

    def calls() -> None:
        model = onnx.load(options.model, device, map(_plugin, options.plugin), precision=options.precision)
        inputs = {
            port.name: ruda.zeros(
                [own if isinstance(own, int) else 1 for own in port.shape or ()], port.dtype, device="cpu"
            )
            for port in model.inputs
        }
        for name, text in _by_name(options.input, model.inputs).items():
            # Zeros are good indices, and random numbers are not.
            if text.endswith(".npy") or os.path.exists(text.partition(":")[0]):
                inputs[name] = datafiles.read(text, None, None)
            else:
                shape, dtype = datafiles.described(text)
                inputs[name] = ruda.zeros(shape, dtype, "cpu")
        model.run(inputs)

    if for_ascend:
        return _precompile.for_ascend(options.arch, False, calls)
    calls()
    print(f"the kernels for {device} are in {ruda._native.cache_directory()}")
    return 0

"""`ruda op`: new, build, run and list."""

import argparse
import ast
import importlib
import importlib.metadata
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ruda
from ruda import te
from ruda._op import ascend, datafiles, project
from ruda._op.cann.loading import Kernel, read_module
from ruda.te import builtin

ENTRY_POINTS = "ruda.operators"
SUFFIX = ".rudaop"


def _builtin() -> dict[str, te.Operator]:
    return {name: getattr(builtin, name) for name in builtin.__all__}


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _attributes(settings: Sequence[str]) -> dict[str, Any]:
    if wrong := [setting for setting in settings if "=" not in setting]:
        raise ValueError(f"an attribute is given as NAME=VALUE, not {wrong[0]!r}")
    return {name: _literal(value) for name, _, value in (setting.partition("=") for setting in settings)}


def named(name: str) -> Any:
    """What has a built-in or registered name, `file.py:function`, or `module:function`."""
    source, _, function = name.rpartition(":")
    if not source:
        entries = importlib.metadata.entry_points(group=ENTRY_POINTS, name=name)
        return _builtin().get(name) or next((entry.load() for entry in entries), None)
    return getattr(read_module(source) if source.endswith(".py") else importlib.import_module(source), function, None)


def find(name: str, arguments: str | None = None) -> te.Operator:
    found = named(name)
    if isinstance(found, te.Operator):
        return found
    if not inspect.isfunction(found):
        raise ValueError(f"there is no operator {name}; name one of `ruda op list`, or FILE.py:FUNCTION")
    if not isinstance(given := _literal(f"({arguments},)") if arguments else None, tuple):
        raise ValueError(f"{name} is an entry point for CANN; give its arguments as in --args \"(2, 3), 'float16'\"")
    return Kernel(found, given, {})


def _build(options: argparse.Namespace) -> None:
    operator, specs = find(options.operator, options.args), [datafiles.described(text) for text in options.input]
    built = operator.build(options.target, *specs, **_attributes(options.attr))
    is_ascend = built.target.startswith("Ascend")
    folder = options.output or Path("kernel_meta" if is_ascend else "")
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in {
        f"{built.name}{SUFFIX}": bytes(built),
        **(ascend.te_files(built) if is_ascend else {}),
    }.items():
        (folder / name).write_bytes(contents)
        print(f"wrote {folder / name}, for {built.target}")


def _run(options: argparse.Namespace) -> int:
    if not (min(options.rtol, options.atol) >= 0 and 0 <= options.fraction <= 1):
        raise ValueError("the tolerances cannot be negative, and the fraction is from 0 to 1")
    is_built = options.operator.endswith(SUFFIX)
    operator: Any = te.BuiltOperator.load(options.operator) if is_built else find(options.operator, options.args)
    if is_built and options.attr:
        raise ValueError("a built operator has had its attributes")
    kinds = {"sm_": "cuda", "Asc": "ascend"}
    device = options.device or (kinds.get(operator.target[:3], "cpu") if is_built else "cpu")
    known = getattr(operator, "inputs", [])
    given = [(text, known[at] if at < len(known) else None) for at, text in enumerate(options.input)] or [
        ("", spec) for spec in known
    ]
    inputs = [datafiles.read(text, spec, options.seed + at).to(device) for at, (text, spec) in enumerate(given)]

    returned = operator(*inputs, **_attributes(options.attr))
    results = [ruda.asarray(result).to("cpu") for result in (returned if isinstance(returned, tuple) else [returned])]
    for flag, files in (("--output", options.output), ("--expected", options.expected)):
        if len(files) not in (0, len(results)):
            raise ValueError(f"the operator has {len(results)} result(s), and {flag} was given {len(files)} times")
    expected = [
        datafiles.read(text, (result.shape, result.dtype), None)
        for text, result in zip(options.expected, results, strict=False)
    ]
    is_right = True
    for position, result in enumerate(results):
        print(f"result {position}: {result.dtype}{list(result.shape)}")
        if options.output:
            datafiles.write(options.output[position], result)
        if expected:
            is_right &= datafiles.compare(result, expected[position], options.rtol, options.atol, options.fraction)
        elif not options.output:
            print(result)
    return 0 if is_right else 1


def _list(_: argparse.Namespace) -> None:
    def show(name: str, operator: Any, origin: str) -> None:
        parameters = [one.replace(annotation=one.empty) for one in inspect.signature(operator).parameters.values()]
        summary = (inspect.getdoc(operator) or "").partition("\n")[0]
        print(f"{name}{inspect.Signature(parameters)}  [{origin}]\n    {summary}")

    for name, operator in _builtin().items():
        show(name, operator, "built in")
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            show(entry.name, entry.load(), entry.dist.name if entry.dist else entry.value)
        except Exception as error:
            print(f"ruda: {entry.name} = {entry.value} cannot be loaded: {error}", file=sys.stderr)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="ruda op", description="Write, build and run operators of your own.")
    commands = parser.add_subparsers(dest="command", required=True)
    new = commands.add_parser("new", help="write a project with a working operator and its test")
    new.add_argument("name", metavar="NAME")
    new.set_defaults(run=lambda options: project.write(options.name))
    commands.add_parser("list", help="show the built-in and the registered operators").set_defaults(run=_list)

    build = commands.add_parser("build", help="compile an operator into a file that runs with no compiler")
    run = commands.add_parser(
        "run", help="run an operator on data files; the status is 1 if it differs, and 2 on an error"
    )
    for command in (build, run):
        command.add_argument(
            "operator", help="a name from `ruda op list`, or FILE.py:FUNCTION" + f", or FILE{SUFFIX}" * (command is run)
        )
        forms = (
            "FILE.npy, or SHAPE:DTYPE as in 2x3:float16"
            + " for random values, or FILE:SHAPE:DTYPE for raw ones" * (command is run)
        )
        command.add_argument("--input", "-i", action="append", default=[], metavar="X", help=f"{forms}; once for each")
        command.add_argument("--attr", "-a", action="append", default=[], metavar="NAME=VALUE", help="may be repeated")
        command.add_argument("--args", metavar="TEXT", help="the arguments of an entry point for CANN, as Python")
    build.add_argument("--target", default="cpu", help="a device, or such as sm_90, Ascend310 or aarch64; default: cpu")
    build.add_argument(
        "--output", "-o", type=Path, metavar="FOLDER", help="default: this one, or kernel_meta for Ascend"
    )
    build.set_defaults(run=_build)
    run.add_argument("--device", metavar="D", help="default: cpu, or what it was built for")
    run.add_argument(
        "--output", "-o", action="append", default=[], type=Path, metavar="FILE", help=".npy or raw; once for each"
    )
    run.add_argument("--expected", "-e", action="append", default=[], metavar="FILE", help=".npy or raw; once for each")
    run.add_argument(
        "--rtol", type=float, default=1e-3, help="the error allowed, over the expected size; default: %(default)s"
    )
    run.add_argument("--atol", type=float, default=1e-5, help="the error allowed besides; default: %(default)s")
    run.add_argument("--fraction", type=float, default=0.0, help="of the elements, that may be beyond that; default: 0")
    run.add_argument("--seed", type=int, default=0, help="of the random inputs")
    run.set_defaults(run=_run)

    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except (ValueError, TypeError, IndexError, MemoryError, OSError, ImportError, RuntimeError, SyntaxError) as error:
        print(f"ruda: {error}", file=sys.stderr)
        return 2

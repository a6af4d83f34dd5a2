"""The `ruda` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

import ruda
from ruda import _bench, _launch, _native, _precompile, _progress, _selftest


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        if arguments[:1] == ["op"]:
            return int(importlib.import_module("ruda._op.commands").main(arguments[1:]))
        if arguments[:1] == ["run"] or (arguments[:1] == ["precompile"] and _names_a_model(arguments)):
            return int(getattr(importlib.import_module("ruda._models"), arguments[0])(arguments[1:]))
        options = _parser().parse_args(arguments)
        return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, MemoryError, OSError, ImportError, RuntimeError) as error:
        _progress.clear()
        print(f"ruda: {error}", file=sys.stderr)
        return 1


def _names_a_model(arguments: Sequence[str]) -> bool:
    """A script's own arguments may name one too."""
    return next((own for own in arguments if own.endswith((".onnx", ".py"))), "").endswith(".onnx")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ruda", description="Compute libraries for CPUs, NVIDIA GPUs and Ascend.")
    parser.add_argument("--version", action="version", version=f"ruda {ruda.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    commands.add_parser("info", help="show the devices, and why a backend is unavailable").set_defaults(run=_info)
    commands.add_parser("support", help="print what runs on each backend, as Markdown").set_defaults(run=_support)

    bench = commands.add_parser("bench", help="time Ruda beside the peers that are installed")
    bench.add_argument("library", nargs="?", choices=_bench.LIBRARIES, help="default: all")
    bench.add_argument("--device", metavar="D", help="such as cpu or cuda:0; default: all")
    bench.add_argument("--json", metavar="F", type=Path, help="also write the figures to this file")
    bench.add_argument("--plot", metavar="F.png", type=Path, help="also draw the ratios; needs matplotlib")
    bench.add_argument("--quick", action="store_true", help="only the headline workloads")
    bench.add_argument("--match", metavar="TEXT", default="", help="only the workloads whose names contain this")
    bench.add_argument("--sweep", metavar="N", type=int, help="instead, N random cases of each main operation")
    bench.add_argument("--seed", metavar="S", type=int, default=0, help="of the sweep; default: %(default)s")
    bench.set_defaults(run=_run_bench)

    launch = commands.add_parser("launch", help="start the ranks of a job on this host, for ruccl")
    launch.add_argument("-n", metavar="N", type=int, required=True, help="the number of ranks")
    launch.add_argument("--device", metavar="D", help="one for all, or a kind to share out; default: the best kind")
    launch.add_argument("-m", dest="is_module", action="store_true", help="the script is a module's name")
    launch.add_argument("script", nargs=argparse.REMAINDER, help="a Python script, and its arguments")
    launch.set_defaults(run=lambda given: _launch.run(given.n, given.device, ["-m"] * given.is_module + given.script))

    commands.add_parser("op", help="write, build and run operators of your own")
    commands.add_parser("run", help="run an ONNX model")

    precompile = commands.add_parser("precompile", help="fill the kernel cache with the commonest kernels")
    precompile.add_argument("--arch", help="such as sm_90 or Ascend310; default: that of the first accelerator")
    precompile.add_argument("--dtype", action="append", help="may be repeated; default: the tuned ones")
    precompile.add_argument("--shape", action="append", type=shape, help="on Ascend: such as 64x768; may be repeated")
    precompile.add_argument(
        "program", nargs=argparse.REMAINDER, help="MODEL.onnx, or on Ascend a script and its arguments"
    )
    precompile.set_defaults(run=lambda given: _precompile.run(given.arch, given.dtype, given.shape, given.program))

    selftest = commands.add_parser("selftest", help="try a device against the CPU, and write a report")
    selftest.add_argument("--device", metavar="D", help="such as ascend:0; default: the first accelerator, or cpu")
    selftest.add_argument("--report", metavar="F", type=Path, default="ruda-selftest.txt", help="default: %(default)s")
    selftest.set_defaults(run=_run_selftest)
    return parser


def shape(text: str) -> tuple[int, ...]:
    lengths = tuple(map(int, text.split("x")))
    if min(lengths) < 2:
        raise argparse.ArgumentTypeError(f"each length of {text} must be 2 or more")
    return lengths


def _info(_: argparse.Namespace) -> None:
    print(f"ruda {ruda.__version__}")
    for device in ruda.devices():
        threads = f", {ruda.get_num_threads()} threads" if device.type == "cpu" else ""
        print(f"{device}: {device.name}, {device.memory / 2**30:.1f} GiB{threads}")
        print(f"  instruction set: {device.capabilities[-1]} (of {', '.join(device.capabilities)})")
    for backend, reason in _native.backend_problems().items():
        print(f"{backend}: unavailable: {reason}")
    driver, compiler = _native.cuda_versions()
    if driver:
        print(f"CUDA driver: {driver}")
    print(f"CUDA compiler: {compiler}")
    if any(device.type == "ascend" for device in ruda.devices()):
        print(f"ACL: {_native.acl_version()}")
        try:
            print(f"Ascend compiler: {_native.te_version()}")
        except ruda.DeviceError as error:
            print(f"Ascend compiler: {error}")
    print(f"kernel cache: {_native.cache_directory() or 'none; set RUDA_CACHE_DIR'}")


def _support(_: argparse.Namespace) -> None:
    table = ruda.support()
    backends = list(table["rublas.matmul"]["float32"])
    print("# What runs where\n\n`ruda support` prints this page from `ruda.support()`. Other dtypes are refused.")
    print("Where a backend lists dtypes, those are native and the rest go through the host.\n")
    print(f"| Library | Operations | Dtypes | {' | '.join(backends)} |\n|{'---|' * (len(backends) + 3)}")
    rows: dict[tuple[str, ...], list[str]] = {}
    for operation, by_dtype in table.items():
        library, name = operation.split(".")
        taken = [dtype for dtype, answers in by_dtype.items() if set(answers.values()) != {"unsupported"}]
        cells = ["all" if len(taken) == len(by_dtype) else ", ".join(taken)]
        for backend in backends:
            answers = {by_dtype[dtype][backend] for dtype in taken}
            native = [dtype for dtype in taken if by_dtype[dtype][backend] == "native"]
            cells.append(answers.pop() if len(answers) == 1 else ", ".join(native))
        rows.setdefault((library, *cells), []).append(f"`{name}`")
    for (library, *rest), names in rows.items():
        print(f"| {library} | {', '.join(names)} | {' | '.join(rest)} |")


def _run_bench(options: argparse.Namespace) -> None:
    devices = [ruda.Device(options.device)] if options.device else _bench.timed_devices()
    libraries = [options.library] if options.library else _bench.LIBRARIES
    is_sweep = options.sweep is not None
    if is_sweep:
        listed = _bench.swept(libraries, devices, options.sweep, options.seed)
    else:
        listed = (each for each in _bench.workloads(libraries, devices) if each.headline or not options.quick)
    chosen = [workload for workload in listed if options.match in workload.name]
    _bench.run(chosen, _bench.BRISK if is_sweep else _bench.CAREFUL, options.json, options.plot)
    if "rusparse" in libraries and not options.match and not is_sweep:
        from rusparse._survey import survey

        for device in devices:
            survey(device)


def _run_selftest(options: argparse.Namespace) -> int:
    device = ruda.Device(options.device) if options.device else ruda.current_stream().device
    return 0 if _selftest.run(device, options.report) else 1

"""`ruda precompile`."""

import itertools
import os
import runpy
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import ruda
from ruda import _native, _progress, _samples

CUDA_DTYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int8"]
ASCEND_DTYPES = ["float16", "float32"]
ASCEND_SHAPES = [(1024,), (256, 256)]


def run(arch: str | None, dtypes: Sequence[str], shapes: Sequence[tuple[int, ...]], program: Sequence[str]) -> int:
    """The exit status."""
    if is_for_ascend(arch):
        calls = _run_program(program) if program else _run_samples(dtypes or ASCEND_DTYPES, shapes or ASCEND_SHAPES)
        return for_ascend(arch, bool(program), calls)
    if shapes or program:
        raise ValueError("CUDA's kernels are compiled for any shape, so only Ascend takes shapes or a program")
    return _report(_native.precompile(arch, dtypes or CUDA_DTYPES, _counter()), [])


def is_for_ascend(arch: str | None) -> bool:
    """A chip that is named needs no board, since the model stands in for it."""
    if arch and arch.startswith("Ascend"):
        os.environ["RUDA_ASCEND"] = "model"
        return True
    return not arch and {device.type for device in ruda.devices()} == {"cpu", "ascend"}


def for_ascend(arch: str | None, runs: bool, calls: Callable[[], None]) -> int:
    """Compiles what the calls need. Unless it `runs` them, their results are unspecified."""
    return _report(*_native.precompile_te(arch, runs, calls, _counter()))


def _counter() -> Callable[[int], None]:
    done = itertools.count(1)
    return lambda total: _progress.show(next(done), total, "compiling")


def _report(total: int, refusals: Sequence[str]) -> int:
    _progress.clear()
    for refusal in refusals:
        print(f"ruda: {refusal}", file=sys.stderr)
    print(f"{total - len(refusals)} kernels are in {_native.cache_directory()}")
    return 1 if refusals else 0


def _run_samples(dtypes: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> Callable[[], None]:
    names = [ruda.DType(dtype).name for dtype in dtypes]

    def calls() -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ruda.HostFallbackWarning)
            for shape in shapes:
                for sample in _samples.native_samples("ascend", names, len(shape)):
                    sample.run(sample.operands(shape), "ascend:0")

    return calls


def _run_program(arguments: Sequence[str]) -> Callable[[], None]:
    def calls() -> None:
        sys.argv[:] = arguments
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        try:
            runpy.run_path(arguments[0], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise

    return calls

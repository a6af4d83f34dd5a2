"""`ruda selftest`: tries a device, simplest thing first, and writes a report to attach to a bug."""

import platform
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import ruda
from ruda import _progress, _samples
from ruda._selftest import ascend
from ruda._selftest.check import Check, expect_close, expect_equal

# Between them, these reach every kernel on Ascend.
DTYPES = ["float16", "float32", "int8", "bool", "complex64"]
SHAPE = (37, 70)
# These depend on the dtype's own precision, so float64 cannot judge them.
NARROW = (
    "ruprim.nextafter",
    "ruprim.histogram",
    "a cast to float16",
    "rublas.quantize_int4",
    "rublas.int4_matmul",
    "rurand",
)
# Operations that round what one stage hands the next to their dtype.
STAGED = ("attention", "moe", "softmax_backward")


def run(device: ruda.Device, report_path: Path) -> bool:
    """Whether everything that Ruda relies on holds."""
    checks = list(_checks(device))
    failures = 0
    # Each line is written before its check runs, so that a crash leaves its cause as the last.
    with report_path.open("w", buffering=1) as report:
        print(f"ruda {ruda.__version__} selftest of {device}, format 1", file=report)
        print(f"{platform.platform()}, Python {sys.version.split()[0]}, NumPy {np.__version__}\n", file=report)
        for done, check in enumerate(checks):
            _progress.show(done, len(checks), check.title)
            print(f"{check.title}: ", end="", file=report, flush=True)
            verdict = check.verdict()
            print(verdict, file=report)
            _progress.clear()
            failures += verdict.startswith("FAILED")
            if verdict != "ok":
                print(f"{check.title}: {verdict}")
            if verdict.startswith("FAILED") and not _is_usable(device):
                print("The device cannot be used, so nothing more was tried.", file=report)
                break
        summary = f"{failures} of {done + 1} checks failed"
        print(f"\n{summary}", file=report)
    print(f"{summary}. The report is in {report_path}")
    return failures == 0


def _checks(device: ruda.Device) -> Iterator[Check]:
    yield Check("the device opens", lambda: f"{device.name}, {device.memory >> 20} MiB, {device.capabilities[-1]}")
    yield Check("data goes there and back", partial(_round_trip, device))
    yield Check("one stream waits for another", partial(_two_streams, device))
    if device.type == "ascend":
        yield from ascend.assumptions(device)
    for sample in _samples.native_samples(device.type, DTYPES, len(SHAPE)):
        yield Check(f"{sample.name} in {sample.dtype}", partial(_against_the_cpu, sample, device))


def _is_usable(device: ruda.Device) -> bool:
    return not Check("", lambda: ruda.zeros(1, device=device).numpy().any() or None).verdict().startswith("FAILED")


def _round_trip(device: ruda.Device) -> None:
    for count in (1, 1001, 5_000_003):
        values = np.random.default_rng(count).integers(0, 256, count, np.uint8)
        expect_equal(ruda.asarray(values, device=device).numpy(), values)


def _two_streams(device: ruda.Device) -> None:
    values = np.arange(1 << 20, dtype=np.int32)
    with ruda.Stream(device):
        first = ruda.asarray(values, device=device).copy()
    with ruda.Stream(device):
        second = first.copy()
    expect_equal(second.numpy(), values)


def _against_the_cpu(sample: _samples.Sample, device: ruda.Device) -> None:
    operands = sample.operands(SHAPE)
    wide = {"float16": "float64", "float32": "float64", "complex64": "complex128"}.get(sample.dtype)
    exact = [x.astype(wide) for x in operands] if wide and not sample.name.startswith(NARROW) else operands
    before = ruda.host_fallbacks()
    results = sample.run(operands, device)
    if ruda.host_fallbacks() != before:
        raise AssertionError("it went through the host")
    for result, expected in zip(results, sample.run(exact, "cpu"), strict=True):
        expect_close(result.numpy(), expected.numpy(), any(word in sample.name for word in STAGED))

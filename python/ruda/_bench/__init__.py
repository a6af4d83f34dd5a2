"""Races Ruda against its peers, for `ruda bench` and for benches/."""

import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import ruda
from ruda import _progress
from ruda._bench import report
from ruda._bench.chance import Chance
from ruda._bench.data import draw, relative_error, tolerance, wide
from ruda._bench.race import (
    BRISK,
    CAREFUL,
    Contest,
    Measurement,
    Pace,
    Result,
    Workload,
    optional_module,
    race,
    torch_for,
)

__all__ = [
    "BRISK",
    "CAREFUL",
    "LIBRARIES",
    "Chance",
    "Contest",
    "Measurement",
    "Result",
    "Workload",
    "draw",
    "optional_module",
    "race",
    "relative_error",
    "run",
    "swept",
    "timed_devices",
    "tolerance",
    "torch_for",
    "wide",
    "workloads",
]

LIBRARIES = ["rublas", "ruccl", "rudnn", "rufft", "ruprim", "rurand", "rusparse", "rutensor"]


def timed_devices() -> list[ruda.Device]:
    return [device for device in ruda.devices() if not device.is_model]


def workloads(libraries: Sequence[str], devices: Sequence[ruda.Device]) -> Iterator[Workload]:
    for device, module in _modules(libraries, devices):
        yield from module.workloads(device)


def swept(libraries: Sequence[str], devices: Sequence[ruda.Device], cases: int, seed: int) -> Iterator[Workload]:
    """So many random cases of each main operation. More cases begin with the same ones."""
    if cases < 1 or seed < 0:
        raise ValueError(f"a sweep needs a case or more and a seed of 0 or more, not {cases} and {seed}")
    for device, module in _modules([name for name in libraries if name != "ruccl"], devices):
        rounds = [module.swept(device, Chance(device, [seed, case])) for case in range(cases)]
        for alike in zip(*rounds, strict=True):
            yield from alike


def _modules(libraries: Sequence[str], devices: Sequence[ruda.Device]) -> Iterator[tuple[ruda.Device, ModuleType]]:
    for device in devices:
        if device.is_model:
            raise ValueError(f"{device} is a model, so no time on it means anything")
        for library in libraries:
            yield device, importlib.import_module(f"{library}._workloads")


def run(chosen: Sequence[Workload], pace: Pace, json_path: Path | None, plot_path: Path | None) -> None:
    if not chosen:
        raise ValueError("no workload matches")
    report.check_destinations(json_path, plot_path)
    results: list[Result] = []
    for workload in chosen:
        if not results or report.heading(results[-1].workload) != report.heading(workload):
            print(report.heading(workload), flush=True)
        _progress.show(len(results), len(chosen), workload.name)
        results.append(race(workload, workload.prepare(), pace))
        _progress.clear()
        print(report.row(results[-1]), flush=True)
    print(report.summary(results), end="")
    if json_path:
        report.write_json(results, json_path)
    if plot_path:
        report.write_plot(results, plot_path)

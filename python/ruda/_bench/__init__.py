"""Races Ruda against its peers, for `ruda bench` and for benches/."""

import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import ruda
from ruda import _progress
from ruda._bench import report
from ruda._bench.data import draw, relative_error, tolerance, wide
from ruda._bench.race import Contest, Measurement, Result, Workload, optional_module, race, torch_for

__all__ = [
    "LIBRARIES",
    "Contest",
    "Measurement",
    "Result",
    "Workload",
    "draw",
    "optional_module",
    "race",
    "relative_error",
    "run",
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
    for device in devices:
        if device.is_model:
            raise ValueError(f"{device} is a model, so no time on it means anything")
        for library in libraries:
            yield from importlib.import_module(f"{library}._workloads").workloads(device)


def run(chosen: Sequence[Workload], json_path: Path | None, plot_path: Path | None) -> None:
    if not chosen:
        raise ValueError("no workload matches")
    report.check_destinations(json_path, plot_path)
    results: list[Result] = []
    for workload in chosen:
        if not results or report.heading(results[-1].workload) != report.heading(workload):
            print(report.heading(workload), flush=True)
        _progress.show(len(results), len(chosen), workload.name)
        results.append(race(workload, workload.prepare()))
        _progress.clear()
        print(report.row(results[-1]), flush=True)
    if json_path:
        report.write_json(results, json_path)
    if plot_path:
        report.write_plot(results, plot_path)

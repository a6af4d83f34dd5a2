"""Results as a table, as JSON and as a picture."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

import ruda
from ruda._bench.race import OURS, Result, Workload, optional_module

COLUMNS = "{:<52} {:>8} {:>10} {:>16}  {:<11} {:>10} {:>6}"


def heading(workload: Workload) -> str:
    device = workload.device
    threads = f", {ruda.get_num_threads()} threads" if device.type == "cpu" else ""
    titles = COLUMNS.format("workload", "error", "time", "rate", "peer", "time", "ratio")
    return f"\n{device}: {device.name} ({device.capabilities[-1]}{threads})\n{titles}"


def row(result: Result) -> str:
    def time(name: str) -> str:
        seconds = result.seconds[name]
        return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-2 else f"{seconds * 1e6:.{1 if seconds > 1e-5 else 2}f} us"

    workload, peer = result.workload, result.fastest_peer
    rate = f"{workload.work / result.seconds[OURS] / 1e9:.1f} {f'G{workload.unit}/s':<7}"
    theirs = (peer, time(peer), f"{result.ratio:.2f}") if peer else ("none", "-", "-")
    return COLUMNS.format(workload.name, f"{result.error:.1e}", time(OURS), rate, *theirs)


def summary(results: Sequence[Result]) -> str:
    lines = ""
    for device in dict.fromkeys(result.workload.device for result in results):
        ratios = [result.ratio for result in results if result.ratio and result.workload.device == device]
        if len(ratios) > 1:
            mean, slow = statistics.geometric_mean(ratios), sum(ratio < 0.5 for ratio in ratios)
            lines += f"\n{device}: {len(ratios)} ratios have a geometric mean of {mean:.2f}, and {slow} are under 0.5\n"
    return lines


def check_destinations(json_path: Path | None, plot_path: Path | None) -> None:
    """Fails now, not after minutes of timing."""
    for path in filter(None, (json_path, plot_path)):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: it must be a file in a folder that exists")
    if plot_path:
        backends = optional_module("matplotlib.backend_bases")
        if not backends:
            raise ImportError("--plot needs matplotlib; run `pip install matplotlib`")
        if plot_path.suffix[1:].lower() not in backends.FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"cannot draw {plot_path}: its name must end in .png or another picture format")


def write_json(results: Sequence[Result], path: Path) -> None:
    rows = [
        {
            "name": result.workload.name,
            "device": str(result.workload.device),
            "device_name": result.workload.device.name,
            "work": result.workload.work,
            "unit": result.workload.unit,
            "error": result.error,
            "seconds": result.seconds,
            "fastest_peer": result.fastest_peer,
            "ratio": result.ratio,
        }
        for result in results
    ]
    document = {"format": 1, "ruda": ruda.__version__, "threads": ruda.get_num_threads(), "results": rows}
    path.write_text(json.dumps(document, indent=2) + "\n")


def write_plot(results: Sequence[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    ratios = [result.ratio or 0.0 for result in results]
    names = [f"{result.workload.device}  {result.workload.name}" for result in results]
    bars = axes.barh(names, ratios, color=["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios])
    axes.bar_label(bars, [f" {r.ratio:.2f} ({r.fastest_peer})" if r.ratio else " no peer" for r in results])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlabel="the fastest peer's time over Ruda's", xlim=(0, 1.25 * max(1, *ratios)), ylim=(len(names) - 0.4, -0.6)
    )
    figure.savefig(path, dpi=120)

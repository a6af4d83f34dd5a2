"""Timing one workload: ours and each peer's, turn about, in one process."""

import contextlib
import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import ruda

OURS = "ruda"
MOST_PAUSES = 20


@dataclass(frozen=True)
class Pace:
    rounds: int
    turn_seconds: float
    # In which a GPU's clock recovers, too.
    pause_seconds: float


CAREFUL, BRISK = Pace(7, 0.08, 0.05), Pace(3, 0.012, 0.02)


@dataclass(frozen=True)
class Contest:
    """Calls that do the same work on the same data."""

    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    # Our result's relative error against float64, and the most that its dtype excuses.
    error: float
    tolerance: float


@dataclass(frozen=True)
class Measurement:
    """A race that other processes have run."""

    error: float
    tolerance: float
    seconds: dict[str, float]


@dataclass(frozen=True)
class Workload:
    name: str
    device: ruda.Device
    # The floating-point operations that one call must do, or else the bytes that it must move.
    work: float
    prepare: Callable[[], Contest | Measurement]
    headline: bool = False
    unit: Literal["FLOP", "B"] = "FLOP"


@dataclass(frozen=True)
class Result:
    workload: Workload
    error: float
    # The median time of one call, by contestant.
    seconds: dict[str, float]

    @property
    def fastest_peer(self) -> str | None:
        return min((name for name in self.seconds if name != OURS), key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        return self.seconds[self.fastest_peer] / self.seconds[OURS] if self.fastest_peer else None


def optional_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def torch_for(device: ruda.Device) -> Any:
    """The module, if it is installed and has such a device."""
    torch = optional_module("torch")
    return torch if torch and (device.type == "cpu" or (device.type == "cuda" and torch.cuda.is_available())) else None


def race(workload: Workload, contest: Contest | Measurement, pace: Pace = CAREFUL) -> Result:
    if not contest.error <= contest.tolerance:
        raise RuntimeError(f"{workload.name} is wrong: its error is {contest.error:.1e}, over {contest.tolerance:.1e}")
    if isinstance(contest, Measurement):
        return Result(workload, contest.error, contest.seconds)
    with _same_thread_counts():
        contestants = {OURS: contest.ours, **contest.peers}
        repeats = {name: _calls_per_turn(call, workload.device, pace) for name, call in contestants.items()}
        samples: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(pace.rounds):
            for name, call in contestants.items():
                _pause(pace.pause_seconds)
                _time(call, repeats[name] // 4, workload.device)
                samples[name].append(_time(call, repeats[name], workload.device) / repeats[name])
    return Result(workload, contest.error, {name: statistics.median(times) for name, times in samples.items()})


def _pause(seconds: float) -> None:
    """Again and again, until the last contestant's threads have stopped spinning."""
    for _ in range(MOST_PAUSES):
        before = time.process_time()
        time.sleep(seconds)
        if time.process_time() - before < seconds / 4:
            return


def _time(call: Callable[[], object], repeats: int, device: ruda.Device) -> float:
    ruda.synchronize(device)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    ruda.synchronize(device)
    return time.perf_counter() - start


def _calls_per_turn(call: Callable[[], object], device: ruda.Device, pace: Pace) -> int:
    call()
    repeats = 1
    while (seconds := _time(call, repeats, device)) < pace.turn_seconds / 8:
        repeats *= 4
    return math.ceil(repeats * pace.turn_seconds / seconds)


@contextlib.contextmanager
def _same_thread_counts() -> Iterator[None]:
    threads = ruda.get_num_threads()
    if torch := optional_module("torch"):
        torch.set_num_threads(threads)
    threadpoolctl = optional_module("threadpoolctl")
    with threadpoolctl.threadpool_limits(threads) if threadpoolctl else contextlib.nullcontext():
        yield

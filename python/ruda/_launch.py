"""`ruda launch`: starts the ranks of a job on this host, and never leaves one behind."""

import contextlib
import ctypes
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import ruda

# Long enough for the others to notice a death and say so, and then to obey a signal.
GRACE_SECONDS = 2.0
POLL_SECONDS = 0.02
PR_SET_PDEATHSIG = 1


def core_shares(cores: set[int], ranks: int) -> list[set[int]]:
    """Equal shares that keep a core's threads together. With too few cores, every rank may use all."""

    def position(cpu: int) -> list[int]:
        files = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/{name}_id") for name in ("physical_package", "core")]
        return [*(int(file.read_text()) for file in files if file.exists()), cpu]

    ordered, count = sorted(cores, key=position), len(cores)
    if ranks > count:
        return [cores] * ranks
    return [set(ordered[rank * count // ranks : (rank + 1) * count // ranks]) for rank in range(ranks)]


def _devices(name: str | None) -> list[str]:
    """A kind stands for all its devices."""
    name = name or os.environ.get("RUDA_DEVICE") or ruda.current_stream().device.type
    chosen = ruda.current_stream(name).device
    return [str(chosen)] if ":" in name else [str(device) for device in ruda.devices() if device.type == chosen.type]


def _settle(cores: set[int], libc: ctypes.CDLL) -> None:
    os.sched_setaffinity(0, cores)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _signal_all(ranks: Sequence[subprocess.Popen[bytes]], number: int) -> None:
    for process in ranks:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _all_end_soon(ranks: Sequence[subprocess.Popen[bytes]]) -> bool:
    deadline = time.monotonic() + GRACE_SECONDS
    while any(process.poll() is None for process in ranks):
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def run(count: int, device: str | None, arguments: Sequence[str]) -> int:
    """Returns the status of the first rank that fails, or zero. `arguments` are Python's."""
    if count < 1:
        raise ValueError(f"-n must be 1 or more, not {count}")
    if not arguments:
        raise ValueError("name a script to launch")
    if not arguments[0].startswith("-") and not Path(arguments[0]).exists():
        raise ValueError(f"there is no script {arguments[0]}")
    devices, cores, libc = _devices(device), os.sched_getaffinity(0), ctypes.CDLL(None)
    shared = {"RUDA_JOB": secrets.token_hex(8), "RUDA_WORLD_SIZE": str(count)}
    # The quota of a container is not in the affinity mask.
    threads = str(max(1, min(ruda.get_num_threads(), len(cores)) // count))
    defaults = {"RUDA_NUM_THREADS": threads, "OMP_NUM_THREADS": threads}

    caught: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: caught.append(number))
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for rank, share in enumerate(core_shares(cores, count)):
            own = {"RUDA_RANK": str(rank), "RUDA_DEVICE": devices[rank % len(devices)]}
            ranks.append(
                subprocess.Popen(
                    [sys.executable, *arguments],
                    env={**defaults, **os.environ, **shared, **own},
                    stdin=subprocess.DEVNULL if rank else None,
                    start_new_session=True,
                    preexec_fn=partial(_settle, share, libc),
                )
            )
        return _supervise(ranks, caught)
    except BaseException:
        _signal_all(ranks, signal.SIGKILL)
        raise


def _supervise(ranks: Sequence[subprocess.Popen[bytes]], caught: Sequence[int]) -> int:
    while not caught and None in (codes := [process.poll() for process in ranks]) and not any(codes):
        time.sleep(POLL_SECONDS)
    if caught:
        status = 128 + caught[0]
        _signal_all(ranks, caught[0])
    elif not any(codes):
        return 0
    else:
        # The others may have failed because of one that was killed.
        code, rank = min((code, rank) for rank, code in enumerate(codes) if code)
        status = code if code > 0 else 128 - code
        ending = f"exited with status {code}" if code > 0 else f"was killed by signal {-code}"
        print(f"ruda: rank {rank} {ending}; stopping the others", file=sys.stderr, flush=True)
    if not _all_end_soon(ranks):
        _signal_all(ranks, signal.SIGTERM)
        _all_end_soon(ranks)
    _signal_all(ranks, signal.SIGKILL)
    for process in ranks:
        process.wait()
    return status

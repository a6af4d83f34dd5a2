"""What `ruda bench ruccl` times. One job of several ranks measures every size."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ruda
from ruda._bench import Measurement, Workload

SIZES = {f"{1 << power % 10} {'KM'[power // 20]}B": 1 << power for power in range(10, 27, 2)}


def rank_count() -> int:
    return min(8, max(2, len(os.sched_getaffinity(0))))


def launcher(ranks: int) -> list[str]:
    """mpi4py can race only under `mpiexec`, which may refuse: Open MPI's does for root, or with too few cores."""
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if mpiexec:
        command = [mpiexec, "-n", str(ranks), sys.executable]
        if subprocess.run([*command, "-c", ""], capture_output=True, check=False).returncode == 0:
            return command
    return [sys.executable, "-m", "ruda", "launch", "-n", str(ranks)]


@functools.cache
def job_results() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [*launcher(rank_count()), "-m", "ruccl._race", folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"the ranks failed:\n{done.stderr}")
        return json.loads(Path(folder, "results.json").read_text())


def measurement(size: str) -> Measurement:
    return Measurement(**job_results()[size])


def workloads(device: ruda.Device) -> Iterator[Workload]:
    """The work is what NCCL's tests count for their bus bandwidth."""
    ranks = rank_count()
    for size, length in SIZES.items() if device.type == "cpu" else ():
        work, name = length * 2 * (ranks - 1) / ranks, f"all_reduce {size} float32, {ranks} ranks"
        yield Workload(name, device, work, functools.partial(measurement, size), size in ("1 KB", "64 MB"), "B")

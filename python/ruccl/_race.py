"""One rank of `ruda bench ruccl`. Its argument is a folder, for gloo to meet in and for the results."""

import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ruccl
from ruccl._workloads import SIZES
from ruda._bench import optional_module, relative_error, tolerance
from ruda._bench.race import CAREFUL, OURS
from ruda._launch import core_shares

Reducer = Callable[[Any, Any], Callable[[], object]]


def reducers(comm: ruccl.Communicator, folder: Path) -> dict[str, Reducer]:
    """Each makes the call that sums `x` into `out`. gloo can only work in place, which spares it one array."""
    found: dict[str, Reducer] = {OURS: lambda x, out: partial(comm.all_reduce, x, "sum", out)}
    if "RUDA_JOB" not in os.environ and (mpi := optional_module("mpi4py.MPI")):
        found["mpi4py"] = lambda x, out: partial(mpi.COMM_WORLD.Allreduce, x, out)
    if torch := optional_module("torch"):
        torch.set_num_threads(1)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", f"file://{folder}/gloo", rank=comm.rank, world_size=comm.size)
        found["gloo"] = lambda x, _: partial(torch.distributed.all_reduce, torch.zeros(len(x)))
    return found


def slowest_time(comm: ruccl.Communicator, call: Callable[[], object], repeats: int) -> float:
    comm.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return float(comm.all_reduce(time.perf_counter() - start, "max")) / repeats


def race(comm: ruccl.Communicator, found: dict[str, Reducer], length: int) -> dict[str, Any]:
    x = np.random.default_rng(comm.rank).standard_normal(length, np.float32)
    out, sample = np.empty_like(x), np.s_[:: length // 4096 + 1]
    error = relative_error(comm.all_reduce(x)[sample], comm.all_gather(x[sample]).sum(0, np.float64))
    calls = {name: reducer(x, out) for name, reducer in found.items()}
    first = {name: min(slowest_time(comm, call, 3) for _ in range(2)) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(CAREFUL.rounds):
        for name, call in calls.items():
            samples[name].append(slowest_time(comm, call, math.ceil(CAREFUL.turn_seconds / first[name])))
    seconds = {name: statistics.median(times) for name, times in samples.items()}
    return {"error": error, "tolerance": tolerance("float32", comm.size), "seconds": seconds}


def main(folder: Path) -> None:
    with ruccl.init() as comm:
        cores = set(np.flatnonzero(comm.all_reduce(np.isin(range(4096), list(os.sched_getaffinity(0))))).tolist())
        os.sched_setaffinity(0, core_shares(cores, comm.size)[comm.rank])
        found = reducers(comm, folder)
        results = {name: race(comm, found, length // 4) for name, length in SIZES.items()}
        if comm.rank == 0:
            (folder / "results.json").write_text(json.dumps(results))
        if "gloo" in found:
            sys.modules["torch"].distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Joining a job."""

import datetime
import functools
import itertools
import os
from typing import Any, Literal

from ruda._native import ruccl as _native

_worlds = itertools.count()


def init(
    timeout: float = 300, *, check: bool = False, transport: Literal["auto", "mpi"] = "auto"
) -> _native.Communicator:
    """Joins the job that `ruda launch`, `torchrun`, `mpiexec` or `srun` started, or makes a world of one.

    A rank waits `timeout` seconds for another that makes no progress. `check=True` compares the ranks' calls before
    NCCL or HCCL gets them, as is always done on the host. `transport="mpi"` uses MPI even on one host.
    """
    seat = _native.store_seat()
    if seat is None:
        return _native.init(timeout, check, transport, None)
    import torch.distributed

    prefix = f"{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_worlds)}"
    return _native.init(
        timeout, check, transport, (torch.distributed.PrefixStore(prefix, _torchrun_store(timeout)), *seat)
    )


@functools.cache
def _torchrun_store(timeout: float) -> Any:
    import torch.distributed

    try:
        return next(torch.distributed.rendezvous("env://", timeout=datetime.timedelta(seconds=min(timeout, 1e6))))[0]
    except torch.distributed.DistError as error:
        raise _native.CollectiveError(f"init: the ranks cannot meet in torchrun's store: {error}") from error

"""What each rank of a test runs. The arguments name scenarios, and `OPTIONS` holds those of `init` as JSON.

Every rank can make every rank's data from the seeds, so NumPy gives the expected results with no communication.
"""

import functools
import hashlib
import json
import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ruccl
import ruda
from helpers import DTYPES, LAYOUTS, assert_same, for_numpy, place, random, widened, with_specials

warnings.simplefilter("error")
warnings.simplefilter("ignore", ruda.HostFallbackWarning)
OPTIONS = {"timeout": 120, **json.loads(os.environ.get("OPTIONS", "{}"))}
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def everyones(comm, shape, dtype="float32", make=random):
    return [make(shape, dtype, seed=rank) for rank in range(comm.size)]


def mine(comm, arrays, layout="dense"):
    return place(arrays[comm.rank], comm.device, layout)


def assert_reduced(result, arrays, op, part=...):
    result, stack = ruda.asarray(result).numpy(), np.stack(arrays)
    if op in ("min", "max") or (stack.dtype.kind in "biu" and op != "mean"):
        with np.errstate(all="ignore"):
            return assert_same(result, functools.reduce(UFUNCS[op], for_numpy(stack)).astype(stack.dtype)[part])
    dtype = np.dtype("float64") if stack.dtype.kind in "biu" else stack.dtype
    exact, scale = (getattr(np, op)(values, axis=0)[part] for values in (widened(stack), abs(widened(stack))))
    limits = ml_dtypes.finfo(dtype)
    # One rounding to the dtype, after sums in float32 or wider.
    allowed = float(limits.eps) / 2 * abs(exact) + 2 * len(arrays) * min(float(limits.eps), 2.0**-23) * scale
    assert (result.shape, result.dtype) == (exact.shape, dtype)
    assert (abs(widened(result) - exact) <= allowed + float(limits.smallest_subnormal)).all()


def assert_same_everywhere(comm, result):
    digest = np.frombuffer(hashlib.sha256(ruda.asarray(result).numpy().tobytes()).digest(), np.uint8)
    assert (comm.all_gather(place(digest, comm.device)).numpy() == digest).all()


def reductions(comm, dtypes=DTYPES):
    for dtype in dtypes:
        for op in [*UFUNCS, "mean"]:
            arrays = everyones(comm, (3 * comm.size, 37), dtype, with_specials if op in ("min", "max") else random)
            if comm.device.type == "ascend" and op in ("min", "max"):
                arrays = everyones(comm, (3 * comm.size, 37), dtype)
            x, root = mine(comm, arrays), comm.size - 1
            result = comm.all_reduce(x, op)
            assert result.device == comm.device
            assert_reduced(result, arrays, op)
            assert_same_everywhere(comm, result)
            assert_reduced(comm.reduce_scatter(x, op), arrays, op, np.s_[3 * comm.rank : 3 * comm.rank + 3])
            at_root = comm.reduce(x, op, root)
            assert (at_root is None) == (comm.rank != root)
            if at_root is not None:
                assert_reduced(at_root, arrays, op)
            assert_same(x, arrays[comm.rank])


def some_reductions(comm):
    reductions(comm, ["float32", "float16", "int32", "bool"])


def check_moves(comm, shape, dtype, layout="dense"):
    rank, size = comm.rank, comm.size
    arrays, root = everyones(comm, shape, dtype), size // 2
    x = mine(comm, arrays, layout)
    assert_same(comm.broadcast(x, root), arrays[root])
    assert_same(comm.all_gather(x), np.stack(arrays))
    gathered = comm.gather(x, root)
    assert (gathered is None) == (rank != root)
    assert_same(comm.scatter(gathered, root), arrays[rank])
    stacks = everyones(comm, (size, *shape), dtype)
    assert_same(comm.scatter(mine(comm, stacks, layout), root), stacks[root][rank])
    assert_same(comm.all_to_all(mine(comm, stacks, layout)), np.stack([stack[rank] for stack in stacks]))


def moves(comm):
    for index, dtype in enumerate(DTYPES):
        check_moves(comm, (5, 7), dtype, LAYOUTS[index % len(LAYOUTS)])
    for shape in [(), (1,), (0, 3), (3, 0), (2,) * 7]:
        check_moves(comm, shape, "float32")
        assert_reduced(comm.all_reduce(mine(comm, arrays := everyones(comm, shape))), arrays, "sum")


def lengths(comm):
    """Around each change of method, and of several rounds."""
    edges = [4096 // max(1, comm.size - 1), 8192 // max(1, comm.size - 1), 131072]
    for length in [1, 15, 17, *(edge + step for edge in edges for step in (0, 1)), 2_400_011 // comm.size * 2]:
        arrays = everyones(comm, (length,))
        x = mine(comm, arrays)
        assert comm.all_reduce(x, out=x) is x
        if comm.engine in (None, "host"):
            assert_same(x, functools.reduce(np.add, arrays))
        assert_reduced(x, arrays, "sum")
        x = mine(comm, arrays)
        at_root = comm.reduce(x, "max", out=x)
        assert at_root is (x if comm.rank == 0 else None)
        assert_same(x, np.max(arrays, axis=0) if comm.rank == 0 else arrays[comm.rank])
    arrays = everyones(comm, (comm.size, 150_001), "float16")
    assert_reduced(comm.reduce_scatter(mine(comm, arrays), "mean"), arrays, "mean", np.s_[comm.rank : comm.rank + 1])
    check_moves(comm, (140_001,), "int32")


def outs(comm):
    rank, size = comm.rank, comm.size
    arrays = everyones(comm, (2 * size, 6))
    for layout in LAYOUTS:
        x, out = mine(comm, arrays, layout), place(np.zeros((2 * size, 6)), comm.device, LAYOUTS[rank % 6])
        assert comm.all_reduce(x, "max", out) is out
        assert_same(out, np.max(arrays, axis=0).astype("float64"))
        assert_same(comm.all_to_all(x, out=x), np.concatenate([one[2 * rank : 2 * rank + 2] for one in arrays]))
        x = mine(comm, arrays, layout)
        assert_same(comm.broadcast(x, size - 1, out=x), arrays[-1])
    x = mine(comm, arrays)
    assert_same(comm.reduce_scatter(x, "min", out=x[:2]), np.min(arrays, axis=0)[2 * rank : 2 * rank + 2])
    x = mine(comm, arrays)
    assert_same(comm.all_gather(x[1], out=x[:size]), np.stack(arrays)[:, 1])
    x = mine(comm, arrays).reshape(-1)
    assert_same(comm.all_reduce(x[:-1], "max", out=x[1:]), np.max(arrays, axis=0).ravel()[:-1])


def packages(comm):
    total = comm.size * (comm.size + 1) // 2
    assert_same(comm.all_reduce([comm.rank + 1]), [total])
    assert comm.all_reduce(comm.rank + 1.0) == total
    for is_async in (False, True):
        swapped = np.full(3, comm.rank + 1, ">i4")
        result = comm.all_reduce(swapped, out=swapped, async_op=is_async)
        assert (result.wait() if is_async else result) is swapped
        assert swapped.tolist() == [total] * 3
    assert isinstance(comm.all_gather(np.ones(2), async_op=True).wait(), np.ndarray)


def torch_tensors(comm):
    import torch

    stream = torch.cuda.Stream() if comm.device.type == "cuda" else None
    with torch.cuda.stream(stream):
        for is_async in (False, True):
            x = torch.ones(1 << 20, dtype=torch.bfloat16, device=str(comm.device))
            if stream:
                torch.cuda._sleep(20_000_000)
            version = x.mul_(comm.rank + 1)._version
            results = [comm.all_gather(x, async_op=is_async), comm.all_reduce(x, "max", x, async_op=is_async)]
            gathered, largest = (result.wait() if is_async else result for result in results)
            assert (gathered.device, gathered[:, -1].tolist()) == (x.device, list(range(1, comm.size + 1)))
            assert largest is x
            assert x._version > version
            assert x.min().item() == comm.size


def experts(comm):
    """Uneven splits, with ranks that send or get nothing, and one pair that has far more than the rest."""
    counts = np.random.default_rng(comm.size).integers(0, 4, (comm.size, comm.size)) * (np.arange(comm.size) != 1)
    counts[-1, 0] = 9001
    arrays = [random((int(row.sum()), 33), "float32", rank) for rank, row in enumerate(counts)]
    expected = [np.split(array, np.cumsum(row)[:-1])[comm.rank] for array, row in zip(arrays, counts, strict=True)]
    assert_same(comm.all_to_all(mine(comm, arrays), counts[comm.rank]), np.concatenate(expected))
    assert_same(comm.all_to_all(place(counts[comm.rank], comm.device)), counts[:, comm.rank])
    assert comm.all_to_all(mine(comm, arrays)[:0], [0] * comm.size).shape == (0, 33)


def messages(comm):
    if comm.size == 1:
        return
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for shape in [(), (0, 2), (7, 3), (400_003,)]:
        arrays = everyones(comm, shape)
        sending = comm.send(mine(comm, arrays, "stepped"), after, async_op=True)
        comm.barrier()
        assert_same(comm.recv(before), arrays[before])
        assert sending.wait() is None
        out = place(np.zeros(shape, "float32"), comm.device, "reversed")
        receiving = comm.recv(before, out, async_op=True)
        comm.send(mine(comm, arrays), after)
        assert receiving.wait() is out
        assert_same(out, arrays[before])
    for index in range(5):
        comm.send([index], after)
    with pytest.raises(ruccl.CollectiveError, match=rf"rank {before} called send with int64 .* \(1,\); .* \(2,\)"):
        comm.recv(before, np.zeros(2, "int64"))
    assert [comm.recv(before)[0] for _ in range(5)] == list(range(5))


def handles(comm):
    arrays = [everyones(comm, (length,)) for length in (5, 300_000, 1, 70_000)]
    started = [comm.all_reduce(mine(comm, each), async_op=True) for each in arrays]
    comm.all_gather(mine(comm, arrays[0]), async_op=True)
    comm.barrier()
    for handle, each in reversed(list(zip(started, arrays, strict=True))):
        assert_reduced(handle.wait(), each, "sum")
        assert handle.is_completed()
        assert handle.wait() is handle.wait()


def splits(comm):
    same = [rank for rank in reversed(range(comm.size)) if rank % 2 == comm.rank % 2]
    with comm.split(comm.rank % 2, -comm.rank) as half:
        assert (half.rank, half.size) == (same.index(comm.rank), len(same))
        assert half.all_gather(place(np.array(comm.rank), comm.device)).tolist() == same
        with half.split(0) as again:
            again.barrier()
    with pytest.raises(ValueError, match="barrier: the communicator is closed"):
        half.barrier()
    rest = comm.split(None if comm.rank == 0 else 7)
    assert (rest is None) if comm.rank == 0 else (rest.rank, rest.size) == (comm.rank - 1, comm.size - 1)


def threads(comm):
    parts, totals = [comm.split(0) for _ in range(3)], []
    add_up = lambda part: totals.append(sum(int(part.all_reduce(step)) for step in range(100)))  # noqa: E731
    workers = [threading.Thread(target=add_up, args=(part,)) for part in parts]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert totals == [4950 * comm.size] * 3


def disagreements(comm):
    if comm.size == 1:
        return
    is_odd, last = comm.rank == comm.size - 1, f"rank {comm.size - 1} called"
    ones = lambda shape, dtype="float32": place(np.ones(shape, dtype), comm.device)  # noqa: E731
    x = ones(comm.size)
    cases = [
        (lambda: comm.all_reduce(ones(4 if is_odd else 3)), rf"shape \(3,\).*{last} all_reduce .* shape \(4,\)"),
        (lambda: comm.all_reduce(ones(1 << 20 if is_odd else 0)), rf"{last} .*1048576"),
        (lambda: comm.all_reduce(ones((2, 3) if is_odd else (3, 2))), rf"{last} .* shape 2x3"),
        (lambda: comm.all_gather(ones(2, "int32" if is_odd else "float32")), f"float32.*{last} all_gather with int32"),
        (lambda: comm.all_reduce(x, "max" if is_odd else "sum", x), rf"\(sum\).*{last} all_reduce \(max\)"),
        (lambda: comm.broadcast(x, int(is_odd)), f"root 0; {last} broadcast .*root 1"),
        (lambda: comm.gather(x, 99 * is_odd), f"root 0; {last} gather .*root 99"),
        (lambda: comm.barrier() if is_odd else comm.all_reduce(x), f"all_reduce .*{last} barrier"),
        (lambda: comm.reduce_scatter(ones(comm.size + is_odd)), f"{last} reduce_scatter"),
        (lambda: comm.scatter(ones((comm.size, 1 + is_odd))), f"{last} scatter"),
        (lambda: comm.all_to_all(x, [1] * comm.size if is_odd else None), f"{last} all_to_all with float32 uneven"),
        (lambda: comm.all_reduce(ones(1 + is_odd), async_op=True).wait(), f"{last} all_reduce"),
    ]
    for call, message in cases:
        with pytest.raises(ruccl.CollectiveError, match=f"the ranks disagree: .*{message}"):
            call()
    for call, error in [
        (lambda: comm.all_reduce(x, out=ones(9) if is_odd else x), ValueError),
        (lambda: comm.all_reduce(x, "median" if is_odd else "sum"), ValueError),
        (lambda: comm.all_gather(object() if is_odd else x), TypeError),
        (lambda: comm.all_to_all(x, [1 + is_odd] * comm.size), ValueError),
    ]:
        with pytest.raises(error if is_odd else ruccl.CollectiveError, match=None if is_odd else f"{last} .*refused"):
            call()
    assert comm.all_reduce(x).tolist() == [comm.size] * comm.size


def mistakes(comm):
    x, frozen = np.ones(comm.size), np.broadcast_to(1.0, comm.size)
    for call, error, message in [
        (lambda: comm.all_reduce(x, "median"), ValueError, "all_reduce: op must be one of"),
        (lambda: comm.all_reduce(x, out=frozen), ValueError, "out is read-only"),
        (lambda: comm.all_reduce(x, out=np.ones(comm.size, int)), TypeError, "cannot be stored as int64"),
        (lambda: comm.all_reduce(x, async_op="yes"), TypeError, "async_op"),
        (lambda: comm.broadcast(x, comm.size), ValueError, f"root is {comm.size}, and the ranks are 0 to"),
        (lambda: comm.broadcast(x, -1), ValueError, "root cannot be negative"),
        (lambda: comm.all_gather(np.ones((1,) * 32)), ValueError, "32"),
        (lambda: comm.reduce_scatter(1.0), ValueError, "cannot be cut"),
        (lambda: comm.scatter(None), ValueError, "the root, rank 0, has no array"),
        (lambda: comm.scatter(np.ones(comm.size + 1)), ValueError, "needs a first axis"),
        (lambda: comm.all_to_all(x, [1] * 99), ValueError, "splits has 99 entries"),
        (lambda: comm.all_to_all(x, [2**62] * comm.size), ValueError, "the splits add up to"),
        (lambda: comm.all_to_all(1.0, [0] * comm.size), ValueError, r"shape \(\)"),
        (lambda: comm.all_to_all(x, 3), TypeError, "splits must be a sequence"),
        (lambda: comm.send(x, comm.rank), ValueError, "which is this rank"),
        (lambda: comm.recv(comm.size), ValueError, "src is"),
        (lambda: comm.recv(x, x), TypeError, "src must be an integer"),
        (lambda: comm.split("red"), TypeError, "color must be an integer"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert comm.all_reduce(x).tolist() == [comm.size] * comm.size


def everything(comm):
    for scenario in (reductions, moves, lengths, outs, packages, experts, messages, handles, splits, threads):
        scenario(comm)
    disagreements(comm)
    mistakes(comm)


def briefly(comm):
    for scenario in (some_reductions, experts, splits, disagreements):
        scenario(comm)


def describe(comm):
    print(f"[{comm.rank} of {comm.size} by {comm.transport} and {comm.engine} on {comm.device}]\n", end="", flush=True)


def _fails(comm, call, message, within):
    start = time.monotonic()
    with pytest.raises(ruccl.CollectiveError, match=message):
        call()
    assert time.monotonic() - start < within
    with pytest.raises(ruccl.CollectiveError, match="cannot be used, since"):
        comm.barrier()


def killed(comm):
    """Its child lives on, as a data loader's workers do."""
    comm.barrier()
    if comm.rank == 1:
        if os.fork() == 0:
            os.closerange(0, 3)
            time.sleep(5)
        os.kill(os.getpid(), signal.SIGKILL)
    calls = [lambda: comm.all_reduce(np.ones(1 << 20)), None, lambda: comm.recv(1), lambda: comm.recv(2)]
    _fails(comm, calls[comm.rank], "rank 1 has died", within=2)
    time.sleep(0.5)


def exits(comm):
    comm.barrier()
    if comm.rank != 1:
        _fails(comm, lambda: comm.all_reduce(np.ones(3), async_op=True).wait(), "rank 1 has closed", within=2)


def stuck(comm):
    """Waiting burns no core."""
    comm.barrier()
    if comm.rank == 1:
        return time.sleep(OPTIONS["timeout"] + 2)
    start, work = time.monotonic(), time.process_time()
    _fails(comm, comm.barrier, "rank 1 did not answer within the timeout", within=OPTIONS["timeout"] + 1.5)
    assert time.monotonic() - start > OPTIONS["timeout"] - 0.5
    assert time.process_time() - work < OPTIONS["timeout"] / 2


def interrupted(comm):
    comm.barrier()
    if comm.rank == 1:
        return _fails(comm, lambda: comm.recv(0), "rank 0 gave up, since the wait was interrupted", within=30)
    for call in (comm.recv(1, async_op=True).wait, comm.barrier):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            call()


def forks(comm):
    if (child := os.fork()) == 0:
        with pytest.raises(ruccl.CollectiveError, match="a forked child"):
            comm.barrier()
        comm.close()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    time.sleep(0.2 * comm.rank)
    comm.barrier()


def leaves_no_file(comm):
    [mapping] = [line for line in Path("/proc/self/maps").read_text().splitlines() if "ruccl" in line.split()[-2]]
    assert mapping.endswith("/memfd:ruccl (deleted)")
    assert not [path for path in Path("/dev/shm").iterdir() if "ruccl" in path.name]


def without_mpi(comm):
    comm.barrier()
    with pytest.raises(ruda.UnsupportedError, match="host memory across hosts needs an MPI launcher"):
        comm.all_reduce(np.ones(3))
    comm.barrier()


def with_mpi4py(comm):
    from mpi4py import MPI

    assert MPI.COMM_WORLD.allreduce(comm.rank) == comm.all_reduce(comm.rank)


if __name__ == "__main__":
    with ruccl.init(**OPTIONS) as world:
        for name in sys.argv[1:]:
            globals()[name](world)
    print("passed\n", end="", flush=True)

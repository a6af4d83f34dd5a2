"""The "ruda" backend of `torch.distributed`, on ruccl."""

import datetime
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from ruda._native import ruccl as _native

Tensor = Any
Work = Any
REDUCTIONS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "prod", "MIN": "min", "MAX": "max"}


def _reduction(options: Any) -> Any:
    op = dist.ReduceOp.SUM if options is None else options.reduceOp
    for theirs, ours in REDUCTIONS.items():
        if op == getattr(dist.ReduceOp, theirs):
            return ours
    raise ValueError(f"the ruda backend reduces by {', '.join(REDUCTIONS)}, and not by {op}")


def _done(result: Sequence[Tensor]) -> Work:
    future = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _unstack(stacked: Tensor, targets: Sequence[Tensor]) -> None:
    for target, part in zip(targets, stacked, strict=True):
        target.detach().copy_(part)


class Message(dist.Work):  # type: ignore[misc]
    def __init__(self, handles: Sequence[_native.Handle]) -> None:
        super().__init__()
        self._handles = handles

    def wait(self, timeout: object = None) -> bool:
        for handle in self._handles:
            handle.wait()
        return True

    def is_completed(self) -> bool:
        return all(handle.is_completed() for handle in self._handles)


class Group(dist.ProcessGroup):  # type: ignore[misc]
    """A collective has been made, or queued on the device, when its call returns. Messages go on in the background."""

    def __init__(self, store: Any, rank: int, size: int, timeout: datetime.timedelta) -> None:
        super().__init__(rank, size)
        self._comm, self._name = _native.init(timeout.total_seconds(), False, "auto", (store, rank, size)), ""

    def getBackendName(self) -> str:
        return "ruda"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    group_name, _set_group_name = property(getGroupName), setGroupName

    def shutdown(self) -> None:
        self._comm.close()

    def allreduce(self, tensors: Sequence[Tensor], opts: Any = None) -> Work:
        for x in map(torch.detach, tensors):
            self._comm.all_reduce(x, _reduction(opts), x)
        return _done(tensors)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Sequence[Tensor], opts: Any) -> Work:
        for x in map(torch.detach, tensors):
            self._comm.reduce(x, _reduction(opts), opts.rootRank, x)
        return _done(tensors)

    def broadcast(self, tensors: Sequence[Tensor], opts: Any) -> Work:
        for x in map(torch.detach, tensors):
            self._comm.broadcast(x, opts.rootRank, x)
        return _done(tensors)

    def allgather(self, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None) -> Work:
        for targets, x in zip(outputs, inputs, strict=True):
            _unstack(self._comm.all_gather(x.detach()), targets)
        return _done(outputs[0])

    def all_gather_single(self, output: Tensor, x: Tensor, opts: Any = None) -> Work:
        self._comm.all_gather(x.detach(), output.detach().view(self.size(), *x.shape))
        return _done([output])

    def gather(self, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any) -> Work:
        if (stacked := self._comm.gather(inputs[0].detach(), opts.rootRank)) is not None:
            _unstack(stacked, outputs[0])
        return _done(inputs)

    def scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Sequence[Tensor]], opts: Any) -> Work:
        self._comm.scatter(
            torch.stack(list(inputs[0])).detach() if inputs and inputs[0] else None, opts.rootRank, outputs[0].detach()
        )
        return _done(outputs)

    def reduce_scatter_single(self, output: Tensor, x: Tensor, opts: Any = None) -> Work:
        self._comm.reduce_scatter(
            x.detach().reshape(self.size(), *output.shape), _reduction(opts), output.detach()[None]
        )
        return _done([output])

    def reduce_scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Sequence[Tensor]], opts: Any = None) -> Work:
        return self.reduce_scatter_single(outputs[0], torch.stack(list(inputs[0])), opts)

    def alltoall_base(
        self, output: Tensor, x: Tensor, received: Sequence[int], sent: Sequence[int], opts: Any = None
    ) -> Work:
        self._comm.all_to_all(x.detach(), sent or [len(x) // self.size()] * self.size(), output.detach())
        return _done([output])

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None) -> Work:
        joined = self._comm.all_to_all(torch.cat([x.detach().flatten() for x in inputs]), [x.numel() for x in inputs])
        parts = joined.split([target.numel() for target in outputs])
        _unstack([part.view(target.shape) for part, target in zip(parts, outputs, strict=True)], outputs)
        return _done(outputs)

    def send(self, tensors: Sequence[Tensor], dst: int, tag: int) -> Work:
        _check_tag(tag)
        return Message([self._comm.send(x.detach(), dst, async_op=True) for x in tensors])

    def recv(self, tensors: Sequence[Tensor], src: int, tag: int) -> Work:
        _check_tag(tag)
        return Message([self._comm.recv(src, x.detach(), async_op=True) for x in tensors])

    def barrier(self, opts: Any = None) -> Work:
        self._comm.barrier()
        return _done([])

    # Their names before torch 2.13.
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single


def _check_tag(tag: int) -> None:
    if tag:
        raise ValueError("the ruda backend has no tags; messages arrive in the order in which they were sent")


def register() -> None:
    dist.Backend.register_backend("ruda", Group, devices=["cpu", "cuda", "ruda"])

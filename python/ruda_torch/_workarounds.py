"""What torch cannot do for a device that has no C++ allocator or guard."""

import ctypes
import os
import types
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from ruda_torch._kernels.memory import new_storage

_set_aside: list[BaseException] = []


class _Guard(torch._C._acc.DeviceGuard):  # type: ignore[misc]
    def type_(self, check: Any = ctypes.pythonapi.PyErr_Occurred) -> Any:
        """torch asks this from destructors, even while a hook's exception is pending, which would abort."""
        try:
            check()
        except BaseException as error:
            _set_aside.append(error.__cause__ if isinstance(error, SystemError) and error.__cause__ else error)
        return torch._C._autograd.DeviceType.PrivateUse1


def _raise_from_backward() -> None:
    run = torch.autograd.graph._engine_run_backward

    def run_backward(*arguments: Any, **options: Any) -> Any:
        try:
            return run(*arguments, **options)
        except SystemError:
            if not _set_aside:
                raise
            raise _set_aside.pop() from None

    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = run_backward


def _is_ours(device: Any) -> bool:
    return device is not None and not isinstance(device, int) and torch.device(device).type == "ruda"


def _allocate_storages() -> None:
    """torch would follow a null allocator."""
    storage, new_like = torch.UntypedStorage, torch.UntypedStorage.new

    def new(cls: type, *arguments: Any, **options: Any) -> Any:
        if not _is_ours(options.get("device")):
            return torch._C.StorageBase.__new__(cls, *arguments, **options)
        if arguments and not isinstance(arguments[0], int):
            return new_storage(len(arguments[0])).copy_(storage(arguments[0]))
        return new_storage(*arguments or [0])

    storage.__new__ = staticmethod(new)
    storage.new = lambda self: new_storage(0) if _is_ours(self.device) else new_like(self)


def register_device(module: types.ModuleType) -> None:
    _setup_privateuseone_for_python_backend("ruda", backend_module=module, device_guard=_Guard())
    _raise_from_backward()
    _allocate_storages()
    # torch now takes this device for the process's accelerator, and would ask it for pinned memory, waits and counts.
    torch.Tensor.pin_memory = lambda self, device=None: self.clone()
    for name in ("synchronize", "empty_cache", "memory_allocated", "max_memory_allocated"):
        setattr(torch.accelerator, name, getattr(module, name))
    # The transformer layers' fast path is kernels of torch's own, on nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
    # Unless it is told not to, transformers looks for kernels for the device on its hub, and refuses this one.
    os.environ.setdefault("USE_HUB_KERNELS", "0")

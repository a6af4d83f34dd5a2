"""`enable`, and the module `torch.ruda`."""

import contextlib
import threading
import types
from collections.abc import Iterator
from typing import Any

import torch

import ruda
from ruda._native import torch_device as native
from ruda._types import DeviceLike
from ruda_torch import _random

_lock = threading.Lock()
_chosen: list[ruda.Device] = []


def _check_index(device: Any = None) -> None:
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index not in (None, -1, 0):
        raise RuntimeError(f"there is only ruda:0, not {device}; each process picks its own with ruda_torch.enable")


def _synchronize(device: Any = None) -> None:
    _check_index(device)
    ruda.synchronize(_chosen[0])


@contextlib.contextmanager
def _on(device: Any = None) -> Iterator[None]:
    _check_index(device)
    yield


def _module() -> types.ModuleType:
    def statistic(name: str) -> Any:
        return lambda device=None: ruda.memory_stats(_chosen[0])[name]

    module = types.ModuleType("torch.ruda", "The ruda device, as `torch.cuda` is CUDA's.")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=_check_index,
        device=_on,
        get_device_name=lambda device=None: _chosen[0].name,
        synchronize=_synchronize,
        empty_cache=lambda: ruda.empty_cache(_chosen[0]),
        memory_allocated=statistic("allocated"),
        max_memory_allocated=statistic("peak"),
        manual_seed=_random.seed,
        manual_seed_all=_random.seed,
        initial_seed=_random.initial_seed,
        get_rng_state=_random.get_state,
        set_rng_state=_random.set_state,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        # Only with this does checkpointing restore the generator before it makes a forward pass again.
        _initialized=True,
        _is_in_bad_fork=lambda: False,
    )
    return module


def enable(device: DeviceLike | None = None) -> ruda.Device:
    """Gives torch the device "ruda", on one of Ruda's: by default `RUDA_DEVICE`, or else the best one present.

    This changes the whole process, for good. In particular `backward()` then fails on torch's own CUDA tensors.
    """
    with _lock:
        if _chosen:
            if device is not None and ruda.Device(device) != _chosen[0]:
                raise RuntimeError(f"the ruda device is {_chosen[0]} already, and a process can have only one")
            return _chosen[0]
        chosen = ruda.current_stream(device).device
        if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            raise ruda.UnsupportedError(f"the ruda device needs torch 2.10 or later, not {torch.__version__}")
        if (other := torch._C._get_privateuse1_backend_name()) != "privateuseone":
            raise RuntimeError(f"torch has room for one added device, and {other} has taken it")
        from ruda_torch import _autocast, _fused, _routing, _workarounds

        _chosen.append(chosen)
        native.enable(chosen)
        _random.start(chosen)
        _workarounds.register_device(_module())
        for part in (_routing, _fused, _autocast):
            part.register()
        return chosen

"""Allocation, copies and views."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

import ruda
import ruprim
from ruda._native.torch_device import assign, empty_strided, view
from ruda_torch._kernels.table import KERNELS, Tensor, check_fits, kernel
from ruda_torch._round_trip import round_trip

aten, CPU = torch.ops.aten, torch._C.DispatchKey.CPU
# These only edit a tensor's description, so the CPU's kernels serve.
VIEWS = [
    aten.as_strided.default,
    aten.view.default,
    aten._reshape_alias.default,
    aten.unfold.default,
    aten.is_set_to.default,
]
VIEWS += [aten.view_as_real.default, aten.view_as_complex.default, aten.set_.source_Storage, aten.set_.source_Tensor]
VIEWS += [aten.set_.source_Storage_storage_offset]
# Dtypes that Ruda lacks, which torch casts on its own side.
FOREIGN = {torch.complex32, *(dtype for name, dtype in vars(torch).items() if name.startswith("float8_"))}
# A round trip is made of these.
ESSENTIAL = {aten.empty.memory_format, aten.empty_strided.default, aten._copy_from.default, aten._to_copy.default}
ESSENTIAL |= {aten.resize_.default, aten.clone.default, aten._local_scalar_dense.default}


def new_storage(nbytes: int) -> Any:
    return empty_strided((nbytes,), None, "uint8").untyped_storage()


def _check_options(device: Any = None, layout: Any = None, pin_memory: bool | None = None) -> None:
    if device is not None and device.index:
        raise RuntimeError(f"there is only ruda:0, not {device}; each process picks its own with ruda_torch.enable")
    if pin_memory or layout not in (None, torch.strided):
        raise RuntimeError("a tensor on the ruda device is dense, and cannot be pinned")


def _strides(size: Sequence[int], memory_format: Any) -> Sequence[int]:
    strides: Sequence[int] = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return strides


@kernel("empty.memory_format")
def empty(size: Sequence[int], dtype: Any = None, memory_format: Any = None, **options: Any) -> Tensor:
    _check_options(**options)
    strides = None if memory_format in (None, torch.contiguous_format) else _strides(size, memory_format)
    return empty_strided(size, strides, dtype or torch.get_default_dtype())


@kernel("empty_strided")
def strided(size: Sequence[int], stride: Sequence[int], dtype: Any = None, **options: Any) -> Tensor:
    _check_options(**options)
    return empty_strided(size, stride, dtype or torch.get_default_dtype())


def like(x: Tensor, dtype: Any = None, memory_format: Any = None) -> Tensor:
    if memory_format is torch.contiguous_format or (
        memory_format in (None, torch.preserve_format) and x.is_contiguous()
    ):
        return empty_strided(x.shape, None, dtype or x.dtype)
    strides = torch.empty_like(x, device="meta", memory_format=memory_format or torch.preserve_format).stride()
    return empty_strided(x.shape, strides, dtype or x.dtype)


@kernel("_copy_from")
def copy_from(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    """It sees lazy conjugates and negatives, since making those real is itself a copy."""
    if not isinstance(source, torch.Tensor):
        wide = torch.float64 if isinstance(source, float) else torch.complex128 if isinstance(source, complex) else None
        source = torch.tensor(source, dtype=wide, device="cpu")
    if source.dtype in FOREIGN and source.is_cpu:
        source = source.to(target.dtype)
    if target.is_cpu and (target.dtype in FOREIGN or target.data_ptr() % target.element_size()):
        if source.dtype in FOREIGN:
            raise ruda.UnsupportedError(f"the ruda device has no {source.dtype}")
        return target.copy_(copy_from(source, torch.empty_like(source, device="cpu")))
    is_conjugated, is_negated = source.is_conj() != target.is_conj(), source.is_neg() != target.is_neg()
    if is_conjugated or is_negated:
        values = ruprim.conj(view(source)) if is_conjugated else view(source)
        view(target)[...] = -values if is_negated else values
    else:
        assign(target, source)
    if source.is_cuda or target.is_cuda:
        # torch's own stream may go on to use or to reuse that memory.
        ruda.synchronize()
    return target


@kernel("clone")
def clone(x: Tensor, memory_format: Any = None) -> Tensor:
    return copy_from(x, like(x, None, memory_format))


@kernel("_to_copy")
def to_copy(
    x: Tensor,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    memory_format: Any = None,
    **options: Any,
) -> Tensor:
    """A copy that does not block would ask for pinned memory."""
    if device is not None and device.type != "ruda":
        generic = torch._C.DispatchKey.CompositeExplicitAutograd
        return aten._to_copy.default._op_dk(
            generic, x, dtype=dtype, device=device, memory_format=memory_format, **options
        )
    _check_options(device, **options)
    return copy_from(x, like(x, dtype, memory_format))


@kernel("resize_")
def resize(x: Tensor, size: Sequence[int], memory_format: Any = None) -> Tensor:
    if tuple(size) == x.shape and memory_format is None:
        return x
    strides, storage, offset = _strides(size, memory_format), x.untyped_storage(), x.storage_offset()
    if math.prod(size) and (needed := (offset + math.prod(size)) * x.element_size()) > storage.nbytes():
        larger = new_storage(needed)
        old, new = (aten.set_.source_Storage._op_dk(CPU, empty((0,), torch.uint8), one) for one in (storage, larger))
        assign(new[: len(old)], old)
        # From torch 2.13 on a storage can take other memory, and its other views then follow.
        if hasattr(storage, "_swap_data_ptr_"):
            storage._swap_data_ptr_(torch._C._construct_storage_from_data_pointer(0, x.device, 0))
            storage._swap_data_ptr_(larger)
        else:
            storage = larger
    return aten.set_.source_Storage_storage_offset._op_dk(CPU, x, storage, offset, size, strides)


@kernel("fill_.Scalar", "fill_.Tensor")
def fill(x: Tensor, value: Any) -> Tensor:
    if isinstance(value, torch.Tensor):
        if value.dim():
            raise RuntimeError(f"fill_ only supports a 0-dimension value tensor, but got one with {value.dim()}")
        return copy_from(value, x)
    check_fits(value, x.dtype)
    # As in torch, an expanded tensor can be filled.
    assign(
        x
        if 0 not in x.stride()
        else x.as_strided(
            [length if step else min(length, 1) for length, step in zip(x.shape, x.stride(), strict=True)], x.stride()
        ),
        value,
    )
    return x


@kernel("scalar_tensor")
def scalar_tensor(value: Any, dtype: Any = None, **options: Any) -> Tensor:
    """Unlike `fill_`, it lets a value become infinite."""
    assign(x := empty((), dtype, **options), value)
    return x


@kernel("arange.start_out")
def arange(start: float, end: float, step: float = 1, *, out: Tensor) -> Tensor:
    if not step or (end - start) * step < 0:
        raise RuntimeError("arange: the step must not be zero, and must lead from the start to the end")
    if not out.is_floating_point() and any(bound % 1 for bound in (start, end, step)):
        return round_trip(aten.arange.start_out, (start, end, step), {"out": out})
    wide = "float64" if any(isinstance(bound, float) for bound in (start, end, step)) else "int64"
    device = view(out).device
    ramp = ruda.arange(start, end, step, dtype=wide, device="cpu" if device.type == "ascend" else device)
    view(resize(out, ramp.shape))[...] = ramp
    return out


KERNELS["zero_"] = lambda x: fill(x, 0)
KERNELS["set_"] = lambda x: aten.set_.source_Storage._op_dk(CPU, x, new_storage(0))
KERNELS["_local_scalar_dense"] = lambda x: view(x).item()
KERNELS["record_stream"] = lambda x, stream: None


def _can_share_a_parameter(a: Tensor, b: Tensor) -> bool:
    """With this `Module.to` keeps its parameters, and so keeps tied weights tied."""
    return all(
        x.layout == torch.strided and x.device.type in ("cpu", "cuda", "ruda") and not x.is_quantized for x in (a, b)
    )


def register_views(library: Any) -> None:
    for op in VIEWS:
        library.impl(op, functools.partial(op._op_dk, CPU), "PrivateUse1")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        library.impl("_has_compatible_shallow_copy_type", _can_share_a_parameter, key)
    for key in ("Conjugate", "Negative"):
        library.impl("_copy_from", torch.library.fallthrough_kernel, key)

"""Ruda's runtime: devices, streams and tensors. The operations are in the libraries, such as `rublas`."""

from typing import TYPE_CHECKING

# The extension would import it at its first call, where a failure could not be an ordinary exception.
import numpy as _numpy  # noqa: F401

from ruda import _native, ascend
from ruda._native import (
    Device,
    DeviceError,
    DType,
    Event,
    HostFallbackWarning,
    Kernel,
    Stream,
    Tensor,
    UnsupportedError,
    __version__,
    arange,
    asarray,
    current_stream,
    devices,
    empty,
    empty_cache,
    from_dlpack,
    full,
    get_num_threads,
    host_fallbacks,
    memory_stats,
    ones,
    set_num_threads,
    synchronize,
    zeros,
)

if TYPE_CHECKING:
    from ruda import onnx as onnx
    from ruda import te as te

__all__ = [
    "DType",
    "Device",
    "DeviceError",
    "Event",
    "HostFallbackWarning",
    "Kernel",
    "Stream",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "arange",
    "asarray",
    "ascend",
    "bfloat16",
    "bool_",
    "complex64",
    "complex128",
    "current_stream",
    "devices",
    "empty",
    "empty_cache",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "get_num_threads",
    "host_fallbacks",
    "int8",
    "int16",
    "int32",
    "int64",
    "memory_stats",
    "ones",
    "set_num_threads",
    "support",
    "synchronize",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
]

bool_ = DType("bool")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32")
int64 = DType("int64")
uint8 = DType("uint8")
uint16 = DType("uint16")
uint32 = DType("uint32")
uint64 = DType("uint64")
float16 = DType("float16")
bfloat16 = DType("bfloat16")
float32 = DType("float32")
float64 = DType("float64")
complex64 = DType("complex64")
complex128 = DType("complex128")


def __getattr__(name: str) -> object:
    """These take long to import, and most programs do not need them."""
    if name in ("onnx", "te"):
        return __import__(f"ruda.{name}", fromlist=[name])
    raise AttributeError(f"module 'ruda' has no attribute {name!r}")


def support() -> dict[str, dict[str, dict[str, str]]]:
    """How each operation runs: "native", "through-host" or "unsupported".

    Index it by operation, dtype and backend: `support()["rublas.matmul"]["float32"]["cuda"]`.
    It describes the build, whether or not such a device is present.
    """
    table: dict[str, dict[str, dict[str, str]]] = {}
    for operation, dtype, backend, answer in _native.support():
        table.setdefault(operation, {}).setdefault(dtype, {})[backend] = answer
    return table

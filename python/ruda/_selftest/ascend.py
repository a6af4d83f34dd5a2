"""What Huawei's manuals leave open about the Ascend 310."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ruda
from ruda import _bench, _native
from ruda._selftest.check import Check, NotTried, expect_close, expect_equal

ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE = 2, 3
COUNTS = np.arange(1, 257, dtype=np.float32)
UNUSED = [
    "kernels of dynamic shape can be launched",
    "aclrtBinaryLoad takes TE's binaries",
    "a hand-written tvm.compute is scheduled",
]

Trial = Callable[[ruda.Device], object]
_TRIALS: list[tuple[str, Trial, bool]] = []


def assumptions(device: ruda.Device) -> Iterator[Check]:
    yield from (Check(title, partial(trial, device), is_relied_on) for title, trial, is_relied_on in _TRIALS)
    for title in UNUSED:
        yield Check(title, partial(_leave, "Ruda builds no such kernel"))
    yield Check("work goes on after a fault", partial(_leave, "it would fault the chip, and Ruda stops using it then"))


def _trial(title: str, *, is_relied_on: bool = True) -> Callable[[Trial], None]:
    return lambda trial: _TRIALS.append((title, trial, is_relied_on))


def _leave(reason: str) -> None:
    raise NotTried(reason)


def _probe(device: ruda.Device, name: str, *operands: Any, like: NDArray[Any] | None = None) -> NDArray[Any]:
    """The result has the shape and dtype of `like`, or of the first operand."""
    inputs = [ruda.asarray(operand, device=device) for operand in operands]
    like = operands[0] if like is None else like
    out = ruda.empty(like.shape, like.dtype, device)
    _native.probe_kernel(name, inputs, out)
    return out.numpy()


def _cached_probes() -> list[tuple[dict[str, Any], bytes]]:
    """Of any chip."""
    folder = _native.cache_directory()
    paths = list(folder.glob("ascend/*/probe_*.json")) if folder else []
    if not paths:
        raise NotTried("the kernel cache cannot be written")
    return [(json.loads(path.read_text()), path.with_suffix(".o").read_bytes()) for path in paths]


def _finite_halves() -> NDArray[np.float16]:
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return values[np.isfinite(values)]


def _fractal(matrix: NDArray[Any]) -> NDArray[Any]:
    rows, columns = matrix.shape
    return matrix.reshape(rows // 16, 16, columns // 16, 16).transpose(2, 0, 1, 3).copy()


def _small_matrices() -> list[NDArray[np.float16]]:
    return [np.random.default_rng(0).integers(-4, 5, shape).astype(np.float16) for shape in [(32, 48), (48, 64)]]


@_trial("ACL's version is known")
def _(device: ruda.Device) -> str:
    return _native.acl_version()


@_trial("memset takes a byte", is_relied_on=False)
def _(device: ruda.Device) -> None:
    expect_equal(np.frombuffer(_native.probe_memset(device, 0xA5), np.uint8), 0xA5)


@_trial("an event can be recorded again", is_relied_on=False)
def _(device: ruda.Device) -> None:
    _native.probe_event_reuse(device)


@_trial("copies within the device can be timed", is_relied_on=False)
def _(device: ruda.Device) -> str:
    if device.is_model:
        raise NotTried("this is the model")
    source, target = ruda.zeros(64 << 20, "uint8", device), ruda.zeros(64 << 20, "uint8", device)
    ruda.synchronize(device)
    start = time.perf_counter()
    target[...] = source
    ruda.synchronize(device)
    return f"{2 * source.nbytes / (time.perf_counter() - start) / 1e9:.1f} GB/s, read and written"


@_trial("pyACL can use Ruda's context and pointers")
def _(device: ruda.Device) -> None:
    acl = _bench.optional_module("acl")
    if not hasattr(acl, "rt") or device.is_model:
        raise NotTried("pyACL is not installed, or is not on this device")
    x, seen = ruda.asarray(COUNTS, device=device), np.zeros_like(COUNTS)
    ruda.synchronize(device)
    kind = ACL_MEMCPY_DEVICE_TO_DEVICE if "RC" in device.capabilities[0] else ACL_MEMCPY_DEVICE_TO_HOST
    acl.rt.set_context(ruda.current_stream(device).context)
    acl.rt.memcpy(seen.ctypes.data, seen.nbytes, x.data_ptr, x.nbytes, kind)
    expect_equal(seen, COUNTS)


@_trial("TE starts", is_relied_on=False)
def _(device: ruda.Device) -> str:
    return _native.te_version()


@_trial("a DSL kernel takes its pointers in the order of tensor_list")
def _(device: ruda.Device) -> None:
    expect_equal(_probe(device, "subtract", COUNTS * 3, COUNTS), COUNTS * 2)


@_trial("a second kernel of the same shapes is not mistaken for the first")
def _(device: ruda.Device) -> None:
    expect_equal(_probe(device, "multiply", COUNTS * 3, COUNTS), COUNTS * COUNTS * 3)


@_trial("one registration serves every device")
def _(device: ruda.Device) -> None:
    others = [other for other in ruda.devices() if other.type == "ascend" and other != device]
    if not others:
        raise NotTried("there is one device")
    expect_equal(_probe(others[0], "subtract", COUNTS * 3, COUNTS), COUNTS * 2)


@_trial("NAME.json has a parameter for each pointer, or none")
def _(device: ruda.Device) -> str:
    lists = {str(description.get("parameters")) for description, _ in _cached_probes()}
    counts = {len(description.get("parameters", [])) for description, _ in _cached_probes()}
    if not counts & {0, 3}:
        raise AssertionError(f"a kernel of three pointers has one of {lists}")
    return " or ".join(sorted(lists))


@_trial("its sha256 is that of NAME.o", is_relied_on=False)
def _(device: ruda.Device) -> None:
    matches = [description.get("sha256") == hashlib.sha256(code).hexdigest() for description, code in _cached_probes()]
    expect_equal(np.array(matches), True)


@_trial("a reduction fuses with what follows, and any workspace goes after the outputs")
def _(device: ruda.Device) -> None:
    rows = COUNTS.reshape(8, 32)
    expect_equal(_probe(device, "doubled_sum", rows, like=rows[:, 0]), rows.sum(1) * 2)


@_trial("a float32 constant keeps every bit")
def _(device: ruda.Device) -> None:
    expect_equal(_probe(device, "constant", np.ones(64, np.float32)), 2**23 + 1)


@_trial("add and multiply round to the nearest, and keep subnormal numbers")
def _(device: ruda.Device) -> None:
    for dtype in (np.float16, np.float32):
        a, b = np.random.default_rng(0).uniform(-2, 2, (2, 4096)).astype(dtype)
        a[:256] *= np.finfo(dtype).smallest_normal
        expect_equal(_probe(device, "subtract", a, b), a - b)
        expect_equal(_probe(device, "multiply", a, b), a * b)


@_trial("overflow saturates, and NaN becomes zero", is_relied_on=False)
def _(device: ruda.Device) -> None:
    values = np.resize(np.array([60000, -60000, np.nan, np.inf], np.float16), 64)
    expect_equal(_probe(device, "multiply", values, np.full_like(values, 2)), np.resize([65504, -65504, 0, 65504], 64))


@_trial("a choice keeps an infinity")
def _(device: ruda.Device) -> None:
    expect_equal(_probe(device, "select", np.zeros(64, np.float16), np.full(64, -np.inf, np.float16)), -np.inf)


@_trial("round takes ties to even")
def _(device: ruda.Device) -> None:
    ties = np.arange(-31.5, 32, dtype=np.float16)
    expect_equal(_probe(device, "round", ties, like=ties.astype(np.int32)), np.rint(ties))


@_trial("vrec and vrsqrt have seven good bits")
def _(device: ruda.Device) -> str:
    x = np.geomspace(2.0**-60, 2.0**60, 1 << 16).astype(np.float32)
    errors = [abs(_probe(device, name, x) * x**power - 1).max() for name, power in [("vrec", 1), ("vrsqrt", 0.5)]]
    seen = f"they have {-np.log2(errors[0]):.1f} and {-np.log2(errors[1]):.1f}"
    if not max(errors) <= 2**-7:
        raise AssertionError(seen)
    return seen


@_trial("vexp and the precise vlog are within 0.1% in float16")
def _(device: ruda.Device) -> None:
    x = _finite_halves()
    for name, function, domain in [("vexp", np.exp, x[abs(x) < 9]), ("vlog", np.log, x[x > 0])]:
        exact = function(domain.astype(np.float64))
        expect_equal(abs(_probe(device, name, domain) - exact) <= 1e-3 * abs(exact), True)


@_trial("vexp and vlog take float32", is_relied_on=False)
def _(device: ruda.Device) -> None:
    expect_close(_probe(device, "vlog", COUNTS), np.log(COUNTS.astype(np.float64)))
    expect_close(_probe(device, "vexp", -COUNTS / 16), np.exp(-COUNTS.astype(np.float64) / 16))


@_trial("the precise reduce_max keeps every bit of a float32")
def _(device: ruda.Device) -> None:
    rows = np.random.default_rng(0).uniform(-1e30, 1e30, (16, 64)).astype(np.float32)
    expect_equal(_probe(device, "largest", rows, like=rows[:, 0]), rows.max(1))


@_trial("the cube multiplies matrices that are not square, in FRACTAL_NZ, and trans_b means what it says")
def _(device: ruda.Device) -> None:
    a, b = _small_matrices()
    expected = _fractal(a.astype(np.float32) @ b)
    expect_equal(_probe(device, "product", _fractal(a), _fractal(b), like=expected), expected)
    expect_equal(_probe(device, "transposed_product", _fractal(a), _fractal(b.T), like=expected), expected)


@_trial("the cube sums in float32, and keeps subnormal operands")
def _(device: ruda.Device) -> None:
    a, b = _small_matrices()
    a, b = a * np.float16(2.0**-24), b * np.float16(257)
    expected = _fractal(a.astype(np.float32) @ b)
    expect_equal(_probe(device, "product", _fractal(a), _fractal(b), like=expected), expected)


@_trial("the cube takes ND matrices of whole tiles", is_relied_on=False)
def _(device: ruda.Device) -> None:
    a, b = _small_matrices()
    expected = a.astype(np.float32) @ b
    expect_equal(_probe(device, "product", a, b, like=expected), expected)

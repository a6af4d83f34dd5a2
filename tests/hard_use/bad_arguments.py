"""`bad_arguments.py FOLDER DEVICE SHARE LIBRARY...` spoils the libraries' valid calls, one argument at a time.

It tries that share of the ways, and prints each fault. The call in hand is in FOLDER/last, in case it crashes or hangs.
"""

import contextlib
import faulthandler
import inspect
import os
import re
import resource
import sys
import warnings
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

import ruda
from helpers import random
from public import resolve
from valid_calls import Made, Setting, arrays_of, calls

REFUSALS = (ValueError, TypeError, IndexError, MemoryError, ruda.DeviceError, ruda.UnsupportedError)
INTEGERS = [0, 1, -1, 2, 3, -3, 33, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63), 2**63, 2**64, -(2**70)]
OTHERS = [None, True, 0.5, -1e300, np.nan, np.inf, 1j, "", "x", "\0", "\ud800", b"", ..., object(), {}, slice(0, 1, 0)]
SEQUENCES = [(), [[]], [None], [[1], [1, 2]], (1,) * 33, (0, 0), (-1, -1), (2**62, 2**62), (2**32, 2**32, 2**32)]
DEVICES = ["cpu:1", "cuda:99", "ascend:99", "cuda:-1", "cuda:" + "9" * 20]
DTYPES = ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "complex64"]


def is_integers(x):
    return x.dtype.kind in "iu"


def spoilt_arrays(x):
    resized = [(), (0,), (1,), (x.size,), x.shape[1:], (*x.shape, 1), (2, *x.shape), (1,) * (32 - x.ndim) + x.shape]
    for axis in range(x.ndim):
        resized += [(*x.shape[:axis], length, *x.shape[axis + 1 :]) for length in (0, 1, x.shape[axis] + 1)]
    yield from ((f"shape {shape}", np.resize(x, shape)) for shape in dict.fromkeys(resized))
    yield from ((dtype, x.astype(dtype)) for dtype in DTYPES)
    for value in [-1, x.size, 2**31, 2**32, 2**63 - 1, -(2**63)] if is_integers(x) else [np.nan, -np.inf, 0]:
        for place in (0, -1):
            (changed := x.copy()).flat[place] = np.array(value).astype(x.dtype)
            yield f"{value} at {place}", changed
    for axis in {0, max(x.ndim - 1, 0)}:
        # No element, but lengths whose products with others overflow.
        shape = [2**29, 2**29, *(1,) * (x.ndim - 3)][: max(x.ndim - 1, 1)]
        shape.insert(axis, 0)
        yield f"shape {shape}", np.empty(shape, x.dtype)
    on_host = {
        "in NumPy": x.copy(),
        "read-only": np.broadcast_to(x, x.shape),
        "of objects": x.astype(object),
        "of rank 33": x.reshape((1,) * (33 - x.ndim) + x.shape),
        "a list": x.tolist(),
    }
    yield from ((label, Made(lambda _, value=value: value)) for label, value in on_host.items())
    for device in ruda.devices():
        yield f"on {device}", Made(lambda _, device=device: ruda.asarray(x.copy(), device=device))


def spoilt(value, name, is_part=False):
    """Other values to give in its place, with their labels."""
    yield from (
        (ascii(other).partition(" at 0x")[0][:40], other)
        for other in INTEGERS + OTHERS + ([] if is_part else SEQUENCES)
    )
    if isinstance(value, np.ndarray):
        yield from spoilt_arrays(value)
    elif not is_part:
        yield from ((f"an array of {shape}", random(shape, "float32")) for shape in [(), (0,), (3, 5)])
        yield "an array of integers", np.array([0, 2**40])
    yield from ((other, other) for other in (DEVICES if name == "device" else DTYPES if "dtype" in name else []))
    if type(value) in (list, tuple, dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            for label, other in spoilt(value[key], name, is_part=True):
                changed = dict(value) if isinstance(value, dict) else list(value)
                changed[key] = other
                yield f"{label} as part {key}", type(value)(changed)


def spoilt_calls(valid):
    parameters = list(valid.parameters.values())
    places = [one.name for one in parameters if one.kind <= inspect.Parameter.VAR_POSITIONAL]
    for place, value in enumerate(valid.arguments):
        if (name := places[min(place, len(places) - 1)]) != "self":
            for label, other in spoilt(value, name):
                arguments = (*valid.arguments[:place], other, *valid.arguments[place + 1 :])
                yield f"{name} = {label}", replace(valid, arguments=arguments)
    for one in parameters:
        is_keyword = one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) and not one.name.startswith("_")
        if is_keyword and one.name not in places[: len(valid.arguments)]:
            for label, other in spoilt(valid.options.get(one.name, one.default), one.name):
                yield f"{one.name} = {label}", valid.given(**{one.name: other})


def is_named(error, call):
    """An operator stands for a function, whose name will do."""
    *_, owner, name = call.name.split(".")
    names = [name, getattr(resolve(call.name), "__name__", name), *([owner] if owner[0].isupper() else [])]
    return name.startswith("__") or re.match(rf"[\w.]*\b({'|'.join(names)})\b[\w.]*(:|\(\))", str(error))


def settle(device):
    """A kernel may have found a fault as well, which the next call must not get."""
    with contextlib.suppress(*REFUSALS):
        ruda.synchronize(device)


def fault_of(call, setting):
    bound = call.bind(setting)
    out = bound.keywords.get("out")
    before = out.numpy().tobytes() if isinstance(out, ruda.Tensor) else None
    try:
        bound()
        ruda.synchronize(setting.device)
    except (*REFUSALS, OSError) as error:
        # The last is an array's own answer, when it is given for a flag.
        if isinstance(error, OSError) or re.search("in earlier work|truth value", str(error)):
            return None
        if not is_named(error, call):
            return f"it is not named by {error!r}"
        settle(setting.device)
        if before is not None and out.numpy().tobytes() != before:
            return f"out has changed, after {error!r}"
    except BaseException as error:
        return f"it raised {error!r}"
    finally:
        settle(setting.device)
    return None


def main(folder, device, share, libraries):
    setting, tried, threads = Setting(device, folder), 0, ruda.get_num_threads()
    everything = [valid for library in libraries for valid in calls(library, device)]
    results = [arrays_of(valid.run(setting)) for valid in everything]
    # A spoilt length may ask for all the memory that there is.
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + (1 << 30),) * 2)
    with open(folder / "last", "wb", buffering=0) as last:
        for valid, result in zip(everything, results, strict=True):
            faulthandler.dump_traceback_later(300, exit=True)
            has_out = "out" in valid.parameters and len(result) == 1
            for label, call in spoilt_calls(valid.given(out=np.ones_like(result[0])) if has_out else valid):
                for variant in [call, call.given(out=None)][: 1 + (has_out and not label.startswith("out "))]:
                    label = f"{call.name}: {label}" if variant is call else f"{label}, with no out"
                    if zlib.crc32(label.encode()) < share * 2**32:
                        last.seek(0)
                        last.write(label.ljust(200).encode())
                        tried += 1
                        if fault := fault_of(variant, setting):
                            print(f"{label}: {ascii(fault)[1:-1]}", flush=True)
            ruda.set_num_threads(threads)
    print(tried)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # A string may be taken for a path to write.
    os.chdir(sys.argv[1])
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), sys.argv[4:])

"""Operands in every layout, and the float64 reference that results are held to."""

import contextlib
import functools
import math
import os
import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np

import ruda

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEXES]
TUNED = [*FLOATS, *COMPLEXES, "int8"]
LAYOUTS = ["dense", "transposed", "padded", "offset", "stepped", "reversed"]


def random(shape, dtype, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.3)
    if dtype in INTEGERS:
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = generator.standard_normal(shape)
    return np.asarray(values + 1j * generator.standard_normal(shape) if dtype in COMPLEXES else values).astype(dtype)


def place(values, device, layout="dense"):
    """A tensor with these values, inside a larger one that is full of NaN or of ones."""
    if layout == "dense" or values.ndim == 0:
        return ruda.asarray(values.copy(), device=device)
    if layout == "transposed":
        return place(values.mT, device).mT if values.ndim > 1 else place(values, device)
    length = values.shape[-1]
    width, window = {
        "padded": ((length + 31) // 16 * 16, np.s_[..., :length]),
        "offset": (length + 3, np.s_[..., 1 : length + 1]),
        "stepped": (2 * length, np.s_[..., ::2]),
        "reversed": (length, (slice(None, None, -1),) * values.ndim),
    }[layout]
    whole = np.full((*values.shape[:-1], width), np.nan if values.dtype.kind in "fcV" else 1, values.dtype)
    whole[window] = values
    return ruda.asarray(whole, device=device)[window]


_support = functools.cache(ruda.support)


def is_ascend(device):
    return device.startswith("ascend")


@contextlib.contextmanager
def on_the_device(is_native=True):
    before = ruda.host_fallbacks()
    yield
    trips = {name: count for name, count in ruda.host_fallbacks().items() if count != before.get(name)}
    assert is_native == (not trips), f"through the host: {trips}"


def as_supported(device, operation, dtype):
    """Asserts that the call inside goes through the host just when `ruda.support()` says so."""
    return on_the_device(_support()[operation][str(dtype)][ruda.Device(device).type] == "native")


def promised(device, operation, operands, expected):
    """Which results are specified: all, but that Ascend's own arithmetic holds only for finite values in range."""
    dtype = operands[0].dtype
    is_inexact = "f" in (dtype.kind, expected.dtype.kind)
    if not is_ascend(device) or not is_inexact or _support()[operation][dtype.name]["ascend"] != "native":
        return np.ones(expected.shape, bool)
    return np.all([np.isfinite(values) for values in np.broadcast_arrays(*operands, expected)], axis=0)


def widened(values):
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)),
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
}


def assert_product(result, a, b, c=None, alpha=1, beta=1, activation=None, operand_rounding=0.0):
    """Integers must be exact. A float may be off by its own rounding and by that of k additions."""
    result = ruda.asarray(result).numpy()
    if result.dtype.kind in "biu":
        kind = result.dtype
        with np.errstate(over="ignore"):
            exact = np.array(alpha).astype(kind) * (a.astype(kind) @ b.astype(kind))
            exact = exact if c is None else exact + np.array(beta).astype(kind) * c.astype(kind)
        np.testing.assert_array_equal(result, np.asarray(ACTIVATIONS[activation](exact)), strict=True)
        return
    addend = 0 if c is None else beta * widened(c)
    exact = ACTIVATIONS[activation](alpha * (widened(a) @ widened(b)) + addend)
    magnitude = abs(alpha) * (abs(widened(a)) @ abs(widened(b))) + abs(addend)
    limits = ml_dtypes.finfo(result.dtype)
    summing = min(float(limits.eps), 2.0**-23) * (8 + math.sqrt(a.shape[-1]))
    allowed = (summing + 2 * operand_rounding) * magnitude + float(limits.eps) / 2 * abs(exact)
    assert result.shape == exact.shape
    wrong = ~(abs(widened(result) - exact) <= allowed + float(limits.smallest_subnormal))
    assert not wrong.any(), f"{wrong.sum()} of {wrong.size} are wrong, the first at {np.argwhere(wrong)[0]}"


def run_python(*arguments, script=None, check=True, **environment):
    """Runs a fresh interpreter, for what is decided once in a process."""
    command = [sys.executable, *(["-c", textwrap.dedent(script)] if script else []), *map(str, arguments)]
    variables = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=800, check=False)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def assert_same(result, expected):
    """The same shape, dtype and values, where NaN equals NaN."""
    result, expected = ruda.asarray(result).numpy(), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "cV":
        result, expected = (np.stack([widened(x).real, widened(x).imag]) for x in (result, expected))
    np.testing.assert_array_equal(result, expected)


def with_specials(shape, dtype, seed=0):
    """Few distinct values, so that many tie, and among them every special one that the dtype has."""
    if dtype == "bool":
        return random(shape, dtype, seed)
    if dtype in INTEGERS:
        pool = np.concatenate(
            [random((20,), dtype), np.array([0, 1, 2, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)]
        )
    else:
        pool = np.concatenate([random((20,), "float64"), [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan, -np.nan]])
    generator = np.random.default_rng([seed, *shape])
    values = np.asarray(generator.choice(pool, shape)).astype(dtype)
    if dtype in COMPLEXES:
        values.imag = generator.choice(pool, shape)
    return values


def for_numpy(values):
    """NumPy sorts and compares bfloat16 poorly, and float32 holds it exactly."""
    return values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values

"""The data of `ruda op run`: `.npy` files, raw little-endian ones and random values, and their comparison."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

import ruda
import rurand
from ruda import _native

WORST_SHOWN = 10


def _parts(text: str) -> tuple[str, tuple[tuple[int, ...], ruda.DType] | None]:
    """The file, if any, and the shape and dtype, if any."""
    if not (match := re.fullmatch(r"(?:(.+):)?((?:\d+(?:[x,]\d+)*)?):(\w+)", text)):
        return text, None
    return match[1] or "", (tuple(map(int, re.findall(r"\d+", match[2]))), ruda.DType(match[3]))


def _npy(file: str) -> ruda.Tensor:
    try:
        with Path(file).open("rb") as stream:
            return ruda.asarray(np.lib.format.read_array(stream, allow_pickle=False))
    except (ValueError, TypeError, EOFError, MemoryError) as error:
        raise ValueError(f"{file} is not a whole .npy file of numbers: {error}") from None


def described(text: str) -> Any:
    file, spec = _parts(text)
    if not spec and not file.endswith(".npy"):
        raise ValueError(f"an input is FILE.npy, or SHAPE:DTYPE as in 2x3:float16, not {text!r}")
    return spec or _npy(file)


def read(text: str, known: Any, seed: int | None) -> ruda.Tensor:
    """`known` is the shape and dtype that a raw file has by default. With a seed, no file stands for random values."""
    file, spec = _parts(text)
    if file.endswith(".npy"):
        array = _npy(file)
        if spec and spec != (array.shape, array.dtype):
            raise ValueError(f"{file} holds {array.dtype}{list(array.shape)}, not {spec[1]}{list(spec[0])}")
        return array
    if not (spec := spec or known):
        raise ValueError(f"{text} needs its shape and dtype, as in {text}:2x3:float16")
    shape, dtype = spec[0], ruda.DType(spec[1])
    if not file and seed is not None:
        generator = rurand.Generator(seed)
        values = (
            generator.normal(size=shape)
            if "float" in dtype.name
            else generator.integers(2 if dtype == "bool" else 100, size=shape)
        )
        return ruda.asarray(values).astype(dtype)
    size, needed = Path(file).stat().st_size, math.prod(shape) * dtype.itemsize
    if size != needed:
        raise ValueError(f"{file} has {size} bytes, and {dtype}{list(shape)} needs {needed}")
    return _native.tensor_from_bytes(Path(file).read_bytes(), shape, dtype.name)


def write(path: Path, result: ruda.Tensor) -> None:
    """NumPy's files have no bfloat16, so they get float32."""
    if path.suffix == ".npy":
        np.save(path, result.astype("float32" if result.dtype == "bfloat16" else result.dtype).numpy())
    else:
        result.numpy().tofile(path)
    print(f"  wrote {path}")


def compare(result: ruda.Tensor, expected: ruda.Tensor, rtol: float, atol: float, fraction: float) -> bool:
    """Whole numbers must be equal, and NaN equals NaN."""
    if [length for length in result.shape if length != 1] != [length for length in expected.shape if length != 1]:
        raise ValueError(f"the result has shape {result.shape}, and the expected one {expected.shape}")
    is_exact = all("float" not in one.dtype.name for one in (result, expected))
    ours, theirs = ((one if is_exact else one.astype("float64")).numpy().reshape(-1) for one in (result, expected))
    with np.errstate(all="ignore"):
        errors = abs(ours.astype(float) - theirs)
        is_close = ours == theirs if is_exact else np.isclose(ours, theirs, rtol, atol, equal_nan=True)
        wrong = np.flatnonzero(~is_close)
        excess = np.nan_to_num(errors[wrong] / (atol + rtol * abs(theirs[wrong].astype(float)) + 1e-300), nan=np.inf)
    is_right = len(wrong) <= fraction * ours.size
    share = f"{len(wrong)} of {ours.size} elements differ ({len(wrong) / max(ours.size, 1):.3%}; {fraction:.3%} may)"
    print(f"  {'PASS' if is_right else 'FAIL'}: {share}")
    for flat in wrong[np.argsort(-excess, kind="stable")[:WORST_SHOWN]]:
        index = list(map(int, np.unravel_index(flat, result.shape)))
        print(f"    at {index}: {ours[flat]}, expected {theirs[flat]}, off by {errors[flat]:.3g}")
    return bool(is_right)

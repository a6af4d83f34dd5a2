"""`guard_pages.py FOLDER ROUNDS LIBRARY...` runs the libraries' valid calls on the CPU, in odd sizes and layouts.

Each operand and `out` touches a page that cannot be read, so an overrun ends the script, with the call in FOLDER/last.
Under valgrind, with PYTHONMALLOC=malloc, it covers the results and the temporaries below 64 KiB too.
"""

import ctypes
import itertools
import mmap
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np

import ruda
from helpers import widened
from valid_calls import Setting, arrays_of, calls

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 31, 33]
LONG = [63, 65, 97, 129, 257, 600]
DTYPES = ["float32", "float64", "float16", "float32", "complex64", "int8", "bfloat16", "complex128", "int32", "uint64"]

protect = ctypes.CDLL(None).mprotect
protect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


def guarded(shape, dtype, at_the_end):
    """A contiguous array that ends, or starts, at such a page."""
    count, page = int(np.prod(shape)), mmap.PAGESIZE
    size = count * dtype.itemsize
    inner = -(-size // page) * page
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    assert [protect(pages.ctypes.data + start, page, 0) for start in (0, page + inner)] == [0, 0]
    start = page + (inner - size if at_the_end else 0)
    return pages[start : start + size].view(dtype).reshape(shape)


def scattered(values, generator):
    """The values in a random layout, with NaN or ones in its gaps. Its first or last element is next to a guard."""
    rank, is_plain = values.ndim, generator.random() < 0.5
    order = np.arange(rank) if is_plain or generator.random() < 0.4 else generator.permutation(rank)
    steps = [1 if is_plain else int(generator.choice([1, 1, 1, 1, -1, 2])) for _ in order]
    spans = [max((values.shape[axis] - 1) * abs(step) + 1, 0) for axis, step in zip(order, steps, strict=True)]
    whole = guarded(spans, values.dtype, generator.random() < 0.75)
    whole[...] = np.nan if values.dtype.kind in "fcV" else 1
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = values
    return view


def is_near(ours, expected, dtype):
    """The layout may change the order of a sum, but a stray element changes much more than that."""
    if ours.shape != expected.shape or ours.dtype.kind in "biu":
        return np.array_equal(ours, expected)
    tolerance = float(ml_dtypes.finfo(ours.dtype if "int" in dtype else dtype).eps) ** 0.5
    ours, expected = widened(ours), widened(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(ours, expected, rtol=0, atol=max(tolerance, 1e-4) * scale, equal_nan=True)


def main(folder, rounds, libraries):
    plain, ran = Setting("cpu", folder, np.copy), 0
    for seed, library in itertools.product(range(rounds), libraries):
        generator, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
        sizes = [int(generator.choice(LENGTHS)) for _ in range(3)]
        if seed % 3:
            sizes[generator.integers(3)] = int(generator.choice(LONG))
        fenced = Setting("cpu", folder, lambda values, generator=generator: scattered(values, generator))
        for call in calls(library, "cpu", *sizes, dtype):
            if call.name == "ruda.empty":
                continue
            (folder / "last").write_text(label := f"{call.name} in round {seed}, of {dtype} at {sizes}")
            try:
                expected = arrays_of(call.run(plain))
            except (TypeError, ValueError, ruda.UnsupportedError):
                assert dtype != "float32", label
                continue
            if ".kernel." in call.name:
                # A plan is for one layout.
                results = call.run(Setting("cpu", folder, dense_and_guarded))
            elif "out" in call.parameters and len(expected) == 1:
                results = call.given(out=np.zeros_like(expected[0])).run(fenced)
            else:
                results = call.run(fenced)
            ran += 1
            if not all(is_near(*pair, dtype) for pair in zip(arrays_of(results), expected, strict=True)):
                print(f"{label}: the layout changes the result", flush=True)
    print(ran)


def dense_and_guarded(values):
    array = guarded(values.shape, values.dtype, at_the_end=True)
    array[...] = values
    return array


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

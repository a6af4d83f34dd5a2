"""One line of the report."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ruda


class NotTried(Exception):
    """With the reason."""


@dataclass(frozen=True)
class Check:
    title: str
    # It raises if the title is untrue, and may return what it saw.
    trial: Callable[[], object]
    # Otherwise the answer is only of interest.
    is_relied_on: bool = True

    def verdict(self) -> str:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", ruda.HostFallbackWarning)
                seen = self.trial()
        except NotTried as reason:
            return f"not tried: {reason}"
        except Exception as error:
            return f"{'FAILED' if self.is_relied_on else 'no, and Ruda does not rely on it'}: {error}"
        return "ok" if seen is None else f"ok: {seen}"


def expect_equal(result: NDArray[Any], expected: Any) -> None:
    _expect(result == expected, result, np.broadcast_to(expected, result.shape))


def expect_close(result: NDArray[Any], expected: NDArray[Any], is_staged: bool = False) -> None:
    """A sum may cancel, so it is also allowed roundings of the largest: float32's, or its own if it is staged."""
    if result.shape != expected.shape:
        raise AssertionError(f"the shape is {result.shape}, not {expected.shape}")
    if result.dtype.kind not in "fc":
        return expect_equal(result, expected)
    with np.errstate(all="ignore"):
        rounded = expected.astype(result.dtype)
        largest = float(abs(expected[np.isfinite(rounded)]).max(initial=1))
        eps = np.finfo(result.dtype).eps.item()
        allowed = 4 * eps * abs(expected) + max(2.0**-19, eps * is_staged) * largest
        is_same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
        _expect(is_same | (abs(result - expected) <= allowed), result, expected)


def _expect(is_right: NDArray[np.bool_], result: NDArray[Any], expected: NDArray[Any]) -> None:
    if not is_right.all():
        first = np.argmin(is_right)
        counted = f"{is_right.size - is_right.sum()} of {is_right.size} are wrong"
        raise AssertionError(f"{counted}; element {first} is {result.flat[first]}, not {expected.flat[first]}")

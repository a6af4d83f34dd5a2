"""The frequencies of a spectrum, their order, and the lengths that are quick."""

from ruda._native import rufft as _native
from ruda._types import Array, Axes, DeviceLike


def fftshift(x: Array, axes: Axes = None) -> Array:
    """Moves the zero frequency to the middle of these axes, or of all."""
    return _native.shift(x, axes, False)


def ifftshift(x: Array, axes: Axes = None) -> Array:
    """Undoes `fftshift`."""
    return _native.shift(x, axes, True)


def fftfreq(n: int, d: float = 1.0, *, device: DeviceLike | None = None) -> Array:
    """The frequency of each element of `fft` of `n` samples `d` apart: a NumPy array, or with a device a tensor."""
    frequencies = _native.frequencies(n, d, device, False)
    return frequencies.numpy() if device is None else frequencies


def rfftfreq(n: int, d: float = 1.0, *, device: DeviceLike | None = None) -> Array:
    """The same for `rfft`."""
    frequencies = _native.frequencies(n, d, device, True)
    return frequencies.numpy() if device is None else frequencies


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from `target` up with no prime factor above 11, or with `real` above 5."""
    return _native.next_fast_len(target, real)

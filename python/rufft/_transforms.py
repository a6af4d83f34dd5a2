"""The transforms. Each family has one signature for a single axis, and one for several."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from ruda._native import rufft as _native
from ruda._types import Array, Axes

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Lengths: TypeAlias = int | Sequence[int] | None

ARGUMENTS = """

    Args:
        {lengths}: The length of the transform{each}. `x` is cut or padded with zeros to it.{default}
        norm: Which direction is divided by the length: "backward" (the default) or "forward". With "ortho" both are,
            by its root.
        overwrite_x, workers: Accepted as in SciPy, and ignored. `x` is never changed, and the threads are Ruda's.
    """
HALVED_DEFAULT = "\n            By default the last is 2 * (m - 1) for m elements of `x`, so give it for an odd length."


class AlongOne(Protocol):
    def __call__(
        self,
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        out: Array | None = None,
    ) -> Array: ...


class AlongSeveral(Protocol):
    def __call__(
        self,
        x: Array,
        s: Lengths = None,
        axes: Axes = ...,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        out: Array | None = None,
    ) -> Array: ...


def _publish(function: object, name: str, summary: str, lengths: str) -> None:
    each = "" if lengths == "n" else " along each axis, or -1 for its own"
    default = HALVED_DEFAULT if name.startswith(("irfft", "hfft")) else ""
    doc = summary + ARGUMENTS.format(lengths=lengths, each=each, default=default)
    for attribute, value in {"name": name, "qualname": name, "module": "rufft", "doc": doc}.items():
        setattr(function, f"__{attribute}__", value)


def _along_one(name: str, summary: str) -> AlongOne:
    def transform(
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        out: Array | None = None,
    ) -> Array:
        return _native.transform(name, x, (n, axis, norm), out)

    _publish(transform, name, summary, "n")
    return transform


def _along_several(name: str, default_axes: Axes) -> AlongSeveral:
    def transform(
        x: Array,
        s: Lengths = None,
        axes: Axes = default_axes,
        norm: Norm = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        out: Array | None = None,
    ) -> Array:
        return _native.transform(name, x, (s, axes, norm), out)

    which = "the last two" if default_axes else "all, or the last `len(s)`"
    _publish(
        transform,
        name,
        f"`{name[:-1]}` along several axes, by default {which}. Only the last is halved, if any is.",
        "s",
    )
    return transform


def _family(name: str, summary: str) -> tuple[AlongOne, AlongSeveral, AlongSeveral]:
    return _along_one(name, summary), _along_several(f"{name}2", (-2, -1)), _along_several(f"{name}n", None)


fft, fft2, fftn = _family("fft", "The discrete Fourier transform.")
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`.")
rfft, rfft2, rfftn = _family("rfft", "The transform of reals: its first `n // 2 + 1` elements.")
irfft, irfft2, irfftn = _family("irfft", "The inverse of `rfft`.")
hfft, hfft2, hfftn = _family("hfft", "The transform, which is real, of a Hermitian signal from its first half.")
ihfft, ihfft2, ihfftn = _family("ihfft", "The inverse of `hfft`.")

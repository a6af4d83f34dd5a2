"""The generator."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import ruda
from ruda import _pickling
from ruda._native import rurand as _native
from ruda._types import Array, DeviceLike, DTypeLike
from rurand._arguments import unsigned

Size: TypeAlias = int | Sequence[int] | None


def _plain(parameter: Array) -> Array:
    """NumPy's scalars are numbers, and so suit every device."""
    return parameter.item() if isinstance(parameter, np.generic) else parameter


class Generator:
    """A place in a stream of random bits, which each draw moves on. Draws are `ruda.Tensor` on its device.

    Parameters may be arrays that broadcast to `size`, which by default is their own shape. A draw fills `out` if it is
    given one, and then takes the default size and dtype from that.

    Args:
        seed: An integer from 0 to 2**128 - 1. By default it comes from the system.
    """

    __module__ = "rurand"

    def __init__(self, seed: int | None = None, device: DeviceLike = "cpu") -> None:
        seed = int.from_bytes(os.urandom(16)) if seed is None else unsigned("Generator: seed", seed, 128)
        self._handle = _native.Generator(seed, device)

    @property
    def device(self) -> ruda.Device:
        """Where its draws are."""
        return self._handle.device

    @property
    def state(self) -> dict[str, int]:
        """The key, the next counter, and their format's number. Assigning it, on any device, repeats what followed."""
        key, counter = self._handle.state()
        return {"format": _pickling.GENERATOR_FORMAT, "key": key, "counter": counter}

    @state.setter
    def state(self, state: Mapping[str, int]) -> None:
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be the dict that a generator gave, not {type(state).__name__}")
        if state.get("format") != _pickling.GENERATOR_FORMAT or not {"key", "counter"} <= set(state):
            raise ValueError(f"state must have format {_pickling.GENERATOR_FORMAT}, a key and a counter, not {state}")
        self._handle.set_state(unsigned("the key", state["key"], 64), unsigned("the counter", state["counter"], 128))

    def spawn(self, n_children: int) -> list["Generator"]:
        """Independent generators on this device. Each is seeded with this one's next 128 bits."""
        children = [object.__new__(type(self)) for _ in range(unsigned("spawn: n_children", n_children, 24))]
        for child in children:
            child._handle = self._handle.spawn()
        return children

    def bits(self, size: Size = None, *, out: Array | None = None) -> Array:
        """The stream's words, as uint32."""
        return self._handle.bits((size, None, out))

    def random(self, size: Size = None, dtype: DTypeLike = None, out: Array | None = None) -> Array:
        """Uniform in [0, 1); float32 by default."""
        return self._handle.random((size, dtype, out))

    def uniform(
        self, low: Array = 0, high: Array = 1, size: Size = None, dtype: DTypeLike = None, *, out: Array | None = None
    ) -> Array:
        """Uniform in [low, high), which are rounded to the dtype first; float32 by default."""
        return self._handle.uniform(_plain(low), _plain(high), (size, dtype, out))

    def normal(
        self, loc: Array = 0, scale: Array = 1, size: Size = None, dtype: DTypeLike = None, *, out: Array | None = None
    ) -> Array:
        """Normal, with mean `loc` and standard deviation `scale`, and always finite; float32 by default."""
        return self._handle.normal(_plain(loc), _plain(scale), (size, dtype, out))

    def bernoulli(self, p: Array, size: Size = None, dtype: DTypeLike = None, *, out: Array | None = None) -> Array:
        """One with probability `p`, to the nearest 2**-32, and otherwise zero; bool by default."""
        return self._handle.bernoulli(_plain(p), (size, dtype, out))

    def integers(
        self,
        low: Array,
        high: Array | None = None,
        size: Size = None,
        dtype: DTypeLike = None,
        endpoint: bool = False,
        *,
        out: Array | None = None,
    ) -> Array:
        """Unbiased integers from `low` up to `high`, or from 0 up to `low`; int64 by default.

        Args:
            endpoint: Whether the upper bound can be drawn.
        """
        low, high = (0, _plain(low)) if high is None else (_plain(low), _plain(high))
        if isinstance(high, int) and high == 1 << 64 and not endpoint:
            high, endpoint = high - 1, True
        return self._handle.integers(low, high, endpoint, (size, dtype, out))

    def permutation(self, x: int | Array, axis: int = 0, *, out: Array | None = None) -> Array:
        """The slices of `x` along an axis in a random order, or for an integer the numbers below it."""
        if isinstance(x, int | np.integer):
            return self._handle.permutation(int(x), (None, None, out))
        return self._handle.permuted(x, axis, out)

    def categorical(self, p: Array, size: Size = None, dtype: DTypeLike = None, *, out: Array | None = None) -> Array:
        """Positions along the last axis of `p`, each as likely as its share of that row's sum; int64 by default.

        The other axes of `p` broadcast to `size`.
        """
        return self._handle.categorical(p, (size, dtype, out))

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[object, ...]]:
        return _pickling.restore_generator, (_pickling.GENERATOR_FORMAT, *self._handle.state(), str(self.device))

    def __repr__(self) -> str:
        key, counter = self._handle.state()
        return f"<Generator on {self.device}: key {key:#x}, counter {counter:#x}>"

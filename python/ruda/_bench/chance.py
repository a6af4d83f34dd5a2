"""The random choices of a sweep."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

import ruda

T = TypeVar("T")


class Chance:
    def __init__(self, device: ruda.Device, seed: Sequence[int]) -> None:
        self._random = np.random.default_rng(seed)
        self.is_gpu = device.type == "cuda"
        # Without instructions for bfloat16 the peers take minutes over it.
        half = "bfloat16" if "avx512-bf16" in device.capabilities else "float32"
        self._rare = ("float16", "float32") if self.is_gpu else ("float64", half)

    def pick(self, *options: T) -> T:
        return options[self._random.integers(len(options))]

    def length(self, least: float, most: float) -> int:
        """Even on a log scale. Half of the lengths are round, as users' are."""
        length = round(math.exp(self._random.uniform(math.log(least), math.log(most))))
        step = self.pick(1, 1 << max(length.bit_length() - 3, 0))
        return length // step * step

    def shape(self, elements: float, rank: int) -> tuple[int, ...]:
        """Of about so many elements, shared unevenly among the axes."""
        lengths = [max(2, elements**share) for share in self._random.dirichlet([2] * rank)]
        return tuple(self.length(length, length) for length in lengths)

    def order(self, rank: int) -> tuple[int, ...]:
        return tuple(self._random.permutation(rank).tolist())

    def elements(self) -> int:
        """From what a cache holds to what only memory does."""
        return self.length(1 << 18, 1 << 26) if self.is_gpu else self.length(1 << 13, 1 << 23)

    def is_worth_timing(self, flops: float) -> bool:
        return 1e8 < flops < 1e11 if self.is_gpu else 1e6 < flops < 3e9

    def float_dtype(self) -> str:
        """Mostly the one that networks use on this device."""
        usual = "bfloat16" if self.is_gpu else "float32"
        return self.pick(usual, usual, usual, *self._rare)

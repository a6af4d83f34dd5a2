"""Convolutions, forward and backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ruda
import rudnn
from ruda._bench import Chance, Contest, Workload, draw, relative_error, tolerance, torch_for, wide


@dataclass(frozen=True)
class Case:
    batch: int
    channels: int
    features: int
    side: int
    taps: int
    stride: int = 1
    groups: int = 1
    channels_last: bool = True
    backward: bool = False

    @property
    def outputs(self) -> int:
        return (self.side - 1) // self.stride + 1

    @property
    def flops(self) -> int:
        forward = 2 * self.batch * self.features * self.channels // self.groups * (self.outputs * self.taps) ** 2
        return forward * (1 + self.backward)

    def workload(self, device: ruda.Device, dtype: str, headline: bool = False) -> Workload:
        kind = ("depthwise" if self.groups > 1 else "conv") + " backward" * self.backward
        window = f"{self.taps}x{self.taps}" + f"/{self.stride}" * (self.stride > 1)
        layout = "NHWC" if self.channels_last else "NCHW"
        name = f"{kind} {window} {self.batch}x{self.channels}>{self.features}@{self.side} {layout} {dtype}"
        return Workload(name, device, self.flops, partial(self.contest, device, dtype), headline)

    def contest(self, device: ruda.Device, dtype: str) -> Contest:
        def images(count: int, channels: int, side: int, seed: int) -> ruda.Tensor:
            return draw((count, channels, side, side), dtype, device, seed, (0, 2, 3, 1) * self.channels_last)

        arrays: list[Any] = [
            images(self.batch, self.features, self.outputs, 0),
            images(self.batch, self.channels, self.side, 1),
            images(self.features, self.channels // self.groups, self.taps, 2),
        ]
        if torch := torch_for(device):
            arrays = [torch.from_dlpack(array) for array in arrays]
            torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        gradient, x, weight = arrays
        options = (None, self.stride, self.taps // 2, 1, self.groups)
        ours = (
            partial(rudnn.conv2d_backward, gradient, x, weight, *options)
            if self.backward
            else partial(rudnn.conv2d, x, weight, *options)
        )

        # The last feature, of the last image, or against the last channel.
        seen = x[:, -1] if self.backward else x[-1, -self.channels // self.groups :]
        padded = np.pad(wide(seen), [(0, 0), *[(self.taps // 2,) * 2] * 2])
        windows = sliding_window_view(padded, (self.taps,) * 2, (1, 2))[:, :: self.stride, :: self.stride]
        exact = (
            np.einsum("nhwij,nhw->ij", windows, wide(gradient[:, -1]))
            if self.backward
            else np.einsum("chwij,cij->hw", windows, wide(weight[-1]))
        )
        result: Any = ours()
        error = relative_error((result[1] if self.backward else result)[-1, -1], exact)

        peers: dict[str, Callable[[], object]] = {}
        if torch and self.backward:
            geometry = ([self.stride] * 2, [self.taps // 2] * 2, [1, 1], False, [0, 0], self.groups)
            peers["torch"] = partial(torch.ops.aten.convolution_backward, *arrays, None, *geometry, [True, True, False])
        elif torch:
            peers["torch"] = partial(torch.nn.functional.conv2d, x, weight, *options)
        return Contest(ours, peers, error, tolerance(dtype, windows.size // exact.size))


def workloads(device: ruda.Device) -> Iterator[Workload]:
    if device.type == "cuda":
        dtype, batch, named = "bfloat16", 128, [Case(128, 256, 256, 28, 3), Case(128, 64, 64, 56, 3)]
        others = [Case(128, 3, 64, 224, 7, 2), replace(named[0], channels_last=False)]
    else:
        dtype, batch, others = "float32", 8, [Case(8, 64, 64, 56, 3), Case(8, 3, 64, 224, 7, 2)]
        named = [replace(case, channels_last=False) for case in others]
    others += [Case(batch, 512, 512, 7, 3), Case(batch, 128, 128, 56, 3, 2), Case(batch, 256, 64, 56, 1)]
    others += [Case(batch, 144, 144, 56, 3, groups=144, channels_last=last) for last in (True, False)]
    for case in named + others + [replace(case, backward=True) for case in (*named, others[-2])]:
        yield case.workload(device, dtype, case == named[0])


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    def case(is_depthwise: bool) -> Case:
        while True:
            batch, side = chance.length(1, 128 if chance.is_gpu else 16), chance.length(7, 224)
            channels, features = (chance.length(3, 1024) for _ in range(2))
            taps, groups = chance.pick(3, 3, 3, 5, 7, 3 if is_depthwise else 1), channels if is_depthwise else 1
            features = channels if is_depthwise else features
            found = Case(batch, channels, features, side, taps, chance.pick(1, 1, 2), groups, chance.pick(False, True))
            if chance.is_worth_timing(found.flops * (10 if is_depthwise else 1)):
                return found

    for found in (case(False), case(True), replace(case(chance.pick(False, False, True)), backward=True)):
        yield found.workload(device, chance.float_dtype())

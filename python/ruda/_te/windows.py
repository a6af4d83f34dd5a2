"""The DSL's convolution and pooling, of images in NC1HWC0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruda._te import vector
from ruda._te.chip import check
from ruda._te.graph import Tensor, require
from ruda._te.patterns import BLOCK_BYTES, CUBE_SIDE

L1_BYTES = 1 << 20


@dataclass(frozen=True)
class Window:
    """Along one axis of this length."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    def __post_init__(self) -> None:
        sizes_fit = all(1 <= size <= 255 for size in (self.taps, self.dilation)) and 1 <= self.stride <= 63
        require(sizes_fit and all(0 <= pad <= 255 for pad in (self.before, self.after)), f"{self} is beyond the limits")
        require(self.outputs > 0, f"{self} leaves no result")

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.length + self.before + self.after - self.reach) // self.stride + 1


def _check_images(name: str, x: Tensor) -> None:
    require(len(x.shape) == 5 and x.shape[4] == CUBE_SIDE, f"{name} takes NC1HWC0, not {x}")


def _check_room(x: Tensor, down: Window) -> None:
    rows = min(down.reach, down.length)
    require(rows * x.shape[3] * BLOCK_BYTES <= L1_BYTES, f"{rows} rows of {x} do not fit the L1 buffer")


def conv(
    data: Tensor, weight: Tensor, para_dict: Mapping[str, Any], optim_dict: object = None, dsl_flag: bool = True
) -> Tensor:
    check("conv", data, weight)
    _check_images("conv", data)
    down, along = (
        Window(
            length, *(para_dict[f"{key}_{axis}"] for key in ("filter", "stride", "dilate")), *para_dict[f"pad_{axis}"]
        )
        for length, axis in zip(data.shape[2:4], "hw", strict=True)
    )
    _check_room(data, down)
    is_fractal = len(weight.shape) == 4 and weight.shape[2:] == (CUBE_SIDE, CUBE_SIDE)
    require(
        is_fractal and weight.shape[0] == data.shape[1] * down.taps * along.taps,
        f"{weight} is not FRACTAL_Z for {data}",
    )
    require(para_dict.get("group", 1) == 1 and not para_dict.get("bias_tensor"), "the model has no groups and no bias")
    shape = (data.shape[0], weight.shape[1], down.outputs * along.outputs, CUBE_SIDE)
    sums = Tensor("convolution", shape, "float32", (data, weight), {"windows": (down, along)})
    return vector.cast_to(sums, para_dict.get("mad_dtype", "float16"))


def pooling2d(
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    pooling_mode: str,
    padding_mode: str = "SAME",
    pad: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
    data_mode: int = 1,
    ceil_mode: int = 0,
) -> Tensor:
    check("pooling2d", x)
    _check_images("pooling2d", x)
    is_modelled = pooling_mode in ("MAX", "AVG") and (data_mode, ceil_mode, *dilation) == (0, 1, 1, 1)
    require(is_modelled, "the model pools only as Caffe does, by MAX or AVG, rounding down and with no dilation")
    down, along = (
        Window(x.shape[2 + axis], window[axis], stride[axis], 1, *pad[2 * axis : 2 * axis + 2]) for axis in (0, 1)
    )
    _check_room(x, down)
    require(all(max(one.before, one.after) < one.taps for one in (down, along)), "a window cannot be all padding")
    shape = (*x.shape[:2], down.outputs, along.outputs, CUBE_SIDE)
    return Tensor("pooling", shape, x.dtype, (x,), {"windows": (down, along), "mode": pooling_mode})

"""The DSL's convolution and pooling, of images in NC1HWC0."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruda._te import vector
from ruda._te.chip import check
from ruda._te.graph import Tensor, limit, require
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
        require(min(self.taps, self.stride, self.dilation) > 0 <= min(self.before, self.after), f"{self} is no window")
        limit(
            max(self.taps, self.dilation, self.before, self.after) <= 255 and self.stride <= 63,
            f"{self} is beyond the limits",
        )
        require(self.outputs > 0, f"{self} leaves no result")

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.length + self.before + self.after - self.reach) // self.stride + 1

    def counted_taps(self, output: Any, pads: Sequence[int], least: Callable[[Any, Any], Any]) -> Any:
        """How many taps of one result lie on the input, or on so much padding before and after it."""
        start = output * self.stride - self.before
        return least(start + self.taps, self.length + pads[1]) + least(start * -1, pads[0])


def _check_images(name: str, x: Tensor) -> None:
    require(len(x.shape) == 5 and x.shape[4] == CUBE_SIDE, f"{name} takes NC1HWC0, not {x}")


def _check_room(x: Tensor, down: Window) -> None:
    rows = min(down.reach, down.length)
    limit(rows * x.shape[3] * BLOCK_BYTES <= L1_BYTES, f"{rows} rows of {x} do not fit the L1 buffer")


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
    groups, bias = para_dict.get("group", 1), [para_dict["bias_tensor"]] if para_dict.get("bias_tensor") else []
    require(groups > 0 and data.shape[1] % groups == 0, f"{data} cannot be cut into {groups} groups")
    blocks = groups * weight.shape[1]
    require(all(-(-one.size // CUBE_SIDE) == blocks for one in bias), f"{bias} is no bias for {weight}")
    shape = (data.shape[0], blocks, down.outputs * along.outputs, CUBE_SIDE)
    sums = Tensor("convolution", shape, "float32", (data, weight, *bias), {"windows": (down, along), "groups": groups})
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
    """Caffe's mean counts the padding that was asked for, and TensorFlow's counts none."""
    check("pooling2d", x)
    _check_images("pooling2d", x)
    require(pooling_mode in ("MAX", "AVG", "GMP", "GAP"), f"pooling_mode is MAX, AVG, GMP or GAP, not {pooling_mode!r}")
    require(padding_mode in ("SAME", "VALID"), f"padding_mode is SAME or VALID, not {padding_mode!r}")
    require(pooling_mode != "AVG" or tuple(dilation) == (1, 1), "a mean takes no dilation")
    limit(tuple(dilation) == (1, 1), "pooling takes no dilation on the Ascend310")

    def window_along(axis: int) -> Window:
        length, taps, step, before, after = x.shape[2 + axis], window[axis], stride[axis], *pad[2 * axis : 2 * axis + 2]
        if pooling_mode in ("GMP", "GAP"):
            return Window(length, length, 1, 1, 0, 0)
        require(min(taps, step, dilation[axis]) > 0, "a window, its stride and its dilation must be positive")
        reach = (taps - 1) * dilation[axis] + 1
        if data_mode == 1:
            needed = max(0, (length - 1) // step * step + reach - length) * (padding_mode == "SAME")
            before, after = needed // 2, needed - needed // 2
        elif ceil_mode == 0:
            steps = -((reach - length - before - after) // step)
            after = max(after, (steps - (steps * step >= length + before)) * step + reach - length - before)
        require(max(before, after) < reach, "a window cannot be all padding")
        return Window(length, taps, step, dilation[axis], before, after)

    down, along = map(window_along, (0, 1))
    _check_room(x, down)
    counted = pad if data_mode == 0 and pooling_mode == "AVG" else (0, 0, 0, 0)
    attributes = {"windows": (down, along), "is_max": "M" in pooling_mode, "counted": (counted[:2], counted[2:])}
    return Tensor("pooling", (*x.shape[:2], down.outputs, along.outputs, CUBE_SIDE), x.dtype, (x,), attributes)

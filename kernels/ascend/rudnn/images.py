"""Convolution and pooling of float16 images in NC1HWC0. `paddings` are those before and after each axis."""

from __future__ import annotations

from kernels.ascend.ruda.te import Value, dsl, operator

# How `pooling2d` names Caffe's way with padding, and rounding its sizes down.
CAFFE, FLOOR = 0, 1


@operator
def convolve(
    x: Value, weight: Value, *, taps: list[int], strides: list[int], dilations: list[int], paddings: list[list[int]]
) -> Value:
    """The weight is in FRACTAL_Z."""
    options: dict[str, object] = {"bias_tensor": None, "mad_dtype": "float32", "group": 1, "kernel_name": "convolve"}
    for name, pair in [("filter", taps), ("stride", strides), ("dilate", dilations), ("pad", paddings)]:
        options.update(zip((name + "_h", name + "_w"), pair))  # type: ignore[call-overload]
    return x.through(dsl.conv, weight, options)


@operator
def pool(x: Value, *, mode: str, taps: list[int], strides: list[int], paddings: list[list[int]]) -> Value:
    pad = (*paddings[0], *paddings[1])
    return x.through(dsl.pooling2d, taps, strides, mode, "SAME", pad, data_mode=CAFFE, ceil_mode=FLOOR)

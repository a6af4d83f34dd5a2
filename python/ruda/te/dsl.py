"""The functions of CANN's `tbe.dsl`. On the CPU and CUDA they take any real dtype that makes sense, and are precise."""

from collections.abc import Callable, Sequence
from typing import Any

from ruda._op import recording as _recording
from ruda._op.tensor import Tensor

__all__ = [
    "broadcast", "cast_to", "ceil", "clip", "concat", "conv", "floor", "gather", "gather_nd", "gemm", "inplace_add",
    "inplace_sub", "inplace_update", "matmul", "pooling2d", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum", "round", "round_half_up", "scatter", "scatter_nd", "slice", "sort", "split", "topk", "transdata",
    "transpose", "trunc", "tuple_sum", "unsorted_segment_max", "unsorted_segment_mean", "unsorted_segment_min",
    "unsorted_segment_prod", "unsorted_segment_sum", "vabs", "vadd", "vaddrelu", "vadds", "vand", "vaxpy", "vcmp",
    "vcmpsel", "vdiv", "vexp", "vlog", "vlogic", "vlrelu", "vmadd", "vmaddrelu", "vmax", "vmaxs", "vmin", "vmins",
    "vmla", "vmod", "vmul", "vmuls", "vnot", "vor", "vrec", "vrelu", "vrsqrt", "vsel", "vsqrt", "vsub", "vsubrelu",
]  # fmt: skip


def _function(name: str, summary: str) -> Callable[..., Any]:
    function = _recording.recorded(name)
    function.__doc__, function.__module__ = summary, __name__
    return function


def tuple_sum(xs: Sequence[Tensor], axis: int | Sequence[int], keepdims: bool = False) -> list[Tensor]:
    """`reduce_sum` of each."""
    return [reduce_sum(x, axis, keepdims) for x in xs]


vadd = _function("vadd", "`a + b`. No function broadcasts its operands; `broadcast` does.")
vsub = _function("vsub", "`a - b`.")
vmul = _function("vmul", "`a * b`.")
vdiv = _function("vdiv", "`a / b`.")
vmod = _function("vmod", "`a - b * floor(a / b)`.")
vmin = _function("vmin", "The lesser of `a` and `b`.")
vmax = _function("vmax", "The greater of `a` and `b`.")
vadds = _function("vadds", "`x + scalar`.")
vmuls = _function("vmuls", "`x * scalar`.")
vmins = _function("vmins", "The lesser of `x` and a number.")
vmaxs = _function("vmaxs", "The greater of `x` and a number.")
vabs = _function("vabs", "The absolute value.")
vrec = _function("vrec", '`1 / x`. On Ascend it is rough unless `impl_mode="high_precision"`.')
vsqrt = _function("vsqrt", "The square root.")
vrsqrt = _function("vrsqrt", "`1 / sqrt(x)`.")
vexp = _function("vexp", "The exponential.")
vlog = _function("vlog", "The natural logarithm.")
vrelu = _function("vrelu", "`max(x, 0)`.")
vlrelu = _function("vlrelu", "`x` where it is positive, and else `alpha * x`.")
vaddrelu = _function("vaddrelu", "`max(a + b, 0)`.")
vsubrelu = _function("vsubrelu", "`max(a - b, 0)`.")
clip = _function("clip", "Holds `x` between two numbers, of which the greater comes first.")
vaxpy = _function("vaxpy", "`a * scalar + b`.")
vmla = _function("vmla", "`a * b + c`.")
vmadd = _function("vmadd", "`a * c + b`.")
vmaddrelu = _function("vmaddrelu", "`max(a * c + b, 0)`.")
vand = _function("vand", "`a & b`.")
vor = _function("vor", "`a | b`.")
vnot = _function("vnot", "`~x`.")
vlogic = _function("vlogic", '"logic_and", "logic_or" or "logic_not" of bools.')
vcmp = _function("vcmp", 'Compares by "eq", "ne", "lt", "le", "gt" or "ge". Mode "bit" packs eight answers in a uint8.')
vsel = _function("vsel", "`a` where the condition holds, and else `b`. Either may be a number.")
vcmpsel = _function("vcmpsel", "`slhs` where the comparison holds, and else `srhs`.")
ceil = _function("ceil", "The ceiling, as int32.")
floor = _function("floor", "The floor, as int32.")
trunc = _function("trunc", "The whole number toward zero, as int32.")
round = _function("round", "The nearest whole number, with ties to even, as int32.")
round_half_up = _function("round_half_up", "The nearest whole number, with ties away from zero, as int32.")
cast_to = _function("cast_to", "A float is truncated to int32, and rounded to int8 or uint8.")
broadcast = _function("broadcast", "A tensor or a number, repeated to fill a shape by NumPy's rule.")
reduce_sum = _function("reduce_sum", "The sum along some axes. Over all of them the shape is (1,).")
reduce_prod = _function("reduce_prod", "The product along some axes.")
reduce_min = _function("reduce_min", "The least along some axes.")
reduce_max = _function("reduce_max", "The greatest along some axes.")
reduce_mean = _function("reduce_mean", "The mean along some axes.")
unsorted_segment_sum = _function(
    "unsorted_segment_sum",
    "The sum of the rows with each id. The ids are a list, and an empty segment is `init_value`.",
)
unsorted_segment_mean = _function("unsorted_segment_mean", "The mean of the rows with each id.")
unsorted_segment_prod = _function("unsorted_segment_prod", "The product of the rows with each id.")
unsorted_segment_min = _function("unsorted_segment_min", "The least of the rows with each id.")
unsorted_segment_max = _function("unsorted_segment_max", "The greatest of the rows with each id.")
inplace_add = _function("inplace_add", "`a`, with the rows of `b` added to those that the list names.")
inplace_sub = _function("inplace_sub", "`a`, with the rows of `b` taken from those that the list names.")
inplace_update = _function("inplace_update", "`a`, with the rows of `b` in place of those that the list names.")
concat = _function("concat", "Joins tensors along an axis.")
split = _function("split", "Cuts an axis into these lengths, and gives the shapes and the tensors.")
slice = _function("slice", "`x[begin:end:stride]` on every axis.")
transpose = _function("transpose", "The axes in another order.")
transdata = _function(
    "transdata", "Cuts, joins, pads and moves axes, as `{0: 0, 1: (1, 4), 2: 2, 3: 3}` does from NCHW to NC1HWC0."
)
gather = _function("gather", "The slices along an axis that a tensor of indices names.")
gather_nd = _function("gather_nd", "The slices that the rows of a tensor of coordinates name.")
scatter = _function(
    "scatter", '`var`, with slices joined to it by "update", "add", "sub", "mul", "div", "min" or "max".'
)
scatter_nd = _function("scatter_nd", "Like `scatter`, at coordinates.")
sort = _function("sort", 'The "value"s in order, their "indices", or "both".')
topk = _function("topk", 'The first `k` of `sort`. For the largest, give `direction="descend"`.')
matmul = _function(
    "matmul", "The product of matrices in ND or FRACTAL_NZ. As in TE, `alpha_num` and `beta_num` are ignored."
)
gemm = _function("gemm", "Like `matmul`, with its options in a dict, and `tensor_c` added.")
conv = _function("conv", "The convolution of NC1HWC0 images with FRACTAL_Z weights.")
pooling2d = _function("pooling2d", "MAX, AVG, GMP or GAP of NC1HWC0 images.")

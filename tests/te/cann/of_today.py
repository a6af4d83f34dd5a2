"""Operators in today's style."""

import tbe.dsl as tbe
from impl.shared_steps import squared
from impl.util.platform_adapter import OpPatternMode, classify, error_manager_vector, tbe_platform, tik
from tbe import tvm
from tbe.common.register import register_op_compute
from tbe.common.utils import para_check, shape_util


@register_op_compute("distance", op_mode="static", support_fusion=True)
def distance_compute(x, y):
    *_, shape = shape_util.broadcast_shapes(shape_util.shape_to_list(x.shape), shape_util.shape_to_list(y.shape))
    return squared(tbe.vsub(tbe.broadcast(x, shape), tbe.broadcast(y, shape)))


@para_check.check_op_params(
    para_check.REQUIRED_INPUT, para_check.REQUIRED_INPUT, para_check.REQUIRED_OUTPUT, para_check.KERNEL_NAME
)
def distance(x, y, z, kernel_name="distance"):
    para_check.check_shape(x["shape"], param_name="x")
    para_check.check_dtype(x["dtype"], ("float16", "float32"), param_name="x")
    if x["dtype"] != y["dtype"]:
        error_manager_vector.raise_err_inputs_dtype_not_equal("distance", "x", "y", x["dtype"], y["dtype"])
    inputs = [
        tvm.placeholder(shape, dtype=x["dtype"])
        for shape in shape_util.refine_shapes_for_broadcast(x["shape"], y["shape"])
    ]
    result = distance_compute(*inputs)
    with tvm.target.cce():
        schedule = tbe.auto_schedule(result)
    tbe.build(schedule, {"name": kernel_name, "tensor_list": [*inputs, result]})


def exp(x, y, kernel_name="exp"):
    schedules, tensors = [], []
    for (case,) in classify([x], OpPatternMode.ELEWISE):
        with tbe.compute():
            data = tvm.placeholder(shape_util.variable_shape([case])[0], dtype=x["dtype"])
            dtype = data.dtype if tbe_platform.api_check_support("tbe.dsl.vexp", data.dtype) else "float16"
            tensors.append([data, tbe.cast_to(tbe.vexp(raw_tensor=tbe.cast_to(data, dtype)), data.dtype)])
        with tvm.target.cce():
            schedules.append(tbe.auto_schedule(tensors[-1][1]))
    tbe.build(schedules, {"name": kernel_name, "tensor_list": tensors})


def imperative(x, y, kernel_name="imperative"):
    return tik.Tik()

"""Operators in the style of the 2019 guide, which ran under Python 2."""

import te.lang.cce
from te.platform.fusion_manager import fusion_manager
from topi import generic
from topi.cce import util

from te import tvm


def finish(inputs, result, kernel_name, need_build=True):
    with tvm.target.cce():
        schedule = generic.auto_schedule(result)
    config = {"print_ir": False, "need_build": need_build, "name": kernel_name, "tensor_list": [*inputs, result]}
    te.lang.cce.cce_build_code(schedule, config)


@util.check_input_type((list, tuple), str, int, str, (int, float), str, bool)
def reduction(shape, dtype, axis, operation, coeff, kernel_name="Reduction", need_build=True):
    util.check_kernel_name(kernel_name)
    util.check_shape_rule(shape)
    util.check_dtype_rule(dtype, ["float16", "float32"])
    axis = util.axis_check(len(shape), axis)
    flat = [*shape[:axis], reduce(lambda a, b: a * b, shape[axis:])]  # noqa: F821
    data = tvm.placeholder(flat, name="data", dtype=dtype.lower())
    terms = te.lang.cce.vmul(data, data) if operation == "SUMSQ" else data
    total = te.lang.cce.sum(te.lang.cce.vmuls(terms, coeff), axis=axis)
    finish([data], te.lang.cce.cast_to(total, dtype, f1628IntegerFlag=True), kernel_name, need_build)


def sign(shape, dtype, kernel_name="sign"):
    data = tvm.placeholder(util.shape_refine(shape), name="data", dtype=dtype)
    large = te.lang.cce.vmuls(te.lang.cce.cast_to(data, "float16"), tvm.const(32768, dtype="float16"))
    inverse = te.lang.cce.vrec(te.lang.cce.vadds(te.lang.cce.vabs(large), tvm.const(2**-15, dtype="float16")))
    finish([data], te.lang.cce.cast_to(te.lang.cce.round(te.lang.cce.vmul(large, inverse)), dtype), kernel_name)


@fusion_manager.register("softplus")
def softplus_compute(x):
    ones = te.lang.cce.broadcast(tvm.const(1, x.dtype), [length.value for length in x.shape])
    return te.lang.cce.vlog(te.lang.cce.vadd(te.lang.cce.vexp(x), ones), priority_flag=1)


def softplus(x, y, kernel_name="softplus"):
    data = tvm.placeholder((util.check_tensor_shape_size(x.get("shape")),), dtype=x.get("dtype"))
    finish([data], softplus_compute(data), kernel_name)

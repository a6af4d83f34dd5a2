"""One instruction or one pattern each, for `ruda selftest`."""

from __future__ import annotations

from typing import Callable

from kernels.ascend.ruda.te import PRECISE, Value, dsl, operator, reduce_sum


def _product(a: Value, b: Value, trans_b: bool = False) -> Value:
    layout = "ND" if len(a.shape) == 2 else "FRACTAL_NZ"
    return a.through(dsl.matmul, b, trans_b=trans_b, format_a=layout, format_b=layout, dst_dtype="float32")


PROBES: dict[str, Callable[..., Value]] = {
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "constant": lambda x: x * (2.0**23 + 1),
    "vrec": lambda x: x.through(dsl.vrec),
    "vrsqrt": lambda x: x.through(dsl.vrsqrt),
    "vexp": lambda x: x.through(dsl.vexp),
    "vlog": lambda x: x.through(dsl.vlog, **PRECISE),
    "round": lambda x: x.through(dsl.round),
    "select": lambda a, b: a.through(dsl.vcmpsel, 0.0, "ne", a, b),
    "largest": lambda x: x.through(dsl.reduce_max, 1, **PRECISE),
    "doubled_sum": lambda x: x.through(reduce_sum, 1) * 2,
    "product": _product,
    "transposed_product": lambda a, b: _product(a, b, trans_b=True),
}


@operator
def probe(*operands: Value, name: str) -> Value:
    return PROBES[name](*operands)

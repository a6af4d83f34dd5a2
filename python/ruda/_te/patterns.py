"""The DSL's functions that are not elementwise. A kernel holds at most one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ruda._te import vector
from ruda._te.chip import check
from ruda._te.graph import SIZES, Tensor, is_limited, limit, require
from ruda._te.schedule import require_scopes

CUBE_SIDE = 16
BLOCK_BYTES = 32


def axis_of(axis: int, x: Tensor) -> int:
    require(isinstance(axis, int) and -len(x.shape) <= axis < len(x.shape), f"{x} has no axis {axis}")
    return axis % len(x.shape)


def _reduction(name: str, op: str) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: int | Sequence[int], keepdims: bool = False, impl_mode: str = vector.FAST) -> Tensor:
        check(name, x)
        axes = {axis_of(one, x) for one in ([axis] if isinstance(axis, int) else axis)}
        require(op in ("add", "mul") or all(x.shape[one] for one in axes), f"{name} needs elements, and {x} has none")
        # The instruction that finds an extreme across lanes is float16 only.
        if op in ("min", "max") and len(x.shape) - 1 in axes and not vector.is_precise(impl_mode) and is_limited.get():
            x = vector.cast_to(vector.cast_to(x, "float16"), x.dtype)
        shape = [1 if at in axes else length for at, length in enumerate(x.shape) if keepdims or at not in axes]
        return Tensor("reduce", tuple(shape or [1]), x.dtype, (x,), {"fold": op, "axes": axes})

    return function


reduce_sum, reduce_prod = _reduction("reduce_sum", "add"), _reduction("reduce_prod", "mul")
reduce_min, reduce_max = _reduction("reduce_min", "min"), _reduction("reduce_max", "max")


def reduce_mean(x: Tensor, axis: int | Sequence[int], keepdims: bool = False) -> Tensor:
    check("reduce_mean", x)
    total = reduce_sum(x, axis, keepdims)
    if not is_limited.get():
        return Tensor("reduce", total.shape, x.dtype, (x,), {**total.attributes, "fold": "mean"})
    return vector.vmuls(total, total.size / x.size)


def concat(xs: Sequence[Tensor], axis: int) -> Tensor:
    require(isinstance(xs, (list, tuple)) and xs, f"concat takes a list of tensors, not {xs!r}")
    check("concat", *xs)
    axis = axis_of(axis, xs[0])
    others = {(x.shape[:axis], x.shape[axis + 1 :]) for x in xs}
    require(
        len(others) == 1 and all(len(x.shape) > axis for x in xs), f"concat joins along axis {axis} alone, and has {xs}"
    )
    before, after = others.pop()
    return Tensor("concat", (*before, sum(x.shape[axis] for x in xs), *after), xs[0].dtype, tuple(xs), {"axis": axis})


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    check("transpose", x)
    # TE's older scheduler has no template for it.
    if is_limited.get():
        require_scopes("transpose", "static", "compute")
    require(sorted(axes) == list(range(len(x.shape))), f"{list(axes)} is not an order of the axes of {x}")
    return Tensor("transpose", tuple(x.shape[axis] for axis in axes), x.dtype, (x,), {"axes": list(axes)})


def _matrix(x: Tensor, layout: str) -> tuple[int, int]:
    """The rows and columns that `x` stores."""
    width = BLOCK_BYTES // SIZES["int8" if x.dtype == "int8" else "float16"]
    if layout == "ND":
        require(len(x.shape) == 2, f"{x} is not a matrix")
        fits = x.shape[0] % CUBE_SIDE == 0 and x.shape[1] % width == 0
        limit(fits, f"the cube needs a matrix of whole {CUBE_SIDE}x{width} tiles, not {x}")
        return x.shape[0], x.shape[1]
    require(len(x.shape) == 4 and x.shape[2:] == (CUBE_SIDE, width), f"{x} is not in {layout}")
    return x.shape[1] * CUBE_SIDE, x.shape[0] * width


def _product(a: Tensor, b: Tensor, options: Mapping[str, Any]) -> Tensor:
    formats = [options.get("format_a", "ND"), options.get("format_b", "ND")]
    flipped = [bool(options.get("trans_a")), bool(options.get("trans_b"))]
    is_integer = a.dtype == "int8"
    allowed = [["FRACTAL_NZ", "FRACTAL_Z"]] if is_integer else [["ND", "ND"], ["FRACTAL_NZ", "FRACTAL_NZ"]]
    require(set(formats) <= {"ND", "FRACTAL_NZ", "FRACTAL_Z"}, f"{formats} are not formats of matrices")
    limit(formats in allowed, f"the cube takes {a.dtype} in {allowed}, not {formats}")
    limit(not (is_integer and any(flipped)), "the cube cannot transpose int8 tiles")
    # FRACTAL_Z is the FRACTAL_NZ of the transpose.
    flipped = [flip ^ (layout == "FRACTAL_Z") for flip, layout in zip(flipped, formats, strict=True)]
    (m, k), (k_of_b, n) = (
        _matrix(x, layout)[:: -1 if flip else 1] for x, layout, flip in zip((a, b), formats, flipped, strict=True)
    )
    require(k == k_of_b, f"{a} and {b} are {m}x{k} and {k_of_b}x{n}; the inner sizes must match")
    is_fractal = (options.get("format_out") or formats[0]) != "ND"
    require(not is_fractal or m % CUBE_SIDE == n % CUBE_SIDE == 0, f"a {m}x{n} result is not made of whole tiles")
    shape = (n // CUBE_SIDE, m // CUBE_SIDE, CUBE_SIDE, CUBE_SIDE) if is_fractal else (m, n)
    dtype = options.get("dst_dtype", "int32" if is_integer else "float16")
    limit(dtype in (["int32"] if is_integer else ["float16", "float32"]), f"{a.dtype} products cannot give {dtype}")
    bias = [options["tensor_bias"]] if options.get("tensor_bias") else []
    require(all(one.size == n for one in bias), f"the bias must have {n} elements, and is {bias}")
    attributes = {"sizes": (m, n, k), "flipped": flipped}
    summed = "int32" if is_integer else "float64" if a.dtype == "float64" else "float32"
    return vector.cast_to(Tensor("product", shape, summed, (a, b, *bias), attributes), dtype)


def matmul(
    a: Tensor,
    b: Tensor,
    trans_a: bool = False,
    trans_b: bool = False,
    format_a: str = "ND",
    format_b: str = "ND",
    alpha_num: float = 1.0,
    beta_num: float = 1.0,
    dst_dtype: str = "float16",
    tensor_bias: Tensor | None = None,
    quantize_params: None = None,
    format_out: str | None = None,
) -> Tensor:
    """As in TE, `alpha_num` and `beta_num` are ignored."""
    check("matmul", a, b)
    require(quantize_params is None, "matmul takes no quantize_params here")
    options = {"trans_a": trans_a, "trans_b": trans_b, "format_a": format_a, "format_b": format_b}
    return _product(a, b, {**options, "dst_dtype": dst_dtype, "tensor_bias": tensor_bias, "format_out": format_out})


def gemm(a: Tensor, b: Tensor, para_dict: Mapping[str, Any]) -> Tensor:
    check("gemm", a, b)
    product = _product(a, b, para_dict)
    return vector.vadd(product, para_dict["tensor_c"]) if para_dict.get("tensor_c") else product

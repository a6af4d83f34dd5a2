"""The helpers with which CANN's operators check their arguments: `para_check`, and `topi.cce.util` before it."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ruda._op.mistakes import require

Function = Callable[..., Any]
SHAPE_SIZE_LIMIT = DIM_LIMIT = 2**31 - 1
RANK_LIMIT = 8
NONE_TYPE = type(None)
ALL_FORMAT_LIST = ("ND", "NCHW", "NHWC", "NDHWC", "NCDHW", "HWCN", "NC1HWC0", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_NZ")

# What `check_op_params` is given, such as `REQUIRED_INPUT` and `OPTION_ATTR_LIST_INT`, and the types that each takes.
_TYPES: dict[str, tuple[type, ...]] = {
    "INT": (int,),
    "FLOAT": (int, float),
    "STR": (str,),
    "BOOL": (bool,),
    "TYPE": (str, int),
}
_TYPES |= {f"LIST_{name}": (list, tuple) for name in ("INT", "FLOAT", "BOOL", "STR", "LIST_INT")}
KINDS: dict[str, tuple[type, ...]] = {
    f"{need}_{name}": types + (NONE_TYPE,) * (need == "OPTION")
    for need in ("REQUIRED", "OPTION")
    for name, types in [
        ("INPUT", (dict,)),
        ("OUTPUT", (dict,)),
        *((f"ATTR_{name}", types) for name, types in _TYPES.items()),
    ]
}
KINDS |= {"DYNAMIC_INPUT": (list, tuple), "DYNAMIC_OUTPUT": (list, tuple), "KERNEL_NAME": (str,)}


def _checking(check: Callable[[int, str, Any], None]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            for name, given in signature.bind(*arguments, **options).arguments.items():
                check(list(signature.parameters).index(name), name, given)
            return function(*arguments, **options)

        return checked

    return decorate


def check_input_type(
    *types: type | tuple[type, ...], **named: type | tuple[type, ...]
) -> Callable[[Function], Function]:
    def check(position: int, name: str, given: Any) -> None:
        wanted = types[position] if position < len(types) else named.get(name, object)
        require(isinstance(given, wanted), f"{name} cannot be {given!r}")

    return _checking(check)


def check_op_params(*kinds: str | tuple[str, ...], **named: str) -> Callable[[Function], Function]:
    def check(position: int, name: str, given: Any) -> None:
        kind = kinds[position] if position < len(kinds) else named.get(name)
        allowed = (kind,) if isinstance(kind, str) else kind or ()
        require(
            not allowed or any(isinstance(given, KINDS[one]) for one in allowed),
            f"{name} is a {kind}, and cannot be {given!r}",
        )
        if kind == "KERNEL_NAME":
            check_kernel_name(given)
        elif kind == "REQUIRED_INPUT":
            require({"shape", "dtype"} <= set(given), f"{name} needs a shape and a dtype, and is {given!r}")

    return _checking(check)


def check_kernel_name(kernel_name: str | None) -> None:
    is_valid = kernel_name is None or re.fullmatch(r"[A-Za-z_]\w{0,199}", kernel_name, re.ASCII)
    require(is_valid, f"the kernel's name {kernel_name!r} is not a C name of up to 200 characters")


def check_shape(
    shape: Sequence[int],
    min_dim: int = 0,
    max_dim: int = DIM_LIMIT,
    min_rank: int = 0,
    max_rank: int = RANK_LIMIT,
    min_size: int = 0,
    max_size: int = SHAPE_SIZE_LIMIT,
    param_name: str = "",
) -> None:
    what = f"{param_name or 'the shape'}, {shape!r},"
    require(
        isinstance(shape, (list, tuple)) and all(isinstance(one, int) for one in shape),
        f"{what} must be a list of whole numbers",
    )
    require(min_rank <= len(shape) <= max_rank, f"{what} must have {min_rank} to {max_rank} axes")
    require(all(min_dim <= one <= max_dim for one in shape), f"{what} must have lengths from {min_dim} to {max_dim}")
    require(min_size <= math.prod(shape) <= max_size, f"{what} must have {min_size} to {max_size} elements")


def check_shape_rule(
    shape: Sequence[int], min_dim: int | None = None, max_dim: int | None = None, max_shape_num: int | None = None
) -> None:
    """Here the dims are numbers of axes."""
    check_shape(
        shape,
        1,
        min_rank=1 if min_dim is None else min_dim,
        max_rank=max_dim or RANK_LIMIT,
        max_size=max_shape_num or SHAPE_SIZE_LIMIT,
    )


def check_shape_size(shape: Sequence[int], limit: int = SHAPE_SIZE_LIMIT + 1) -> None:
    check_shape(shape, max_rank=len(shape), max_size=limit - 1)


def check_tensor_shape_size(shape: Sequence[int]) -> int:
    check_shape_size(shape)
    return math.prod(shape)


check_reduce_shape_rule = check_shape_size


def check_dtype(dtype: str, check_list: Sequence[str] | None = None, param_name: str = "") -> None:
    is_known = isinstance(dtype, str) and (check_list is None or dtype.lower() in check_list)
    require(is_known, f"the dtype of {param_name or 'an input'} must be one of {check_list}, not {dtype!r}")


check_dtype_rule = check_dtype


def check_format(data_format: str, check_list: Sequence[str] | None = None, param_name: str = "") -> None:
    allowed = check_list or ALL_FORMAT_LIST
    require(
        data_format in allowed,
        f"the format of {param_name or 'an input'} must be one of {allowed}, not {data_format!r}",
    )


def check_elewise_shape_range(inputs: Sequence[Mapping[str, Any]], support_broadcast: bool = False) -> None:
    """Shapes are always known here, so they have no ranges to check."""


def compare_tensor_dict_key(dict1: Mapping[str, Any], dict2: Mapping[str, Any], dict_key: str) -> None:
    first, second = (
        value.lower() if isinstance(value := one[dict_key], str) else list(value) for one in (dict1, dict2)
    )
    require(first == second, f"the inputs must have one {dict_key}, and have {first} and {second}")


def is_scalar(shape: Sequence[int]) -> bool:
    return list(shape) == [1]

"""The dtypes that each DSL function takes on the Ascend 310."""

from ruda._te.graph import Tensor, is_limited, require

NAME = "Ascend310"
CORES = 2

HALF = ("float16",)
FLOATS = (*HALF, "float32")
NUMBERS = (*FLOATS, "int32")
WORDS = ("int16", "uint16", "int32", "uint32")
MOVABLE = ("int8", "uint8", *WORDS, *FLOATS)

DTYPES = {
    function: dtypes
    for functions, dtypes in [
        ("vadd vsub vmul vmin vmax vadds vmuls vmins vmaxs vlrelu clip", NUMBERS),
        ("reduce_sum reduce_prod reduce_max reduce_min tuple_sum inplace_add inplace_sub inplace_update", NUMBERS),
        (" ".join(f"unsorted_segment_{fold}" for fold in ("sum", "mean", "prod", "min", "max")), NUMBERS),
        ("vdiv vabs vrec vsqrt vrsqrt vaxpy vmla vmadd vmaddrelu", FLOATS),
        ("vmod vexp vlog vrelu vaddrelu vsubrelu vcmp vsel vcmpsel reduce_mean matmul conv pooling2d", HALF),
        ("ceil floor trunc round round_half_up", HALF),
        ("vand vor vnot", WORDS),
        ("vlogic", ("bool",)),
        ("cast_to", ("int8", "uint8", *NUMBERS)),
        ("broadcast concat split transpose transdata", MOVABLE),
        ("gemm", ("float16", "int8")),
        ("gather gather_nd scatter scatter_nd slice sort topk", ()),
    ]
    for function in functions.split()
}


OF_FLOATS = (
    "vdiv",
    "vrec",
    "vsqrt",
    "vrsqrt",
    "vexp",
    "vlog",
    "reduce_mean",
    "conv",
    "ceil",
    "floor",
    "trunc",
    "round",
    "round_half_up",
)
OF_ANYTHING = (
    "cast_to",
    "broadcast",
    "concat",
    "split",
    "transpose",
    "transdata",
    "vsel",
    "gather",
    "gather_nd",
    "slice",
)


def dtypes_of(function: str) -> tuple[str, ...]:
    if is_limited.get() or function not in DTYPES:
        return DTYPES.get(function, ())
    floats = ("float16", "bfloat16", "float32", "float64")
    integers = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
    special = {"vlogic": ("bool",), "matmul": (*floats, "int8"), "gemm": (*floats, "int8"), "pooling2d": floats}
    special |= dict.fromkeys(OF_FLOATS, floats) | dict.fromkeys(("vand", "vor", "vnot"), ("bool", *integers))
    return special.get(function, ("bool",) * (function in OF_ANYTHING) + floats + integers)


def supports(function: str, dtype: str) -> bool:
    """CANN's `api_check_support`, where a function has its package's name, and may have its older own."""
    name = function.rpartition(".")[2]
    return dtype in dtypes_of({"sum": "reduce_sum", "round_to": "clip"}.get(name, name))


def check(function: str, *operands: Tensor) -> None:
    """The operands have one dtype, which the function takes."""
    for operand in operands:
        require(isinstance(operand, Tensor), f"{function} takes tensors, not {operand!r}")
        takes, where = ", ".join(dtypes_of(function)) or "no dtype", f" on the {NAME}" * is_limited.get()
        require(supports(function, operand.dtype), f"{function} takes {takes}{where}, not {operand.dtype}")
        require(operand.dtype == operands[0].dtype, f"{function} needs one dtype, and has {operands}")

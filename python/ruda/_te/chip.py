"""The dtypes that each DSL function takes on the Ascend 310."""

from ruda._te.graph import Tensor, require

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
        ("reduce_sum reduce_prod reduce_max reduce_min", NUMBERS),
        ("vdiv vabs vrec vsqrt vrsqrt vaxpy vmla vmadd vmaddrelu", FLOATS),
        ("vmod vexp vlog vrelu vaddrelu vsubrelu vcmp vsel vcmpsel reduce_mean matmul conv pooling2d", HALF),
        ("ceil floor trunc round round_half_up", HALF),
        ("vand vor vnot", WORDS),
        ("vlogic", ("bool",)),
        ("cast_to", ("int8", "uint8", *NUMBERS)),
        ("broadcast concat transpose", MOVABLE),
        ("gemm", ("float16", "int8")),
        ("gather gather_nd scatter scatter_nd slice sort topk", ()),
    ]
    for function in functions.split()
}


def supports(function: str, dtype: str) -> bool:
    return dtype in DTYPES.get(function.rpartition(".")[2], ())


def check(function: str, *operands: Tensor) -> None:
    """The operands have one dtype, which the function takes."""
    for operand in operands:
        require(isinstance(operand, Tensor), f"{function} takes tensors, not {operand!r}")
        takes = ", ".join(DTYPES[function]) or "no dtype"
        require(supports(function, operand.dtype), f"{function} takes {takes} on the {NAME}, not {operand.dtype}")
        require(operand.dtype == operands[0].dtype, f"{function} needs one dtype, and has {operands}")

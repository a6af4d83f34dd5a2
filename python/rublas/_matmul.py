"""Matrix multiplication."""

from ruda import _native
from ruda._types import Activation, Array, DTypeLike, Precision, Transpose


def matmul(
    a: Array,
    b: Array,
    *,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    precision: Precision | None = None,
) -> Array:
    """The matrix product, as `numpy.matmul`: batches broadcast, and a 1-D operand is a vector.

    Args:
        out: Receives the result, and is returned. It may have any strides and overlap the operands.
        out_dtype: The result's dtype; by default that of `out`, else the operands' promoted one. The sums are at
            least as wide, so int8 operands with "int32" do not wrap. Half types are summed in float32.
        precision: "tf32" lets a GPU round float32 operands to TF32.
    """
    return _native.matmul(a, b, out, out_dtype, precision)


def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    trans_a: Transpose = "N",
    trans_b: Transpose = "N",
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    precision: Precision | None = None,
) -> Array:
    """`alpha * op(a) @ op(b) + beta * c`, with the batches and the keywords of `matmul`.

    Args:
        c: The addend, broadcast to the result's shape. It changes only if it is also `out`.
        alpha: With 0, `a` and `b` are not read.
        beta: 1 by default. With 0, `c` is not read.
        trans_a, trans_b: "T" swaps the operand's last two axes, and "C" also conjugates it. Neither copies.
    """
    return _native.gemm(a, b, c, alpha, beta, trans_a, trans_b, out, out_dtype, precision)


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    precision: Precision | None = None,
) -> Array:
    """`activation(x @ weight.T + bias)` in one pass, with the keywords of `matmul`.

    Args:
        x: [..., K].
        weight: [N, K], as in `torch.nn.Linear`.
        bias: [N], or anything that broadcasts to the result.
        activation: Applied before the result is rounded. "gelu" is the exact form, not the tanh one.
    """
    return _native.linear(x, weight, bias, activation, out, out_dtype, precision)


def grouped_matmul(a: Array, weights: Array, offsets: Array, *, out: Array | None = None) -> Array:
    """Rows `offsets[e]` to `offsets[e + 1]` of `a` times `weights[e]`, for each group `e`.

    Args:
        a: [M, K].
        weights: [E, K, N], with any strides.
        offsets: [E + 1] integers that rise from 0 to M. A group may be empty. On CUDA nothing waits for them, so a
            bad one is raised by the next synchronisation.
    """
    return _native.grouped_matmul(a, weights, offsets, out)

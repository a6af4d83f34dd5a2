"""Matrix products, triangular solves and Fourier transforms."""

from collections.abc import Callable, Sequence

import torch

import rublas
import rufft
from ruda_torch._kernels.table import KERNELS, Tensor, kernel, require


def _matrices(ranks: Sequence[int], *tensors: Tensor) -> Sequence[Tensor]:
    """torch leaves a lazy conjugate for a product to apply."""
    dtype = tensors[0].dtype
    for at, x in enumerate(tensors):
        require(x.dtype is dtype and (at >= len(ranks) or x.dim() == ranks[at]))
    return [x.resolve_conj() for x in tensors] if dtype.is_complex else tensors


def _product(*ranks: int) -> Callable[..., Tensor]:
    def product(a: Tensor, b: Tensor) -> Tensor:
        require(ranks[0] < 3 or a.shape[0] == b.shape[0])
        return rublas.matmul(*_matrices(ranks, a, b), out_dtype=a.dtype)

    return product


def _added(rank: int) -> Callable[..., Tensor]:
    def product(c: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        require(rank < 3 or a.shape[0] == b.shape[0])
        return rublas.gemm(*_matrices((rank, rank), a, b, c), alpha=alpha, beta=beta, out_dtype=a.dtype)

    return product


@kernel("addmv")
def addmv(y: Tensor, a: Tensor, x: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    require(a.is_floating_point() or a.is_complex())
    return rublas.gemv(*_matrices((2, 1), a, x, y), alpha=alpha, beta=beta)


@kernel("addr")
def addr(c: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """With no `alpha` a product would not read the vectors, whose NaNs torch passes on."""
    require(x.dim() == y.dim() == 1 and x.is_floating_point() and alpha)
    return _added(2)(c, x[:, None], y[None], beta, alpha)


@kernel("addbmm")
def addbmm(c: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    require(a.dim() == b.dim() == 3 and a.shape[::2] == b.shape[:2])
    return _added(2)(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha)


@kernel("addbmm_")
def addbmm_in_place(c: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """Unlike other in-place operators, it grows its target."""
    result = addbmm(c, a, b, beta, alpha)
    return c.resize_(result.shape).copy_(result)


@kernel("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    require(min(a.dim(), b.dim()) > 1)
    a, b = (x.resolve_neg() for x in _matrices((), a, b))
    return rublas.trsm(a, b, lower=not upper, side="left" if left else "right", unit_diagonal=unitriangular)


def _norm(normalization: int, is_forward: bool) -> str:
    """torch says whether to divide by 1, by the root of the length or by the length."""
    return (["backward", "ortho", "forward"] if is_forward else ["forward", "ortho", "backward"])[normalization]


def _fourier(
    function: Callable[..., Tensor],
    is_forward: bool,
    x: Tensor,
    dims: Sequence[int],
    normalization: int,
    last: int | None = None,
) -> Tensor:
    lengths = last and [*(x.shape[dim] for dim in dims[:-1]), last]
    return function(x, lengths, dims, _norm(normalization, is_forward)) if dims else x.clone()


def _distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
    return torch.linalg.vector_norm(gaps, p, gaps.dim() - 1) if gaps.shape[-1] else gaps.sum(-1)


KERNELS |= {
    "mm": _product(2, 2),
    "bmm": _product(3, 3),
    "mv": _product(2, 1),
    "dot": _product(1, 1),
    "vdot": lambda a, b: rublas.vdot(*_matrices((1, 1), a, b)),
    "addmm": _added(2),
    "baddbmm": _added(3),
    "_cdist_forward": _distances,
    "_fft_c2c": lambda x, dims, normalization, forward: _fourier(
        rufft.fftn if forward else rufft.ifftn, forward, x, dims, normalization
    ),
    "_fft_r2c": lambda x, dims, normalization, onesided: _fourier(
        rufft.rfftn if onesided else rufft.fftn, True, x, dims, normalization
    ),
    "_fft_c2r": lambda x, dims, normalization, last: _fourier(rufft.irfftn, False, x, dims, normalization, last),
}

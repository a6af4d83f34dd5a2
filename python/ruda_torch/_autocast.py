"""Autocast, with CUDA's choice of operators."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ruda_torch._routing import EVERY_OPERATOR, OPERATORS, operator

LOWER = """addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv1d.padding conv2d.padding
conv3d.padding conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell
linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
scaled_dot_product_attention"""
SINGLE = """acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
cross_entropy_loss cumprod cumsum dist erfinv exp expm1 group_norm hinge_embedding_loss huber_loss kl_div l1_loss
layer_norm linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp margin_ranking_loss mse_loss
multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar
pow.Tensor_Tensor prod prod.dim_int reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softmax.int softplus
sum sum.dim_IntList tan triplet_margin_loss"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
WITHOUT_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)


def _is_eligible(x: Any) -> bool:
    return (
        isinstance(x, torch.Tensor)
        and x.device.type == "ruda"
        and x.is_floating_point()
        and x.dtype is not torch.float64
    )


def _widest(arguments: Any) -> Any:
    return functools.reduce(
        torch.promote_types,
        (x.dtype for x in tree_leaves(arguments) if _is_eligible(x)),
        torch.get_autocast_dtype("ruda"),
    )


def _casting(op: Any, choose: Callable[[Any], Any], *arguments: Any, **options: Any) -> Any:
    dtype = choose(arguments)
    with torch._C._ExcludeDispatchKeyGuard(WITHOUT_AUTOCAST):
        return op(*tree_map(lambda x: x.to(dtype) if _is_eligible(x) else x, arguments), **options)


def register() -> None:
    EVERY_OPERATOR.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names, choose in (
        (LOWER, lambda _: torch.get_autocast_dtype("ruda")),
        (SINGLE, lambda _: torch.float32),
        (WIDEST, _widest),
    ):
        for op in filter(None, map(operator, names.split())):
            OPERATORS.impl(op, functools.partial(_casting, op, choose), "AutocastPrivateUse1")

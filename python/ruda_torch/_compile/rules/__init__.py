"""torch's operators in terms of a graph's. A rule takes a builder, and then the operator's own arguments."""

from typing import Any

from ruda_torch._compile.rules import elementwise, indexing, layers, reductions, views

VIEWS = views.RULES
RULES = elementwise.RULES | indexing.RULES | layers.RULES | reductions.RULES | VIEWS
# torch has decompositions of these beyond its core ones.
DECOMPOSED = ["_native_batch_norm_legit_functional", "_native_batch_norm_legit", "native_batch_norm_backward"]
DECOMPOSED += ["native_group_norm", "cudnn_batch_norm", "leaky_relu", "elu", "linalg_vector_norm"]
# These are quicker in torch whole than in pieces.
WHOLE = {"grid_sampler_2d", "upsample_bicubic2d", "_trilinear"}


def name_of(op: Any) -> str:
    """Such as "add.Tensor", where that has a rule, and otherwise "add"."""
    if getattr(op, "namespace", None) not in ("aten", "prims") or not hasattr(op, "_schema") or op._schema.is_mutable:
        return ""
    name = str(op).removeprefix("aten.")
    return name if name in RULES else name.rpartition(".")[0]

"""The kernel layer: plans that launch into your buffers and allocate nothing.

Making a plan runs it once, which compiles its kernels and measures its workspace.
"""

from typing import TypeAlias

from ruda._naming import named as _named
from ruda._native import rudnn as _native
from ruda._plan import Plan as _Plan
from ruda._types import Activation, Array, StreamLike
from rudnn._attention import Alignment, Window
from rudnn._convolution import Padding
from rudnn._ranked import Sizes

__all__ = ["Attention", "Config", "Convolution"]

Config: TypeAlias = _native.Config


class Attention(_Plan[Config]):
    """A plan for `rudnn.attention` on operands with the shapes, strides, dtypes and device of these."""

    @_named("Attention")
    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        attn_mask: Array | None = None,
        *,
        config: Config | None = None,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
        causal_alignment: Alignment = "top_left",
        window: Window = None,
    ) -> None:
        options = (is_causal, scale, enable_gqa, causal_alignment, window)
        self._plan = _native.Plan.attention((q, k, v), attn_mask, options, config)

    def launch(
        self,
        q: Array,
        k: Array,
        v: Array,
        attn_mask: Array | None = None,
        *,
        out: Array,
        workspace: Array | None = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Queues the work into `out`, which should be contiguous, and returns `out`."""
        return self._plan.launch((q, k, v), attn_mask, out, workspace, stream)


class Convolution(_Plan[Config]):
    """A plan for a convolution, or its transpose, on operands like these. The weight's rank says which."""

    @_named("Convolution")
    def __init__(
        self,
        input: Array,
        weight: Array,
        bias: Array | None = None,
        *,
        config: Config | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        activation: Activation | None = None,
        transposed: bool = False,
        output_padding: Sizes = 0,
    ) -> None:
        options = (stride, padding, output_padding, dilation, groups, activation)
        self._plan = _native.Plan.convolution((input, weight), bias, transposed, options, config)

    def launch(
        self,
        input: Array,
        weight: Array,
        bias: Array | None = None,
        *,
        out: Array,
        workspace: Array | None = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Queues the work into `out`, which should have the input's layout, and returns `out`."""
        return self._plan.launch((input, weight), bias, out, workspace, stream)

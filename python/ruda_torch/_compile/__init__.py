"""The backend of `torch.compile`."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

_left: Counter[str] = Counter()


def left_to_torch() -> dict[str, int]:
    """The operators that `torch.compile(backend="ruda")` has left to torch, and in how many nodes."""
    return dict(_left)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """torch's, for all that has no rule of its own."""
    from torch._decomp import core_aten_decompositions, get_decompositions

    from ruda_torch._compile.rules import DECOMPOSED, RULES, WHOLE, name_of

    table = {**core_aten_decompositions(), **get_decompositions([getattr(torch.ops.aten, own) for own in DECOMPOSED])}
    return {op: function for op, function in table.items() if name_of(op) not in RULES.keys() | WHOLE}


def compile_graph(
    module: Any, _: Sequence[Any], *, freezes: bool = False, skipped: Sequence[str] = ()
) -> Callable[[list[Any]], Any]:
    """For a functional graph of ATen's operators."""
    from ruda_torch._compile.stages import split

    frozen: set[int] = set()
    if freezes:
        facts = torch._guards.TracingContext.get().fw_metadata
        frozen = {at for at in facts.static_input_indices if not facts.input_info[at].mutates_data}
    program, left = split(module, frozen, skipped)
    if new := sorted(left.keys() - _left.keys()):
        warnings.warn(f"the ruda backend leaves these to torch: {', '.join(new)}", stacklevel=2)
    _left.update(left)
    return program


def backend(module: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None) -> Any:
    """With the option "freeze", parameters and buffers are folded and packed wherever no gradient is needed."""
    from torch._dynamo.backends.common import aot_autograd

    options = options or {}
    if unknown := sorted(options.keys() - {"freeze", "_skip"}):
        raise ValueError(f'the ruda backend has the option "freeze", and not {unknown}')
    plain = functools.partial(compile_graph, skipped=options.get("_skip", ()))
    return aot_autograd(
        fw_compiler=plain,
        bw_compiler=plain,
        inference_compiler=functools.partial(plain, freezes=bool(options.get("freeze"))),
        decompositions=decompositions(),
    )(module, examples)

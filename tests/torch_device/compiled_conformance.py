"""Runs torch's OpInfo samples through `torch.compile`'s backend, and prints a line of JSON for each operator."""

import argparse
import json

import torch
from conformance import ELSEWHERE, compare, gradient, is_as_in_double, is_random, value
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

import ruda_torch
from ruda_torch._compile import compile_graph, decompositions


def compiled(op, compiler):
    def call(*arguments, **options):
        leaves, tree = tree_flatten((arguments, options))
        places = [at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

        def of_tensors(*tensors):
            given = dict(zip(places, tensors, strict=True))
            arguments, options = tree_unflatten([given.get(at, x) for at, x in enumerate(leaves)], tree)
            return op(*arguments, **options)

        return aot_function(of_tensors, compiler, decompositions=decompositions())(*(leaves[at] for at in places))

    return call


def is_right(name, op, form, sample, compiler):
    """Raises what the backend raises."""
    given = tree_map_only(
        torch.Tensor,
        lambda x: x.detach().clone().requires_grad_(x.requires_grad),
        (sample.input, sample.args, sample.kwargs),
    )
    ours = form(compiled(op, compiler), *given)
    try:
        compare(name, sample, ours, form(op, sample.input, sample.args, sample.kwargs))
    except AssertionError:
        return is_as_in_double(name, op, form, sample, ours)
    return True


def verdict(name, op, dtype, form, most):
    samples, steps = list(op.sample_inputs("cpu", dtype, requires_grad=form is gradient)), 0
    before = ruda_torch.left_to_torch()
    for sample in samples[:: len(samples) // most + 1]:
        if is_random(name, sample) or name.startswith(ELSEWHERE):
            continue
        with ruda_torch.profile() as ran:
            try:
                fault = "" if is_right(name, op, form, sample, compile_graph) else "a wrong value"
            except Exception as error:
                fault = repr(error)
        steps += len(ran)
        try:
            # torch's own tracing may be at fault.
            if fault and is_right(name, op, form, sample, lambda module, _: module):
                return "wrong", f"{fault[:300]} for {sample.summary()[:300]}"
        except Exception:
            continue
    return "torch" if not steps else "whole" if before == ruda_torch.left_to_torch() else "part", ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradient", action="store_true")
    parser.add_argument("--samples", type=int, default=12, help="the most for each operator")
    parser.add_argument("--share", type=int, nargs=2, default=[0, 1], metavar=("FIRST", "STEP"))
    options = parser.parse_args()
    dtype, form = getattr(torch, options.dtype), gradient if options.gradient else value
    for op in op_db[options.share[0] :: options.share[1]]:
        name = ".".join(filter(None, [op.name, op.variant_test_name]))
        if (
            op.supports_dtype(dtype, "cpu")
            and name in (options.names or [name])
            and (op.supports_autograd or form is value)
        ):
            print(json.dumps([name, *verdict(name, op, dtype, form, options.samples)]), flush=True)

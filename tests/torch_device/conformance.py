"""Runs torch's own OpInfo samples on the device, and prints a line of JSON for each operator."""

import argparse
import json
import re
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import ruda_torch

warnings.simplefilter("ignore")
# Their results are random, or are memory that nothing has written, so only the shapes and dtypes can be compared.
UNSPECIFIED = ("empty", "new_empty", "rand", "normal", "uniform", "bernoulli", "multinomial", "exponential", "cauchy")
UNSPECIFIED += (
    "geometric",
    "log_normal",
    "nn.functional.rrelu",
    "nn.functional.fractional_max",
    "svd_lowrank",
    "pca_lowrank",
)
# They need CUDA, sparse tensors, complex32, or a sample that keeps its memory as it moves.
ELSEWHERE = ("jiterator", "sparse", "to_sparse", "chalf", "as_strided.partial_views")

# Here an `out` may overlap an input, and a pool may have no channels. Both have one right answer.
TAKEN = "unsupported operation|single memory location|non-batch dimensions"
HALVES = (torch.float16, torch.bfloat16)


def moved(x):
    if isinstance(x, torch.Tensor):
        whole = x.detach().new_empty(0).set_(x.untyped_storage()).to("ruda")
        there = x.to("ruda") if x.is_conj() else whole.as_strided(x.shape, x.stride(), x.storage_offset())
        return there.detach().requires_grad_(x.requires_grad)
    return "ruda" if isinstance(x, (str, torch.device)) and str(x) == "cpu" else x


def is_random(name, sample):
    return name.startswith(UNSPECIFIED) or "dropout" in name or sample.kwargs.get("dropout_p") or "multi_head" in name


def compare(name, sample, ours, theirs):
    ours, theirs = (
        tree_leaves(tree_map_only(torch.Tensor, torch.Tensor.cpu, tuple(x) if isinstance(x, tuple) else x))
        for x in (ours, theirs)
    )
    if is_random(name, sample):
        ours, theirs = (tree_map_only(torch.Tensor, torch.zeros_like, x) for x in (ours, theirs))
    ours, theirs = ([x for x in side if not isinstance(x, (str, torch.dtype))] for side in (ours, theirs))
    if name in ("topk", "sort", "kthvalue", "median", "nanmedian") and len(ours) == 2:
        # Which of equal elements is named is left open, but it must be one of them.
        dims = [sample.kwargs.get("dim"), *sample.args[name in ("topk", "kthvalue") :], -1]
        dim, x = next(one for one in dims if one is not None), sample.input
        picked = x.gather(dim, ours[1] if ours[1].dim() == x.dim() else ours[1].unsqueeze(dim)) if x.dim() else x
        ours[1], theirs[1] = picked.reshape(ours[0].shape), ours[0]
        if name == "topk" and len(sample.args) > 3 and not sample.args[3] and x.dim():
            ours[0], theirs[0] = (side[0].sort(dim).values for side in (ours, theirs))
    if name == "argsort" and sample.input.dim() and not sample.kwargs.get("stable"):
        dim = sample.args[0] if sample.args else sample.kwargs.get("dim", -1)
        ours, theirs = ([sample.input.gather(dim, side[0]), side[0].sort(dim).values] for side in (ours, theirs))
    for a, b in zip(ours, theirs, strict=True):
        # A sum's error follows its terms' size, and not its own.
        finite = torch.as_tensor(b).flatten().to(torch.complex128).abs().nan_to_num(0, 0, 0)
        scale = (
            float(finite.max()) if len(finite) and torch.as_tensor(b).dtype in (torch.float32, torch.complex64) else 0
        )
        rtol, atol = (2e-2, 2e-2) if torch.as_tensor(b).dtype in HALVES else (1e-4, 1e-5)
        torch.testing.assert_close(a, b, rtol=rtol, atol=atol * max(min(scale, 1e3), 1), equal_nan=True)


def value(op, x, arguments, options):
    return op(x, *arguments, **options)


def in_place(op, x, arguments, options):
    op.inplace_variant(x := tree_map_only(torch.Tensor, torch.clone, x), *arguments, **options)
    return x


def into_out(op, x, arguments, options):
    out = tree_map_only(torch.Tensor, lambda one: one.new_empty(0), op(x, *arguments, **options))
    op(x, *arguments, **options, out=tuple(out) if isinstance(out, tuple) else out)
    return out


def gradient(op, x, arguments, options):
    def tracked(items):
        return [one for one in tree_leaves(items) if isinstance(one, torch.Tensor) and one.requires_grad]

    def weights(y):
        return torch.arange(1, y.numel() + 1).sin().to(y).view(y.shape)

    results = tracked(tuple(y) if isinstance(y := op(x, *arguments, **options), tuple) else y)
    inputs = tracked((x, arguments, options))
    return torch.autograd.grad(results, inputs, list(map(weights, results)), materialize_grads=True)


FORMS = {"value": value, "in-place": in_place, "out": into_out, "gradient": gradient}


def is_refused(op, given, move=lambda x: x):
    try:
        tree_map_only(torch.Tensor, torch.Tensor.cpu, value(op, *tree_map(move, given)))
    except Exception:
        return True
    return False


def refusal(op):
    for number, bad in enumerate(op.error_inputs("cpu") if op.error_inputs_func else ()):
        sample = bad.sample_input
        given = sample.input, sample.args, sample.kwargs
        if not re.search(TAKEN, bad.error_regex) and is_refused(op, given) and not is_refused(op, given, moved):
            yield f"{number} {bad.error_regex}"[:90]


def is_as_in_double(name, op, form, sample, ours):
    """torch's CPU kernels round to a half type between their steps, and, unlike CUDA's, keep statistics in it."""

    def widened(x):
        if isinstance(x, torch.Tensor):
            return x.to(widened(x.dtype))
        return torch.float64 if isinstance(x, torch.dtype) and x in HALVES else x

    exact = form(op, *tree_map(widened, (sample.input, sample.args, sample.kwargs)))
    ours, exact = tree_leaves(ours), tree_leaves(exact)
    try:
        compare(name, sample, ours, [b.to(a.dtype) for a, b in zip(ours, exact, strict=True)])
    except AssertionError:
        return False
    return ours[0].dtype in HALVES


def verdict(name, op, dtype, form):
    if name.startswith(ELSEWHERE):
        return "elsewhere", ""
    before = ruda_torch.fallbacks()
    samples = []
    for sample in list(op.sample_inputs("cpu", dtype, requires_grad=form is gradient)):
        given = tree_map(moved, (sample.input, sample.args, sample.kwargs))
        if name == "tensor_split":
            given = given[0], sample.args, sample.kwargs
        try:
            theirs = form(op, sample.input, sample.args, sample.kwargs)
        except Exception:
            # Not every sample suits every form.
            if form is value:
                raise
            continue
        samples.append(sample)
        if any(getattr(x, "dtype", None) is torch.complex32 for x in tree_leaves(theirs)):
            return "elsewhere", ""
        try:
            ours = form(op, *given)
        except Exception as error:
            return "error", f"{type(error).__name__}: {error}"[:300]
        try:
            compare(name, sample, ours, theirs)
        except AssertionError as error:
            if dtype in HALVES and is_as_in_double(name, op, form, sample, ours):
                continue
            return "wrong", f"{sample.summary()}: {error}"[:600]
    if not samples:
        return "no samples", ""
    trips = [one for one, count in ruda_torch.fallbacks().items() if count != before.get(one)]
    is_compared = any(not is_random(name, sample) for sample in samples)
    return ("fallback", " ".join(trips)) if trips else ("native" if is_compared else "native, by shape", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", type=lambda name: getattr(torch, name))
    parser.add_argument("--form", default="value", choices=[*FORMS, "error"])
    parser.add_argument("--share", nargs=2, type=int, default=[0, 1], metavar=("FIRST", "STEP"))
    options = parser.parse_args()
    ruda_torch.enable(options.device)
    torch.set_num_threads(1)
    supported = (op for op in op_db if options.dtype in op.supported_dtypes("cpu"))
    ops = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in supported}
    for name in options.names or list(ops)[options.share[0] :: options.share[1]]:
        if options.form == "error":
            taken, passed = list(refusal(ops[name])), "refused" if ops[name].error_inputs_func else "no samples"
            print(json.dumps([name, "wrong" if taken else passed, "; ".join(taken)]), flush=True)
        elif options.form != "gradient" or ops[name].supports_autograd:
            print(json.dumps([name, *verdict(name, ops[name], options.dtype, FORMS[options.form])]), flush=True)

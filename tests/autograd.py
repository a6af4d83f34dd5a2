"""Holds a layer and its backward pass to torch's, in float64."""

import ml_dtypes
import numpy as np
import pytest

import ruda
import rudnn
from helpers import place, random

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def typical(values, axis):
    counts = np.count_nonzero(values, axis, keepdims=bool(axis))
    return np.sqrt(np.sum(values**2, axis, keepdims=bool(axis)) / np.maximum(counts, 1))


def assert_close(result, exact, roundings=1, scale=None):
    """A result may be off by so many of its dtype's roundings and by a long sum's, at its size plus its neighbours'."""
    result, exact = ruda.asarray(result).numpy(), np.asarray(exact, np.float64)
    assert result.shape == exact.shape
    finite, eps = np.isfinite(exact), float(ml_dtypes.finfo(result.dtype).eps)
    values = result.astype(np.float64)
    np.testing.assert_array_equal(values[~finite], exact[~finite])
    values, exact = (np.atleast_1d(np.where(finite, one, 0)) for one in (values, exact))
    scale = scale or np.maximum(typical(exact, -1), typical(exact, None) or 1)
    allowed = (roundings * eps + 64 * min(eps, 2.0**-23)) * (abs(exact) + scale)
    wrong = ~(abs(values - exact) <= allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are off, by up to {np.max(abs(values - exact) / allowed):.3g}x"
    )


def is_real(operand):
    return isinstance(operand, np.ndarray) and operand.dtype.kind in "fV"


def for_torch(operand):
    if not isinstance(operand, np.ndarray):
        return operand
    return torch.tensor(operand.astype(np.float64), requires_grad=True) if is_real(operand) else torch.tensor(operand)


def placed(operand, device, layout):
    if not isinstance(operand, np.ndarray):
        return operand
    if layout == "channels_last" and operand.ndim > 2:
        return place(np.moveaxis(operand, 1, -1), device).transpose(0, -1, *range(1, operand.ndim - 1))
    return place(operand, device, "dense" if layout == "channels_last" else layout)


def assert_layer(device, name, *arguments, reference=None, layout="dense", roundings=1, constants=(), **options):
    """Returns our result. The real arrays among the arguments have gradients, but for those at `constants`."""
    ours, theirs = [placed(one, device, layout) for one in arguments], [for_torch(one) for one in arguments]
    for index in constants:
        theirs[index] = None if theirs[index] is None else theirs[index].detach()
    exact = (reference or getattr(functional, name))(*theirs, **options)
    result = getattr(rudnn, name)(*ours, **options)
    assert result.dtype == next(one.dtype.name for one in arguments if is_real(one))
    assert_close(result, exact.detach(), roundings)

    gradient = random(result.shape, result.dtype.name, 99)
    gradients = getattr(rudnn, f"{name}_backward")(placed(gradient, device, layout), *ours, **options)
    gradients = [one for one in (gradients if isinstance(gradients, tuple) else [gradients]) if one is not None]
    leaves = [one for one in theirs if getattr(one, "requires_grad", False)]
    expected = torch.autograd.grad(exact, leaves, for_torch(gradient).detach(), materialize_grads=True)
    for own, wanted in zip(gradients, expected, strict=True):
        assert_close(own, wanted, 2 * roundings)
    return result

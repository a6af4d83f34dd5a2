"""Arguments that torch's own samples leave out, where the libraries' rules differ from torch's."""

import operator

import pytest
import torch
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("enabled")


def values(device, dtype=torch.float32):
    return torch.tensor([0, 1, 2, 7, 100, -3, -128, 5]).to(dtype).to(device)


def assert_as_on_the_cpu(call, dtype=torch.float32):
    ours, theirs = (call(values(device, dtype)) for device in ("ruda", "cpu"))
    torch.testing.assert_close(ours, theirs, check_device=False, equal_nan=True)


@pytest.mark.parametrize("name", ["add", "copysign", "div", "floor_divide", "fmod", "lt", "mul", "pow", "remainder"])
def test_a_number_with_out(strict, name):
    function = getattr(torch, name)
    assert_as_on_the_cpu(lambda x: function(x, -2, out=function(x, 1)))


@pytest.mark.parametrize("number", [-1, 3, 300, 2**40 + 5])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_integers_wrap_round(strict, dtype, number):
    for function in (operator.add, operator.mul, operator.and_, operator.eq, operator.lt, torch.fmod):
        assert_as_on_the_cpu(lambda x, function=function: function(x, number), dtype)


CALLS = {
    "negative powers": (torch.int64, lambda x: (x[:, None] - 4) ** (x - 4)),
    "negative powers in place": (torch.int8, lambda x: (x % 3 - 1).pow_(x - 5)),
    "negative powers of a number": (torch.int32, lambda x: torch.stack([base ** (x - 4) for base in (-1, 0, 1, 2)])),
    "a large factor": (torch.float16, lambda x: x / 1024 * x.new_tensor(65536, dtype=torch.float32)),
    "a large divisor": (torch.float16, lambda x: x.mul_(256).div_(torch.tensor(65536.0))),
    "a large choice": (torch.float16, lambda x: torch.where(x > 0, x, -1e9)),
    "a wider sum": (torch.float16, lambda x: torch.sum(x[None].abs() * 400, 1, out=x.float()[:1])),
    "a copy of a number": (torch.float64, lambda x: x.copy_(0.1)),
    "a copy of float8": (torch.float32, lambda x: x.copy_(torch.arange(8.0).to(torch.float8_e4m3fnuz))),
    "a fill of another dtype": (torch.float64, lambda x: x.index_fill(0, x[1:3].long(), x[3].float())),
    "a fractional factor": (torch.int64, lambda x: x.addcmul(x, x, value=2.5)),
    "a far extrapolation": (torch.float32, lambda x: x.lerp(x.clamp(max=7), 1e30)),
    "an infinite extrapolation": (torch.float32, lambda x: x.lerp(x.clamp(max=7), torch.inf)),
    "a bound that wraps": (torch.uint8, lambda x: x.clamp_min(-1)),
    "scaled truths": (torch.bool, lambda x: x.add(x, alpha=2)),
    "a growing addend": (torch.float32, lambda x: x[1:2].clone().addbmm_(x.view(2, 2, 2), x.view(2, 2, 2))),
    "modes": (torch.float32, lambda x: tuple(torch.mode(x.clamp(0, 2), out=(x.new_empty(0), x.new_empty(0).long())))),
    "an overlapping out": (
        torch.float32,
        lambda x: x.flip(0) if x.is_cpu else torch.take(x, 7 - x.sort()[0].argsort(), out=x),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_results(name):
    dtype, call = CALLS[name]
    assert_as_on_the_cpu(call, dtype)


NEGATIVE_INDICES = {
    "embedding": lambda x, at: functional.embedding(at, x[:, None]),
    "gather": lambda x, at: x.gather(0, at),
    "index_add": lambda x, at: x.index_add(0, at, x[:1]),
    "index_copy": lambda x, at: x.index_copy(0, at, x[:1]),
    "index_select": lambda x, at: x.index_select(0, at),
    "nll_loss": lambda x, at: functional.nll_loss(x[None], at),
    "scatter": lambda x, at: x.scatter(0, at, 1),
    "scatter_add": lambda x, at: x.scatter_add(0, at, x),
}


@pytest.mark.parametrize("device", ["cpu", "ruda"])
@pytest.mark.parametrize("name", NEGATIVE_INDICES)
def test_an_index_does_not_count_from_the_end(name, device):
    with pytest.raises((RuntimeError, IndexError), match=r"out of|not from"):
        NEGATIVE_INDICES[name](values(device), torch.tensor([-1], device=device)).cpu()


REFUSED = {
    "a fill that overflows": lambda x: x.half().masked_fill(x > 0, -1e9),
    "a bound that overflows": lambda x: x.half().clamp(max=1e9),
    "a row as a fill": lambda x: x.masked_fill(x > 0, x),
    "numbers as a condition": lambda x: torch.where(x, x, x),
    "truths as indices": lambda x: x.index_select(0, x > 0),
    "a negative power": lambda x: x.byte() ** -1,
    "a fraction of integers": lambda x: x.long().add(1, alpha=0.5),
    "narrow indices": lambda x: torch.argmax(x, 0, out=x.char()[0]),
    "rows of another shape": lambda x: x.view(4, 2).index_add(0, x[:2].long(), x[:2]),
}


@pytest.mark.parametrize("device", ["cpu", "ruda"])
@pytest.mark.parametrize("name", REFUSED)
def test_what_torch_refuses(name, device):
    with pytest.raises(RuntimeError):
        REFUSED[name](values(device))

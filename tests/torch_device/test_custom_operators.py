"""`ruda_torch.ops` and `quantize_int4`, on torch's own tensors."""

import copy
import io

import pytest

import rublas

torch = pytest.importorskip("torch")
ruda_torch = pytest.importorskip("ruda_torch")
ops, functional = ruda_torch.ops, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore:Attempting to run cuBLAS")


def assert_same_function(ours, theirs, device, *shapes):
    """In value and in gradient, eagerly and traced."""
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    weights = torch.randn_like(expected := theirs(*inputs))
    wanted = [expected, *torch.autograd.grad(expected, inputs, weights)]
    for function in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        result = function(*inputs)
        for a, b in zip([result, *torch.autograd.grad(result, inputs, weights)], wanted, strict=True):
            torch.testing.assert_close(a, b, rtol=0, atol=1e-5 * b.abs().max().item())


@pytest.mark.parametrize("mask", [[], [(5, 5)]])
def test_attention(torch_device, mask):
    options = {"is_causal": not mask, "enable_gqa": True}
    assert_same_function(
        lambda *x: ops.attention(*x, **options),
        lambda *x: functional.scaled_dot_product_attention(*x, **options),
        torch_device,
        *[(2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8), *mask],
    )


def test_experts(torch_device):
    def reference(x, logits, gate, up, down):
        best, ids = logits.topk(2)
        gated, plain = (torch.einsum("td,tkhd->tkh", x, matrices[ids]) for matrices in (gate, up))
        return torch.einsum("tk,tkh,tkdh->td", best.softmax(-1), functional.silu(gated) * plain, down[ids])

    def ours(x, logits, *matrices):
        return ops.moe(x, *ops.moe_route(logits, 2), *matrices)

    assert_same_function(ours, reference, torch_device, (7, 8), (7, 3), (3, 6, 8), (3, 6, 8), (3, 8, 6))


def test_grouped_products(torch_device):
    offsets = torch.tensor([0, 2, 2, 7], device=torch_device)
    assert_same_function(
        lambda a, weights: ops.grouped_matmul(a, weights, offsets),
        lambda a, weights: torch.cat([a[:2] @ weights[0], a[2:] @ weights[2]]),
        torch_device,
        *[(7, 4), (3, 4, 5)],
    )


def test_operators_of_ones_own(torch):
    pytest.importorskip("tvm")
    from ruda import te

    slope = ops.from_te(te.operator(lambda gradient, x: gradient * x * 6))
    ours = ops.from_te(te.operator(lambda x, *, factor: x * x * factor), slope, factor=3)
    assert_same_function(ours, lambda x: 3 * x * x, "cpu", (4, 5))


def network(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(256, 128), torch.nn.Tanh(), torch.nn.Linear(128, 8))


def test_int4_layers(torch_device):
    model, reference = ruda_torch.quantize_int4(network(0), skip=["2"]).to(torch_device), network(0)
    assert list(map(type, model))[::2] == [ruda_torch.Int4Linear, torch.nn.Linear]
    reference[0].weight.data = torch.from_dlpack(rublas.quantize_int4(reference[0].weight.detach()).dequantize())
    x = torch.randn(3, 256, requires_grad=True)
    found = [(y := one(x.to(one[2].bias.device)).cpu(), *torch.autograd.grad(y.sum(), x)) for one in (model, reference)]
    # The product rounds `x` to eight bits on the CPU, and to a half type on CUDA.
    torch.testing.assert_close(*found, rtol=0, atol=1e-2)

    torch.save(model.state_dict(), file := io.BytesIO())
    loaded = ruda_torch.quantize_int4(network(1), skip=["2"]).to(torch_device)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for twin in (loaded, copy.deepcopy(model)):
        assert torch.equal(twin(x.to(torch_device)).cpu(), found[0][0])


def test_an_int4_state_of_format_1():
    codes = torch.tensor([[0, 15, 3, 8], [7, 1, 9, 2]], dtype=torch.uint8)
    zeros, scales = torch.tensor([[8, 3], [0, 15]], dtype=torch.uint8), torch.tensor([[0.5, 2], [0.25, 1]])
    weight = {"format": 1, "group_size": 2, "tensors": [codes, zeros, scales], "groups": None}
    model = ruda_torch.quantize_int4(torch.nn.Sequential(torch.nn.Linear(4, 2)))
    model.load_state_dict({"0.bias": torch.tensor([10.0, 20]), "0._extra_state": weight})
    torch.testing.assert_close(model(torch.eye(4)).T, torch.tensor([[6, 13.5, 10, 20], [21.75, 20.25, 14, 7]]))
    with pytest.raises(RuntimeError, match="format 2"):
        model[0].set_extra_state(weight | {"format": 2})


def test_int4_leaves_tied_weights():
    model = torch.nn.Sequential(torch.nn.Embedding(8, 128), torch.nn.Linear(128, 8))
    model[1].weight = model[0].weight
    assert ruda_torch.quantize_int4(model)[1].weight is model[0].weight

"""The device behaves as any other does."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ruda
import ruda_torch

pytestmark = pytest.mark.usefixtures("enabled")


def ramp(*shape):
    return torch.arange(float(torch.Size(shape).numel()), device="ruda").view(shape)


def assert_close(ours, theirs, tolerance=1e-5):
    assert ours.device.type == "ruda"
    torch.testing.assert_close(ours.cpu(), theirs, rtol=tolerance, atol=tolerance)


def test_memory_is_ours(enabled):
    before = ruda.memory_stats(enabled)["allocated"]
    x = torch.zeros(1 << 20, device="ruda")
    assert ruda.memory_stats(enabled)["allocated"] - before >= 4 << 20
    assert torch.accelerator.memory_allocated() == ruda.memory_stats(enabled)["allocated"]
    del x
    torch.accelerator.empty_cache()
    assert ruda.memory_stats(enabled)["allocated"] <= before
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 45, device="ruda")


def test_views_share_memory(strict):
    ours, theirs = ramp(4, 6), ramp(4, 6).cpu()
    for x in (ours, theirs):
        x.t()[1::2].mul_(2)
        x.diagonal().zero_()
        x[:, 2] += x[:, 3]
        x[1:].view(-1).view(torch.int32)[0] = 0
        x[x > 40] = -1
    assert_close(ours, theirs, 0)


def test_tied_weights_stay_tied(strict):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    weight = model[1].weight = model[0].weight
    model.to("ruda")
    assert model[0].weight is model[1].weight is weight
    twin = copy.deepcopy(model)
    assert twin[0].weight is twin[1].weight
    assert twin[0].weight.data_ptr() != weight.data_ptr()
    assert torch.equal(twin[0].weight, weight)


def test_saving_and_loading(strict):
    x, file = ramp(3, 4), io.BytesIO()
    torch.save([x, x[1], nn.Parameter(x.half())], file)
    whole, row, parameter = torch.load(io.BytesIO(file.getvalue()))
    row.zero_()
    assert whole.device == parameter.device == x.device
    assert whole[:, 1].tolist() == [1, 0, 9]
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0], x.cpu())
    assert torch.equal(pickle.loads(pickle.dumps(x)), x)
    torch.save(torch.ones(2), file := io.BytesIO())
    assert_close(torch.load(io.BytesIO(file.getvalue()), map_location="ruda"), torch.ones(2))


def test_safetensors(tmp_path):
    files = pytest.importorskip("safetensors.torch")
    files.save_file({"x": ramp(2, 3)}, tmp_path / "x")
    assert_close(ramp(2, 3), files.load_file(tmp_path / "x")["x"])


def test_storages():
    storage = torch.UntypedStorage(12, device="ruda")
    assert (storage.nbytes(), storage.device.type, storage.new().nbytes()) == (12, "ruda", 0)
    with pytest.raises(RuntimeError, match="resiz"):
        storage.resize_(100)


def test_resizing_keeps_the_values(strict):
    x = ramp(4).clone()
    assert x.resize_(3, 50).flatten()[:4].tolist() == [0, 1, 2, 3]
    assert torch.add(ramp(3), 1, out=torch.empty(0, device="ruda")).tolist() == [1, 2, 3]


def test_seeds_and_states(strict):
    def draw():
        return torch.cat([torch.randn(9, device="ruda"), nn.functional.dropout(ramp(90))])

    torch.manual_seed(3)
    first, state, second = draw(), torch.ruda.get_rng_state(), draw()
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    assert torch.equal(draw(), first)
    with torch.random.fork_rng(device_type="ruda"):
        draw()
    assert torch.equal(draw(), second)
    torch.ruda.set_rng_state(state)
    assert torch.equal(draw(), second)
    with pytest.raises(RuntimeError, match="not a state"):
        torch.ruda.set_rng_state(torch.get_rng_state())


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpoints_repeat_their_masks(strict, is_reentrant):
    x = torch.ones(200, device="ruda", requires_grad=True)
    y = checkpoint(nn.functional.dropout, x, use_reentrant=is_reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "maximize": True, "lr": torch.tensor(0.1)}])
@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW])
def test_fused_optimizers(strict, optimizer, options):
    weights = [nn.Parameter(ramp(9).to(device)) for device in ("ruda", "cpu")]
    for weight in weights:
        stepper = optimizer([weight], **{"lr": 0.1, "betas": (0.9, 0.5), "weight_decay": 0.1} | options, fused=True)
        for step in (3, 2, 1):
            weight.grad = step * weight.detach().sin()
            stepper.step()
    assert_close(*weights)


def test_a_state_of_format_1():
    state = torch.tensor([1, 7, 11, 13, 0]).view(torch.uint8)
    torch.ruda.set_rng_state(state)
    assert torch.ruda.initial_seed() == 7
    assert torch.equal(torch.ruda.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(strict, dtype):
    model, x = nn.Linear(8, 4).to("ruda"), ramp(3, 8) / 24
    with torch.autocast("ruda", dtype):
        y = model(x)
        loss = y.softmax(-1)[:, 0].sum()
    loss.backward()
    assert (y.dtype, loss.dtype, model.weight.grad.dtype) == (dtype, torch.float32, torch.float32)
    assert_close(y.float(), model(x).cpu(), 2e-2)


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_scaler_skips_an_infinite_step(is_fused):
    weight, scaler = nn.Parameter(ramp(2)), torch.amp.GradScaler("ruda")
    optimizer = torch.optim.Adam([weight], 2, eps=1, fused=is_fused)
    for factor in (float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_close(weight, torch.tensor([-1.0, 0]))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 1])
def test_data_loaders(workers):
    batches = torch.utils.data.DataLoader(torch.arange(8.0), 4, pin_memory=True, num_workers=workers)
    sums = [batch.to("ruda", non_blocking=True).sum().to("cpu", non_blocking=True) for batch in batches]
    torch.accelerator.synchronize()
    assert sums == [6, 22]


def test_printing(strict):
    assert repr(ramp(2) / 2) == "tensor([0.0000, 0.5000], device='ruda:0')"
    assert "..." in repr(ramp(100, 100))


def test_an_error_in_a_hook_is_raised():
    x = ramp(3).requires_grad_()
    (y := x * 2).register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: torch.ones(2, device="ruda:1"), "only ruda:0"),
        (lambda: torch.ones(2).to("ruda:1"), "only ruda:0"),
        (lambda: ramp(3) + torch.ones(3), "same device"),
        (lambda: torch.ones(3, 3) @ ramp(3, 3), "same device"),
        (lambda: nn.Linear(3, 3)(ramp(3, 3)), "same device"),
        (lambda: ramp(3) + ramp(4), "size|broadcast"),
        (lambda: ramp(2, 3) @ ramp(2, 3), "cannot be multiplied"),
        (lambda: ramp(3)[torch.tensor([3], device="ruda")].cpu(), "out of"),
        (lambda: torch.add(ramp(3), 1, out=torch.ones(3)), "same device"),
        (lambda: ramp(3).chalf(), "complex32"),
        (lambda: ramp(3).view(torch.complex32).cpu(), "complex32"),
        (lambda: ramp(3).to_sparse(), "[Ss]parse"),
        (lambda: torch.Generator("ruda"), "[Gg]enerator"),
        (lambda: torch.empty(3, device="ruda", pin_memory=True), "[Pp]in"),
        (lambda: ruda_torch.enable("cuda:7"), "already|cuda"),
    ],
)
def test_errors(call, words):
    with pytest.raises((RuntimeError, IndexError, ValueError), match=words):
        call()
    assert ramp(3).sum().item() == 3


def test_numbers_in_place_of_tensors(strict):
    for call in (lambda x: x.copysign(-1), lambda x: 5 % (x + 1), lambda x: x * torch.tensor(2), lambda x: 2**x):
        assert_close(call(ramp(4)), call(ramp(4).cpu()))


def test_lazy_conjugates(strict):
    z = torch.tensor([1 + 2j, 3 - 1j])
    for call in (torch.conj, lambda z: z.conj().imag, lambda z: z.conj() * z):
        assert_close(call(z.to("ruda")), call(z))


def test_fallbacks_warn_once_and_are_counted(monkeypatch):
    with pytest.warns(ruda.HostFallbackWarning, match="digamma") as caught:
        results = [(ramp(3) + 1).digamma() for _ in range(2)]
    assert len(caught) == 1
    assert [count for name, count in ruda_torch.fallbacks().items() if "digamma" in name] == [2]
    assert_close(results[1], torch.tensor([1.0, 2, 3]).digamma())
    monkeypatch.setenv("RUDA_STRICT", "1")
    with pytest.raises(ruda.UnsupportedError, match="digamma"):
        ramp(3).digamma()


LAYERS = {
    "lstm": (lambda: nn.LSTM(6, 4, 2, bidirectional=True), (5, 3, 6)),
    "lstm without bias": (lambda: nn.LSTM(6, 4, bias=False), (5, 3, 6)),
    "gru": (lambda: nn.GRU(6, 4, 2), (5, 3, 6)),
    "gru cell": (lambda: nn.GRUCell(6, 4, bias=False), (3, 6)),
    "rnn": (lambda: nn.RNN(6, 4), (5, 3, 6)),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0), (5, 3, 8)),
    "rms_norm": (lambda: nn.RMSNorm(8), (3, 8)),
    "group_norm": (lambda: nn.GroupNorm(2, 4), (3, 4, 5)),
    "batch_norm": (lambda: nn.BatchNorm1d(4), (3, 4, 5)),
    "decoder": (lambda: nn.Sequential(nn.ConvTranspose2d(2, 3, 3, 2), nn.Upsample(9), nn.AvgPool2d(2)), (2, 2, 4, 4)),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", LAYERS)
def test_gradients(strict, name, order):
    torch.manual_seed(0)
    layer, x, found = LAYERS[name][0]().double(), torch.randn(LAYERS[name][1], dtype=torch.float64), []
    for device in ("ruda", "cpu"):
        model, given = copy.deepcopy(layer).to(device), x.to(device).requires_grad_()
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            y = model(given)
        loss = (y[0] if isinstance(y, tuple) else y).sin().sum()
        if order == 2:
            loss = torch.autograd.grad(loss, given, create_graph=True)[0].square().sum()
        found.append(torch.autograd.grad(loss, [given, *model.parameters()]))
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs, 1e-8)

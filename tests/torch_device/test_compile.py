"""`torch.compile(backend="ruda")` on torch's own tensors, against eager torch."""

import copy
import gc
import weakref

import pytest

import ruda

torch = pytest.importorskip("torch")
ruda_torch = pytest.importorskip("ruda_torch")
nn, F = torch.nn, torch.nn.functional
# torch's tracing warns of its own deprecations.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(model, **options):
    return torch.compile(model, backend="ruda", options=options or None)


def assert_close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * float(theirs.detach().abs().max()))


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10))
        for name, statistic in self.named_buffers():
            statistic.uniform_(0.5, 1.5) if "running" in name else None

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.relu(self.branch(x) + x))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(50, 64, padding_idx=0), nn.LayerNorm(64)
        self.qkv, self.out = nn.ModuleList(nn.Linear(64, 64) for _ in range(3)), nn.Linear(64, 64)
        self.feed = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 10))

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = (layer(x).unflatten(2, (2, 32)).transpose(1, 2) for layer in self.qkv)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.feed(self.norm(self.out(mixed) + x))[:, -1]


def sample(kind, device, batch=4, size=12):
    return (torch.randn(batch, 3, size, size) if kind is Cnn else torch.randint(50, (batch, size))).to(device)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("kind", [Cnn, Decoder])
@torch.no_grad()
def test_inference_with_changing_shapes(kind, freeze, torch_device):
    model, before = kind().to(torch_device).eval(), ruda_torch.left_to_torch()
    ours = compiled(model, freeze=freeze)
    inputs = [sample(kind, torch_device, *sizes) for sizes in [(4, 12)] * 5 + [(3, 20), (5, 8), (4, 12), (3, 20)]]
    # The results are kept, so that a later run would be seen to spoil one.
    for result, x in zip([ours(x) for x in inputs], inputs, strict=True):
        assert_close(result, model(x))
    assert ruda_torch.left_to_torch() == before
    with ruda_torch.profile() as steps:
        ours(inputs[0])
    fused = "convolve + bias + residual + relu" if kind is Cnn else "product + bias + gelu"
    assert any(fused in step.operation for step in steps) == (freeze or kind is Decoder)
    assert any("packed" in step.operation for step in steps) == (freeze and torch_device == "cpu")


@pytest.mark.filterwarnings("ignore:the ruda backend leaves.*attention")
@pytest.mark.parametrize("kind", [Cnn, Decoder])
def test_training(kind, torch_device):
    models = [kind().to(torch_device)]
    models.append(copy.deepcopy(models[0]))
    optimizers = [torch.optim.SGD(model.parameters(), 0.05, momentum=0.9) for model in models]
    calls = [compiled(models[0], freeze=True), models[1]]
    for batch in [4] * 5 + [6]:
        x, classes = sample(kind, torch_device, batch), torch.randint(10, (batch,), device=torch_device)
        for call, optimizer in zip(calls, optimizers, strict=True):
            optimizer.zero_grad()
            F.cross_entropy(call(x), classes).backward()
            optimizer.step()
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_weights_are_read_afresh(torch_device):
    model, x = Cnn().to(torch_device).eval(), sample(Cnn, torch_device)
    ours = compiled(model)
    for turn in range(6):
        for parameter in model.parameters():
            parameter.data.mul_(1.1)
            parameter.data = parameter.data.clone() if turn > 2 else parameter.data
        assert_close(ours(x), model(x))


@torch.no_grad()
def test_frozen_weights_are_each_models_own(torch_device):
    models, x = [Cnn().to(torch_device).eval() for _ in range(2)], sample(Cnn, torch_device)
    calls = [compiled(model, freeze=True) for model in models]
    for _ in range(2):
        for call, model in zip(calls, models, strict=True):
            assert_close(call(x), model(x))
        models[0].load_state_dict(Cnn().state_dict())
    weight, held = weakref.ref(models[1].branch[0].weight), ruda.memory_stats(torch_device)["allocated"]
    del calls[1], models[1], call, model
    gc.collect()
    assert weight() is None
    assert ruda.memory_stats(torch_device)["allocated"] < held


def test_what_is_lacking_stays_in_torch_and_is_reported(torch_device):
    def function(x, w):
        y = (x @ w).relu()
        return torch.lgamma(y.T + 1).T * y, torch.cummax(y, 0)

    x, w = torch.randn(5, 7, device=torch_device), torch.randn(7, 9, device=torch_device)
    ruda_torch._compile._left.clear()
    with pytest.warns(UserWarning, match="leaves these to torch: aten.cummax.default, aten.lgamma.default"):
        torch.testing.assert_close(compiled(function)(x, w), function(x, w))
    assert ruda_torch.left_to_torch() == {"aten.cummax.default": 1, "aten.lgamma.default": 1}


@pytest.mark.filterwarnings("ignore:the ruda backend leaves")
def test_random_numbers_are_torchs_own(torch_device):
    def function(x):
        return (torch.rand_like(x * 2) + 1) * torch.randn(5, device=x.device)

    results = []
    for call in [compiled(function), function]:
        torch.manual_seed(1)
        results.append(call(torch.ones(5, device=torch_device)))
    torch.testing.assert_close(*results)


def test_aliases_mutations_and_strides_are_as_in_eager(torch_device):
    def function(x, total):
        total += x.sum()
        y = x.permute(2, 0, 1) * 2
        return y, y[0], x[1], x.clone(), x.clone(), x.shape[0]

    given = [
        [torch.arange(24.0, device=torch_device).view(2, 3, 4), torch.ones((), device=torch_device)] for _ in range(2)
    ]
    results = [compiled(function)(*given[0]), function(*given[1])]
    for y, _, row, clone, *_ in results:
        y.add_(1), row.add_(2), clone.add_(3)
    torch.testing.assert_close([results[0], given[0]], [results[1], given[1]], check_stride=True)


def test_a_result_can_be_changed_in_place_before_the_backward_pass(torch_device):
    model = nn.Conv2d(3, 4, 3).to(torch_device, memory_format=torch.channels_last)
    x = sample(Cnn, torch_device)
    ours, theirs = (torch.autograd.grad(call(x).relu_().sum(), model.weight)[0] for call in [compiled(model), model])
    assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_attention_that_torch_spells_out_is_fused_again(dtype, torch_device):
    def function(q, k, v, mask):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, mask).relu()

    given = [
        *torch.randn(3, 2, 4, 9, 64, device=torch_device, dtype=dtype),
        torch.rand(2, 1, 9, 9, device=torch_device) < 0.5,
    ]
    given[3][0, 0, 0] = False
    with ruda_torch.profile() as steps:
        assert_close(compiled(function)(*given), function(*given), 1e-5 if dtype == torch.float32 else 2e-2)
    assert [step.operation for step in steps] == ["where", "attend", "relu"]


def test_autocast(torch_device):
    model, x = Decoder().to(torch_device).eval(), sample(Decoder, torch_device)
    with torch.inference_mode(), torch.autocast(torch.device(torch_device).type, torch.bfloat16):
        assert_close(compiled(model, freeze=True)(x), model(x), 3e-2)


@pytest.mark.parametrize("index", [50, -1])
@torch.no_grad()
def test_a_bad_index_is_an_error(index, torch_device):
    model, x = Decoder().to(torch_device).eval(), sample(Decoder, torch_device)
    ours = compiled(model)
    for _ in range(4):
        ours(x)
    with pytest.raises(IndexError, match=f"index {index} is out of range"):
        ours(torch.full_like(x, index)), ruda.synchronize(torch_device)
    assert_close(ours(x), model(x))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="has the option \"freeze\", and not \\['frieze'\\]"):
        compiled(lambda x: x + 1, frieze=True)(torch.ones(2))

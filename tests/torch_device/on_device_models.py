"""Whole models, with no fallback, against torch on the CPU."""

import copy

import pytest
import torch
from torch import nn

import ruda
import ruda_torch

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.usefixtures("strict"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]

# Each model's class, its configuration, and a change that makes it small.
MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"
GPT2, SMOLLM = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
NARROW = {"hidden_size": 48, "num_hidden_layers": 2, "intermediate_size": 96, "vocab_size": 1000}
MODELS = {
    MINILM: ("BertModel", {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}, NARROW),
    RESNET: ("ResNetForImageClassification", {"num_labels": 1000}, {"depths": [1, 2], "hidden_sizes": [32, 64]}),
    GPT2: ("GPT2LMHeadModel", {"n_layer": 6}, {"n_layer": 2, "n_embd": 48, "vocab_size": 1000, "eos_token_id": 1}),
    SMOLLM: (
        "LlamaForCausalLM",
        {"hidden_size": 576, "num_hidden_layers": 30, "intermediate_size": 1536, "vocab_size": 49152}
        | {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True},
        NARROW | {"num_attention_heads": 6},
    ),
}


@pytest.fixture(params=["small", *(pytest.param(kind, marks=pytest.mark.full) for kind in ("random", "pretrained"))])
def pair(request):
    def load(name):
        kind, (architecture, real, small) = request.param, MODELS[name]
        architecture = getattr(transformers, architecture)
        torch.manual_seed(0)
        if kind == "pretrained":
            try:
                model = architecture.from_pretrained(name, dtype=torch.float32)
            except OSError:
                pytest.skip(f"needs {name}")
        else:
            model = architecture(architecture.config_class(**real | (small if kind == "small" else {})))
        return copy.deepcopy(model.eval()).to("ruda"), model

    return load


def tokens(model):
    """The second row is padded on the left."""
    ids = torch.randint(2, 1000, (2, 12), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(12) >= torch.tensor([[0], [3]])).long()
    return {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}


def assert_close(ours, theirs, tolerance=1e-4):
    assert ours.device.type == "ruda"
    torch.testing.assert_close(ours.cpu().to(theirs.dtype), theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


@torch.inference_mode()
def test_embeddings(pair):
    assert_close(*(model(**tokens(model)).last_hidden_state for model in pair(MINILM)))


@torch.no_grad()
def test_logits(pair):
    images = torch.randn(2, 3, 224, 224)
    assert_close(*(model(images.to(model.device)).logits for model in pair(RESNET)))


@pytest.mark.parametrize("name", [GPT2, SMOLLM])
def test_generation(pair, name):
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    ours, theirs = (model.generate(**tokens(model), **options) for model in pair(name))
    assert ours.sequences.tolist() == theirs.sequences.tolist()
    assert_close(ours.logits[-1], theirs.logits[-1])


def losses(model, loss, steps, rate):
    optimizer, found = torch.optim.AdamW(model.parameters(), rate), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss(model)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        found.append(value.item())
    return found


def test_fine_tuning(pair):
    def loss(model):
        ids = tokens(model)["input_ids"]
        return model(ids, labels=ids).loss

    models = pair(GPT2)
    ours, theirs = (losses(model, loss, 3, 1e-4) for model in models)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < ours[0]
    # Dropout's masks are the device's own, so this has no reference.
    assert 0 < losses(models[0].train(), loss, 1, 1e-4)[0] < 2 * ours[0]


def cnn():
    torch.manual_seed(0)
    features = [nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(8, 16, 3), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(16, 4)), torch.randn(4, 3, 12, 12), torch.arange(4)


def trained(device, steps):
    model, images, labels = (one.to(device) for one in cnn())
    return losses(model, lambda model: nn.functional.cross_entropy(model(images), labels), steps, 1e-2), model


def test_training_a_cnn():
    (ours, model), (theirs, reference) = trained("ruda", 10), trained("cpu", 10)
    assert ours == pytest.approx(theirs, rel=1e-4)
    for name, value in reference.state_dict().items():
        assert_close(model.state_dict()[name], value, 1e-3)


def test_training_frees_its_memory(enabled):
    def held_after(steps):
        _, _model = trained("ruda", steps)
        return ruda.memory_stats(enabled)["allocated"]

    assert held_after(3) >= held_after(40)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore::ruda.HostFallbackWarning")
@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_float16(enabled, monkeypatch, name):
    """On Ascend only the gathers and the argmax go through the host."""
    (model, x, _), before = cnn(), ruda_torch.fallbacks()
    first = nn.Identity()
    if name == "transformer":
        first, x = nn.Embedding(20, 32), torch.randint(20, (2, 16))
        model = nn.Sequential(
            nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True), nn.Linear(32, 20)
        )
    expected = model.eval()(first(x))
    first, model = (one.to("ruda", torch.float16) for one in (first, model))
    monkeypatch.delenv("RUDA_STRICT")
    hidden = first(x.to("ruda")).half()
    monkeypatch.setenv("RUDA_STRICT", "1")
    result = model(hidden)
    assert_close(result, expected, 1e-2)
    monkeypatch.delenv("RUDA_STRICT")
    assert torch.equal(result.argmax(-1).cpu(), result.cpu().argmax(-1))
    assert ruda_torch.fallbacks() == before

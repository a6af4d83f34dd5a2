"""Published and exported models, against onnxruntime."""

import numpy as np
import pytest

import ruda

onnxruntime = pytest.importorskip("onnxruntime")
transformers = pytest.importorskip("transformers")
pytest.importorskip("onnxscript")
from models import assert_near

pytestmark = pytest.mark.filterwarnings("ignore")
TEXT = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 100}


def assert_as_onnxruntime(path, device, feeds):
    ours, theirs = ruda.onnx.load(path, device), onnxruntime.InferenceSession(path)
    for feed in feeds:
        assert_near(ours.run(feed), theirs.run(None, feed), 1e-4)
    return [step.operation for step in ours.profile(feed)]


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1, 100, (batch, length))
    return {
        "input_ids": ids,
        "attention_mask": (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64),
    }


def pixels(batch, side):
    return {"pixel_values": np.random.default_rng(batch).standard_normal((batch, 3, side, side), np.float32)}


def exported(torch, model, feed, path, dynamo):
    """With a free batch and length. The new exporter puts the weights in a file of their own."""

    class First(torch.nn.Module):
        def forward(self, *inputs):
            return self.model(**dict(zip(feed, inputs, strict=True)))[0]

    first, axes = (
        First(),
        {name: {0: "batch", 1: "length"} if x.ndim == 2 else {0: "batch"} for name, x in feed.items()},
    )
    first.model = model
    free = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes, "opset_version": 14}
    torch.onnx.export(
        first.eval(), tuple(map(torch.tensor, feed.values())), path, input_names=list(feed), dynamo=dynamo, **free
    )
    return path


def downloaded(fetch, *names):
    try:
        return fetch(*names)
    except OSError as error:
        pytest.skip(f"cannot download {names[0]}: {error}")


@pytest.mark.full
def test_minilm(torch_device):
    from huggingface_hub import hf_hub_download

    feeds = [{**feed, "token_type_ids": 0 * feed["input_ids"]} for feed in [tokens(1, 32), tokens(5, 77)]]
    path = downloaded(hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    steps = assert_as_onnxruntime(path, torch_device, feeds)
    assert (steps.count("attend"), steps.count("norm")) == (6, 13)


@pytest.mark.full
def test_resnet_50(torch, torch_device, tmp_path):
    model = downloaded(transformers.ResNetForImageClassification.from_pretrained, "microsoft/resnet-50")
    path = exported(torch, model, pixels(2, 224), tmp_path / "resnet.onnx", True)
    assert len(assert_as_onnxruntime(path, torch_device, [pixels(1, 224), pixels(3, 224)])) <= 57


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("Bert", TEXT),
        ("Llama", {**TEXT, "num_key_value_heads": 2, "use_cache": False}),
        ("GPT2", {**TEXT, "use_cache": False}),
        ("ViT", {**TEXT, "image_size": 32, "patch_size": 8}),
        ("ConvNext", {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}),
        ("MobileNetV2", {"depth_multiplier": 0.35}),
        ("ResNet", {"embedding_size": 8, "hidden_sizes": [16, 32, 32, 64], "depths": [1] * 4}),
    ],
)
def test_the_usual_exports(family, sizes, dynamo, torch, torch_device, tmp_path):
    torch.manual_seed(0)
    model = getattr(transformers, family + "Model")(getattr(transformers, family + "Config")(**sizes))
    feeds = [tokens(2, 9), tokens(3, 20)] if model.main_input_name == "input_ids" else [pixels(2, 32), pixels(3, 32)]
    assert_as_onnxruntime(exported(torch, model, feeds[0], tmp_path / "model.onnx", dynamo), torch_device, feeds)

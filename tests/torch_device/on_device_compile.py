"""`torch.compile(backend="ruda")` on the ruda device."""

import copy

import pytest
import torch

from torch_device.test_compile import Cnn, Decoder, assert_close, compiled, sample

pytestmark = [
    pytest.mark.usefixtures("enabled"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


@pytest.mark.parametrize("kind", [Cnn, Decoder])
def test_inference_and_training(kind):
    model = kind()
    moved = copy.deepcopy(model).to("ruda")
    ours = compiled(moved, freeze=True)
    for batch in [4, 4, 4, 4, 3]:
        x = sample(kind, "cpu", batch)
        ours(x.to("ruda")).square().sum().backward()
        model(x).square().sum().backward()
    gradients = (torch.cat([own.grad.cpu().flatten() for own in side.parameters()]) for side in (moved, model))
    assert_close(*gradients)
    moved.eval(), model.eval()
    with torch.no_grad():
        for _ in range(4):
            result = ours(x.to("ruda"))
            assert result.device.type == "ruda"
            assert_close(result.cpu(), model(x))

"""Whole models on the ruda device against torch's own eager, and the cost of an operator.

`python benches/torch_device.py [cpu | cuda:0]`. It is a script, since `enable` changes the process.
"""

import copy
import resource
import statistics
import sys
import time
import timeit
from pathlib import Path

import torch
import transformers

import ruda
import ruda_torch

device = ruda_torch.enable(sys.argv[1] if sys.argv[1:] else "cpu")
is_cpu = device.type == "cpu"


def seconds(call):
    time.sleep(0.2)
    start = time.perf_counter()
    call()
    ruda.synchronize(device)
    if not is_cpu:
        torch.cuda.synchronize()
    return time.perf_counter() - start


@torch.inference_mode()
def race(name, model, x):
    pairs = [(copy.deepcopy(model.eval()).to(place), x.to(place)) for place in ("ruda", str(device))]
    ours, theirs = (model(x)[0].float().cpu() for model, x in pairs)
    times = [[seconds(lambda model=model, x=x: model(x)) for model, x in pairs] for _ in range(7)]
    mine, peer = map(statistics.median, zip(*times, strict=True))
    error = (ours - theirs).norm() / theirs.norm()
    print(f"{name}: {mine * 1e3:.1f} ms, torch {peer * 1e3:.1f} ms, ratio {peer / mine:.2f}, error {error:.0e}")


def overhead():
    """Whole calls on 16 elements, where the arithmetic is nothing."""
    calls = ["x + x", "x * 2", "x.add_(x)", "x.exp()", "x.relu()", "x.sum(1)", "x.softmax(1)", "x @ x", "x.clone()"]
    calls += ["x.half()", "x > x", "F.gelu(x)", "F.linear(x, x, b)", "F.layer_norm(x, (4,), b, b)", "torch.cat([x, x])"]
    for place in ("ruda", str(device)):
        names = {"x": torch.zeros(4, 4, device=place), "b": torch.ones(4, device=place)}
        names |= {"torch": torch, "F": torch.nn.functional}
        found = {call: min(timeit.repeat(call, number=1000, globals=names)) * 1e3 for call in calls}
        print(f"a call on {place}: median {statistics.median(found.values()):.1f} us")
        print("  " + ", ".join(f"{call} {cost:.1f}" for call, cost in found.items()))


def memory():
    model = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).to("ruda")
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 1001):
        optimizer.zero_grad()
        model(torch.randn(8, 16, 64, device="ruda")).square().mean().backward()
        optimizer.step()
        if step in (100, 1000):
            resident = resource.getpagesize() * int(Path("/proc/self/statm").read_text().split()[1])
            print(f"after {step} steps: {ruda.memory_stats(device)['allocated']} B held, {resident >> 10} KB resident")


def bert(**sizes):
    return transformers.BertModel(transformers.BertConfig(**sizes))


def resnet():
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))


overhead()
memory()
if is_cpu:
    minilm = bert(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    race("MiniLM, 32 x 128", minilm, torch.randint(30000, (32, 128)))
    race("ResNet-50, batch 8", resnet(), torch.randn(8, 3, 224, 224))
else:
    race("BERT-base, 64 x 512, bfloat16", bert().bfloat16(), torch.randint(30000, (64, 512)))
    race("ResNet-50, batch 128, bfloat16", resnet().bfloat16(), torch.randn(128, 3, 224, 224).bfloat16())
assert not ruda_torch.fallbacks()

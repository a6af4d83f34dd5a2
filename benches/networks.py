"""Whole networks against onnxruntime and eager torch.

`python benches/networks.py [onnx] [memory] [compile] [cuda]`. The weights are random; their values change no time.
"""

import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

import ruda

PROBE = """
import sys, time, numpy as np
path, x = sys.argv[2], {"x": np.zeros(eval(sys.argv[3]), sys.argv[4])}
if sys.argv[1] == "ruda":
    import ruda.onnx
    start = time.perf_counter()
    run = ruda.onnx.load(path).run
else:
    import onnxruntime
    start = time.perf_counter()
    run = lambda x, session=onnxruntime.InferenceSession(path): session.run(None, x)
run(x)
first = time.perf_counter() - start
run(x), run(x)
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(f"{sys.argv[1]} {int(peak) >> 10} MB and {first:.2f} s", end="")
"""


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        # An exporter would drop biases that are zero.
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter, std=0.02)

    def forward(self, x):
        return self.model(x)[0]


def bert(**sizes):
    return First(transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)).eval()


def resnet():
    return First(transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))).eval()


def cpu_rows():
    minilm = bert(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    yield "MiniLM", minilm, [torch.randint(30000, shape) for shape in [(1, 32), (32, 128), (3, 77)]]
    yield "ResNet-50", resnet(), [torch.randn(shape) for shape in [(1, 3, 224, 224), (4, 3, 200, 168)]]


def seconds(call, count):
    """After a pause for the other's threads to stop spinning, and a call that wakes its own."""
    time.sleep(0.3)
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    call(), wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def race(name, x, ours, theirs, peer):
    mine, expected = (torch.as_tensor([call() for _ in range(5)][-1]).float() for call in (ours, theirs))
    error, count = (mine - expected).norm() / expected.norm(), int(0.2 / seconds(theirs, 1)) + 1
    own, other = map(
        statistics.median, zip(*([seconds(ours, count), seconds(theirs, count)] for _ in range(7)), strict=True)
    )
    shape = " x ".join(map(str, x.shape))
    print(
        f"{name}, {shape}: {own * 1e3:.2f} ms, {peer} {other * 1e3:.2f} ms, ratio {other / own:.2f}, error {error:.0e}",
        flush=True,
    )


def exported(name, model, x):
    path, free = Path(tempfile.gettempdir()) / f"ruda-bench-{name}.onnx", torch.export.Dim.DYNAMIC
    if not path.exists():
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            shapes = [{axis: free for axis in range(x.dim()) if (axis, x.dim()) != (1, 4)}]
            torch.onnx.export(model, (x,), path, input_names=["x"], dynamic_shapes=shapes, external_data=False)
    return path


def onnx():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ruda.get_num_threads()
    for name, model, inputs in cpu_rows():
        path = exported(name, model, inputs[-1])
        ours, theirs = ruda.onnx.load(path), onnxruntime.InferenceSession(path, options)
        for x in inputs:
            feed = {"x": np.asarray(x)}
            race(name, x, lambda: ours.run(feed)[0], lambda: theirs.run(None, feed)[0], "onnxruntime")  # noqa: B023


def memory():
    """The peak of a process that loads a model and runs it, and the time to its first result."""
    for name, model, inputs in cpu_rows():
        for x in inputs[:-1]:
            arguments = [exported(name, model, inputs[-1]), str(tuple(x.shape)), x.numpy().dtype.name]
            lines = (
                subprocess.check_output([sys.executable, "-c", PROBE, who, *arguments], text=True)
                for who in ("ruda", "onnxruntime")
            )
            print(f"{name}, {tuple(x.shape)}: {', '.join(lines)}", flush=True)


@torch.no_grad()
def compiled(name, model, x):
    for options in [{"freeze": True}, {}]:
        torch.compiler.reset()
        ours = torch.compile(model, backend="ruda", options=options)
        race(name + ", frozen" * bool(options), x, lambda ours=ours: ours(x), lambda: model(x), "eager")


def compile_():
    for name, model, inputs in cpu_rows():
        for x in inputs[:-1]:
            compiled(name, model, x)


def cuda():
    compiled("BERT-base, bfloat16", bert().cuda().bfloat16(), torch.randint(30000, (1, 128), device="cuda"))
    images = torch.randn(128, 3, 224, 224, device="cuda").bfloat16().to(memory_format=torch.channels_last)
    compiled("ResNet-50, bfloat16", resnet().cuda().bfloat16().to(memory_format=torch.channels_last), images)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["onnx", "memory", "compile"]:
        {"onnx": onnx, "memory": memory, "compile": compile_, "cuda": cuda}[part]()

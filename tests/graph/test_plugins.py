"""A small CNN with Caffe's Reduction fails, gets its plugin, and runs whole."""

import numpy as np
import pytest

import ruda
from helpers import on_the_device, random, run_python

pytest.importorskip("onnx")
from models import Net, assert_near, reference, weights
from operators import needs_tvm, run
from ruda.te.builtin import reduction, sign

PLUGIN = ruda.onnx.Plugin("Reduction", reduction, lambda given: {"axis": given["axis"], "operation": given["kind"]})


def cnn(folder, is_custom):
    net = Net(x=random((2, 3, 8, 8), "float16"))
    y = net.Relu(net.Conv("x", weights(16, 3, 3, 3, dtype="float16"), pads=[1] * 4))
    y = net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    y = (
        net.Reduction(y, domain="caffe", axis=2, kind="SUMSQ")
        if is_custom
        else net.ReduceSumSquare(y, [2, 3], keepdims=0)
    )
    return net.save(
        folder / f"{is_custom}.onnx", net.Softmax(net.MatMul(y, weights(16, 5, dtype="float16") / 10))
    ), net.inputs


def test_every_missing_operator_is_listed(tmp_path):
    net = Net(x=np.ones(2, np.float32))
    path = net.save(tmp_path / "a.onnx", net.Det(net.Reduction(net.Reduction("x", domain="caffe"), domain="caffe")))
    with pytest.raises(ruda.UnsupportedError) as refusal:
        ruda.onnx.load(path)
    assert str(refusal.value).splitlines()[1:] == [
        "  Det, in 1 node(s): ruda op new Det",
        "  Reduction of caffe, in 2 node(s): ruda op new Reduction",
    ]
    with pytest.raises(ruda.UnsupportedError, match="Reduction"):
        ruda.onnx.load(
            path, plugins=[ruda.onnx.Plugin("Det", sign), ruda.onnx.Plugin("Reduction", sign, domain="other")]
        )


def test_a_plugin_runs_within_the_network(device, tmp_path):
    path, inputs = cnn(tmp_path, True)
    run(reduction, device, random((2, 16, 4, 4), "float16"), axis=2, operation="SUMSQ")
    model = ruda.onnx.load(path, device, plugins=[PLUGIN])
    with on_the_device():
        for _ in range(4):
            assert_near(model.run(inputs), reference(*cnn(tmp_path, False)), 1e-2)
    assert "reduction" in [step.operation for step in model.profile(inputs)]


def test_a_plugins_own_error_reaches_the_caller(tmp_path):
    path, inputs = cnn(tmp_path, True)
    with pytest.raises(KeyError, match="coeff"):
        ruda.onnx.load(path, plugins=[ruda.onnx.Plugin("Reduction", reduction, lambda given: given["coeff"])]).run(
            inputs
        )
    with pytest.raises(TypeError, match=r"ruda\.te operator"):
        ruda.onnx.load(path, plugins=[print])


@needs_tvm
def test_the_command_that_is_suggested_makes_a_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net(x=np.float32([-2, 3]))
    net.save("a.onnx", net.Leaky("x", domain="own", slope=0.5))
    np.save("x.npy", net.inputs["x"])
    refusal = run_python("-m", "ruda", "run", "a.onnx", "-i", "x.npy", check=False).stderr
    run_python("-m", *refusal.rpartition(": ")[2].split())
    run_python("-m", "ruda", "run", "a.onnx", "-i", "x.npy", "--plugin", "Leaky/leaky.py:Leaky", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [-1, 3]

"""Each rewrite changes the steps, and gives what the graph without it and ONNX's reference give."""

import math

import numpy as np
import pytest

import ruda
from helpers import on_the_device, random

pytest.importorskip("onnx")
from models import Net, assert_near, reference, weights


def batch_norm(net, x, channels, dtype="float32"):
    scale, bias, mean, spread = (weights(channels, dtype=dtype, seed=seed) for seed in range(4))
    return net.BatchNormalization(x, scale, bias, mean, abs(spread) + 0.5)


def residual_block(shape=(2, 32, 13, 14), dtype="float32", taps=3, groups=1):
    net, channels = Net(x=random(shape, dtype)), shape[1]
    filters = [weights(channels, channels // groups, taps, taps, dtype=dtype, seed=seed) for seed in range(3)]
    y = "x"
    for weight in filters:
        normed = batch_norm(net, net.Conv(y, weight, pads=[taps // 2] * 4, group=groups), channels, dtype)
        y = net.Relu(normed if y == "x" else net.Add(normed, y))
    return net, [net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])]


def spelled_norm(net, x, width, dtype):
    deviation = net.Sub(x, net.ReduceMean(x, [-1]))
    spread = net.Sqrt(net.Add(net.ReduceMean(net.Pow(deviation, np.array(2, dtype)), [-1]), np.array(1e-3, dtype)))
    return net.Add(
        net.Mul(net.Div(deviation, spread), weights(width, dtype=dtype)), weights(width, dtype=dtype, seed=1)
    )


def encoder(batch=2, length=19, width=64, dtype="float32"):
    """As exporters before opset 17 spell it. One sequence has padding."""
    mask = np.zeros((batch, 1, 1, length), dtype)
    mask[0, ..., length // 2 + 1 :] = -1e4
    net, seeds = Net(x=random((batch, length, width), dtype), mask=mask), iter(range(100))

    def linear(x, inputs=width, outputs=width):
        return net.Add(
            net.MatMul(x, weights(inputs, outputs, dtype=dtype, seed=next(seeds))),
            weights(outputs, dtype=dtype, seed=next(seeds)),
        )

    def heads(order):
        shape = net.Concat(net.Slice(net.Shape("x"), [0], [2]), [4, -1], axis=0)
        return net.Transpose(net.Reshape(linear("x"), shape), perm=order)

    q, keys, v = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    scores = net.Add(net.Div(net.MatMul(q, keys), np.array(4, dtype)), "mask")
    mixed = net.Reshape(net.Transpose(net.MatMul(net.Softmax(scores), v), perm=[0, 2, 1, 3]), [0, 0, -1])
    y = spelled_norm(net, net.Add(linear(mixed), "x"), width, dtype)
    wide = linear(y, outputs=2 * width)
    gate = net.Add(net.Erf(net.Div(wide, np.array(math.sqrt(2), dtype))), np.array(1, dtype))
    return net, [net.Add(linear(net.Mul(net.Mul(wide, gate), np.array(0.5, dtype)), inputs=2 * width), y)]


def elementwise():
    net = Net(x=random((37, 150), "float32"), row=random((150,), "float32"), counts=random((37, 1), "int8"))
    y = net.Mul(net.Tanh(net.Add(net.Mul("x", 0.3), "row")), 1.5)
    y = net.Where(net.Greater(y, 0.25), net.Sub(y, 7.0), net.Relu(net.Neg(y)))
    rounded = net.Cast(net.Cast(net.Mul("x", 100.0), to=6), to=1)
    return net, [net.Add(y, net.Cast("counts", to=1)), rounded, net.Mul("x", net.Sigmoid("x"))]


def constants():
    net = Net(x=random((5, 8), "float32"))
    return net, [net.Add("x", net.Exp(net.Transpose(net.MatMul(weights(8, 3), weights(3, 5)))))]


def run(path, inputs, device, skip=(), **options):
    """Several times, since a GPU records the second run and replays the third."""
    model = ruda.onnx.load(path, device, _skip=skip, **options)
    first, *later = (model.run(inputs) for _ in range(4))
    for results in later:
        assert_near(results, first, 0)
    return first, [step.operation.removeprefix("packed ") for step in model.profile(inputs)]


def saved(build, folder, **sizes):
    net, outputs = build(**sizes)
    return net.save(folder / "net.onnx", *outputs), net.inputs


@pytest.mark.parametrize(
    ("rewrite", "build", "with_it", "without_it"),
    [
        ("Constants", constants, "add", "exp"),
        ("Views", encoder, "attend", "copy"),
        ("Patterns", encoder, "attend", "softmax"),
        ("Patterns", encoder, "norm", "mean"),
        ("Patterns", encoder, "product + bias + gelu", "chain"),
        ("Patterns", elementwise, "silu", "chain"),
        ("Scales", residual_block, "convolve + bias + relu", "chain"),
        ("Epilogues", residual_block, "convolve + bias + residual + relu", "chain"),
        ("Epilogues", encoder, "product + bias + residual", "gelu"),
        ("Siblings", encoder, "attend", "product + bias"),
        ("Chains", elementwise, "chain", "tanh"),
    ],
)
def test_a_rewrite_saves_steps_and_keeps_the_results(rewrite, build, with_it, without_it, torch_device, tmp_path):
    path, inputs = saved(build, tmp_path)
    (results, steps), (plain, plain_steps) = run(path, inputs, torch_device), run(path, inputs, torch_device, [rewrite])
    assert with_it in steps
    assert plain_steps.count(without_it) > steps.count(without_it)
    assert_near(results, plain)
    assert_near(results, reference(path, inputs))


@pytest.mark.parametrize("rewrite", ["ChannelsLast", "Packing", "Replay"])
@pytest.mark.parametrize("build", [residual_block, encoder])
def test_a_choice_of_layout_or_launch_keeps_the_results(rewrite, build, torch_device, tmp_path):
    path, inputs = saved(build, tmp_path)
    assert_near(run(path, inputs, torch_device)[0], run(path, inputs, torch_device, [rewrite])[0])


@pytest.mark.parametrize("build", [residual_block, encoder])
def test_constant_weights_are_packed(build, tmp_path):
    path, inputs = saved(build, tmp_path)
    for skip in [(), ["Packing"]]:
        steps = [step.operation for step in ruda.onnx.load(path, _skip=skip).profile(inputs)]
        assert {step.startswith("packed") for step in steps if "product" in step or "convolve" in step} == {not skip}


TOLERANCES = {"float16": 1e-2, "float32": 1e-5, "float64": 1e-7}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("shape", "taps", "groups"),
    [
        ((1, 192, 14, 14), 3, 1),
        ((3, 64, 23, 17), 3, 1),
        ((2, 200, 9, 5), 1, 1),
        ((8, 256, 16, 16), 1, 1),
        ((1, 130, 3, 3), 3, 1),
        ((2, 7, 11, 11), 5, 1),
        ((2, 24, 6, 6), 3, 24),
        ((2, 48, 6, 6), 1, 2),
        ((1, 48, 6, 6), 3, 3),
    ],
)
def test_every_convolution_kernel_takes_the_fusions(shape, taps, groups, dtype, torch_device, tmp_path):
    path, inputs = saved(residual_block, tmp_path, shape=shape, dtype=dtype, taps=taps, groups=groups)
    everything = ["Scales", "Epilogues", "ChannelsLast", "Packing"]
    assert_near(run(path, inputs, torch_device)[0], run(path, inputs, "cpu", everything)[0], TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("batch", "length", "width"), [(1, 1, 64), (1, 33, 20), (3, 130, 328), (2, 7, 1100)])
def test_every_product_kernel_takes_the_fusions(batch, length, width, dtype, torch_device, tmp_path):
    path, inputs = saved(encoder, tmp_path, batch=batch, length=length, width=width, dtype=dtype)
    everything = ["Siblings", "Epilogues", "Packing"]
    assert_near(run(path, inputs, torch_device)[0], run(path, inputs, "cpu", everything)[0], TOLERANCES[dtype])


def test_a_packed_winograd_weight_keeps_infinities(tmp_path):
    net = Net(x=random((1, 32, 12, 12), "float32"))
    net.inputs["x"][0, 3, 5, 5] = np.inf
    path = net.save(tmp_path / "net.onnx", net.Conv("x", weights(32, 32, 3, 3), pads=[1] * 4))
    assert_near(ruda.onnx.load(path).run(net.inputs), reference(path, net.inputs))


def test_the_thread_count_changes_no_bit(threads, tmp_path):
    path, inputs = saved(residual_block, tmp_path, shape=(1, 256, 14, 14))
    results = []
    for count in [1, 2, 5]:
        threads(count)
        results.append(ruda.onnx.load(path).run(inputs))
        assert_near(results[-1], results[0], 0)


@pytest.mark.parametrize("lowest", [np.finfo("float32").min, -1e4])
@pytest.mark.parametrize("hidden", [0, 3, 6])
def test_attention_with_a_constant_mask(lowest, hidden, torch_device, tmp_path):
    """It may hide nothing, or everything."""
    net, mask = Net(x=random((2, 6, 16), "float32")), np.where(np.arange(6) < hidden, lowest, 0).astype("float32")
    scores = net.Add(net.Mul(net.MatMul("x", net.Transpose("x", perm=[0, 2, 1])), 0.25), mask)
    path = net.save(tmp_path / "net.onnx", net.MatMul(net.Softmax(scores), "x"))
    results, steps = run(path, net.inputs, torch_device)
    assert steps == ["attend"]
    assert_near(results, reference(path, net.inputs), 1e-3 if hidden == 6 else 1e-5)


def test_a_value_that_is_read_twice_is_not_fused_away(torch_device, tmp_path):
    net = Net(x=random((4, 20), "float32"))
    product = net.MatMul("x", weights(20, 20))
    path = net.save(tmp_path / "net.onnx", net.Relu(product), product, product, "x", net.Transpose(product))
    assert_near(run(path, net.inputs, torch_device)[0], reference(path, net.inputs))


def perceptron():
    net = Net(x=random((3, 7, 20), "float16"))
    y = net.Relu(net.Add(net.MatMul("x", weights(20, 40, dtype="float16")), weights(40, dtype="float16")))
    z = net.Mul(net.Tanh(net.MatMul(y, weights(40, 40, dtype="float16"))), weights(40, dtype="float16", seed=1))
    return net, [net.MatMul(net.Add(z, y), weights(40, 5, dtype="float16"))]


@pytest.mark.parametrize(
    ("build", "sizes"), [(residual_block, {"shape": (2, 20, 6, 6), "dtype": "float16"}), (perceptron, {})]
)
def test_values_stay_in_the_cubes_layouts(build, sizes, npu, tmp_path):
    path, inputs = saved(build, tmp_path, **sizes)
    with on_the_device():
        (results, steps), (plain, _) = run(path, inputs, npu), run(path, inputs, npu, ["Cube"])
    layers = [position for position, step in enumerate(steps) if step.startswith("cube")]
    assert len(layers) == 3
    assert not {"copy", "concatenate"} & set(steps[layers[0] : layers[-1]])
    assert_near(results, plain, 1e-2)
    assert_near(results, reference(path, inputs), 1e-2)


def test_a_float32_model_runs_in_a_half_precision(device, tmp_path):
    path, inputs = saved(residual_block, tmp_path, shape=(2, 20, 6, 6))
    with on_the_device():
        results, _ = run(path, inputs, device, precision="float16")
    expected = reference(path, inputs)
    assert_near(results, expected, 1e-2)
    assert abs(results[0] - expected[0]).max() > 1e-5


def test_the_profile_says_what_goes_through_the_host(npu, tmp_path):
    net = Net(x=random((4, 20), "float16"))
    path = net.save(tmp_path / "net.onnx", net.Relu(net.Sin("x")))
    steps = ruda.onnx.load(path, npu).profile(net.inputs)
    assert [(step.name, step.operation, step.shape, step.through_host) for step in steps] == [
        ("Sin0_0", "sin", (4, 20), True),
        ("Relu1_0", "relu", (4, 20), False),
    ]
    assert all(math.isnan(step.seconds) == ("model" in ruda.Device(npu).name) for step in steps)

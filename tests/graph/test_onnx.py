"""Loading and running ONNX models, as a user does."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ruda
from helpers import random, run_python

onnx = pytest.importorskip("onnx")
from models import Net, assert_near, reference, weights


def small(rows=3):
    net = Net(x=random((rows, 40), "float32"))
    hidden = net.Relu(net.Gemm("x", weights(40, 64), weights(64)))
    images = net.Conv(net.Reshape(hidden, [-1, 4, 4, 4]), weights(6, 4, 3, 3), pads=[1, 0, 1, 1], strides=[1, 2])
    pooled = net.AveragePool(
        net.Resize(images, "", "", [1, 2, 3, 5][2:], axes=[2, 3], mode="cubic"), kernel_shape=[2, 2]
    )
    first, _ = net.Split(
        net.Transpose(net.Pad(pooled, [0, 1, 0, 0, 0, 1, 1, 0], mode="reflect")), outputs=2, num_outputs=2
    )
    return net, net.Softmax(net.Gather(first, [1, 0], axis=1), axis=0)


@pytest.fixture
def path(tmp_path):
    net, output = small()
    return net.save(tmp_path / "small.onnx", output)


def test_each_shape_gets_a_plan(path, torch_device):
    model = ruda.onnx.load(path, torch_device)
    assert (model.inputs, model.device) == ([("x", ruda.float32, (None, None))], torch_device)
    for rows in [*range(1, 80), 1, 1, 1, 1, 0]:
        inputs = small(rows)[0].inputs
        results = model.run(inputs)
        assert_near(results, reference(path, inputs)) if 0 < rows < 4 or rows == 79 else None
        assert results[0].shape[-1] == rows


def test_the_results_are_of_the_inputs_kind(path, torch_device, torch):
    model, x = ruda.onnx.load(path, torch_device), random((3, 80), "float32")[::-1, ::2]
    expected = reference(path, {"x": x})
    for given in [
        x,
        x.tolist(),
        ruda.asarray(x.base, device=torch_device)[::-1, ::2],
        torch.tensor(x.copy(), device=torch_device),
    ]:
        for _ in range(5):
            (result,) = model.run({"x": given})
            assert type(result) is (np.ndarray if isinstance(given, list) else type(given))
            assert_near([ruda.asarray(result).numpy()], expected)


def test_a_run_allocates_only_its_outputs(path):
    script = f"""
        import numpy as np, ruda
        model, inputs = ruda.onnx.load({str(path)!r}), {{"x": np.ones((5000, 40), np.float32)}}
        kept = [model.run(inputs) for _ in range(30)]
        ruda.empty_cache()
        before = ruda.memory_stats("cpu")
        results = model.run(inputs)
        after = ruda.memory_stats("cpu")
        print(after["peak"] - after["allocated"], after["cached"])
        print((after["allocated"] - before["allocated"]) / results[0].nbytes)
    """
    temporary, cached, growth = map(float, run_python(script=script).stdout.split())
    assert (temporary, cached) == (0, 0)
    assert 1 <= growth < 1.2


def test_plans_share_their_weights_and_their_memory(path):
    model = ruda.onnx.load(path)
    for _ in range(2):
        model.run(small(50)[0].inputs)
    before = ruda.memory_stats("cpu")["allocated"]
    for rows in range(1, 9):
        model.run(small(rows)[0].inputs)
    assert ruda.memory_stats("cpu")["allocated"] < before + weights(40, 64).nbytes


def test_threads_share_a_model(path, torch_device):
    model, inputs = ruda.onnx.load(path, torch_device), [small(1 + turn % 3)[0].inputs for turn in range(96)]

    def run(given):
        with ruda.Stream(torch_device):
            return model.run(given)

    with ThreadPoolExecutor(8) as pool:
        for results, given in zip(list(pool.map(run, inputs)), inputs, strict=True):
            assert_near(results, model.run(given), 0)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, ValueError, 'the input "x" is missing'),
        ({"y": np.ones(1)}, ValueError, 'no input "y"; it takes \\["x"\\]'),
        ({"x": np.ones((1, 40))}, TypeError, "is float64, and the model takes float32"),
        ({"x": np.ones(40, np.float32)}, ValueError, "is \\(40,\\), and the model takes"),
        ({"x": np.ones((1, 41), np.float32)}, ValueError, 'in node "Gemm0_0", 1x41 and 40x64 cannot be multiplied'),
        ([np.ones(1)], TypeError, "must be a dict"),
    ],
)
def test_wrong_inputs_are_refused(inputs, error, message, path):
    with pytest.raises(error, match=message):
        ruda.onnx.load(path).run(inputs)


def test_a_shape_may_be_an_input_but_not_depend_on_data(tmp_path):
    net = Net(x=random((600,), "float32"), shape=np.array([2, -1]))
    model = ruda.onnx.load(net.save(tmp_path / "a.onnx", net.Reshape("x", "shape")))
    for shape in [(2, 300), (6, 100), (2, 300)]:
        assert_near(model.run({"x": net.inputs["x"], "shape": np.array(shape)}), [net.inputs["x"].reshape(shape)], 0)
    model = ruda.onnx.load(net.save(tmp_path / "b.onnx", net.Reshape("x", net.ArgMax("x"))))
    with pytest.raises(ruda.UnsupportedError, match="depends on the data"):
        model.run(net.inputs)


def test_an_attribute_is_never_ignored(tmp_path):
    net = Net(x=random((2, 2), "float32"))
    with pytest.raises(ruda.UnsupportedError, match="Add has no attribute broadcast"):
        ruda.onnx.load(net.save(tmp_path / "a.onnx", net.Add("x", "x", broadcast=1))).run(net.inputs)


def test_a_models_own_functions_are_expanded(tmp_path):
    leaky = onnx.helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    again = onnx.helper.make_node("Again", ["a"], ["b"], domain="own")
    functions = [
        onnx.helper.make_function("own", name, ["a"], ["b"], [node], [onnx.helper.make_opsetid("", 20)], ["slope"])
        for name, node in [("Leaky", leaky), ("Again", again)]
    ]
    net = Net(x=np.float32([-2, 3]))
    path = net.save(tmp_path / "a.onnx", net.Leaky("x", domain="own", slope=0.5), functions=functions)
    assert ruda.onnx.load(path).run(net.inputs)[0].tolist() == [-1, 3]
    with pytest.raises(ValueError, match="without end"):
        ruda.onnx.load(net.save(path, net.Again("x", domain="own"), functions=functions)).run(net.inputs)


@pytest.fixture
def external(path, tmp_path):
    """Gives a function that points a model in a folder of its own at a file of weights."""
    (folder := tmp_path / "folder").mkdir()
    onnx.save(onnx.load(path), folder / "model.onnx", save_as_external_data=True, location="weights.bin")

    def pointed(**entries):
        model = onnx.load(folder / "model.onnx", load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = str(entries.get(entry.key, entry.value))
        (folder / "pointed.onnx").write_bytes(model.SerializeToString())
        return folder / "pointed.onnx"

    return pointed


def test_weights_come_only_from_the_models_folder(external, path, tmp_path):
    inputs, folder = small()[0].inputs, tmp_path / "folder"
    assert_near(ruda.onnx.load(external()).run(inputs), reference(path, inputs))
    (tmp_path / "outside.bin").write_bytes((folder / "weights.bin").read_bytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    os.mkfifo(folder / "pipe")
    for location in ["../outside.bin", tmp_path / "outside.bin", "link.bin"]:
        with pytest.raises(ValueError, match="outside the model's folder"):
            ruda.onnx.load(external(location=location))
    for entries, message in [
        ({"location": "none"}, "cannot read"),
        ({"location": "pipe"}, "not a file"),
        ({"offset": 2**63}, "ends before"),
        ({"length": 4}, "there are 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            ruda.onnx.load(external(**entries))


def test_a_large_file_may_go_but_not_change(tmp_path):
    net = Net(x=random((1, 2100), "float32"))
    path = net.save(tmp_path / "large.onnx", net.MatMul("x", weights(2100, 2100)))
    expected, stale = reference(path, net.inputs), ruda.onnx.load(path)
    with path.open("ab") as file:
        file.write(b"\x08\x0a")
    with pytest.raises(ValueError, match="has changed since it was loaded"):
        stale.run(net.inputs)
    model = ruda.onnx.load(path)
    path.unlink()
    assert_near(model.run(net.inputs), expected)


def test_what_is_no_model_is_a_clear_error(path, tmp_path):
    with pytest.raises(FileNotFoundError):
        ruda.onnx.load(tmp_path / "none.onnx")
    with pytest.raises(ValueError, match="is not a file"):
        ruda.onnx.load(tmp_path)
    whole = path.read_bytes()
    for contents in [b"", b"hello, world", *(whole[:end] for end in range(1, len(whole), 211))]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"small\.onnx: it is no ONNX model, or is damaged"):
            ruda.onnx.load(path)


def test_damage_anywhere_is_an_error_or_a_result(tmp_path, pytestconfig):
    count = 30 if pytestconfig.getoption("--full") else 2
    outcomes = run_python(Path(__file__).parent / "damage.py", tmp_path, count, PYTHONPATH=Path(__file__).parent.parent)
    assert {"ran", "ValueError", "TypeError", "UnsupportedError"} <= set(outcomes.stdout.split())


def test_the_command_runs_a_model(path, tmp_path):
    inputs = small()[0].inputs
    np.save(tmp_path / "x.npy", inputs["x"])
    done = run_python(
        "-m", "ruda", "run", path, "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npy", "--profile"
    )
    assert_near([np.load(tmp_path / "y.npy")], reference(path, inputs))
    assert "packed product + bias + relu" in done.stdout
    assert "0 through the host" in done.stdout
    done = run_python("-m", "ruda", "run", path, check=False)
    assert (done.returncode, done.stderr) == (1, 'ruda: Model.run: the input "x" is missing; the model takes ["x"]\n')


def test_a_models_kernels_are_built_ahead(device, tmp_path):
    if device == "cpu":
        pytest.skip("the CPU's kernels are in the wheel")
    net = Net(x=random((2, 20), "float16"))
    path, cache = (
        net.save(tmp_path / "a.onnx", net.Tanh(net.MatMul("x", weights(20, 8, dtype="float16")))),
        tmp_path / "cache",
    )
    run_python("-m", "ruda", "precompile", path, "--input", "x=2x20:float16", RUDA_CACHE_DIR=cache)
    built = set(cache.rglob("*"))
    run_python("-m", "ruda", "run", path, "--input", "2x20:float16", "--device", device, RUDA_CACHE_DIR=cache)
    assert built
    assert set(cache.rglob("*")) == built


@pytest.mark.parametrize("softcap", [0.0, 5.0], ids=["fused", "unfused"])
def test_a_mask_of_nan_does_not_pass_for_one_that_hides_every_key(softcap, torch_device, tmp_path):
    mask = np.array([[0, 0, 0], [np.nan] * 3, [-np.inf] * 3], "float32")
    net = Net(opset=23, x=random((1, 1, 3, 8), "float32"), mask=mask)
    path = net.save(tmp_path / "net.onnx", net.Attention("x", "x", "x", "mask", softcap=softcap))
    seen, spoiled, hidden = ruda.onnx.load(path, torch_device).run(net.inputs)[0][0, 0]
    assert (np.isfinite(seen).all(), np.isnan(spoiled).all(), hidden.any()) == (True, True, False)

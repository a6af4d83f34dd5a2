"""An operator as a call on arrays: the shared rules, mistakes, the cache, and built files."""

import os
import pickle
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import ruda
from helpers import LAYOUTS, assert_same, is_ascend, place, random, run_python, widened
from operators import example, needs_tvm, run
from ruda import te
from ruda._op import child
from ruda.te import dsl
from ruda.te.builtin import reduction, sign

HERE = Path(__file__).parent


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_sign_of_every_half_and_of_the_extremes(device, dtype):
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    if dtype != "float16":
        x = np.concatenate(
            [np.array([0, 1, 2**31 - 2**23 - 1, -(2**31) + 1], "int32").view(dtype), random((99,), dtype)]
        )
    assert_same(run(sign, device, x), np.sign(x))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("operation", "axis"), [("SUM", 1), ("ASUM", 0), ("SUMSQ", -1), (4, -2)])
def test_reduction(device, dtype, operation, axis):
    x = random((3, 40, 50), dtype)
    terms = widened(x).reshape(*x.shape[:axis], -1)
    terms = {"SUM": terms, "ASUM": abs(terms), "SUMSQ": terms**2, 4: terms / terms.shape[-1]}[operation]
    result = run(reduction, device, x, axis=axis, operation=operation, coeff=2.0)
    assert (result.shape, result.dtype) == (x.shape[:axis] or (1,), dtype)
    allowed = np.finfo(dtype).eps * abs(terms.sum(-1)) + terms.shape[-1] ** 0.5 * 2.0**-23 * abs(terms).sum(-1)
    assert (abs(result - 2 * terms.sum(-1)) <= 2 * allowed).all()


@te.operator
def mixed(a, b, scale=2):
    return a * scale + b, dsl.transpose(a, [1, 0]), b


def test_layouts_and_out(torch_device):
    a, b = random((2, 20, 20), "int32")
    expected = a * 3 + b, a.T, b
    run(mixed, torch_device, a, b, scale=3)
    for layout in LAYOUTS:
        x, y = place(a, torch_device, layout), place(b, torch_device, layout)
        out = y, x, place(np.zeros((20, 20)), torch_device, layout)
        assert mixed(x, y, 3, out=out) is out
        for result, wanted in zip(out, expected, strict=True):
            np.testing.assert_array_equal(result.numpy(), wanted)


@needs_tvm
def test_packages_scalars_and_empty_arrays(torch):
    assert isinstance(sign(torch.tensor([-2.0])), torch.Tensor)
    assert sign([[-2, 5]]).tolist() == [[-1, 1]]
    assert sign(-2.5) == -1
    assert sign(np.array([-2, 3], ">f4")).tolist() == [-1, 1]
    assert sign(np.ones((0, 3))).shape == (0, 3)
    with pytest.raises(ValueError, match="ruda_torch"):
        sign(torch.ones(1, requires_grad=True))


def test_shapes_are_inferred_with_no_compiler():
    assert reduction.infer(((7, 10**9, 5), "bfloat16"), axis=1) == ((7,), ruda.bfloat16)
    assert mixed.infer(np.ones((2, 3)), ((2, 3), float))[1] == te.Spec((3, 2), ruda.float64)


def softplus(x):
    powers = dsl.vexp(x)
    return dsl.vlog(te.compute(x.shape, lambda i: powers[i] + 1)), dsl.sort(dsl.vexp(x * 2))


def test_check_lists_all_that_would_stop_it_on_the_chip():
    first = softplus.__code__.co_firstlineno
    problems = te.operator(softplus).check("Ascend310", ((8,), "float32"))
    assert all(problem.startswith(f"{__file__}:{first + 2}: ") for problem in problems), problems
    for reason in (
        "te.compute",
        "vlog takes float16 on the Ascend310, not float32",
        "vexp takes float16",
        "sort takes no dtype",
    ):
        assert sum(reason in problem for problem in problems) == 1
    assert "x: there is no float64 on the Ascend 310" in sign.check("Ascend310", np.ones(3))[0]
    assert sign.check("Ascend310", np.ones(3, "float16")) == te.operator(softplus).check("cpu", np.ones(3)) == []
    with pytest.raises(te.OperatorError, match="vlog takes float16"):
        te.operator(softplus).build("Ascend310", ((8,), "float32"))


def test_what_the_chip_lacks_goes_through_the_host(npu, monkeypatch):
    @te.operator
    def exponential(x):
        return dsl.vexp(x)

    with pytest.warns(ruda.HostFallbackWarning, match=r"ruda.te.exponential on ascend:0 .* vexp takes float16"):
        result = exponential(ruda.zeros(3, "float32", npu))
    assert (result.device, result.tolist(), is_ascend(npu)) == (npu, [1, 1, 1], True)
    monkeypatch.setenv("RUDA_STRICT", "1")
    with pytest.raises(ruda.UnsupportedError, match="RUDA_STRICT"):
        exponential(result)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: dsl.vadd(x, dsl.reduce_sum(x, 0)), "add does not broadcast"),
        (lambda x: dsl.vadd(x, dsl.cast_to(x, "float16")), "vadd needs one dtype"),
        (lambda x: dsl.vexp(dsl.floor(x)), "vexp takes float16, bfloat16, float32, float64, not int32"),
        (lambda x: dsl.vmul(x, 2), "vmul takes tensors, not 2"),
        (lambda x: dsl.vmuls(x, x), "is not a number"),
        (lambda x: dsl.reduce_sum(x, 2), "has no axis 2"),
        (lambda x: dsl.reduce_sum(x), "missing a required argument: 'axis'"),
        (lambda x: dsl.cast_to(x, "float8"), "float8"),
        (lambda x: dsl.cast_to(x, "complex64"), "cannot work on complex64"),
        (lambda x: dsl.conv(x, x, {}), "NC1HWC0"),
        (lambda x: dsl.gather(x, x), "must be a tensor of integers"),
        (lambda x: x.numpy, "has no attribute"),
        (lambda x: 3, "must return a tensor"),
        (lambda x: te.compute(x.shape, lambda i: x[i]), "must take 2 indices"),
        (lambda x: te.compute(4, lambda i: x[i]), "needs 2 indices, not 1"),
        (lambda x: te.compute(4, lambda i: x[i, i / 2]), "an index must be a whole number"),
        (lambda x: te.compute(4, lambda i: max(x[i, 0], 0)), "use te.where"),
        (lambda x: te.compute(4, lambda i: x), "index a tensor"),
        (lambda x: te.compute(4, lambda i: x[i, 0].astype("uint8") + 300), "300 does not fit uint8"),
        (lambda x: te.compute(-1, lambda i: 0), "is not a shape"),
        (lambda x: te.boundary(x, "reflect"), "mode is one of"),
        (lambda x: x.tile(2, 2), "no loops to schedule"),
        (lambda x: te.compute(4, lambda i: i).tile(j=2), "has no axis 'j'; its axes are i"),
        (lambda x: te.compute(4, lambda i: i).vectorize("i", 3), "power of two"),
        (lambda x: (x * 2).compute_at(x * 3, 0), "which no output needs"),
        pytest.param(
            lambda x: [y := x * 2, z := y * 3, y.compute_at(z, 0)][:2], "is needed in memory", marks=needs_tvm
        ),
        pytest.param(
            lambda x: [y := x * 2, z := y * 3, y * 4, y.compute_at(z, 0)][1:3], "not computed within", marks=needs_tvm
        ),
    ],
)
def test_a_mistake_is_reported_at_its_line(formula, message):
    line = f"test_operators.py:{formula.__code__.co_firstlineno}: "
    error, start = (AttributeError, "") if "attribute" in message else (te.OperatorError, line)
    with pytest.raises(error, match=f"{start}.*{message}"):
        te.operator(formula)(np.ones((4, 5), "float32"))


@needs_tvm
def test_bad_calls():
    x = np.ones((2, 3), "float32")
    for call, error, message in [
        (lambda: sign(), TypeError, "sign: missing a required argument: 'x'"),
        (lambda: sign(x, x), TypeError, "too many positional"),
        (lambda: sign(x, axis=1), TypeError, "unexpected keyword argument 'axis'"),
        (lambda: reduction(x, coeff=x), TypeError, "arrays are given by position"),
        (lambda: reduction(x, axis=2), ValueError, "axis 2 is out of range"),
        (lambda: sign(x, out=x[0]), ValueError, r"sign: out is \(3,\) and the result is 2x3"),
        (lambda: sign(x, out=(x, x)), TypeError, "out must have 1"),
        (lambda: sign(x.astype("complex64")), ValueError, "complex64"),
        (lambda: sign.build("tpu", x), ValueError, "is not a target"),
    ]:
        with pytest.raises(error, match=message):
            call()


@needs_tvm
def test_a_crash_of_the_compiler_is_an_exception():
    fresh, x = te.operator(lambda x, *, n: x + n), np.zeros(3)
    unique = int.from_bytes(os.urandom(4))
    fresh(x, n=unique)
    process = child._running[0].process
    process.send_signal(signal.SIGSTOP)
    threading.Timer(0.3, process.kill).start()
    with pytest.raises(ruda.DeviceError, match="the compiler was killed by signal 9"):
        fresh(x, n=unique + 1)
    assert fresh(x, n=unique + 1)[0] == unique + 1


@needs_tvm
def test_the_cache_serves_a_machine_with_no_tvm_and_survives_damage(tmp_path):
    script = "import numpy as np, ruda.te.builtin as b; print(b.sign(np.float32([-3, 4])))"
    (tmp_path / "tvm.py").write_text("raise ImportError('it is not installed')")
    without = {"RUDA_CACHE_DIR": tmp_path, "PYTHONPATH": tmp_path}
    assert "Install Ruda's `te` extra" in run_python(script=script, check=False, **without).stderr
    run_python(script=script, RUDA_CACHE_DIR=tmp_path)
    assert run_python(script=script, **without).stdout == "[-1.  1.]\n"
    [entry] = (tmp_path / "operators").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + b"0" * 9)
    assert run_python(script=script, RUDA_CACHE_DIR=tmp_path).stdout == "[-1.  1.]\n"


@needs_tvm
def test_a_built_operator(tmp_path):
    x = np.float16([[-2, 0, 3]] * 9)
    built = sign.build("x86-64" if os.uname().machine == "x86_64" else "cpu", x)
    built.save(tmp_path / "sign.rudaop")
    for again in (te.BuiltOperator.load(tmp_path / "sign.rudaop"), pickle.loads(pickle.dumps(built))):
        assert (again.name, again.inputs, again.outputs) == ("sign", [((9, 3), ruda.float16)], again.inputs)
        assert_same(again(x), np.sign(x))
    for call, error, message in [
        (lambda: built(x[1:]), ValueError, "sign: x is 8x3, and it was built for 9x3"),
        (lambda: built(x.astype("int16")), TypeError, "x is int16, and it was built for float16"),
        (lambda: sign.build("sm_90", x)(x), ValueError, "built for sm_90, and the arrays are on cpu"),
        (lambda: te.BuiltOperator(b"hello"), ValueError, "not a built operator"),
        (
            lambda: te.BuiltOperator(bytes(built).replace(b"operator 1", b"operator 2", 1)),
            ValueError,
            "format 2.*upgrade",
        ),
        *((lambda end=end: te.BuiltOperator(bytes(built)[:end]), ValueError, "damaged") for end in (15, 60, -1)),
    ]:
        with pytest.raises(error, match=message):
            call()
    if os.uname().machine == "x86_64":
        with pytest.raises(ruda.UnsupportedError, match="built for aarch64, and this processor runs x86-64"):
            sign.build("aarch64", x)(x)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the file is for x86-64")
def test_a_file_of_format_1_runs_from_python_and_from_rust():
    file = HERE / "reduction.rudaop"
    assert te.BuiltOperator.load(file)(np.arange(6, dtype="float32").reshape(2, 3)).tolist() == [10, 100]
    if (program := HERE.parent.parent / "target/quick/examples/built_operator").exists():
        assert subprocess.check_output([program, file], text=True) == "[10.0, 100.0]\n"


@needs_tvm
@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_cuda_kernels_compile(arch):
    assert example("align_tiles").align.build(arch, ((2, 40, 40), "uint16")).target == arch
    assert reduction.build(arch, ((3, 100_000), "bfloat16"), axis=1).outputs == [((3,), ruda.bfloat16)]

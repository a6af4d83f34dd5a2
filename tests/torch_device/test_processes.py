"""What needs `enable`, each in a process of its own."""

import collections
import json
import sys
from pathlib import Path

import pytest

import jobs
from helpers import run_python

HERE = Path(__file__).parent
pytestmark = pytest.mark.usefixtures("torch")


def rerun(device, name, *options):
    run_python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:benchmark",
        "--tb=short",
        HERE / name,
        *options,
        RUDA_DEVICE=device,
    )


def test_an_import_adds_no_device():
    script = "import torch, ruda_torch; print(torch._C._get_privateuse1_backend_name(), hasattr(torch, 'ruda'))"
    assert run_python(script=script).stdout == "privateuseone False\n"


def test_behaviour(torch_device):
    rerun(torch_device, "on_device_behaviour.py", HERE / "on_device_arguments.py")


def test_compile(torch_device):
    rerun(torch_device, "on_device_compile.py")


def test_models(torch_device, pytestconfig):
    pytest.importorskip("transformers")
    rerun(torch_device, "on_device_models.py", *["--full"] * pytestconfig.getoption("--full"))


def test_models_on_ascend(npu):
    pytest.importorskip("transformers")
    rerun(npu, "on_device_models.py::test_float16")


def verdicts(script, *options):
    """How many operators got each verdict on torch's own samples. None may be wrong."""
    pytest.importorskip("expecttest")
    rows = list(map(json.loads, run_python(HERE / script, *options).stdout.splitlines()))
    assert [row for row in rows if row[1] in ("wrong", "error")] == []
    return collections.Counter(row[1] for row in rows)


def test_a_share_of_torchs_own_samples(torch_device):
    assert verdicts("conformance.py", "--device", torch_device, "--share", 0, 5)["native"] >= 90


@pytest.mark.full
@pytest.mark.parametrize(
    ("form", "dtype", "native"),
    [
        ("value", "float32", 500),
        ("value", "float64", 500),
        ("value", "float16", 455),
        ("value", "bfloat16", 455),
        ("value", "complex64", 300),
        ("value", "int64", 365),
        ("value", "uint8", 360),
        ("value", "bool", 275),
        ("gradient", "float64", 415),
        ("in-place", "float32", 120),
        ("out", "float32", 245),
    ],
)
def test_torchs_own_samples(torch_device, form, dtype, native):
    assert verdicts("conformance.py", "--device", torch_device, "--form", form, "--dtype", dtype)["native"] >= native


@pytest.mark.full
def test_torchs_own_bad_samples(torch_device):
    assert verdicts("conformance.py", "--device", torch_device, "--form", "error")["refused"] >= 190


@pytest.mark.full
@pytest.mark.parametrize(
    "options", ["", "--dtype bfloat16", "--dtype int64", "--dtype bool", "--dtype float64 --gradient"]
)
def test_torchs_own_samples_compiled(options):
    assert verdicts("compiled_conformance.py", *options.split())["whole"] >= 100


@pytest.mark.parametrize("place", ["ruda", pytest.param("torch's own", marks=pytest.mark.full)])
def test_data_parallel(torch_device, place):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", jobs.free_port()]
    device = place if place == "ruda" else torch_device
    jobs.assert_all_passed(jobs.run(*torchrun, HERE / "data_parallel.py", device, RUDA_DEVICE=torch_device), 2)

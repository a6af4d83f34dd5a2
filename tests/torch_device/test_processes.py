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
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", HERE / name, *options, RUDA_DEVICE=device)


def test_an_import_adds_no_device():
    script = "import torch, ruda_torch; print(torch._C._get_privateuse1_backend_name(), hasattr(torch, 'ruda'))"
    assert run_python(script=script).stdout == "privateuseone False\n"


def test_behaviour(torch_device):
    rerun(torch_device, "on_device_behaviour.py")


def test_models(torch_device, pytestconfig):
    pytest.importorskip("transformers")
    rerun(torch_device, "on_device_models.py", *["--full"] * pytestconfig.getoption("--full"))


def test_models_on_ascend(npu):
    pytest.importorskip("transformers")
    rerun(npu, "on_device_models.py::test_float16")


def test_torchs_own_samples(torch_device):
    pytest.importorskip("expecttest")
    rows = list(map(json.loads, run_python(HERE / "conformance.py", "--device", torch_device).stdout.splitlines()))
    assert [row for row in rows if row[1] in ("wrong", "error")] == []
    assert collections.Counter(row[1] for row in rows)["native"] >= 490


@pytest.mark.parametrize("place", ["ruda", "torch's own"])
def test_data_parallel(torch_device, place):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", jobs.free_port()]
    device = place if place == "ruda" else torch_device
    jobs.assert_all_passed(jobs.run(*torchrun, HERE / "data_parallel.py", device, RUDA_DEVICE=torch_device), 2)

import hashlib
import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import ruda

# An empty RUDA_ASCEND tests a board. The model's compiler is part of the package, so its kernels go stale with it.
if importlib.util.find_spec("tvm") and os.environ.setdefault("RUDA_ASCEND", "model"):
    sources = b"".join(path.read_bytes() for path in sorted(Path(ruda.__file__).parent.glob("_te/*.py")))
    cache = Path(__file__).parent.parent / "target/kernels" / hashlib.sha256(sources).hexdigest()[:16]
    os.environ.setdefault("RUDA_CACHE_DIR", str(cache))

for name, examples in [("default", 120), ("full", 3000)]:
    settings.register_profile(
        name, max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    settings.load_profile("full" if config.getoption("--full") else "default")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def present_devices():
    """Those present, or those of them that RUDA_TEST_DEVICES lists."""
    wanted = os.environ.get("RUDA_TEST_DEVICES")
    return [str(device) for device in ruda.devices() if not wanted or device in wanted.split(",")]


@pytest.fixture(scope="session", params=present_devices())
def device(request):
    return request.param


@pytest.fixture(scope="session", params=[name for name in present_devices() if not name.startswith("ascend")])
def torch_device(request):
    """A device that torch has too."""
    return request.param


@pytest.fixture(scope="session")
def npu():
    if "ascend:0" not in present_devices():
        pytest.skip("needs an Ascend device, or Apache TVM for the model")
    return "ascend:0"


@pytest.fixture(scope="session")
def gpu():
    if "cuda:0" not in present_devices():
        pytest.skip("needs a CUDA GPU")
    return "cuda:0"


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = ruda.get_num_threads()
    yield ruda.set_num_threads
    ruda.set_num_threads(before)

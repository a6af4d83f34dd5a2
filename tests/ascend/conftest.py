import json
import shutil
import subprocess
from pathlib import Path

import pytest

import ruda

HERE = Path(__file__).parent


@pytest.fixture(scope="session", autouse=True)
def model(npu):
    if not ruda.Device(npu).is_model:
        pytest.skip("needs the model")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The model as `libascendcl.so`, in a folder like CANN's."""
    if not shutil.which("cargo"):
        pytest.skip("needs cargo")
    command = (
        "cargo build --locked --profile quick --package ruda-ascend-model --example ascendcl --message-format json"
    )
    lines = subprocess.run(command.split(), cwd=HERE, capture_output=True, check=True).stdout.splitlines()
    [built] = [name for line in lines for name in json.loads(line).get("filenames", []) if "libascendcl" in name]
    folder = tmp_path_factory.mktemp("cann") / "lib64"
    folder.mkdir()
    return Path(shutil.copy(built, folder))


@pytest.fixture(scope="session")
def with_pyacl(library):
    """The environment of a process that finds that library, and a stand-in for pyACL, as it would CANN's."""
    return {"RUDA_ASCEND": "", "LD_LIBRARY_PATH": library.parent, "PYTHONPATH": HERE / "standin"}


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Compiles DSL tensors with the model's compiler, and returns the path of the JSON."""
    from ruda._te import build, schedule

    def compile_kernel(inputs, outputs, name="mine", **config):
        with schedule.scope("cce"):
            scheduled = schedule.auto_schedule(outputs)
        processor = "x86-64" if build.tvm.target.codegen.llvm_get_system_triple().startswith("x86") else "generic"
        build.build(scheduled, {"name": name, "tensor_list": inputs + outputs, **config}, processor)
        return tmp_path / "kernel_meta" / f"{name}.json"

    monkeypatch.chdir(tmp_path)
    return compile_kernel


@pytest.fixture
def scale(build):
    """A kernel that multiplies 100 float32 values by its one scalar argument."""
    from ruda._te import graph, vector

    x, factor = graph.placeholder([100], "float32"), graph.Variable("factor", "float32")
    return build([x], [vector.vmuls(x, factor)], flowtable=[factor])

"""The compiler's process and the kernel cache. The model's compiler stands in for CANN's."""

import ast
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from helpers import run_python

KERNELS = Path(__file__).parents[2] / "kernels/ascend"
DOUBLE = "import ruda; x = ruda.ones(3, 'float32', 'ascend'); print((x + x).tolist())"

# CANN's two generations, as packages that another interpreter finds on its path.
MODEL = "from ruda._te import cann\ncann.install('{processor}')\n"
OLD_CANN = """
import functools, sys, types
tbe = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("tbe")}
dsl, tvm, __version__ = tbe["tbe.dsl"], tbe["tbe.tvm"], "old"
def old(function):
    def call(*operands, priority_flag=0):
        return function(*operands, impl_mode="high_precision" if priority_flag else "high_performance")
    return call
names = {name: value for name, value in vars(dsl).items() if name not in ("reduce_sum", "transpose", "build")}
names |= {name: old(names[name]) for name in ("vlog", "reduce_max", "reduce_min")}
cce = types.SimpleNamespace(**names, sum=dsl.reduce_sum, cce_build_code=dsl.build)
sys.modules["te.lang"] = types.SimpleNamespace(cce=cce)
sys.modules["te.platform"] = types.SimpleNamespace(te_set_version=lambda soc: None)
sys.modules["topi"] = types.SimpleNamespace(generic=types.SimpleNamespace(auto_schedule=dsl.auto_schedule))
"""


def entries(cache, chip="Ascend310Model"):
    return sorted((cache / "ascend" / chip).glob("*.json"))


def cann(folder, package, source=""):
    processor = "x86-64" if os.uname().machine == "x86_64" else "generic"
    (folder / package).mkdir(parents=True)
    (folder / package / "__init__.py").write_text(MODEL.format(processor=processor) + source)
    return folder


def precompile(tmp_path, *arguments, check=True, **environment):
    command = ["-m", "ruda", "precompile", "--arch", "Ascend310", *arguments]
    return run_python(*command, check=check, RUDA_ASCEND="", RUDA_CACHE_DIR=tmp_path / "cache", **environment)


def test_the_kernels_suit_cann_s_oldest_python():
    files = list(KERNELS.rglob("*.py"))
    assert files
    for path in files:
        ast.parse(path.read_text(), feature_version=(3, 7))


def test_near_lengths_and_new_numbers_share_kernels(tmp_path):
    script = """
        import ruda, rublas, ruprim
        weight = ruda.ones((32, 64), "float16", "ascend")
        for length in range(2100, 4000, 19):
            x = ruda.ones(length, "float32", "ascend")
            assert ruprim.sum(x * length).item() == length * length
        for rows in range(65, 129):
            y = rublas.linear(ruda.ones((rows, 64), "float16", "ascend"), weight, weight[0, :32], activation="relu")
            assert ruprim.max(y[:, 16:], 1).tolist() == [65] * rows
    """
    run_python(script=script, RUDA_CACHE_DIR=tmp_path, RUDA_STRICT=1)
    assert len(entries(tmp_path)) <= 12


def test_a_filled_cache_needs_no_compiler_and_a_corrupt_entry_is_rebuilt(tmp_path):
    cache, without_tvm = tmp_path / "cache", tmp_path / "path"
    without_tvm.mkdir()
    (without_tvm / "tvm.py").write_text("raise ModuleNotFoundError('tvm is not installed')")
    missing = run_python(script=DOUBLE, check=False, RUDA_CACHE_DIR=cache, PYTHONPATH=without_tvm).stderr
    assert "DeviceError: add: no TE compiler in" in missing
    assert "tvm is not installed. The model needs Ruda's `te` extra" in missing

    run_python(script=DOUBLE, RUDA_CACHE_DIR=cache)
    [entry] = entries(cache)
    assert json.loads(entry.read_text())["ruda"]["compiler"].startswith("the Ascend model on Apache TVM 0.27")
    moved = shutil.copytree(cache, tmp_path / "moved")
    assert run_python(script=DOUBLE, RUDA_CACHE_DIR=moved, PYTHONPATH=without_tvm).stdout == "[2.0, 2.0, 2.0]\n"

    code = entry.with_suffix(".o").read_bytes()
    entry.with_suffix(".o").write_bytes(code[:100] + b"\xff" * 50 + code[150:])
    assert run_python(script=DOUBLE, RUDA_CACHE_DIR=cache).stdout == "[2.0, 2.0, 2.0]\n"
    assert entry.with_suffix(".o").read_bytes() == code


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(script=DOUBLE, RUDA_CACHE_DIR=tmp_path / "file").stdout == "[2.0, 2.0, 2.0]\n"


def test_one_compiler_starts_with_the_streams_idle_and_is_replaced_if_it_dies(tmp_path):
    script = """
        import os, signal, ruda
        def children():
            return open(f"/proc/self/task/{os.getpid()}/children").read().split()
        with ruda.Stream("ascend") as stream:
            ruda.ones(3, device="ascend")
        x = ruda.ones(3, "float32", "ascend")
        x + x, x * x
        [child] = children()
        print(stream.query())
        os.kill(int(child), signal.SIGKILL)
        os.waitid(os.P_PID, int(child), os.WEXITED | os.WNOWAIT)
        print((x - x).tolist(), len(children()))
    """
    assert run_python(script=script, RUDA_CACHE_DIR=tmp_path).stdout == "True\n[0.0, 0.0, 0.0] 1\n"


def test_precompile_needs_no_board_and_replaces_another_compiler_s_work(tmp_path):
    (tmp_path / "program.py").write_text(DOUBLE + "; import sys; print(sys.argv[1:])")
    for version in ("7.0", "8.0"):
        path = cann(tmp_path / version, "tbe", f"import sys; sys.modules['tbe'].__version__ = '{version}'")
        text = precompile(tmp_path, tmp_path / "program.py", "--flag", PYTHONPATH=path).stdout
        assert text.startswith("[2.0, 2.0, 2.0]\n['--flag']\n1 kernels are in")
        [entry] = entries(tmp_path / "cache", "Ascend310")
        assert json.loads(entry.read_text())["ruda"]["compiler"] == version


def test_precompile_covers_the_native_calls_of_a_shape(tmp_path):
    run_python("-m", "ruda", "precompile", "--arch", "Ascend310Model", "--shape", "20x24", RUDA_CACHE_DIR=tmp_path)
    before = entries(tmp_path)
    script = """
        import ruda, rublas, ruprim
        x = ruda.ones((20, 24), "float16", "ascend")
        ruprim.where(x > 0, ruprim.maximum(x / 2 - 1, 0), 3), x - ruprim.std(x, -1, keepdims=True)
        rublas.linear(x, x, x[0, :20]), rublas.gemm(x, x, alpha=3, trans_b="T")
        print(ruprim.var(ruprim.tanh(x * x), 0).numpy().max(), rublas.linear(x, x, 1, activation="gelu").numpy().max())
    """
    assert run_python(script=script, RUDA_CACHE_DIR=tmp_path).stdout == "0.0 25.0\n"
    assert entries(tmp_path) == before


def test_older_cann_builds_all_but_transposes(tmp_path):
    done = precompile(tmp_path, "--shape", "20x24", check=False, PYTHONPATH=cann(tmp_path / "old", "te", OLD_CANN))
    assert done.returncode == 1
    assert {line.split('"')[1] for line in done.stderr.splitlines()} == {"transpose"}
    built = {entry.name.rpartition("_")[0] for entry in entries(tmp_path / "cache", "Ascend310")}
    assert built >= {"apply", "cast", "concat", "fold", "product", "scales"}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "no TE compiler in {python}: No such file"),
        (f'exec {sys.executable} "$@"', "No module named 'tbe'. Source CANN's set_env.sh and name its Python"),
        ("echo starting; echo the last words >&2; exit 3", "the compiler stopped (exit status: 3)\nthe last words"),
        ('echo \'{"version": "1"}\'; read line; kill -SEGV $$', "the compiler stopped (signal: 11"),
    ],
)
def test_a_missing_or_crashing_compiler_is_an_error(tmp_path, script, message):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    done = precompile(tmp_path, check=False, RUDA_TE_PYTHON=python)
    assert message.format(python=python) in done.stderr
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)


def test_a_full_disk_is_not_remembered_as_a_refusal(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'Ascend310' in sys.argv:\n"
        "    from ruda._te import vector\n"
        "    vexp, failures = vector.vexp, [OSError('the disk is full')]\n"
        "    def flaky(x):\n"
        "        if failures:\n"
        "            raise failures.pop()\n"
        "        return vexp(x)\n"
        "    vector.vexp = flaky\n"
    )
    script = """
        import ruda, ruprim
        for _ in range(2):
            try:
                print(ruprim.exp(ruda.zeros(1, "float16", "ascend")).tolist())
            except ruda.DeviceError as error:
                print("the disk is full" in str(error))
    """
    done = run_python(script=script, RUDA_CACHE_DIR=tmp_path, PYTHONPATH=tmp_path, RUDA_STRICT=1)
    assert done.stdout == "True\n[1.0]\n"


def test_a_kernel_that_te_refuses_goes_through_the_host_and_fails_a_strict_run(tmp_path):
    """Here the kernels' float16 `exp` is given float32, as a careless edit might."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'Ascend310' in sys.argv:\n"
        "    from ruda._te import vector\n"
        "    vexp = vector.vexp\n"
        "    vector.vexp = lambda x: vexp(vector.cast_to(x, 'float32'))\n"
    )
    script = "import ruda, ruprim; print(ruprim.exp(ruda.zeros(1, 'float16', 'ascend')).tolist())"
    environment = {"RUDA_CACHE_DIR": tmp_path, "PYTHONPATH": tmp_path}
    reason = "vexp takes float16 on the Ascend310, not float32 (ruprim/elementwise.py, line"
    done = run_python(script=script, **environment)
    assert (done.stdout, reason in done.stderr) == ("[1.0]\n", True)
    assert "UnsupportedError" in run_python(script=script, check=False, RUDA_STRICT=1, **environment).stderr

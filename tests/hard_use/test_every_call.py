"""The rules that hold for every public function, with the calls of `valid_calls`. A crash ends only a child process."""

import inspect
import os
import sys
from pathlib import Path

import pytest

import public
from helpers import run_python
from valid_calls import LEFT_OUT, calls

HERE = Path(__file__).parent
full = pytest.mark.full

# Nothing can check an address. These, and what runs machine code on Ascend, have their tests in `tests/ascend`.
OF_ASCEND = ("ruda.ascend.", "ruda.Kernel.from_te")
# These are a language, whose tests are in `tests/te`.
OF_TE = "ruda.te."
BETWEEN_RANKS = ("ruccl.Communicator.send", "ruccl.Communicator.recv")
ONLY_RETURNED = {
    *("ruda.Tensor", "ruda.onnx.Model", "rublas.Int4Weight", "rusparse.Matrix", "rusparse.Factors"),
    *("ruccl.Communicator", "ruccl.Handle"),
}


def run_script(name, *arguments, folder, **environment):
    """The lines that it prints."""
    paths = os.pathsep.join(sys.path)
    done = run_python(HERE / name, *arguments, check=False, PYTHONPATH=paths, RUST_BACKTRACE=0, **environment)
    last = (folder / "last").read_text() if (folder / "last").exists() else ""
    assert (done.returncode, done.stderr) == (0, ""), f"{last}\n{done.stderr[-3000:]}"
    return done.stdout.splitlines()


def is_only_returned(name, value):
    is_plain = inspect.isclass(value) and issubclass(value, BaseException | tuple | str)
    return is_plain or name in ONLY_RETURNED or name.endswith("Config")


@pytest.mark.parametrize("library", public.LIBRARIES)
def test_every_public_function_has_a_valid_call(library):
    functions = {name for name, value in public.names(library) if callable(value) and not is_only_returned(name, value)}
    missing = functions - {call.name for call in calls(library)}
    assert {name for name in missing if not name.startswith((*OF_ASCEND, OF_TE, *BETWEEN_RANKS, *LEFT_OUT))} == set()


def test_a_sample_of_bad_arguments_is_refused_by_name(device, tmp_path):
    """On an accelerator, a new dtype or shape may have to be compiled."""
    share = 0.2 if device == "cpu" else 0.02
    *faults, tried = run_script("bad_arguments.py", tmp_path, device, share, *public.LIBRARIES, folder=tmp_path)
    assert (faults, int(tried) > 100_000 * share) == ([], True)


@full
@pytest.mark.parametrize("library", public.LIBRARIES)
def test_all_bad_arguments_are_refused_by_name(library, device, tmp_path):
    *faults, tried = run_script("bad_arguments.py", tmp_path, device, 1, library, folder=tmp_path)
    assert (faults, int(tried) > 1000) == ([], True)


@pytest.mark.parametrize(
    ("isa", "rounds"), [("", 3), *(pytest.param(isa, 100, marks=full) for isa in ("", "portable"))]
)
def test_no_call_reaches_beyond_its_operands(isa, rounds, tmp_path):
    *faults, ran = run_script("guard_pages.py", tmp_path, rounds, *public.LIBRARIES, folder=tmp_path, RUDA_CPU_ISA=isa)
    assert (faults, int(ran) > 300 * rounds) == ([], True)


def live(name, device, folder, **environment):
    run_script("lives.py", name, folder, device, folder=folder, **environment)


@pytest.mark.parametrize("name", ["in_eight_threads", "ending_at_work", pytest.param("looping", marks=full)])
def test_a_life_on_a_device(name, device, tmp_path):
    live(name, device, tmp_path)


@pytest.mark.parametrize("name", ["forked", "interrupted"])
def test_a_life_on_the_cpu(name, tmp_path):
    pytest.importorskip("onnx")
    live(name, "cpu", tmp_path)


@full
def test_each_library_carries_on_when_the_host_is_short_of_memory(tmp_path):
    # Otherwise `malloc` keeps large blocks, which hide from the limit.
    live("short_of_memory", "cpu", tmp_path, MALLOC_MMAP_THRESHOLD_=65536)


def test_a_warning_points_at_the_caller(npu, tmp_path):
    live("going_through_the_host", npu, tmp_path)


def test_each_library_carries_on_when_the_model_is_full(npu, tmp_path):
    live("with_the_device_full", npu, tmp_path, RUDA_ASCEND_MODEL=f"memory={64 << 20}")


@full
def test_each_library_carries_on_when_the_gpu_is_full(gpu, tmp_path):
    live("with_the_device_full", gpu, tmp_path)


@full
def test_the_compilers_outlive_a_handled_ctrl_c(device, tmp_path):
    pytest.importorskip("tvm")
    live("compiling_through_ctrl_c", device, tmp_path, RUDA_CACHE_DIR=tmp_path)

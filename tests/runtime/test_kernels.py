"""Users' CUDA kernels, and the kernel cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ruda
from helpers import run_python

AXPY = """
template <class T>
__global__ void axpy(T* y, const T* x, T alpha, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] += alpha * (x ? x[i] : 1);
}
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUDA_CACHE_DIR", str(tmp_path))
    return tmp_path / "cuda"


def precompile(source=AXPY, name="axpy<float>", arch="sm_90"):
    ruda.Kernel.precompile(source, name, arch)


def test_launch(gpu):
    kernel = ruda.Kernel(AXPY, "axpy<float>")
    x, y = ruda.arange(1000, dtype="float32", device=gpu), ruda.ones(1000, "float32", gpu)
    kernel.launch(4, 256, y, x, 2, 1000)
    kernel.launch((4, 1), (256,), y, None, 0.5, np.int64(1000), stream=ruda.Stream(gpu))
    np.testing.assert_array_equal(y.numpy(), 2 * np.arange(1000) + 1.5)


def test_arguments_are_checked_against_the_parameters(gpu):
    kernel, y = ruda.Kernel(AXPY, "axpy<float>"), ruda.ones(8, "float32", gpu)
    for error, message, arguments in [
        (TypeError, "takes 4 arguments, not 3", (y, y, 1)),
        (TypeError, "points to float32, and the tensor is float64", (y, y.astype("float64"), 1, 8)),
        (TypeError, "is a pointer", (y, 3, 1, 8)),
        (TypeError, "is int32, and cannot take 1.5", (y, y, 1, 1.5)),
        (ValueError, "does not fit in int32", (y, y, 1, 2**31)),
        (ValueError, "not contiguous", (y[::2], y, 1, 4)),
        (ValueError, "is on cpu", (y, y.to("cpu"), 1, 8)),
    ]:
        with pytest.raises(error, match=message):
            kernel.launch(1, 8, *arguments)
    with pytest.raises(ValueError, match="1 to 1024 threads"):
        kernel.launch(1, 2048, y, y, 1, 8)
    assert y.tolist() == [1] * 8


def test_compile_errors_give_the_users_line(cache):
    with pytest.raises(ValueError, match=r"(?s)Kernel.precompile: .*source.cu\(2\): error.*oops"):
        precompile("__global__ void f() {\n oops; }", "f")
    with pytest.raises(ValueError, match="missing does not compile"):
        precompile(name="missing")
    with pytest.raises(ValueError, match="not a supported CUDA architecture"):
        precompile(arch="gfx90a")
    with pytest.raises(ruda.UnsupportedError, match="cannot run on cpu"):
        ruda.Kernel(AXPY, "axpy<float>", device="cpu")


def test_the_cache_is_keyed_on_source_name_and_architecture(cache):
    precompile()
    [entry] = cache.iterdir()
    first = entry.stat().st_ino
    precompile()
    assert entry.stat().st_ino == first
    for change in [{"source": AXPY + " "}, {"name": "axpy<int>"}, {"arch": "sm_80"}]:
        precompile(**change)
    assert len(list(cache.iterdir())) == 4


def test_other_users_of_the_compiler_change_no_kernel(tmp_path):
    # After one compilation for debugging, NVRTC no longer takes such a struct's pointers to be global.
    source = "struct Place { float* x; }; __global__ void twice(const __grid_constant__ Place at) { *at.x *= 2; }"
    script = f"""
        import ctypes, os, ruda
        ruda.Kernel.precompile("__global__ void first() {{}}", "first", "sm_90")
        if os.environ["DEBUGS"]:
            [name] = {{line.split("/")[-1][:14] for line in open("/proc/self/maps") if "/libnvrtc.so" in line}}
            nvrtc, program = ctypes.CDLL(name), ctypes.c_void_p()
            nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void other() {{}}", b"other.cu", 0, None, None)
            assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--device-debug")) == 0
        ruda.Kernel.precompile({source!r}, "twice", "sm_90")
    """
    binaries = []
    for debugs in ["", "yes"]:
        run_python(script=script, DEBUGS=debugs, RUDA_CACHE_DIR=tmp_path / f"cache{debugs}")
        binaries.append({entry.read_bytes() for entry in (tmp_path / f"cache{debugs}" / "cuda").iterdir()})
    assert len(binaries[0]) == 2
    assert binaries[0] == binaries[1]


def test_a_corrupt_entry_is_replaced(cache):
    precompile()
    [entry] = cache.iterdir()
    good = entry.read_bytes()
    for bad in [b"", good[:100], good[:-1] + bytes([good[-1] ^ 1])]:
        entry.write_bytes(bad)
        precompile()
        assert entry.read_bytes() == good


def test_concurrent_writers_leave_one_entry(cache):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: precompile(), range(6)))
    assert len(list(cache.iterdir())) == 1


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.write_text("a file where the folder should be")
    precompile()
    assert cache.is_file()


def test_a_filled_cache_needs_no_compiler(cache):
    # NVRTC is looked for beside the packages that were on the path at import.
    script = f"""
        import importlib.util, sys, numpy
        spec = importlib.util.find_spec("ruda")
        sys.path[:] = [folder for folder in sys.path if not folder.endswith("-packages")]
        sys.modules["ruda"] = ruda = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(ruda)
        ruda.Kernel.precompile({AXPY!r}, "axpy<float>", "sm_90")
    """
    empty = run_python(script=script, check=False, CUDA_HOME="")
    if empty.returncode == 0:
        pytest.skip("a CUDA toolkit is installed")
    assert "pip install nvidia-cuda-nvrtc" in empty.stderr
    precompile()
    run_python(script=script, CUDA_HOME="")

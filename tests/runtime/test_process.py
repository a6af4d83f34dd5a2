"""Threads, forks, the environment and the interpreter's life."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rublas
import ruda
from helpers import assert_product, place, random, run_python


def test_calls_from_many_threads(device):
    def work(seed):
        a = random((150 + seed, 200), "float32", seed)
        with ruda.Stream(device):
            for _ in range(10):
                assert_product(rublas.matmul(place(a, device), place(a.T, device)), a, a.T)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(8)))) == 8


def test_a_long_call_releases_the_gil():
    a, out = np.ones((1500, 1500)), np.zeros((1500, 1500))
    worker = threading.Thread(target=lambda: [rublas.matmul(a * turn, a, out=out) for turn in range(1, 9)])
    worker.start()
    # The corners are read under one hold of the GIL, and differ only during a call.
    were_unequal = False
    while worker.is_alive():
        were_unequal |= len(set(out.diagonal()[::1499].tolist())) > 1
    assert were_unequal


def test_a_forked_child_can_compute():
    script = """
        import os, numpy as np, rublas
        x = np.ones((400, 400))
        rublas.matmul(x, x)
        if child := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        print(rublas.matmul(x, x).min(), len(os.listdir("/proc/self/task")), flush=True)
        os._exit(0)
    """
    assert run_python(script=script, RUDA_NUM_THREADS=3).stdout.split() == ["400.0", "3"]


def test_a_forked_child_is_told_that_cuda_is_gone(gpu):
    script = """
        import os, ruda
        x = ruda.ones(3, device="cuda")
        if os.fork():
            os.wait()
        else:
            try:
                x.numpy()
            except ruda.DeviceError as error:
                print(error)
    """
    assert "spawn" in run_python(script=script).stdout


def test_thread_count(threads):
    script = "import os, ruda; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(ruda.get_num_threads())"
    assert run_python(script=script, RUDA_NUM_THREADS="").stdout.strip() == "1"
    assert run_python(script=script, RUDA_NUM_THREADS=5).stdout.strip() == "5"
    threads(3)
    assert ruda.get_num_threads() == 3
    for bad in [0, -1, 10**6]:
        with pytest.raises(ValueError, match="set_num_threads: "):
            threads(bad)


@pytest.mark.parametrize("name", ["RUDA_NUM_THREADS", "RUDA_CPU_ISA"])
def test_a_bad_variable_is_named(name):
    done = run_python(script="import rublas; rublas.matmul([1.0], [1.0])", check=False, **{name: "many"})
    assert f'ValueError: matmul: {name} is "many"' in done.stderr


def test_importing_loads_no_backend_and_starts_no_thread():
    script = """
        import os, sys, numpy
        threads = len(os.listdir("/proc/self/task"))
        import rublas
        maps = open("/proc/self/maps").read()
        loaded = [name for name in ("libcuda", "nvrtc", "libascendcl", "tvm", "libtorch") if name in maps]
        print(loaded, len(os.listdir("/proc/self/task")) - threads)
    """
    assert run_python(script=script).stdout.split() == ["[]", "0"]


def test_exit_with_live_tensors(device):
    script = f"""
        import numpy as np, rublas, ruda
        x = ruda.asarray(np.ones((300, 300)), device="{device}")
        capsule = (x.to("cpu") if x.device.type == "ascend" else x).__dlpack__()
        cycle = [x @ x, capsule, ruda.Stream(x.device).record_event(), np.from_dlpack(x.to("cpu"))]
        cycle.append(cycle)
    """
    assert run_python(script=script, PYTHONWARNINGS="ignore::UserWarning").stderr == ""


def test_exit_while_threads_compile(tmp_path):
    script = """
        import itertools, threading, time, ruda
        def compile_for_ever(thread):
            for turn in itertools.count():
                source = f"__global__ void k(double* x) {{ *x = pow(*x, {turn}.{thread}); }}"
                ruda.Kernel.precompile(source, "k", "sm_80")
        for thread in range(4):
            threading.Thread(target=compile_for_ever, args=(thread,), daemon=True).start()
        time.sleep(0.3)
    """
    assert [run_python(script=script, RUDA_CACHE_DIR=tmp_path / str(life)).stderr for life in range(5)] == [""] * 5


def test_devices_describe_themselves(device):
    described = ruda.Device(device)
    assert ruda.devices()[0] == "cpu"
    assert described in ruda.devices()
    assert {described: 1}[device] == 1
    assert described.name
    assert 2**28 < described.memory <= max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"), 2**39)
    assert described.capabilities[0].startswith({"cpu": "portable", "cuda": "sm_", "ascend": "Ascend"}[described.type])

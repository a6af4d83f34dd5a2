"""`lives.py NAME FOLDER DEVICE` lives one process's life, with calls of all the libraries in it. A fault ends it."""

import faulthandler
import functools
import gc
import inspect
import itertools
import os
import resource
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import rublas
import ruda
import rudnn
import rufft
import ruprim
import rurand
import rusparse
import rutensor
from helpers import random
from public import LIBRARIES
from valid_calls import LEFT_OUT, Setting, arrays_of, calls

MIB = 1 << 20


def repeatable(device, *sizes):
    everything = [call for library in LIBRARIES for call in calls(library, device, *sizes)]
    return [call for call in everything if call.name != "ruda.empty"]


def bits(result):
    return [array.tobytes() for array in arrays_of(result)]


def long_model(setting, layers):
    from models import Net

    net, y = Net(x=random((256, 256), "float32")), "x"
    for _ in range(layers):
        y = net.Softmax(net.MatMul(y, "x"))
    model = ruda.onnx.load(net.save(setting.folder / "long.onnx", y), setting.device)
    return functools.partial(model.run, setting.realise(net.inputs))


def on_shared_objects(setting):
    """Calls whose objects keep what their first use works out."""
    side = 200_000 if setting.device == "cpu" else 500
    rows = np.arange(side)
    entries = (np.r_[np.full(side, 4.0), np.ones(side - 1)], (np.r_[rows, rows[1:]], np.r_[rows, rows[:-1]]))
    a, b = rusparse.coo_matrix(entries, device=setting.device), setting.put(random((side,), "float64"))
    generator = rurand.Generator(0, setting.device)
    solves = [functools.partial(rusparse.spsv, a, b, trans=trans) for trans in "NT"]
    return [
        *([] if "ruda.onnx.load" in LEFT_OUT else [long_model(setting, 4)]),
        *solves,
        lambda: rusparse.spmv(a, b, trans="T"),
        lambda: rufft.fft(b),
        lambda: generator.bits(side).size,
    ]


def in_eight_threads(setting):
    everything = [call for call in repeatable(setting.device) if not call.name.endswith("_mtx")]
    expected = [bits(call.run(setting)) for call in everything]
    expected += [bits(work()) for work in on_shared_objects(setting)]
    works = [functools.partial(call.run, setting) for call in everything] + on_shared_objects(setting)
    start, wrong = threading.Barrier(8), []

    def work(seed):
        shared = range(len(everything), len(works))
        order = [*shared, *np.random.default_rng(seed).permutation(len(works))]
        with ruda.Stream(setting.device):
            start.wait()
            wrong.append([works[index] for index in order if bits(works[index]()) != expected[index]])

    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [[]] * 8, wrong


def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            work()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0, work


def forked(setting):
    bound = [functools.partial(call.run, setting) for call in repeatable("cpu", 40, 70, 9)] + on_shared_objects(setting)
    expected = [bits(work()) for work in bound]

    def again():
        assert [bits(work()) for work in bound] == expected

    in_a_child(again)
    again()
    # And while another thread is in the same call.
    for index in range(len(on_shared_objects(setting))):
        work, is_done = on_shared_objects(setting)[index], threading.Event()
        thread = threading.Thread(target=lambda work=work, end=is_done: [work() for _ in iter(end.is_set, True)])
        thread.start()
        try:
            for _ in range(3):
                time.sleep(0.001)
                in_a_child(work)
        finally:
            is_done.set()
            thread.join()


def large_calls(setting, length):
    """Whose results and scratch are about as large as their operands."""
    x, whole = setting.put(random((length,), "float32")), setting.put(np.random.default_rng(0).permutation(length))
    square, prime = x.reshape(1024, -1), x[: length - 3]
    a = rusparse.coo_matrix((x, (whole, whole)))
    return [
        lambda: rublas.matmul(square[:, :8], square[:8]),
        lambda: rublas.quantize_int4(square),
        lambda: rublas.trsm(square[:4, :4], x.reshape(4, -1), unit_diagonal=True),
        lambda: ruprim.sort(x),
        lambda: ruprim.argsort(x),
        lambda: ruprim.topk(x, length // 2),
        lambda: ruprim.unique(x, True, True, True),
        lambda: ruprim.cumsum(square, 0),
        lambda: ruprim.sum(x.reshape(2, -1), 0),
        lambda: ruprim.scatter_add(x, whole, x),
        lambda: ruprim.bincount(whole),
        lambda: ruprim.histogram(x, length),
        lambda: ruprim.repeat(x, whole % 2),
        lambda: ruprim.pad(x, length, "reflect"),
        lambda: rufft.kernel.clear_cache() or rufft.rfft(x),
        lambda: rufft.kernel.clear_cache() or rufft.fft(prime),
        lambda: rufft.kernel.clear_cache() or rufft.fft(x[:30011]),
        lambda: rurand.Generator(0, setting.device).permutation(length),
        lambda: rurand.Generator(0, setting.device).categorical(abs(x), 5),
        lambda: rudnn.conv1d(x[None], x[:3].reshape(1, 1, 3)),
        lambda: rudnn.conv2d(x.reshape(1, 16, 64, -1), x[:2304].reshape(16, 16, 3, 3)),
        lambda: rudnn.conv2d(x.reshape(1, 2, 4, -1), x[:18].reshape(2, 1, 3, 3), groups=2),
        lambda: rudnn.max_pool1d_backward(x[None, ::2], x[None], 2),
        lambda: rudnn.interpolate(x[None, None], scale_factor=1.5, mode="linear"),
        lambda: rudnn.softmax(x[::-1]),
        lambda: rudnn.layer_norm_backward(x, x, length, x, x),
        lambda: rudnn.attention_backward(square[:2, :8], square[:2, :8], x.reshape(-1, 8), x.reshape(-1, 8)),
        lambda: rudnn.embedding_backward(x[:, None], whole, x[:, None]),
        lambda: rutensor.einsum("ijk,jl->kli", x.reshape(-1, 4, 16), square[:4, :4]),
        lambda: rusparse.coo_matrix((x, (whole, whole))).data,
        lambda: rusparse.spgemm(a, a).data,
        lambda: rusparse.spsv(a * 1, x),
        lambda: rusparse.ilu0(a).L.data,
        lambda: rusparse.gtsv(x, x * 0 + 16, x, x),
        lambda: rusparse.cg(a, x, maxiter=2),
        lambda: a.asformat("bsr").data,
        lambda: rusparse.write_mtx(setting.folder / "large.mtx", a),
        lambda: rusparse.read_mtx(setting.folder / "large.mtx").data,
    ]


def mapped_bytes():
    return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()


def short_of_memory(setting):
    """Each call gets more and more room, until it gives what it gave with plenty."""
    refusals, unlimited = 0, resource.getrlimit(resource.RLIMIT_DATA)
    for work in large_calls(setting, 1 << 20):
        (setting.folder / "last").write_text(inspect.getsource(work))
        expected = bits(work())
        for room in (MIB << step for step in itertools.count(1)):
            ruda.empty_cache()
            resource.setrlimit(resource.RLIMIT_DATA, (mapped_bytes() + room, unlimited[1]))
            try:
                result = work()
                break
            except MemoryError:
                refusals += 1
            finally:
                resource.setrlimit(resource.RLIMIT_DATA, unlimited)
        assert bits(result) == expected
    assert refusals


def with_the_device_full(setting):
    everything = [call for call in repeatable(setting.device) if call.name != "ruda.empty_cache"]
    expected, refusals = [bits(call.run(setting)) for call in everything], 0
    bound, ballast, size = [call.bind(setting) for call in everything], [], ruda.Device(setting.device).memory
    while size:
        try:
            ballast.append(ruda.empty(size, "uint8", setting.device))
        except MemoryError:
            size //= 2
    for work in bound:
        try:
            work()
        except MemoryError:
            refusals += 1
    ballast.clear()
    assert refusals
    assert [bits(call.run(setting)) for call in everything] == expected


def going_through_the_host(setting):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ruda.HostFallbackWarning)
        for call in repeatable(setting.device):
            call.run(setting)
    assert {Path(warning.filename).name for warning in caught} == {"valid_calls.py"}


def looping(setting):
    everything = repeatable(setting.device)

    def after(rounds):
        for call in everything * rounds:
            call.run(setting)
        gc.collect()
        ruda.synchronize(setting.device)
        rufft.kernel.clear_cache()
        sys._clear_type_cache()
        tensors = [ruda.memory_stats(device)["allocated"] for device in ("cpu", setting.device)]
        return tensors, [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")], sys.getallocatedblocks()

    # A leak of one object by one call would be twenty.
    (*before, blocks), (*later, more_blocks) = after(4), after(20)
    assert later == before, (before, later)
    assert more_blocks - blocks < 20, more_blocks - blocks


def interrupted(setting):
    """Ctrl-C ends a solver or a model that would run for many minutes. They work afterwards, and in a handler."""
    # Second differences, which take half as many iterations as they have rows.
    rows, ones = np.arange(1 << 20), np.ones(1 << 20)
    places = (np.r_[rows, rows[1:], rows[:-1]], np.r_[rows, rows[:-1], rows[1:]])
    a = rusparse.coo_matrix((np.r_[2 * ones, -ones[1:], -ones[1:]], places), device=setting.device)
    run, b = long_model(setting, 2000), setting.put(ones)
    large = setting.put(random((1024, 1024), "float32"))
    for work in [lambda: rusparse.cg(a, b, rtol=0, maxiter=2**60), lambda: run.func({"x": large})]:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            work()
    assert rusparse.cg(a, b, rtol=0, maxiter=3)[1] == 3
    seen = []

    def handle(*_):
        seen.extend([*run.func({"x": np.ones((2, 2), "float32")}), ruprim.add(b, b)])
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        run.func({"x": large})
    assert [set(array.flat) for array in arrays_of(seen)] == [{0.5}, {2}]


def compiling_through_ctrl_c(setting):
    """A terminal sends it to the compilers' processes too. A program that handles it must find them at work."""
    from ruda import te

    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, lambda *_: None)
    is_done = threading.Event()
    thread = threading.Thread(
        target=lambda: [os.killpg(0, signal.SIGINT) for _ in iter(lambda: is_done.wait(0.2), True)]
    )
    thread.start()
    try:
        assert te.operator(lambda x: x + x)(setting.put(np.ones(3, "float32"))).tolist() == [2, 2, 2]
    finally:
        is_done.set()


def ending_at_work(setting):
    global kept
    kept = [call.bind(setting) for call in repeatable(setting.device)]
    kept += [[work() for work in kept], kept]
    a = rusparse.asmatrix(random((30, 30), "float64"), device=setting.device)
    solve = functools.partial(rusparse.cg, a, [1.0] * 30, rtol=0, maxiter=2**60)
    # These are in Python's code, under ours, whenever they ask for the GIL.
    napping = type("Napping", (), {"__array__": lambda *_, **__: time.sleep(1e-4) or np.ones(1)})()
    nested = [functools.partial(solve, callback=lambda _: time.sleep(1e-4)), functools.partial(ruprim.sum, napping)]
    for work in [*on_shared_objects(setting), solve, *nested]:
        threading.Thread(
            target=lambda work=work: all(work() is not ... for _ in itertools.count()), daemon=True
        ).start()
    time.sleep(0.1)


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](Setting(sys.argv[3], Path(sys.argv[2])))

"""Streams, memory, faults and users' binaries. The model's streams run nothing until they must."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ruda
import ruprim
from helpers import assert_same, place, random, run_python

HERE = Path(__file__).parent


def filled(value):
    return ruda.full(1000, value, "float32", "ascend:0")


def test_the_model_says_what_it_is_and_is_never_the_default(npu):
    assert ruda.Device(npu).name == "Ascend310 model, not hardware"
    assert npu not in (ruda.Stream().device, ruda.current_stream().device, ruda.Event().device)
    assert "is a model, so no time" in run_python("-m", "ruda", "bench", "--device", npu, check=False).stderr
    assert npu not in run_python("-m", "ruda", "bench", "rublas", "--match", " 4x4x4 ").stdout


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"RUDA_ASCEND": ""}, "DeviceError: zeros: no Ascend runtime: libascendcl.so is not on the loader's path"),
        ({"RUDA_ASCEND": "yes"}, 'ValueError: zeros: RUDA_ASCEND is "yes"'),
        ({"RUDA_ASCEND_MODEL": "mode=fast"}, 'RUDA_ASCEND_MODEL has "mode=fast"'),
        ({"RUDA_ASCEND_MODEL": "devices=0"}, "there is no ascend:0; ACL shows 0 device(s)"),
    ],
)
def test_a_missing_device_is_explained(environment, message):
    assert (
        message in run_python(script="import ruda; ruda.zeros(1, device='ascend')", check=False, **environment).stderr
    )


def test_calls_do_not_wait_and_polling_sees_them_finish(npu):
    x = filled(1) + 1
    with ruda.Stream(npu) as stream:
        result = x + 1
    assert not stream.query()
    deadline = time.monotonic() + 60
    while not stream.query():
        assert time.monotonic() < deadline
    assert (result.numpy() == 3).all()


def test_a_read_waits_for_a_write_on_another_stream(npu):
    x = filled(0) + 0
    with ruda.Stream(npu):
        x += 1
    assert ((x + x).numpy() == 2).all()


def test_a_write_waits_for_a_read_on_another_stream(npu):
    source = filled(1)
    with ruda.Stream(npu):
        target = source.copy()
    source[...] = 2
    ruda.current_stream(npu).synchronize()
    assert (target.numpy() == 1).all()


def test_a_buffer_is_not_reused_or_freed_while_a_stream_reads_it(npu):
    source = filled(1)
    address = source.data_ptr
    with ruda.Stream(npu):
        target = source.copy()
    del source
    assert address not in [other.data_ptr for other in [filled(2) for _ in range(4)]]
    ruda.empty_cache(npu)
    assert (target.numpy() == 1).all()


def test_the_cache_is_freed_only_after_its_work(npu):
    result = filled(1).copy().copy()
    ruda.empty_cache(npu)
    assert (result.numpy() == 1).all()


def test_uploads_outrun_the_staging_ring(npu):
    arrays, streams = [random((3_000_001,), "int32", seed) for seed in range(5)], [ruda.Stream(npu) for _ in range(2)]
    tensors = []
    for index, values in enumerate(arrays):
        with streams[index % 2]:
            tensors.append(place(values, npu))
    for tensor, values in zip(tensors, arrays, strict=True):
        assert_same(tensor, values)


def test_there_can_be_more_events_and_streams_than_the_chip_has(npu):
    x, events = filled(0), []
    for _ in range(1500):
        with ruda.Stream(npu) as stream, ruda.Stream(npu):
            x += 1
            events.append(stream.record_event())
        x += 1
    events[0].synchronize()
    assert events[0].query()
    assert (x.numpy() == 3000).all()


def test_threads_write_interleaved_views_of_one_tensor(npu):
    whole = ruda.zeros((50, 8), "float32", npu)

    def work(column):
        with ruda.Stream(npu):
            for _ in range(20):
                # Every other thread's view runs backward, and so goes through the host.
                view = whole[:: (-1) ** column, column]
                ruprim.add(view, ruda.full(50, column, "float32", npu), out=view)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (whole.numpy() == 20 * np.arange(8)).all()


@pytest.mark.parametrize("mode", ["ep", "rc"])
def test_running_out_of_memory_is_an_error_that_passes(mode):
    script = """
        import ruda
        ruda.empty(40 << 20, "uint8", "ascend")
        kept = ruda.empty(150 << 20, "uint8", "ascend")
        also = ruda.empty(50 << 20, "uint8", "ascend")
        try:
            ruda.empty(60 << 20, "uint8", "ascend")
        except MemoryError as error:
            print(error)
        del kept
        print(ruda.zeros(160 << 20, "uint8", "ascend")[-2:].tolist())
    """
    lines = run_python(script=script, RUDA_ASCEND_MODEL=f"mode={mode},memory={256 << 20}").stdout.splitlines()
    assert lines[0].startswith("empty: cannot allocate 62914560 bytes on ascend:0")
    assert lines[1] == "[0, 0]"


def test_a_call_with_no_room_for_its_scratch_goes_through_the_host():
    script = """
        import ruda
        x = ruda.ones((4096, 8192), "float32", "ascend")
        print((x[:, 3] + 1).numpy().sum(), x[::4095, :2].copy().tolist())
    """
    done = run_python(script=script, RUDA_ASCEND_MODEL=f"memory={192 << 20}")
    assert done.stdout == "8192.0 [[1.0, 1.0], [1.0, 1.0]]\n"
    assert "the device has no room for" in done.stderr


@pytest.mark.parametrize("code", [207001, 207018])
def test_both_of_acl_s_codes_mean_out_of_memory(npu, code):
    ruda.empty_cache(npu)
    ruda.ascend.inject_fault("aclrtMalloc", code)
    kept = filled(1)
    ruda.ascend.inject_fault("aclrtMalloc", code, calls=2)
    with pytest.raises(MemoryError):
        filled(1)
    assert_same(filled(1), kept.numpy())


@pytest.mark.parametrize("function", ["aclrtMemcpyAsync", "aclopUpdateParams", "aclopExecuteV2", "aclrtMemcpy"])
def test_a_refused_call_has_acl_s_name_and_text_and_does_no_harm(npu, function):
    x = filled(1)
    ruda.ascend.inject_fault(function, 100024)
    with pytest.raises(ruda.DeviceError, match=rf"{function} failed with ACL_ERROR_OP_NOT_FOUND \(100024\): the model"):
        (x + 1).numpy()
    assert ((x + 1).numpy() == 2).all()
    with pytest.raises(ValueError, match="Ruda calls no"):
        ruda.ascend.inject_fault("aclFinalize", 1)


def test_a_fault_ends_the_device_and_not_the_process():
    script = """
        import ruda
        x, other = ruda.ones(3, device="ascend:0"), ruda.ones(3, device="ascend:1")
        ruda.ascend.inject_fault("aclrtSynchronizeStream", 507015)
        for call in (x.numpy, x.copy):
            try:
                call()
            except ruda.DeviceError as error:
                print(error)
        print(other.tolist())
    """
    done = run_python(script=script, RUDA_ASCEND_MODEL="devices=2")
    first, second, third = done.stdout.splitlines()
    assert first.startswith("numpy: aclrtSynchronizeStream failed with ACL_ERROR_RT_AICORE_EXCEPTION (507015)")
    assert second.startswith("copy: ascend:0 cannot be used until the process restarts, since aclrtSynchronizeStream")
    assert (third, done.stderr) == ("[1.0, 1.0, 1.0]", "")


def test_two_devices():
    script = """
        import pickle, ruda
        x = ruda.arange(4, dtype="float32", device="ascend:0") * 2
        y = x.to("ascend:1") * 2
        x[1:] = y[:3]
        print(x.tolist(), pickle.loads(pickle.dumps(y)))
        try:
            x + y
        except ValueError as error:
            print(error)
    """
    assert run_python(script=script, RUDA_ASCEND_MODEL="devices=2").stdout.splitlines() == [
        "[0.0, 0.0, 4.0, 8.0] Tensor([ 0.,  4.,  8., 12.], dtype=float32, device='ascend:1')",
        "add: x1 is on ascend:0 and x2 is on ascend:1; move one of them",
    ]


def test_a_forked_child_is_told_that_acl_is_gone():
    script = """
        import os, ruda
        x = ruda.ones(3, "float32", "ascend") * 2
        if os.fork():
            os.wait()
            print((x * 2).tolist())
        else:
            try:
                x.numpy()
            except ruda.DeviceError as error:
                print(error)
    """
    told, carried_on = run_python(script=script).stdout.splitlines()
    assert (told.endswith('use the "spawn" start method'), carried_on) == (True, "[4.0, 4.0, 4.0]")


def test_dlpack_can_only_copy(npu):
    with pytest.raises(BufferError, match="DLPack cannot describe"):
        filled(1).__dlpack__()
    assert np.from_dlpack(filled(1), device="cpu").sum() == 1000


def test_each_launch_gets_its_own_scalars(npu, scale):
    kernel, values = ruda.Kernel.from_te(scale), random((100,), "float32")
    x, out = place(values, npu, "stepped"), ruda.zeros((100, 3), "float32", npu)
    factors = [2.0, np.float32(2.0000005), 3.0]
    for column, factor in enumerate(factors):
        kernel.launch([x], [out[:, column]], [factor])
    assert_same(out, values[:, None] * np.float32(factors))


def test_a_marked_output_is_cleared_first(npu, scale):
    scale.write_text(json.dumps(json.loads(scale.read_text()) | {"parameters": [0, 1], "a new field": {}}))
    x = ruda.ones(100, "float32", npu)
    ruda.ascend.inject_fault("aclopExecuteV2", 0)
    ruda.Kernel.from_te(scale.with_suffix(".o")).launch([x], [x], [2.0])
    assert not x.numpy().any()


def test_a_bad_binary_or_launch_is_refused(npu, scale):
    kernel, x = ruda.Kernel.from_te(scale), ruda.ones(100, "float32", npu)
    for error, message, arguments in [
        (TypeError, "takes 2 arrays, not 3", ([x, x], [x])),
        (TypeError, "outputs must be a list", ([x], x)),
        (ValueError, "argument 0 is on cpu", ([np.ones(100)], [x])),
        (ValueError, "argument 0 is empty", ([x[:0]], [x])),
        (ValueError, "needs an output", ([x, x], [])),
        (ValueError, "does not fit in int32", ([x], [x], [2**31])),
    ]:
        with pytest.raises(error, match=f"Kernel.launch: .*{message}"):
            kernel.launch(*arguments)
    description = json.loads(scale.read_text())
    for error, message, change in [
        (ValueError, "only RT_DEV_BINARY_MAGIC_ELF can be launched", {"magic": "RT_DEV_BINARY_MAGIC_ELF_AICPU"}),
        (ValueError, "blockDim 0", {"blockDim": 0}),
        (ValueError, "does not describe a TE kernel", {"kernelName": 5}),
        (ruda.DeviceError, "the binary has no other", {"kernelName": "other"}),
    ]:
        scale.write_text(json.dumps(description | change))
        with pytest.raises(error, match=message):
            ruda.Kernel.from_te(scale)
    with pytest.raises(ValueError, match="cannot read"):
        ruda.Kernel.from_te(scale.with_name("absent.json"))


def test_the_shared_tests_pass_in_rc_mode_through_the_real_loader(library):
    files = [HERE.parent / "runtime" / name for name in ("test_tensor.py", "test_casts.py")]
    environment = {"RUDA_ASCEND": "", "ASCEND_HOME_PATH": library.parent.parent, "RUDA_ASCEND_MODEL": "mode=rc"}
    assert "Ascend310 in RC mode" in run_python("-m", "ruda", "info", **environment).stdout
    run_python("-m", "pytest", "-x", "-q", "-p", "no:cacheprovider", "-k", "ascend", *files, **environment)


@pytest.mark.parametrize(
    ("omitted", "test"),
    [
        ("aclrtSynchronizeStream", "test_a_read_waits_for_a_write_on_another_stream"),
        ("aclrtStreamWaitEvent", "test_a_read_waits_for_a_write_on_another_stream"),
        ("aclrtStreamWaitEvent", "test_a_write_waits_for_a_read_on_another_stream"),
        ("aclrtQueryEventStatus", "test_a_buffer_is_not_reused_or_freed_while_a_stream_reads_it"),
        ("aclrtSynchronizeEvent", "test_uploads_outrun_the_staging_ring"),
        ("aclopSetAttrString", "test_each_launch_gets_its_own_scalars"),
    ],
)
def test_these_tests_fail_if_the_backend_leaves_a_call_out(omitted, test):
    """A missing synchronise, a missing order, an early reuse and a stale scalar."""
    script = f"""
        import sys, pytest, ruda
        ruda.ascend.inject_fault("{omitted}", 0, calls=10**9)
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "{__file__}::{test}"]))
    """
    assert "1 failed" in run_python(script=script, check=False).stdout

"""The ACL model rejects or reproduces each of ACL's traps. These tests make the mistakes through its C ABI."""

import ctypes
import shutil
import struct
import threading
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

TO_DEVICE, TO_HOST, WITHIN = 1, 2, 3
VALUES = np.arange(100, dtype=np.float32)
SELECTOR = ctypes.CFUNCTYPE(c_int, c_int, c_void_p, c_int, c_void_p, c_void_p, c_void_p)


class Acl:
    """A fresh copy of the library. Integers are passed as words."""

    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.aclGetRecentErrMsg.restype = c_char_p
        for name in ("aclCreateTensorDesc", "aclCreateDataBuffer", "aclopCreateAttr"):
            getattr(self.library, name).restype = c_void_p

    def __getattr__(self, name):
        function = getattr(self.library, name)
        return lambda *arguments: function(*(c_size_t(x) if isinstance(x, int) else x for x in arguments))

    def new(self, function, *arguments):
        handle = c_void_p()
        assert getattr(self, function)(byref(handle), *arguments) == 0, self.aclGetRecentErrMsg()
        return handle.value

    def put(self, values):
        address = self.new("aclrtMalloc", values.nbytes, 0)
        assert self.aclrtMemcpy(address, values.nbytes, values.ctypes.data, values.nbytes, TO_DEVICE) == 0
        return address

    def get(self, address):
        values = np.zeros_like(VALUES)
        assert self.aclrtMemcpy(values.ctypes.data, 400, address, 400, TO_HOST) == 0
        return values

    def register(self, path):
        self.code = ctypes.create_string_buffer(
            path.with_suffix(".o").read_bytes(), path.with_suffix(".o").stat().st_size
        )
        self.selector = SELECTOR(lambda *given: self.aclopSetKernelArgs(given[-1], b"id", 2, self.scalars, 4))
        assert self.aclopRegisterCompileFunc(b"Scale", self.selector) == 0
        assert self.aclopCreateKernel(b"Scale", b"id", b"mine__kernel0", self.code, len(self.code), 1, None) == 0

    def scale(self, source, target, factor, attribute=None, length=100, selects=True):
        self.scalars = struct.pack("f", factor) if factor else None
        shapes = (c_void_p * 1)(self.aclCreateTensorDesc(0, 1, byref(c_int64(length)), 2))
        inputs, outputs = ((c_void_p * 1)(self.aclCreateDataBuffer(address, 400)) for address in (source, target))
        attributes = self.aclopCreateAttr()
        if isinstance(attribute, float):
            self.aclopSetAttrFloat(attributes, b"factor", c_float(attribute))
        elif attribute:
            self.aclopSetAttrString(attributes, b"factor", attribute)
        code = selects and self.aclopUpdateParams(b"Scale", 1, shapes, 1, shapes, attributes)
        return code or self.aclopExecuteV2(b"Scale", 1, shapes, inputs, 1, shapes, outputs, attributes, None)


@pytest.fixture
def start(library, tmp_path, monkeypatch):
    def started(settings=""):
        monkeypatch.setenv("RUDA_ASCEND_MODEL", settings)
        acl = Acl(shutil.copy(library, tmp_path / "fresh.so"))
        assert (acl.aclrtSetDevice(0), acl.aclInit(None), acl.aclrtSetDevice(0)) == (100001, 0, 0)
        return acl

    return started


@pytest.fixture
def acl(start):
    return start()


def test_it_starts_once(acl):
    assert (acl.aclInit(None), acl.aclFinalize(), acl.aclInit(None), acl.aclrtSetDevice(0)) == (
        100002,
        0,
        100002,
        100001,
    )


def test_a_context_is_current_on_one_thread(acl):
    codes = []
    worker = threading.Thread(target=lambda: codes.append(acl.aclrtSynchronizeStream(None)))
    worker.start()
    worker.join()
    stream = acl.new("aclrtCreateStream")
    acl.new("aclrtCreateContext", 0)
    assert [*codes, acl.aclrtSynchronizeStream(stream)] == [107002, 107003]
    assert b"not a stream of the current context" in acl.aclGetRecentErrMsg()
    assert acl.aclGetRecentErrMsg() is None


def test_a_reset_takes_the_default_context(acl):
    assert (acl.aclrtResetDevice(0), acl.aclrtSynchronizeStream(None)) == (0, 107002)


def test_device_memory_is_poisoned_and_is_not_the_host_s(acl):
    address = acl.new("aclrtMalloc", 400, 0)
    assert address % 128 == 64
    assert address > 1 << 57
    assert (acl.get(address) > 1e36).all()
    assert acl.aclrtMemcpy(address, 401, VALUES.ctypes.data, 401, TO_DEVICE) == 107000
    assert acl.aclrtMemcpy(address, 400, VALUES.ctypes.data, 400, WITHIN) == 107000
    for size, policy in [(0, 0), (8, 3)]:
        assert acl.aclrtMalloc(byref(c_void_p()), size, policy) == 100000
    assert (acl.aclrtFree(None), acl.aclrtFree(address), acl.aclrtFree(address)) == (100000, 0, 100000)


def test_a_missing_synchronise_reads_old_data(acl):
    address = acl.put(VALUES)
    assert acl.aclrtMemsetAsync(address, 400, 0, 400, None) == 0
    assert (acl.get(address) == VALUES).all()
    assert acl.aclrtSynchronizeStream(None) == 0
    assert not acl.get(address).any()


@pytest.mark.parametrize("waits", [False, True])
def test_only_an_event_orders_two_streams(acl, waits):
    source, target = acl.put(VALUES), acl.put(VALUES)
    first, second, event = acl.new("aclrtCreateStream"), acl.new("aclrtCreateStream"), acl.new("aclrtCreateEvent")
    assert (acl.aclrtMemsetAsync(source, 400, 0, 400, first), acl.aclrtRecordEvent(event, first)) == (0, 0)
    assert not waits or acl.aclrtStreamWaitEvent(second, event) == 0
    assert (acl.aclrtDestroyEvent(event), acl.aclrtDestroyStream(first)) == (107000, 107000)
    assert (acl.aclrtMemcpyAsync(target, 400, source, 400, WITHIN, second), acl.aclrtSynchronizeStream(second)) == (
        0,
        0,
    )
    assert acl.get(target).any() != waits


def test_an_early_free_is_a_fault_that_stays(acl, scale):
    acl.register(scale)
    source, target = acl.put(VALUES), acl.put(VALUES)
    assert (acl.scale(source, target, 2), acl.aclrtFree(source)) == (0, 0)
    assert acl.aclrtSynchronizeStream(None) == acl.aclrtSynchronizeDevice() == 507015
    assert b"not live memory" in acl.aclGetRecentErrMsg()


def test_a_queued_copy_needs_aligned_pinned_memory_and_reads_it_late(acl):
    address, pinned = acl.put(VALUES), acl.new("aclrtMallocHost", 512)
    assert acl.aclrtMemcpyAsync(address, 400, VALUES.ctypes.data, 400, TO_DEVICE, None) == 107000
    assert acl.aclrtMemcpyAsync(address, 400, pinned + 32, 400, TO_DEVICE, None) == 107008
    assert acl.aclrtMemcpyAsync(address + 32, 64, pinned, 64, TO_DEVICE, None) == 107008
    assert acl.aclrtMemcpyAsync(pinned, 64, pinned + 64, 64, 0, None) == 100000
    assert acl.aclrtMemcpyAsync(address, 400, pinned, 400, TO_DEVICE, None) == 0
    ctypes.memset(pinned, 0, 400)
    assert acl.aclrtSynchronizeStream(None) == 0
    assert not acl.get(address).any()


def test_rc_mode_has_its_own_rules(start):
    acl = start("mode=rc,memory=1000000")
    address = acl.new("aclrtMalloc", 400, 0)
    assert acl.new("aclrtMallocHost", 400) % 64 != 0
    assert [acl.aclrtMemcpy(address, 400, VALUES.ctypes.data, 400, kind) for kind in (TO_DEVICE, WITHIN)] == [100000, 0]
    assert acl.aclrtMalloc(byref(c_void_p()), 1000000, 0) == 500001
    assert b"may hang" in acl.aclGetRecentErrMsg()


def test_devices_cannot_reach_each_other(start):
    acl = start("devices=2")
    first = acl.put(VALUES)
    assert (acl.aclrtSetDevice(2), acl.aclrtSetDevice(1)) == (107001, 0)
    assert acl.aclrtMemcpy(acl.put(VALUES), 400, first, 400, WITHIN) == 107000


def test_streams_and_events_run_out(acl):
    events = [acl.new("aclrtCreateEvent") for _ in range(1024)]
    assert [acl.aclrtRecordEvent(event, None) for event in events] == [0] * 1023 + [207007]
    assert [acl.aclrtCreateStream(byref(c_void_p())) for _ in range(1023)] == [0] * 1022 + [207008]


def test_an_event_is_recorded_once(acl):
    event = acl.new("aclrtCreateEvent")
    assert [acl.aclrtRecordEvent(event, None) for _ in range(2)] == [0, 207000]


@pytest.mark.parametrize(("attributes", "factor"), [((None, None), 2), ((0.0, 9e-7), 2), ((b"2", b"3"), 3)])
def test_a_scalar_goes_stale_unless_a_string_attribute_changes(acl, scale, attributes, factor):
    acl.register(scale)
    source, target = acl.put(VALUES), acl.put(VALUES)
    assert [acl.scale(source, target, *call) for call in zip([2, 3], attributes, strict=True)] == [0, 0]
    assert acl.aclrtSynchronizeStream(None) == 0
    assert (acl.get(target) == VALUES * factor).all()


def test_the_selector_s_other_traps(acl, scale):
    acl.register(scale)
    source, target = acl.put(VALUES), acl.put(VALUES)
    assert acl.aclopRegisterCompileFunc(b"Scale", acl.selector) == 100030
    for name, engine, code in [(b"id", 1, 100031), (b"new", 0, 100000)]:
        assert acl.aclopCreateKernel(b"Other", name, b"mine__kernel0", acl.code, len(acl.code), engine, None) == code
    # Null arguments; an answer that has been evicted; an empty output, which launches nothing.
    assert acl.scale(source, target, None) == 100000
    assert [acl.scale(source, target, 1, bytes([key])) for key in range(1, 9)] == [0] * 8
    assert acl.scale(source, target, 1, b"\1", selects=False) == 100024
    assert (acl.scale(source, target, 5, length=0), acl.aclrtSynchronizeStream(None)) == (0, 0)
    assert (acl.get(target) == VALUES).all()


@pytest.mark.parametrize("mistake", ["not live memory", "not aligned", "overlaps", "bytes have changed"])
def test_what_a_board_would_get_wrong_in_silence_is_a_fault(acl, scale, mistake):
    acl.register(scale)
    source, roomy = acl.put(VALUES), acl.put(np.zeros(200, np.float32))
    target = {"not live memory": acl.put(VALUES[:90]), "not aligned": roomy + 32, "overlaps": source}.get(
        mistake, roomy
    )
    assert acl.scale(source, target, 2) == 0
    if mistake == "bytes have changed":
        acl.code[0] = 0
    assert acl.aclrtSynchronizeStream(None) == 507015
    assert mistake.encode() in acl.aclGetRecentErrMsg()


def test_a_kernel_writes_whole_blocks(acl, scale):
    acl.register(scale)
    target = acl.put(np.zeros(200, np.float32))
    assert (acl.scale(acl.put(VALUES), target, 2), acl.aclrtSynchronizeStream(None)) == (0, 0)
    assert (acl.get(target + 400) != 0).tolist() == [True] * 4 + [False] * 96

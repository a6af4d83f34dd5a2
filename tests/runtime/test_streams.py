"""Streams, events, and the order that they put on memory."""

import numpy as np
import pytest

import rublas
import ruda

# Reads its source only after some tens of milliseconds, so that anything unordered overtakes it.
SLOW_COPY = """
__global__ void slow_copy(float* target, const float* source) {
  for (long long start = clock64(); clock64() - start < 100000000;) {}
  target[threadIdx.x] = ((const volatile float*)source)[threadIdx.x];
}
"""


@pytest.fixture(scope="module")
def slow_copy(gpu):
    kernel = ruda.Kernel(SLOW_COPY, "slow_copy")
    # Loading a kernel waits for the GPU, which would hide a missing order.
    square = ruda.ones((16, 16), "float32", gpu)
    rublas.matmul(square, square, out=square.copy())
    square[...] = 0
    return lambda target, source: kernel.launch(1, 256, target, source)


def filled(value, gpu):
    return ruda.full((16, 16), value, "float32", gpu)


def test_with_makes_a_stream_current(device):
    default, outer, inner = ruda.current_stream(device), ruda.Stream(device), ruda.Stream(device)
    with outer:
        with inner:
            assert ruda.current_stream(device) == inner
        assert ruda.current_stream(device) == outer
    assert ruda.current_stream(device) == default
    assert (default.handle, inner.device) == (0, device)


def test_events_time_the_work_between_them(device):
    x, start, end = ruda.ones((300, 300), device=device), ruda.Event(device), ruda.Event(device)
    with pytest.raises(ValueError, match="record both"):
        start.elapsed_time(end)
    start.record()
    rublas.matmul(x, x)
    end.record()
    if ruda.Device(device).is_model:
        with pytest.raises(ruda.DeviceError, match="the model keeps no time"):
            start.elapsed_time(end)
    else:
        assert start.elapsed_time(end) > 0
    assert end.query()


def test_calls_do_not_wait_but_events_order_streams(gpu, slow_copy):
    first, second = ruda.Stream(gpu), ruda.Stream(gpu)
    with first:
        slow_copy(filled(0, gpu), filled(1, gpu))
    second.wait_event(first.record_event())
    assert not second.query()
    second.synchronize()
    assert first.query()


def test_a_read_waits_for_a_write_on_another_stream(gpu, slow_copy):
    x = filled(0, gpu)
    with ruda.Stream(gpu):
        slow_copy(x, filled(1, gpu))
    assert (rublas.matmul(x, x).numpy() == 16).all()


def test_a_write_waits_for_a_read_on_another_stream(gpu, slow_copy):
    source, target = filled(1, gpu), filled(0, gpu)
    with ruda.Stream(gpu):
        slow_copy(target, source)
    source[...] = 2
    assert (target.numpy() == 1).all()


def test_a_buffer_is_not_reused_while_a_stream_reads_it(gpu, slow_copy):
    source, target = filled(1, gpu), filled(0, gpu)
    address = source.data_ptr
    with ruda.Stream(gpu):
        slow_copy(target, source)
    del source
    others = [filled(2, gpu) for _ in range(4)]
    assert address not in [other.data_ptr for other in others]
    assert (target.numpy() == 1).all()
    assert filled(3, gpu).data_ptr == address


def test_torch_operands_use_torchs_stream(gpu, torch, slow_copy):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.zeros(16, 16, device=gpu)
        slow_copy(x, torch.ones(16, 16, device=gpu))
        assert not side.query()
        assert torch.cuda.default_stream().query()
        assert (rublas.matmul(x, x) == 16).all()


def test_mixed_operands_are_ordered(gpu, torch, slow_copy):
    ours, theirs = filled(0, gpu), torch.ones(16, 16, device=gpu)
    with ruda.Stream(gpu):
        slow_copy(ours, theirs)
    theirs.fill_(2)
    assert (rublas.matmul(theirs, ours) == 32).all()


def test_dlpack_orders_the_consumers_stream(gpu, torch, slow_copy):
    x = filled(0, gpu)
    with ruda.Stream(gpu):
        slow_copy(x, filled(1, gpu))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (torch.from_dlpack(x).cpu().numpy() == np.ones((16, 16))).all()

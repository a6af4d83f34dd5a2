"""Other packages' arrays, in and out."""

import gc
import weakref

import numpy as np
import pytest

import rublas
import ruda
from helpers import DTYPES, assert_product, place, random

A, B = random((5, 7), "float32"), random((7, 3), "float32")


class Producer:
    """An array of no known package."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_the_first_array_decides_the_type(torch):
    for first, kind in [
        (A, np.ndarray),
        (torch.from_numpy(A), torch.Tensor),
        (ruda.asarray(A), ruda.Tensor),
        (Producer(A), ruda.Tensor),
    ]:
        for second in [B, torch.from_numpy(B), ruda.asarray(B), OldProducer(B)]:
            result = rublas.matmul(first, second)
            assert type(result) is kind
            assert_product(result, A, B)
    assert type(rublas.matmul(A.tolist(), torch.from_numpy(B))) is torch.Tensor
    assert type(rublas.matmul(A.tolist(), B.tolist())) is np.ndarray
    assert type(rublas.matmul(A[0], A[1])) is np.float32
    assert type(A @ ruda.asarray(B)) is np.ndarray


def test_lists_and_numbers_go_to_the_arrays_device(device):
    result = rublas.gemm([[1, 2]], ruda.asarray([[3], [4]], device=device), 10)
    assert (result.device, result.dtype, result.tolist()) == (device, "int64", [[21]])


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def field_of_a_record(values):
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", "u1")])
    records["value"] = values
    return records["value"]


@pytest.mark.parametrize("awkward", [unaligned, field_of_a_record, lambda x: x.astype(x.dtype.newbyteorder())])
def test_numpy_arrays_that_kernels_cannot_address(awkward):
    out = awkward(np.zeros((5, 3), np.float32))
    assert rublas.matmul(awkward(A), awkward(B), out=out) is out
    assert_product(out, A, B)


def test_read_only_arrays_stay_so():
    tensor = ruda.asarray(np.broadcast_to(A, A.shape))
    assert_product(tensor @ B, A, B)
    assert not tensor.numpy().flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        tensor[0] = 1
    with pytest.raises(BufferError):
        tensor.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_memory_both_ways(torch_device, torch, dtype):
    ours = place(random((4, 6), dtype), torch_device)[1:, ::2].T
    theirs = torch.from_dlpack(ours)
    assert (theirs.data_ptr(), theirs.stride(), theirs.dtype) == (ours.data_ptr, ours.strides, getattr(torch, dtype))
    for source in [theirs, Producer(theirs), OldProducer(ours)]:
        back = ruda.from_dlpack(source)
        assert (back.data_ptr, back.strides, back.dtype, back.device) == (
            ours.data_ptr,
            ours.strides,
            dtype,
            torch_device,
        )


def test_dlpack_copies_when_asked(device):
    tensor = place(A, device)
    copy = np.from_dlpack(tensor, device="cpu", copy=True)
    np.testing.assert_array_equal(copy, A)
    assert copy.ctypes.data != tensor.data_ptr


@pytest.mark.parametrize(
    "wrap", [ruda.asarray, lambda x: ruda.from_dlpack(Producer(x)), lambda x: ruda.asarray(x).__dlpack__()]
)
def test_a_source_lives_exactly_as_long_as_its_views(wrap):
    source = np.arange(10.0)
    alive, view = weakref.ref(source), wrap(source)
    del source
    assert alive() is not None
    del view
    assert alive() is None


def test_an_array_outlives_the_tensor_it_was_made_from(torch_device, torch):
    gc.collect()
    before = ruda.memory_stats(torch_device)["allocated"]
    exported = torch.from_dlpack(ruda.full(100000, 3.0, device=torch_device)[10:])
    on_host = ruda.full(100000, 4.0, device=torch_device)[10:].numpy()
    for _ in range(3):
        ruda.zeros(100000, device=torch_device)
    assert (exported == 3).all()
    assert (on_host == 4).all()
    del exported, on_host
    ruda.synchronize(torch_device)
    assert ruda.memory_stats(torch_device)["allocated"] == before


def test_a_view_outlives_the_replacement_of_a_parameter(torch_device, torch):
    parameter = torch.full((100000,), 3.0, device=torch_device)
    view = ruda.asarray(parameter)
    parameter.data = torch.zeros(1, device=torch_device)
    torch.zeros(100000, device=torch_device)
    assert (view.numpy() == 3).all()


def test_torch_gradients_are_refused(torch_device, torch):
    x = torch.ones(2, 2, device=torch_device, requires_grad=True)
    for call in [lambda: rublas.matmul(x, x), lambda: ruda.asarray(x), lambda: rublas.matmul(x.data, x.data, out=x)]:
        with pytest.raises(ValueError, match="ruda_torch"):
            call()
    with torch.no_grad():
        assert rublas.matmul(x, x).tolist() == [[2, 2], [2, 2]]


def test_writing_a_torch_tensor_bumps_its_version(torch_device, torch):
    x, out = torch.ones(2, 2, device=torch_device), torch.zeros(2, 2, device=torch_device)
    rublas.matmul(x, x, out=out)
    assert (out._version, x._version, out.sum().item()) == (1, 0, 8)
    with torch.inference_mode():
        assert rublas.matmul(x, x, out=torch.empty(2, 2, device=torch_device)).sum().item() == 8


def test_torch_lazy_conjugates_and_negatives(torch_device, torch):
    values = random((4, 4), "complex64")
    x = torch.from_numpy(values).to(torch_device)
    assert_product(rublas.matmul(x.mH, x), values.conj().T, values)
    assert_product(rublas.matmul(x.conj().imag, x.real), -values.imag, values.real)
    with pytest.raises(ValueError, match="lazy conjugate"):
        rublas.matmul(x, x, out=x.clone().conj())


def test_torch_tensors_with_no_dense_memory_are_refused(torch):
    x = torch.ones(2, 2)
    for odd in [x.to_sparse(), x.to("meta"), x.to(torch.float8_e4m3fn)]:
        with pytest.raises(TypeError, match="matmul: "):
            rublas.matmul(odd, x)


def test_torch_results_come_from_its_allocator(gpu, torch):
    x = torch.ones(512, 512, device=gpu)
    ours, theirs = ruda.memory_stats(gpu)["allocated"], torch.cuda.memory_allocated()
    result = rublas.matmul(x, x)
    assert (ruda.memory_stats(gpu)["allocated"], torch.cuda.memory_allocated()) == (ours, theirs + result.nbytes)
    with pytest.raises(MemoryError, match="matmul: "):
        rublas.matmul(x[:1, :1].expand(2**20, 1), x[:1, :1].expand(1, 2**20))


def test_calls_can_be_captured_in_a_cuda_graph(gpu, torch):
    x, graph = torch.ones(64, 8192, device=gpu, dtype=torch.float16), torch.cuda.CUDAGraph()
    rublas.matmul(x, x.T)
    with torch.cuda.graph(graph):
        result = rublas.matmul(x, x.T)
    x.fill_(0.5)
    graph.replay()
    assert (result == 2048).all()


def test_cupy(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        a, pool = cupy.asarray(A[::-1])[::-1], cupy.get_default_memory_pool()
        b, used = cupy.asarray(B), pool.used_bytes()
        result = rublas.matmul(a, b)
        assert type(result) is cupy.ndarray
        assert pool.used_bytes() > used
        assert_product(result.get(), A, B)
        assert cupy.from_dlpack(ruda.asarray(b)).data.ptr == b.data.ptr


def test_an_unaligned_torch_tensor_as_a_mapped_file_gives(torch):
    x = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1).view(2, 2).fill_(3)
    assert rublas.matmul(x, x, out=x) is x
    assert x.tolist() == [[18, 18], [18, 18]]

"""Making tensors, viewing them, printing them and storing them."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import ruda
from helpers import DTYPES, LAYOUTS, place, random

shapes = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)

# A 2x2 int16 tensor from the CPU, as the first release stored it.
FORMAT_1 = (
    b"\x80\x04cruda._pickling\nrestore_tensor\n(K\x01\x8c\x05int16K\x02K\x02\x86\x8c\x03cpu"
    b"C\x08\x01\x00\x02\x00\x03\x00\xfc\xfftR."
)


@pytest.mark.parametrize("dtype", DTYPES)
def test_filled_tensors(device, dtype):
    for tensor, value in [(ruda.zeros((3, 1500), dtype, device), 0), (ruda.ones((3, 1500), dtype, device), 1)]:
        assert (tensor.shape, tensor.strides, tensor.dtype, tensor.device) == ((3, 1500), (1500, 1), dtype, device)
        np.testing.assert_array_equal(tensor.numpy(), np.full((3, 1500), value, dtype), strict=True)


@pytest.mark.parametrize("value", [True, -3, 2**64 - 1, 0.1, 1 + 2j, np.float16(2), np.uint8(7)])
def test_full_takes_its_dtype_from_the_value(device, value):
    np.testing.assert_array_equal(ruda.full(3, value, device=device).numpy(), np.full(3, value), strict=True)


@pytest.mark.parametrize(
    "bounds", [(5,), (0,), (-3,), (2, 9), (9, 2, -3), (0, 1, 0.1), (1.5, -2, -0.7), (2**62, 2**62 + 3)]
)
def test_arange_matches_numpy(device, bounds):
    np.testing.assert_array_equal(ruda.arange(*bounds, device=device).numpy(), np.arange(*bounds), strict=True)


@given(shapes, st.sampled_from(LAYOUTS), st.data())
def test_indexing_matches_numpy(device, shape, layout, data):
    values, index = random(shape, "int32"), data.draw(basic_indices(shape, allow_newaxis=True))
    tensor = place(values, device, layout)
    np.testing.assert_array_equal(tensor[index].numpy(), values[index], strict=True)
    tensor[index] = values[index] = 5
    np.testing.assert_array_equal(tensor.numpy(), values)


@given(
    st.permutations([2, 3, 4, 1]), st.sampled_from(LAYOUTS), st.sampled_from([(-1,), (4, 6), (2, 1, -1), (3, 2, 2, 2)])
)
def test_reshape_is_a_view_when_numpy_gives_one(shape, layout, new_shape):
    tensor = place(random(shape, "int32"), "cpu", layout)
    ours, theirs = tensor.reshape(new_shape).numpy(), tensor.numpy().reshape(new_shape)
    np.testing.assert_array_equal(ours, theirs)
    assert np.shares_memory(ours, tensor.numpy()) == np.shares_memory(theirs, tensor.numpy())


def test_overlapping_assignment(device):
    x = ruda.arange(100000, device=device)
    x[1:] = x[:-1]
    np.testing.assert_array_equal(x.numpy()[1:], np.arange(99999))


def test_a_tensor_acts_as_a_python_value(device):
    x = ruda.asarray([[1, 2], [3, 4]], "float32", device)
    assert (len(x), x.ndim, x.size, x.nbytes) == (2, 2, 4, 16)
    assert [row.tolist() for row in x.T] == [[1, 3], [2, 4]]
    assert (x[1, 0].item(), int(x[1, 1]), float(x[0, 1]), complex(x[0, 0]), bool(x[0, 0])) == (3.0, 4, 2.0, 1, True)
    assert (x @ x).tolist() == [[7, 10], [15, 22]]
    assert ([1, 1] @ x).tolist() == [4, 6]
    assert ruda.asarray(x) is x
    for duplicate in [copy.copy(x), copy.deepcopy(x), x.astype("float32")]:
        duplicate[...] = 0
    np.testing.assert_array_equal(np.array(x, dtype=int), [[1, 2], [3, 4]])


def test_repr(device):
    small = ruda.asarray([[1.5, 2], [3, 4]], "bfloat16", device)
    assert repr(small) == f"Tensor([[1.5, 2. ],\n        [3. , 4. ]], dtype=bfloat16, device='{device}')"
    assert repr(small[:0]) == f"Tensor([], shape=(0, 2), dtype=bfloat16, device='{device}')"
    values = np.arange(7 * 4 * 500).reshape(7, 4, 500)
    body = np.array2string(values, separator=", ", prefix="Tensor(")
    assert repr(place(values, device)) == f"Tensor({body}, shape=(7, 4, 500), dtype=int64, device='{device}')"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 4)])
def test_pickling(device, dtype, shape):
    values = random(shape, dtype)
    restored = pickle.loads(pickle.dumps(place(values, device, "reversed")))
    assert restored.device == device
    np.testing.assert_array_equal(restored.numpy(), values, strict=True)


def test_stored_forms():
    assert pickle.loads(FORMAT_1).tolist() == [[1, 2], [3, -4]]
    with pytest.warns(UserWarning, match="stored from cuda:99"):
        assert pickle.loads(FORMAT_1.replace(b"\x03cpu", b"\x07cuda:99")).tolist() == [[1, 2], [3, -4]]
    with pytest.raises(pickle.UnpicklingError, match="format 9"):
        pickle.loads(FORMAT_1.replace(b"(K\x01", b"(K\x09"))
    with pytest.raises(ValueError, match="8 bytes are not"):
        pickle.loads(FORMAT_1.replace(b"int16", b"int32"))
    assert pickle.loads(pickle.dumps([ruda.Device("cuda:3"), ruda.bfloat16])) == ["cuda:3", "bfloat16"]


def test_dtypes_equal_their_other_spellings(torch):
    assert ruda.float32 == np.float32 == np.dtype(ruda.float32)
    assert ruda.DType(torch.bfloat16) == ruda.DType("bfloat16") == ruda.bfloat16 != ruda.float16
    assert ruda.zeros(1, float).dtype == ruda.zeros(1).dtype == "f8"
    assert ruda.float64 != None  # noqa: E711


X = ruda.zeros((2, 3))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "zeros: .*negative", lambda: ruda.zeros((2, -1))),
        (TypeError, "ones: .*integers, not float", lambda: ruda.ones(2.0)),
        (ValueError, "limit of 32", lambda: ruda.empty((1,) * 33)),
        (ValueError, "too large", lambda: ruda.empty((2**40, 2**40))),
        (ValueError, "too large", lambda: ruda.empty(2**70)),
        (MemoryError, "empty: cannot allocate", lambda: ruda.empty(2**50)),
        (ValueError, "full: 300 does not fit in int8", lambda: ruda.full(2, 300, "int8")),
        (ValueError, "asarray: .*300", lambda: ruda.asarray([300], "int8")),
        (ValueError, "step cannot be zero", lambda: ruda.arange(0, 1, 0)),
        (ValueError, "must be finite", lambda: ruda.arange(np.inf)),
        (ValueError, "is not a device", lambda: ruda.zeros(1, device="tpu")),
        (TypeError, "a device is", lambda: ruda.zeros(1, device=0)),
        (ruda.DeviceError, "no NVIDIA driver|no CUDA-capable device|there is no cuda:99", lambda: X.to("cuda:99")),
        (TypeError, "from_dlpack: list has no __dlpack__", lambda: ruda.from_dlpack([1])),
        (ValueError, "reshape: shape 2x3 cannot become 4x-1", lambda: X.reshape(4, -1)),
        (ValueError, "not an order of the axes", lambda: X.transpose(0, 0)),
        (IndexError, "index 2 is out of range", lambda: X[2]),
        (IndexError, "out of range", lambda: X[-(2**70)]),
        (IndexError, "3 indices", lambda: X[0, 0, 0]),
        (IndexError, "not float", lambda: X[0.5]),
        (ValueError, "exactly one element", X.item),
        (TypeError, "no length", lambda: list(X[0, 0])),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()

"""Weights of four bits. The checkpoints are packed here, from their formats' descriptions."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import rublas
import ruda
from helpers import LAYOUTS, assert_product, assert_same, is_ascend, place, random, widened
from rublas import Int4Weight
from rublas.kernel import Int4Matmul

DTYPES = ["float16", "bfloat16", "float32"]


def packed(codes, order=range(8)):
    """Eight to an int32 along the last axis."""
    eights = codes.astype(np.uint32).reshape(len(codes), -1, 8)
    return sum(eights[..., column] << np.uint32(4 * nibble) for nibble, column in enumerate(order)).view(np.int32)


def checkpoint(k, n, groups):
    generator = np.random.default_rng(0)
    scales = generator.uniform(-0.1, 0.1, (groups, n)).astype(np.float16)
    return generator.integers(0, 16, (k, n)), generator.integers(0, 16, (groups, n)), scales


def assert_multiplies(result, x, weight, bias=None):
    """Many rows may meet weights that are rounded to their dtype, as `dequantize()` rounds them."""
    rounding = float(ml_dtypes.finfo(x.dtype).eps) / 2 if x.itemsize == 2 and x.size > 32 * x.shape[-1] else 0
    assert ruda.asarray(result).dtype == x.dtype
    assert_product(result, x, weight.dequantize("float64").numpy().T, bias, operand_rounding=rounding)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("k", "group_size"), [(256, 128), (300, 128), (100, 32), (50, 7), (90, 1000), (3, 1)])
def test_quantising_rounds_to_the_nearest_level(device, dtype, k, group_size):
    dense = random((21, k), dtype)
    dense[0], dense[1], dense[2] = 0, 3, -abs(dense[2])
    weight = rublas.quantize_int4(place(dense, device, "transposed"), group_size)
    assert (weight.shape, weight.dtype, weight.device, weight.group_size) == ((21, k), dtype, device, group_size)
    assert weight.dequantize().dtype == dtype
    restored = weight.dequantize("float64").numpy()
    for first in range(0, k, group_size):
        ours, group = restored[:, first : first + group_size], widened(dense[:, first : first + group_size])
        step = (group.max(1, initial=0) - group.min(1, initial=0)) / 15
        assert (abs(ours - group).max(1) <= step / 2 * (1 + 2**-6)).all()
        assert max(len(set(row)) for row in ours) <= 16
    assert_same(restored, rublas.quantize_int4(dense, group_size).dequantize("float64").numpy())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "n", "k", "group_size"), [(1, 300, 4096, 128), (13, 129, 1111, 64), (300, 270, 392, 32), (7, 5, 50, 7)]
)
def test_every_config(device, dtype, rows, n, k, group_size):
    x, bias = random((rows, k), dtype), random((n,), dtype)
    weight = rublas.quantize_int4(random((n, k), dtype), group_size).to(device)
    operands = place(x, device), weight, place(bias, device)
    assert_multiplies(rublas.int4_matmul(*operands), x, weight, bias)
    exact, rounding = weight.dequantize("float64").numpy().T, float(ml_dtypes.finfo(dtype).eps) / 2
    for config in Int4Matmul(*operands[:2]).configs():
        plan, out = Int4Matmul(*operands[:2], config), ruda.full((rows, n), 7, dtype, device)
        plan.launch(*operands, out=out, workspace=ruda.full(plan.workspace_bytes, 255, "uint8", device))
        assert_product(out, x, exact, bias, operand_rounding=rounding)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(200,), (2, 3, 200), (0, 200), (70, 200)])
def test_rows_of_any_shape_and_strides(device, shape, layout):
    x, weight = random(shape, "float16"), rublas.quantize_int4(random((40, 200), "float32")).to(device)
    out = place(np.zeros((*shape[:-1], 40), np.float16), device, layout)
    assert rublas.int4_matmul(place(x, device, layout), weight, out=out) is out
    assert_multiplies(out, x, weight)


def test_more_blocks_than_multiprocessors(torch_device):
    x, weight = random((1100, 256), "bfloat16"), rublas.quantize_int4(random((4100, 256), "bfloat16")).to(torch_device)
    assert_multiplies(rublas.int4_matmul(place(x, torch_device), weight), x, weight)


def test_a_list_goes_to_the_weight(device):
    weight = rublas.quantize_int4(place(np.float32([[0, 1, 15]]), device))
    result = rublas.int4_matmul([1, 2, 3], weight, [0.5])
    assert (result.tolist(), type(result)) == ([47.5], np.ndarray if device == "cpu" else ruda.Tensor)


@pytest.mark.parametrize(("k", "group_size"), [(256, 128), (192, 64), (320, 128), (96, 96)])
def test_awq(device, k, group_size):
    codes, zeros, scales = checkpoint(k, 24, -(-k // group_size))
    tensors = [*(packed(x, [0, 2, 4, 6, 1, 3, 5, 7]) for x in (codes, zeros)), scales]
    weight, groups = Int4Weight.from_awq(*(place(x, device) for x in tensors)), np.arange(k) // group_size
    assert (weight.group_size, weight.device) == (group_size, device)
    assert_same(weight.dequantize("float64"), ((codes - zeros[groups]) * widened(scales)[groups]).T)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("order", [None, "regular", "shuffled", "uneven"])
def test_gptq(device, version, order):
    codes, zeros, scales = checkpoint(256, 40, 4)
    generator, groups = np.random.default_rng(1), np.arange(256, dtype=np.int32) // 64
    groups = {"shuffled": generator.permutation(groups), "uneven": generator.choice([0, 1, 3], 256)}.get(order, groups)
    tensors = [packed(codes.T).T, packed((zeros - (version == 1)) % 16), scales, *([groups] if order else [])]
    weight = Int4Weight.from_gptq(*(place(x, device) for x in tensors), version=version)
    for copy in (weight, weight.to("cpu"), pickle.loads(pickle.dumps(weight))):
        assert_same(copy.dequantize("float64"), ((codes - zeros[groups]) * widened(scales)[groups]).T)
    for rows in (3, 150):
        x = random((rows, 256), "float16")
        assert_multiplies(rublas.int4_matmul(place(x, device), weight), x, weight)


@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_and_pickles_stay_under_four_and_a_half_bits(device, dtype):
    weight = rublas.quantize_int4(place(random((256, 1024), dtype), device))
    stored = pickle.dumps(weight)
    assert max(weight.nbytes, len(stored)) * 8 < 4.5 * 256 * 1024
    assert pickle.loads(stored).device == device
    assert_same(pickle.loads(stored).dequantize(), weight.dequantize().numpy())


def test_format_1_still_opens():
    stored = bytes.fromhex(
        "800495be000000000000008c0e727564612e5f7069636b6c696e67948c0c726573746f72655f696e7434949394284b014b024b038694"
        "4b028c036370759468008c0e726573746f72655f74656e736f72949394284b018c0575696e7438944b024b0286948c03637075944304"
        "f000f00f94749452946806284b018c0575696e7438944b024b0286948c03637075944304000f080094749452946806284b018c07666c"
        "6f61743136944b024b0286948c03637075944308003c003c003c004094749452944e749452942e"
    )
    assert pickle.loads(stored).dequantize().tolist() == [[0, 15, -15], [-8, 7, 30]]


def test_no_dense_weight_is_built(device):
    if is_ascend(device):
        pytest.skip("goes through the host")
    weight, x = (
        rublas.quantize_int4(ruda.ones((2048, 2048), "float16", device)),
        ruda.ones((4, 2048), "float16", device),
    )
    plan, out = Int4Matmul(x, weight), ruda.empty((4, 2048), "float16", device)
    workspace, before = ruda.empty(plan.workspace_bytes, "uint8", device), ruda.memory_stats(device)
    plan.launch(x, weight, out=out, workspace=workspace)
    assert (ruda.memory_stats(device), plan.workspace_bytes < weight.nbytes / 4) == (before, True)

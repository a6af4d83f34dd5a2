"""`grouped_matmul`, against a product for each group."""

import itertools

import numpy as np
import pytest

import rublas
import ruda
from helpers import LAYOUTS, TUNED, as_supported, assert_product, assert_same, is_ascend, place, random
from rublas.kernel import GroupedMatmul

UNEVEN = [0, 300, 1, 0, 0, 129, 17, 128, 0]


def problem(sizes, k, n, dtype):
    return random((sum(sizes), k), dtype), random((len(sizes), k, n), dtype, 1), np.cumsum([0, *sizes])


def assert_groups(result, a, weights, offsets):
    result = ruda.asarray(result).numpy()
    assert result.shape == (len(a), weights.shape[-1])
    for matrix, (first, last) in zip(weights, itertools.pairwise(offsets), strict=True):
        assert_product(result[first:last], a[first:last], matrix)


@pytest.mark.parametrize("dtype", TUNED)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize(("k", "n"), [(208, 272), (37, 21)])
def test_every_config(device, dtype, layout, k, n):
    a, weights, offsets = problem([0, 20, 1, 0] if is_ascend(device) else UNEVEN, k, n, dtype)
    operands = place(a, device), place(weights, device, layout), place(offsets.astype(np.int32), device)
    with as_supported(device, "rublas.grouped_matmul", dtype):
        assert_groups(rublas.grouped_matmul(*operands), a, weights, offsets)
    for config in GroupedMatmul(*operands).configs():
        plan, out = GroupedMatmul(*operands, config), ruda.full((len(a), n), 7, dtype, device)
        assert plan.launch(*operands, out=out, workspace=ruda.empty(plan.workspace_bytes, "uint8", device)) is out
        assert_groups(out, a, weights, offsets)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(device, layout):
    a, weights, offsets = problem([5, 0, 40], 24, 40, "float16")
    out = place(np.zeros((45, 40), np.float16), device, layout)
    rublas.grouped_matmul(*(place(x, device, layout) for x in (a, weights, offsets)), out=out)
    assert_groups(out, a, weights, offsets)


def test_many_small_groups_and_none(device):
    sizes = np.random.default_rng(0).integers(0, 3, 5 if is_ascend(device) else 3000).tolist()
    for sizes, k, n in [(sizes, 64, 64), ([], 8, 8), ([0, 0], 8, 8), ([3], 0, 8), ([3], 8, 0)]:  # noqa: B020
        a, weights, offsets = problem(sizes, k, n, "bfloat16")
        assert_groups(
            rublas.grouped_matmul(place(a, device), place(weights, device), offsets.tolist()), a, weights, offsets
        )


def test_a_group_s_infinity_stays_in_it(torch_device):
    a, weights, offsets = problem([70, 70], 64, 64, "bfloat16")
    a[70:], weights[1] = np.inf, np.nan
    out = place(a, torch_device)
    rublas.grouped_matmul(out, place(weights, torch_device), offsets.astype("uint8").tolist(), out=out)
    assert_product(out[:70], a[:70], weights[0])


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
@pytest.mark.parametrize(
    "offsets", [[1, 8, 16], [0, 8, 15], [0, 8, 1 << 40], [0, -1, 16], [0, 17, 16], [-(1 << 62), 0, 16]]
)
def test_bad_offsets_are_an_error(device, dtype, offsets):
    a, weights = ruda.ones((16, 16), dtype, device), ruda.ones((2, 16, 16), dtype, device)
    with pytest.raises(ValueError, match="offsets must rise from 0 to 16"):
        rublas.grouped_matmul(a, weights, offsets).numpy()
    assert_same(rublas.grouped_matmul(a, weights, [0, 3, 16]), np.full((16, 16), 16, dtype))

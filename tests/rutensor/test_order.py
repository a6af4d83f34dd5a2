"""The order of contraction, against opt_einsum's."""

from types import SimpleNamespace

import numpy as np
import pytest

import rutensor

opt_einsum = pytest.importorskip("opt_einsum")


def network(count, seed, **options):
    text, shapes = opt_einsum.testing.rand_equation(count, 3, seed=seed, d_min=2, d_max=6, **options)
    return text, [SimpleNamespace(shape=shape) for shape in shapes]


def theirs(text, operands, optimize):
    return opt_einsum.contract_path(text, *(x.shape for x in operands), shapes=True, optimize=optimize)[1]


@pytest.fixture(autouse=True, scope="module")
def _random_networks():
    pytest.importorskip("opt_einsum.testing")


@pytest.mark.parametrize("seed", range(12))
def test_a_few_operands_get_the_optimal_order(seed):
    text, operands = network(3 + seed % 4, seed, n_out=seed % 3, global_dim=seed % 2)
    path, info = rutensor.einsum_path(text, *operands)
    counted = theirs(text, operands, path[1:])
    assert (info.flops, info.largest_intermediate) == (counted.opt_cost, counted.largest_intermediate)
    assert info.flops <= theirs(text, operands, "optimal").opt_cost


def test_large_networks_cost_no_more_than_the_greedy_order():
    ratios = []
    for count in range(10, 101, 3):
        text, operands = network(count, count, n_out=count % 3)
        ours = theirs(text, operands, rutensor.einsum_path(text, *operands)[0][1:])
        ratios.append(float(ours.opt_cost / theirs(text, operands, "greedy").opt_cost))
    assert np.exp(np.log(ratios).mean()) <= 1


def test_paths_go_both_ways_between_numpy_and_us():
    text, arrays = "ab,bc,cd,de", [np.arange(m * n).reshape(m, n) for m, n in [(9, 2), (2, 8), (8, 3), (3, 7)]]
    path, info = rutensor.einsum_path(text, *arrays)
    assert path[:2] == ["einsum_path", (1, 2)]
    assert "bc,cd->bd" in info
    for given in (path, np.einsum_path(text, *arrays)[0], [(0, 1, 2, 3)], [(3,), (3, 0), (0, 1), (1, 0)]):
        np.testing.assert_array_equal(
            rutensor.einsum(text, *arrays, optimize=given), np.einsum(text, *arrays, optimize=path)
        )


@pytest.mark.parametrize("search", ["optimal", "greedy"])
def test_a_memory_limit(search):
    text, operands = "ab,bc,cd->ad", [SimpleNamespace(shape=shape) for shape in [(3, 4), (4, 100), (100, 2)]]
    assert rutensor.einsum_path(text, *operands, optimize=(search, 8))[0] == ["einsum_path", (1, 2), (0, 1)]
    with pytest.raises(ValueError, match="no order was found that keeps within 7 elements"):
        rutensor.einsum_path(text, *operands, optimize=search, memory_limit=7)


def test_a_limit_can_cost_flops():
    changed = 0
    for seed in range(20):
        text, operands = network(7, seed)
        best = rutensor.einsum_path(text, *operands)[1]
        try:
            info = rutensor.einsum_path(text, *operands, memory_limit=int(best.largest_intermediate) - 1)[1]
        except ValueError:
            continue
        assert (info.flops >= best.flops, info.largest_intermediate < best.largest_intermediate) == (True, True)
        changed += 1
    assert changed

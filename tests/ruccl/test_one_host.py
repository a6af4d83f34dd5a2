"""Shared memory: the results, and what happens when a rank fails."""

import json
import sys

import numpy as np
import pytest

import ruccl
from helpers import assert_same, place, random
from jobs import HERE, by_hand, launch, outputs, run, run_by_hand, start


@pytest.mark.parametrize("size", [1, 2, 3, 8, *(pytest.param(size, marks=pytest.mark.full) for size in (4, 5, 6, 7))])
def test_every_collective(size):
    launch(size, "everything", "forks", "leaves_no_file", RUDA_ASCEND="")


def test_torch_tensors(torch, torch_device):
    launch(2, "torch_tensors", device=torch_device)


def test_with_no_launcher_the_world_is_of_one(device):
    values = random((4, 3), "float32")
    with ruccl.init() as comm:
        assert (comm.rank, comm.size) == (0, 1)
        x = place(values, device, "stepped")
        for result in (comm.all_reduce(x, "mean"), comm.broadcast(x), comm.all_gather(x)[0], comm.all_to_all(x, [4])):
            assert result.device == device
            assert_same(result, values)
        comm.all_reduce(x)[...] = 0
        assert_same(x, values)


@pytest.mark.parametrize(
    ("scenario", "size", "survivors", "timeout"),
    [("killed", 4, 3, 100), ("exits", 3, 3, 100), ("stuck", 3, 3, 4), ("interrupted", 2, 2, 100)],
)
def test_failures(scenario, size, survivors, timeout):
    texts = run_by_hand(by_hand(size, OPTIONS=json.dumps({"timeout": timeout})), scenario)
    assert texts.count("passed\n") == survivors, "\n".join(texts)


def test_a_rank_that_never_starts_is_named():
    ranks = by_hand(3, OPTIONS=json.dumps({"timeout": 3}))
    assert "init: rank 1 did not answer" in run_by_hand(ranks[::2])[0].replace("rank 2 gave up, since ", "")
    assert "init: rank 0 did not answer" in run_by_hand(ranks[1:2])[0]


def test_ranks_of_different_worlds_are_told_so():
    first, second = by_hand(2, OPTIONS=json.dumps({"timeout": 5}))
    texts = outputs([start(first), start({**second, "RUDA_WORLD_SIZE": 3})])
    assert "rank 0 is one of 2 ranks, and this process one of 3" in texts[1]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"timeout": 0}, ValueError),
        ({"timeout": np.nan}, ValueError),
        ({"timeout": "1"}, TypeError),
        ({"transport": "tcp"}, ValueError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=f"init: {next(iter(options))} must be"):
        ruccl.init(**options)


def test_data_parallel_training_matches_one_process():
    script = HERE.parent / "examples/train_data_parallel.py"
    losses = [
        [float(line.split()[-1]) for line in run(*launcher, script, RUDA_DEVICE="cpu").stdout.splitlines()]
        for launcher in ([sys.executable], [sys.executable, "-m", "ruda", "launch", "-n", 4])
    ]
    np.testing.assert_allclose(*losses, atol=2e-4)
    assert losses[0][-1] < losses[0][0] / 4

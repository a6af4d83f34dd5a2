"""NCCL, HCCL, and the way through the host."""

import json
import sys

import pytest

import ruda
from jobs import RANKS, by_hand, free_port, launch, run, run_by_hand

ON_DEVICE = ["moves", "outs", "experts", "handles", "splits", "describe"]


def engines(size, device, *scenarios, **variables):
    done = run(sys.executable, "-m", "ruda", "launch", "-n", size, "--device", device, RANKS, *scenarios, **variables)
    return {line.split()[6] for line in done.stdout.splitlines() if line.startswith("[")}


def test_nccl_in_a_world_of_one(gpu):
    assert engines(1, gpu, "reductions", "lengths", "torch_tensors", *ON_DEVICE) == {"nccl"}


def test_ranks_that_share_a_gpu_go_through_the_host(gpu):
    assert engines(3, gpu, "everything", "describe") == {"host"}


def test_nccl_between_gpus(gpu):
    if "cuda:1" not in ruda.devices():
        pytest.skip("needs two GPUs")
    assert engines(2, "cuda", "reductions", "lengths", *ON_DEVICE, "disagreements", OPTIONS='{"check": true}') == {
        "nccl"
    }


@pytest.fixture(scope="module")
def model(npu):
    if not ruda.Device(npu).is_model:
        pytest.skip("needs the model")


@pytest.mark.parametrize("settings", ["devices=2", "devices=1,hccl=on"])
def test_ascend_without_hccl_or_with_a_shared_chip(model, settings):
    assert engines(2, "ascend", "some_reductions", "describe", RUDA_ASCEND_MODEL=settings) == {"host"}


def test_the_way_through_the_host_is_refused_when_strict(model):
    [text] = run_by_hand(by_hand(1, RUDA_DEVICE="ascend:0", RUDA_STRICT=1), "handles")
    assert "RUDA_STRICT forbids going through the host from ascend:0, and the chip has no HCCL" in text


def test_hccl(model):
    variables = {"RUDA_ASCEND_MODEL": "devices=3,hccl=on", "OPTIONS": json.dumps({"check": True})}
    assert engines(3, "ascend", "some_reductions", "messages", "disagreements", *ON_DEVICE, **variables) == {"hccl"}


def test_hccl_keeps_the_data_on_the_device(model):
    launch(2, "handles", device="ascend", RUDA_ASCEND_MODEL="devices=2,hccl=on", RUDA_STRICT=1)


def test_across_hosts_torchruns_store_carries_the_ids_and_no_arrays(model, torch):
    job = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    job |= {"RUDA_ASCEND_MODEL": "devices=2,hccl=on"}
    ranks = [{**job, "RANK": rank, "RUDA_DEVICE": f"ascend:{rank}"} for rank in range(2)]
    for text in run_by_hand(ranks, "handles", "experts", "without_mpi", "describe"):
        assert text.endswith("passed\n"), text
        assert "by store and hccl" in text

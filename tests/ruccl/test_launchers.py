"""`ruda launch`, and finding the rank under the other launchers."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from jobs import RANKS, assert_all_passed, free_port, run, run_by_hand

LAUNCH = [sys.executable, "-m", "ruda", "launch"]
SLEEPER = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(f"{os.getpid()}\\n", end="", flush=True)
if os.environ["RUDA_RANK"] == "1" and sys.argv[1:]:
    time.sleep(0.5)
    exec(sys.argv[1])
time.sleep(600)
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "script.py").write_text(text)
        return tmp_path / "script.py"

    return write


def assert_gone(pids):
    def is_running(pid):
        try:
            return Path(f"/proc/{int(pid)}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_rank_gets_its_arguments_device_and_cores(script):
    text = """import json, os, sys, ruda
facts = [str(ruda.current_stream().device), sorted(os.sched_getaffinity(0)), ruda.get_num_threads(), sys.argv[1:]]
print(json.dumps([os.environ["RUDA_RANK"], *facts]) + "\\n", end="")"""
    model = {"RUDA_ASCEND": "model", "RUDA_ASCEND_MODEL": "devices=2"}
    done = run(*LAUNCH, "-n", 2, "--device", "ascend", script(text), "-n", "--", "a b", **model)
    _, devices, cores, threads, arguments = zip(*sorted(map(json.loads, done.stdout.splitlines())), strict=True)
    assert devices == ("ascend:0", "ascend:1")
    assert arguments == (["-n", "--", "a b"],) * 2
    if len(everyones := os.sched_getaffinity(0)) > 1:
        assert sorted(cores[0] + cores[1]) == sorted(everyones)
        assert threads[0] <= len(cores[0])


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        ("sys.exit(3)", 3, "rank 1 exited with status 3"),
        ("os.kill(os.getpid(), 9)", 137, "rank 1 was killed by signal 9"),
    ],
)
def test_one_failure_stops_the_rest(script, failure, status, message):
    done = run(*LAUNCH, "-n", 3, script(SLEEPER), failure, check=False)
    assert done.returncode == status
    assert message in done.stderr
    assert_gone(done.stdout.split())


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_ranks_end_with_the_launcher(script, number, status):
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "preexec_fn": restore}
    with subprocess.Popen([*LAUNCH, "-n", "2", script(SLEEPER)], **pipes) as launcher:
        pids = [launcher.stdout.readline() for _ in range(2)]
        launcher.send_signal(number)
        assert launcher.wait(30) == status
    assert_gone(pids)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-n", 0, RANKS], "1 or more"), (["-n", 2], "name a script"), (["-n", 2, "no.py"], "there is no script no.py")],
)
def test_mistakes(arguments, message):
    done = run(*LAUNCH, *arguments, check=False)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_torchrun(torch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", free_port()]
    done = run(*torchrun, RANKS, "briefly", "describe", RUDA_DEVICE="cpu")
    assert_all_passed(done, 2)
    assert "[1 of 2 by shared" in done.stdout


def slurm(**variables):
    job = {"SLURM_JOB_ID": secrets.randbelow(1 << 30), "SLURM_NTASKS": 2, "RUDA_DEVICE": "cpu", **variables}
    return [{**job, "SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in range(2)]


def test_slurm():
    step = {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    assert "[1 of 2 by shared" in run_by_hand(slurm(**step, SLURM_STEP_NUM_NODES=1), "experts", "describe")[1]
    assert "needs an MPI launcher" in run_by_hand(slurm(**step, SLURM_STEP_NUM_NODES=2)[:1])[0]
    # The batch script itself is no rank.
    assert "[0 of 1 " in run_by_hand(slurm()[:1], "describe")[0]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": 2}, "WORLD_SIZE is set, and RANK is not"),
        ({"WORLD_SIZE": 2, "RANK": 2}, "RANK is 2, in a world of 2"),
        ({"PMI_SIZE": "two", "PMI_RANK": 0}, 'PMI_SIZE is "two"'),
    ],
)
def test_bad_variables(variables, message):
    assert f"ValueError: init: {message}" in run_by_hand([variables])[0]

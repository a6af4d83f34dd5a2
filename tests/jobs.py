"""Starting several ranks, each of which runs functions of `ranks.py`."""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RANKS = HERE / "ruccl/ranks.py"
LIMIT_SECONDS = 400


def environment(**variables):
    path = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    return {**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in variables.items()}}


def run(*command, check=True, **variables):
    options = {"capture_output": True, "text": True, "timeout": LIMIT_SECONDS, "check": False}
    done = subprocess.run(list(map(str, command)), env=environment(**variables), **options)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def assert_all_passed(done, size):
    assert done.stdout.count("passed") == size, done.stdout + done.stderr


def launch(size, *scenarios, device="cpu", **variables):
    command = [sys.executable, "-m", "ruda", "launch", "-n", size, "--device", device, RANKS, *scenarios]
    assert_all_passed(run(*command, **variables), size)


def start(variables, *scenarios):
    """A rank with no launcher to stop it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, RANKS, *scenarios], env=environment(**variables), **pipes)


def by_hand(size, **variables):
    """The variables of each rank."""
    job = {"RUDA_JOB": secrets.token_hex(8), "RUDA_WORLD_SIZE": size, "RUDA_DEVICE": "cpu", **variables}
    return [{**job, "RUDA_RANK": rank} for rank in range(size)]


def outputs(processes):
    try:
        return [process.communicate(timeout=LIMIT_SECONDS)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_by_hand(ranks, *scenarios):
    return outputs([start(variables, *scenarios) for variables in ranks])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]

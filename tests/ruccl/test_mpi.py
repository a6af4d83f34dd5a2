"""MPI, in each ABI that is installed. `make test` installs MPICH, and Open MPI in a folder of its own."""

import functools
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jobs import HERE, RANKS, assert_all_passed, run

FOLDERS = [Path(sys.executable).parent, HERE.parent / "target/openmpi/bin", *os.get_exec_path()]
OVER_MPI = {"transport": "mpi"}


@functools.cache
def find_mpiexec(kind):
    for path in filter(None, (shutil.which("mpiexec", path=folder) for folder in FOLDERS)):
        if ("HYDRA" in run(path, "--version", check=False).stdout) == (kind == "mpich"):
            return Path(path)
    pytest.skip(f"needs {kind}")


def mpiexec(kind, size, *scenarios, flags=(), options=None, check=True, **variables):
    program = find_mpiexec(kind)
    flags = [*flags, *(["--allow-run-as-root", "--oversubscribe"] if kind == "openmpi" else [])]
    variables |= {"PATH": f"{program.parent}:{os.environ['PATH']}", "OPTIONS": json.dumps(options or {})}
    done = run(
        program, *flags, "-n", size, sys.executable, RANKS, *scenarios, check=check, RUDA_DEVICE="cpu", **variables
    )
    if check:
        assert_all_passed(done, size)
    return done


@pytest.fixture(params=["mpich", "openmpi"])
def kind(request):
    return request.param


def test_one_host_needs_no_library(kind):
    assert "[1 of 2 by shared" in mpiexec(kind, 2, "experts", "describe", RUDA_MPI_LIBRARY="/none").stdout


def test_every_collective(kind):
    done = mpiexec(kind, 3, "everything", "describe", options=OVER_MPI)
    assert "[2 of 3 by mpi" in done.stdout
    assert "WARN" not in done.stdout + done.stderr


def test_a_rank_that_has_left_is_named(kind):
    mpiexec(kind, 2, "exits", options=OVER_MPI)


def test_a_stuck_rank_is_named_and_the_job_fails(kind):
    done = mpiexec(kind, 2, "stuck", options={**OVER_MPI, "timeout": 1}, check=False)
    assert "passed" in done.stdout
    assert "Error" not in done.stderr


def test_a_death_ends_the_job(kind):
    assert mpiexec(kind, 2, "killed", options=OVER_MPI, check=False).returncode != 0


def test_beside_mpi4py():
    pytest.importorskip("mpi4py")
    mpiexec("mpich", 2, "with_mpi4py", options=OVER_MPI)


def test_a_missing_library_is_explained():
    done = mpiexec("mpich", 2, options=OVER_MPI, check=False, RUDA_MPI_LIBRARY="/none")
    assert "no MPI: libmpi.so.12 cannot be loaded" in done.stderr


@pytest.fixture
def two_hosts(tmp_path):
    """Two network namespaces on one link. Gives the command that enters the first, and a stand-in for rsh."""
    name = f"ruda{secrets.token_hex(3)}-"
    if not shutil.which("ip") or run("ip", "netns", "add", f"{name}1", check=False).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        run("ip", "netns", "add", f"{name}2")
        run(*f"ip link add wire netns {name}1 type veth peer name wire netns {name}2".split())
        for host in (1, 2):
            for command in (f"address add 192.0.2.{host}/24 dev wire", "link set wire up", "link set lo up"):
                run("ip", "-n", f"{name}{host}", *command.split())
        shell = tmp_path / "rsh"
        shell.write_text(
            "#!/bin/sh\nhost=${1##*.}; shift\n"
            f'exec ip netns exec {name}$host unshare --uts --ipc sh -c "hostname host$host; $*"\n'
        )
        shell.chmod(0o755)
        yield ["ip", "netns", "exec", f"{name}1"], shell
    finally:
        for host in (1, 2):
            subprocess.run(["ip", "netns", "delete", f"{name}{host}"], check=False)


def test_across_network_namespaces(two_hosts):
    inside, shell = two_hosts
    flags = [
        "-launcher",
        "rsh",
        "-launcher-exec",
        shell,
        "-iface",
        "wire",
        "-hosts",
        "192.0.2.1:2,192.0.2.2:1",
        "-n",
        3,
    ]
    over_tcp = {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp", "RUDA_DEVICE": "cpu"}
    done = run(
        *inside,
        find_mpiexec("mpich"),
        *flags,
        sys.executable,
        RANKS,
        "briefly",
        "lengths",
        "messages",
        "describe",
        **over_tcp,
    )
    assert_all_passed(done, 3)
    assert "[2 of 3 by mpi" in done.stdout
    sent = run(*inside, "cat", "/sys/class/net/wire/statistics/tx_bytes").stdout
    assert int(sent) > 5_000_000


def test_the_rust_example():
    example = HERE.parent / "target/quick/examples/all_reduce"
    if not example.exists():
        pytest.skip("needs the example that `make test` builds")
    assert run(find_mpiexec("mpich"), "-n", 3, example).stdout.endswith("add up to 3.1415926536\n")

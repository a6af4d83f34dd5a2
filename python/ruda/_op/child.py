"""The process in which TVM and NVRTC run, so that a crash of theirs is an exception. `host/server.py` is its end."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from typing import Any

import ruda
from ruda._op.mistakes import OperatorError

LOG_LINES = 5


class Compiler:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ruda._op.host.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path for path in sys.path[1:] if path)},
            start_new_session=True,
        )

    def ask(self, request: dict[str, Any]) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        if (line := self.process.stdout.readline()).endswith(b"\n"):
            return json.loads(line)
        status = self.process.wait()
        self.log.seek(0)
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        last = self.log.read().decode(errors="replace").splitlines()[-LOG_LINES:]
        raise ruda.DeviceError("\n".join([f"{request['manifest']['name']}: the compiler {ending}", *last]))

    def stop(self) -> None:
        self.process.kill()
        with contextlib.suppress(BrokenPipeError), self.process, self.log:
            pass


_lock = threading.Lock()
_running: list[Compiler] = []
# A forked child must neither talk to its parent's compiler nor stop it.
_inherited: list[Compiler] = []


def _stop() -> None:
    while _running:
        _running.pop().stop()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_running)
    _running.clear()


atexit.register(_stop)
os.register_at_fork(after_in_child=_after_fork)


def compile_request(request: dict[str, Any]) -> bytes:
    with _lock:
        if _running and _running[0].process.poll() is not None:
            _stop()
        _running[:] = _running or [Compiler()]
        try:
            answer = _running[0].ask(request)
        except BaseException:
            _stop()
            raise
    if "mistake" in answer:
        raise OperatorError(answer["mistake"])
    if "failure" in answer:
        raise ruda.DeviceError(f"{request['manifest']['name']}: {answer['failure']}")
    return bytes.fromhex(answer["file"])

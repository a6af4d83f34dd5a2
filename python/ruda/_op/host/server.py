"""The compiler's process. It reads a JSON request from each line, and answers with a line."""

import importlib
import json
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from ruda._op.mistakes import OperatorError

# The signal ends a compiler that hangs.
PATIENCE_SECONDS = 900


def answer(request: dict[str, Any]) -> dict[str, str]:
    try:
        assemble = importlib.import_module("ruda._op.host.assembly").assemble
    except ImportError as error:
        return {"failure": f"building an operator needs Apache TVM, and {error}. Install Ruda's `te` extra"}
    try:
        return {"file": assemble(request).hex()}
    except OperatorError as mistake:
        return {"mistake": str(mistake)}
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)
        ours = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in where if "_op" in frame.filename][-1]
        return {"failure": f"the compiler failed at {ours}: {type(error).__name__}: {error}"}


def serve() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        signal.alarm(PATIENCE_SECONDS)
        print(json.dumps(answer(json.loads(line))), file=answers)
        signal.alarm(0)


if __name__ == "__main__":
    # Code is emitted by recursion, as deep as the longest chain of steps.
    sys.setrecursionlimit(200_000)
    threading.stack_size(256 << 20)
    (server := threading.Thread(target=serve)).start()
    server.join()

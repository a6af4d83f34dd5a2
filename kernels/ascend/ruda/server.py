"""The compiler's process. It reads a JSON request from each line, and answers with a line.

The first answer, to no request, has the compiler's `version`. Any answer may have an `error` instead, which
`is_passing` if the same request may work another time.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import shutil
import signal
import sys
import traceback
import types
from typing import Any, Callable

# The signal ends a compiler that hangs.
PATIENCE_SECONDS = 900


def start(soc: str, model_processor: str) -> str:
    if model_processor:
        cann = importlib.import_module("ruda._te.cann")
        cann.install(model_processor)
    try:
        importlib.import_module("tbe.common.platform").set_current_compile_soc_info(soc)
        package = sys.modules["tbe"]
    except ModuleNotFoundError as error:
        if error.name != "tbe":
            raise
        if importlib.util.find_spec("te") is None:
            raise
        importlib.import_module("te.platform").te_set_version(soc)
        package = sys.modules["te"]
    # CANN's packages have no version of their own, but the folder of a release is named for it.
    return str(getattr(package, "__version__", None) or os.path.realpath(str(package.__file__)))


def build(request: dict[str, Any]) -> None:
    """`modules` are in the order of their imports, and the last has the entry point."""
    for path, source in request["modules"]:
        name = "kernels.ascend." + path[: -len(".py")].replace("/", ".")
        if getattr(sys.modules.get(name), "__source__", None) != source:
            module = types.ModuleType(name)
            exec(compile(source, path, "exec"), vars(module))
            vars(module)["__source__"] = source
            parent, _, child = name.rpartition(".")
            setattr(sys.modules.setdefault(parent, types.ModuleType(parent)), child, module)
            sys.modules[name] = module
    entry = getattr(sys.modules[name], request["entry"])
    entry(request["inputs"], request["outputs"], request["name"], **request["attributes"])


def main(soc: str, model_processor: str, folder: str) -> None:
    # The program's folder comes first on the path, and may hold a stranger's `te`.
    sys.path[:] = [os.path.abspath(path) for path in sys.path if path]
    os.chdir(folder)
    # TE prints as it works.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def answer(work: Callable[[], object]) -> None:
        signal.alarm(PATIENCE_SECONDS)
        try:
            reply = {"version": work()}
        except Exception as error:
            # The formula's own line, and not that of the helpers that it calls.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame for frame in frames if frame.filename[0] not in "/<" and frame.filename != "ruda/te.py"]
            place = "".join(f" ({line.filename}, line {line.lineno})" for line in lines[-1:])
            reply = {"error": f"{type(error).__name__}: {error}{place}"}
            reply["is_passing"] = isinstance(error, (MemoryError, OSError))
        signal.alarm(0)
        print(json.dumps(reply), file=answers)

    answer(lambda: start(soc, model_processor))
    for line in sys.stdin:
        answer(functools.partial(build, json.loads(line)))
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

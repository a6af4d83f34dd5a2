"""Gives the model's DSL the names that CANN's has. Only the model's compiler process does this."""

import functools
import sys
import types

import tvm

from ruda._te import build, chip, graph, schedule
from ruda._te.functions import FUNCTIONS

VERSION = f"the Ascend model on Apache TVM {tvm.__version__}"


def install(processor: str) -> None:
    """`processor` is LLVM's name for the host's."""
    modules: dict[str, dict[str, object]] = {
        "tbe": {"__version__": VERSION},
        "tbe.tvm": {"placeholder": graph.placeholder, "const": graph.const, "var": graph.Variable},
        "tbe.tvm.target": {"cce": functools.partial(schedule.scope, "cce")},
        "tbe.dsl": {
            **FUNCTIONS,
            "auto_schedule": schedule.auto_schedule,
            "build": functools.partial(build.build, processor=processor),
            "classify": schedule.classify,
            "compute": functools.partial(schedule.scope, "compute"),
        },
        "tbe.common": {},
        "tbe.common.context": {},
        "tbe.common.context.op_context": {"OpContext": schedule.scope},
        "tbe.common.platform": {"set_current_compile_soc_info": _choose_chip, "api_check_support": chip.supports},
    }
    for name, contents in modules.items():
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update(contents)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)


def _choose_chip(soc_version: str) -> None:
    graph.require(soc_version == chip.NAME, f"the model is of the {chip.NAME}, not the {soc_version}")

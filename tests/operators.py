"""Running a function as an operator."""

import importlib.util
import os

import numpy as np
import pytest

import ruda
from helpers import on_the_device, place
from ruda import te

needs_tvm = pytest.mark.skipif(not importlib.util.find_spec("tvm"), reason="needs Apache TVM")


def run(function, device, *arrays, is_native=True, **attributes):
    """With RUDA_TEST_BUILD_FOR=sm_90, this also fills the cache for a GPU machine that has no TVM."""
    operator = function if isinstance(function, te.Operator) else te.operator(function)
    if device == "cpu" and (target := os.environ.get("RUDA_TEST_BUILD_FOR")):
        operator.build(target, *arrays, **attributes)
    with on_the_device(is_native or not device.startswith("ascend")):
        results = operator(*(place(np.asarray(array), device) for array in arrays), **attributes)
    return (
        tuple(ruda.asarray(one).numpy() for one in results)
        if isinstance(results, tuple)
        else ruda.asarray(results).numpy()
    )


def example(name):
    path = os.path.join(os.path.dirname(__file__), "../examples", f"{name}.py")
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module

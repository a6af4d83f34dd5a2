"""ONNX's own node tests, for every operator that Ruda claims."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import ruda
from helpers import DTYPES

onnx = pytest.importorskip("onnx", "1.24")


# The matrix units take the weights in float16, and a few results end up to two of its steps from the expected ones.
MISSED = {
    "cuda": ["test_attention_4d_fp16", "test_attention_4d_causal_fp16"],
    "ascend": ["test_attention_4d_causal_fp16"],
}


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def has_our_types(graph):
    codes = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
    return all(code and onnx.helper.tensor_dtype_to_np_dtype(code).name in DTYPES for code in codes)


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


@functools.cache
def cases():
    """By operator. An expanded case is an operator's definition in terms of others."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        everything = collect_testcases(None)
    found, claimed = {"expanded": []}, set(ruda.onnx.operators())
    for case in everything:
        graph = case.model.graph
        # These expect the numbers of NumPy's generator.
        is_random = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
        if (
            all(not node.domain and node.op_type in claimed for node in nodes(graph))
            and has_our_types(graph)
            and not is_random
        ):
            if "expanded" not in case.name:
                found.setdefault(graph.node[-1].op_type, []).append(case)
            # Spelled out, these lose the digits that they test for.
            elif not re.search("small_log_probability|causal_fp16", case.name):
                found["expanded"].append(case)
    return found


def check(case, device, folder):
    onnx.save(case.model, folder / "case.onnx")
    model = ruda.onnx.load(folder / "case.onnx", device)
    for inputs, outputs in case.data_sets:
        results = model.run({port.name: as_array(x) for port, x in zip(case.model.graph.input, inputs, strict=True)})
        for result, expected in zip(results, map(as_array, outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(result, expected)
            else:
                # As in ONNX's own runner, bfloat16 is allowed two of its steps.
                rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
                np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol, case.atol)


def is_promised(case, backend):
    """The 310 has no infinity or NaN to give."""
    expected = (as_array(x) for _, outputs in case.data_sets for x in outputs)
    return backend != "ascend" or all(np.isfinite(x).all() for x in expected)


def check_all(name, device, folder):
    failures, backend = [], ruda.Device(device).type
    for case in cases()[name]:
        if case.name in MISSED.get(backend, []) or not is_promised(case, backend):
            continue
        try:
            check(case, device, folder)
        except (AssertionError, ValueError, TypeError, IndexError, NotImplementedError) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:400]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", ruda.onnx.operators())
def test_an_operator(name, torch_device, tmp_path):
    check_all(name, torch_device, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", ruda.onnx.operators())
def test_an_operator_on_ascend(name, npu, tmp_path):
    check_all(name, npu, tmp_path)


def test_a_query_that_sees_no_key_on_ascend(npu, tmp_path):
    masked = [case for case in cases()["Attention"] if "fullymasked_qk_matmul" in case.name]
    assert masked
    for case in masked:
        check(case, npu, tmp_path)


def test_the_expanded_definitions(tmp_path):
    check_all("expanded", "cpu", tmp_path)


def test_the_docs_give_the_count():
    page = (Path(__file__).parents[2] / "docs/networks.md").read_text()
    assert int(re.search(r"(\d+) operators", page)[1]) == len(ruda.onnx.operators()) >= 100

"""`ruprim.kernel`."""

import pytest

import ruda
import ruprim
from helpers import assert_same, is_ascend, place, random
from ruprim.kernel import Reduce, Scan, Sort

CASES = {
    "sum": (lambda x: Reduce(x, "sum", 0), lambda x: ruprim.sum(x, 0)),
    "var": (lambda x: Reduce(x, "var", keepdims=True, ddof=1), lambda x: ruprim.var(x, keepdims=True, ddof=1)),
    "cumsum": (lambda x: Scan(x, "sum", 0, reverse=True), lambda x: ruprim.cumsum(x, 0, reverse=True)),
    "flat cumsum": (Scan, ruprim.cumsum),
    "sort": (lambda x: Sort(x, 0, descending=True), lambda x: ruprim.sort(x, 0, descending=True)),
    "argsort": (lambda x: Sort(x, indices=True), ruprim.argsort),
}


@pytest.mark.parametrize(("dtype", "layout"), [("float16", "dense"), ("complex64", "transposed")])
@pytest.mark.parametrize("case", CASES)
def test_a_plan_gives_the_function_s_bits_and_stays_in_its_workspace(device, case, dtype, layout):
    make, function = CASES[case]
    x = place(random((9000, 40), dtype), device, layout)
    plan = make(x)
    out, memory = (
        ruda.empty(plan.out_shape, plan.out_dtype, device),
        ruda.full(plan.workspace_bytes + 4096, 255, "uint8", device),
    )
    ruda.synchronize(device)
    before = ruda.memory_stats(device)
    assert plan.launch(x, out=out, workspace=memory[: plan.workspace_bytes], stream=ruda.Stream(device)) is out
    assert ruda.memory_stats(device) == before
    assert_same(out, function(x).numpy())
    assert (memory[plan.workspace_bytes :].numpy() == 255).all()


@pytest.mark.parametrize("shape", [(1 << 22,), (2048, 2048), (1 << 20, 4), (4, 1 << 20), (32768, 128)], ids=str)
def test_workspaces_are_small_beside_the_data(device, shape):
    x = ruda.empty(shape, "float32", device)
    for axis in range(len(shape)):
        # A kernel on Ascend may write past the end of its result, so a plan makes that in the workspace.
        result_bytes = x.nbytes / shape[axis] if is_ascend(device) else 0
        assert Reduce(x, "sum", axis).workspace_bytes <= x.nbytes / 32 + result_bytes
        assert Scan(x, "sum", axis).workspace_bytes <= x.nbytes / 32
        assert Sort(x, axis).workspace_bytes <= 4 * x.nbytes


def test_a_launch_is_held_to_the_plan(device):
    x, out = ruda.ones((50, 60), "float32", device), ruda.zeros((50, 60), "float32", device)
    # Ascend sorts on the host, with no workspace.
    plan = Reduce(x, "var", ()) if is_ascend(device) else Sort(x, 0)
    workspace = ruda.empty(plan.workspace_bytes, "uint8", device)
    for error, message, operand, target, scratch in [
        (ValueError, "the plan is for", x[:, ::-1], out, workspace),
        (TypeError, "x is float64", x.astype("float64"), out, workspace),
        (TypeError, "out is int32", x, out.astype("int32"), workspace),
        (ValueError, "out must be contiguous", x, out[::-1], workspace),
        (ValueError, "out overlaps", x, x, workspace),
        (ValueError, "bytes is needed", x, out, None),
        (ValueError, "are needed", x, out, workspace[:-1]),
    ]:
        with pytest.raises(error, match=message):
            plan.launch(operand, out=target, workspace=scratch)
    assert not out.numpy().any()

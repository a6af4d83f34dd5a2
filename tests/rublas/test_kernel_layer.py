"""`rublas.kernel.Matmul`, which also reaches every kernel that `matmul` might choose."""

import numpy as np
import pytest

import rublas
import ruda
from helpers import TUNED, assert_product, is_ascend, place, random
from rublas.kernel import Matmul

PAIRS = [("dense", "dense"), ("dense", "transposed"), ("transposed", "dense"), ("transposed", "transposed")]


def assert_every_config(device, a, b, layouts, **options):
    operands = [place(values, device, layout) for values, layout in zip((a, b), layouts, strict=True)]
    options["out_dtype"] = "int32" if a.dtype == np.int8 else a.dtype
    for config in Matmul(*operands, **options).configs():
        plan = Matmul(*operands, config, **options)
        out = ruda.full((*a.shape[:-1], b.shape[-1]), 7, options["out_dtype"], device)
        plan.launch(*operands, out=out, workspace=ruda.full(plan.workspace_bytes, 255, "uint8", device))
        try:
            assert_product(out, a, b, operand_rounding=2**-11 if "precision" in options else 0)
        except AssertionError as error:
            pytest.fail(f"{config}: {error}")


@pytest.mark.parametrize("dtype", TUNED)
@pytest.mark.parametrize("layouts", PAIRS, ids="-".join)
def test_every_config_on_aligned_operands(device, dtype, layouts):
    assert_every_config(device, random((2, 144, 2064), dtype), random((2, 2064, 272), dtype, 1), layouts)


@pytest.mark.parametrize("dtype", TUNED)
@pytest.mark.parametrize(("m", "n", "k"), [(131, 259, 77), (13, 21, 4099)])
def test_every_config_on_odd_sizes(device, dtype, m, n, k):
    assert_every_config(device, random((m, k), dtype), random((k, n), dtype, 1), PAIRS[0])


@pytest.mark.parametrize("layouts", PAIRS[:3], ids="-".join)
def test_every_config_in_tf32(device, layouts):
    assert_every_config(
        device, random((144, 200), "float32"), random((200, 272), "float32", 1), layouts, precision="tf32"
    )


def test_every_config_with_more_tiles_than_multiprocessors(device):
    assert_every_config(device, random((3200, 392), "float16"), random((392, 3336), "float16", 1), PAIRS[0])


def test_the_default_config_is_that_of_matmul(device):
    a, b = place(random((70, 5000), "float32"), device), place(random((5000, 40), "float32"), device)
    plan = Matmul(a, b)
    assert plan.config == plan.configs()[0]
    assert len(set(map(str, plan.configs()))) == len(set(plan.configs())) > (0 if is_ascend(device) else 1)
    out, workspace = ruda.empty((70, 40), "float32", device), ruda.empty(plan.workspace_bytes, "uint8", device)
    ruda.synchronize(device)
    before = ruda.memory_stats(device)
    assert plan.launch(a, b, out=out, workspace=workspace, stream=ruda.Stream(device)) is out
    assert ruda.memory_stats(device) == before
    np.testing.assert_array_equal(out.numpy(), rublas.matmul(a, b).numpy())


def test_a_launch_must_match_its_plan(device):
    whole, out = ruda.ones((128, 16384), "float32", device), ruda.zeros((16, 16), "float32", device)
    a = whole[:16]
    plan = Matmul(a, a.T)
    workspace = ruda.empty(plan.workspace_bytes, "uint8", device)
    for error, message, operands, options in [
        (ValueError, "a has shape", (a[:8], a.T), {}),
        (ValueError, "b has shape .* and strides", (a, a.T.copy()), {}),
        (TypeError, "a is float64", (a.astype("float64"), a.T), {}),
        (TypeError, "out is float64", (a, a.T), {"out": out.astype("float64")}),
        (ValueError, "out overlaps", (a, a.T), {"out": a[:, :16]}),
        (ValueError, "workspace of .* is needed", (a, a.T), {"workspace": None}),
        (ValueError, "workspace has", (a, a.T), {"workspace": workspace[:-1]}),
        (ValueError, "workspace overlaps", (a, a.T), {"workspace": whole}),
    ]:
        with pytest.raises(error, match=f"Matmul.launch: .*{message}"):
            plan.launch(*operands, **{"out": out, "workspace": workspace, **options})
    assert not out.numpy().any()
    # Ascend's one config suits all of its operands, and no other device's.
    small = out.to("cpu") if is_ascend(device) else out
    with pytest.raises(ValueError, match="does not suit"):
        Matmul(small, small, plan.config)

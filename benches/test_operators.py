"""Users' operators: a fused chain, the tile example against Halide, and the cost of a cached call."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import ruda
from ruda import _bench, te
from ruda._bench import Contest, Workload, report
from ruda.te import dsl


@te.operator
def chain(x):
    return dsl.reduce_sum(dsl.vexp(dsl.vmins(dsl.vabs(x * 1.5 + 0.25), 3)) * x, axis=1)


def eager(package, x):
    return (package.exp(abs(x * 1.5 + 0.25).clip(None, 3)) * x).sum(1)


def fused(device, shape, peer):
    x = _bench.draw(shape, "float32", device)
    package = np if peer == "numpy" else _bench.torch_for(device)
    if package is None or (package is np and device.type != "cpu"):
        pytest.skip(f"needs {peer}")
    theirs = x.numpy() if package is np else package.from_dlpack(x)
    function = package.compile(eager, dynamic=False) if peer == "compile" else eager
    error = _bench.relative_error(chain(theirs)[:8], eager(np, _bench.wide(x[:8])))
    return Contest(lambda: chain(theirs), {peer: lambda: function(package, theirs)}, error, 1e-5)


def halide_align(frames, radius=4):
    hl = pytest.importorskip("halide")
    x, y, f, tx, ty, dx, dy = map(hl.Var, ("x", "y", "f", "tx", "ty", "dx", "dy"))
    reference, shifted, cost, best, result = map(hl.Func, ("reference", "shifted", "cost", "best", "result"))
    mirrored, span = hl.BoundaryConditions.mirror_interior(hl.Buffer(frames)), 2 * radius + 1
    reference[x, y, tx, ty] = mirrored[tx * 16 + x, ty * 16 + y, 0]
    shifted[x, y, tx, ty, f] = mirrored[tx * 16 + x - radius, ty * 16 + y - radius, f]
    r, k = hl.RDom([(0, 16), (0, 16)]), hl.RDom([(0, span), (0, span)])
    cost[dx, dy, tx, ty, f] = 0
    cost[dx, dy, tx, ty, f] += hl.i32(hl.absd(reference[r.x, r.y, tx, ty], shifted[r.x + dx, r.y + dy, tx, ty, f]))
    best[tx, ty, f] = hl.argmin(cost[k.x, k.y, tx, ty, f])
    shift = [hl.clamp(best[x // 16, y // 16, f][axis], 0, span - 1) for axis in (0, 1)]
    result[x, y, f] = shifted[x % 16 + shift[0], y % 16 + shift[1], x // 16, y // 16, f]

    xo, yo, rows, lane = map(hl.Var, ("xo", "yo", "rows", "lane"))
    result.bound(x, 0, frames.shape[2]).bound(y, 0, frames.shape[1]).bound(f, 0, len(frames))
    result.tile(x, y, xo, yo, x, y, 16, 16, hl.TailStrategy.GuardWithIf).fuse(yo, f, rows).parallel(rows).vectorize(x)
    reference.compute_at(result, xo).vectorize(x, 16)
    shifted.compute_at(result, xo).vectorize(x, 8)
    best.compute_at(result, xo)
    partial = cost.compute_at(result, xo).update().rfactor(r.x, lane)
    partial.compute_at(cost, dx).vectorize(lane).update().reorder(lane, r.y).vectorize(lane).unroll(r.y)
    cost.update().atomic().vectorize(r.x)
    out = np.empty_like(frames)
    return lambda: (result.realize(hl.Buffer(out)), out)[1]


def tiles(shape):
    spec = importlib.util.spec_from_file_location("tiles", Path(__file__).parent.parent / "examples/align_tiles.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    frames = np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)
    theirs = halide_align(frames)
    return Contest(lambda: example.align(frames), {"halide": theirs}, (example.align(frames) != theirs()).mean(), 0)


def cached_call():
    x, scaled = np.ones(16, "float32"), te.operator(lambda x, *, factor: x * factor)
    return Contest(lambda: scaled(x, factor=2.0), {"numpy": lambda: x * 2.0}, abs(scaled(x, factor=2.0) - 2).max(), 0)


CPU = ruda.Device("cpu")
SHAPES = [(4096, 4096), (16, 1 << 20), (167_772, 100)]
WORKLOADS = [
    *(
        Workload(
            f"chain {shape[0]}x{shape[1]}, {peer}",
            device,
            4 << 24,
            lambda given=(device, shape, peer): fused(*given),
            unit="B",
        )
        for device in _bench.timed_devices()
        for shape in SHAPES
        for peer in ("numpy", "torch", "compile")
    ),
    *(
        Workload(f"tiles {shape}", CPU, 243 * np.prod(shape), lambda shape=shape: tiles(shape))
        for shape in [(8, 1080, 1920), (4, 500, 750)]
    ),
    Workload("a cached call", CPU, 16, cached_call),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: f"{workload.device} {workload.name}")
def test_operator(benchmark, capsys, workload):
    contest = workload.prepare()
    result = _bench.race(workload, contest)
    benchmark.extra_info.update(error=result.error, seconds=result.seconds, ratio=result.ratio)
    benchmark(lambda: (contest.ours(), ruda.synchronize(workload.device)))
    assert result.error <= contest.tolerance
    with capsys.disabled():
        print("\n" + report.row(result), end="")

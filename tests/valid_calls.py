"""A valid call of every public function, method and constructor, for the tests that hold all of them to one rule."""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import rublas
import ruccl
import ruda
import ruprim
import rurand
import rusparse
from helpers import random
from public import resolve


@dataclass(frozen=True)
class Made:
    """An argument that is made afresh for each call, from a `Setting`."""

    make: Callable


NEEDS = {"onnx": ("ruda.onnx.load", "ruda.onnx.Model."), "scipy": ("rusparse.Matrix.to_scipy",)}
LEFT_OUT = tuple(name for package, names in NEEDS.items() if not importlib.util.find_spec(package) for name in names)
DEVICE = Made(lambda setting: setting.device)


@dataclass
class Setting:
    """Where calls run. `put` makes an operand of a NumPy array, and files go in `folder`."""

    device: str
    folder: Path
    put: Callable = None

    def __post_init__(self):
        self.put = self.put or (lambda values: ruda.asarray(values.copy(), device=self.device))

    def realise(self, value):
        if isinstance(value, Made):
            return value.make(self)
        if type(value) in (list, tuple):
            return type(value)(map(self.realise, value))
        if isinstance(value, dict):
            return {key: self.realise(item) for key, item in value.items()}
        return self.put(value) if isinstance(value, np.ndarray) else value


@dataclass
class Call:
    """A method's first argument is its object. With a `backend`, the call is valid only there."""

    name: str
    arguments: tuple = ()
    options: dict = field(default_factory=dict)
    backend: str | None = None

    def bind(self, setting):
        return functools.partial(resolve(self.name), *setting.realise(self.arguments), **setting.realise(self.options))

    def run(self, setting):
        return self.bind(setting)()

    def made(self):
        return Made(self.run)

    def given(self, **options):
        return replace(self, options=self.options | options)

    def only_on(self, backend):
        return replace(self, backend=backend)

    @property
    def parameters(self):
        return inspect.signature(resolve(self.name)).parameters


def call(name, /, *arguments, **options):
    return Call(name, arguments, options)


def arrays_of(result):
    """Those that stand for a result, in NumPy."""
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays_of(part)]
    if isinstance(result, rusparse.Factors):
        return arrays_of([result.L, result.U])
    if isinstance(result, rusparse.Matrix):
        return [result.toarray()]
    if isinstance(result, rublas.Int4Weight):
        return [result.dequantize().numpy()]
    return [ruda.asarray(result).numpy()] if isinstance(result, ruda.Tensor | np.ndarray | np.generic) else []


def _of(module, names, /, *arguments, **options):
    return [Call(f"{module}.{name}", arguments, options) for name in names.split()]


def _planned(plan, shape, dtype, *operands):
    """A plan's constructor and methods."""

    def launch(setting):
        return setting.put(np.zeros(max(plan.run(setting).workspace_bytes, 1), "uint8"))

    yield plan
    if hasattr(resolve(plan.name), "configs"):
        yield call(f"{plan.name}.configs", plan.made())
    yield call(f"{plan.name}.launch", plan.made(), *operands, out=np.zeros(shape, dtype), workspace=Made(launch))


def _ruda(s):
    x, stream = s.values(s.m, s.n), Made(lambda setting: ruda.Stream(setting.device))
    tensor, event = call("ruda.asarray", x).made(), Made(lambda setting: ruda.Event(setting.device).record())
    yield from _of("ruda", "Device Stream Event current_stream synchronize empty_cache memory_stats", DEVICE)
    yield from _of("ruda", "devices get_num_threads host_fallbacks support onnx.operators")
    yield from _of("ruda", "empty zeros ones", (s.m, s.n), s.dtype, DEVICE)
    yield call("ruda.DType", s.dtype)
    yield call("ruda.set_num_threads", ruda.get_num_threads())
    yield call("ruda.full", (s.m, s.n), 2, s.dtype, DEVICE)
    yield call("ruda.arange", 1, s.n + 1, 2, s.dtype, DEVICE)
    yield call("ruda.asarray", x, "float64", DEVICE)
    yield call("ruda.from_dlpack", x)
    yield from _of("ruda.Stream", "synchronize query record_event", stream)
    yield call("ruda.Stream.wait_event", stream, event)
    yield call("ruda.Stream.wait_stream", stream, stream)
    yield from _of("ruda.Event", "query synchronize", event)
    yield call("ruda.Event.record", event, stream)
    yield from (call("ruda.Event.elapsed_time", event, event).only_on(timed) for timed in ("cpu", "cuda"))
    yield from _of("ruda.Tensor", "copy numpy tolist __neg__ __abs__ __array__", tensor)
    yield from _of("ruda.Tensor", "__add__ __rsub__ __imul__ __pow__ __lt__", tensor, x)
    yield call("ruda.Tensor.__matmul__", tensor, x.T)
    yield call("ruda.Tensor.item", call("ruda.asarray", s.values(1)).made())
    yield call("ruda.Tensor.astype", tensor, "float16")
    yield call("ruda.Tensor.to", tensor, "cpu")
    yield call("ruda.Tensor.reshape", tensor, (s.n, -1))
    yield call("ruda.Tensor.transpose", tensor, (1, 0))
    for key in [(0, slice(None, None, 2)), (s.indices(s.m, s.k), ...), x.real > 0]:
        yield call("ruda.Tensor.__getitem__", tensor, key)
        yield call("ruda.Tensor.__setitem__", tensor, key, s.values())

    source = ("__global__ void nothing(float* x, int n) {}", "nothing")
    yield (kernel := call("ruda.Kernel", *source, device=DEVICE).only_on("cuda"))
    yield call("ruda.Kernel.launch", kernel.made(), (2, 1), 32, x, 1).only_on("cuda")
    yield call("ruda.Kernel.precompile", *source, "sm_90").only_on("cuda")
    # Elsewhere a handle is an address, which cannot be checked.
    yield call("ruda.Stream.from_handle", 0, DEVICE).only_on("cpu")

    def path(setting):
        from models import Net

        if not (path := setting.folder / f"{s.dtype}-{s.n}x{s.k}.onnx").exists():
            net = Net(x=x)
            net.save(path, net.Softmax(net.Add(net.MatMul("x", s.values(s.n, s.k)), s.values(s.k))))
        return path

    yield (load := call("ruda.onnx.load", Made(path), DEVICE))
    yield from _of("ruda.onnx.Model", "run profile", load.made(), {"x": x})
    yield call("ruda.onnx.Plugin", "Sign", Made(lambda _: resolve("ruda.te.builtin.sign")))


def _rublas(s):
    m, n, k = s.m, s.n, s.k
    a, b, c, x, solvable = s.values(m, k), s.values(k, n), s.values(m, n), s.values(k), s.dominant(m)
    yield from _of("rublas", "matmul", s.values(2, m, k), b)
    yield call("rublas.gemm", a, b, c, alpha=2, beta=3)
    yield call("rublas.linear", a, s.values(n, k), s.values(n), activation="relu")
    yield call("rublas.gemv", a, x, s.values(m))
    yield call("rublas.ger", s.values(m), s.values(n), c)
    yield from _of("rublas", "syrk herk", a, solvable)
    yield from _of("rublas", "symm trmm trsm", solvable, c)
    yield call("rublas.trsv", solvable, s.values(m))
    yield from _of("rublas", "dot vdot swap", x, x)
    yield from _of("rublas", "nrm2 asum iamax", a)
    yield call("rublas.axpy", 2, a, a)
    yield call("rublas.scal", 2, a)
    yield call("rublas.rot", x, x, 0.6, 0.8)
    yield call("rublas.cross", s.values(m, 3), s.values(m, 3))
    grouped = (a, s.values(2, k, n), s.offsets(m))
    yield call("rublas.grouped_matmul", *grouped)
    yield (quantized := call("rublas.quantize_int4", s.values(n, k), 32))
    yield call("rublas.int4_matmul", a, quantized.made(), s.values(n))
    yield call("rublas.Int4Weight.dequantize", quantized.made(), s.dtype)
    yield call("rublas.Int4Weight.to", quantized.made(), "cpu")
    zeros, scales = random((2, n), "int32"), s.values(2, 8 * n)
    yield call("rublas.Int4Weight.from_awq", random((64, n), "int32"), zeros, scales)
    yield call("rublas.Int4Weight.from_gptq", random((8, 8 * n), "int32"), zeros, scales, np.arange(64) % 2)
    yield from _planned(call("rublas.kernel.Matmul", a, b), (m, n), s.dtype, a, b)
    yield from _planned(call("rublas.kernel.GroupedMatmul", *grouped), (m, n), s.dtype, *grouped)
    yield from _planned(call("rublas.kernel.Int4Matmul", a, quantized.made()), (m, n), s.dtype, a, quantized.made())


def _ruprim(s):
    m, n, k = s.m, s.n, s.k
    x, whole, rows, places = s.values(m, n), s.indices(7, m, n), s.indices(m, k), s.indices(n, m, k)
    for name in ruprim._elementwise.__all__:
        operand = whole if name.startswith(("bitwise", "invert")) or name.endswith("shift") else x
        if name not in ("where", "clip", "round"):
            count = 2 if "x2" in inspect.signature(getattr(ruprim, name)).parameters else 1
            yield call(f"ruprim.{name}", *[operand] * count)
    yield call("ruprim.where", whole > 3, x, s.values(n))
    yield call("ruprim.clip", x, -0.5, s.values(n))
    yield call("ruprim.round", x, 1)
    for axis in (1, 0):
        yield from _of("ruprim", "sum prod mean var std min max argmin argmax any all count_nonzero", x, axis)
        yield from _of("ruprim", "cumsum cumprod cummin cummax sort argsort flip", x, axis)
    yield from _of("ruprim", "segment_reduce segment_scan", x, s.offsets(m))
    yield from _of("ruprim", "concatenate stack", [x, x], 1)
    yield from _of("ruprim", "tril triu", x, 1)
    yield call("ruprim.pad", x, ((1, 2), (0, 3)), constant_values=1)
    yield call("ruprim.pad", x, 2, "reflect")
    yield call("ruprim.roll", x, (1, 2), (0, 1))
    yield call("ruprim.tile", x, (2, 3))
    yield call("ruprim.repeat", x, 2, 1)
    yield call("ruprim.repeat", x, s.indices(3, m), 0)
    for mode in ("raise", "wrap"):
        yield call("ruprim.take", x, rows, 0, mode=mode)
    yield call("ruprim.take_along_axis", x, places, 1)
    yield call("ruprim.put_along_axis", x, places, s.values(m, k), 1)
    yield call("ruprim.scatter_add", x, rows, s.values(k, n))
    yield call("ruprim.nonzero", whole)
    yield call("ruprim.compress", whole[:, 0] > 2, x, 0)
    yield call("ruprim.topk", x, min(n, 3))
    yield call("ruprim.searchsorted", x[0], x, "left", np.argsort(x[0].real.astype(float)))
    yield call("ruprim.unique", whole, True, True, True)
    yield call("ruprim.unique", whole, axis=0)
    yield call("ruprim.bincount", whole[0], x[0])
    yield call("ruprim.histogram", x, 4, (-1, 1), weights=x)
    yield call("ruprim.histogram", x, np.array([0, 1, 3], s.dtype))
    yield from _planned(call("ruprim.kernel.Reduce", x, "sum", 0), (n,), s.dtype, x)
    yield from _planned(call("ruprim.kernel.Scan", x, "sum", 1), (m, n), s.dtype, x)
    yield from _planned(call("ruprim.kernel.Sort", x), (m, n), s.dtype, x)


def _both_ways(name, *arguments, **options):
    forward = Call(f"rudnn.{name}", arguments, options)

    def gradient(setting):
        output = arrays_of(forward.run(Setting("cpu", setting.folder)))[0]
        return setting.put(random(output.shape, output.dtype.name))

    return [forward, Call(f"rudnn.{name}_backward", (Made(gradient), *arguments), options)]


def _rudnn(s):
    m, n, k = s.m, s.n, s.k
    x, row, generator = s.values(m, n), s.values(n), Made(lambda _: rurand.Generator(0))
    for name in ("softmax", "log_softmax", "relu", "gelu", "silu"):
        yield from _both_ways(name, x)
    yield from _both_ways("swiglu", x, x)
    yield from _both_ways("dropout", x, 0.25, generator=generator)
    yield from _both_ways("layer_norm", x, n, row, row)
    yield from _both_ways("rms_norm", x, (n,), row)
    for training in (False, True):
        yield from _both_ways("batch_norm", s.values(2, n, k), row, abs(row), row, row, training)
    yield from _both_ways("group_norm", s.values(2, 2 * m, k), 2, s.values(2 * m), s.values(2 * m))
    yield from _both_ways("rope", s.values(m, 2 * n), x, x)
    yield from _both_ways("embedding", s.indices(m, k), x)
    yield from _both_ways("cross_entropy", x, s.indices(n, m), abs(row))
    yield from _both_ways("moe_route", x, min(n, 2))
    experts = (s.values(3, k, n), s.values(3, k, n), s.values(3, n, k))
    yield from _both_ways("moe", x, s.values(m, 2), s.indices(3, m, 2), *experts)
    heads = (s.values(2, m, k), s.values(2, n, k), s.values(2, n, k))
    yield from _both_ways("attention", *heads, x)
    yield from _both_ways("attention", *heads, is_causal=True, window=(2, 0))
    yield from _planned(call("rudnn.kernel.Attention", *heads), (2, m, k), s.dtype, *heads)
    caches = (s.values(4, n, 1, k), s.values(4, n, 1, k), np.array([[3, 0], [1, 2]]), np.array([n + 1, 2 * n]))
    yield call("rudnn.paged_attention", s.values(3, 2, k), *caches, query_offsets=np.array([0, 1, 3]))
    yield call("rudnn.paged_append", s.values(2, 1, k), s.values(2, 1, k), *caches)
    for rank, mode in [(1, "linear"), (2, "bicubic"), (3, "trilinear")]:
        sides, taps = (2, m % 4 + 2, n + 2)[-rank:], (3,) * rank
        images, filters = s.values(2, k, *sides), s.values(m, k, *taps)
        yield from _both_ways(f"conv{rank}d", images, filters, s.values(m), padding=(1,) * rank)
        yield from _both_ways(f"conv{rank}d", images, s.values(k, 1, *taps), None, 2, 1, groups=k)
        yield from _both_ways(f"conv_transpose{rank}d", images, s.values(k, m, *taps), s.values(m), (2,) * rank)
        for kind in ("max", "avg"):
            yield from _both_ways(f"{kind}_pool{rank}d", images, taps, 2, 1)
            yield from _both_ways(f"adaptive_{kind}_pool{rank}d", images, (2,) * rank)
        yield from _both_ways("interpolate", images, (5,) * rank, mode=mode)
    yield from _both_ways("interpolate", images, scale_factor=1.5)
    plan = call("rudnn.kernel.Convolution", images, filters, padding=1)
    yield from _planned(plan, (2, m, *sides), s.dtype, images, filters)


def _rufft(s):
    x = s.values(s.m, s.n + 1)
    for family in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        yield call(f"rufft.{family}", x)
        yield call(f"rufft.{family}2", x, (s.k, s.n + 2))
        yield call(f"rufft.{family}n", x, axes=(1, 0))
    yield from _of("rufft", "fftshift ifftshift", x, (0, 1))
    yield from _of("rufft", "fftfreq rfftfreq", s.n, 0.5, device=DEVICE)
    yield call("rufft.next_fast_len", s.n)
    yield from _of("rufft.kernel", "cache_info clear_cache")
    dtype = "complex128" if s.dtype in ("float64", "complex128") else "complex64"
    yield from _planned(call("rufft.kernel.Transform", "fft", x), x.shape, dtype, x)


def _rurand(s):
    size, row = (s.m, s.n), abs(s.values(s.n))
    yield (generator := call("rurand.Generator", 1, DEVICE))
    for name, arguments in {
        "spawn": [2],
        "bits": [size],
        "random": [size, s.dtype],
        "uniform": [-1, row, size, s.dtype],
        "normal": [row, 2, size, s.dtype],
        "bernoulli": [0.5, size],
        "integers": [0, s.indices(9, s.n) + 1, size],
        "permutation": [s.values(*size)],
        "categorical": [row, size],
    }.items():
        yield call(f"rurand.Generator.{name}", generator.made(), *arguments)
    yield call("rurand.Generator.permutation", generator.made(), s.n)
    yield call("rurand.kernel.fill", s.values(*size), (1, 2), 3, "normal")


def _rusparse(s):
    m, n, k = s.m, s.n, s.k
    dense, x, b = s.values(m, n) * (s.indices(3, m, n) > 0), s.values(n), s.values(n, k)
    row, col = np.nonzero(dense)
    data, starts = dense[row, col], np.searchsorted(row, np.arange(m + 1))
    padded, listed = (s.values(m, 2), s.indices(n + 1, m, 2) - 1), (data, (row, col))
    yield call("rusparse.coo_matrix", listed, (m, n))
    yield call("rusparse.csr_matrix", (data, col, starts), (m, n))
    yield call("rusparse.csc_matrix", (data, col, starts))
    yield call("rusparse.bsr_matrix", (s.values(len(data), 2, 3), col, starts), (2 * m, 3 * n))
    yield call("rusparse.ell_matrix", padded, (m, n))
    yield call("rusparse.hyb_matrix", (padded, listed), (m, n))
    for format in ("hyb", "ell", "bsr", "coo", "csc", "csr"):
        yield (converted := call("rusparse.asmatrix", dense, format))
        yield call("rusparse.spmv", a := converted.made(), x, s.values(m))
        yield call("rusparse.spmm", a, b, s.values(m, k))
    yield call("rusparse.gemmi", s.values(k, m), a)
    yield call("rusparse.sddmm", a, s.values(m, k), b.T)
    yield call("rusparse.spgemm", a, solvable := call("rusparse.asmatrix", s.dominant(n)).made())
    yield from _of("rusparse.Matrix", "conj prune diagonal todense toarray to_scipy", a)
    yield from _of("rusparse.Matrix", "__mul__ __truediv__", a, 2)
    yield from _of("rusparse.Matrix", "__add__ __sub__", a, dense)
    yield call("rusparse.Matrix.__matmul__", a, b)
    yield call("rusparse.Matrix.asformat", a, "bsr", (2, 3))
    yield call("rusparse.Matrix.astype", a, "float64")
    yield from _of("rusparse", "spsv cg bicgstab", solvable, x)
    yield call("rusparse.spsm", solvable, b)
    yield call("rusparse.gtsv", x[1:], x * 0 + 16, x[1:], b.T)
    yield from _of("rusparse", "ilu0 ic0", solvable)
    factors, on_host = call("rusparse.ilu0", solvable).made(), Made(lambda _: x.copy())
    yield call("rusparse.Factors.solve", factors, b)
    for kind, operator in [("Matrix", solvable), ("Factors", factors)]:
        yield call(f"rusparse.{kind}.to", operator, "cpu")
        yield from _of(f"rusparse.{kind}", "matvec rmatvec matmat rmatmat", operator, on_host)
    vector = (x[: n // 2 + 1], np.arange(n)[::-1][: n // 2 + 1], x)
    yield call("rusparse.axpyi", 2, *vector)
    yield from _of("rusparse", "doti scatter", *vector)
    yield from _of("rusparse", "gather gather_zero", x, vector[1])
    yield call("rusparse.roti", *vector, 0.6, 0.8)
    yield (write := call("rusparse.write_mtx", path := Made(lambda setting: setting.folder / "a.mtx"), a))
    yield call("rusparse.read_mtx", Made(lambda setting: write.run(setting) or path.make(setting)), device=DEVICE)
    yield from _planned(call("rusparse.kernel.Spmv", a, x), (m,), s.dtype, x)
    yield from _planned(call("rusparse.kernel.Spmm", a, b), (m, k), s.dtype, b)
    yield from _planned(call("rusparse.kernel.Spsv", solvable, x), (n,), s.dtype, x)


def _rutensor(s):
    m, n, k = s.m, s.n, s.k
    a, b, c = s.values(m, 2, k), s.values(k, n, 2), s.values(m, n)
    yield from _of("rutensor", "einsum einsum_path", "ibk,kjb,ij->j", a, b, c)
    yield call("rutensor.einsum", a, [0, 1, 2], b, [2, 3, 1], [3, 0], optimize=["einsum_path", (0, 1)])
    yield call("rutensor.contract", a, "ibk", b, "kjb", "ij", c=c)
    yield call("rutensor.tensordot", a, b, ([1, 2], [2, 0]))
    yield call("rutensor.tensordot", a, b, 1)
    yield call("rutensor.permute", b, (2, 1, 0), alpha=2)
    yield call("rutensor.elementwise", c, "ij", b, ("k", "j", "b"), "bjik", alpha=(2, 3))
    yield call("rutensor.reduce", a, "ibk", "ki")
    yield from _planned(call("rutensor.kernel.Einsum", "ibk,kjb", a, b), (m, n), s.dtype, a, b)


def _ruccl(s):
    x, world = s.values(s.m, s.n), Made(lambda _: ruccl.init(1))
    yield call("ruccl.init", 1)
    yield from _of("ruccl.Communicator", "all_reduce reduce reduce_scatter broadcast all_gather gather", world, x)
    yield call("ruccl.Communicator.scatter", world, x[None])
    yield call("ruccl.Communicator.all_to_all", world, x, [s.m])
    yield from _of("ruccl.Communicator", "barrier close", world)
    yield call("ruccl.Communicator.split", world, 0)
    handle = call("ruccl.Communicator.all_reduce", world, x, async_op=True).made()
    yield from _of("ruccl.Handle", "wait is_completed", handle)


def calls(library, device=None, m=3, n=5, k=4, dtype="float32"):
    """They are valid at any sizes, in float32. Some functions refuse another dtype."""
    sizes = SimpleNamespace(
        m=m,
        n=n,
        k=k,
        dtype=dtype,
        values=lambda *shape: random(shape, dtype),
        indices=lambda bound, *shape: np.random.default_rng(shape).integers(bound, size=shape),
        offsets=lambda rows: np.array([0, rows // 3, rows]),
        dominant=lambda side: (np.eye(side) * 4 + np.eye(side, k=1) + np.eye(side, k=-1)).astype(dtype),
    )
    everywhere = (one for one in globals()[f"_{library}"](sizes) if not one.name.startswith(LEFT_OUT))
    return [one for one in everywhere if device is None or device.startswith(one.backend or "")]

"""The three levels of products, against SciPy in float64."""

import numpy as np
import pytest
from scipy import sparse

import ruda
import rusparse
from helpers import LAYOUTS, assert_same, place, random, widened
from rusparse.kernel import Spmm, Spmv
from sparse_samples import EXACT, FORMATS, assert_matrix, assert_near, laplacian, ours, scattered, uneven

DTYPES = ["float16", "bfloat16", *EXACT]


def turned(a, trans):
    return {"N": a, "T": a.T, "C": a.conj().T}[trans]


def assert_product(result, a, x, y=0, alpha=1, beta=1):
    x, y = widened(x), widened(np.asarray(y))
    assert_near(result, alpha * (a @ x) + beta * y, abs(alpha) * (abs(a) @ abs(x)) + abs(beta * y), a.shape[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("format", FORMATS)
def test_spmv(device, dtype, format):
    exact = uneven((701, 333), dtype)
    a = ours(exact, device, format, dtype, index_dtype="int64" if dtype in ("float16", "complex64") else None)
    alpha = 2 - 1j if "complex" in dtype else -2
    for trans in "NTC":
        x, y = (random((side,), dtype, 1) for side in turned(exact, trans).shape[::-1])
        result = rusparse.spmv(a, place(x, device), place(y, device), alpha=alpha, beta=0.5, trans=trans)
        assert result.dtype == dtype
        assert_product(result, turned(exact, trans), x, y, alpha, 0.5)


def skewed():
    lengths = np.random.default_rng(0).integers(0, 4, 9000)
    lengths[[0, 1, 4000, 8999]], lengths[5000:8000], lengths[100:140] = [150_000, 2048, 70_000, 5000], 0, 300
    return scattered((9000, 150_001), lengths)


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "hyb"])
def test_rows_that_span_many_tiles(torch_device, format):
    exact = skewed()
    x, y, a = random(exact.shape[1:], "float64"), random(exact.shape[:1], "float64"), ours(exact, torch_device, format)
    for config in Spmv(a, place(x, torch_device)).configs():
        plan, out = Spmv(a, place(x, torch_device), config, alpha=3, beta=-1), place(y, torch_device)
        workspace = ruda.empty(plan.workspace_bytes, "uint8", torch_device)
        assert plan.launch(place(x, torch_device), out=out, workspace=workspace) is out
        assert_product(out, exact, x, y, 3, -1)


@pytest.mark.parametrize("width", [2, 7, 45])
def test_such_rows_with_a_dense_matrix(torch_device, width):
    exact = skewed()
    a, b = ours(exact, torch_device), random((exact.shape[1], width), "float64")
    plan = Spmm(a, place(b, torch_device))
    out = ruda.full(plan.out_shape, np.nan, "float64", torch_device)
    plan.launch(place(b, torch_device), out=out, workspace=ruda.empty(plan.workspace_bytes, "uint8", torch_device))
    assert_product(out, exact, b)


@pytest.mark.parametrize("block", [(1, 1), (3, 3), (5, 2), (32, 7), (300, 1)], ids=str)
def test_blocks_of_any_size(torch_device, block):
    exact, x = uneven((1000, 501)), random((501,), "float64")
    assert_product(ours(exact, torch_device, "bsr", block_size=block) @ place(x, torch_device), exact, x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("format", "width", "trans"), [("csr", 32, "N"), ("csc", 13, "C"), ("ell", 1, "N"), ("bsr", 70, "T")]
)
def test_spmm_and_gemmi(device, dtype, format, width, trans):
    exact = uneven((90, 61), dtype)
    a, op = ours(exact, device, format, dtype), turned(exact, trans)
    b, c = random((op.shape[1], width), dtype), random((op.shape[0], width), dtype, 1)
    assert_product(rusparse.spmm(a, place(b, device), place(c, device), beta=2, trans=trans), op, b, c, beta=2)
    assert_product(rusparse.gemmi(place(c.T, device), a, place(b.T, device), trans=trans).T, op.T, c, b)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_overlap(device, layout):
    exact, x = uneven((50, 50)), random((50, 3), "float64")
    for given in (x, x[:, 0]):
        out = place(given, device, layout)
        assert (rusparse.spmm if given is x else rusparse.spmv)(ours(exact, device), out, out, out=out) is out
        assert_product(out, exact, given, given)


@pytest.mark.parametrize("format", FORMATS)
def test_what_is_not_read(device, format):
    a = ours(sparse.csr_array([[0.0, 0.0, 2.0, 3.0], [0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0]]), device, format)
    x, y = place(np.array([np.nan, np.inf, 1, 10]), device), ruda.full(3, np.nan, "float64", device)
    assert rusparse.spmv(a, x, y, beta=0, out=y).tolist() == [32, 0, 10]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (5000, 3)], ids=str)
def test_empty_matrices(device, format, shape):
    a = ours(sparse.csr_array(shape), device, format)
    assert_same(rusparse.spmv(a, np.ones(shape[1]).tolist(), 7), np.full(shape[0], 7.0))
    assert_same(a @ ruda.ones((shape[1], 2), "float64", device), np.zeros((shape[0], 2)))
    assert_matrix(a.T @ a, sparse.csr_array((shape[1],) * 2))


def test_promotion_and_result_types():
    a = rusparse.asmatrix(np.eye(2, dtype=np.float32))
    results = [a @ np.ones(2, dtype) for dtype in ("int8", "int64", "float16", "complex64")]
    assert [result.dtype for result in results] == ["float32", "float64", "float32", "complex64"]
    assert rusparse.spmv(a, np.ones(2, np.float32), alpha=1j).tolist() == [1j, 1j]
    assert isinstance(np.ones((3, 2)) @ a, np.ndarray)
    assert isinstance(a @ ruda.ones(2), ruda.Tensor)
    assert rusparse.spmv(sparse.eye_array(2), [1, 2]).tolist() == [1, 2]


def test_the_same_bits_at_any_thread_count(threads):
    exact, x = sparse.vstack([skewed()[:, :9000], scattered((300, 9000), 900)]), random((9000,), "float64")
    results = []
    for count in (1, 5):
        threads(count)
        results.append(np.array([rusparse.asmatrix(exact, format) @ x for format in ("coo", "csr", "csc", "bsr")]))
    assert_same(*results)


@pytest.mark.parametrize("dtype", ["bfloat16", *EXACT])
def test_spgemm(device, dtype):
    x, y = uneven((120, 80), dtype), uneven((80, 95), dtype, 1)
    result = rusparse.spgemm(ours(x, device, "coo", dtype), ours(y, device, "csc", dtype, index_dtype="int64"))
    assert (result.dtype, result.format, result.device) == (dtype, "csr", device)
    assert_matrix(result, x @ y, abs(x) @ abs(y))


@pytest.mark.parametrize("longest", [5, 20, 128, 2500])
def test_spgemm_with_rows_of_any_length(torch_device, longest):
    lengths = np.where(np.arange(3000) % 500 == 7, longest, np.arange(3000) % 5)
    x = scattered((3000, 3000), lengths)
    assert_matrix(ours(x, torch_device) @ ours(x, torch_device), x @ x, abs(x) @ abs(x))


@pytest.mark.parametrize(
    ("columns", "dtype"), [(3, "float32"), (70, "complex128"), (400_001, "float64"), (1_500_000, "float64")]
)
def test_spgemm_of_any_width_repeats_its_bits(torch_device, columns, dtype):
    x = scattered((9, 70_000), [0, 3, 20, 100, 33, 257, 5000, 66_000, 70_000], dtype)
    offsets = np.cumsum([0, *(np.arange(70_000) % 7)])
    indices = np.random.default_rng(0).integers(0, columns, offsets[-1])
    y = sparse.csr_array((1 + offsets[-1] // (1 + np.arange(offsets[-1])) % 5.0, indices, offsets), (70_000, columns))
    y.sum_duplicates()
    a, b = ours(x, torch_device, "csr", dtype), ours(y, torch_device, "csr", dtype)
    assert_matrix(a @ b, x @ y, abs(x) @ abs(y))
    assert_same((a @ b).data, (a @ b).data.numpy())


def test_spgemm_drops_what_cancels(device):
    assert_matrix(ours(np.array([[1, -1], [2, 0]]), device) @ ours(np.ones((2, 1)), device), [[0], [2]])
    grid = laplacian(40)
    assert_matrix(ours(grid, device) @ ours(grid, device), grid @ grid)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("format", "depth"), [("csr", 3), ("csc", 200), ("hyb", 24), ("coo", 0)])
def test_sddmm(device, dtype, format, depth):
    exact, x, y = uneven((40, 50), dtype), random((40, depth), dtype), random((depth, 50), dtype, 1)
    result = rusparse.sddmm(ours(exact, device, format, dtype), place(x, device), place(y, device), alpha=2, beta=-1)
    assert (result.format, result.dtype) == (format, dtype)
    pattern, x, y = exact != 0, widened(x), widened(y)
    assert_matrix(result, pattern * (2 * x @ y) - exact, 2 * abs(x) @ abs(y) + abs(exact))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("base", [0, 1])
def test_the_first_level(device, dtype, base):
    x, y, at = random((3,), dtype).round(), random((7,), dtype, 1).round(), np.array([6, 0, 3])
    arrays, options = (place(x, device), place(at + base, device), place(y, device)), {"index_base": base}
    dense, others = np.zeros_like(y), np.where(np.isin(range(7), at), 0, y)
    dense[at] = x
    assert_same(rusparse.axpyi(2, *arrays, **options), y + 2 * dense)
    assert_same(rusparse.doti(*arrays, **options), x @ y[at])
    assert_same(rusparse.doti(*arrays, conjugate=True, **options), np.vdot(x, y[at]))
    assert_same(rusparse.scatter(*arrays, **options), others + dense)
    for result, exact in zip(rusparse.roti(*arrays, 0, 1, **options), [y[at], others - dense], strict=True):
        assert_same(result, exact)
    assert_same(rusparse.gather(arrays[2], arrays[1], **options), y[at])
    assert_same(rusparse.gather_zero(arrays[2], arrays[1], **options), y[at])
    assert_same(arrays[2], others)
    assert rusparse.scatter(*arrays, out=arrays[2], **options) is arrays[2]
    assert_same(arrays[2], others + dense)
    assert rusparse.axpyi(1, [1, 2], [base, base], place(np.zeros(1), device), **options).tolist() == [3]
    for bad in (base - 1, base + 7):
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            rusparse.gather(arrays[2], [bad], **options).numpy()


def test_bad_operands(device):
    a, x, out = ours(np.ones((2, 3)), device), ruda.ones(3, "float64", device), ruda.full(3, 7.0, device=device)
    for call, message in [
        (lambda: a @ x[:2], "spmv: a is 2x3 and x is"),
        (lambda: x @ a, "gemmi: a is"),
        (lambda: a @ a, "spgemm: a is 2x3 and b is 2x3"),
        (lambda: rusparse.spmm(a, x), "spmm: b must have two axes"),
        (lambda: rusparse.spmv(a, x, beta=2), "spmv: beta is given without y"),
        (lambda: rusparse.spmv(a, x, x), "spmv: "),
        (lambda: rusparse.spmv(a, x, trans="H"), "spmv: "),
        (lambda: rusparse.spmv(a, x, out=out), "spmv: out is"),
        (lambda: rusparse.sddmm(a, x[None], x[:, None]), "sddmm: x is 1x3"),
        (lambda: rusparse.axpyi(1, x, [0], x), "axpyi: x is"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert out.tolist() == [7, 7, 7]
    if device != "cpu":
        with pytest.raises(ValueError, match=f"a is on {device} and x is on cpu"):
            a @ np.ones(3)

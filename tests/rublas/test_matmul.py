"""What `matmul`, `gemm` and `linear` compute."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import rublas
import ruda
from helpers import COMPLEXES, DTYPES, FLOATS, LAYOUTS, TUNED, as_supported, assert_product, place, promised, random

A = np.array([[1.0, 2.0], [3.0, 4.0]])
B = np.array([[5.0, 6.0], [7.0, 8.0]])

sizes = st.one_of(st.integers(0, 9), st.integers(10, 150))
layouts = st.sampled_from(LAYOUTS)


@given(sizes, sizes, sizes, st.sampled_from(DTYPES), layouts, layouts, layouts)
def test_any_size_dtype_and_layout(device, m, n, k, dtype, a_layout, b_layout, out_layout):
    a, b = random((m, k), dtype), random((k, n), dtype, 1)
    out = place(random((m, n), dtype, 2), device, out_layout)
    assert rublas.matmul(place(a, device, a_layout), place(b, device, b_layout), out=out) is out
    assert_product(out, a, b)


@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=4, min_side=0, max_side=5),
    st.sampled_from(["float32", "int32"]),
    layouts,
    layouts,
)
def test_batches_and_vectors_follow_numpy(device, shapes, dtype, a_layout, b_layout):
    a, b = (random(shape, dtype, seed) for seed, shape in enumerate(shapes.input_shapes))
    result = rublas.matmul(place(a, device, a_layout), place(b, device, b_layout))
    assert (result.shape, result.dtype, result.device) == (shapes.result_shape, dtype, device)
    assert_product(result, a, b)


@pytest.mark.parametrize("dtype", TUNED)
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (520, 1032, 1100),
        (3, 2100, 1300),
        (8, 1024, 300),
        (1, 1030, 2100),
        (1500, 2, 2500),
        (9, 11, 70001),
        (1, 1, 300000),
        (2600, 70, 9),
    ],
)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_sizes_beyond_one_block(device, dtype, m, n, k, layout):
    a, b = random((m, k), dtype), random((k, n), dtype, 1)
    out_dtype = "int32" if dtype == "int8" else None
    with as_supported(device, "rublas.matmul", dtype):
        assert_product(rublas.matmul(place(a, device, layout), place(b, device, layout), out_dtype=out_dtype), a, b)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((3,), (3,)), ((3,), ()), ((), (3,)), ((2, 1), (1, 3)), ((2, 1, 3, 1), (1, 2, 1, 2))]
)
@pytest.mark.parametrize(("m", "n", "k"), [(136, 264, 72), (131, 67, 95), (16, 24, 4104)])
def test_broadcast_batches_of_large_matrices(device, dtype, a_batch, b_batch, m, n, k):
    a, b = random((*a_batch, m, k), dtype), random((*b_batch, k, n), dtype, 1)
    assert_product(rublas.matmul(place(a, device), place(b, device)), a, b)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_zero_strides(torch_device, dtype):
    row, column = random((1, 200), dtype), random((200, 1), dtype, 1)
    a, b = np.broadcast_to(row, (150, 200)), np.broadcast_to(column, (200, 170))
    if torch_device == "cpu":
        operands = a, b
    else:
        torch = pytest.importorskip("torch")
        operands = (torch.from_numpy(x).to(torch_device).expand(y.shape) for x, y in [(row, a), (column, b)])
    assert_product(rublas.matmul(*operands), a, b)


@pytest.mark.parametrize("first", DTYPES)
def test_mixed_dtypes_promote_as_in_numpy(device, first):
    for second in DTYPES:
        a, b = random((5, 7), first), random((7, 6), second, 1)
        if "bfloat16" in (first, second):
            other = second if first == "bfloat16" else first
            small = other in ("bool", "int8", "uint8", "bfloat16")
            expected = "bfloat16" if small else np.promote_types(np.float32, other)
        else:
            expected = np.promote_types(first, second)
        result = rublas.matmul(place(a, device), place(b, device))
        assert result.dtype == expected
        assert_product(result, a, b)


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [
        ("int8", "int32"),
        ("int8", "int64"),
        ("uint8", "int32"),
        ("bool", "int32"),
        ("int8", "float32"),
        ("bfloat16", "float32"),
        ("float32", "float16"),
        ("float32", "float64"),
        ("float32", "complex64"),
    ],
)
def test_out_dtype(device, dtype, out_dtype):
    a, b = random((70, 300), dtype), random((300, 90), dtype, 1)
    result = rublas.matmul(place(a, device), place(b, device), out_dtype=out_dtype)
    assert result.dtype == out_dtype
    assert_product(result, a, b)


@pytest.mark.parametrize(("dtype", "out_dtype"), [("bfloat16", "float32"), ("int8", "int32")])
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_each_edge_of_the_matrix_units_tiles(dtype, out_dtype, layout):
    generator = np.random.default_rng(0)
    for more in range(67):
        m, n, k = 19 + more, 19 + more * 5 % 67 + 128 * (more % 2), 1 + more * 7 % 67 + 544 * (more % 3)
        a, b = generator.integers(-100, 100, (m, k)), generator.integers(-100, 100, (k, n))
        operands = (place(one.astype(dtype), "cpu", layout) for one in (a, b))
        assert np.array_equal(rublas.matmul(*operands, out_dtype=out_dtype), a @ b), (m, n, k)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_int8_extremes_do_not_saturate(device, layout):
    a, b = np.full((64, 4096), -128, np.int8), np.full((4096, 64), -128, np.int8)
    b[:, ::2] = 127
    assert_product(rublas.matmul(place(a, device), place(b, device, layout), out_dtype="int32"), a, b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_sum_in_float32(device, dtype):
    ones = ruda.ones((64, 8192), dtype, device)
    assert (rublas.matmul(ones, ones.T).numpy() == 8192).all()


def test_float32_keeps_its_bits_unless_tf32_is_asked_for(device):
    a, identity = random((256, 256), "float32"), np.eye(256, dtype=np.float32)
    np.testing.assert_array_equal(rublas.matmul(place(a, device), place(identity, device)).numpy(), a)
    for layout in ["dense", "transposed"]:
        rounded = rublas.matmul(place(a, device), place(a, device, layout), precision="tf32")
        assert_product(rounded, a, a, operand_rounding=2**-11)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [3, 131])
def test_nan_and_infinity_reach_only_their_own_row(device, dtype, size):
    a, b = np.ones((size, size), dtype), np.ones((size, size), dtype)
    a[0, -1], a[1, 0], b[0, 0] = np.nan, np.inf, 0
    expected = np.full((size, size), float(size))
    expected[:, 0] -= 1
    expected[0], expected[1], expected[1, 0] = np.nan, np.inf, np.nan
    result = rublas.matmul(place(a, device), place(b, device)).astype("float64").numpy()
    kept = promised(device, "rublas.matmul", [a], expected)
    np.testing.assert_array_equal(result[kept], expected[kept])


@given(
    sizes,
    sizes,
    sizes,
    st.sampled_from(["float16", "float32", *COMPLEXES, "int64"]),
    st.sampled_from("NTC"),
    st.sampled_from("NTC"),
    st.sampled_from(["matrix", "row", "column", "scalar"]),
    st.sampled_from([(1, 1), (2, -3), (-1, 1)]),
)
def test_gemm(device, m, n, k, dtype, trans_a, trans_b, addend, factors):
    a, b = random((m, k), dtype), random((k, n), dtype, 1)
    c = random({"matrix": (m, n), "row": (n,), "column": (m, 1), "scalar": ()}[addend], dtype, 2)
    alpha, beta = (factor * (0.5 + 2j if dtype in COMPLEXES and factor != 1 else 1) for factor in factors)
    stored = [{"N": x, "T": x.T, "C": x.conj().T}[trans] for x, trans in [(a, trans_a), (b, trans_b)]]
    operands = [place(x, device) for x in [*stored, c]]
    result = rublas.gemm(*operands, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    assert result.dtype == dtype
    assert_product(result, a, b, c, alpha, beta)
    np.testing.assert_array_equal(operands[2].numpy(), c)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
@pytest.mark.parametrize(("m", "n", "k"), [(264, 136, 1200), (5, 8, 30000)])
def test_gemm_accumulates_in_place(device, dtype, m, n, k):
    a, b, c = random((m, k), dtype), random((k, n), dtype, 1), random((m, n), dtype, 2)
    target = place(c, device)
    rublas.gemm(place(a.conj().T, device), place(b, device), target, beta=2, trans_a="C", out=target)
    assert_product(target, a, b, c, beta=2)


def test_factors_raise_the_kind_but_not_the_size():
    assert rublas.gemm(A.astype("f4"), B.astype("f4"), 1.5, alpha=0.1).dtype == np.float32
    assert rublas.gemm(A.astype("f4"), B.astype("f4"), alpha=1j).dtype == np.complex64
    np.testing.assert_array_equal(rublas.gemm(A.astype("i1"), B.astype("i1"), alpha=0.5), A @ B / 2, strict=True)
    np.testing.assert_array_equal(rublas.gemm(A.astype("i1"), B.astype("i1"), alpha=9.0, out_dtype="i4"), 9 * A @ B)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
@pytest.mark.parametrize(("rows", "n", "k"), [((), 5, 7), ((3, 50), 264, 72), ((2,), 33, 5000)])
def test_linear(device, dtype, activation, rows, n, k):
    x, weight, bias = random((*rows, k), dtype), random((n, k), dtype, 1), random((n,), dtype, 2)
    with as_supported(device, "rublas.linear", dtype):
        result = rublas.linear(*(place(operand, device) for operand in (x, weight, bias)), activation=activation)
    assert_product(result, x, weight.T, bias, activation=activation)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_activations_match_torch_over_their_range(device, torch, activation):
    x = np.concatenate([np.linspace(-12, 12, 5001), [-1e30, -100, 1e30, np.inf, np.nan]]).astype(np.float32)[:, None]
    expected = getattr(torch.nn.functional, activation)(torch.from_numpy(x).double()).numpy()
    result = rublas.linear(place(x, device), ruda.ones((1, 1), "float32", device), activation=activation)
    kept = promised(device, "rublas.linear", [x], expected)
    np.testing.assert_allclose(result.numpy()[kept], expected[kept], rtol=1e-6, atol=2e-8)


def test_quantised_linear(device):
    x, weight, bias = random((40, 256), "int8"), random((72, 256), "int8", 1), random((72,), "int16").astype("int32")
    with as_supported(device, "rublas.linear", "int8"):
        result = rublas.linear(*(place(operand, device) for operand in (x, weight, bias)), activation="relu")
    assert result.dtype == "int32"
    assert_product(result, x, weight.T, bias, activation="relu")


@pytest.mark.parametrize("dtype", TUNED)
def test_an_empty_sum_is_zero(device, dtype):
    a, b, out = (
        ruda.empty((2, 0), dtype, device),
        ruda.empty((0, 3), dtype, device),
        ruda.full((2, 3), 7, dtype, device),
    )
    assert rublas.gemm(a, b, out, beta=2).tolist() == [[14] * 3] * 2
    assert rublas.matmul(a, b, out=out).tolist() == [[0] * 3] * 2


def test_a_zero_factor_leaves_its_operands_unread(device):
    a, b, poison = (place(x, device) for x in (A, B, np.array([[np.nan, np.inf], [-np.inf, np.nan]])))
    assert rublas.gemm(poison, b, a, alpha=0).tolist() == A.tolist()
    assert rublas.gemm(a, b, poison, beta=0).tolist() == [[19, 22], [43, 50]]
    assert rublas.gemm(a, b, poison, beta=0, out=poison).tolist() == [[19, 22], [43, 50]]


@pytest.mark.parametrize("size", [2, 700])
def test_out_may_overlap_any_operand(device, size):
    values = A if size == 2 else random((size, size), "float32")
    x = place(values, device)
    assert_product(rublas.matmul(x, x, out=x), values, values)
    x, other = place(values, device), place(values, device)
    assert_product(rublas.gemm(other, other, x.T, out=x), values, values, values.T)
    x = place(values, device)
    assert_product(rublas.linear(other, other, x[0], out=x), values, values.T, values[0])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(("m", "n"), [(5, 3), (130, 72), (131, 257)])
@pytest.mark.parametrize("margin", [1, 8])
def test_nothing_around_out_is_written(device, dtype, m, n, margin):
    a, b = random((m, 128), dtype), random((128, n), dtype, 1)
    whole, window = ruda.full((m + 16, 280), 7, dtype, device), np.s_[3 : 3 + m, margin : margin + n]
    assert_product(rublas.matmul(place(a, device), place(b, device), out=whole[window]), a, b)
    whole[window] = 7
    assert (whole.numpy() == 7).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
@pytest.mark.parametrize(("m", "n", "k"), [(301, 523, 700), (2, 3000, 2100), (2500, 1, 3000), (20, 20, 100000)])
def test_same_bits_on_every_run_and_thread_count(device, threads, dtype, m, n, k):
    a, b = place(random((m, k), dtype), device), place(random((k, n), dtype, 1), device)
    results = set()
    for count in [1, 2, 3, 16]:
        threads(count)
        results.add(rublas.matmul(a, b).numpy().tobytes())
    assert len(results) == 1


@pytest.mark.full
def test_more_than_two_to_the_31_elements(device):
    rows = 2**29 + 3
    a = ruda.ones((rows, 4), "int8", device)
    a[-1] = [1, 2, 3, 4]
    result = rublas.matmul(a, ruda.asarray(np.triu(np.ones((4, 4), np.int8)), device=device))
    assert result[:: 2**28].tolist() == [[1, 2, 3, 4]] * 3
    assert result[-1].tolist() == [1, 3, 6, 10]
    assert rublas.matmul(a.reshape(-1), a.reshape(-1), out_dtype="int64").item() == 4 * rows + 26

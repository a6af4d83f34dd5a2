"""Formats, conversions, constructors and the methods of a matrix, against SciPy."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ruda
import rusparse
from helpers import assert_same, place
from sparse_samples import FORMATS, assert_matrix, laplacian, ours, scattered, uneven

SMALL = [[1.0, 0.0, 2.0], [0.0, 0.0, 0.0], [3.0, 4.0, 5.0], [0.0, 6.0, 0.0]]


def arrays_of(a, *names):
    return [getattr(a, name).tolist() for name in names]


def test_each_format_s_arrays(device):
    coo, csr, csc, bsr, ell, hyb = (rusparse.asmatrix(SMALL, format, device) for format in FORMATS)
    assert arrays_of(coo, "row", "col", "data") == [[0, 0, 2, 2, 2, 3], [0, 2, 0, 1, 2, 1], [1, 2, 3, 4, 5, 6]]
    assert arrays_of(csr, "indptr", "indices") == [[0, 2, 2, 5, 6], [0, 2, 0, 1, 2, 1]]
    assert arrays_of(csc, "indptr", "indices", "data") == [[0, 2, 4, 6], [0, 2, 2, 3, 0, 2], [1, 3, 4, 6, 2, 5]]
    assert arrays_of(ell, "indices") == [[[0, 2, -1], [-1, -1, -1], [0, 1, 2], [1, -1, -1]]]
    assert arrays_of(ell, "data") == [[[1, 2, 0], [0, 0, 0], [3, 4, 5], [6, 0, 0]]]
    assert ell.data.strides == ell.indices.strides == (1, 4)
    assert arrays_of(hyb, "data", "row", "col", "coo_data") == [[[1, 2], [0, 0], [3, 4], [6, 0]], [2], [2], [5]]
    assert [a.nnz for a in (coo, csr, csc, bsr, ell, hyb)] == [6, 6, 6, 16, 6, 6]
    assert (csr.device, csr.dtype, csr.index_dtype, bsr.block_size) == (device, "float64", "int32", (2, 2))
    assert not hasattr(coo, "indptr")
    with pytest.raises(ValueError, match="read-only"):
        csr.indices[0] = 99


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize(("dtype", "index"), [("float64", "int32"), ("complex64", "int64"), ("bfloat16", "int32")])
def test_every_conversion(device, source, dtype, index):
    exact = uneven((61, 47), dtype)
    a = ours(exact, device, source, dtype, index_dtype=index)
    for target in FORMATS:
        b = a.asformat(target, (3, 4) if target == "bsr" else None)
        assert (b.format, b.dtype, b.index_dtype, b.device) == (target, dtype, index, device)
        assert_matrix(b.asformat("coo").prune(), exact)
        assert_matrix(b.T.asformat("coo").prune(), exact.T)
        assert_same(b.todense(), exact.toarray().astype(dtype))
        assert (b.to_scipy() != exact).nnz == 0


@given(st.data())
def test_unsorted_and_repeated_entries(torch_device, data):
    shape, base = data.draw(st.tuples(st.integers(0, 9), st.integers(0, 9))), data.draw(st.integers(0, 1))
    entry = st.tuples(st.integers(0, max(shape[0] - 1, 0)), st.integers(0, max(shape[1] - 1, 0)), st.integers(1, 9))
    rows, columns, values = np.array(data.draw(st.lists(entry, max_size=30 * min(*shape, 1))), int).reshape(-1, 3).T
    exact, format = sparse.coo_array((values, (rows, columns)), shape), data.draw(st.sampled_from(FORMATS))
    given = [place(x, torch_device) for x in (values, rows + base, columns + base)]
    a = getattr(rusparse, f"{format}_matrix")((given[0], (given[1], given[2])), shape, index_base=base)
    assert a.format == format
    assert_matrix(a.asformat("coo").prune(), exact)
    assert_same(given[2], columns + base)
    k = data.draw(st.integers(-11, 11))
    assert_same(a.diagonal(k), exact.toarray().diagonal(k).astype(float))


@pytest.mark.parametrize("base", [0, 1])
def test_constructors_take_their_own_arrays(device, base):
    for format in FORMATS[1:]:
        a = rusparse.asmatrix(SMALL, format, device)
        indices = np.where(a.indices.numpy() < 0, -1, a.indices.numpy() + base).tolist()
        arrays = (a.data, indices, (a.indptr.numpy() + base).tolist()) if hasattr(a, "indptr") else (a.data, indices)
        if format == "hyb":
            arrays = (arrays, (a.coo_data, ([2 + base], [2 + base])))
        b = getattr(rusparse, f"{format}_matrix")(arrays, (4, 3), index_base=base)
        assert (b.format, b.device, b.toarray().tolist()) == (format, device, SMALL)
    assert rusparse.csr_matrix(([1], [4 + base], [base, base, base + 1]), index_base=base).shape == (2, 5)


def test_faults_that_others_shipped(device):
    theirs = sparse.csr_array(([1.0, 2.0, 3.0, 4.0], [2, 0, 2, 1], [0, 3, 3, 4]), (3, 3))
    a = rusparse.asmatrix(theirs, device=device)
    assert arrays_of(a, "indptr", "indices", "data") == [[0, 2, 2, 3], [0, 2, 1], [2, 4, 4]]
    assert (a @ [1, 10, 100]).tolist() == [402, 0, 40]
    assert theirs.indices.tolist() == [2, 0, 2, 1]
    a = rusparse.asmatrix([[0, 0, 1], [2, 0, 0], [0, 0, 3]], device=device).asformat("bsr", 2)
    blocks = [[[0, 0], [2, 0]], [[1, 0], [0, 0]], [[3, 0], [0, 0]]]
    assert arrays_of(a, "indptr", "indices", "data") == [[0, 2, 3], [0, 1, 1], blocks]
    assert (a @ [1, 10, 100]).tolist() == [100, 2, 300]


def test_a_matrix_has_its_own_memory():
    data, indices = np.array([1.0]), np.array([0], np.int32)
    a = rusparse.csr_matrix((data, indices, [0, 1]))
    data[0], indices[0] = 5, 99
    a.to_scipy().data[0] = 7
    assert a.toarray().tolist() == [[1]]


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_scipy_s_matrices(kind):
    for family in (sparse.csr_array, sparse.csr_matrix):
        assert_matrix(rusparse.asmatrix(family(SMALL).astype(np.int8).asformat(kind)), SMALL)
    assert rusparse.asmatrix(sparse.bsr_array(SMALL, blocksize=(2, 3)), "bsr").block_size == (2, 3)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_s_matrices(torch, torch_device):
    dense = torch.tensor(SMALL, device=torch_device)
    repeated = torch.sparse_coo_tensor([[3, 0, 3], [1, 0, 1]], [1.0, 1.0, 5.0], (4, 3), device=torch_device)
    assert rusparse.asmatrix(repeated).data.tolist() == [1, 6]
    layouts = [dense.to_sparse_csr(), dense.to_sparse_csc(), dense.to_sparse_bsr((2, 1)), dense.to_sparse_bsc((2, 1))]
    for source in [dense, dense.to_sparse(), *layouts]:
        a = rusparse.asmatrix(source)
        assert (a.device, a.dtype, a.toarray().tolist()) == (torch_device, "float32", SMALL)
    assert isinstance(a @ dense[0], torch.Tensor)
    assert_same(dense[:, 0] @ a, (dense[:, 0] @ dense).cpu())
    with pytest.raises(TypeError, match="ruda_torch"):
        rusparse.asmatrix(dense.to_sparse().requires_grad_())


def test_cupy_s_matrices(cupy):
    a = rusparse.asmatrix(pytest.importorskip("cupyx.scipy.sparse").csr_matrix(cupy.array(SMALL)))
    assert (a.device, a.toarray().tolist()) == ("cuda:0", SMALL)


def test_auto_and_the_limit_on_padding(device):
    skewed = sparse.vstack([np.ones((1, 3000)), sparse.eye_array(3000)])
    chosen = [rusparse.asmatrix(a, "auto", device).format for a in (laplacian(30), skewed, sparse.eye_array(99, 3))]
    assert chosen == ["ell" if "cuda" in device else "csr", "csr", "coo"]
    with pytest.raises(ValueError, match=r'ELL would pad 6000 entries to 3001 rows of 3000; use the format "hyb"'):
        rusparse.asmatrix(skewed, "ell", device)
    assert rusparse.asmatrix(skewed, "hyb", device).coo_data.size == 2999


def test_sizes_beyond_31_bits(torch_device):
    side = 1 << 40
    a = rusparse.coo_matrix(([1, 2, 3], ([side - 1, 5, side - 1], [7, side - 1, 7])), device=torch_device)
    assert (a.shape, a.index_dtype) == ((side, side), "int64")
    assert arrays_of(a.T, "row", "col", "data") == [[7, side - 1], [side - 1, 5], [4, 2]]
    wide = rusparse.csr_matrix(([2, 3], [5, side - 1], [0, 1, 2]), device=torch_device)
    assert arrays_of(ours(np.array([[1, 1]]), torch_device) @ wide, "indices", "data") == [[5, side - 1], [2, 3]]
    for too_large in (a.toarray, lambda: a.asformat("csr")):
        with pytest.raises((MemoryError, ValueError)):
            too_large()


@pytest.mark.parametrize("format", FORMATS)
def test_arithmetic(device, format):
    x, y = uneven((30, 21)), scattered((30, 21), 4, "complex128")
    a, b = ours(x, device, format), ours(y, device)
    assert_matrix(a + b, x + y)
    assert_matrix(sum([a, a]) - b, x + x - y)
    assert_matrix((-a * 3 / 2).asformat("coo").prune(), -x * 3 / 2)
    assert_matrix((np.float64(2) * b).conj(), 2 * y.conj())
    assert (a - a).nnz == 0
    assert_matrix(a.prune(0.5).asformat("coo").prune(), x * (abs(x) > 0.5))
    assert_same(place(np.ones(x.shape), device) - a, 1 - x.toarray())
    with pytest.raises(TypeError):
        a + 1
    with pytest.raises(ValueError, match="add: a is 30x21 and b is 21x30"):
        a + a.T


@pytest.mark.parametrize("format", FORMATS)
def test_pickles(device, format):
    a = ours(uneven((9, 7), "float16"), device, format, "float16", index_dtype="int64")
    for b in (pickle.loads(pickle.dumps(a)), copy.deepcopy(a)):
        assert (repr(b), b.index_dtype) == (repr(a), "int64")
        assert_same(b.data, a.data.numpy())


def test_the_first_stored_form():
    from ruda._pickling import restore_sparse

    arrays = [ruda.asarray(values) for values in ([5.0, 6.0], [0, 1], [2, 0])]
    a = restore_sparse(1, (2, 3), "hyb", None, 1, "int32", "cpu", *arrays)
    assert (a.format, a.toarray().tolist()) == ("hyb", [[0, 0, 5], [6, 0, 0]])
    with pytest.raises(pickle.UnpicklingError, match="needs a later Ruda"):
        restore_sparse(2)


@pytest.mark.parametrize(
    ("name", "arrays", "options", "message"),
    [
        ("csr", ([1, 2], [0, 3], [0, 1, 2]), {}, "row 1 has an entry in column 3, and there are 2 rows and 3 columns"),
        ("csr", ([1, 2], [0, -1], [0, 2, 2]), {}, "row 0 has an entry in column -1"),
        ("csr", ([1, 2], [1, 0], [1, 2, 3]), {"index_base": 1}, "row 2 has an entry in column 0"),
        ("csr", ([1, 2], [0, 1], [0, 2, 1]), {}, "row 1 runs from 2 to 1"),
        ("csr", ([1, 2], [0, 1], [0, 1 << 62, 2]), {}, "row 0 runs from 0 to 4611686018427387904"),
        ("csr", ([1, 2], [0, 1], [1, 2, 3]), {}, "row 0 starts at 1"),
        ("csr", ([1, 2], [0, 1], [0, 1, 1]), {}, "the last row, 1, ends at 1"),
        ("csr", ([1, 2], [0, 1], [0, 2]), {}, "the arrays have 1 rows, not 2"),
        ("csr", ([1], [0, 1], [0, 1, 2]), {}, "1 values and 2 indices"),
        ("csr", ([1], [0], []), {}, "indptr is empty"),
        ("csr", ([1], [0]), {}, "must be given as"),
        ("csr", ([1], [0], [0, 1, 1]), {"index_base": 2}, "index_base must be 0 or 1"),
        ("csc", ([1], [2], [0, 0, 1, 1]), {}, "column 1 has an entry in row 2"),
        ("coo", ([1], ([2], [0])), {}, "row 2 has an entry in column 0"),
        ("coo", ([1], ([0, 0], [0])), {}, "1 values, 2 rows and 1 columns"),
        ("ell", ([[1], [2]], [[0], [-2]]), {}, "row 1 has an entry in column -2"),
        ("bsr", ([[[1, 1], [1, 1]]], [2], [0, 1]), {}, "block row 0 has an entry in block column 2"),
        ("bsr", ([[[1, 0], [1, 1]]], [1], [0, 1]), {}, "row 1 has a value in column 3"),
    ],
)
def test_a_malformed_structure_names_its_row(device, name, arrays, options, message):
    with pytest.raises(ValueError, match=f"^{name}_matrix: .*{message}"):
        getattr(rusparse, f"{name}_matrix")(arrays, (2, 3), device=device, **options)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (([1, 2],), ValueError),
        ((SMALL, "dia"), ValueError),
        ((SMALL, "csr", None, 2), ValueError),
        ((SMALL, "bsr", None, 0), ValueError),
        ((SMALL, "bsr", None, 1 << 30), (MemoryError, ValueError)),
        ((SMALL, 3), TypeError),
        ((sparse.coo_array([1, 2]),), ValueError),
    ],
)
def test_bad_sources_and_formats(arguments, error):
    with pytest.raises(error, match=r"^asmatrix: "):
        rusparse.asmatrix(*arguments)

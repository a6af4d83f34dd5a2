"""`einsum`, `contract` and `tensordot`, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ruda
import rutensor
from helpers import DTYPES, LAYOUTS, as_supported, assert_same, place, random, widened
from rutensor.kernel import Einsum


def whole(shape, dtype, seed=0, most=2):
    """Small whole numbers, whose sums are exact in any order."""
    values = np.random.default_rng([seed, *shape]).integers(-most, most + 1, (2, *shape))
    return np.asarray(values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype)


def operands_for(subscripts, lens, dtype, most=2):
    terms = subscripts.partition("->")[0].split(",")
    return [whole([lens[label] for label in term], dtype, seed, most) for seed, term in enumerate(terms)]


@st.composite
def expressions(draw):
    lens = {label: draw(st.sampled_from([1, 2, 2, 3, 4, 5, 0] if label == "Z" else [2, 3, 4, 1])) for label in "abcdeZ"}
    spare, terms, shapes = draw(st.lists(st.integers(1, 3), max_size=2)), [], []
    for _ in range(draw(st.integers(1, 5))):
        labels, broadcast = draw(st.lists(st.sampled_from("abcdeZ"), max_size=4)), draw(st.sampled_from("abcdxxxx"))
        shape = [1 if label == broadcast else lens[label] for label in labels]
        if draw(st.integers(0, 3)) == 0:
            place = draw(st.integers(0, len(labels)))
            labels[place:place], shape[place:place] = ["..."], spare[draw(st.integers(0, len(spare))) :]
        terms.append("".join(labels))
        shapes.append(shape)
    text = ",".join(terms)
    if draw(st.integers(0, 3)):
        used = sorted(set(text) - set(",."))
        text += "->" + "".join(draw(st.permutations(used))[: draw(st.integers(0, len(used)))]) + "..."
    return text, shapes


@given(expressions(), st.sampled_from(LAYOUTS), st.sampled_from([True, False, "greedy"]))
def test_random_expressions(torch_device, expression, layout, optimize):
    text, shapes = expression
    arrays = [whole(shape, "float64", seed) for seed, shape in enumerate(shapes)]
    result = rutensor.einsum(text, *(place(x, torch_device, layout) for x in arrays), optimize=optimize)
    assert_same(result, np.einsum(text, *arrays))
    assert result.numpy().flags.c_contiguous


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("subscripts", ["aeb,ce->cba", "ab,b,ca->c", "iij->j", "ab,cb->cab", "abc,cd->d"])
def test_every_dtype(device, dtype, subscripts):
    arrays = operands_for(subscripts, dict.fromkeys("abcdeij", 3), dtype, 1)
    expected = np.einsum(subscripts, *(x.astype("float32") if dtype == "bfloat16" else x for x in arrays))
    assert_same(rutensor.einsum(subscripts, *(place(x, device) for x in arrays)), expected.astype(dtype))


CONTRACTIONS = [
    ("aebf,fdec->abcd", {"a": 6, "b": 20, "c": 12, "d": 10, "e": 7, "f": 16}),
    ("aebf,fdec->abcd", {"a": 33, "b": 17, "c": 5, "d": 9, "e": 21, "f": 13}),
    ("abcd,be->aecd", {"a": 9, "b": 24, "c": 16, "d": 16, "e": 20}),
    ("aebfc,fed->abcd", {"a": 40, "b": 32, "c": 32, "d": 8, "e": 4, "f": 6}),
    ("aebfc,fed->dcab", {"a": 12, "b": 32, "c": 32, "d": 24, "e": 8, "f": 6}),
    ("zakb,zkc->zcab", {"z": 3, "a": 50, "b": 48, "c": 40, "k": 40}),
    ("kalz,lbkz->zab", {"z": 16, "a": 70, "b": 9, "k": 8, "l": 32}),
    ("iak,kib->ab", {"a": 20, "b": 24, "i": 300, "k": 16}),
    ("ij,ij->j", {"i": 300, "j": 200}),
    ("abcdef,fcg->gedba", {"a": 5, "b": 6, "c": 7, "d": 8, "e": 9, "f": 16, "g": 11}),
]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize(("subscripts", "lens"), CONTRACTIONS)
def test_every_route(torch_device, dtype, subscripts, lens):
    arrays = operands_for(subscripts, lens, dtype, 1)
    expected = np.einsum(subscripts, *map(widened, arrays), optimize=True).astype(dtype)
    tensors = [place(x, torch_device) for x in arrays]
    for config in Einsum(subscripts, *tensors).configs():
        plan = Einsum(subscripts, *tensors, config=config)
        out = ruda.full(plan.out_shape, 7, dtype, torch_device)
        assert plan.launch(*tensors, out=out, workspace=ruda.empty(plan.workspace_bytes, "uint8", torch_device)) is out
        assert_same(out, expected)


def test_what_folds_needs_no_copy(torch_device):
    for subscripts, lens in [CONTRACTIONS[2], ("bhqd,bkhd->bhqk", {"b": 2, "h": 3, "q": 64, "k": 64, "d": 32})]:
        assert (
            Einsum(
                subscripts, *(place(x, torch_device) for x in operands_for(subscripts, lens, "float32"))
            ).workspace_bytes
            == 0
        )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_where_a_contraction_runs(device, dtype):
    subscripts = "aebf,fdec->abcd"
    arrays = operands_for(subscripts, dict.fromkeys("abcdef", 4), dtype)
    with as_supported(device, "rutensor.einsum", dtype):
        assert_same(rutensor.einsum(subscripts, *(place(x, device) for x in arrays)), np.einsum(subscripts, *arrays))


def test_the_same_bits_at_any_thread_count(threads):
    subscripts, lens = CONTRACTIONS[3]
    arrays, results = [random(x.shape, "float32") for x in operands_for(subscripts, lens, "float32")], []
    for count in (1, 5):
        threads(count)
        results.append(rutensor.einsum(subscripts, *arrays))
    assert_same(*results)


def test_the_ellipsis_can_be_summed_away(device):
    assert rutensor.einsum("...i->i", place(np.arange(12).reshape(2, 2, 3), device)).tolist() == [18, 22, 26]


def test_the_interleaved_form_scalars_and_promotion():
    a, b = whole((2, 3, 4), "int8"), whole((4, 5), "float32")
    for arguments in [(a, [..., 30, 1], b, [1, 0]), (a, [0, 1, 2], b, [2, 3], [3, 0]), (a, [0, 1, 2], [])]:
        assert_same(rutensor.einsum(*arguments), np.einsum(*arguments))
    assert rutensor.einsum(" i , -> ", [1, 2], 3) == 9
    assert rutensor.einsum("i,i", *[np.full(2, 100, np.int8)] * 2, dtype="int32") == 20000
    assert rutensor.einsum("i,i", *[np.full(2, 100, np.int8)] * 2, out=np.zeros((), np.int64)) == 20000
    assert not np.shares_memory(rutensor.einsum("ij->ij", b), b)


def test_a_ring_of_hundreds_with_unicode_labels(torch_device):
    count, labels = 300, [chr(0x4E00 + index) for index in range(300)]
    shear = place(np.array([[1.0, 1.0], [0.0, 1.0]]), torch_device)
    terms = [labels[index] + labels[(index + 1) % count] for index in np.random.default_rng(0).permutation(count)]
    assert rutensor.einsum(",".join(terms), *[shear] * count).item() == 2
    chain = [term for term in terms if term != labels[-1] + labels[0]]
    assert rutensor.einsum(",".join(chain), *[shear] * (count - 1)).tolist() == [[1, count - 1], [0, 1]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("modes", [("ik", "kj"), ("kil", "ljk"), ("ji", "j")])
def test_contract(device, layout, modes):
    a, b = operands_for(",".join(modes), dict.fromkeys("ijkl", 6), "float32")
    product, c = np.einsum(",".join(modes) + "->ij", a, b), whole((6, 6), "float32", 5)
    arguments, out = (
        (place(a, device, layout), modes[0], place(b, device), list(modes[1]), "ij"),
        place(c, device, layout),
    )
    assert rutensor.contract(*arguments, alpha=2, beta=-3, c=out, out=out) is out
    assert_same(out, 2 * product - 3 * c)
    assert_same(rutensor.contract(*arguments, c=place(c[0], device)), product + c[0])
    assert_same(rutensor.contract(*arguments, c=place(c * np.nan, device), beta=0), product)


def test_named_modes_and_an_out_that_is_an_operand(device):
    x = place(np.array([[1.0, 2.0], [3.0, 4.0]]), device)
    rutensor.contract(x, ["row", 7], x, [7, "column"], ["column", "row"], out=x)
    assert x.tolist() == [[7, 15], [10, 22]]


@pytest.mark.parametrize("axes", [0, 1, 2, ([0, 2], [-1, 1]), (1, 0)], ids=str)
def test_tensordot(device, axes):
    a, b = whole((3, 3, 3), "float32"), whole((3, 3, 3), "float32", 1)
    assert_same(rutensor.tensordot(place(a, device), place(b, device), axes), np.tensordot(a, b, axes))


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3), (4, 5)], "'j' is 3 in operand 0 and 4 in operand 1"),
        ("...i,...i", [(2, 3), (4, 3)], "'...' is 2 in operand 0 and 4 in operand 1"),
        ("ii", [(1, 3)], "has both 1 and 3 for 'i'"),
        ("ij->k", [(2, 3)], "'k' is in the result and in no operand"),
        ("ij->ii", [(2, 3)], "'i' is twice in the result"),
        ("é3", [(2, 3)], "'3', at position 1 of"),
        ("i..j", [(2, 3)], "'.', at position 1 of"),
        ("i->i->", [(2,)], "'-', at position 4 of"),
        ("...i...", [(2, 3)], "more than one ellipsis"),
        ("ijk", [(2, 3)], 'operand 0, "ijk", has the shape 2x3'),
        ("i", [(2, 3)], "has the shape 2x3"),
        ("i,j", [(2,)], "for 2 operands, and there are 1"),
        ("", [], "operand"),
    ],
)
def test_a_bad_expression_points_at_its_label(subscripts, shapes, message):
    with pytest.raises(ValueError, match=f"^einsum: .*{message}"):
        rutensor.einsum(subscripts, *map(np.ones, shapes))


def test_other_refusals(device):
    x, out = ruda.ones((2, 3), device=device), ruda.full((2, 3), 7, device=device)
    long = ruda.asarray(np.broadcast_to(np.float32(1), 1 << 30))
    for call, error in [
        (lambda: rutensor.einsum("ij->ji", x, out=out), ValueError),
        (lambda: rutensor.einsum("ij", x, optimize="best"), ValueError),
        (lambda: rutensor.einsum("ij,ij", x, x, optimize=[(0, 2)]), ValueError),
        (lambda: rutensor.einsum("ij", x, dtype="int32"), TypeError),
        (lambda: rutensor.einsum(x, [0.5, 1]), TypeError),
        (lambda: rutensor.einsum("i,j,k", long, long, long), (ValueError, MemoryError)),
        (lambda: rutensor.tensordot(x, x, 1), ValueError),
        (lambda: rutensor.tensordot(x, x, ([0, 0], [0, 0])), ValueError),
        (lambda: rutensor.contract(x, "ij", x, "ij", "ij", beta=2), ValueError),
    ]:
        with pytest.raises(error, match=r"^(einsum|tensordot|contract): "):
            call()
    assert out.tolist() == [[7] * 3] * 2

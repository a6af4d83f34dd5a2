"""Attention, against its definition in float64."""

import numpy as np
import pytest

import ruda
import rudnn
from autograd import assert_close, assert_layer, for_torch, functional, torch
from helpers import FLOATS, LAYOUTS, as_supported, assert_same, place, random
from rudnn.kernel import Attention

# The weights are rounded too.
ROUNDINGS = 3


def scores_of(q, k, mask=None, is_causal=False, scale=None, causal_alignment="top_left", window=None, enable_gqa=False):
    k = k.repeat_interleave(q.shape[-3] // k.shape[-3], -3) if enable_gqa else k
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries) * (causal_alignment != "top_left")
    before, after = (window - 1,) * 2 if isinstance(window, int) else window or (None, None)
    hidden = (ahead > 0) & is_causal
    hidden |= (ahead < -before if before is not None else False) | (ahead > after if after is not None else False)
    if mask is not None:
        scores = scores.masked_fill(~mask, -np.inf) if mask.dtype == torch.bool else scores + mask
    return scores.masked_fill(hidden, -np.inf)


def definition(q, k, v, mask=None, **options):
    scores = scores_of(q, k, mask, **options)
    sees = (scores > -np.inf).any(-1, keepdim=True)
    v = v.repeat_interleave(q.shape[-3] // v.shape[-3], -3) if options.get("enable_gqa") else v
    return (torch.where(sees, scores, 0).softmax(-1) * sees) @ v


def operands(dtype, queries, keys, depth, value_depth=None, heads=(2, 2), batch=(2,)):
    shapes = [(heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, value_depth or depth)]
    return [random((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def check(device, *arrays, **options):
    constants = range(3, len(arrays))
    assert_layer(
        device, "attention", *arrays, reference=definition, roundings=ROUNDINGS, constants=constants, **options
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("is_causal", [False, True])
def test_as_torch(device, dtype, is_causal):
    arrays = operands(dtype, 37, 50, 16, heads=(4, 2))
    options = {"is_causal": is_causal, "enable_gqa": True}
    reference = functional.scaled_dot_product_attention
    assert_layer(device, "attention", *arrays, reference=reference, roundings=ROUNDINGS, **options)
    with as_supported(device, "rudnn.attention", dtype):
        rudnn.attention(*(place(x, device) for x in arrays), **options)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 8), (130, 257, 64), (300, 70, 128), (1, 3000, 128), (65, 193, 256), (90, 90, 5, 83), (70, 140, 192, 128)],
    ids=str,
)
@pytest.mark.parametrize("alignment", [None, "top_left", "bottom_right"])
def test_lengths_and_head_sizes(torch_device, dtype, sizes, alignment):
    options = {"is_causal": True, "causal_alignment": alignment} if alignment else {}
    check(torch_device, *operands(dtype, *sizes), **options)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "options",
    [
        {"window": 2},
        {"window": 100, "is_causal": True},
        {"window": (3, None)},
        {"window": (0, 150), "causal_alignment": "bottom_right"},
        {"scale": 0.0},
        {"scale": -0.2, "is_causal": True},
    ],
    ids=str,
)
def test_windows_and_scales(torch_device, dtype, options):
    check(torch_device, *operands(dtype, 400, 333, 64, heads=(6, 2), batch=()), enable_gqa=True, **options)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(70, 131), (2, 1, 1, 131), (2, 2, 70, 1), (1, 2, 70, 130)], ids=str)
@pytest.mark.parametrize("kind", ["bool", "added"])
def test_masks(device, dtype, shape, kind):
    arrays = operands(dtype, 70, 130 if 130 in shape else 131, 32)
    mask = ~random(shape, "bool") if kind == "bool" else random(shape, dtype, 7)
    if kind == "added":
        mask[random(shape, "bool")] = -np.inf
    check(device, *arrays, mask, is_causal=len(shape) == 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_lowest_float_is_a_finite_mask(torch_device, dtype):
    q, k, v = operands(dtype, 40, 200, 64)
    mask = np.where(np.arange(200) < 150, torch.finfo(getattr(torch, dtype)).min, 0).astype(dtype)
    check(torch_device, q, k, v, mask)


def test_a_mask_s_gradient(device):
    arrays = [*operands("float32", 9, 11, 8), random((2, 1, 11), "float32", 5)]
    leaves, gradient = [for_torch(x) for x in arrays], random((2, 2, 9, 8), "float32", 6)
    expected = torch.autograd.grad(definition(*leaves), leaves, for_torch(gradient))
    results = rudnn.attention_backward(*(place(x, device) for x in (gradient, *arrays)), mask_grad=True)
    for result, exact in zip(results, expected, strict=True):
        assert_close(result, exact)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_any_strides(torch_device, layout, dtype):
    arrays = operands(dtype, 70, 90, 64)
    check(torch_device, *arrays, layout=layout)
    q, k, v = (place(x, torch_device, layout) for x in arrays)
    assert rudnn.attention(q, k, v, out=q) is q
    assert_close(q, definition(*map(for_torch, arrays)).detach(), ROUNDINGS)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_batches_broadcast(torch_device, dtype):
    q, k, v = (random(shape, dtype) for shape in [(3, 2, 4, 40, 64), (2, 1, 50, 64), (1, 2, 1, 50, 32)])
    check(torch_device, q, k, v)
    check(torch_device, q[0, 0, 0], k[0, 0], v[0, 0, 0])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("depth", [64, 128])
@pytest.mark.parametrize("sizes", [(3, 2100), (520, 700)])
def test_every_config(torch_device, dtype, depth, sizes):
    arrays = operands(dtype, *sizes, depth, heads=(4, 2), batch=(1,))
    options = {"is_causal": True, "causal_alignment": "bottom_right", "enable_gqa": True}
    exact, tensors = definition(*map(for_torch, arrays), **options).detach(), [place(x, torch_device) for x in arrays]
    for config in Attention(*tensors, **options).configs():
        plan = Attention(*tensors, config=config, **options)
        out = ruda.full(plan.out_shape, 7, dtype, torch_device)
        assert plan.launch(*tensors, out=out, workspace=ruda.empty(plan.workspace_bytes, "uint8", torch_device)) is out
        assert_close(out, exact, ROUNDINGS)


@pytest.mark.parametrize("is_causal", [False, True])
def test_more_tiles_than_processors(torch_device, is_causal):
    arrays = operands("bfloat16", 330, 330, 64, heads=(40, 40), batch=(3,))
    output = for_torch(rudnn.attention(*(place(x, torch_device) for x in arrays), is_causal=is_causal).numpy())

    # The backward pass starts from the rounded output. This keeps the exact value, with gradients to match.
    def reference(q, k, v, **options):
        exact, lse = definition(q, k, v, **options), scores_of(q, k, **options).logsumexp(-1, keepdim=True)
        return exact - (lse - lse.detach()) * (output - exact).detach()

    assert_layer(torch_device, "attention", *arrays, reference=reference, roundings=ROUNDINGS, is_causal=is_causal)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("sizes", [(1, 2000), (200, 150)])
def test_lse_and_scores_that_keep_rising(torch_device, dtype, sizes):
    q, k, v = operands(dtype, *sizes, 64)
    q[..., 0], k[..., 0] = 8, np.linspace(-60, 60, sizes[1])
    options = {"is_causal": True, "causal_alignment": "bottom_right"}
    result, lse = rudnn.attention(*(place(x, torch_device) for x in (q, k, v)), return_lse=True, **options)
    wide = [for_torch(x).detach() for x in (q, k, v)]
    assert lse.dtype == "float32"
    assert_close(lse, scores_of(*wide[:2], **options).logsumexp(-1))
    # A score's rounding, which grows with it, is its weight's relative error.
    assert_close(result, definition(*wide, **options), ROUNDINGS if dtype == "float16" else 8 * 60)


@pytest.mark.parametrize("dtype", FLOATS)
def test_faults_that_others_shipped(device, dtype):
    def attend(queries, values, mask=None, **options):
        v = place(np.array(values, dtype).reshape(len(values), -1), device)
        q, k = (ruda.zeros((count, 8), dtype, device) for count in (queries, len(values)))
        return rudnn.attention(q, k, v, mask, **options)

    assert_close(attend(2, [[1, 2], [3, 4]], [[True, True], [False, False]]), [[2, 3], [0, 0]])
    assert_close(attend(2, [2, 4, 6, 8], is_causal=True, causal_alignment="bottom_right"), [[4], [5]])
    assert_close(attend(2, [2, 4, 6, 8], is_causal=True), [[2], [3]])
    assert_close(attend(3, [2, 4], is_causal=True, causal_alignment="bottom_right"), [[0], [2], [3]])


@pytest.mark.parametrize("sizes", [(0, 5, 8), (5, 0, 8), (5, 6, 0, 8)])
def test_empty_operands(device, sizes):
    check(device, *operands("float16", *sizes), scale=1.0)


def test_the_same_bits_at_any_thread_count(threads):
    arrays = operands("float32", 200, 900, 64, heads=(1, 1), batch=())
    calls = [
        lambda: rudnn.attention(*arrays),
        lambda: rudnn.attention(arrays[0][:, :1], *arrays[1:]),
        lambda: np.concatenate(rudnn.attention_backward(arrays[0], *arrays), 1),
    ]
    threads(1)
    expected = [call() for call in calls]
    threads(5)
    for call, values in zip(calls, expected, strict=True):
        assert_same(call(), values)


def paged(dtype, lengths, counts, page, depth):
    """Caches that are NaN but for each sequence's earlier tokens, and all the keys and values."""
    most = -(-max(lengths) // page)
    table = np.random.default_rng(0).permutation(len(lengths) * most).reshape(-1, most)
    caches = np.full((2, table.size, page, 2, depth), np.nan, dtype)
    sequences = [random((2, length, 2, depth), dtype, seed) for seed, length in enumerate(lengths)]
    for pages, sequence, length, count in zip(table, sequences, lengths, counts, strict=True):
        earlier = np.arange(length - count)
        caches[:, pages[earlier // page], earlier % page] = sequence[:, earlier]
        pages[-(-length // page) :] = -1
    return caches, table, sequences


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("lengths", "counts", "page", "depth"),
    [([1, 1700, 16, 33], None, 16, 128), ([150, 0, 9, 300], [150, 0, 0, 70], 7, 64), ([5, 3], [2, 3], 1, 20)],
)
def test_pages(device, dtype, lengths, counts, page, depth):
    offsets, counts = counts and np.cumsum([0, *counts]).tolist(), counts or [1] * len(lengths)
    caches, table, sequences = paged(dtype, lengths, counts, page, depth)
    new = np.concatenate([one[:, one.shape[1] - count :] for one, count in zip(sequences, counts, strict=True)], 1)
    q, tables = random((sum(counts), 6, depth), dtype, 9), [place(x, device) for x in (*caches, table.astype("int32"))]
    rudnn.paged_append(*(place(x, device) for x in new), *tables, lengths, query_offsets=offsets)
    result = rudnn.paged_attention(place(q, device), *tables, lengths, query_offsets=offsets)
    options = {"is_causal": True, "causal_alignment": "bottom_right", "enable_gqa": True}
    exact = [
        definition(*(for_torch(x).transpose(0, 1) for x in (queries, *sequence)), **options).transpose(0, 1)
        for queries, sequence in zip(np.split(q, np.cumsum(counts)[:-1]), sequences, strict=True)
    ]
    assert_close(result, torch.cat(exact).detach(), ROUNDINGS)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("table", "lengths", "offsets"),
    [
        ([[0, 4], [1, 2]], [8, 8], None),
        ([[0, 3], [-1, 2]], [8, 8], None),
        ([[0, 3], [1, 1 << 40]], [8, 8], None),
        ([[0, 3], [1, 2]], [9, 8], None),
        ([[0, 3], [1, 2]], [8, -1], None),
        ([[0, 3], [1, 2]], [8, 8], [0, 3, 2]),
        ([[0, 3], [1, 2]], [8, 8], [0, 1, 1]),
    ],
)
def test_bad_tables_are_an_error(device, dtype, table, lengths, offsets):
    q, k, v = (ruda.ones(shape, dtype, device) for shape in [(2, 1, 8), (4, 4, 1, 8), (4, 4, 1, 8)])
    with pytest.raises((IndexError, ValueError), match=r"page_table has|a length must|query_offsets must"):
        rudnn.paged_attention(q, k, v, table, lengths, query_offsets=offsets).numpy()
    with pytest.raises((IndexError, ValueError), match=r"page_table has|a length must|query_offsets must"):
        rudnn.paged_append(q, q, k, v, table, lengths, query_offsets=offsets) or ruda.synchronize(device)
    assert_close(rudnn.paged_attention(q, k, v, [[0, 3], [1, 2]], [8, 8]), np.ones((2, 1, 8)))

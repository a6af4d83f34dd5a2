"""Attention."""

from typing import Literal, TypeAlias

from ruda._native import rudnn as _native
from ruda._types import Array
from rudnn._dropout import stream_of
from rurand import Generator

Alignment: TypeAlias = Literal["top_left", "bottom_right"]
Window: TypeAlias = int | tuple[int | None, int | None] | None


def attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal_alignment: Alignment = "top_left",
    window: Window = None,
    generator: Generator | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Array:
    """`softmax(q @ k.T * scale + attn_mask) @ v`, as `scaled_dot_product_attention`, in memory linear in the lengths.

    A query that sees no key gives zeros. A mask, `is_causal` and a window may be combined.

    Args:
        q: [..., heads, L, D].
        k, v: [..., heads, S, D] and [..., heads, S, E].
        attn_mask: Broadcasts to [..., heads, L, S]. It is added, or if it is bool is true for the keys that are seen.
        dropout_p: The weights, [..., heads, L, S], go through `dropout` with this probability. This is slower.
        is_causal: A query sees no key beyond its own place.
        scale: 1 / sqrt(D) by default.
        enable_gqa: Lets runs of the query heads share a key head.
        causal_alignment: Whether the first query's place is the first key, or the last query's is the last key.
        window: A query sees keys that are fewer than this many places from its own. A pair gives the most keys before
            it and after it, with None or -1 for all.
        generator: As for `dropout`.
        return_lse: Also returns the log of each query's sum of exponentials, [..., heads, L], in float32 or wider.
    """
    options = (is_causal, scale, enable_gqa, causal_alignment, window)
    dropped = dropout_p, None if dropout_p == 0 else stream_of("attention", dropout_p, generator)
    return _native.attention((q, k, v), attn_mask, options, dropped, return_lse, out)


def attention_backward(
    grad_output: Array,
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal_alignment: Alignment = "top_left",
    window: Window = None,
    generator: Generator | None = None,
    output: Array | None = None,
    lse: Array | None = None,
    mask_grad: bool = False,
) -> tuple[Array, ...]:
    """The gradients of `q`, `k` and `v`.

    Args:
        generator: With dropout, one in the state that the forward pass found its own in.
        output, lse: What `attention` gave with `return_lse`. Without both, it is run again.
        mask_grad: Also returns the gradient of an added mask, or None for any other. This is slower.
    """
    options = (is_causal, scale, enable_gqa, causal_alignment, window)
    dropped = dropout_p, None if dropout_p == 0 else stream_of("attention_backward", dropout_p, generator)
    return _native.attention_backward((grad_output, q, k, v), (attn_mask, output, lse), options, dropped, mask_grad)


def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    page_table: Array,
    lengths: Array,
    *,
    query_offsets: Array | None = None,
    scale: float | None = None,
    out: Array | None = None,
) -> Array:
    """Attention for a batch of uneven sequences. Each token sees its sequence's keys up to its own.

    On CUDA nothing waits for the tables, so a bad entry is raised by the next synchronisation.

    Args:
        q: [tokens, heads, D], the sequences' last tokens, one sequence after another.
        k_cache, v_cache: [pages, page size, key heads, D]. Runs of the heads share a key head.
        page_table: [sequences, most pages]: each sequence's pages in order. Entries beyond its length are not read.
        lengths: [sequences]: the keys that each has, with those of the tokens in `q`.
        query_offsets: [sequences + 1]: where each one's tokens start in `q`. By default each has one.
    """
    return _native.paged_attention((q, k_cache, v_cache, page_table, lengths), query_offsets, scale, out)


def paged_append(
    k: Array,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    page_table: Array,
    lengths: Array,
    *,
    query_offsets: Array | None = None,
) -> None:
    """Writes new tokens' keys and values, [tokens, key heads, D], to the caches.

    The other arguments are those that `paged_attention` takes next, so `lengths` already counts the new tokens.
    """
    _native.paged_append((k, v, k_cache, v_cache, page_table, lengths), query_offsets)

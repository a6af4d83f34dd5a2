//! Attention, and rotary embeddings.

use ruda_core::{DType, Dims, Result, ensure, error};
use ruprim::{
    Function::{GreaterEqual, Less, LessEqual, NotEqual, Tanh},
    Reduction,
};

use super::{Array, Call};
use crate::{Op, op::Weighting};

operators! { n;
    "Attention" => attention(n)?,
    "RotaryEmbedding" => rotate(n)?,
}

/// An operand as `[batch, heads, length, depth]`, and that shape.
fn by_head<'a>(n: &'a Call<'a>, position: usize, heads: &'static str) -> Result<(Array<'a>, [usize; 4])> {
    let x = n.input(position)?;
    n.ignore(&[heads]);
    match x.shape()[..] {
        [batch, heads, len, depth] => Ok((x, [batch, heads, len, depth])),
        [batch, len, width] => {
            let heads = n.count(heads, None)?;
            Ok((
                x.reshape(&[batch, len, heads, width / heads]).transpose(&[0, 2, 1, 3]),
                [batch, heads, len, width / heads],
            ))
        }
        _ => Err(error!(Value, "operand {position} is {}, and needs three or four axes", Dims(&x.shape()))),
    }
}

/// A result, in the form that the first operand has.
fn like_first<'a>(n: &'a Call<'a>, x: Array<'a>, [batch, heads, len, depth]: [usize; 4]) -> Result<Array<'a>> {
    Ok(if n.input(0)?.rank() == 3 {
        x.transpose(&[0, 2, 1, 3]).reshape(&[batch, len, heads.saturating_mul(depth)])
    } else {
        x
    })
}

fn attention<'a>(n: &'a Call<'a>) -> Result<Vec<Array<'a>>> {
    let (q, [batch, heads, queries, depth]) = by_head(n, 0, "q_num_heads")?;
    let ((k, [_, key_heads, new, _]), (v, [.., value_depth])) =
        (by_head(n, 1, "kv_num_heads")?, by_head(n, 2, "kv_num_heads")?);
    let cached = n.optional(4).and_then(|past| past.shape().get(2).copied()).unwrap_or(0);
    let [k, v] = [(4, k), (5, v)]
        .map(|(position, own)| n.optional(position).map_or(own, |past| n.add(Op::Concatenate(2), &[past, own])));
    let (keys, is_causal) = (cached + new, n.flag("is_causal", false)?);
    let (scale, cap) = (n.float("scale", (depth as f64).sqrt().recip())?, n.float("softcap", 0.0)?);
    let (shown, precision) = (n.int("qk_matmul_output_mode")?.unwrap_or(0), n.dtype("softmax_precision")?);
    let [left, right] =
        [n.int("left_window_size")?, n.int("right_window_size")?].map(|size| size.filter(|&size| size >= 0));
    let is_fused = cap == 0.0 && !n.wants(3);
    let is_plain = is_fused && cached == 0 && n.optional(3).or(n.optional(6)).is_none() && left.or(right).is_none();

    let counts = n.optional(6).map(|counts| counts.along(0, 4));
    let first = counts
        .filter(|_| n.optional(4).is_none())
        .map_or(n.array(&[cached as i64], &[]), |counts| counts - queries as i64);
    let ahead = n.arange(keys) - (n.arange(queries).along(0, 2) + first);
    let limits = [
        (is_causal && !is_plain).then(|| ahead.with(LessEqual, 0)),
        left.map(|size| ahead.with(GreaterEqual, -size)),
        right.map(|size| ahead.with(LessEqual, size)),
        counts.map(|counts| n.arange(keys).with(Less, counts)),
    ];
    let given = n.optional(3).map(|mask| {
        let zero = n.full(&[], 0, q.dtype());
        let bias = if mask.dtype() == DType::Bool { zero.only(mask, f64::NEG_INFINITY) } else { mask.to(q.dtype()) };
        mask.shape()
            .last()
            .map_or(bias, |&len| bias.pad(mask.rank() - 1, [0, keys.saturating_sub(len)], f64::NEG_INFINITY))
    });
    let limit = |seen| given.unwrap_or(n.full(&[], 0, q.dtype())).only(seen, f64::NEG_INFINITY);
    let bias = limits.into_iter().flatten().reduce(|a, b| a & b).map(limit).or(given);

    let shape = [batch, heads, queries, value_depth];
    if is_fused {
        let op = Op::Attend {
            weighting: Weighting { is_causal: is_causal && is_plain, scale: Some(scale) },
            with_lse: false,
        };
        return Ok(vec![like_first(n, n.add(op, &[q, k, v.to(q.dtype()), n.or_absent(bias)]), shape)?, k, v]);
    }
    ensure!(
        key_heads > 0 && (0..4).contains(&shown),
        Value,
        "there are no key heads, or qk_matmul_output_mode is {shown}"
    );
    let shared = |x: Array<'a>| {
        x.wide().take(1, n.arange(heads).with(ruprim::Function::FloorDivide, (heads / key_heads) as i64))
    };
    let raw = q.wide().times_matrix(shared(k).swap_last()) * scale;
    let capped = if cap == 0.0 { raw } else { (raw / cap).map(Tanh) * cap };
    let biased = bias.map_or(capped, |bias| capped + bias.wide());
    let weights =
        biased.to(precision.unwrap_or(biased.dtype())).op(Op::Softmax { axis: 3, log: false }).to(biased.dtype());
    // The comparison comes first, since Ascend's maximum of infinities is finite.
    let sees =
        |bias: Array<'a>| bias.with(NotEqual, f64::NEG_INFINITY).broadcast(&biased.shape()).reduce(Reduction::Any, [3]);
    let weights = bias.map_or(weights, |bias| weights.only(sees(bias), 0.0));
    let result = like_first(n, weights.times_matrix(shared(v)).to(q.dtype()), shape)?;
    Ok(vec![result, k, v, [raw, capped, biased, weights][shown as usize].to(q.dtype())])
}

fn rotate<'a>(n: &'a Call<'a>) -> Result<Array<'a>> {
    let (x, shape @ [batch, heads, len, depth]) = by_head(n, 0, "num_heads")?;
    let turned =
        n.int("rotary_embedding_dim")?.filter(|&turned| turned > 0).map_or(depth, |turned| depth.min(turned as usize));
    let (pairs, is_interleaved) = (turned / 2, n.flag("interleaved", false)?);
    let [cos, sin] = [n.input(1)?, n.input(2)?].map(|table| {
        let chosen = n.optional(3).map_or(table, |positions| table.take(0, positions));
        chosen.narrow(2, 0, pairs).broadcast(&[batch, len, pairs]).reshape(&[batch, 1, len, pairs, 1]).wide()
    });
    let [a, b] = [0, 1].map(|side| {
        let (start, step) = if is_interleaved { (side, 2) } else { (side * pairs, 1) };
        x.op(Op::Slice { axis: 3, start, len: pairs, step }).reshape(&[batch, heads, len, pairs, 1]).wide()
    });
    let sides = [a * cos - b * sin, a * sin + b * cos].map(|side| side.to(x.dtype()));
    let joined =
        n.add(Op::Concatenate(if is_interleaved { 4 } else { 3 }), &sides).reshape(&[batch, heads, len, turned]);
    like_first(
        n,
        if turned == depth {
            joined
        } else {
            n.add(Op::Concatenate(3), &[joined, x.narrow(3, turned, depth - turned)])
        },
        shape,
    )
}

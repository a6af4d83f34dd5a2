//! The backward pass. A task has some of one key head's keys, and sums its own share of the queries' gradients.

use rublas::multiply_blocks;
use ruda_core::{Index, Result, pieces};
use ruda_cpu::{math::decay, try_parallel_for, vectorized, vectorized_with};
use ruda_tensor::Tensor;
use ruprim::{Reduce, Reduction};

use super::{KEYS, PITCH, Scores, late_scale, rows_of};
use crate::{
    attention::{Problem, Sizes},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
        lanes::{sum, update},
    },
};

const ENOUGH_TASKS: usize = 16;
const QUERIES: usize = 192;

/// No operand is empty. The gradients are in the dtype that theirs widens to.
pub(crate) fn backward(problem: &Problem, gradient: &Tensor, saved: &[Tensor; 2]) -> Result<[Tensor; 3]> {
    in_wide!(gradient.dtype(), run(problem, gradient, saved))
}

fn run<T: Wide>(problem: &Problem, gradient: &Tensor, [output, lse]: &[Tensor; 2]) -> Result<[Tensor; 3]> {
    let (Problem { q, k, v, band, .. }, sizes) = (problem, problem.sizes());
    let Sizes { batches, key_heads, group, queries, keys, depth, value_depth, .. } = sizes;
    let parts = (ENOUGH_TASKS / (batches * key_heads)).clamp(1, keys.div_ceil(KEYS));
    let zeros = |shape: &[usize]| Tensor::zeros(shape, T::DTYPE, q.device());
    let (shares, of_k, of_v) = (zeros(&[&[parts], q.shape()].concat())?, zeros(k.shape())?, zeros(v.shape())?);
    let (lse, scale) = (rublas::arrays::lifted(lse, 0)?, T::of(problem.scale));
    let late = T::of(late_scale(problem).unwrap_or(1.0));
    try_parallel_for(batches * key_heads * parts, |task| {
        let (batch, key_head, part) = (task / parts / key_heads, task / parts % key_heads, task % parts);
        let (of_q, rows) = (shares.index(&[Index::At(part as isize)])?, queries.min(QUERIES));
        let lens = [rows * PITCH, rows * PITCH, PITCH.max(value_depth), value_depth, queries];
        // SAFETY: the blocks are within the tensors and the buffers, and only this task has these sums.
        with_buffers::<T, 5>(lens, |[weights, slopes, spare, other, levels]| unsafe {
            for head in key_head * group..(key_head + 1) * group {
                for (query, level) in levels.iter_mut().enumerate() {
                    as_rows(spare, 0).assign(rows_of(output, batch, head, query), [1, value_depth]);
                    as_rows(other, 0).assign(rows_of(gradient, batch, head, query), [1, value_depth]);
                    *level = sum([&spare[..value_depth], other], |[output, gradient]| output * gradient);
                }
                // Blocks of keys are dealt in turn, which evens out causal work.
                for block in pieces(0..keys, KEYS).skip(part).step_by(parts) {
                    for own in pieces(band.mirrored().keys(block.clone(), queries), QUERIES) {
                        let seen = band.keys(own.clone(), keys);
                        let met = seen.start.max(block.start)..seen.end.min(block.end);
                        let [q, gradient, of_q] = [q, gradient, &of_q].map(|x| rows_of(x, batch, head, own.start));
                        let [k, v, of_k, of_v] = [k, v, &of_k, &of_v].map(|x| rows_of(x, batch, key_head, met.start));
                        let (m, n) = (own.len(), met.len());
                        if n == 0 {
                            continue;
                        }
                        multiply_blocks(as_rows(weights, PITCH), q, k.transposed(), [m, n, depth], false)?;
                        multiply_blocks(as_rows(slopes, PITCH), gradient, v.transposed(), [m, n, value_depth], false)?;
                        for ((query, values), slopes) in
                            own.zip(weights.chunks_mut(PITCH)).zip(slopes.chunks_mut(PITCH))
                        {
                            let (seen, lse) = (
                                band.keys(query..query + 1, keys),
                                rows_of(&lse, batch, head, query).start.cast::<T>().read(),
                            );
                            let (shift, level) =
                                (if lse == T::neg_infinity() { T::infinity() } else { lse }, levels[query]);
                            let span = Scores { values, place: [batch, head, query], keys: met.clone(), seen }
                                .mask(problem, spare);
                            let scores = &mut values[span];
                            vectorized_with(
                                #[inline(always)]
                                |fused| {
                                    update(
                                        scores,
                                        [],
                                        #[inline(always)]
                                        |score, []| decay(score * late - shift, fused),
                                    )
                                },
                            );
                            vectorized(
                                #[inline(always)]
                                || {
                                    update(&mut slopes[..n], [values], |slope, [weight]| {
                                        weight * (slope - level) * scale
                                    })
                                },
                            );
                        }
                        let (weights, slopes) = (as_rows(weights, PITCH), as_rows(slopes, PITCH));
                        multiply_blocks(of_v, weights.transposed(), gradient, [n, value_depth, m], true)?;
                        multiply_blocks(of_k, slopes.transposed(), q, [n, depth, m], true)?;
                        multiply_blocks(of_q, slopes, k, [m, depth, n], true)?;
                    }
                }
            }
            Ok(())
        })
    })?;
    let of_q = if parts == 1 {
        shares.index(&[Index::At(0)])?
    } else {
        Reduce::new(Reduction::Sum, &shares).axes(&[0]).run()?
    };
    Ok([of_q, of_k, of_v])
}

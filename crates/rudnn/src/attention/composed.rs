//! Attention from products and softmaxes, where no fused kernel applies. A chunk has some queries with all their keys.

use std::ops::Range;

use rublas::{
    Gemm,
    arrays::{apply, swapped, widened},
};
use ruda_core::{DType, Device, Layout, Result};
use ruda_tensor::{Tensor, reusing_workspace};
use ruprim::Function;

use super::{Problem, Sizes};
use crate::{
    call::summed_like,
    rows::{RowFunction, Rows},
};

/// The scores in a chunk, unless that would leave it fewer rows than this.
const CHUNK_SCORES: usize = 1 << 24;
const FEWEST_ROWS: usize = 64;
/// A band wastes less on fewer queries.
const BANDED_QUERIES: usize = 512;

struct Chunk<'a> {
    problem: &'a Problem,
    batches: Range<usize>,
    key_heads: Range<usize>,
    queries: Range<usize>,
    keys: Range<usize>,
}

fn for_each_chunk(problem: &Problem, visit: impl Fn(&Chunk) -> Result<()>) -> Result<()> {
    let Sizes { batches, heads, key_heads, group, queries, keys, .. } = problem.sizes();
    let is_banded = problem.band.low > -(queries as isize) || problem.band.high < keys as isize;
    let rows = (CHUNK_SCORES / keys.max(1)).max(FEWEST_ROWS) / group.max(1);
    let height = queries.min(rows).min(if is_banded { BANDED_QUERIES } else { usize::MAX }).max(1);
    let pieces = |len: usize, step: usize| ruda_core::pieces(0..len, step.max(1));
    for batches in pieces(batches, rows / height / key_heads.max(1)).filter(|_| heads > 0 && queries > 0) {
        for (key_heads, queries) in pieces(key_heads, rows / height)
            .flat_map(|heads| pieces(queries, height).map(move |queries| (heads.clone(), queries)))
        {
            let keys = problem.band.keys(queries.clone(), keys);
            reusing_workspace(|| visit(&Chunk { problem, batches: batches.clone(), key_heads, queries, keys }))?;
        }
    }
    Ok(())
}

impl Chunk<'_> {
    /// Its part of a tensor that has the queries' first three axes. An axis of length one is kept whole.
    fn of_queries(&self, x: &Tensor) -> Tensor {
        let group = self.problem.sizes().group;
        let ranges =
            [self.batches.clone(), self.key_heads.start * group..self.key_heads.end * group, self.queries.clone()];
        ranges
            .into_iter()
            .enumerate()
            .filter(|(axis, _)| x.shape()[*axis] > 1)
            .fold(x.clone(), |x, (axis, range)| x.narrow(axis, range))
    }

    fn of_keys(&self, x: &Tensor) -> Tensor {
        x.narrow(0, self.batches.clone()).narrow(1, self.key_heads.clone()).narrow(2, self.keys.clone())
    }

    /// With a group's heads one under another, as the products take them.
    fn by_key_head(&self, x: &Tensor) -> Result<Tensor> {
        x.reshaped(&[
            self.batches.len(),
            self.key_heads.len(),
            self.problem.sizes().group * self.queries.len(),
            x.shape()[3],
        ])
    }

    fn by_head(&self, x: &Tensor) -> Result<Tensor> {
        x.reshaped(&[
            self.batches.len(),
            self.key_heads.len() * self.problem.sizes().group,
            self.queries.len(),
            x.shape()[3],
        ])
    }

    /// The softmax of the scores, by key head. `statistics` are a row function's.
    fn weights(&self, dtype: DType, statistics: Option<&Tensor>) -> Result<Tensor> {
        let Problem { q, k, mask, scale, .. } = self.problem;
        let (q, k) = (self.by_key_head(&self.of_queries(q))?, swapped(&self.of_keys(k)));
        let scores = Gemm::new(&q, &k).alpha(*scale).out_dtype(widened(q.dtype())).run()?;
        let by_head = self.by_head(&scores)?;
        mask.iter().try_for_each(|mask| hide(&by_head, &self.of_queries(mask).narrow(3, self.keys.clone())))?;
        self.band_mask()?.into_iter().try_for_each(|(columns, mask)| hide(&by_head.narrow(3, columns), &mask))?;
        let weights = Tensor::empty(scores.shape(), dtype, scores.device())?;
        Rows { extra: statistics, ..Rows::new(RowFunction::SoftmaxOrZeros, &scores, &weights) }.run().map(|()| weights)
    }

    /// Zeroes what dropout drops in each of these, which are by key head. Returns the factor of the rest.
    fn drop_in(&self, scores: &[&Tensor]) -> Result<f64> {
        let Some(dropout) = self.problem.dropout else { return Ok(1.0) };
        let Sizes { heads, group, queries, keys, .. } = self.problem.sizes();
        let whole = self.by_head(scores[0])?;
        // The mask is drawn a run at a time: all of the chunk if it has whole heads, and else each head's rows.
        let run = if self.queries.len() == queries { [whole.shape()[0], whole.shape()[1]] } else { [1, 1] };
        for batch in (0..whole.shape()[0]).step_by(run[0]) {
            for head in (0..whole.shape()[1]).step_by(run[1]) {
                let first_head = (self.batches.start + batch) * heads + self.key_heads.start * group + head;
                let (first, shape) =
                    ((first_head * queries + self.queries.start) * keys, [run[0], run[1], self.queries.len(), keys]);
                let mask = dropout.mask(first, &shape, whole.device())?.narrow(3, self.keys.clone());
                for x in scores {
                    let x = self.by_head(x)?.narrow(0, batch..batch + run[0]).narrow(1, head..head + run[1]);
                    apply(Function::Multiply, &[(&x).into(), (&mask).into()], Some(&x))?;
                }
            }
        }
        Ok(dropout.gain())
    }

    /// The columns that some query does not see, and which of those each sees.
    fn band_mask(&self) -> Result<Option<(Range<usize>, Tensor)>> {
        let (band, device, [rows, columns]) =
            (self.problem.band, self.problem.q.device(), [self.queries.len(), self.keys.len()]);
        let seen_by = |query: usize| band.keys(query..query + 1, self.keys.end);
        let (first, last) = (seen_by(self.queries.start), seen_by(self.queries.end - 1));
        let is_whole = last.start > self.keys.start || matches!(device, Device::Ascend(_));
        if last.start <= self.keys.start && first.end >= self.keys.end {
            return Ok(None);
        }
        let hidden = if is_whole { 0 } else { first.end.saturating_sub(self.keys.start) }..columns;
        let lead = (self.keys.start + hidden.start) as isize - self.queries.end as isize + 1;
        let flags: Vec<_> =
            (lead..).take(rows + hidden.len() - 1).map(|ahead| (band.low..=band.high).contains(&ahead)).collect();
        // Ascend has no view that runs backward.
        let flags = Tensor::from_slice(&flags, &[flags.len()])?.to(if let Device::Ascend(_) = device {
            Device::Cpu
        } else {
            device
        })?;
        // SAFETY: element (i, j) is flag rows - 1 - i + j.
        let mask = unsafe {
            flags.reinterpret(
                DType::Bool,
                Layout::new([rows, hidden.len()][..].into(), [-1, 1][..].into())?,
                rows as isize - 1,
            )
        };
        Ok(Some((hidden, if mask.device() == device { mask } else { mask.copy()?.to(device)? })))
    }
}

fn hide(scores: &Tensor, mask: &Tensor) -> Result<()> {
    match (scores.device(), mask.dtype()) {
        #[cfg(feature = "ascend")]
        (Device::Ascend(_), _) => crate::ascend::pointwise::hide(scores, mask),
        (_, DType::Bool) => {
            apply(Function::Where, &[mask.into(), scores.into(), f64::NEG_INFINITY.into()], Some(scores)).map(drop)
        }
        _ => apply(Function::Add, &[scores.into(), mask.into()], Some(scores)).map(drop),
    }
}

pub(super) fn forward(problem: &Problem, out: &Tensor, lse: Option<&Tensor>) -> Result<()> {
    for_each_chunk(problem, |chunk| {
        let (out, lse) = (chunk.of_queries(out), lse.map(|lse| chunk.of_queries(lse)));
        let filled = |x: &Tensor, value: f64| x.assign(&Tensor::full(&[], value, x.dtype(), x.device())?);
        if chunk.keys.is_empty() {
            return filled(&out, 0.0).and_then(|()| lse.iter().try_for_each(|lse| filled(lse, f64::NEG_INFINITY)));
        }
        let statistics = lse
            .as_ref()
            .map(|lse| Tensor::empty(&[&[2], lse.shape()].concat(), lse.dtype(), lse.device()))
            .transpose()?;
        let weights = chunk.weights(out.dtype(), statistics.as_ref())?;
        let gain = chunk.drop_in(&[&weights])?;
        out.assign(&chunk.by_head(&Gemm::new(&weights, &chunk.of_keys(&problem.v)).alpha(gain).run()?)?)?;
        let Some((lse, statistics)) = lse.zip(statistics) else { return Ok(()) };
        let [shift, logarithm] = [0, 1].map(|which| statistics.index(&[ruda_core::Index::At(which)]));
        apply(Function::Add, &[(&shift?).into(), (&logarithm?).into()], Some(&lse)).map(drop)
    })
}

pub(super) fn backward(
    problem: &Problem,
    gradient: &Tensor,
    of_mask: Option<[usize; 3]>,
) -> Result<([Tensor; 3], Option<Tensor>)> {
    let Problem { q, k, v, scale, .. } = problem;
    let (dtype, wide) = (q.dtype(), widened(q.dtype()));
    let zeros = |shape: &[usize]| Tensor::zeros(shape, wide, q.device());
    let [of_q, of_k, of_v] = [zeros(q.shape())?, zeros(k.shape())?, zeros(v.shape())?];
    let of_mask = of_mask.map(|[heads, rows, columns]| zeros(&[q.shape()[0], heads, rows, columns])).transpose()?;
    for_each_chunk(problem, |chunk| {
        let (weights, gradient) = (chunk.weights(wide, None)?, chunk.by_key_head(&chunk.of_queries(gradient))?);
        let gain = problem.dropout.map_or(1.0, |dropout| dropout.gain());
        let of_weights = Gemm::new(&gradient, &swapped(&chunk.of_keys(v))).alpha(gain).out_dtype(wide).run()?;
        let kept = if problem.dropout.is_some() && dtype == wide { weights.copy() } else { weights.astype(dtype) }?;
        chunk.drop_in(&[&of_weights, &kept])?;
        let of_scores = Tensor::empty(weights.shape(), wide, q.device())?;
        Rows { gradient: Some(&of_weights), ..Rows::new(RowFunction::SoftmaxGradient, &weights, &of_scores) }.run()?;
        if let Some(sums) = of_mask.as_ref().map(|sums| chunk.of_queries(sums)) {
            let sums = if sums.shape()[3] > 1 { sums.narrow(3, chunk.keys.clone()) } else { sums };
            apply(
                Function::Add,
                &[(&sums).into(), (&summed_like(&chunk.by_head(&of_scores)?, &sums)?).into()],
                Some(&sums),
            )?;
        }
        let of_scores = of_scores.astype(dtype)?;
        let own = Gemm::new(&of_scores, &chunk.of_keys(k)).alpha(*scale).out_dtype(wide).run()?;
        chunk.of_queries(&of_q).assign(&chunk.by_head(&own)?)?;
        let add = |sums: Tensor, left, right: &Tensor, factor: f64| {
            Gemm::new(&swapped(left), right).alpha(factor).addend(&sums).out(&sums).run().map(drop)
        };
        add(chunk.of_keys(&of_k), &of_scores, &chunk.by_key_head(&chunk.of_queries(q))?, *scale)?;
        add(chunk.of_keys(&of_v), &kept, &gradient, gain)
    })?;
    Ok(([of_q, of_k, of_v], of_mask))
}

//! The forward pass, with an online softmax.

use std::ops::Range;

use rublas::{
    Gemm,
    arrays::{lifted, swapped, widened},
    multiply_blocks,
};
use ruda_core::{Index, Result, piece, pieces};
use ruda_cpu::try_parallel_for;
use ruda_tensor::{Tensor, cpu::Block};

use super::{KEYS, PITCH, Scores, block_rows, late_scale, rows_of, softmax::Softmax};
use crate::{
    attention::{Problem, Sequence, Sizes},
    cpu::{
        Wide,
        buffers::{as_rows, with_buffers},
    },
    rows::{RowFunction, Rows},
};

/// With fewer tasks than this, long runs of keys are split.
const ENOUGH_TASKS: usize = 32;
const PART_KEYS: usize = 4 * KEYS;
/// The multiply-adds that make waking another thread worth while.
const PARALLEL_FROM: usize = 1 << 17;

/// Its rows are these queries of each of these heads, which share their keys.
struct Task<'a> {
    sequence: &'a Sequence,
    heads: Range<usize>,
    queries: Range<usize>,
}

fn tasks<'a>(problem: &Problem, sequences: &'a [Sequence]) -> Vec<Task<'a>> {
    let (Sizes { heads, group, .. }, mut tasks) = (problem.sizes(), Vec::new());
    for sequence in sequences.iter().filter(|sequence| !sequence.queries.is_empty()) {
        let (count, most) = (sequence.queries.len(), block_rows(sequence.band, sequence.queries.len(), sequence.keys));
        let height = count.div_ceil(count.div_ceil(most)).next_multiple_of(6).min(count);
        for heads in pieces(0..heads, group).flat_map(|group| pieces(group, (most / height).max(1))) {
            tasks.extend(pieces(0..count, height).map(|queries| Task { sequence, heads: heads.clone(), queries }));
        }
    }
    tasks
}

/// How many parts the keys are best cut into. It fixes the order of the sums, so it never looks at the thread count.
pub(crate) fn parts(problem: &Problem, sequences: &[Sequence]) -> usize {
    let most = sequences.iter().map(|sequence| sequence.keys / PART_KEYS).max().unwrap_or(0);
    if most < 2 { 1 } else { (ENOUGH_TASKS / tasks(problem, sequences).len().max(1)).clamp(1, most) }
}

/// No operand is empty, and the sequences are within them. The results overlap nothing.
pub(crate) fn forward(
    problem: &Problem,
    sequences: &[Sequence],
    parts: usize,
    out: &Tensor,
    lse: Option<&Tensor>,
) -> Result<()> {
    if parts == 1 {
        return in_wide!(
            out.dtype(),
            run(problem, sequences, &lifted(out, 1)?, lse.map(|lse| lifted(lse, 0)).transpose()?.as_ref())
        );
    }
    let (rows, dtype) = (&out.shape()[..3], widened(out.dtype()));
    let new = |before: &[usize], after: &[usize]| Tensor::empty(&[before, rows, after].concat(), dtype, out.device());
    let (results, lses) = (new(&[], &[parts, out.shape()[3]])?, new(&[], &[parts])?);
    in_wide!(dtype, run(problem, sequences, &results, Some(&lses)))?;
    let (shares, statistics) = (new(&[], &[parts])?, new(&[2], &[])?);
    Rows { extra: Some(&statistics), ..Rows::new(RowFunction::SoftmaxOrZeros, &lses, &shares) }.run()?;
    Gemm::new(&swapped(&lifted(&shares, 0)?), &results).out(&lifted(out, 1)?).run()?;
    let [shift, logarithm] = [0, 1].map(|which| statistics.index(&[Index::At(which)]));
    lse.map_or(Ok(()), |lse| lse.assign(&ruprim::add(&shift?, &logarithm?)?))
}

/// Each result has an axis of parts after that of the queries.
fn run<T: Wide>(problem: &Problem, sequences: &[Sequence], out: &Tensor, lse: Option<&Tensor>) -> Result<()> {
    let (tasks, parts, sizes) = (tasks(problem, sequences), out.shape()[3], problem.sizes());
    let work = tasks.iter().map(|task| (task.heads.len() * task.queries.len() + 8) * task.sequence.keys).sum::<usize>();
    // SAFETY: by the contract of `forward`; each task has results of its own.
    let run_one = |index: usize| unsafe { tasks[index / parts].run::<T>(problem, index % parts, out, lse) };
    match work.saturating_mul(sizes.depth + sizes.value_depth) {
        ..PARALLEL_FROM => (0..tasks.len() * parts).try_for_each(run_one),
        _ => try_parallel_for(tasks.len() * parts, run_one),
    }
}

impl Task<'_> {
    /// Some keys or values, where they lie, or gathered from their pages into a buffer that has room.
    unsafe fn keys_of<T>(&self, x: &Tensor, key_head: usize, keys: &Range<usize>, buffer: &mut [T]) -> Block {
        if self.sequence.pages.is_none() {
            return rows_of(x, self.sequence.batch, key_head, keys.start);
        }
        let (depth, mut done) = (x.shape()[3], 0);
        let gathered = Block::dense(buffer.as_mut_ptr().cast(), x.dtype(), depth);
        for (page, rows) in self.sequence.runs(keys.clone(), x.shape()[2]) {
            // SAFETY: by the contract.
            unsafe {
                gathered
                    .offset((done * depth) as isize)
                    .assign(rows_of(x, page, key_head, rows.start), [rows.len(), depth])
            };
            done += rows.len();
        }
        gathered
    }

    unsafe fn run<T: Wide>(&self, problem: &Problem, part: usize, out: &Tensor, lse: Option<&Tensor>) -> Result<()> {
        let (Self { sequence, heads, queries }, Sizes { group, depth, value_depth, .. }) = (self, problem.sizes());
        let (batch, first_query, key_head) =
            (sequence.batch, sequence.queries.start + queries.start, heads.start / group);
        let (rows, seen) = (heads.len() * queries.len(), sequence.band.keys(queries.clone(), sequence.keys));
        let own = piece(part, seen.len().div_ceil(out.shape()[3]), seen.len());
        let gathered = if sequence.pages.is_some() { KEYS * depth.max(value_depth) } else { 0 };
        let scale = T::of(late_scale(problem).unwrap_or(1.0));
        let lens = [rows * depth, rows * PITCH, rows * value_depth, Softmax::<T>::room(rows), PITCH, gathered];
        // SAFETY: by the contract of `forward`; the buffers have these sizes.
        with_buffers::<T, 6>(lens, |[q, scores, sums, room, spare, gathered]| unsafe {
            let q = Block::dense(q.as_mut_ptr().cast(), problem.q.dtype(), depth);
            let firsts = || heads.clone().zip((0..).step_by(queries.len()));
            for (head, row) in firsts() {
                q.offset((row * depth) as isize)
                    .assign(rows_of(&problem.q, batch, head, first_query), [queries.len(), depth]);
            }
            sums.fill(T::zero());
            let (mut softmax, mut spans) = (Softmax::new(room, rows, scale), Vec::with_capacity(rows));
            for keys in pieces(seen.start + own.start..seen.start + own.end, KEYS) {
                let k = self.keys_of(&problem.k, key_head, &keys, gathered).transposed();
                multiply_blocks(as_rows(scores, PITCH), q, k, [rows, keys.len(), depth], false)?;
                let places = heads.clone().flat_map(|head| queries.clone().map(move |query| [batch, head, query]));
                spans.clear();
                spans.extend(scores.chunks_mut(PITCH).zip(places).map(|(values, place @ [.., query])| {
                    let seen = sequence.band.keys(query..query + 1, sequence.keys);
                    Scores { values, place, keys: keys.clone(), seen }.mask(problem, spare)
                }));
                softmax.absorb(scores, &spans, sums);
                let v = self.keys_of(&problem.v, key_head, &keys, gathered);
                multiply_blocks(
                    as_rows(sums, value_depth),
                    as_rows(scores, PITCH),
                    v,
                    [rows, value_depth, keys.len()],
                    true,
                )?;
            }
            let shifts = softmax.finish(sums, lse.is_some());
            let results =
                [Some((out, as_rows(sums, value_depth), value_depth)), lse.map(|lse| (lse, as_rows(shifts, 1), 1))];
            for ((target, source, width), (head, row)) in
                results.into_iter().flatten().flat_map(|result| std::iter::repeat(result).zip(firsts()))
            {
                let target = rows_of(target, batch, head, first_query).offset(part as isize * target.strides()[3]);
                target.assign(source.offset((row * width) as isize), [queries.len(), width]);
            }
            Ok(())
        })
    }
}

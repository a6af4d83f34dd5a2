//! The first few of each row. A bound on the last of them keeps most elements out by a vectorised test.

use ruda_core::{DType, Result, piece, with_element};
use ruda_cpu::{streamed, try_parallel_ranges};
use ruda_tensor::Tensor;

use super::{
    elements,
    key::{Key, KeyMaker, make_keys},
    zeroed,
};
use crate::sort::Problem;

const TASK_ELEMENTS: usize = 8 << 10;
/// What each result costs, in elements.
const RESULT_COST: usize = 64;
/// The fewest keys that are made at a time, and those that are tested together.
const BATCH: usize = 2048;
const GROUP: usize = 32;

/// Whether this is quicker than sorting the rows.
pub(crate) fn selects(problem: &Problem, k: usize) -> Result<bool> {
    Ok(k <= (problem.len / 8).max(1))
}

/// The positions of the first `k` of each row of `x`, which is contiguous.
pub(crate) fn select(problem: &Problem, x: &Tensor, k: usize) -> Result<Tensor> {
    let out = Tensor::empty(x.narrow(x.rank() - 1, 0..k).shape(), DType::I64, x.device())?;
    // SAFETY: the keys are made of the dtype of `x`.
    with_element!(problem.dtype, T => unsafe { select_by(problem, make_keys::<T>, x, k, &out) }).map(|()| out)
}

unsafe fn select_by<K: Key>(
    problem: &Problem,
    make_keys: KeyMaker<K>,
    x: &Tensor,
    k: usize,
    out: &Tensor,
) -> Result<()> {
    let Problem { rows, len, dtype, order, .. } = *problem;
    let (fewest, batch) = (TASK_ELEMENTS / (len + RESULT_COST * k), BATCH.max(8 * k).min(len));
    try_parallel_ranges(rows, fewest, |own| {
        let (mut keys, mut minima) = (zeroed(batch)?, zeroed((2 * k).next_multiple_of(GROUP).min(batch))?);
        let mut best = Best { entries: zeroed(2 * k + GROUP)?, k, limit: None };
        for row in own {
            best.entries.clear();
            for positions in (0..len.div_ceil(batch)).map(|index| piece(index, batch, len)) {
                let keys = &mut keys[..positions.len()];
                // SAFETY: the batch lies in its row.
                unsafe { make_keys(x.address() + (row * len + positions.start) * dtype.size(), keys, order) };
                if k == 1 {
                    best.offer_least(keys, positions.start);
                    continue;
                }
                if positions.start == 0 {
                    best.limit = Some(first_limit(keys, &mut minima, k));
                }
                best.offer(keys, positions.start);
            }
            if best.entries.len() > k {
                best.shrink();
            }
            best.entries.sort_unstable();
            // SAFETY: `out` is contiguous, and only this task has this row.
            let positions = unsafe { elements::<i64>(out.address(), row * k..(row + 1) * k) };
            positions.iter_mut().zip(&best.entries).for_each(|(slot, entry)| *slot = entry.1 as i64);
        }
        Ok(())
    })
}

/// A key that at least `k` do not exceed: the kth of the minima of some interleaved subsets.
fn first_limit<K: Key>(keys: &[K], minima: &mut [K], k: usize) -> K {
    minima.fill(K::max_value());
    streamed(
        #[inline(always)]
        || {
            for row in keys.chunks(minima.len()) {
                minima.iter_mut().zip(row).for_each(|(least, &key)| *least = key.min(*least));
            }
        },
    );
    *minima.select_nth_unstable(k - 1).1
}

/// Keys with their positions, among which are the first `k` so far.
struct Best<K> {
    entries: Vec<(K, usize)>,
    k: usize,
    /// The greatest key that may still get in, if any can.
    limit: Option<K>,
}

impl<K: Key> Best<K> {
    /// All that a `k` of one needs.
    fn offer_least(&mut self, keys: &[K], first: usize) {
        let least = streamed(
            #[inline(always)]
            || keys.iter().fold(K::max_value(), |least, &key| least.min(key)),
        );
        if self.entries.first().is_none_or(|best| least < best.0) {
            self.entries.clear();
            self.entries.extend(keys.iter().position(|&key| key == least).map(|index| (least, first + index)));
        }
    }

    fn offer(&mut self, keys: &[K], first: usize) {
        let (groups, rest) = keys.as_chunks::<GROUP>();
        streamed(
            #[inline(always)]
            || {
                for (start, group) in (first..).step_by(GROUP).zip(groups) {
                    let Some(limit) = self.limit else { return };
                    if group.iter().fold(K::max_value(), |least, &key| least.min(key)) <= limit {
                        self.admit(group, start, limit);
                    }
                }
            },
        );
        if let Some(limit) = self.limit {
            self.admit(rest, first + keys.len() - rest.len(), limit);
        }
    }

    #[inline(always)]
    fn admit(&mut self, group: &[K], first: usize, limit: K) {
        let mut chosen =
            group.iter().enumerate().fold(0u32, |bits, (lane, &key)| bits | u32::from(key <= limit) << lane);
        while chosen != 0 {
            let lane = chosen.trailing_zeros() as usize;
            self.entries.push((group[lane], first + lane));
            chosen &= chosen - 1;
        }
        if self.entries.len() > 2 * self.k {
            self.shrink();
        }
    }

    /// Keeps the first `k`. An equal key would come later than the last of them, and lose.
    #[inline(never)]
    fn shrink(&mut self) {
        self.limit = self.entries.select_nth_unstable(self.k - 1).1.0.checked_sub(&K::one());
        self.entries.truncate(self.k);
    }
}

//! Gustavson's product: one pass counts each row's columns, and a second sums them in a dense vector.

use std::{ops::Range, sync::Mutex};

use ruda_core::{DType, Device, Result};
use ruda_cpu::try_parallel_for;
use ruda_tensor::Tensor;

use super::{
    arrays, elements,
    number::{Index, Number},
    own, rows_within, span,
};
use crate::compressed::Compressed;

const TASK_STEPS: usize = 1 << 11;

/// The two have the same dtypes, and no half type.
pub(crate) fn multiply(a: &Compressed, b: &Compressed, columns: usize) -> Result<Compressed> {
    let (lengths, dtype) = (Tensor::empty(&[a.rows()], DType::I64, Device::Cpu)?, a.values.dtype());
    (if a.indices.dtype() == DType::I32 { count::<i32> } else { count::<i64> })(a, b, columns, &lengths)?;
    let product = Compressed::blank(&lengths, dtype, a.indices.dtype())?;
    let index = product.indices.dtype();
    let (a, b) = (a.with_types(dtype, index)?, b.with_types(dtype, index)?);
    typed!(dtype, index, fill(&a, &b, columns, &product)).map(|()| product)
}

/// Lends each run of rows a mark and a sum for each column. The marks start as zero, and are shared with earlier runs.
fn for_each_run<I: Index>(
    offsets: &[I],
    [marks, sums]: [(usize, DType); 2],
    visit: impl Fn(Range<usize>, &mut [I], &Tensor) + Sync,
) -> Result<()> {
    let (spare, steps) = (Mutex::new(Vec::new()), offsets.len() + offsets[offsets.len() - 1].get());
    let (spare, zeros) =
        (|| spare.lock().expect("no task panics"), |(len, dtype)| Tensor::zeros(&[len], dtype, Device::Cpu));
    try_parallel_for(steps.div_ceil(TASK_STEPS), |task| {
        let kept = spare().pop();
        let scratch = kept.map_or_else(|| Result::<_>::Ok((zeros(marks)?, zeros(sums)?)), Ok)?;
        let [first, end] = [task, task + 1].map(|task| rows_within(offsets, task * TASK_STEPS));
        // SAFETY: only this task has this scratch.
        visit(first..end, unsafe { own(&scratch.0, 0..marks.0) }, &scratch.1);
        spare().push(scratch);
        Ok(())
    })
}

fn count<I: Index>(a: &Compressed, b: &Compressed, columns: usize, lengths: &Tensor) -> Result<()> {
    let [offsets, middles, starts, indices] = [&a.offsets, &a.indices, &b.offsets, &b.indices].map(elements::<I>);
    for_each_run(offsets, [(columns, I::DTYPE), (0, DType::U8)], |rows, marks, _| {
        // SAFETY: only this task has these rows.
        for (row, length) in rows.clone().zip(unsafe { own::<i64>(lengths, rows) }) {
            let (mark, mut count) = (I::of(row + 1), 0);
            for middle in &middles[span(offsets, row)] {
                for column in &indices[span(starts, middle.get())] {
                    count += i64::from(std::mem::replace(&mut marks[column.get()], mark) != mark);
                }
            }
            *length = count;
        }
    })
}

/// Many numbers are quicker to set in a bitmap, which has a second level for its words. It is left clear.
fn sort_distinct<I: Index>(numbers: &mut [I], bound: usize, bits: &mut Vec<u64>) {
    let (words, groups) = (bound.div_ceil(64), bound.div_ceil(64 * 64));
    if numbers.len() < 24.max(groups / 2) {
        return numbers.sort_unstable();
    }
    bits.resize(words + groups, 0);
    let ((low, high), mut count) = (bits.split_at_mut(words), 0);
    for number in numbers.iter().map(|number| number.get()) {
        low[number / 64] |= 1 << (number % 64);
        high[number / 4096] |= 1 << (number / 64 % 64);
    }
    let ones = |word: &mut u64| {
        let nonzero = |bits: u64| Some(bits).filter(|&bits| bits != 0);
        let all = std::iter::successors(nonzero(std::mem::take(word)), move |bits| nonzero(bits & (bits - 1)));
        all.map(|bits| bits.trailing_zeros() as usize)
    };
    for (group, word) in high.iter_mut().enumerate().flat_map(|(group, word)| ones(word).map(move |word| (group, word)))
    {
        for bit in ones(&mut low[64 * group + word]) {
            (numbers[count], count) = (I::of(4096 * group + 64 * word + bit), count + 1);
        }
    }
}

fn fill<T: Number, I: Index>(a: &Compressed, b: &Compressed, columns: usize, product: &Compressed) -> Result<()> {
    let ((offsets, middles, factors), (starts, indices, values)) = (arrays::<T, I>(a), arrays::<T, I>(b));
    let places = elements::<I>(&product.offsets);
    // SAFETY: only this task has this scratch and these rows.
    for_each_run(offsets, [(columns, I::DTYPE), (columns, T::DTYPE)], |rows, marks, sums| unsafe {
        let sums = own::<T>(sums, 0..columns);
        let mut bits = Vec::new();
        let all = places[rows.start].get()..places[rows.end].get();
        let (mut met, mut results) = (own::<I>(&product.indices, all.clone()), own::<T>(&product.values, all));
        for row in rows {
            let (mark, mut count) = (I::of(row + 1), 0);
            for (middle, &factor) in middles[span(offsets, row)].iter().zip(&factors[span(offsets, row)]) {
                let entries = span(starts, middle.get());
                for (&column, &value) in indices[entries.clone()].iter().zip(&values[entries]) {
                    if std::mem::replace(&mut marks[column.get()], mark) != mark {
                        (met[count], count) = (column, count + 1);
                    }
                    sums[column.get()] += factor * value;
                }
            }
            sort_distinct(&mut met[..count], columns, &mut bits);
            for (result, column) in results.iter_mut().zip(&met[..count]) {
                *result = std::mem::take(&mut sums[column.get()]);
            }
            (met, results) = (&mut met[count..], &mut results[count..]);
        }
    })
}

//! The rows of the product are put in classes by their work. A short one merges the rows of `b` in registers, and a
//! long one marks its columns in shared memory. Those that are too long or too wide for that are expanded and sorted.

use ruda_core::{DType, Result};
use ruda_cuda::Gpu;
use ruda_tensor::Tensor;
use ruprim::{add, multiply as times, subtract};

use super::{Kernel, Problem, THREADS};
use crate::{
    compressed::{Compressed, expanded},
    entries::Entries,
    steps::{counting, integer_at, lengths, offsets_for, place, take},
};

/// More than the shared memory that `mark.cu` needs whatever the columns.
const FIXED_BYTES: usize = 16 << 10;
/// The most products that are expanded at once, but that a row is never split.
const EXPANDED_TERMS: i64 = 1 << 25;

#[derive(Clone, Copy)]
enum Method {
    /// So many lanes take a row, and each follows so many of its entries.
    Merge {
        lanes: usize,
        cursors: usize,
    },
    Mark,
}

impl Method {
    /// One for each class of `classify.cu`.
    fn all(columns: usize, shared_memory: usize) -> [Self; 3] {
        let fits = marks_bytes(columns) * 2 + FIXED_BYTES <= shared_memory;
        let merge = |lanes, cursors| Self::Merge { lanes, cursors };
        [merge(1, 8), merge(8, 4), if fits { Self::Mark } else { merge(32, 4) }]
    }

    /// A row's most entries in `a`, and its most products.
    fn limits(self) -> [usize; 2] {
        match self {
            Self::Merge { lanes, cursors } => [lanes * cursors, 8 * lanes * cursors],
            Self::Mark => [1 << 16, 1 << 20],
        }
    }
}

fn marks_bytes(columns: usize) -> usize {
    columns.div_ceil(32) * 4
}

/// The rows that each method takes, and then the rest. It waits for the device.
fn classify(a: &Compressed, b: &Compressed, methods: [Method; 3]) -> Result<Vec<Tensor>> {
    let (rows, device) = (a.rows(), a.offsets.device());
    let (lists, lens) = (Tensor::empty(&[4 * rows], DType::I64, device)?, Tensor::zeros(&[4], DType::I64, device)?);
    let words = &[&[rows], methods.map(Method::limits).as_flattened()].concat();
    let problem = Problem { read: &[&a.offsets, &a.indices, &b.offsets].map(Some), written: &[&lists, &lens], words };
    // SAFETY: this is the problem of `classify.cu`.
    unsafe { Kernel::Classify.of(&a.values, &a.indices).launch(rows, problem)? };
    let list = |(class, len): (usize, i64)| lists.narrow(0, class * rows..class * rows + len as usize);
    Ok(lens.to_vec()?.into_iter().enumerate().map(list).collect())
}

/// The two have the same dtypes, and no half type.
pub(crate) fn multiply(a: &Compressed, b: &Compressed, columns: usize) -> Result<Compressed> {
    let device = a.offsets.device();
    let methods = Method::all(columns, Gpu::get(device.index())?.limits.shared_memory);
    let lists = classify(a, b, methods)?;
    let pass = |a: &Compressed, b: &Compressed, offsets: Option<&Tensor>, written: [&Tensor; 2]| {
        methods.iter().zip(&lists).try_for_each(|(&method, rows)| {
            let arrays = [&a.offsets, &a.indices, &a.values, &b.offsets, &b.indices, &b.values, rows].map(Some);
            let (read, fills) = (&[&arrays[..], &[offsets]].concat(), offsets.is_some());
            let (kernel, lanes, bytes) = match method {
                Method::Merge { lanes, cursors } => (Kernel::Merge { lanes, cursors, fills }, lanes, 0),
                Method::Mark => (Kernel::Mark { fills }, THREADS, marks_bytes(columns) * (1 + usize::from(fills))),
            };
            let problem = Problem { read, written: &written, words: &[rows.size(), columns] };
            // SAFETY: this is the problem of `product.cuh`, and the rows are within the method's limits.
            unsafe { kernel.of(&a.values, &a.indices).launch_sharing(rows.size() * lanes, bytes, problem) }
        })
    };

    let counts = Tensor::empty(&[a.rows()], a.indices.dtype(), device)?;
    pass(a, b, None, [&counts; 2])?;
    let pieces = by_expansion(a, b, &lists[methods.len()], columns)?;
    for (rows, piece) in &pieces {
        place(&counts, rows, &lengths(&piece.offsets)?.astype(counts.dtype())?)?;
    }
    let product = Compressed::blank(&counts, a.values.dtype(), a.indices.dtype())?;
    let (dtype, index) = (a.values.dtype(), product.indices.dtype());
    let (a, b) = (a.with_types(dtype, index)?, b.with_types(dtype, index)?);
    pass(&a, &b, Some(&product.offsets), [&product.indices, &product.values])?;
    for (rows, piece) in &pieces {
        let places = entries_of(&product.offsets, rows)?.1;
        place(&product.indices, &places, &piece.indices.astype(index)?)?;
        place(&product.values, &places, &piece.values)?;
    }
    Ok(product)
}

/// For each entry of these rows in turn: which of them it is in, and its position.
fn entries_of(offsets: &Tensor, rows: &Tensor) -> Result<(Tensor, Tensor)> {
    let starts = take(offsets, rows)?;
    let own = offsets_for(&subtract(&take(offsets, &add(rows, 1)?)?, &starts)?)?;
    let (len, shifts) = (integer_at(&own, rows.size())? as usize, subtract(&starts, &own.narrow(0, 0..rows.size()))?);
    let owners = expanded(&own, len)?;
    let places = add(&take(&shifts, &owners)?, &counting(len, DType::I64, rows.device())?)?;
    Ok((owners, places))
}

/// Some of the rows at a time, and those rows of the product.
fn by_expansion(a: &Compressed, b: &Compressed, rows: &Tensor, columns: usize) -> Result<Vec<(Tensor, Compressed)>> {
    if rows.size() == 0 {
        return Ok(Vec::new());
    }
    // The pieces order the sums, so they must be the same in every run.
    let rows = ruprim::Sort::values(rows).run()?;
    let terms_before = offsets_for(&take(&lengths(&b.offsets)?, &a.indices)?)?;
    let terms: Vec<i64> = take(&lengths(&take(&terms_before, &a.offsets)?)?, &rows)?.to_vec()?;
    let (mut pieces, mut first) = (Vec::new(), 0);
    while first < terms.len() {
        let mut total = 0;
        let fits = |own: &&i64| {
            total += **own;
            total <= EXPANDED_TERMS
        };
        let rows = rows.narrow(0, first..first + terms[first..].iter().take_while(fits).count().max(1));
        let (owners, left) = entries_of(&a.offsets, &rows)?;
        let (sources, right) = entries_of(&b.offsets, &take(&a.indices, &left)?)?;
        let expansion = Entries {
            rows: take(&owners.astype(a.indices.dtype())?, &sources)?,
            columns: take(&b.indices, &right)?,
            values: times(&take(&take(&a.values, &left)?, &sources)?, &take(&b.values, &right)?)?,
        };
        let sums = expansion.canonical([rows.size(), columns])?;
        first += rows.size();
        pieces.push((rows.clone(), Compressed::of(sums, rows.size())?));
    }
    Ok(pieces)
}

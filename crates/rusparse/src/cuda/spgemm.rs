//! A short row of the product merges the rows of `b` in registers: `merge.cu`. Long ones are expanded and sorted.

use ruda_core::{DType, Result};
use ruda_tensor::Tensor;
use ruprim::{add, less_equal, logical_and, multiply as times, subtract};

use super::{Kernel, Problem};
use crate::{
    compressed::{Compressed, expanded},
    entries::Entries,
    steps::{counting, integer_at, lengths, offsets_for, place, positions, take},
};

/// The classes of short rows: the lanes that one takes, each lane's most entries, and the row's most products.
const CLASSES: [(usize, usize, i64); 3] = [(1, 8, 64), (8, 4, 256), (32, 4, 1024)];
/// The most products that are expanded at once, but that a row is never split.
const EXPANDED_TERMS: i64 = 1 << 25;

/// The two have the same dtypes, and no half type.
pub(crate) fn multiply(a: &Compressed, b: &Compressed, columns: usize) -> Result<Compressed> {
    let (own, terms) = (lengths(&a.offsets)?, take(&lengths(&b.offsets)?, &a.indices)?);
    let in_rows = lengths(&take(&offsets_for(&terms)?, &a.offsets)?)?;
    let (mut is_left, mut classes) = (Tensor::ones(own.shape(), DType::Bool, own.device())?, Vec::new());
    for (lanes, cursors, most) in CLASSES {
        let fits = logical_and(&less_equal(&own, (lanes * cursors) as i64)?, &less_equal(&in_rows, most)?)?;
        classes.push((lanes, cursors, positions(&logical_and(&is_left, &fits)?)?));
        is_left = ruprim::greater(&is_left, &fits)?;
    }
    let merge = |a: &Compressed, b: &Compressed, offsets: Option<&Tensor>, written: [&Tensor; 2]| {
        classes.iter().try_for_each(|&(lanes, cursors, ref rows)| {
            let arrays = [&a.offsets, &a.indices, &a.values, &b.offsets, &b.indices, &b.values, rows].map(Some);
            let problem =
                Problem { read: &[&arrays[..], &[offsets]].concat(), written: &written, words: &[rows.size()] };
            let kernel = Kernel::Merge { lanes, cursors, fills: offsets.is_some() };
            // SAFETY: this is the problem of `merge.cu`.
            unsafe { kernel.of(&a.values, &a.indices).launch(rows.size() * lanes, problem) }
        })
    };

    let (counts, long_rows) = (Tensor::empty(&[a.rows()], a.indices.dtype(), own.device())?, positions(&is_left)?);
    merge(a, b, None, [&counts; 2])?;
    let pieces = of_long_rows(a, b, &long_rows, &take(&in_rows, &long_rows)?.to_vec()?, columns)?;
    for (rows, piece) in &pieces {
        place(&counts, rows, &lengths(&piece.offsets)?.astype(counts.dtype())?)?;
    }
    let product = Compressed::blank(&counts, a.values.dtype(), a.indices.dtype())?;
    let (dtype, index) = (a.values.dtype(), product.indices.dtype());
    let (a, b) = (a.with_types(dtype, index)?, b.with_types(dtype, index)?);
    merge(&a, &b, Some(&product.offsets), [&product.indices, &product.values])?;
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
fn of_long_rows(
    a: &Compressed,
    b: &Compressed,
    rows: &Tensor,
    terms: &[i64],
    columns: usize,
) -> Result<Vec<(Tensor, Compressed)>> {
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

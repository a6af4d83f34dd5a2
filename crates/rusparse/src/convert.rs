//! Conversions. Each format is built from canonical entries, and can list them.

use std::str::FromStr;

use rublas::arrays::inexact;
use ruda_core::{DType, Dims, Error, Result, ensure, error};
use ruda_tensor::Tensor;
use ruprim::{Accumulation, Reduction, Scan, floor_divide, less, remainder, subtract};

use crate::{
    Matrix,
    call::{Dense, call, of_matrix},
    compressed::{Compressed, offsets_of},
    entries::Entries,
    matrix::{Ell, Storage},
    steps::{counting, flat, index_dtype, lengths, place, positions, reduced, take},
};

/// An ELL with more slots than this is refused if most of them would be padding.
const LAVISH_SLOTS: usize = 1 << 22;

/// A way to store a matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Entries, sorted by row and then by column.
    Coo,
    /// Compressed rows.
    #[default]
    Csr,
    /// Compressed columns.
    Csc,
    /// Compressed rows of blocks of this height and width. A ragged edge is padded with zeros.
    Bsr([usize; 2]),
    /// Rows padded to one width, column-major.
    Ell,
    /// ELL of a width, and COO for what is left. By default a third of the rows fill the width.
    Hyb(Option<usize>),
    /// COO if most rows must be empty, ELL on a GPU if the rows are nearly of one short length, and otherwise CSR.
    Auto,
}

impl Format {
    /// In lower case, as SciPy has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Coo => "coo",
            Self::Csr => "csr",
            Self::Csc => "csc",
            Self::Bsr(_) => "bsr",
            Self::Ell => "ell",
            Self::Hyb(_) => "hyb",
            Self::Auto => "auto",
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    /// BSR has blocks of 2 by 2.
    fn from_str(name: &str) -> Result<Self> {
        let all = [Self::Coo, Self::Csr, Self::Csc, Self::Bsr([2, 2]), Self::Ell, Self::Hyb(None), Self::Auto];
        let known = all.into_iter().find(|format| format.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| error!(Value, "format must be one of {}, not {name:?}", all.map(Self::name).join(", ")))
    }
}

impl Matrix {
    /// The elements that are not zero. Integers count as float64.
    pub fn from_dense(dense: &Tensor, format: Format) -> Result<Self> {
        call("asmatrix", [], Dense::of([("dense", dense)], None), |[], [dense], [], _| {
            let &[rows, columns] = dense.shape() else {
                return Err(error!(Value, "a matrix has two axes, and this array is {}", Dims(dense.shape())));
            };
            let (elements, side) = (flat(dense)?, columns.max(1) as i64);
            let places = positions(&elements)?;
            let entries = Entries {
                rows: floor_divide(&places, side)?,
                columns: remainder(&places, side)?,
                values: take(&elements, &places)?.astype(inexact(dense.dtype()))?,
            };
            let index = index_dtype(DType::I32, [rows, columns, entries.len()]);
            Self::build_within_limits([rows, columns], entries.with_index(index)?, format)
        })
    }

    /// Every element, on the same device.
    pub fn to_dense(&self) -> Result<Tensor> {
        of_matrix("to_dense", self, |a| {
            let (dense, entries) = (Tensor::zeros(&a.shape, a.dtype(), a.device())?, a.entries()?);
            place(&flat(&dense)?, &entries.places(a.shape[1], DType::I64)?, &entries.values).map(|()| dense)
        })
    }

    /// This matrix in a format. It waits for the device.
    pub fn asformat(&self, format: Format) -> Result<Self> {
        if format == self.format() || matches!((format, &self.storage), (Format::Hyb(None), Storage::Hyb(..))) {
            return Ok(self.clone());
        }
        of_matrix("asformat", self, |a| Self::build_within_limits(a.shape, a.entries()?, format))
    }

    pub(crate) fn build_within_limits(shape: [usize; 2], entries: Entries, format: Format) -> Result<Self> {
        if format == Format::Ell {
            let (width, len) = (longest_row(&entries, shape[0])?, entries.len());
            ensure!(
                width.saturating_mul(shape[0]) <= LAVISH_SLOTS.max(2 * len),
                Value,
                "ELL would pad {len} entries to {} rows of {width}; use the format \"hyb\"",
                shape[0]
            );
        }
        Self::build(shape, entries, format)
    }

    /// From canonical entries.
    pub(crate) fn build(shape @ [rows, columns]: [usize; 2], entries: Entries, format: Format) -> Result<Self> {
        let entries = entries.with_index(index_dtype(entries.rows.dtype(), [entries.len()]))?;
        let storage = match format {
            Format::Auto if entries.len() < rows / 2 => Storage::Coo(entries),
            Format::Auto => {
                let width = longest_row(&entries, rows)?;
                // A GPU's neighbouring threads read ELL's columns together. A CPU gains nothing by them.
                let is_regular = matches!(entries.rows.device(), ruda_core::Device::Cuda(_))
                    && (1..=32).contains(&width)
                    && width * rows <= entries.len() + entries.len() / 16;
                return Self::build(shape, entries, if is_regular { Format::Ell } else { Format::Csr });
            }
            Format::Coo => Storage::Coo(entries),
            Format::Csr => Storage::Csr(Compressed::of(entries, rows)?),
            Format::Csc => Storage::Csc(Compressed::of(entries.transposed(shape)?, columns)?),
            Format::Bsr(block) => Storage::Bsr(in_blocks(&entries, shape, block)?),
            Format::Ell => Storage::Ell(split(&entries, rows, longest_row(&entries, rows)?)?.0),
            Format::Hyb(width) => {
                let (regular, rest) = split(&entries, rows, width.map_or_else(|| usual_row(&entries, rows), Ok)?)?;
                Storage::Hyb(regular, rest)
            }
        };
        Ok(Self::new(shape, storage))
    }

    /// They are canonical.
    pub(crate) fn entries(&self) -> Result<Entries> {
        let [rows, columns] = self.shape;
        match &self.storage {
            Storage::Coo(entries) => Ok(entries.clone()),
            Storage::Csr(lines) => lines.entries(),
            Storage::Csc(lines) => lines.entries()?.transposed([columns, rows]),
            Storage::Bsr(blocks) => {
                let all = out_of_blocks(&blocks.entries()?)?;
                all.kept(&is_within(&all, self.shape)?)?.with_index(self.index_dtype())?.canonical(self.shape)
            }
            Storage::Ell(ell) => unpadded(&ell.indices.t(), &ell.values.t()),
            Storage::Hyb(ell, rest) => {
                Entries::joined(&[&unpadded(&ell.indices.t(), &ell.values.t())?, rest])?.canonical(self.shape)
            }
        }
    }
}

fn longest_row(entries: &Entries, rows: usize) -> Result<usize> {
    reduced(Reduction::Max, &lengths(&offsets_of(&entries.rows, rows)?)?)
}

/// The length that a third of the rows reach.
fn usual_row(entries: &Entries, rows: usize) -> Result<usize> {
    let sorted = ruprim::Sort::values(&lengths(&offsets_of(&entries.rows, rows)?)?).run()?;
    reduced(Reduction::Max, &sorted.narrow(0, 0..rows.min(rows * 2 / 3 + 1)))
}

/// The first `width` of each row, and the rest.
fn split(entries: &Entries, rows: usize, width: usize) -> Result<(Ell, Entries)> {
    let (index, device) = (entries.rows.dtype(), entries.rows.device());
    let indices = Tensor::full(&[width, rows], -1, index, device)?;
    let values = Tensor::zeros(&[width, rows], entries.values.dtype(), device)?;
    let starts = take(&offsets_of(&entries.rows, rows)?, &entries.rows)?;
    let slots = subtract(&counting(entries.len(), index, device)?, &starts)?;
    let fits = less(&slots, width as i64)?;
    let places = Entries { rows: slots, columns: entries.rows.clone(), values: entries.values.clone() };
    let (places, regular) = (take(&places.places(rows, DType::I64)?, &positions(&fits)?)?, entries.kept(&fits)?);
    place(&flat(&indices)?, &places, &regular.columns)?;
    place(&flat(&values)?, &places, &regular.values)?;
    Ok((Ell { indices, values, len: regular.len() }, entries.kept(&ruprim::logical_not(&fits)?)?))
}

/// The entries of `[rows, width]` arrays whose index is not -1, row by row.
pub(crate) fn unpadded(indices: &Tensor, values: &Tensor) -> Result<Entries> {
    let rows = counting(indices.shape()[0], indices.dtype(), indices.device())?;
    let rows = rows.reshaped(&[rows.size(), 1])?.broadcast_to(indices.shape())?;
    let [rows, columns, values] = [&rows, indices, values].map(|x| flat(&x.contiguous()?));
    let all = Entries { rows: rows?, columns: columns?, values: values? };
    all.kept(&ruprim::not_equal(&all.columns, -1)?)
}

fn in_blocks(entries: &Entries, shape: [usize; 2], block: [usize; 2]) -> Result<Compressed> {
    let fits = block.iter().all(|side| (1..i32::MAX as usize).contains(side));
    ensure!(fits, Value, "a block cannot be {}", Dims(&block));
    let ([height, width], counts) =
        (block.map(|side| side as i64), [0, 1].map(|axis| shape[axis].div_ceil(block[axis])));
    let (rows, columns) = (floor_divide(&entries.rows, height)?, floor_divide(&entries.columns, width)?);
    let (device, index) = (rows.device(), rows.dtype());
    let coarse = Entries { rows, columns, values: counting(entries.len(), index, device)? };
    let sorted = coarse.taken(&coarse.order(counts)?)?;
    let firsts = if sorted.len() == 0 { sorted.rows.clone() } else { sorted.firsts()? };
    let (distinct, fine) = (sorted.kept(&firsts)?, entries.taken(&sorted.values)?);
    let values = Tensor::zeros(&[distinct.len(), block[0], block[1]], entries.values.dtype(), device)?;
    let numbers = subtract(&Scan::new(Accumulation::Sum, &firsts).dtype(DType::I64).run()?, 1)?;
    let lines = rublas::axpy(height, &numbers, &remainder(&fine.rows, height)?, None)?;
    place(&flat(&values)?, &rublas::axpy(width, &lines, &remainder(&fine.columns, width)?, None)?, &fine.values)?;
    // The entries that it lists, zeros and all, must fit its indices too.
    let distinct = distinct.with_index(index_dtype(index, [values.size()]))?;
    Compressed::of(Entries { values, ..distinct }, counts[0])
}

/// Every element of entries that are blocks, with int64 indices. Those of a ragged edge are out of range.
pub(crate) fn out_of_blocks(blocks: &Entries) -> Result<Entries> {
    let (shape, device) = (blocks.values.shape(), blocks.values.device());
    let spread = |indices: &Tensor, axis: usize| {
        let within = counting(shape[axis], DType::I64, device)?.reshaped(&[shape[axis], 1][..3 - axis])?;
        let firsts = indices.astype(DType::I64)?.reshaped(&[shape[0], 1, 1])?;
        flat(&rublas::axpy(shape[axis] as i64, &firsts, &within, None)?.broadcast_to(shape)?.contiguous()?)
    };
    Ok(Entries { rows: spread(&blocks.rows, 1)?, columns: spread(&blocks.columns, 2)?, values: flat(&blocks.values)? })
}

pub(crate) fn is_within(entries: &Entries, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    ruprim::logical_and(&less(&entries.rows, rows as i64)?, &less(&entries.columns, columns as i64)?)
}

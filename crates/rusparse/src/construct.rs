//! Matrices from raw arrays, which are checked, copied and put in order.

use rublas::arrays::inexact;
use ruda_core::{DType, Dims, Result, ensure, error};
use ruda_tensor::Tensor;
use ruprim::{Reduction, greater_equal, less, logical_or};

use crate::{
    Format, Matrix,
    call::{Dense, call},
    compressed::expanded,
    convert::{is_within, out_of_blocks, unpadded},
    entries::Entries,
    steps::{first_true, index_dtype, integer_at, lengths, reduced},
};

const MAX_SIDE: usize = 1 << 62;

/// How raw arrays are read. Their entries may be in any order, and repeats are summed. Integer values count as float64.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let data = Tensor::from_slice(&[1.0, 2.0, 4.0], &[3])?;
/// let (row, col) = (Tensor::from_slice(&[1, 0, 1], &[3])?, Tensor::from_slice(&[0, 1, 0], &[3])?);
/// let a = rusparse::Assembly::default().shape([2, 2]).coo(&data, &row, &col)?;
/// assert_eq!(a.to_dense()?.to_vec::<f64>()?, [0.0, 2.0, 5.0, 0.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Assembly {
    shape: Option<[usize; 2]>,
    index_base: usize,
    index_dtype: Option<DType>,
    format: Option<Format>,
}

/// Entries with int64 indices from zero, which are yet to be checked.
struct Raw {
    entries: Entries,
    /// The rows that the arrays have room for, if they say.
    rows: Option<usize>,
}

impl Assembly {
    ruda_core::setters! {
        /// By default the least that holds the entries.
        shape(shape: Option<[usize; 2]>);
        /// The first index and offset: 0 or 1. Errors count from it too.
        index_base(index_base: usize);
        /// int32 or int64; by default the narrowest that will do.
        index_dtype(index_dtype: Option<DType>);
        /// That of the matrix; by default that of the arrays.
        format(format: Option<Format>);
    }

    /// From a value, a row and a column for each entry.
    pub fn coo(&self, data: &Tensor, row: &Tensor, col: &Tensor) -> Result<Matrix> {
        call("coo_matrix", [], Dense::of([("data", data), ("row", row), ("col", col)], None), |[], arrays, [], _| {
            let entries = self.listed(arrays)?;
            let shape = self.check(&Raw { entries: entries.clone(), rows: None }, self.shape, ["row", "column"])?;
            self.finish(shape, entries, Format::Coo)
        })
    }

    /// From compressed rows.
    pub fn csr(&self, data: &Tensor, indices: &Tensor, indptr: &Tensor) -> Result<Matrix> {
        self.compressed("csr_matrix", [data, indices, indptr], 1, "row", |raw| {
            self.finish(self.check(&raw, self.shape, ["row", "column"])?, raw.entries, Format::Csr)
        })
    }

    /// From compressed columns.
    pub fn csc(&self, data: &Tensor, indices: &Tensor, indptr: &Tensor) -> Result<Matrix> {
        self.compressed("csc_matrix", [data, indices, indptr], 1, "column", |raw| {
            let shape = self.check(&raw, self.shape.map(|[m, n]| [n, m]), ["column", "row"])?;
            let transpose = Self { format: None, ..*self }.finish(shape, raw.entries, Format::Csr)?;
            transpose.t()?.asformat(self.format.unwrap_or(Format::Csc))
        })
    }

    /// From compressed rows of blocks. `data` is `[blocks, height, width]`, and is zero beyond a ragged edge.
    pub fn bsr(&self, data: &Tensor, indices: &Tensor, indptr: &Tensor) -> Result<Matrix> {
        self.compressed("bsr_matrix", [data, indices, indptr], 3, "block row", |raw| {
            let block = [1, 2].map(|axis| data.shape()[axis]);
            ensure!(!block.contains(&0), Value, "a block cannot be {}", Dims(&block));
            let counts = self.shape.map(|shape| [0, 1].map(|axis| shape[axis].div_ceil(block[axis])));
            let counts = self.check(&raw, counts, ["block row", "block column"])?;
            let shape = check_shape(self.shape.unwrap_or([0, 1].map(|axis| counts[axis].saturating_mul(block[axis]))))?;
            let all = out_of_blocks(&raw.entries)?;
            let is_inside = is_within(&all, shape)?;
            if let Some(at) = first_true(&ruprim::logical_and(&ruprim::logical_not(&is_inside)?, &all.values)?)? {
                let [row, column] = self.place(&all, at)?;
                return Err(error!(Value, "row {row} has a value in column {column}, beyond {}", Dims(&shape)));
            }
            self.finish(shape, all.kept(&is_inside)?, Format::Bsr(block))
        })
    }

    /// From `[rows, width]` arrays, whose padding has the index -1.
    pub fn ell(&self, data: &Tensor, indices: &Tensor) -> Result<Matrix> {
        call("ell_matrix", [], Dense::of([("data", data), ("indices", indices)], None), |[], arrays, [], _| {
            let raw = self.padded(arrays)?;
            self.finish(self.check(&raw, self.shape, ["row", "column"])?, raw.entries, Format::Ell)
        })
    }

    /// From the arrays of [`Assembly::ell`] and those of [`Assembly::coo`].
    pub fn hyb(&self, [data, indices]: [&Tensor; 2], [coo_data, row, col]: [&Tensor; 3]) -> Result<Matrix> {
        let arrays = [("data", data), ("indices", indices), ("coo_data", coo_data), ("row", row), ("col", col)];
        call("hyb_matrix", [], Dense::of(arrays, None), |[], [data, indices, coo_data, row, col], [], _| {
            let (regular, rest) = (self.padded([data, indices])?, self.listed([coo_data, row, col])?);
            let raw = Raw { entries: Entries::joined(&[&regular.entries, &rest])?, ..regular };
            let shape = self.check(&raw, self.shape, ["row", "column"])?;
            self.finish(shape, raw.entries, Format::Hyb(Some(data.shape()[1])))
        })
    }

    /// A copy that counts from zero, which nothing else can change once it is checked.
    fn indices(&self, name: &str, indices: &Tensor, rank: usize) -> Result<Tensor> {
        ensure!(self.index_base < 2, Value, "index_base must be 0 or 1, not {}", self.index_base);
        check_rank(name, indices, rank)?;
        ruprim::subtract(&ruprim::as_indices(name, indices)?.astype(DType::I64)?, self.index_base as i64)?.contiguous()
    }

    fn listed(&self, [data, row, col]: [&Tensor; 3]) -> Result<Entries> {
        let (rows, columns, values) = (self.indices("row", row, 1)?, self.indices("col", col, 1)?, values(data, 1)?);
        let [m, n, len] = [&rows, &columns, &values].map(Tensor::size);
        ensure!(m == len && n == len, Value, "there are {len} values, {m} rows and {n} columns");
        Ok(Entries { rows, columns, values })
    }

    fn padded(&self, [data, indices]: [&Tensor; 2]) -> Result<Raw> {
        let (columns, values) = (Self { index_base: 0, ..*self }.indices("indices", indices, 2)?, values(data, 2)?);
        let shapes = [data, indices].map(|x| Dims(x.shape()));
        ensure!(data.shape() == indices.shape(), Value, "data is {} and indices is {}", shapes[0], shapes[1]);
        let entries = unpadded(&columns, &values)?;
        let columns = self.indices("indices", &entries.columns, 1)?;
        Ok(Raw { entries: Entries { columns, ..entries }, rows: Some(data.shape()[0]) })
    }

    fn compressed(
        &self,
        name: &'static str,
        [data, indices, indptr]: [&Tensor; 3],
        rank: usize,
        line: &str,
        finish: impl FnOnce(Raw) -> Result<Matrix>,
    ) -> Result<Matrix> {
        let arrays = Dense::of([("data", data), ("indices", indices), ("indptr", indptr)], None);
        call(name, [], arrays, |[], [data, indices, indptr], [], _| {
            let (columns, offsets) = (self.indices("indices", indices, 1)?, self.indices("indptr", indptr, 1)?);
            let (values, len, base) = (values(data, rank)?, columns.size(), self.index_base);
            ensure!(values.shape()[0] == len, Value, "there are {} values and {len} indices", values.shape()[0]);
            let rows = offsets.size().checked_sub(1).ok_or_else(|| error!(Value, "indptr is empty"))?;
            let offset = |at: usize| integer_at(&offsets, at).map(|offset| offset.wrapping_add(base as i64));
            ensure!(offset(0)? == base as i64, Value, "{line} {base} starts at {}, and must at {base}", offset(0)?);
            let is_astray = is_outside(&offsets.narrow(0, 1..rows + 1), len + 1)?;
            if let Some(row) = first_true(&logical_or(&less(&lengths(&offsets)?, 0)?, &is_astray)?)? {
                let (start, end, row) = (offset(row)?, offset(row + 1)?, row + base);
                return Err(error!(Value, "{line} {row} runs from {start} to {end}, and there are {len} indices"));
            }
            let (end, last) = (offset(rows)?, (rows + base).saturating_sub(1));
            ensure!(
                end == (len + base) as i64,
                Value,
                "the last {line}, {last}, ends at {end}, before {len} indices do"
            );
            finish(Raw { entries: Entries { rows: expanded(&offsets, len)?, columns, values }, rows: Some(rows) })
        })
    }

    /// An entry's row and column, as the caller counts them.
    fn place(&self, entries: &Entries, at: usize) -> Result<[i64; 2]> {
        let place = [integer_at(&entries.rows, at)?, integer_at(&entries.columns, at)?];
        Ok(place.map(|index| index.wrapping_add(self.index_base as i64)))
    }

    /// The shape, in which every entry lies.
    fn check(&self, raw: &Raw, given: Option<[usize; 2]>, [line, other]: [&str; 2]) -> Result<[usize; 2]> {
        let Raw { entries, rows } = raw;
        let side = |indices: &Tensor| {
            let largest = reduced(Reduction::Max, &ruprim::maximum(indices, 0)?)?;
            Result::<_>::Ok(largest + usize::from(entries.len() > 0))
        };
        let shape @ [m, n] = check_shape(match given {
            Some(shape) => shape,
            None => [rows.map_or_else(|| side(&entries.rows), Ok)?, side(&entries.columns)?],
        })?;
        ensure!(rows.is_none_or(|rows| rows == m), Value, "the arrays have {} {line}s, not {m}", rows.unwrap_or(0));
        let Some(at) = first_true(&logical_or(&is_outside(&entries.rows, m)?, &is_outside(&entries.columns, n)?)?)?
        else {
            return Ok(shape);
        };
        let [row, column] = self.place(entries, at)?;
        Err(error!(Value, "{line} {row} has an entry in {other} {column}, and there are {m} {line}s and {n} {other}s"))
    }

    fn finish(&self, shape: [usize; 2], entries: Entries, own: Format) -> Result<Matrix> {
        let asked = self.index_dtype.unwrap_or(DType::I32);
        ensure!(matches!(asked, DType::I32 | DType::I64), Type, "index_dtype must be int32 or int64, not {asked}");
        let index = index_dtype(asked, [shape[0], shape[1], entries.len()]);
        ensure!(self.index_dtype.is_none() || index == asked, Value, "the matrix is too large for {asked} indices");
        let entries = entries.with_index(index)?.canonical(shape)?;
        match self.format {
            Some(format) => Matrix::build_within_limits(shape, entries, format),
            None => Matrix::build(shape, entries, own),
        }
    }
}

pub(crate) fn check_shape(shape: [usize; 2]) -> Result<[usize; 2]> {
    ensure!(shape.iter().all(|&side| side <= MAX_SIDE), Value, "a matrix cannot be {}", Dims(&shape));
    Ok(shape)
}

fn check_rank(name: &str, x: &Tensor, rank: usize) -> Result<()> {
    let axes = ["one axis", "two axes", "three axes"][rank - 1];
    ensure!(x.rank() == rank, Value, "{name} must have {axes}, and is {}", Dims(x.shape()));
    Ok(())
}

fn values(data: &Tensor, rank: usize) -> Result<Tensor> {
    check_rank("data", data, rank)?;
    let copy = Tensor::empty(data.shape(), inexact(data.dtype()), data.device())?;
    copy.assign(data).map(|()| copy)
}

fn is_outside(indices: &Tensor, len: usize) -> Result<Tensor> {
    logical_or(&less(indices, 0)?, &greater_equal(indices, len as i64)?)
}

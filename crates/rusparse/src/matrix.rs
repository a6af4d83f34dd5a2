//! The matrix, and its arrays.

use std::sync::{Arc, OnceLock};

use ruda_core::{DType, Device, Dims, Named, Result, ensure};
use ruda_tensor::Tensor;

use crate::{Format, call::of_matrix, compressed::Compressed, entries::Entries, steps::cached};

/// A sparse matrix on some device. It never changes, and clones share its memory.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(crate) shape: [usize; 2],
    pub(crate) storage: Storage,
    /// The CSR of the matrix and of its transpose, once an operation has needed what the storage is not.
    pub(crate) copies: [Arc<OnceLock<Compressed>>; 2],
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a matrix has one, which is seldom moved")]
pub(crate) enum Storage {
    Coo(Entries),
    Csr(Compressed),
    Csc(Compressed),
    Bsr(Compressed),
    Ell(Ell),
    Hyb(Ell, Entries),
}

/// Both are `[width, rows]` and contiguous. A row's padding follows its entries.
#[derive(Clone, Debug)]
pub(crate) struct Ell {
    pub(crate) indices: Tensor,
    pub(crate) values: Tensor,
    /// Without the padding.
    pub(crate) len: usize,
}

/// One of a matrix's arrays, by SciPy's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Array {
    /// The values: blocks in BSR, and `[rows, width]` in ELL and in HYB's regular part.
    Data,
    /// The column of each, or in CSC its row. ELL's padding has -1.
    Indices,
    /// Where each row, column or row of blocks starts.
    Indptr,
    /// The row of each entry of COO, or of HYB's rest.
    Row,
    /// The column of each of those.
    Col,
    /// The values of HYB's rest.
    CooData,
}

impl Matrix {
    pub(crate) fn new(shape: [usize; 2], storage: Storage) -> Self {
        Self { shape, storage, copies: Default::default() }
    }

    /// The rows and the columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The stored values, with any zeros among them, as in BSR's blocks. ELL's padding does not count.
    pub fn nnz(&self) -> usize {
        match &self.storage {
            Storage::Ell(ell) => ell.len,
            Storage::Hyb(ell, rest) => ell.len + rest.len(),
            _ => self.values().size(),
        }
    }

    /// That of the values.
    pub fn dtype(&self) -> DType {
        self.values().dtype()
    }

    /// int32 or int64.
    pub fn index_dtype(&self) -> DType {
        self.arrays()[0].dtype()
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        self.values().device()
    }

    /// How it is stored.
    pub fn format(&self) -> Format {
        match &self.storage {
            Storage::Coo(_) => Format::Coo,
            Storage::Csr(_) => Format::Csr,
            Storage::Csc(_) => Format::Csc,
            Storage::Bsr(blocks) => Format::Bsr([1, 2].map(|axis| blocks.values.shape()[axis])),
            Storage::Ell(_) => Format::Ell,
            Storage::Hyb(ell, _) => Format::Hyb(Some(ell.values.shape()[0])),
        }
    }

    /// A read-only view, if the format has such an array.
    pub fn array(&self, which: Array) -> Option<Tensor> {
        use Storage::*;
        let array = match (&self.storage, which) {
            (Ell(ell) | Hyb(ell, _), Array::Data) => ell.values.t(),
            (Ell(ell) | Hyb(ell, _), Array::Indices) => ell.indices.t(),
            (_, Array::Data) => self.values().clone(),
            (Csr(lines) | Csc(lines) | Bsr(lines), Array::Indices) => lines.indices.clone(),
            (Csr(lines) | Csc(lines) | Bsr(lines), Array::Indptr) => lines.offsets.clone(),
            (Coo(entries) | Hyb(_, entries), Array::Row) => entries.rows.clone(),
            (Coo(entries) | Hyb(_, entries), Array::Col) => entries.columns.clone(),
            (Hyb(_, entries), Array::CooData) => entries.values.clone(),
            _ => return None,
        };
        array.broadcast_to(array.shape()).ok()
    }

    /// This matrix on a device.
    pub fn to(&self, device: Device) -> Result<Self> {
        if device == self.device() { Ok(self.clone()) } else { self.mapped(|x| x.to(device), |x| x.to(device)) }
            .named("to")
    }

    /// The transpose. CSR and CSC turn into each other and share their arrays. ELL and HYB give CSC.
    pub fn t(&self) -> Result<Self> {
        let ([rows, columns], [own, transposed]) = (self.shape, self.copies.clone());
        let storage = match &self.storage {
            Storage::Csr(lines) => Storage::Csc(lines.clone()),
            Storage::Csc(lines) => Storage::Csr(lines.clone()),
            _ => {
                return of_matrix("transpose", self, |a| {
                    let format = match a.format() {
                        Format::Bsr([height, width]) => Format::Bsr([width, height]),
                        Format::Coo => Format::Coo,
                        _ => return a.asformat(Format::Csr)?.t(),
                    };
                    Self::build([columns, rows], a.entries()?.transposed(a.shape)?, format)
                });
            }
        };
        Ok(Self { shape: [columns, rows], storage, copies: [transposed, own] })
    }

    pub(crate) fn values(&self) -> &Tensor {
        self.arrays()[1]
    }

    /// Some indices, and the values.
    fn arrays(&self) -> [&Tensor; 2] {
        match &self.storage {
            Storage::Coo(entries) => [&entries.columns, &entries.values],
            Storage::Csr(lines) | Storage::Csc(lines) | Storage::Bsr(lines) => [&lines.indices, &lines.values],
            Storage::Ell(ell) | Storage::Hyb(ell, _) => [&ell.indices, &ell.values],
        }
    }

    /// With a function of each array of indices, and another of each array of values. Zero must stay zero.
    pub(crate) fn mapped(
        &self,
        indices: impl Fn(&Tensor) -> Result<Tensor>,
        values: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        let lines =
            |x: &Compressed| Ok(Compressed::new(indices(&x.offsets)?, indices(&x.indices)?, values(&x.values)?));
        let ell = |x: &Ell| Ok(Ell { indices: indices(&x.indices)?, values: values(&x.values)?, len: x.len });
        let entries = |x: &Entries| {
            Ok(Entries { rows: indices(&x.rows)?, columns: indices(&x.columns)?, values: values(&x.values)? })
        };
        let storage: Result<_> = match &self.storage {
            Storage::Coo(x) => entries(x).map(Storage::Coo),
            Storage::Csr(x) => lines(x).map(Storage::Csr),
            Storage::Csc(x) => lines(x).map(Storage::Csc),
            Storage::Bsr(x) => lines(x).map(Storage::Bsr),
            Storage::Ell(x) => ell(x).map(Storage::Ell),
            Storage::Hyb(x, rest) => ell(x).and_then(|x| Ok(Storage::Hyb(x, entries(rest)?))),
        };
        Ok(Self::new(self.shape, storage?))
    }

    /// The CSR of the matrix or of its transpose. A copy is kept.
    pub(crate) fn by_rows(&self, transposed: bool) -> Result<&Compressed> {
        cached(&self.copies[usize::from(transposed)], || self.compress(transposed))
    }

    /// The same, where a copy is not kept.
    pub(crate) fn compress(&self, transposed: bool) -> Result<Compressed> {
        match (&self.storage, transposed) {
            (Storage::Csr(lines), false) | (Storage::Csc(lines), true) => Ok(lines.clone()),
            (_, false) => Compressed::of(self.entries()?, self.shape[0]),
            (_, true) => Compressed::of(self.entries()?.transposed(self.shape)?, self.shape[1]),
        }
    }

    /// Its side.
    pub(crate) fn check_square(&self) -> Result<usize> {
        ensure!(self.shape[0] == self.shape[1], Value, "a must be square, and is {}", Dims(&self.shape));
        Ok(self.shape[0])
    }
}

//! Compressed rows: CSR, and the CSC of the transpose.

use std::sync::{Arc, OnceLock};

use ruda_core::{DType, Device, Result};
use ruda_tensor::Tensor;
use ruprim::Side;

use crate::{
    entries::Entries,
    steps::{counting, index_dtype, integer_at, offsets_for},
    triangular::Analysis,
};

/// The tensors are contiguous and never change. Each row's indices rise, and are in range. In BSR a value is a block.
#[derive(Clone, Debug)]
pub(crate) struct Compressed {
    pub(crate) offsets: Tensor,
    pub(crate) indices: Tensor,
    pub(crate) values: Tensor,
    pub(crate) cache: Arc<Cache>,
}

/// What is worked out at first use.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// Where a GPU's product starts its tiles.
    #[cfg(feature = "cuda")]
    pub(crate) first_rows: OnceLock<Tensor>,
    /// Of the upper triangle, and of the lower.
    pub(crate) analyses: [OnceLock<Analysis>; 2],
}

/// A diagonal's place in each row.
#[derive(Debug)]
pub(crate) struct Diagonal {
    /// The first entry that is not left of it, and the first that is right of it.
    pub(crate) starts: Tensor,
    pub(crate) ends: Tensor,
    /// Zero where there is no entry.
    pub(crate) values: Tensor,
}

impl Compressed {
    pub(crate) fn new(offsets: Tensor, indices: Tensor, values: Tensor) -> Self {
        Self { offsets, indices, values, cache: Arc::default() }
    }

    /// From canonical entries.
    pub(crate) fn of(entries: Entries, rows: usize) -> Result<Self> {
        Ok(Self::new(offsets_of(&entries.rows, rows)?, entries.columns, entries.values))
    }

    /// With rows of these lengths, whose entries are yet to be written.
    pub(crate) fn blank(lengths: &Tensor, dtype: DType, least: DType) -> Result<Self> {
        let (offsets, device) = (offsets_for(lengths)?, lengths.device());
        let len = integer_at(&offsets, lengths.size())? as usize;
        let index = index_dtype(least, [len]);
        let (indices, values) = (Tensor::empty(&[len], index, device)?, Tensor::empty(&[len], dtype, device)?);
        Ok(Self::new(offsets.astype(index)?, indices, values))
    }

    pub(crate) fn rows(&self) -> usize {
        self.offsets.size() - 1
    }

    pub(crate) fn len(&self) -> usize {
        self.indices.size()
    }

    pub(crate) fn entries(&self) -> Result<Entries> {
        let (columns, values) = (self.indices.clone(), self.values.clone());
        Ok(Entries { rows: expanded(&self.offsets, self.len())?, columns, values })
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn transposed(&self, columns: usize) -> Result<Self> {
        Self::of(self.entries()?.transposed([self.rows(), columns])?, columns)
    }

    pub(crate) fn with_types(&self, dtype: DType, index: DType) -> Result<Self> {
        Ok(Self::new(self.offsets.astype(index)?, self.indices.astype(index)?, self.values.astype(dtype)?))
    }

    /// That whose columns are `shift` more than its rows.
    pub(crate) fn diagonal(&self, shift: i64) -> Result<Diagonal> {
        let [starts, ends, values] =
            [&self.indices, &self.indices, &self.values].map(|x| Tensor::empty(&[self.rows()], x.dtype(), x.device()));
        let diagonal = Diagonal { starts: starts?, ends: ends?, values: values? };
        dispatch!(self.values.device(), triangular::find_diagonal(self, shift, &diagonal)).map(|()| diagonal)
    }
}

/// Where each row starts among sorted row numbers.
pub(crate) fn offsets_of(sorted: &Tensor, rows: usize) -> Result<Tensor> {
    if sorted.device() == Device::Cpu {
        return crate::cpu::structure::offsets_of(sorted, rows);
    }
    let numbers = counting(rows + 1, sorted.dtype(), sorted.device())?;
    ruprim::searchsorted(sorted, &numbers, Side::Left, None)?.astype(sorted.dtype())
}

/// The reverse. The offsets rise from 0 to `len`.
pub(crate) fn expanded(offsets: &Tensor, len: usize) -> Result<Tensor> {
    if offsets.device() == Device::Cpu {
        return crate::cpu::structure::expanded(offsets, len);
    }
    let (ends, numbers) = (offsets.narrow(0, 1..offsets.size()), counting(len, offsets.dtype(), offsets.device())?);
    ruprim::searchsorted(&ends, &numbers, Side::Right, None)?.astype(offsets.dtype())
}

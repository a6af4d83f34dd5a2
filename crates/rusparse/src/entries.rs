//! A list of entries: what every conversion goes through.

use ruda_core::{DType, Result};
use ruda_tensor::Tensor;
use ruprim::{Reduction, Sort, equal, greater, logical_and, logical_or, not_equal};

use crate::steps::{index_dtype, joined, neighbours, positions, reduced, take};

/// Three contiguous vectors, whose indices are in range. Canonical ones are sorted by row and column, with no repeat.
#[derive(Clone, Debug)]
pub(crate) struct Entries {
    pub(crate) rows: Tensor,
    pub(crate) columns: Tensor,
    pub(crate) values: Tensor,
}

impl Entries {
    pub(crate) fn len(&self) -> usize {
        self.rows.size()
    }

    pub(crate) fn joined(parts: &[&Self]) -> Result<Self> {
        let join = |part: fn(&Self) -> &Tensor| joined(&Vec::from_iter(parts.iter().copied().map(part)));
        Ok(Self { rows: join(|x| &x.rows)?, columns: join(|x| &x.columns)?, values: join(|x| &x.values)? })
    }

    pub(crate) fn taken(&self, positions: &Tensor) -> Result<Self> {
        let [rows, columns, values] = [&self.rows, &self.columns, &self.values].map(|x| take(x, positions));
        Ok(Self { rows: rows?, columns: columns?, values: values? })
    }

    /// Those whose flag is not zero.
    pub(crate) fn kept(&self, flags: &Tensor) -> Result<Self> {
        let kept = positions(flags)?;
        if kept.size() == self.len() { Ok(self.clone()) } else { self.taken(&kept) }
    }

    pub(crate) fn with_index(&self, dtype: DType) -> Result<Self> {
        Ok(Self { rows: self.rows.astype(dtype)?, columns: self.columns.astype(dtype)?, values: self.values.clone() })
    }

    /// Those of the transpose, in order if these have no repeat.
    pub(crate) fn transposed(&self, [rows, columns]: [usize; 2]) -> Result<Self> {
        let swapped = Self { rows: self.columns.clone(), columns: self.rows.clone(), values: self.values.clone() };
        swapped.taken(&swapped.order([columns, rows])?)
    }

    /// Sorted, with repeats summed in their order.
    pub(crate) fn canonical(self, shape: [usize; 2]) -> Result<Self> {
        if self.len() < 2 || self.is_canonical()? {
            return Ok(self);
        }
        let sorted = self.taken(&self.order(shape)?)?;
        let firsts = sorted.firsts()?;
        if reduced(Reduction::All, &firsts)? > 0 {
            return Ok(sorted);
        }
        let starts = positions(&firsts)?;
        let offsets = joined(&[&starts, &Tensor::full(&[1], self.len() as i64, DType::I64, starts.device())?])?;
        let values = ruprim::segment_reduce(&sorted.values, &offsets, Reduction::Sum, None)?;
        Ok(Self { rows: take(&sorted.rows, &starts)?, columns: take(&sorted.columns, &starts)?, values })
    }

    fn is_canonical(&self) -> Result<bool> {
        let ([row, next_row], [column, next_column]) = (neighbours(&self.rows), neighbours(&self.columns));
        let goes_back = logical_and(&equal(&row, &next_row)?, &ruprim::greater_equal(&column, &next_column)?)?;
        Ok(reduced(Reduction::Any, &logical_or(&greater(&row, &next_row)?, &goes_back)?)? == 0)
    }

    /// Whether each is in another place than the one before it. There is at least one.
    pub(crate) fn firsts(&self) -> Result<Tensor> {
        let ([row, next_row], [column, next_column]) = (neighbours(&self.rows), neighbours(&self.columns));
        let moves = logical_or(&not_equal(&row, &next_row)?, &not_equal(&column, &next_column)?)?;
        joined(&[&Tensor::ones(&[1], DType::Bool, moves.device())?, &moves])
    }

    /// The positions that sort them, stably.
    pub(crate) fn order(&self, [rows, columns]: [usize; 2]) -> Result<Tensor> {
        if self.rows.device() == ruda_core::Device::Cpu && rows / 4 <= self.len() {
            return crate::cpu::structure::order(self, rows);
        }
        let Some(places) = rows.checked_mul(columns).filter(|&places| places <= i64::MAX as usize) else {
            let by_column = Sort::indices(&self.columns).run()?;
            return take(&by_column, &Sort::indices(&take(&self.rows, &by_column)?).run()?);
        };
        Sort::indices(&self.places(columns, index_dtype(DType::I32, [places, columns]))?).run()
    }

    /// Where each is in a dense matrix of so many columns, whose size fits the dtype.
    pub(crate) fn places(&self, columns: usize, dtype: DType) -> Result<Tensor> {
        rublas::axpy(columns as i64, &self.rows.astype(dtype)?, &self.columns.astype(dtype)?, None)
    }
}

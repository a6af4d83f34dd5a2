//! What kernels read and write.

use ruda_ascend::Description;
use ruda_core::{DType, Shape};

/// Up to this many elements a launch costs more than its work, so buckets can be wide.
const CHEAP_ELEMENTS: usize = 1 << 16;
const FEWEST_ELEMENTS: usize = 1 << 10;

/// The rows that a kernel is compiled for, so that near lengths share it. Large work grows by less than a quarter.
pub fn bucket(rows: usize, row_elements: usize) -> usize {
    match rows * row_elements {
        _ if rows <= 1 => rows,
        ..=CHEAP_ELEMENTS => rows.max(FEWEST_ELEMENTS / row_elements.next_power_of_two()).next_power_of_two(),
        _ => rows.next_multiple_of((1 << rows.ilog2() >> 2).max(1)),
    }
}

/// An aligned address, once a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// In a tensor's memory, which can be used up to `end`.
    Memory { address: usize, end: usize },
    /// In one of the program's pieces of scratch, which is as large as its uses need.
    Scratch { piece: usize, offset: usize },
}

/// Dense, row-major elements in a [`Program`](super::Program). Those beyond what has been written are unspecified.
#[derive(Clone, Debug)]
pub struct Array {
    pub(super) place: Place,
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
}

impl Array {
    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The memory from the same start in another shape, which may be smaller or larger.
    #[must_use]
    pub fn shaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..*self }
    }

    /// The same, where only the first axis changes.
    #[must_use]
    pub fn with_rows(&self, rows: usize) -> Self {
        self.shaped(&[&[rows], &self.shape[1..]].concat())
    }

    /// The same bytes as a row of another dtype, which is no larger.
    #[must_use]
    pub fn reinterpreted(&self, dtype: DType) -> Self {
        Self { dtype, ..self.shaped(&[self.bytes() / dtype.size()]) }
    }

    /// One position along the first axis, whose slices take whole multiples of 64 bytes.
    #[must_use]
    pub fn slice(&self, position: usize) -> Self {
        let slice = self.shaped(&self.shape[1..]);
        slice.skipping(position * slice.bytes())
    }

    pub(super) fn skipping(&self, bytes: usize) -> Self {
        debug_assert!(bytes.is_multiple_of(ruda_ascend::ALIGNMENT));
        let place = match self.place {
            Place::Memory { address, end } => Place::Memory { address: address + bytes, end },
            Place::Scratch { piece, offset } => Place::Scratch { piece, offset: offset + bytes },
        };
        Self { place, ..self.clone() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    pub(super) fn description(&self) -> Description {
        Description { shape: self.shape.clone(), dtype: self.dtype }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn few_buckets_hold_every_length_with_little_waste() {
        let buckets: BTreeSet<_> = (1..1 << 22).map(|len| bucket(len, 1)).collect();
        assert_eq!(buckets.len(), 32);
        for (rows, width) in (1..5000).flat_map(|rows| [1, 7, 768, 70_000].map(|width| (rows, width))) {
            let most = (rows * width * 5 / 4).max(2 * CHEAP_ELEMENTS);
            assert!((rows * width..=most).contains(&(bucket(rows, width) * width)));
        }
    }
}

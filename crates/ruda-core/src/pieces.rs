//! Cutting a range of positions into pieces of one size.

use std::ops::Range;

/// Piece `index` of `0..len`, which is empty if it lies past the end.
#[inline]
pub fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    len.min(index * size)..len.min((index + 1) * size)
}

/// Every piece, in order. The last may be shorter.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |first| first..range.end.min(first + size))
}

/// Where each piece starts, if the last overlaps the one before so as to be whole too. `len` holds a piece, or is zero.
#[inline(always)]
pub fn overlapping(len: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(size)).map(move |index| (index * size).min(len - size))
}

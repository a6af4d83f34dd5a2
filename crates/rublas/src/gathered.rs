//! A product whose `a` has several axes of rows and of columns, and is read where it lies.

use ruda_core::{DType, Layout};

/// The most axes on each side, and the bytes that a kernel loads at once.
const MOST_AXES: usize = 4;
const ACCESS_BYTES: usize = 16;

/// Whether a GPU can so read an array that has a batch axis, so many axes of rows, and then those of the columns.
pub fn can_gather(a: &Layout, row_axes: usize, dtype: DType) -> bool {
    let (axes, run) = (Vec::from_iter(a.axes()), ACCESS_BYTES / dtype.size());
    let (rows, columns) = axes[1..].split_at(row_axes);
    let is_dense =
        |side: &[(usize, isize)]| side.last().is_some_and(|&(len, stride)| stride == 1 && len.is_multiple_of(run));
    let unaligned = axes.iter().filter(|&&(len, stride)| len > 1 && !stride.unsigned_abs().is_multiple_of(run)).count();
    let fits = |side: &[(usize, isize)]| {
        side.len() <= MOST_AXES && side.iter().map(|axis| axis.0).product::<usize>() < 1 << 29
    };
    (is_dense(rows) || is_dense(columns)) && unaligned <= usize::from(run > 1) && fits(rows) && fits(columns)
}

//! Two-dimensional pieces of tensors, and copies between them.

use std::mem::MaybeUninit;

use ruda_core::{DType, pieces, with_bits};
use ruda_cpu::{copy_runs, transpose};

use super::{Cast, Run};

/// Shorter runs than this do not pay for a call.
const SHORT_RUN: usize = 8;
/// The rows and columns that are transposed at a time on their way to a cast.
const TILE: [usize; 2] = [16, 128];

/// Rows and columns of elements in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The first element.
    pub start: *mut u8,
    /// What the elements are.
    pub dtype: DType,
    /// The steps to the next row and to the next column, in elements.
    pub strides: [isize; 2],
}

impl Block {
    /// Rows of `columns` elements with no gaps.
    #[inline]
    pub fn dense(start: *mut u8, dtype: DType, columns: usize) -> Self {
        Self { start, dtype, strides: [columns as isize, 1] }
    }

    /// The same, from `elements` further on.
    #[inline]
    #[must_use]
    pub fn offset(self, elements: isize) -> Self {
        Self { start: self.start.wrapping_offset(elements * self.dtype.size() as isize), ..self }
    }

    /// One row.
    #[inline]
    pub fn row(self, row: usize) -> Run {
        Run { start: self.offset(row as isize * self.strides[0]).start, stride: self.strides[1] }
    }

    /// The bytes from one row to the next.
    #[inline]
    pub fn pitch(self) -> isize {
        self.strides[0] * self.dtype.size() as isize
    }

    /// With rows for columns.
    #[inline]
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// Casts `source` into this block.
    ///
    /// # Safety
    /// Both blocks hold `rows` x `columns` aligned elements, and do not overlap.
    pub unsafe fn assign(self, source: Self, [rows, columns]: [usize; 2]) {
        let (mut to, mut from, mut rows, mut columns) = (self, source, rows, columns);
        if [to, from].iter().all(|block| block.strides == [columns as isize, 1]) {
            (rows, columns) = (1, rows * columns);
        }
        let bytes = columns * to.dtype.size();
        if to.dtype == from.dtype && [to, from].iter().all(|block| block.strides[1] == 1) && (2..=256).contains(&bytes)
        {
            // SAFETY: by the contract.
            return unsafe {
                copy_runs((0..rows).map(|row| (to.row(row).start, from.row(row).start.cast_const())), bytes)
            };
        }
        if to.dtype == from.dtype
            && to.strides == [columns as isize, 1]
            && from.strides[1] == 0
            && (2..32).contains(&columns)
        {
            // SAFETY: by the contract.
            return unsafe { with_bits!(to.dtype.size(), T => repeat::<T>(to.start.cast(), from, [rows, columns])) };
        }
        let by_columns = if columns < SHORT_RUN { rows > columns } else { rows >= SHORT_RUN && to.strides[0] == 1 };
        if by_columns {
            (to, from, rows, columns) = (to.transposed(), from.transposed(), columns, rows);
        }
        // SAFETY: by the contract.
        unsafe {
            let turns = to.strides[1] == 1 && from.strides[0] == 1 && rows >= SHORT_RUN;
            if turns && to.dtype != from.dtype && from.strides[1] > 1 && from.dtype.size() <= 4 && columns >= 16 {
                return to.cast_turned(from, [rows, columns]);
            }
            if turns && to.dtype == from.dtype && from.strides[1] != 0 {
                let (source, source_pitch) = (from.start, from.transposed().pitch());
                return with_bits!(to.dtype.size(), T => {
                    transpose::<T>(source.cast(), source_pitch, to.start.cast(), to.pitch(), columns, rows)
                });
            }
            let cast = Cast::new(to.dtype, from.dtype);
            (0..rows).for_each(|row| cast.run(to.row(row), from.row(row), columns));
        }
    }

    /// The same for a transposed source of up to four bytes an element. Each tile is turned, and then cast.
    #[inline(never)]
    unsafe fn cast_turned(self, source: Self, [rows, columns]: [usize; 2]) {
        let (mut buffer, cast) =
            (MaybeUninit::<[[u32; TILE[1]]; TILE[0]]>::uninit(), Cast::new(self.dtype, source.dtype));
        let tile = Self::dense(buffer.as_mut_ptr().cast(), source.dtype, TILE[1]);
        for (down, across) in pieces(0..rows, TILE[0])
            .flat_map(|down| pieces(0..columns, TILE[1]).map(move |across| (down.clone(), across)))
        {
            let [to, from] = [self, source]
                .map(|x| x.offset(down.start as isize * x.strides[0] + across.start as isize * x.strides[1]));
            // SAFETY: by the contract; the buffer holds a tile.
            unsafe {
                tile.assign(from, [down.len(), across.len()]);
                (0..down.len()).for_each(|row| cast.run(to.row(row), tile.row(row), across.len()));
            }
        }
    }
}

/// Fills each dense row of `target` with the first element of the source's. A row has at least two.
#[inline(never)]
unsafe fn repeat<T: Copy>(target: *mut T, source: Block, [rows, columns]: [usize; 2]) {
    const GROUP: usize = 4;
    let (Some(last), first) = (rows.checked_sub(1), source.start.cast::<T>()) else { return };
    // SAFETY: the blocks hold these rows. A group overruns a row by no more than the next, which is written later.
    unsafe {
        let value = |row: usize| first.offset(row as isize * source.strides[0]).read_unaligned();
        for row in 0..last {
            let (group, start) = ([value(row); GROUP], target.add(row * columns));
            (0..columns).step_by(GROUP).for_each(|at| start.add(at).cast::<[T; GROUP]>().write_unaligned(group));
        }
        (last * columns..rows * columns).for_each(|at| target.add(at).write_unaligned(value(last)));
    }
}

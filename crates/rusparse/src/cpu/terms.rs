//! The sums of a run of a row's entries, for each kind of product.

use std::ops::Range;

use num_traits::Zero;
use ruda_cpu::simd::prefetch;

use super::number::{Index, Number, Value};

/// How many entries ahead a dense matrix's rows are asked for.
const AHEAD: usize = 12;
const STREAM_BYTES: usize = 2048;

/// Where a row's sums go: `target = alpha * sums + beta * addend`.
#[derive(Clone, Copy)]
pub(super) struct Sink<T> {
    pub(super) target: *mut T,
    /// It may be null, or the target.
    pub(super) addend: *const T,
    pub(super) alpha: T,
    pub(super) beta: T,
}

// SAFETY: tasks write rows of their own.
unsafe impl<T: Number> Sync for Sink<T> {}

impl<T: Number> Sink<T> {
    /// So many elements on.
    #[inline(always)]
    pub(super) fn at(self, offset: usize) -> Self {
        let addend = if self.addend.is_null() { self.addend } else { self.addend.wrapping_add(offset) };
        Self { target: self.target.wrapping_add(offset), addend, ..self }
    }

    /// # Safety
    /// These elements exist, and only this thread has them.
    #[inline(always)]
    pub(super) unsafe fn put<const N: usize>(self, mut sums: [T; N]) {
        sums.iter_mut().for_each(|sum| *sum = sum.scaled(self.alpha));
        // SAFETY: by the contract.
        unsafe {
            if !self.addend.is_null() {
                let addends = self.addend.cast::<[T; N]>().read();
                sums.iter_mut().zip(addends).for_each(|(sum, addend)| *sum += addend.scaled(self.beta));
            }
            self.target.cast::<[T; N]>().write(sums);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Terms<'a, V: Value, I> {
    pub(super) indices: &'a [I],
    pub(super) values: &'a [V],
    pub(super) x: &'a [V::Sum],
}

/// Each method's entries exist, `x` has what their indices name, and the sink has room for their sums.
impl<V: Value, I: Index> Terms<'_, V, I> {
    /// The gathers keep the processor's own prefetcher from running ahead in these two streams.
    #[inline(always)]
    pub(super) fn ask_ahead(self, entry: usize) {
        prefetch(self.values.as_ptr().wrapping_add(entry).wrapping_byte_add(STREAM_BYTES));
        prefetch(self.indices.as_ptr().wrapping_add(entry).wrapping_byte_add(STREAM_BYTES));
    }

    #[inline(always)]
    pub(super) unsafe fn term(self, entry: usize) -> V::Sum {
        // SAFETY: by the contract.
        unsafe {
            self.values.get_unchecked(entry).wide() * *self.x.get_unchecked(self.indices.get_unchecked(entry).get())
        }
    }

    #[inline(always)]
    pub(super) unsafe fn of_vector(self, Range { mut start, end }: Range<usize>, sink: Sink<V::Sum>) {
        let mut sum = V::Sum::zero();
        self.ask_ahead(start);
        // SAFETY: by the contract.
        unsafe {
            while start + 4 <= end {
                sum += (self.term(start) + self.term(start + 1)) + (self.term(start + 2) + self.term(start + 3));
                start += 4;
                self.ask_ahead(start);
            }
            for entry in (start..start + 3).take_while(|&entry| entry < end) {
                sum += self.term(entry);
            }
            sink.put([sum]);
        }
    }

    #[inline(always)]
    pub(super) unsafe fn of_matrix(self, entries: Range<usize>, width: usize, sink: Sink<V::Sum>) {
        // SAFETY: by the contract.
        unsafe {
            let column = match size_of::<V::Sum>() {
                ..=8 => self.of_columns::<32>(&entries, 0, width, sink),
                _ => 0,
            };
            let column = self.of_columns::<8>(&entries, column, width, sink);
            let column = self.of_columns::<4>(&entries, column, width, sink);
            match width - column {
                3 => self.of_columns::<3>(&entries, column, width, sink),
                2 => self.of_columns::<2>(&entries, column, width, sink),
                _ => self.of_columns::<1>(&entries, column, width, sink),
            };
        }
    }

    /// Sums in registers while whole runs of `N` columns are left, and returns the next column.
    #[inline(always)]
    unsafe fn of_columns<const N: usize>(
        self,
        entries: &Range<usize>,
        mut column: usize,
        width: usize,
        sink: Sink<V::Sum>,
    ) -> usize {
        while column + N <= width {
            // SAFETY: by the contract.
            unsafe {
                let row = |entry: usize| self.x.as_ptr().add(self.indices.get_unchecked(entry).get() * width + column);
                let mut sums = [V::Sum::zero(); N];
                for entry in entries.clone() {
                    let upcoming = row((entry + AHEAD).min(self.indices.len() - 1));
                    (0..N).step_by(64 / size_of::<V::Sum>()).for_each(|lane| prefetch(upcoming.add(lane)));
                    let (value, row) = (self.values.get_unchecked(entry).wide(), &*row(entry).cast::<[V::Sum; N]>());
                    for lane in 0..N {
                        sums[lane] += value * row[lane];
                    }
                }
                sink.at(column).put(sums);
            }
            column += N;
        }
        column
    }

    /// For `N` of ELL's rows, from `first` on. Padding is in no vector.
    #[inline(always)]
    pub(super) unsafe fn of_padded_rows<const N: usize>(self, first: usize, rows: usize, sink: Sink<V::Sum>) {
        let mut sums = [V::Sum::zero(); N];
        for slot in (first..self.values.len()).step_by(rows) {
            let (indices, values) = (&self.indices[slot..slot + N], &self.values[slot..slot + N]);
            prefetch(values.as_ptr().wrapping_add(8 * N));
            prefetch(indices.as_ptr().wrapping_add(8 * N));
            for row in 0..N {
                if let Some(&element) = self.x.get(indices[row].get()) {
                    sums[row] += values[row].wide() * element;
                }
            }
        }
        // SAFETY: by the contract.
        unsafe { sink.put(sums) };
    }

    /// For `N` rows of each block, from `first` on.
    #[inline(always)]
    pub(super) unsafe fn of_blocks<const N: usize>(
        self,
        entries: Range<usize>,
        [height, width]: [usize; 2],
        first: usize,
        sink: Sink<V::Sum>,
    ) {
        let mut sums = [V::Sum::zero(); N];
        // SAFETY: by the contract.
        unsafe {
            for entry in entries {
                let block = self.values.as_ptr().add((entry * height + first) * width);
                prefetch(block.wrapping_byte_add(STREAM_BYTES));
                let x = self.x.as_ptr().add(self.indices.get_unchecked(entry).get() * width);
                for column in 0..width {
                    for (row, sum) in sums.iter_mut().enumerate() {
                        *sum += block.add(row * width + column).read().wide() * x.add(column).read();
                    }
                }
            }
            sink.at(first).put(sums);
        }
    }
}

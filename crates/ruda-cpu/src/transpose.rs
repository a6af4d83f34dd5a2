//! Transposition of a block that fits the cache.

#[cfg(target_arch = "x86_64")]
use ruda_core::overlapping;

/// Sets `target[c * target_pitch + r]` to `source[r * source_pitch + c]`. Pitches are in bytes, and
/// neither side need be aligned.
///
/// # Safety
/// `source` is readable as `rows` x `columns`, `target` is writable as `columns` x `rows`, and they
/// are disjoint.
#[inline]
pub unsafe fn transpose<T: Copy>(
    source: *const T,
    source_pitch: isize,
    target: *mut T,
    target_pitch: isize,
    rows: usize,
    columns: usize,
) {
    let block = Block { source, source_pitch, target, target_pitch };
    // SAFETY: by the contract; `current` returns only levels that the processor has.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match size_of::<T>() {
            size @ (4 | 8)
                if rows * size >= 32
                    && columns * size >= 16
                    && crate::Isa::current().is_ok_and(crate::Isa::has_avx2) =>
            {
                return block.by_avx2_squares(rows, columns);
            }
            1 | 2 if rows.min(columns) >= 8 => return block.by_squares::<8>(rows, columns),
            4 if rows.min(columns) >= 4 => return block.by_squares::<4>(rows, columns),
            _ => {}
        }
        block.by_elements(rows, columns);
    }
}

/// Sets element `c` of row `r` to element `r` of column `c`. Neither need be aligned.
///
/// # Safety
/// Each row is writable and each column is readable for `N` elements, and they are disjoint.
#[inline(always)]
pub unsafe fn transpose_square<T: Copy, const N: usize>(rows: [*mut T; N], columns: [*const T; N]) {
    #[cfg(target_arch = "x86_64")]
    if N > 1 && N * size_of::<T>() == if size_of::<T>() == 1 { 8 } else { 16 } {
        use std::arch::x86_64::*;
        // SAFETY: by the contract; SSE2 is part of x86-64.
        return unsafe {
            let is_whole = N * size_of::<T>() == 16;
            let mut lines =
                columns.map(|x| if is_whole { _mm_loadu_si128(x.cast()) } else { _mm_loadl_epi64(x.cast()) });
            // Each round interleaves the first half of the lines with the second.
            for _ in 0..N.ilog2() {
                lines = std::array::from_fn(|index| {
                    let (a, b) = (lines[index / 2], lines[index / 2 + N / 2]);
                    match (size_of::<T>(), index % 2) {
                        (1, 0) => _mm_unpacklo_epi8(a, b),
                        (1, _) => _mm_srli_si128(_mm_unpacklo_epi8(a, b), 8),
                        (2, 0) => _mm_unpacklo_epi16(a, b),
                        (2, _) => _mm_unpackhi_epi16(a, b),
                        (4, 0) => _mm_unpacklo_epi32(a, b),
                        (4, _) => _mm_unpackhi_epi32(a, b),
                        (_, 0) => _mm_unpacklo_epi64(a, b),
                        _ => _mm_unpackhi_epi64(a, b),
                    }
                });
            }
            for (row, line) in rows.into_iter().zip(lines) {
                if is_whole { _mm_storeu_si128(row.cast(), line) } else { _mm_storel_epi64(row.cast(), line) }
            }
        };
    }
    for (index, row) in rows.into_iter().enumerate() {
        // SAFETY: by the contract.
        unsafe { row.cast::<[T; N]>().write_unaligned(columns.map(|column| column.add(index).read_unaligned())) };
    }
}

/// The methods share the contract of [`transpose`].
#[derive(Clone, Copy)]
struct Block<T> {
    source: *const T,
    source_pitch: isize,
    target: *mut T,
    target_pitch: isize,
}

impl<T: Copy> Block<T> {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> Self {
        let source = self.source.wrapping_byte_offset(row as isize * self.source_pitch).wrapping_add(column);
        let target = self.target.wrapping_byte_offset(column as isize * self.target_pitch).wrapping_add(row);
        Self { source, target, ..self }
    }

    #[inline(always)]
    unsafe fn by_elements(self, rows: usize, columns: usize) {
        // Eight rows at a time stay in the level 1 cache at any pitch.
        for first in (0..rows).step_by(8) {
            for column in 0..columns {
                for row in first..rows.min(first + 8) {
                    let element = self.at(row, column);
                    // SAFETY: the element is inside the block.
                    unsafe { element.target.write_unaligned(element.source.read_unaligned()) };
                }
            }
        }
    }

    /// The block holds a square. Those at its far edges overlap their neighbours.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn by_squares<const N: usize>(self, rows: usize, columns: usize) {
        for row in overlapping(rows, N) {
            for column in overlapping(columns, N) {
                let targets = std::array::from_fn(|own| self.at(row, column + own).target);
                // SAFETY: the square is inside the block.
                unsafe {
                    transpose_square::<T, N>(targets, std::array::from_fn(|own| self.at(row + own, column).source))
                };
            }
        }
    }

    /// Likewise, by half squares.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn by_avx2_squares(self, rows: usize, columns: usize) {
        let (side, half) = (32 / size_of::<T>(), 16 / size_of::<T>());
        // Two squares down fill a whole cache line of the target.
        for first in (0..rows).step_by(2 * side) {
            let (upper, lower) = (first.min(rows - side), (first + side).min(rows - side));
            for column in overlapping(columns, half) {
                // SAFETY: the half squares are inside the block.
                unsafe {
                    self.at(upper, column).half_square();
                    if lower > upper {
                        self.at(lower, column).half_square();
                    }
                }
            }
        }
    }

    /// Transposes 16 bytes of as many rows as fill a vector. The loads do the lane crossing.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    #[inline]
    unsafe fn half_square(self) {
        use std::arch::x86_64::*;
        let half = 16 / size_of::<T>();
        // SAFETY: the caller keeps the half square inside the block.
        unsafe {
            let load = |row| _mm256_loadu2_m128i(self.at(row + half, 0).source.cast(), self.at(row, 0).source.cast());
            let store = |column, vector| _mm256_storeu_si256(self.at(0, column).target.cast(), vector);
            let store_pair = |column, x, y| {
                store(column, _mm256_unpacklo_epi64(x, y));
                store(column + 1, _mm256_unpackhi_epi64(x, y));
            };
            if half == 2 {
                store_pair(0, load(0), load(1));
            } else {
                let (r0, r1, r2, r3) = (load(0), load(1), load(2), load(3));
                store_pair(0, _mm256_unpacklo_epi32(r0, r1), _mm256_unpacklo_epi32(r2, r3));
                store_pair(2, _mm256_unpackhi_epi32(r0, r1), _mm256_unpackhi_epi32(r2, r3));
            }
        }
    }
}

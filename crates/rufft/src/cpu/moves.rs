//! Moving lines between a tensor and a buffer.

use std::ptr;

use ruda_cpu::{copy_past_cache, simd::prefetch_far, transpose};

const CACHE_LINE: usize = 64;

/// Some lines of elements, with their strides.
#[derive(Clone, Copy)]
pub(super) struct Strip<E> {
    pub(super) start: *mut E,
    pub(super) between: isize,
    pub(super) along: isize,
}

impl<E: Copy> Strip<E> {
    #[inline(always)]
    fn at(self, line: usize, position: usize) -> *mut E {
        self.start.wrapping_offset(line as isize * self.between + position as isize * self.along)
    }

    /// Asks for the part of these lines that is share `turn` of `turns`.
    #[inline(always)]
    pub(super) fn ask_for(self, [lines, len]: [usize; 2], turn: usize, turns: usize) {
        let ask = |start: *mut E, count: usize| {
            let skipped = start as usize % CACHE_LINE;
            for offset in (0..skipped + count * size_of::<E>()).step_by(CACHE_LINE) {
                prefetch_far(start.wrapping_byte_sub(skipped).wrapping_byte_add(offset));
            }
        };
        if self.along == 1 {
            (turn..lines).step_by(turns).for_each(|line| ask(self.at(line, 0), len));
        } else if self.between == 1 {
            (turn * len / turns..(turn + 1) * len / turns).for_each(|position| ask(self.at(0, position), lines));
        }
    }

    /// If it `streams`, the copies must be published.
    ///
    /// # Safety
    /// Both have so many lines of this length, and they are apart.
    #[inline(always)]
    pub(super) unsafe fn copy_from(self, source: Self, [lines, len]: [usize; 2], streams: bool) {
        let size = size_of::<E>() as isize;
        // SAFETY: by the contract.
        unsafe {
            match (self.along, source.along) {
                (1, 1) if streams => (0..lines).for_each(|line| {
                    copy_past_cache(self.at(line, 0).cast(), source.at(line, 0).cast(), len * size as usize)
                }),
                (1, 1) => {
                    (0..lines).for_each(|line| ptr::copy_nonoverlapping(source.at(line, 0), self.at(line, 0), len))
                }
                (1, _) if source.between == 1 => {
                    transpose(source.start, source.along * size, self.start, self.between * size, len, lines)
                }
                (_, 1) if self.between == 1 => {
                    // A few positions at a time, so that the target's rows are finished while they are in the cache.
                    for first in (0..len).step_by(8) {
                        let (from, to) = (source.at(0, first), self.at(0, first));
                        transpose(from, source.between * size, to, self.along * size, lines, 8.min(len - first));
                    }
                }
                _ => {
                    for line in 0..lines {
                        (0..len).for_each(|position| *self.at(line, position) = *source.at(line, position));
                    }
                }
            }
        }
    }
}

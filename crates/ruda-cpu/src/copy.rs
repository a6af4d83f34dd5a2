//! The copies that `memcpy` is slow at: short ones, and those whose target will not stay in the cache.

use std::{iter, ptr};

/// Copies bytes, with no call if they are few.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_run(target: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: by the contract.
    unsafe { copy_runs(iter::once((target, source)), bytes) }
}

/// The same for several targets and sources, which share the choice of moves. The last move overlaps the one before.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`], for each pair.
#[inline(always)]
pub unsafe fn copy_runs(runs: impl Iterator<Item = (*mut u8, *const u8)>, bytes: usize) {
    macro_rules! moves {
        ($size:literal, $count:expr) => {
            for (target, source) in runs {
                let copy = |at| target.add(at).cast::<[u8; $size]>().write(source.add(at).cast::<[u8; $size]>().read());
                (0..$count - 1).for_each(|index| copy(index * $size));
                copy(bytes - $size);
            }
        };
    }
    // SAFETY: by the contract; each move lies within its runs.
    unsafe {
        match bytes {
            2..4 => moves!(2, 2),
            4..8 => moves!(4, 2),
            8..16 => moves!(8, 2),
            16..32 => moves!(16, 2),
            32..=64 => moves!(32, 2),
            65..=96 => moves!(32, 3),
            97..=1024 => moves!(32, bytes.div_ceil(32)),
            _ => runs.for_each(|(target, source)| ptr::copy_nonoverlapping(source, target, bytes)),
        }
    }
}

/// Copies bytes, whose whole cache lines go straight to memory. [`publish_copies`] must follow.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`]. Nothing touches the target until the copies are published.
#[inline(always)]
pub unsafe fn copy_past_cache(target: *mut u8, source: *const u8, bytes: usize) {
    let head = if cfg!(target_arch = "x86_64") { target.align_offset(64).min(bytes) } else { bytes };
    let tail = bytes - (bytes - head) % 64;
    // SAFETY: by the contract; the streamed stores are aligned, and SSE2 is part of x86-64.
    unsafe {
        ptr::copy_nonoverlapping(source, target, head);
        #[cfg(target_arch = "x86_64")]
        for line in (head..tail).step_by(64) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            for at in [0, 16, 32, 48].map(|at| line + at) {
                _mm_stream_si128(target.add(at).cast(), _mm_loadu_si128(source.add(at).cast()));
            }
        }
        ptr::copy_nonoverlapping(source.add(tail), target.add(tail), bytes - tail);
    }
}

/// Orders this thread's copies before its later writes.
#[inline]
pub fn publish_copies() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

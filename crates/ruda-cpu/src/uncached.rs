//! Writing memory without first reading it into the cache.

use std::ptr;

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

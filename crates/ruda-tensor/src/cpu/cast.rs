//! Casting one run of elements: the inner loop of every copy, and of packing in the libraries.

use ruda_core::{DType, Element, bf16, overlapping, with_element};
#[cfg(target_arch = "x86_64")]
use ruda_cpu::Isa;
use ruda_cpu::vectorized;

/// The copies of a repeated element that are written at a time.
const GROUP: usize = 16;

/// Evenly spaced elements in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The first element.
    pub start: *mut u8,
    /// The step, in elements.
    pub stride: isize,
}

impl Run {
    /// Elements with no gaps.
    #[inline]
    pub fn dense<T>(start: *const T) -> Self {
        Self { start: start.cast_mut().cast(), stride: 1 }
    }
}

/// The loop for one pair of dtypes.
#[derive(Clone, Copy)]
pub struct Cast(unsafe fn(Run, Run, usize));

impl Cast {
    /// The loop that writes `target` elements from `source` ones.
    #[inline]
    pub fn new(target: DType, source: DType) -> Self {
        use DType::*;
        Self(match (target, source) {
            _ if target == source => match target.size() {
                1 => copy::<1>,
                2 => copy::<2>,
                4 => copy::<4>,
                8 => copy::<8>,
                _ => copy::<16>,
            },
            #[cfg(target_arch = "x86_64")]
            (F32, F16) | (F16, F32) if Isa::current().is_ok_and(Isa::has_avx2) => f16c::find(target),
            // Only the casts that kernels lean on are compiled for each instruction set.
            (F32, BF16) => convert_vectorized::<f32, bf16>,
            (BF16, F32) => convert_vectorized::<bf16, f32>,
            (F32, F64) => convert_vectorized::<f32, f64>,
            (F64, F32) => convert_vectorized::<f64, f32>,
            (I16, I8) => convert_vectorized::<i16, i8>,
            _ => with_element!(target, T => with_element!(source, S => convert::<T, S>)),
        })
    }

    /// Casts `len` elements.
    ///
    /// # Safety
    /// Both runs hold `len` aligned elements of their dtypes, and do not overlap.
    #[inline]
    pub unsafe fn run(self, target: Run, source: Run, len: usize) {
        // SAFETY: by the contract, which every loop below shares.
        unsafe { (self.0)(target, source, len) }
    }
}

#[inline(always)]
unsafe fn map<T: Copy, S>(target: Run, source: Run, len: usize, read: impl Fn(*const S) -> T) {
    let (to, from) = (target.start.cast::<T>(), source.start.cast::<S>());
    // SAFETY: the runs hold `len` elements.
    unsafe {
        if target.stride == 1 && source.stride == 1 {
            (0..len).for_each(|i| to.add(i).write(read(from.add(i))));
        } else if target.stride == 1 && source.stride == 0 && len >= GROUP {
            let group = [read(from); GROUP];
            overlapping(len, GROUP).for_each(|start| to.add(start).cast::<[T; GROUP]>().write(group));
        } else {
            (0..len as isize).for_each(|i| to.offset(i * target.stride).write(read(from.offset(i * source.stride))));
        }
    }
}

unsafe fn copy<const BYTES: usize>(target: Run, source: Run, len: usize) {
    // SAFETY: the runs hold `len` elements of this size, and are disjoint.
    unsafe {
        if target.stride == 1 && source.stride == 1 {
            target.start.copy_from_nonoverlapping(source.start, len * BYTES);
        } else if target.stride == 1 && source.stride == 2 && BYTES == 4 {
            // A stride that is known is vectorised.
            let (to, from) = (target.start.cast::<u32>(), source.start.cast::<u32>());
            (0..len).for_each(|i| to.add(i).write_unaligned(from.add(2 * i).read_unaligned()));
        } else {
            map(target, source, len, |from: *const [u8; BYTES]| from.read());
        }
    }
}

#[inline(always)]
unsafe fn convert<T: Element, S: Element>(target: Run, source: Run, len: usize) {
    // SAFETY: the runs hold `len` elements of these types.
    unsafe { map(target, source, len, |from| S::read(from).to_scalar().to::<T>()) }
}

unsafe fn convert_vectorized<T: Element, S: Element>(target: Run, source: Run, len: usize) {
    vectorized(
        #[inline(always)]
        // SAFETY: the runs hold `len` elements of these types.
        || unsafe { convert::<T, S>(target, source, len) },
    );
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::{arch::x86_64::*, array};

    use ruda_core::{DType, f16, overlapping};
    use ruda_cpu::simd::prefetch;

    use super::{Isa, Run, map};

    /// The processor's own prefetcher stops at each page.
    const AHEAD: usize = 2048;
    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;

    /// The loop to float16 or from it. It needs AVX2.
    #[inline]
    pub(super) fn find(target: DType) -> unsafe fn(Run, Run, usize) {
        match (target, Isa::current().is_ok_and(Isa::has_avx512)) {
            (DType::F16, true) => narrow_by_sixteens,
            (DType::F16, false) => narrow,
            (_, true) => widen_by_sixteens,
            (_, false) => widen,
        }
    }

    #[target_feature(enable = "avx512f")]
    unsafe fn widen_by_sixteens(target: Run, source: Run, len: usize) {
        // SAFETY: the runs hold `len` elements of these types.
        unsafe {
            let vector = |to, from: *const f16| {
                prefetch(from.wrapping_add(AHEAD));
                _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
            };
            by_vectors::<_, _, 16>(target, source, len, vector).unwrap_or_else(|| widen(target, source, len));
        }
    }

    #[target_feature(enable = "avx512f")]
    unsafe fn narrow_by_sixteens(target: Run, source: Run, len: usize) {
        // SAFETY: the runs hold `len` elements of these types.
        unsafe {
            let vector =
                |to: *mut f16, from| _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<NEAREST>(_mm512_loadu_ps(from)));
            by_vectors::<_, _, 16>(target, source, len, vector).unwrap_or_else(|| narrow(target, source, len));
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn widen(target: Run, source: Run, len: usize) {
        // SAFETY: the runs hold `len` elements of these types.
        unsafe {
            let vector = |to, from: *const f16| _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
            if target.stride == 1 && !matches!(source.stride, 0 | 1) && len >= 8 {
                let (to, from) = (target.start.cast::<f32>(), source.start.cast::<f16>());
                for first in overlapping(len, 8) {
                    let gathered: [_; 8] = array::from_fn(|lane| *from.offset((first + lane) as isize * source.stride));
                    vector(to.add(first), gathered.as_ptr());
                }
                return;
            }
            let one = |from: *const f16| _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(from.read().to_bits().into())));
            by_vectors::<_, _, 8>(target, source, len, vector).unwrap_or_else(|| map(target, source, len, one));
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn narrow(target: Run, source: Run, len: usize) {
        // SAFETY: the runs hold `len` elements of these types.
        unsafe {
            let vector =
                |to: *mut f16, from| _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<NEAREST>(_mm256_loadu_ps(from)));
            let one = |from| f16::from_bits(_mm_cvtsi128_si32(_mm_cvtps_ph::<NEAREST>(_mm_load_ss(from))) as u16);
            by_vectors::<_, _, 8>(target, source, len, vector).unwrap_or_else(|| map(target, source, len, one));
        }
    }

    /// Unless the runs have gaps, or are shorter than a vector.
    #[inline(always)]
    fn by_vectors<T, S, const LANES: usize>(
        target: Run,
        source: Run,
        len: usize,
        vector: impl Fn(*mut T, *const S),
    ) -> Option<()> {
        let starts = (len >= LANES && target.stride == 1 && source.stride == 1).then(|| overlapping(len, LANES))?;
        for first in starts {
            vector(target.start.cast::<T>().wrapping_add(first), source.start.cast::<S>().wrapping_add(first));
        }
        Some(())
    }
}

//! 512-bit x86 vectors.

use std::arch::x86_64::*;

use ruda_core::{bf16, f16};

use super::{Pairs, Rectify, Vector, Widen, widen_own_lanes};

crate::target!(
    /// AVX-512 F, BW, DQ and VL.
    pub Avx512 = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,popcnt"
);

/// Sixteen `f32`.
#[derive(Clone, Copy)]
pub struct F32(pub __m512);

/// Eight `f64`.
#[derive(Clone, Copy)]
pub struct F64(pub __m512d);

/// Sixteen `i32`.
#[derive(Clone, Copy)]
pub struct I32(pub __m512i);

#[inline(always)]
fn mask(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Vector for F32 {
    type Target = Avx512;
    type Lane = f32;
    const LANES: usize = 16;

    intrinsics! {
        fn splat(lane: f32) -> Self = Self(_mm512_set1_ps(lane));
        fn load(source: *const f32) -> Self = Self(_mm512_loadu_ps(source));
        fn load_first(source: *const f32, count: usize) -> Self = Self(_mm512_maskz_loadu_ps(mask(count), source));
        fn store(self, target: *mut f32) = _mm512_storeu_ps(target, self.0);
        fn store_first(self, target: *mut f32, count: usize) = _mm512_mask_storeu_ps(target, mask(count), self.0);
        fn add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(_mm512_fmadd_ps(a.0, b.0, self.0));
        fn sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
    }
}

impl Vector for F64 {
    type Target = Avx512;
    type Lane = f64;
    const LANES: usize = 8;

    intrinsics! {
        fn splat(lane: f64) -> Self = Self(_mm512_set1_pd(lane));
        fn load(source: *const f64) -> Self = Self(_mm512_loadu_pd(source));
        fn load_first(source: *const f64, count: usize) -> Self =
            Self(_mm512_maskz_loadu_pd(mask(count) as u8, source));
        fn store(self, target: *mut f64) = _mm512_storeu_pd(target, self.0);
        fn store_first(self, target: *mut f64, count: usize) =
            _mm512_mask_storeu_pd(target, mask(count) as u8, self.0);
        fn add(self, other: Self) -> Self = Self(_mm512_add_pd(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(_mm512_fmadd_pd(a.0, b.0, self.0));
        fn sum(self) -> f64 = _mm512_reduce_add_pd(self.0);
    }
}

impl Vector for I32 {
    type Target = Avx512;
    type Lane = i32;
    const LANES: usize = 16;

    intrinsics! {
        fn splat(lane: i32) -> Self = Self(_mm512_set1_epi32(lane));
        fn load(source: *const i32) -> Self = Self(_mm512_loadu_epi32(source));
        fn load_first(source: *const i32, count: usize) -> Self =
            Self(_mm512_maskz_loadu_epi32(mask(count), source));
        fn store(self, target: *mut i32) = _mm512_storeu_epi32(target, self.0);
        fn store_first(self, target: *mut i32, count: usize) =
            _mm512_mask_storeu_epi32(target, mask(count), self.0);
        fn add(self, other: Self) -> Self = Self(_mm512_add_epi32(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = self.add(Self(_mm512_mullo_epi32(a.0, b.0)));
        fn sum(self) -> i32 = _mm512_reduce_add_epi32(self.0);
    }
}

widen_own_lanes!(F32: f32, F64: f64, I32: i32);

impl Widen<f16> for F32 {
    intrinsics! {
        fn widen(source: *const f16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(source.cast())));
        fn widen_first(source: *const f16, count: usize) -> Self =
            Self(_mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask(count), source.cast())));
    }
}

impl F32 {
    intrinsics! {
        fn from_bf16(halves: __m256i) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves))));
    }
}

impl Widen<bf16> for F32 {
    intrinsics! {
        fn widen(source: *const bf16) -> Self = Self::from_bf16(_mm256_loadu_si256(source.cast()));
        fn widen_first(source: *const bf16, count: usize) -> Self =
            Self::from_bf16(_mm256_maskz_loadu_epi16(mask(count), source.cast()));
    }
}

impl Widen<i8> for I32 {
    intrinsics! {
        fn widen(source: *const i8) -> Self = Self(_mm512_cvtepi8_epi32(_mm_loadu_si128(source.cast())));
        fn widen_first(source: *const i8, count: usize) -> Self =
            Self(_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8(mask(count), source)));
    }
}

impl Pairs for F32 {
    intrinsics! {
        fn firsts(self) -> Self = Self(_mm512_moveldup_ps(self.0));
        fn seconds(self) -> Self = Self(_mm512_movehdup_ps(self.0));
        fn times_i(self) -> Self =
            Self(_mm512_xor_ps(_mm512_permute_ps::<0b1011_0001>(self.0), _mm512_setr4_ps(-0.0, 0.0, -0.0, 0.0)));
    }
}

impl Pairs for F64 {
    intrinsics! {
        fn firsts(self) -> Self = Self(_mm512_movedup_pd(self.0));
        fn seconds(self) -> Self = Self(_mm512_permute_pd::<0xff>(self.0));
        fn times_i(self) -> Self =
            Self(_mm512_xor_pd(_mm512_permute_pd::<0x55>(self.0), _mm512_setr4_pd(-0.0, 0.0, -0.0, 0.0)));
    }
}

impl Rectify for F32 {
    intrinsics! {
        fn relu(self) -> Self = Self(_mm512_max_ps(_mm512_setzero_ps(), self.0));
    }
}

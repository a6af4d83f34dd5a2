//! 256-bit x86 vectors.

use std::{arch::x86_64::*, mem::transmute};

use ruda_core::{bf16, f16};

use super::{Pairs, Rectify, Vector, Widen, widen_own_lanes};

crate::target!(
    /// AVX2 with FMA and F16C.
    pub Avx2 = "avx2,fma,f16c,popcnt"
);

/// Eight `f32`.
#[derive(Clone, Copy)]
pub struct F32(pub __m256);

/// Four `f64`.
#[derive(Clone, Copy)]
pub struct F64(pub __m256d);

/// Eight `i32`.
#[derive(Clone, Copy)]
pub struct I32(pub __m256i);

intrinsics! {
    fn mask(words: usize) -> __m256i =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(words as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

impl Vector for F32 {
    type Target = Avx2;
    type Lane = f32;
    const LANES: usize = 8;

    intrinsics! {
        fn splat(lane: f32) -> Self = Self(_mm256_set1_ps(lane));
        fn load(source: *const f32) -> Self = Self(_mm256_loadu_ps(source));
        fn load_first(source: *const f32, count: usize) -> Self = Self(_mm256_maskload_ps(source, mask(count)));
        fn store(self, target: *mut f32) = _mm256_storeu_ps(target, self.0);
        fn store_first(self, target: *mut f32, count: usize) = _mm256_maskstore_ps(target, mask(count), self.0);
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(_mm256_fmadd_ps(a.0, b.0, self.0));
        fn sum(self) -> f32 = {
            let x = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let x = _mm_add_ps(x, _mm_movehl_ps(x, x));
            _mm_cvtss_f32(_mm_add_ss(x, _mm_movehdup_ps(x)))
        };
    }
}

impl Vector for F64 {
    type Target = Avx2;
    type Lane = f64;
    const LANES: usize = 4;

    intrinsics! {
        fn splat(lane: f64) -> Self = Self(_mm256_set1_pd(lane));
        fn load(source: *const f64) -> Self = Self(_mm256_loadu_pd(source));
        fn load_first(source: *const f64, count: usize) -> Self =
            Self(_mm256_maskload_pd(source, mask(2 * count)));
        fn store(self, target: *mut f64) = _mm256_storeu_pd(target, self.0);
        fn store_first(self, target: *mut f64, count: usize) =
            _mm256_maskstore_pd(target, mask(2 * count), self.0);
        fn add(self, other: Self) -> Self = Self(_mm256_add_pd(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = Self(_mm256_fmadd_pd(a.0, b.0, self.0));
        fn sum(self) -> f64 = {
            let x = _mm_add_pd(_mm256_castpd256_pd128(self.0), _mm256_extractf128_pd::<1>(self.0));
            _mm_cvtsd_f64(_mm_add_sd(x, _mm_unpackhi_pd(x, x)))
        };
    }
}

impl Vector for I32 {
    type Target = Avx2;
    type Lane = i32;
    const LANES: usize = 8;

    intrinsics! {
        fn splat(lane: i32) -> Self = Self(_mm256_set1_epi32(lane));
        fn load(source: *const i32) -> Self = Self(_mm256_loadu_si256(source.cast()));
        fn load_first(source: *const i32, count: usize) -> Self =
            Self(_mm256_maskload_epi32(source, mask(count)));
        fn store(self, target: *mut i32) = _mm256_storeu_si256(target.cast(), self.0);
        fn store_first(self, target: *mut i32, count: usize) =
            _mm256_maskstore_epi32(target, mask(count), self.0);
        fn add(self, other: Self) -> Self = Self(_mm256_add_epi32(self.0, other.0));
        fn add_product(self, a: Self, b: Self) -> Self = self.add(Self(_mm256_mullo_epi32(a.0, b.0)));
        fn sum(self) -> i32 = transmute::<__m256i, [i32; 8]>(self.0).into_iter().fold(0, i32::wrapping_add);
    }
}

widen_own_lanes!(F32: f32, F64: f64, I32: i32);

impl Widen<f16> for F32 {
    intrinsics! {
        fn widen(source: *const f16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(source.cast())));
    }
}

impl Widen<bf16> for F32 {
    intrinsics! {
        fn widen(source: *const bf16) -> Self = {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words)))
        };
    }
}

impl Widen<i8> for I32 {
    intrinsics! {
        fn widen(source: *const i8) -> Self = Self(_mm256_cvtepi8_epi32(_mm_loadu_si64(source.cast())));
    }
}

impl Pairs for F32 {
    intrinsics! {
        fn firsts(self) -> Self = Self(_mm256_moveldup_ps(self.0));
        fn seconds(self) -> Self = Self(_mm256_movehdup_ps(self.0));
        fn times_i(self) -> Self = {
            let signs = _mm256_setr_ps(-0.0, 0.0, -0.0, 0.0, -0.0, 0.0, -0.0, 0.0);
            Self(_mm256_xor_ps(_mm256_permute_ps::<0b1011_0001>(self.0), signs))
        };
    }
}

impl Pairs for F64 {
    intrinsics! {
        fn firsts(self) -> Self = Self(_mm256_movedup_pd(self.0));
        fn seconds(self) -> Self = Self(_mm256_permute_pd::<0b1111>(self.0));
        fn times_i(self) -> Self =
            Self(_mm256_xor_pd(_mm256_permute_pd::<0b0101>(self.0), _mm256_setr_pd(-0.0, 0.0, -0.0, 0.0)));
    }
}

impl Rectify for F32 {
    intrinsics! {
        fn relu(self) -> Self = Self(_mm256_max_ps(_mm256_setzero_ps(), self.0));
    }
}

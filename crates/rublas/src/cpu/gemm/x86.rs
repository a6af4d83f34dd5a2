//! x86 instructions that multiply and add several narrow steps of k in each lane.

use std::{arch::x86_64::*, mem::transmute};

use ruda_core::DType;
use ruda_cpu::{
    Isa,
    simd::{Vector, avx2, avx512},
    target,
};

use super::{
    amx,
    kernels::Tiles,
    microkernel::{MAX_ROWS, Multiplier},
    pack::Format,
};

target!(WithVnni = "avx512vnni,avx512f,avx512bw,avx512dq,avx512vl");
target!(WithBf16 = "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl");

macro_rules! multiplier {
    ($name:ident: $target:ty, $sums:path, |$sum:ident, $a:ident: $lane:ty, $b:ident| $body:expr $(, $start:item)?) => {
        struct $name;

        impl Multiplier for $name {
            type Target = $target;
            type Sums = $sums;

            #[inline(always)]
            unsafe fn add_product($sums($sum): $sums, $a: $lane, $sums($b): $sums) -> $sums {
                // SAFETY: the caller has the target, and any bits are a valid vector.
                $sums(unsafe { $body })
            }

            $($start)?
        }
    };
}

multiplier!(WordPairs256: avx2::Avx2, avx2::I32, |sums, a: i32, b| {
    _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_set1_epi32(a), b))
});
multiplier!(WordPairs512: avx512::Avx512, avx512::I32, |sums, a: i32, b| {
    _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_set1_epi32(a), b))
});
multiplier!(
    ByteQuads: WithVnni,
    avx512::I32,
    |sums, a: i32, b| _mm512_dpbusd_epi32(sums, b, _mm512_set1_epi32(a)),
    #[inline(always)]
    unsafe fn start(row_end: *const i32) -> avx512::I32 {
        // SAFETY: packing in a format with `unsigned_b` puts the row's correction there.
        unsafe { avx512::I32::splat(row_end.read()) }
    }
);
multiplier!(Bf16Pairs: WithBf16, avx512::F32, |sums, a: f32, b| {
    _mm512_dpbf16_ps(sums, transmute::<__m512, __m512bh>(b), transmute::<__m512, __m512bh>(_mm512_set1_ps(a)))
});

/// Kernels that beat widening these operands to `sum`, if there are any.
#[inline]
pub(super) fn narrow_tiles(isa: Isa, sum: DType, operands: [DType; 2]) -> Option<&'static Tiles> {
    use DType::*;
    const WORDS: Format = Format { dtype: I16, group: 2, unsigned_b: false };
    const BYTES: Format = Format { dtype: I8, group: 4, unsigned_b: true };
    const HALVES: Format = Format { dtype: BF16, group: 2, unsigned_b: false };
    match (sum, operands, isa) {
        (F32, [BF16, BF16], Isa::Avx512Amx) => Some(const { &amx::tiles::<true>(HALVES) }),
        (I32, [I8 | Bool, I8 | Bool], Isa::Avx512Amx) => {
            Some(const { &amx::tiles::<false>(Format { unsigned_b: false, ..BYTES }) })
        }
        (F32, [BF16, BF16], Isa::Avx512Bf16) => Some(const { &Tiles::of::<Bf16Pairs, f32, 4>(MAX_ROWS, HALVES) }),
        (I32, [I8 | Bool, I8 | Bool], Isa::Avx512Vnni | Isa::Avx512Bf16) => {
            Some(const { &Tiles::of::<ByteQuads, i32, 4>(MAX_ROWS, BYTES) })
        }
        (I32, [Bool | U8 | I8 | I16, Bool | U8 | I8 | I16], _) if isa.has_avx2() => Some(if isa.has_avx512() {
            const { &Tiles::of::<WordPairs512, i32, 4>(MAX_ROWS, WORDS) }
        } else {
            const { &Tiles::of::<WordPairs256, i32, 2>(MAX_ROWS, WORDS) }
        }),
        _ => None,
    }
}

//! The simplest functions of float16, which are widened in registers. The engine's casts would outlast them.

use std::{arch::x86_64::*, array, mem::transmute};

use ruda_core::{DType, Scalar, f16};
use ruda_cpu::Isa;
use ruda_tensor::{Operand, Traversal, cpu::Loop};

use crate::{Function::*, elementwise::Kernel};

const LANES: usize = 8;

/// A loop with the results of the kernel's own, if everything in the traversal is float16.
#[inline]
pub(super) fn find(traversal: &Traversal, kernel: Kernel) -> Option<Loop> {
    let is_half = |input: &Operand| match input.scalar() {
        Some(number) => Scalar::from(number.to::<f16>()).equals(number.to()),
        None => input.dtype() == DType::F16,
    };
    let suits = traversal.target.dtype() == DType::F16 && kernel.dtype == DType::F32;
    if !(suits && traversal.inputs.iter().all(is_half) && Isa::current().is_ok_and(Isa::has_avx2)) {
        return None;
    }
    macro_rules! widened {
        ($function:expr) => {
            // SAFETY: the processor has AVX2, and the engine gives runs of float16.
            |runs, len| unsafe { run(runs, len, $function) }
        };
    }
    let run = match kernel.function {
        Add => widened!(|[a, b]| _mm256_add_ps(a, b)),
        Subtract => widened!(|[a, b]| _mm256_sub_ps(a, b)),
        Multiply => widened!(|[a, b]| _mm256_mul_ps(a, b)),
        Divide => widened!(|[a, b]| _mm256_div_ps(a, b)),
        // These instructions give `b` if either is NaN.
        Minimum => widened!(|[a, b]| _mm256_blendv_ps(_mm256_min_ps(a, b), a, _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a))),
        Maximum => widened!(|[a, b]| _mm256_blendv_ps(_mm256_max_ps(a, b), a, _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a))),
        Square => widened!(|[x]| _mm256_mul_ps(x, x)),
        // The compiler would turn `f32::ceil` and the like back into one float16 at a time.
        Ceil => widened!(|[x]| _mm256_round_ps::<_MM_FROUND_TO_POS_INF>(x)),
        Floor => widened!(|[x]| _mm256_round_ps::<_MM_FROUND_TO_NEG_INF>(x)),
        Rint => widened!(|[x]| _mm256_round_ps::<_MM_FROUND_TO_NEAREST_INT>(x)),
        Trunc => widened!(|[x]| _mm256_round_ps::<_MM_FROUND_TO_ZERO>(x)),
        _ => return None,
    };
    Some(Loop { dtypes: [DType::F16; 4], cost: 1, works_in_place: true, run })
}

/// The runs are a result and `N` inputs, each of `len` elements.
#[target_feature(enable = "avx2,f16c")]
unsafe fn run<const N: usize>(runs: [*mut u8; 4], len: usize, function: impl Fn([__m256; N]) -> __m256) {
    // SAFETY: a vector is its lanes, and any bits are a float.
    let vector = |inputs: [[f16; LANES]; N]| unsafe {
        let wide = array::from_fn(|input| _mm256_cvtph_ps(transmute::<[f16; LANES], __m128i>(inputs[input])));
        transmute::<__m128i, [f16; LANES]>(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(function(wide)))
    };
    let (at, rest) = (|run: usize, first: usize| runs[run].cast::<f16>().wrapping_add(first), len % LANES);
    // SAFETY: by the contract. A vector is read before it is written.
    unsafe {
        for first in (0..len - rest).step_by(LANES) {
            let inputs = array::from_fn(|input| at(1 + input, first).cast::<[f16; LANES]>().read());
            at(0, first).cast::<[f16; LANES]>().write(vector(inputs));
        }
        if rest > 0 {
            let mut inputs = [[f16::ONE; LANES]; N];
            for (index, input) in inputs.iter_mut().enumerate() {
                input.as_mut_ptr().copy_from_nonoverlapping(at(1 + index, len - rest), rest);
            }
            at(0, len - rest).copy_from_nonoverlapping(vector(inputs).as_ptr(), rest);
        }
    }
}

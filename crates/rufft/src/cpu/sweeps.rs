//! What is done to a line in the cache, before and after its transform.

use std::array;

use ruda_core::Complex;

use super::Part;
use crate::roots::Roots;

const RUN: usize = 32;

/// Multiplies the real and the imaginary parts.
#[inline(always)]
pub(super) fn rescale<T: Part>(line: &mut [Complex<T>], factors: [f64; 2]) {
    if factors != [1.0; 2] {
        let [re, im] = factors.map(T::of);
        line.iter_mut().for_each(|z| *z = Complex::new(z.re * re, z.im * im));
    }
}

/// Multiplies element k by root `first + step * k`, which is below the order.
#[inline(always)]
pub(super) fn twist<T: Part>(line: &mut [Complex<T>], roots: &Roots, first: usize, step: usize) {
    let within: [_; RUN] = array::from_fn(|k| T::complex(roots.at(step * k.min(line.len() - 1))));
    for (index, run) in line.chunks_mut(RUN).enumerate() {
        let start = T::complex(roots.at(first + step * index * RUN));
        run.iter_mut().zip(&within).for_each(|(z, root)| *z = *z * (start * root));
    }
}

/// Goes between the transform of pairs of reals and twice that of the reals. `high` mirrors `low`, from its end.
#[inline(always)]
pub(super) fn untangle<T: Part>(low: &mut [Complex<T>], high: &mut [Complex<T>], turns: &[Complex<T>], factor: T) {
    for ((a, b), turn) in low.iter_mut().zip(high.iter_mut().rev()).zip(turns) {
        let (even, odd) = (*a + b.conj(), (*a - b.conj()) * turn);
        (*a, *b) = ((even + odd) * factor, (even - odd).conj() * factor);
    }
}

//! The CPU backend. A piece of the stream is made in the cache, and then turned into values.

use std::{f64::consts::FRAC_PI_2, mem::MaybeUninit, slice};

use ruda_core::{DType, Element, Result};
use ruda_cpu::{
    math::{self, Real},
    try_parallel_ranges, vectorized,
};
use ruda_tensor::{
    Tensor,
    cpu::{Cast, Run},
};

use crate::{State, law::Law};

const PIECE_BLOCKS: usize = 256;
const TASK_PIECES: usize = 8;

/// A float, and the bits that one is made from.
trait Drawn: Real + Element {
    type Word: Copy + Into<u64>;
    /// In [0, 1).
    fn unit(word: Self::Word) -> Self;
    /// In (0, 1], and finer near zero.
    fn positive(word: Self::Word) -> Self;
}

impl Drawn for f32 {
    type Word = u32;

    #[inline(always)]
    fn unit(word: u32) -> Self {
        (word >> 8) as i32 as f32 / (1 << 24) as f32
    }

    #[inline(always)]
    fn positive(word: u32) -> Self {
        ((word >> 1) as i32 as f32 + 0.5) / (1u32 << 31) as f32
    }
}

impl Drawn for f64 {
    type Word = u64;

    #[inline(always)]
    fn unit(word: u64) -> Self {
        (word >> 11) as i64 as f64 / (1u64 << 53) as f64
    }

    #[inline(always)]
    fn positive(word: u64) -> Self {
        ((word >> 1) as i64 as f64 + 0.5) / (1u64 << 63) as f64
    }
}

/// Box and Muller's. The angle is within 45 degrees of an axis, which the second word's two low bits choose.
#[inline(always)]
fn normal_pair<T: Drawn>([first, second]: [T::Word; 2]) -> [T; 2] {
    let (radius, angle) =
        ((T::of(-2.0) * math::log(T::positive(first))).sqrt(), (T::unit(second) - T::of(0.5)) * T::of(FRAC_PI_2));
    let (square, mut cosine, mut sine) = (angle * angle, T::one(), T::one());
    for term in (1..if T::SINGLE { 5 } else { 9 }).rev() {
        let even = f64::from(2 * term);
        cosine = T::one() - cosine * (square * T::of(1.0 / (even * (even - 1.0))));
        sine = T::one() - sine * (square * T::of(1.0 / (even * (even + 1.0))));
    }
    let side = second.into() as u32;
    let (radius, sine) = (if side & 2 == 0 { radius } else { -radius }, sine * angle);
    [if side & 1 == 0 { cosine } else { sine } * radius, if side & 1 == 0 { sine } else { cosine } * radius]
}

/// Lemire's method. A word that would bias it is replaced by the one at its place under another key.
#[inline(always)]
fn below(span: u64, mut word: u64, again: impl Fn(u64) -> u64) -> u64 {
    let mut tries = 0;
    loop {
        let product = u128::from(word) * u128::from(span);
        if product as u64 >= span || product as u64 >= span.wrapping_neg() % span {
            return if span == 0 { word } else { (product >> 64) as u64 };
        }
        tries += 1;
        word = again(tries);
    }
}

/// Some values, and the blocks that they are made from.
struct Piece<'a> {
    state: State,
    blocks: &'a [[u64; 2]],
    len: usize,
    operand: Option<*mut u8>,
    target: *mut u8,
    dtype: DType,
}

impl Piece<'_> {
    /// The bits, as integers of any width or arrays of them.
    #[inline(always)]
    fn words<W>(&self) -> &[W] {
        // SAFETY: any bits are such a value, and none is more aligned than a block.
        unsafe { slice::from_raw_parts(self.blocks.as_ptr().cast(), size_of_val(self.blocks) / size_of::<W>()) }
    }

    /// Has `make` write whole blocks of values: in the target, or else in a buffer that is cast to it.
    #[inline(always)]
    fn write<T: Element>(&self, is_paired: bool, make: impl FnOnce(&mut [MaybeUninit<T>])) {
        let (mut buffer, len) = ([MaybeUninit::<T>::uninit(); 4 * PIECE_BLOCKS], self.len);
        let whole = len + usize::from(is_paired) * (len % 2);
        let is_direct = self.dtype == T::DTYPE && whole == len;
        // SAFETY: only this piece has these elements of the target, and `make` writes all that it is given.
        unsafe {
            make(if is_direct { slice::from_raw_parts_mut(self.target.cast(), len) } else { &mut buffer[..whole] });
            if !is_direct {
                Cast::new(self.dtype, T::DTYPE).run(Run::dense(self.target), Run::dense(buffer.as_ptr()), len);
            }
        }
    }

    #[inline(always)]
    fn map<W: Copy, T: Element>(&self, value: impl Fn(usize, W) -> T) {
        self.write(
            false,
            #[inline(always)]
            |values| {
                for (index, (slot, &word)) in values.iter_mut().zip(self.words()).enumerate() {
                    slot.write(value(index, word));
                }
            },
        );
    }

    #[inline(always)]
    fn floats<T: Drawn>(&self, law: Law) {
        let at_most = |x: T, top: T| if x < top { x } else { top };
        match law {
            Law::Uniform { low, range, top } => {
                let [low, range, top] = [low, range, top].map(T::of);
                self.map(|_, word| at_most(low + range * T::unit(word), top));
            }
            Law::Normal { loc, scale, top } => self.write(
                true,
                #[inline(always)]
                |values| {
                    let [loc, scale, top] = [loc, scale, top].map(T::of);
                    for (slots, &words) in values.as_chunks_mut::<2>().0.iter_mut().zip(self.words()) {
                        let [a, b] = normal_pair::<T>(words);
                        let placed = |z: T| Some(at_most(loc + scale * z, top)).filter(|&x| x > -top).unwrap_or(-top);
                        *slots = [MaybeUninit::new(placed(a)), MaybeUninit::new(placed(b))];
                    }
                },
            ),
            Law::Dropout { threshold, scale } => {
                let mut buffer = [MaybeUninit::<T>::uninit(); 4 * PIECE_BLOCKS];
                let (x, source) = (buffer.as_mut_ptr().cast::<T>(), self.operand.expect("dropout has an operand"));
                // SAFETY: the operand has the target's dtype and length, and the cast fills that much of the buffer.
                unsafe {
                    Cast::new(T::DTYPE, self.dtype).run(Run::dense(x), Run::dense(source), self.len);
                    let factor = |word: u32| if u64::from(word) < threshold { T::of(scale) } else { T::zero() };
                    self.map(|index, word| *x.add(index) * factor(word));
                }
            }
            _ => unreachable!("the other laws give no floats of their own"),
        }
    }

    #[inline(always)]
    fn draw(&self, law: Law) {
        match law {
            Law::Bits => self.map(|_, word: u32| word),
            Law::Bernoulli { threshold } => self.map(|_, word: u32| u64::from(word) < threshold),
            Law::Integers { low, span } => self.map(|index, word| {
                // SAFETY: the operand has a span for each value.
                let span = self.operand.map_or(span, |spans| unsafe { *spans.cast::<u64>().add(index) });
                let again = |tries| (self.state.advanced(index / 2).retried(tries).block() >> (index % 2 * 64)) as u64;
                low.wrapping_add(below(span, word, again))
            }),
            _ if self.dtype == DType::F64 => self.floats::<f64>(law),
            _ => self.floats::<f32>(law),
        }
    }
}

/// The tensors are contiguous, and apart.
pub(crate) fn fill(law: Law, state: State, operand: Option<&Tensor>, target: &Tensor) -> Result<()> {
    let (each, dtype, size) = (law.values_in_block(target.dtype()), target.dtype(), target.size());
    let total = law.blocks(target);
    try_parallel_ranges(total.div_ceil(PIECE_BLOCKS), TASK_PIECES, |pieces| {
        let mut blocks = [[0; 2]; PIECE_BLOCKS];
        for first in pieces.map(|piece| piece * PIECE_BLOCKS) {
            let (state, blocks) = (state.advanced(first), &mut blocks[..PIECE_BLOCKS.min(total - first)]);
            let start = |x: &Tensor| (x.address() + first * each * x.dtype().size()) as *mut u8;
            let (len, operand, target) =
                ((size - first * each).min(blocks.len() * each), operand.map(start), start(target));
            vectorized(
                #[inline(always)]
                || {
                    state.fill(blocks);
                    Piece { state, blocks, len, operand, target, dtype }.draw(law);
                },
            );
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::law::threshold;

    #[test]
    fn the_extreme_words_give_finite_normals() {
        let [x, y] = normal_pair::<f32>([0, 0]);
        assert!((x.hypot(y) - (64.0 * 2f32.ln()).sqrt()).abs() < 1e-5);
        assert_eq!(normal_pair::<f32>([u32::MAX; 2]), [0.0; 2]);
        assert!([0, u64::MAX].iter().all(|&word| normal_pair::<f64>([word; 2]).iter().all(|z| z.abs() < 10.0)));
    }

    #[test]
    fn the_extreme_words_respect_the_bounds() {
        assert!(f32::unit(u32::MAX) < 1.0 && f64::unit(u64::MAX) < 1.0);
        assert_eq!([threshold(0.0), threshold(1.0)], [0, 1 << 32]);
    }
}

//! Short, smooth transforms of several lines at once, one in each lane of a vector. Nothing is shuffled.
//!
//! The unsafe functions here need AVX2, and index only within a transform's own length.

use std::{array, slice};

use ruda_core::{Axis, Complex, Result, offsets_at, step_count};
use ruda_cpu::{
    simd::{Target, Vector, avx2::Avx2},
    transpose, try_parallel_ranges, with_scratch,
};

use super::{Part, moves::Strip};
use crate::{
    pass::{Form, Pass},
    roots::{root, untangler},
};

/// What a transform's lanes take at most. More would not stay in the level 2 cache.
const MOST_BYTES: usize = 128 << 10;
/// Up to this length, a call for each line costs more than its arithmetic.
const SHORT: usize = 27;
/// In the order that the stages take them.
const RADICES: [usize; 7] = [13, 11, 7, 5, 3, 4, 2];
const VECTOR_BYTES: usize = 32;
const TASK_BYTES: usize = 32 << 10;

/// A complex number of each line.
#[derive(Clone, Copy)]
#[repr(C)]
struct Lanes<V> {
    re: V,
    im: V,
}

impl<T: Part, V: Vector<Lane = T>> Lanes<V> {
    /// `self + factors * other`, part by part.
    #[inline(always)]
    unsafe fn with(self, factors: [T; 2], other: Self) -> Self {
        // SAFETY: by the module's contract.
        unsafe { Self { re: self.re.add_scaled(factors[0], other.re), im: self.im.add_scaled(factors[1], other.im) } }
    }

    #[inline(always)]
    unsafe fn scaled(self, factors: [T; 2]) -> Self {
        // SAFETY: by the module's contract.
        unsafe { Self { re: V::zero(), im: V::zero() }.with(factors, self) }
    }

    /// The sum, and the difference.
    #[inline(always)]
    unsafe fn both(self, other: Self) -> [Self; 2] {
        // SAFETY: by the module's contract.
        unsafe { [Self { re: self.re.add(other.re), im: self.im.add(other.im) }, self.with([-T::one(); 2], other)] }
    }

    /// `self + i * factor * other`.
    #[inline(always)]
    unsafe fn with_turned(self, factor: T, other: Self) -> Self {
        // SAFETY: by the module's contract.
        unsafe { self.with([-factor, factor], Self { re: other.im, im: other.re }) }
    }

    #[inline(always)]
    unsafe fn times(self, z: Complex<T>) -> Self {
        // SAFETY: by the module's contract.
        unsafe { self.scaled([z.re; 2]).with_turned(z.im, self) }
    }

    /// As `sweeps::untangle`, but that the second result is left conjugated.
    #[inline(always)]
    unsafe fn untangled(self, mirror: Self, turn: Complex<T>) -> [Self; 2] {
        let one = T::one();
        // SAFETY: by the module's contract.
        unsafe { self.with([one, -one], mirror).both(self.with([-one, one], mirror).times(turn)) }
    }
}

/// For 2, 4 or an odd prime, whose roots these are.
#[inline(always)]
unsafe fn butterfly<T: Part, V: Vector<Lane = T>, const R: usize>(x: &mut [Lanes<V>; R], roots: &[Complex<T>; R]) {
    let one = T::one();
    // SAFETY: by the module's contract.
    unsafe {
        if R == 2 {
            [x[0], x[1]] = x[0].both(x[1]);
        } else if R == 4 {
            let ([a, b], [c, d]) = (x[0].both(x[2 % R]), x[1].both(x[3 % R]));
            [x[0], x[2 % R]] = a.both(c);
            (x[1], x[3 % R]) = (b.with_turned(-one, d), b.with_turned(one, d));
        } else {
            let (first, mut pairs) = (x[0], [[x[0]; 2]; R]);
            for j in 1..R / 2 + 1 {
                pairs[j] = x[j].both(x[R - j]);
                x[0] = x[0].both(pairs[j][0])[0];
            }
            for k in 1..R / 2 + 1 {
                let (mut even, mut odd) =
                    (first.with([roots[k].re; 2], pairs[1][0]), pairs[1][1].scaled([roots[k].im; 2]));
                for j in 2..R / 2 + 1 {
                    let root = roots[j * k % R];
                    (even, odd) = (even.with([root.re; 2], pairs[j][0]), odd.with([root.im; 2], pairs[j][1]));
                }
                (x[k], x[R - k]) = (even.with_turned(one, odd), even.with_turned(-one, odd));
            }
        }
    }
}

/// Splits each transform into `radix` shorter ones, in place.
struct Stage<T> {
    radix: usize,
    /// The butterfly's own roots, and then those that follow each butterfly.
    roots: Vec<Complex<T>>,
}

impl<T: Part> Stage<T> {
    #[inline(always)]
    unsafe fn run<V: Vector<Lane = T>, const R: usize>(&self, values: &mut [Lanes<V>]) {
        let Some((&own, twists)) = self.roots.as_chunks::<R>().0.split_first() else { return };
        let count = twists.len();
        for block in values.chunks_exact_mut(R * count) {
            for (j, twists) in twists.iter().enumerate() {
                // SAFETY: by the module's contract.
                unsafe {
                    let start = block.as_mut_ptr().add(j);
                    let mut x = [*start; R];
                    for (r, slot) in x.iter_mut().enumerate() {
                        *slot = *start.add(r * count);
                    }
                    butterfly(&mut x, &own);
                    for r in 0..R {
                        *start.add(r * count) = if r > 0 && count > 1 { x[r].times(twists[r]) } else { x[r] };
                    }
                }
            }
        }
    }
}

pub(super) struct Abreast<T> {
    n: usize,
    form: Form,
    stages: Vec<Stage<T>>,
    /// Where the stages leave each frequency.
    places: Vec<u16>,
    /// Those that untangle pairs of reals.
    turns: Vec<Complex<T>>,
}

impl<T: Part> Abreast<T> {
    const LINES: usize = VECTOR_BYTES / size_of::<T>();

    /// Unless rustfft does better, as it does for longer complex lines whose length is made of twos and threes.
    pub(super) fn new(n: usize, form: Form) -> Option<Self> {
        let len = form.core_len(n);
        let is_awkward = len <= SHORT || RADICES.into_iter().any(|radix| radix > 4 && len.is_multiple_of(radix));
        let suits = form.is_packed(n) || is_awkward;
        if !suits || len < 2 || 2 * VECTOR_BYTES * len > MOST_BYTES {
            return None;
        }
        let (mut stages, mut places, mut rest) = (Vec::new(), vec![0], len);
        while rest > 1 {
            let radix = RADICES.into_iter().find(|&radix| rest.is_multiple_of(radix))?;
            let twists = (0..rest).map(|at| root(at / radix * (at % radix), rest));
            stages.push(Stage {
                radix,
                roots: (0..radix).map(|k| root(k, radix)).chain(twists).map(T::complex).collect(),
            });
            rest /= radix;
            places =
                (0..radix).flat_map(|digit| places.iter().map(move |place| place + (digit * rest) as u16)).collect();
        }
        let turns = (0..=len / 2).filter(|_| form.is_packed(n)).map(|k| T::complex(untangler(root(k, n)))).collect();
        Some(Self { n, form, stages, places, turns })
    }

    /// Whether the lines are dense, and enough to fill the lanes.
    pub(super) fn suits(pass: Pass) -> bool {
        pass.strides() == [1; 2]
            && pass.twist.is_none()
            && pass.lines().last().is_some_and(|inner| inner.len >= Self::LINES)
    }

    /// # Safety
    /// The processor has AVX2, and the pass suits.
    pub(super) unsafe fn run(&self, pass: Pass) -> Result<()> {
        let (mut lines, sides) = (pass.lines(), [pass.source, pass.target]);
        let (inner, parts) = (lines.pop().unwrap_or(Axis::UNIT), sides.map(|x| x.dtype().size() / size_of::<T>()));
        lines.push(inner.in_pieces(Self::LINES));
        let (tiles, fewest) = (step_count(&lines), TASK_BYTES / (2 * VECTOR_BYTES * self.places.len()));
        let strips = |tile: usize| {
            let offsets = offsets_at(&lines, tile.min(tiles - 1));
            [0, 1].map(|side| Strip {
                start: (sides[side].address() as *mut T).wrapping_offset(offsets[side] * parts[side] as isize),
                between: inner.strides[side] * parts[side] as isize,
                along: 1,
            })
        };
        try_parallel_ranges(tiles, fewest, |own| {
            with_scratch(|scratch| {
                for tile in own {
                    let count = Self::LINES.min(inner.len - tile % inner.len.div_ceil(Self::LINES) * Self::LINES);
                    let (own, shape) =
                        (strips(tile), [count, if self.form == Form::Complex { 2 * self.n } else { self.n }]);
                    // The processor fetches short lines ahead by itself.
                    let upcoming = (self.places.len() > SHORT).then(|| [strips(tile + 1)[0], own[1]]);
                    let meanwhile = |turn, turns| {
                        if let Some(strips) = upcoming {
                            strips.into_iter().for_each(|strip| strip.ask_for(shape, turn, turns));
                        }
                    };
                    // SAFETY: by the contract; only this tile has these lines.
                    unsafe {
                        Avx2::enter(
                            #[inline(always)]
                            || self.run_tile::<T::Avx2>(pass, own, count, scratch, meanwhile),
                        );
                    }
                }
            })
        })
    }

    /// The strips count reals. `meanwhile` is told each stage's turn, and their number.
    #[inline(always)]
    unsafe fn run_tile<V: Vector<Lane = T>>(
        &self,
        pass: Pass,
        [source, target]: [Strip<T>; 2],
        count: usize,
        scratch: *mut u8,
        meanwhile: impl Fn(usize, usize),
    ) {
        let (len, size, one) = (self.places.len(), size_of::<T>() as isize, T::one());
        let is_packed = self.form.is_packed(self.n);
        let [from, to] = [Form::FromReal, Form::ToReal].map(|real| if self.form == real { 1 } else { 2 });
        let [from, to] = [from * self.form.lens(self.n)[0], to * self.form.lens(self.n)[1]];
        // SAFETY: by the module's contract. The scratch is aligned, and holds two sets of lanes.
        unsafe {
            let [values, results] = array::from_fn(|set| {
                slice::from_raw_parts_mut(scratch.cast::<Lanes<V>>().add(set * (len + 9)), len + 1)
            });
            transpose(
                source.start,
                source.between * size,
                values.as_mut_ptr().cast(),
                VECTOR_BYTES as isize,
                count,
                from,
            );
            if self.form == Form::FromReal && !is_packed {
                for k in (0..len).rev() {
                    values[k] = Lanes { re: values.as_ptr().cast::<V>().add(k).read(), im: V::zero() };
                }
            }
            if pass.conjugates[0] {
                for z in &mut *values {
                    *z = z.scaled([one, -one]);
                }
            }
            if self.form == Form::ToReal && !is_packed {
                values[0].im = V::zero();
                for k in 1..=len / 2 {
                    values[len - k] = values[k].scaled([one, -one]);
                }
            } else if self.form == Form::ToReal {
                (values[0].im, values[len].im) = (V::zero(), V::zero());
                for (k, &turn) in self.turns.iter().enumerate() {
                    let [low, high] = values[k].untangled(values[len - k], turn);
                    (values[len - k], values[k]) = (high.scaled([one, -one]), low);
                }
            }
            for (turn, stage) in self.stages.iter().enumerate() {
                meanwhile(turn, self.stages.len());
                match stage.radix {
                    2 => stage.run::<V, 2>(&mut values[..len]),
                    3 => stage.run::<V, 3>(&mut values[..len]),
                    4 => stage.run::<V, 4>(&mut values[..len]),
                    5 => stage.run::<V, 5>(&mut values[..len]),
                    7 => stage.run::<V, 7>(&mut values[..len]),
                    11 => stage.run::<V, 11>(&mut values[..len]),
                    _ => stage.run::<V, 13>(&mut values[..len]),
                }
            }
            let untangles = self.form == Form::FromReal && is_packed;
            let [re, im] = pass.scales().map(|scale| T::of(if untangles { scale / 2.0 } else { scale }));
            if untangles {
                for (k, &turn) in self.turns.iter().enumerate() {
                    let [low, high] = [k, if k == 0 { 0 } else { len - k }].map(|k| usize::from(self.places[k]));
                    let [low, high] = values[low].untangled(values[high], turn);
                    (results[len - k], results[k]) = (high.scaled([re, -im]), low.scaled([re, im]));
                }
            } else if self.form == Form::ToReal && !is_packed {
                for (k, &place) in self.places.iter().enumerate() {
                    results.as_mut_ptr().cast::<V>().add(k).write(values[usize::from(place)].scaled([re; 2]).re);
                }
            } else {
                let factors = [re, if self.form == Form::ToReal { -im } else { im }];
                for (result, &place) in results.iter_mut().zip(&self.places) {
                    *result = values[usize::from(place)].scaled(factors);
                }
            }
            transpose(results.as_ptr().cast(), VECTOR_BYTES as isize, target.start, target.between * size, to, count);
        }
    }
}

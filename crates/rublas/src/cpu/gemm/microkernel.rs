//! The register tiles, written once for every instruction set and dtype.
//!
//! Every function here needs its [`Multiplier`]'s target, and the memory that its argument describes.

use std::{array, marker::PhantomData};

use ruda_cpu::simd::{Rectify, Target, Vector, Widen, prefetch, prefetch_far};

/// The most rows that a tile of vectors has.
pub(super) const MAX_ROWS: usize = 6;
/// The most rows of `a` that [`dots`] takes.
pub(super) const MAX_DOT_ROWS: usize = 4;
/// How far ahead of its loads of `b` a kernel prefetches, in bytes.
pub(super) const PREFETCH_DISTANCE: usize = 512;

const CACHE_LINE: usize = 64;

type Lane<M> = <<M as Multiplier>::Sums as Vector>::Lane;

/// One multiply-add instruction. A lane of an operand may hold several narrow steps of k.
pub(super) trait Multiplier {
    type Target: Target;
    type Sums: Vector;
    /// Its tiles look ahead, and apply a strip's [`Finish`].
    const READS_PANELS: bool = false;

    /// What a row's sums start from, given the lane after its last.
    #[inline(always)]
    unsafe fn start(_row_end: *const Lane<Self>) -> Self::Sums {
        // SAFETY: the caller has the target.
        unsafe { Self::Sums::zero() }
    }

    unsafe fn add_product(sums: Self::Sums, a: Lane<Self>, b: Self::Sums) -> Self::Sums;

    #[inline(always)]
    unsafe fn relu(sums: Self::Sums) -> Self::Sums {
        sums
    }
}

/// A vector's own multiply-add.
pub(super) struct Plain<V>(PhantomData<V>);

impl<V: Vector> Multiplier for Plain<V> {
    type Target = V::Target;
    type Sums = V;

    #[inline(always)]
    unsafe fn add_product(sums: V, a: V::Lane, b: V) -> V {
        // SAFETY: the caller has the target.
        unsafe { sums.add_scaled(a, b) }
    }
}

/// The same, for a network's float32 weights. They were packed long ago, and have left the cache.
pub(super) struct OfPanels<V>(PhantomData<V>);

impl<V: Rectify> Multiplier for OfPanels<V> {
    type Target = V::Target;
    type Sums = V;
    const READS_PANELS: bool = true;

    #[inline(always)]
    unsafe fn add_product(sums: V, a: f32, b: V) -> V {
        // SAFETY: the caller has the target.
        unsafe { sums.add_scaled(a, b) }
    }

    #[inline(always)]
    unsafe fn relu(sums: V) -> V {
        // SAFETY: the caller has the target.
        unsafe { sums.relu() }
    }
}

/// What tiles ask the level 2 cache for as they go, and by how many bytes that moves with each step and each tile.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub(super) start: *const u8,
    pub(super) step: usize,
    pub(super) tile: isize,
}

/// What is done to a tile's last sums while they are still in registers.
#[derive(Clone, Copy, Default)]
pub(super) struct Finish {
    /// The address of a row of addends, or zero.
    pub(super) bias: usize,
    /// The bytes from each sum to another addend, or zero.
    pub(super) residual: isize,
    pub(super) relu: bool,
}

/// A few rows of `a` times all the columns of `b`. Pitches are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    /// Lanes in each row of `a`, which are dense.
    pub(super) depth: usize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "vector kernels know theirs"))]
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) a: *const u8,
    pub(super) a_pitch: isize,
    pub(super) b: *const u8,
    /// Between rows for [`tiles`], and between columns for [`dots`].
    pub(super) b_pitch: isize,
    /// From the columns of one tile to those of the next.
    pub(super) b_panel: isize,
    /// What a tile of one row has for [`PREFETCH_DISTANCE`].
    pub(super) b_distance: isize,
    pub(super) ahead: Ahead,
    pub(super) finish: Finish,
    pub(super) sums: *mut u8,
    pub(super) sums_pitch: isize,
    /// Add to the sums, not overwrite them.
    pub(super) accumulate: bool,
}

pub(super) type StripKernel = unsafe fn(&Strip);

/// Runs a strip as outer products, for a `b` with dense rows of `B`.
pub(super) unsafe fn tiles<M, B, const ROWS: usize, const VECTORS: usize>(strip: &Strip)
where
    M: Multiplier<Sums: Widen<B>>,
    B: Copy + Default,
{
    // SAFETY: by the module's contract; the tiles cover the strip's columns exactly.
    unsafe {
        M::Target::enter(
            #[inline(always)]
            || {
                let (lanes, mut strip) = (M::Sums::LANES, *strip);
                let (mut b, mut sums, mut left) = (strip.b.cast::<B>(), strip.sums.cast::<Lane<M>>(), strip.columns);
                while left >= VECTORS * lanes {
                    tile::<M, B, ROWS, VECTORS, false>(&strip, b, sums, lanes);
                    strip.ahead.start = strip.ahead.start.wrapping_offset(strip.ahead.tile);
                    (b, sums) = (b.wrapping_byte_offset(strip.b_panel), sums.add(VECTORS * lanes));
                    left -= VECTORS * lanes;
                }
                if VECTORS > 2 && left >= 2 * lanes {
                    tile::<M, B, ROWS, 2, false>(&strip, b, sums, lanes);
                    (b, sums, left) = (b.add(2 * lanes), sums.add(2 * lanes), left - 2 * lanes);
                }
                for first in (0..left).step_by(lanes) {
                    tile::<M, B, ROWS, 1, true>(
                        &strip,
                        b.wrapping_add(first),
                        sums.add(first),
                        lanes.min(left - first),
                    );
                }
            },
        );
    }
}

/// A `RAGGED` tile has only `lanes` lanes in its vector.
#[inline(always)]
unsafe fn tile<M, B, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
    strip: &Strip,
    mut b: *const B,
    target: *mut Lane<M>,
    lanes: usize,
) where
    M: Multiplier<Sums: Widen<B>>,
    B: Copy + Default,
{
    let (width, mut next, Finish { bias, residual, relu }) = (M::Sums::LANES, strip.ahead.start, strip.finish);
    let distance = if ROWS == 1 { strip.b_distance } else { PREFETCH_DISTANCE as isize };
    let biases = (bias + (target as usize - strip.sums as usize)) as *const Lane<M>;
    let a: [*const Lane<M>; ROWS] = array::from_fn(|row| strip.a.wrapping_offset(row as isize * strip.a_pitch).cast());
    let target =
        |row: usize, vector| target.wrapping_byte_offset(row as isize * strip.sums_pitch).wrapping_add(vector * width);
    // SAFETY: by the module's contract; every access is to one of the tile's rows, columns and steps.
    unsafe {
        let mut sums = [[M::Sums::zero(); VECTORS]; ROWS];
        for row in 0..ROWS {
            sums[row] = [M::start(a[row].wrapping_add(strip.depth)); VECTORS];
            (0..VECTORS).for_each(|vector| prefetch(target(row, vector + 1).wrapping_sub(1)));
        }
        if M::READS_PANELS && residual != 0 {
            for row in 0..ROWS {
                (0..VECTORS).for_each(|vector| prefetch_far(target(row, vector).wrapping_byte_offset(residual)));
            }
        }
        macro_rules! step {
            ($step:expr) => {{
                let mut loaded = [M::Sums::zero(); VECTORS];
                for (vector, slot) in loaded.iter_mut().enumerate() {
                    *slot = if RAGGED { Widen::widen_first(b, lanes) } else { Widen::widen(b.add(vector * width)) };
                }
                for line in 0..(VECTORS * width * size_of::<B>()).div_ceil(CACHE_LINE) {
                    prefetch(b.wrapping_byte_offset(distance).wrapping_byte_add(line * CACHE_LINE));
                }
                if M::READS_PANELS {
                    prefetch_far(next);
                    next = next.wrapping_add(strip.ahead.step);
                }
                for row in 0..ROWS {
                    let factor = a[row].add($step).read_unaligned();
                    for vector in 0..VECTORS {
                        sums[row][vector] = M::add_product(sums[row][vector], factor, loaded[vector]);
                    }
                }
                b = b.wrapping_byte_offset(strip.b_pitch);
            }};
        }
        let unrolled = if RAGGED { 0 } else { strip.depth / 2 };
        for pair in 0..unrolled {
            step!(2 * pair);
            step!(2 * pair + 1);
        }
        for last in 2 * unrolled..strip.depth {
            step!(last);
        }
        // The sums stay in registers only while each loop over them is short enough to be unrolled.
        macro_rules! each {
            ($condition:expr, |$sum:ident, $row:ident, $vector:ident| $body:expr) => {
                if $condition {
                    for $row in 0..ROWS {
                        for $vector in 0..VECTORS {
                            let $sum = sums[$row][$vector];
                            sums[$row][$vector] = $body;
                        }
                    }
                }
            };
        }
        macro_rules! load {
            ($at:expr) => {
                if RAGGED { Vector::load_first($at, lanes) } else { Vector::load($at) }
            };
        }
        let addend = |row, vector| target(row, vector).wrapping_byte_offset(residual);
        each!(strip.accumulate, |sum, row, vector| sum.add(load!(target(row, vector))));
        each!(M::READS_PANELS && bias != 0, |sum, row, vector| sum.add(load!(biases.add(vector * width))));
        each!(M::READS_PANELS && residual != 0, |sum, row, vector| sum.add(load!(addend(row, vector))));
        each!(M::READS_PANELS && relu, |sum, row, vector| M::relu(sum));
        for (row, sums) in sums.into_iter().enumerate() {
            for (vector, sum) in sums.into_iter().enumerate() {
                if RAGGED { sum.store_first(target(row, vector), lanes) } else { sum.store(target(row, vector)) }
            }
        }
    }
}

/// Runs a strip as inner products, for a `b` with dense columns of `B`.
pub(super) unsafe fn dots<V, B, const ROWS: usize, const COLUMNS: usize>(strip: &Strip)
where
    V: Widen<B>,
    B: Copy + Default,
{
    // SAFETY: by the module's contract; the groups cover the strip's columns exactly.
    unsafe {
        V::Target::enter(
            #[inline(always)]
            || {
                let grouped = strip.columns - strip.columns % COLUMNS;
                for first in (0..grouped).step_by(COLUMNS) {
                    dot_group::<V, B, ROWS, COLUMNS>(strip, first);
                }
                for last in grouped..strip.columns {
                    dot_group::<V, B, ROWS, 1>(strip, last);
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn dot_group<V, B, const ROWS: usize, const COLUMNS: usize>(strip: &Strip, first: usize)
where
    V: Widen<B>,
    B: Copy + Default,
{
    let a: [*const V::Lane; ROWS] = array::from_fn(|row| strip.a.wrapping_offset(row as isize * strip.a_pitch).cast());
    let b: [*const B; COLUMNS] =
        array::from_fn(|column| strip.b.wrapping_offset((first + column) as isize * strip.b_pitch).cast());
    // SAFETY: by the module's contract; every access is to one of the group's rows, columns and steps.
    unsafe {
        let mut sums = [[V::zero(); COLUMNS]; ROWS];
        macro_rules! step {
            ($at:expr, $load:ident, $widen:ident $(, $lanes:expr)?) => {{
                let mut loaded = [V::zero(); COLUMNS];
                for column in 0..COLUMNS {
                    loaded[column] = V::$widen(b[column].add($at) $(, $lanes)?);
                    prefetch(b[column].add($at).wrapping_byte_add(PREFETCH_DISTANCE));
                }
                for row in 0..ROWS {
                    if COLUMNS == 1 {
                        prefetch(a[row].add($at).wrapping_byte_add(PREFETCH_DISTANCE));
                    }
                    let factors = V::$load(a[row].add($at) $(, $lanes)?);
                    for column in 0..COLUMNS {
                        sums[row][column] = sums[row][column].add_product(factors, loaded[column]);
                    }
                }
            }};
        }
        let (whole, rest) = (strip.depth / V::LANES, strip.depth % V::LANES);
        for vector in 0..whole {
            step!(vector * V::LANES, load, widen);
        }
        if rest > 0 {
            step!(whole * V::LANES, load_first, widen_first, rest);
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let targets = strip.sums.offset(row as isize * strip.sums_pitch).cast::<V::Lane>().add(first);
            for (column, sum) in sums.into_iter().enumerate() {
                let target = targets.add(column);
                target.write(if strip.accumulate { sum.add(V::load_first(target, 1)) } else { sum }.sum());
            }
        }
    }
}

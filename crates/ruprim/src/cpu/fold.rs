//! The ways of combining elements, and the vectorised loops that reductions are built from.

use std::{array, hint::select_unpredictable, marker::PhantomData};

use ruda_core::{DType, Element, c64, c128, overlapping, pieces};
use ruda_cpu::{simd::prefetch, streamed};

use super::{elements, loops::Flag, number::Number, shared};
use crate::reduce::Fold;

const CACHE_LINE: usize = 64;
/// The processor's own prefetcher stops at each page.
const PREFETCH_DISTANCE: usize = 4096;
/// Up to so many results side by side, a loop over them is mostly its start and its end. So they go in groups.
const NARROW_RESULTS: usize = 63;
const GROUP: usize = 8;

/// An associative and commutative way to combine elements.
pub(super) trait Folder: Sized {
    type In: Copy;
    /// It starts with the result.
    type State: Copy;
    const RESULT: DType;
    const START: Self::State;
    /// The compiler gives up on vectorising 64 of its merges side by side.
    const COMPARES: bool = false;
    const ACROSS: unsafe fn(*mut u8, &Leaf) = across::<Self>;

    fn lift(x: Self::In, center: Self::In, position: i64) -> Self::State;
    fn merge(a: Self::State, b: Self::State) -> Self::State;

    /// Like `merge`, for a `later` whose positions all follow.
    #[inline(always)]
    fn extend(earlier: Self::State, later: Self::State) -> Self::State {
        Self::merge(earlier, later)
    }

    /// Folds a run, whose positions are `step` apart from `first` on.
    #[inline(always)]
    fn run(values: &[Self::In], center: Self::In, _first: i64, _step: i64) -> Self::State {
        // Enough sums side by side to hide an addition's latency. They are added pairwise at the end.
        let (state, rest) = match size_of::<Self::State>() {
            1 | 2 => in_lanes::<Self, 128>(values, center),
            4 if !Self::COMPARES => in_lanes::<Self, 64>(values, center),
            4 | 8 => in_lanes::<Self, 32>(values, center),
            _ => in_lanes::<Self, 8>(values, center),
        };
        let (more, rest) = in_lanes::<Self, 8>(rest, center);
        Self::merge(state, rest.iter().fold(more, |state, &x| Self::merge(state, Self::lift(x, center, 0))))
    }
}

/// Folds the whole groups of `LANES`, and returns the rest.
#[inline(always)]
fn in_lanes<F: Folder, const LANES: usize>(values: &[F::In], center: F::In) -> (F::State, &[F::In]) {
    let (groups, rest) = values.as_chunks::<LANES>();
    if groups.is_empty() {
        return (F::START, rest);
    }
    let mut lanes = [F::START; LANES];
    for group in groups {
        for line in (0..size_of_val(group)).step_by(CACHE_LINE) {
            prefetch(group.as_ptr().wrapping_byte_add(line + PREFETCH_DISTANCE));
        }
        for lane in 0..LANES {
            lanes[lane] = F::merge(lanes[lane], F::lift(group[lane], center, 0));
        }
    }
    // Through memory, or else the vectoriser shapes the loop above to suit this narrow end.
    let mut lanes = std::hint::black_box(lanes);
    for half in [64, 32, 16, 8, 4, 2, 1] {
        for lane in 0..if half < LANES { half } else { 0 } {
            lanes[lane] = F::merge(lanes[lane], lanes[lane + half]);
        }
    }
    (lanes[0], rest)
}

macro_rules! operators {
    ($($name:ident: $start:ident, $merge:ident, $compares:literal;)*) => {$(
        pub(super) struct $name<T>(PhantomData<T>);

        impl<T: Number> Folder for $name<T> {
            type In = T;
            type State = T;
            const RESULT: DType = T::DTYPE;
            const START: T = T::$start;
            const COMPARES: bool = $compares;

            #[inline(always)]
            fn lift(x: T, _: T, _: i64) -> T {
                x
            }

            #[inline(always)]
            fn merge(a: T, b: T) -> T {
                a.$merge(b)
            }
        }
    )*};
}

operators! {
    Sum: ZERO, plus, false;
    Prod: ONE, times, false;
    Min: HIGHEST, lesser, true;
    Max: LOWEST, greater, true;
}

struct Count;

impl Folder for Count {
    type In = Flag;
    type State = i64;
    const RESULT: DType = DType::I64;
    const START: i64 = 0;

    #[inline(always)]
    fn lift(x: Flag, _: Flag, _: i64) -> i64 {
        x.is_set().into()
    }

    #[inline(always)]
    fn merge(a: i64, b: i64) -> i64 {
        a.wrapping_add(b)
    }

    #[inline(always)]
    fn run(values: &[Flag], _: Flag, _: i64, _: i64) -> i64 {
        Flag::count(values) as i64
    }
}

struct Squares<T>(PhantomData<T>);

macro_rules! squares {
    ($($type:ty => $part:ty, |$gap:ident| $square:expr;)*) => {$(
        impl Folder for Squares<$type> {
            type In = $type;
            type State = $part;
            const RESULT: DType = <$part>::DTYPE;
            const START: $part = 0.0;

            #[inline(always)]
            fn lift(x: $type, center: $type, _: i64) -> $part {
                let $gap = x - center;
                $square
            }

            #[inline(always)]
            fn merge(a: $part, b: $part) -> $part {
                a + b
            }
        }
    )*};
}

squares! {
    f32 => f32, |gap| gap * gap;
    f64 => f64, |gap| gap * gap;
    c64 => f32, |gap| gap.norm_sqr();
    c128 => f64, |gap| gap.norm_sqr();
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Candidate<T> {
    position: i64,
    value: T,
}

#[inline(always)]
fn beats<T: Number, const GREATEST: bool>(x: T, y: T) -> bool {
    (if GREATEST { y.is_below(x) } else { x.is_below(y) }) | (x.is_nan() & !y.is_nan())
}

/// The first position of what `F`, a minimum or a maximum, gives.
struct Position<F, const GREATEST: bool>(PhantomData<F>);

impl<T: Number, F: Folder<In = T, State = T>, const GREATEST: bool> Folder for Position<F, GREATEST> {
    type In = T;
    type State = Candidate<T>;
    const RESULT: DType = DType::I64;
    const START: Candidate<T> = Candidate { position: i64::MAX, value: F::START };
    const ACROSS: unsafe fn(*mut u8, &Leaf) = positions_across::<T, GREATEST>;

    #[inline(always)]
    fn lift(value: T, _: T, position: i64) -> Candidate<T> {
        Candidate { position, value }
    }

    #[inline(always)]
    fn merge(a: Candidate<T>, b: Candidate<T>) -> Candidate<T> {
        if a.position < b.position { Self::extend(a, b) } else { Self::extend(b, a) }
    }

    #[inline(always)]
    fn extend(earlier: Candidate<T>, later: Candidate<T>) -> Candidate<T> {
        let (x, y) = (later.value, earlier.value);
        let wins = beats::<T, GREATEST>(x, y);
        let position = select_unpredictable(wins, later.position, earlier.position);
        Candidate { position, value: select_unpredictable(wins, x, y) }
    }

    #[inline(always)]
    fn run(values: &[T], center: T, first: i64, step: i64) -> Candidate<T> {
        let value = F::run(values, center, 0, 0);
        let is_it = |x: &T| (*x == value) | x.is_nan();
        let mut skipped = 0;
        for group in values.as_chunks::<16>().0 {
            if group.iter().fold(false, |found, x| found | is_it(x)) {
                break;
            }
            skipped += group.len();
        }
        let index = skipped + values[skipped..].iter().position(is_it).unwrap_or(0);
        Candidate { position: first + index as i64 * step, value }
    }
}

/// Some steps of some results. One of the two is dense, and `pitch` bytes lead to the next of the other.
#[derive(Clone, Copy)]
pub(super) struct Leaf {
    pub(super) values: *const u8,
    pub(super) pitch: isize,
    pub(super) results: usize,
    pub(super) steps: usize,
    /// A dense element for each result. Only `Squares` looks at what they hold.
    pub(super) centers: *const u8,
    /// The first step's position, and the distance to the next's.
    pub(super) positions: [i64; 2],
}

/// A fold's loops for one dtype. Each sets or changes an array of states.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    pub(super) input: DType,
    pub(super) result: DType,
    pub(super) state_bytes: usize,
    /// For a leaf whose steps are dense, and for one whose results are.
    pub(super) along: unsafe fn(*mut u8, &Leaf),
    pub(super) across: unsafe fn(*mut u8, &Leaf),
    /// Merges the second array, of this length, into the first.
    pub(super) merge: unsafe fn(*mut u8, *const u8, usize),
}

impl Folding {
    pub(super) fn find(fold: Fold, input: DType) -> Self {
        // Any byte but 0 is true, and that order is the bools' own.
        let ordered = if input == DType::Bool { DType::U8 } else { input };
        match fold {
            Fold::Sum => with_type!(input, T in sums => Self::of::<Sum<T>>(input)),
            Fold::Prod => with_type!(input, T in sums => Self::of::<Prod<T>>(input)),
            Fold::Min => with_type!(ordered, T in numbers => Self::of::<Min<T>>(input)),
            Fold::Max => with_type!(ordered, T in numbers => Self::of::<Max<T>>(input)),
            Fold::ArgMin => with_type!(input, T in numbers => Self::of::<Position<Min<T>, false>>(input)),
            Fold::ArgMax => with_type!(input, T in numbers => Self::of::<Position<Max<T>, true>>(input)),
            Fold::Count => Self::of::<Count>(input),
            Fold::Squares => with_type!(input, T in [f32, f64, c64, c128] => Self::of::<Squares<T>>(input)),
        }
    }

    fn of<F: Folder>(input: DType) -> Self {
        let state_bytes = size_of::<F::State>();
        Self { input, result: F::RESULT, state_bytes, along: along::<F>, across: F::ACROSS, merge: merge::<F> }
    }
}

/// The leaf is valid for `F`, and `states` has room for its results.
unsafe fn along<F: Folder>(states: *mut u8, leaf: &Leaf) {
    streamed(
        #[inline(always)]
        || {
            for result in 0..leaf.results {
                // SAFETY: by the contract.
                unsafe {
                    let values = shared(leaf.values.offset(result as isize * leaf.pitch) as _, 0..leaf.steps);
                    let center = leaf.centers.cast::<F::In>().add(result).read();
                    states.cast::<F::State>().add(result).write(F::run(
                        values,
                        center,
                        leaf.positions[0],
                        leaf.positions[1],
                    ));
                }
            }
        },
    );
}

/// The contract is that of [`along`].
unsafe fn across<F: Folder>(states: *mut u8, leaf: &Leaf) {
    let leaf = *leaf;
    // SAFETY: by the contract.
    let row = move |step: usize| unsafe {
        shared::<F::In>(leaf.values.offset(step as isize * leaf.pitch) as _, 0..leaf.results)
    };
    // SAFETY: likewise.
    let (states, centers) =
        unsafe { (elements(states as _, 0..leaf.results), shared(leaf.centers as _, 0..leaf.results)) };
    let position = move |step: usize| leaf.positions[0] + step as i64 * leaf.positions[1];
    streamed(
        #[inline(always)]
        move || {
            let firsts = if leaf.steps == 0 { return states.fill(F::START) } else { row(0).iter().zip(centers) };
            if (GROUP..=NARROW_RESULTS).contains(&leaf.results) {
                // SAFETY: by the contract.
                return unsafe { narrow_across::<F>(states, centers, &leaf) };
            }
            states.iter_mut().zip(firsts).for_each(|(state, (&x, &center))| *state = F::lift(x, center, position(0)));
            // A wide leaf's rows are long enough for the processor to see them coming.
            let lines =
                if leaf.pitch.unsigned_abs() * 4 <= PREFETCH_DISTANCE { 4 * leaf.pitch.unsigned_abs() } else { 0 };
            let grouped = (leaf.steps - 1) / 4;
            for first in (0..grouped).map(|group| 1 + 4 * group) {
                let rows: [_; 4] = array::from_fn(|i| row(first + i));
                let positions: [_; 4] = array::from_fn(|i| position(first + i));
                for line in (0..lines).step_by(CACHE_LINE) {
                    prefetch(rows[0].as_ptr().wrapping_byte_add(line + PREFETCH_DISTANCE));
                }
                for result in 0..leaf.results {
                    let at = |i: usize| F::lift(rows[i][result], centers[result], positions[i]);
                    states[result] =
                        F::extend(states[result], F::extend(F::extend(at(0), at(1)), F::extend(at(2), at(3))));
                }
            }
            for step in 1 + 4 * grouped..leaf.steps {
                let position = position(step);
                for ((state, &x), &center) in states.iter_mut().zip(row(step)).zip(centers) {
                    *state = F::extend(*state, F::lift(x, center, position));
                }
            }
        },
    );
}

/// [`across`], with a group of states at a time in registers. The leaf has a group or more, and a step or more.
#[inline(always)]
unsafe fn narrow_across<F: Folder>(states: &mut [F::State], centers: &[F::In], leaf: &Leaf) {
    for first in overlapping(leaf.results, GROUP) {
        let (start, centers) = (leaf.values.cast::<F::In>().wrapping_add(first), &centers[first..][..GROUP]);
        let row = |step: usize| start.wrapping_byte_offset(step as isize * leaf.pitch);
        // SAFETY: by the contract.
        let at = |step: usize, lane: usize| F::lift(unsafe { row(step).add(lane).read() }, centers[lane], 0);
        let (mut own, grouped) = (array::from_fn::<_, GROUP, _>(|lane| at(0, lane)), (leaf.steps - 1) / 4);
        for step in (0..grouped).map(|group| 1 + 4 * group) {
            (step..step + 4).for_each(|step| prefetch(row(step + leaf.steps)));
            for (lane, own) in own.iter_mut().enumerate() {
                let pair = |step: usize| F::merge(at(step, lane), at(step + 1, lane));
                *own = F::merge(*own, F::merge(pair(step), pair(step + 2)));
            }
        }
        for step in 1 + 4 * grouped..leaf.steps {
            for (lane, own) in own.iter_mut().enumerate() {
                *own = F::merge(*own, at(step, lane));
            }
        }
        states[first..][..GROUP].copy_from_slice(&own);
    }
}

/// [`across`], with the values and their steps kept apart so that they fill vectors. The leaf has a step or more.
unsafe fn positions_across<T: Number, const GREATEST: bool>(states: *mut u8, leaf: &Leaf) {
    const BATCH: usize = 1024;
    let (leaf, mut values, mut steps) = (*leaf, [T::ZERO; BATCH], [0u32; BATCH]);
    for results in pieces(0..leaf.results, BATCH) {
        // SAFETY: by the contract.
        let row =
            |step: usize| unsafe { shared::<T>(leaf.values.offset(step as isize * leaf.pitch) as _, results.clone()) };
        let (values, steps) = (&mut values[..results.len()], &mut steps[..results.len()]);
        values.copy_from_slice(row(0));
        steps.fill(0);
        streamed(
            #[inline(always)]
            || {
                // With one step at a time the compiler masks its stores, which is slow. A repeated step never wins.
                for first in (1..leaf.steps).step_by(4) {
                    let group: [_; 4] = array::from_fn(|i| (first + i).min(leaf.steps - 1));
                    let rows = group.map(|step| &row(step)[..values.len()]);
                    for (at, (value, step)) in values.iter_mut().zip(&mut *steps).enumerate() {
                        let mut best = (*value, *step);
                        for i in 0..4 {
                            let wins = beats::<T, GREATEST>(rows[i][at], best.0);
                            best.0 = select_unpredictable(wins, rows[i][at], best.0);
                            best.1 = select_unpredictable(wins, group[i] as u32, best.1);
                        }
                        (*value, *step) = best;
                    }
                }
            },
        );
        // SAFETY: likewise.
        for ((state, &value), &step) in unsafe { elements(states as _, results) }.iter_mut().zip(&*values).zip(&*steps)
        {
            *state = Candidate { position: leaf.positions[0] + i64::from(step) * leaf.positions[1], value };
        }
    }
}

/// Both arrays hold `len` states of `F`, and are disjoint.
unsafe fn merge<F: Folder>(into: *mut u8, from: *const u8, len: usize) {
    // SAFETY: by the contract.
    let (into, from) = unsafe { (elements(into as _, 0..len), shared(from as _, 0..len)) };
    into.iter_mut().zip(from).for_each(|(a, &b)| *a = F::merge(*a, b));
}

//! A quicksort of signed words in SIMD registers: partitions by compression, and bitonic networks for short runs.

use std::{array, cmp::Reverse, mem::MaybeUninit, sync::Mutex};

use num_traits::PrimInt;
use ruda_core::Result;
use ruda_cpu::{
    Isa, num_threads, parallel_for,
    simd::{Target, prefetch},
};

/// The registers that a network sorts.
const MAX_REGISTERS: usize = 16;
/// The registers that a partition reads at a time from one end.
const BURST: usize = 8;
/// In bytes. The processor does not foresee reads that go back and forth between two ends.
const PREFETCH_DISTANCE: isize = 4096;
/// The most lanes that a register has.
const MAX_LANES: usize = 16;
/// With no more than these, a register's load would mostly wait for the masked store of the row before.
const FEW_WORDS: usize = 7;
/// A shorter run is not worth another thread.
const SHARED_FROM: usize = 16 << 10;

/// i32 or i64.
pub(super) trait Word: PrimInt + Send + Sync + 'static {
    fn sorter(isa: Isa) -> Sorter<Self>;
}

/// What one instruction set does to words. The functions need that instruction set.
#[derive(Clone, Copy)]
pub(super) struct Sorter<W> {
    sort: unsafe fn(&mut [W]),
    /// Partitions more than `MAX_REGISTERS` registers of words, and returns what is left to sort on each side.
    split: unsafe fn(&mut [W]) -> [&mut [W]; 2],
}

impl<W: Word> Sorter<W> {
    pub(super) const PORTABLE: Self = Self {
        sort: <[W]>::sort_unstable,
        split: |words| {
            let (low, _, high) = words.select_nth_unstable(words.len() / 2);
            [low, high]
        },
    };

    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(super) const fn of<V: Register<Word = W>>() -> Self {
        // SAFETY: a sorter's user has its instruction set.
        Self { sort: |words| unsafe { quicksort::<V>(words, 2 * (words.len() | 1).ilog2()) }, split: split::<V> }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl<W: PrimInt + Send + Sync + 'static> Word for W {
    fn sorter(_: Isa) -> Sorter<Self> {
        Sorter::PORTABLE
    }
}

/// Sorts on every thread, or inside a task on this one.
#[inline]
pub(super) fn sort<W: Word>(words: &mut [W]) -> Result<()> {
    if words.len() <= FEW_WORDS {
        sort_few(words);
        return Ok(());
    }
    let sorter = W::sorter(Isa::current()?);
    if words.len() < 2 * SHARED_FROM || num_threads()? == 1 {
        // SAFETY: the sorter is that of this processor.
        unsafe { (sorter.sort)(words) };
        return Ok(());
    }
    let threads = num_threads()?;
    let (short, mut runs) = (SHARED_FROM.max(words.len() / (8 * threads)), vec![words]);
    // Each round splits every long run, until the last sorts them all, the longest first.
    for rounds_left in (0..16).rev() {
        runs.sort_by_key(|run| Reverse(run.len()));
        let long = if rounds_left == 0 { 0 } else { runs.partition_point(|run| run.len() > short) };
        let count = if long == 0 { runs.len() } else { long };
        let slots: Vec<_> = runs.drain(..count).map(|run| Mutex::new([run, &mut []])).collect();
        parallel_for(threads, count, |index| {
            let mut slot = slots[index].lock().expect("each slot has one user");
            let run = std::mem::take(&mut slot[0]);
            // SAFETY: the sorter is that of this processor, and a run to split is long.
            unsafe { if long == 0 { (sorter.sort)(run) } else { *slot = (sorter.split)(run) } }
        });
        if long == 0 {
            break;
        }
        runs.extend(slots.into_iter().flat_map(|slot| slot.into_inner().expect("no task has panicked")));
    }
    Ok(())
}

/// An insertion sort that never stops early, and so has no branch to mispredict.
#[inline]
fn sort_few<W: Word>(words: &mut [W]) {
    for next in 1..words.len() {
        let mut moving = words[next];
        for word in &mut words[..next] {
            (*word, moving) = (moving.min(*word), moving.max(*word));
        }
        words[next] = moving;
    }
}

/// A register of words. Every method needs its target, and pointers that are valid for the lanes that it touches.
pub(super) trait Register: Copy {
    type Target: Target;
    type Word: Word;
    const LANES: usize;

    unsafe fn splat(word: Self::Word) -> Self;
    unsafe fn load(source: *const Self::Word) -> Self;
    /// Reads the first `count` lanes, and has the greatest word in the others.
    unsafe fn load_first(source: *const Self::Word, count: usize) -> Self;
    unsafe fn store_first(self, target: *mut Self::Word, count: usize);
    /// The lesser of each pair of lanes, and the greater.
    unsafe fn order(self, other: Self) -> [Self; 2];
    /// Lane `i` comes from lane `i ^ distance`.
    unsafe fn exchange(self, distance: usize) -> Self;
    /// `other` in the lanes whose index has this bit.
    unsafe fn blend(self, other: Self, bit: usize) -> Self;
    /// Writes the words below the pivot from `low` on and the others up to `high`, and counts the first. It may spoil
    /// a whole register's room on each side; those two rooms are disjoint or the same.
    unsafe fn deal(self, pivot: Self, low: *mut Self::Word, high: *mut Self::Word) -> usize;
}

/// After `depth` levels, the input has beaten the choice of pivots, and a sort with no bad case takes over.
unsafe fn quicksort<V: Register>(mut words: &mut [V::Word], mut depth: u32) {
    // SAFETY: the caller has the target, and each function gets a length that it takes.
    unsafe {
        while words.len() > MAX_REGISTERS * V::LANES {
            let Some(left) = depth.checked_sub(1) else { return words.sort_unstable() };
            let [low, high] = split::<V>(words);
            quicksort::<V>(low, left);
            (words, depth) = (high, left);
        }
        match words.len().div_ceil(V::LANES) {
            0 => {}
            1 => network::<V, 1>(words),
            2 => network::<V, 2>(words),
            3 | 4 => network::<V, 4>(words),
            5..=8 => network::<V, 8>(words),
            _ => network::<V, MAX_REGISTERS>(words),
        }
    }
}

unsafe fn split<V: Register>(words: &mut [V::Word]) -> [&mut [V::Word]; 2] {
    let step = words.len() / MAX_LANES;
    let mut sample: [_; MAX_LANES] = array::from_fn(|index| words[index * step + step / 2]);
    // SAFETY: the caller has the target, and gives enough words.
    unsafe {
        match MAX_LANES / V::LANES {
            1 => network::<V, 1>(&mut sample),
            2 => network::<V, 2>(&mut sample),
            _ => network::<V, 4>(&mut sample),
        }
        let pivot = sample[MAX_LANES / 2];
        match partition::<V>(words, pivot) {
            // The pivot is the least word, so its copies are put first and are then done with.
            0 => {
                let next = num_traits::CheckedAdd::checked_add(&pivot, &num_traits::one());
                let copies = next.map_or(words.len(), |next| partition::<V>(words, next));
                [&mut [], &mut words[copies..]]
            }
            below => words.split_at_mut(below).into(),
        }
    }
}

/// Moves the words below the pivot to the front, and counts them. There are at least two bursts of words.
///
/// A burst from each end is set aside. Reading from the end with less room then always leaves room to write at both.
#[inline(never)]
unsafe fn partition<V: Register>(words: &mut [V::Word], pivot: V::Word) -> usize {
    // SAFETY: the caller has the target. Writes stay in the room that reads have left, as above.
    unsafe {
        V::Target::enter(
            #[inline(always)]
            || {
                let (start, burst, pivots) = (words.as_mut_ptr(), BURST * V::LANES, V::splat(pivot));
                let (mut low, mut high) = (start, start.add(words.len()));
                let (mut unread, mut unread_end) = (low.add(burst), high.sub(burst));
                let mut aside = MaybeUninit::<[V::Word; 3 * BURST * MAX_LANES]>::uninit();
                let aside = aside.as_mut_ptr().cast::<V::Word>();
                copy_burst::<V>(low, aside);
                copy_burst::<V>(unread_end, aside.add(burst));
                macro_rules! deal {
                    ($register:expr) => {{
                        let below = $register.deal(pivots, low, high);
                        (low, high) = (low.add(below), high.sub(V::LANES - below));
                    }};
                }
                while unread_end.offset_from_unsigned(unread) >= burst {
                    let from_front = unread.offset_from(low) <= high.offset_from(unread_end);
                    let source = if from_front { unread } else { unread_end.sub(burst) };
                    (unread, unread_end) = if from_front { (unread.add(burst), unread_end) } else { (unread, source) };
                    let ahead = if from_front { PREFETCH_DISTANCE } else { -PREFETCH_DISTANCE };
                    let mut registers = [pivots; BURST];
                    for (index, register) in registers.iter_mut().enumerate() {
                        *register = V::load(source.add(index * V::LANES));
                        prefetch(source.add(index * V::LANES).wrapping_byte_offset(ahead));
                    }
                    for register in registers {
                        deal!(register);
                    }
                }
                // A whole burst from here on is in the slice, and copying a fixed length is quicker.
                copy_burst::<V>(unread, aside.add(2 * burst));
                let left = 2 * burst + unread_end.offset_from_unsigned(unread);
                for word in (left - left % V::LANES..left).map(|index| aside.add(index).read()) {
                    (*low, *high.sub(1)) = (word, word);
                    (low, high) = (low.add(usize::from(word < pivot)), high.sub(usize::from(word >= pivot)));
                }
                for index in 0..left / V::LANES {
                    deal!(V::load(aside.add(index * V::LANES)));
                }
                low.offset_from_unsigned(start)
            },
        )
    }
}

/// Through registers, since a call to `memcpy` would cost a short partition dearly.
#[inline(always)]
unsafe fn copy_burst<V: Register>(source: *const V::Word, target: *mut V::Word) {
    for first in (0..BURST).map(|index| index * V::LANES) {
        // SAFETY: the caller has the target, and a burst on each side.
        unsafe { V::load(source.add(first)).store_first(target.add(first), V::LANES) };
    }
}

/// Sorts as many words as `R` registers hold, or fewer.
#[inline(never)]
unsafe fn network<V: Register, const R: usize>(words: &mut [V::Word]) {
    // SAFETY: the caller has the target, and only the lanes that are in the slice are read and written.
    unsafe {
        V::Target::enter(
            #[inline(always)]
            || {
                let (start, len) = (words.as_mut_ptr(), words.len());
                let place = |index: usize| {
                    (start.wrapping_add(index * V::LANES), len.saturating_sub(index * V::LANES).min(V::LANES))
                };
                let mut registers = [V::splat(num_traits::zero()); R];
                for (index, register) in registers.iter_mut().enumerate() {
                    *register = V::load_first(place(index).0, place(index).1);
                }
                // Each merge compares a run with the next one's mirror image, and then halves the distance.
                macro_rules! merges {
                    ($($mirror:literal $($distance:literal)*;)*) => {$(
                        if $mirror < R * V::LANES {
                            compare::<V, R, $mirror>(&mut registers);
                            $(compare::<V, R, $distance>(&mut registers);)*
                        }
                    )*};
                }
                merges!(1; 3 1; 7 2 1; 15 4 2 1; 31 8 4 2 1; 63 16 8 4 2 1; 127 32 16 8 4 2 1; 255 64 32 16 8 4 2 1;);
                trade::<V, R, 1>(&mut registers);
                trade::<V, R, 2>(&mut registers);
                trade::<V, R, 4>(&mut registers);
                trade::<V, R, 8>(&mut registers);
                for (index, register) in registers.into_iter().enumerate() {
                    register.store_first(place(index).0, place(index).1);
                }
            },
        );
    }
}

/// Where some bits of a word's index lie while a network runs: in its lane's number, and in its register's.
///
/// The lowest bits are compared the most, and comparing two registers needs no shuffle. So those bits trade places
/// with as many of the registers' bits, until the end.
const fn placed<V: Register, const R: usize>(bits: usize) -> (usize, usize) {
    let (lane, register, traded) = (bits % V::LANES, bits / V::LANES % R, (R - 1) & (V::LANES - 1));
    (lane & !traded | register & traded, register & !traded | lane & traded)
}

/// Orders each pair of words whose indices differ in the bits of `DISTANCE`.
#[inline(always)]
unsafe fn compare<V: Register, const R: usize, const DISTANCE: usize>(registers: &mut [V; R]) {
    let (lanes, apart) = const { placed::<V, R>(DISTANCE) };
    // The highest of those bits says which of a pair is the greater.
    let (lane_bit, register_bit) = const { placed::<V, R>(1 << DISTANCE.ilog2()) };
    for index in 0..R {
        let other = index ^ apart;
        if if register_bit == 0 { index > other } else { index & register_bit != 0 } {
            continue;
        }
        // SAFETY: the caller has the target.
        unsafe {
            let [low, high] = registers[index].order(registers[other].exchange(lanes));
            let [own, theirs] =
                if lane_bit == 0 { [low, high] } else { [low.blend(high, lane_bit), high.blend(low, lane_bit)] };
            registers[other] = theirs.exchange(lanes);
            registers[index] = own;
        }
    }
}

/// Trades one bit of the registers' numbers for the same bit of the lanes', if both have it.
#[inline(always)]
unsafe fn trade<V: Register, const R: usize, const BIT: usize>(registers: &mut [V; R]) {
    for index in 0..if BIT < R.min(V::LANES) { R } else { 0 } {
        if index & BIT == 0 {
            let (low, high) = (registers[index], registers[index | BIT]);
            // SAFETY: the caller has the target.
            unsafe {
                registers[index] = low.blend(high.exchange(BIT), BIT);
                registers[index | BIT] = low.exchange(BIT).blend(high, BIT);
            }
        }
    }
}

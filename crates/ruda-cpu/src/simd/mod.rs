//! SIMD vectors behind one trait, so that a kernel is written once for every instruction set.
//!
//! Every method is `unsafe` for the same reasons: the processor must have the vector's [`Target`],
//! and pointers must be valid, though not aligned, for the lanes that are read or written.

#![allow(clippy::missing_safety_doc, reason = "the module states the one contract")]

/// Implements unsafe methods that are one intrinsic expression each.
#[macro_export]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the caller keeps the module's contract.
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, reason = "the body is that of an unsafe method")]
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
mod complex;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;

pub use complex::{ComplexVector, Pairs};

/// The most lanes that a vector has.
const MAX_LANES: usize = 16;

/// A set of processor features to compile for.
pub trait Target {
    /// Runs `body` with the features enabled. Mark it, and all that it calls, `#[inline(always)]`.
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R;
}

/// Declares a [`Target`] from a list of features.
#[macro_export]
macro_rules! target {
    ($(#[$doc:meta])* $visibility:vis $name:ident $(= $features:literal)?) => {
        $(#[$doc])*
        $visibility struct $name;

        impl $crate::simd::Target for $name {
            $(#[target_feature(enable = $features)])?
            #[inline]
            unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
        }
    };
}

/// A register of numbers. Integer arithmetic wraps.
pub trait Vector: Copy {
    /// The features that it needs.
    type Target: Target;
    /// One number.
    type Lane: Copy + Default;
    /// How many numbers.
    const LANES: usize;

    /// `lane` in every lane.
    unsafe fn splat(lane: Self::Lane) -> Self;
    /// Reads every lane.
    unsafe fn load(source: *const Self::Lane) -> Self;
    /// Writes every lane.
    unsafe fn store(self, target: *mut Self::Lane);
    /// `self + other`.
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// The sum of the lanes, in a fixed order.
    unsafe fn sum(self) -> Self::Lane;

    /// Zero in every lane.
    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller keeps the module's contract.
        unsafe { Self::splat(Default::default()) }
    }

    /// `self + a * b`, with one `a` for every lane.
    #[inline(always)]
    unsafe fn add_scaled(self, a: Self::Lane, b: Self) -> Self {
        // SAFETY: the caller keeps the module's contract.
        unsafe { self.add_product(Self::splat(a), b) }
    }

    /// Reads the first `count` lanes, and zeroes the rest.
    #[inline(always)]
    unsafe fn load_first(source: *const Self::Lane, count: usize) -> Self {
        // SAFETY: the padded copy holds a whole vector.
        unsafe { Self::load(padded(source, count, Self::LANES).as_ptr()) }
    }

    /// Writes the first `count` lanes.
    #[inline(always)]
    unsafe fn store_first(self, target: *mut Self::Lane, count: usize) {
        let mut lanes = [Self::Lane::default(); MAX_LANES];
        // SAFETY: the array holds a whole vector, and the caller vouches for `count` lanes.
        unsafe {
            self.store(lanes.as_mut_ptr());
            copy_first(lanes.as_ptr(), target, count, Self::LANES);
        }
    }
}

/// A vector of float32.
pub trait Rectify: Vector<Lane = f32> {
    /// `max(x, 0)` in each lane, keeping NaN.
    unsafe fn relu(self) -> Self;
}

/// A vector that can be loaded from elements of type `E`, its own lanes or narrower ones.
pub trait Widen<E: Copy + Default>: Vector {
    /// Reads and converts an element for every lane.
    unsafe fn widen(source: *const E) -> Self;

    /// Reads and converts `count` elements, and zeroes the other lanes.
    #[inline(always)]
    unsafe fn widen_first(source: *const E, count: usize) -> Self {
        // SAFETY: the padded copy holds a whole vector.
        unsafe { Self::widen(padded(source, count, Self::LANES).as_ptr()) }
    }
}

/// Implements [`Widen`] from a vector's own lanes.
macro_rules! widen_own_lanes {
    ($($vector:ty: $lane:ty),*) => {$(
        impl $crate::simd::Widen<$lane> for $vector {
            intrinsics! {
                fn widen(source: *const $lane) -> Self = Self::load(source);
                fn widen_first(source: *const $lane, count: usize) -> Self = Self::load_first(source, count);
            }
        }
    )*};
}
use widen_own_lanes;

#[inline(always)]
unsafe fn padded<E: Copy + Default>(source: *const E, count: usize, lanes: usize) -> [E; MAX_LANES] {
    let mut elements = [E::default(); MAX_LANES];
    // SAFETY: the caller vouches for `count` elements, and the array holds them.
    unsafe { copy_first(source, elements.as_mut_ptr(), count, lanes) };
    elements
}

/// A loop of fixed length, since a call to `memcpy` would spill the caller's vectors.
#[inline(always)]
unsafe fn copy_first<E>(source: *const E, target: *mut E, count: usize, lanes: usize) {
    for lane in 0..lanes {
        if lane < count {
            // SAFETY: the caller vouches for `count` elements on both sides.
            unsafe { target.add(lane).write_unaligned(source.add(lane).read_unaligned()) };
        }
    }
}

/// Asks for a cache line. Any address is allowed.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    _ = address;
}

/// The same, for the level 2 cache alone.
#[inline(always)]
pub fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

//! Turning a function of elements into a [`Loop`] for the engine.

use std::mem::MaybeUninit;

#[cfg(doc)]
use super::Loop;
use ruda_core::{DType, Element};

/// The compiler vectorises a loop in place only if it reads a group of elements before it writes any.
const GROUP: usize = 32;

/// A bool as other libraries may store it: any byte but 0 is true.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Flag(u8);

impl Flag {
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0 != 0
    }

    /// How many are set. Counting in bytes keeps the vectors full.
    #[inline(always)]
    pub fn count(flags: &[Self]) -> usize {
        let in_a_byte = |flags: &[Self]| flags.iter().fold(0u8, |count, flag| count.wrapping_add(flag.is_set().into()));
        flags.chunks(128).fold(0, |count, flags| count + usize::from(in_a_byte(flags)))
    }
}

pub trait Lane: Copy {
    const DTYPE: DType;
}

macro_rules! lanes {
    ($($type:ty),*) => {$(
        impl Lane for $type {
            const DTYPE: DType = <Self as Element>::DTYPE;
        }
    )*};
}
lanes!(
    bool,
    u8,
    u16,
    u32,
    u64,
    i8,
    i16,
    i32,
    i64,
    ruda_core::f16,
    ruda_core::bf16,
    f32,
    f64,
    ruda_core::c64,
    ruda_core::c128
);

impl Lane for Flag {
    const DTYPE: DType = DType::Bool;
}

/// A function of one to three elements.
pub trait OnElements<Inputs> {
    /// Of the result, then of the inputs.
    fn dtypes(&self) -> [DType; 4];

    /// # Safety
    /// Each run holds `len` elements of its dtype.
    unsafe fn run<const IN_PLACE: bool>(&self, runs: [*mut u8; 4], len: usize);
}

macro_rules! on_elements {
    ($($Input:ident $slot:literal),*) => {
        impl<F: Fn($($Input),*) -> R, R: Lane, $($Input: Lane),*> OnElements<($($Input,)*)> for F {
            #[inline(always)]
            fn dtypes(&self) -> [DType; 4] {
                let mut dtypes = [R::DTYPE; 4];
                $(dtypes[$slot] = $Input::DTYPE;)*
                dtypes
            }

            #[inline(always)]
            unsafe fn run<const IN_PLACE: bool>(&self, runs: [*mut u8; 4], len: usize) {
                let (target, grouped) = (runs[0].cast::<R>(), if IN_PLACE { len - len % GROUP } else { 0 });
                // SAFETY: by the contract.
                unsafe {
                    for first in (0..grouped).step_by(GROUP) {
                        let mut results = [MaybeUninit::uninit(); GROUP];
                        for index in 0..GROUP {
                            results[index].write(self($(runs[$slot].cast::<$Input>().add(first + index).read()),*));
                        }
                        target.add(first).cast::<[MaybeUninit<R>; GROUP]>().write(results);
                    }
                    for index in grouped..len {
                        target.add(index).write(self($(runs[$slot].cast::<$Input>().add(index).read()),*));
                    }
                }
            }
        }
    };
}
on_elements!(A 1);
on_elements!(A 1, B 2);
on_elements!(A 1, B 2, C 3);

/// The [`Loop`] of a closure that captures nothing, compiled as its first word says:
///
/// - `light`: vectorised, and held back by memory;
/// - `updating`: the same, and as fast where the result is an input;
/// - `heavy`: vectorised for every instruction set, and held back by arithmetic;
/// - `scalar`: it branches or calls, so it is compiled once.
#[doc(hidden)]
#[macro_export]
macro_rules! looped {
    (updating $($closure:tt)*) => { looped!(@ 1, true, ruda_cpu::streamed, $($closure)*) };
    (light $($closure:tt)*) => { looped!(@ 1, false, ruda_cpu::streamed, $($closure)*) };
    (heavy $($closure:tt)*) => { looped!(@ 4, false, ruda_cpu::vectorized, $($closure)*) };
    (scalar $($closure:tt)*) => { looped!(@ 24, false, $crate::cpu::loops::plainly, $($closure)*) };
    (@ $cost:literal, $in_place:literal, $target:path, $($closure:tt)*) => {
        $crate::cpu::Loop::<unsafe fn([*mut u8; 4], usize)> {
            dtypes: $crate::cpu::loops::OnElements::dtypes(&$($closure)*),
            cost: $cost,
            works_in_place: $in_place,
            run: |runs, len| {
                let function = std::convert::identity(#[inline(always)] $($closure)*);
                // SAFETY: the engine gives runs of the dtypes above.
                $target(#[inline(always)] move || unsafe {
                    $crate::cpu::loops::OnElements::run::<$in_place>(&function, runs, len)
                })
            },
        }
    };
}
pub use crate::looped;

#[inline(always)]
pub fn plainly(body: impl FnOnce()) {
    body();
}

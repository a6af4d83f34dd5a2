//! The CPU backend.

/// Evaluates an expression with a type alias bound to the Rust type of a dtype, which must be one of those listed.
macro_rules! with_type {
    ($dtype:expr, $T:ident in [$($type:ty),*] => $body:expr) => {
        match $dtype {
            $(<$type as ruda_core::Element>::DTYPE => {
                type $T = $type;
                $body
            })*
            other => unreachable!("the checks leave no {other} for this kernel"),
        }
    };
    ($dtype:expr, $T:ident in integers => $body:expr) => {
        with_type!($dtype, $T in [u8, u16, u32, u64, i8, i16, i32, i64] => $body)
    };
    ($dtype:expr, $T:ident in numbers => $body:expr) => {
        with_type!($dtype, $T in [
            u8, u16, u32, u64, i8, i16, i32, i64, f32, f64, ruda_core::c64, ruda_core::c128
        ] => $body)
    };
    ($dtype:expr, $T:ident in sums => $body:expr) => {
        with_type!($dtype, $T in [i64, f32, f64, ruda_core::c64, ruda_core::c128] => $body)
    };
}

mod complex;
pub(crate) mod elementwise;
pub(crate) mod expression;
#[cfg(target_arch = "x86_64")]
mod float16;
mod fold;
mod key;
pub(crate) mod lookup;
pub(crate) mod nonzero;
mod number;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod search;
pub(crate) mod segment;
pub(crate) mod sort;
pub(crate) mod tally;
pub(crate) mod top;

use ruda_tensor::cpu::loops;
use std::{ops::Range, slice};

use ruda_core::{Result, error};
use ruda_tensor::{Tensor, cpu::Block};

/// A tensor's first element, with any two strides.
#[inline]
fn block(tensor: &Tensor, strides: [isize; 2]) -> Block {
    Block { start: tensor.address() as _, dtype: tensor.dtype(), strides }
}

/// A vector of defaults, or an error if there is no memory for it.
fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|error| error!(Memory, "{error}"))?;
    values.resize(len, T::default());
    Ok(values)
}

/// Some of the `T` that lie end to end from `address`.
///
/// # Safety
/// They are valid for as long as the slice is used, and nothing else uses them meanwhile.
#[inline]
unsafe fn elements<'a, T>(address: usize, range: Range<usize>) -> &'a mut [T] {
    // SAFETY: by the contract.
    unsafe { slice::from_raw_parts_mut((address as *mut T).add(range.start), range.len()) }
}

/// Like [`elements`], for memory that others may read too.
#[inline]
unsafe fn shared<'a, T>(address: usize, range: Range<usize>) -> &'a [T] {
    // SAFETY: by the contract.
    unsafe { slice::from_raw_parts((address as *const T).add(range.start), range.len()) }
}

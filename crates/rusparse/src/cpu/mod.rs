//! The CPU backend. Its kernels rely on a matrix's indices being in range.

/// Calls a function that is generic over the types of some values and of their indices.
macro_rules! typed {
    ($dtype:expr, $index:expr, $function:ident($($argument:expr),*)) => {
        typed!(@among $dtype, $index, $function($($argument),*), F32 f32, C64 ruda_core::c64, C128 ruda_core::c128)
    };
    (with halves $dtype:expr, $index:expr, $function:ident($($argument:expr),*)) => {
        typed!(@among $dtype, $index, $function($($argument),*), F16 ruda_core::f16, BF16 ruda_core::bf16, F32 f32,
            C64 ruda_core::c64, C128 ruda_core::c128)
    };
    (@among $dtype:expr, $index:expr, $function:ident $arguments:tt, $($variant:ident $type:ty),*) => {
        match ($dtype, $index) {
            $((ruda_core::DType::$variant, ruda_core::DType::I32) => $function::<$type, i32> $arguments,
            (ruda_core::DType::$variant, _) => $function::<$type, i64> $arguments,)*
            (_, ruda_core::DType::I32) => $function::<f64, i32> $arguments,
            _ => $function::<f64, i64> $arguments,
        }
    };
}

pub(crate) mod factor;
mod number;
pub(crate) mod product;
pub(crate) mod sddmm;
pub(crate) mod spgemm;
pub(crate) mod structure;
mod terms;
pub(crate) mod triangular;
pub(crate) mod tridiagonal;

use std::{ops::Range, ptr::NonNull, slice};

use number::Index;
use ruda_core::Element;
use ruda_tensor::Tensor;

use crate::compressed::Compressed;

fn first_element<T: Element>(x: &Tensor) -> *mut T {
    assert!(x.dtype() == T::DTYPE && x.is_contiguous() && x.device() == ruda_core::Device::Cpu);
    if x.size() == 0 { NonNull::dangling().as_ptr() } else { x.address() as *mut T }
}

/// Those of a contiguous tensor of numbers, which this call does not write.
pub(crate) fn elements<T: Element>(x: &Tensor) -> &[T] {
    // SAFETY: the tensor has this many, and any bits are a number.
    unsafe { slice::from_raw_parts(first_element(x), x.size()) }
}

/// Some elements of a contiguous tensor, to write.
///
/// # Safety
/// Nothing else uses them meanwhile.
#[expect(clippy::mut_from_ref, reason = "a tensor is a handle")]
pub(crate) unsafe fn own<T: Element>(x: &Tensor, range: Range<usize>) -> &mut [T] {
    assert!(range.start <= range.end && range.end <= x.size());
    // SAFETY: by the contract, and as asserted.
    unsafe { slice::from_raw_parts_mut(first_element::<T>(x).add(range.start), range.len()) }
}

/// Between two offsets.
#[inline(always)]
fn span<I: Index>(offsets: &[I], row: usize) -> Range<usize> {
    offsets[row].get()..offsets[row + 1].get()
}

fn arrays<V: Element, I: Index>(a: &Compressed) -> (&[I], &[I], &[V]) {
    (elements(&a.offsets), elements(&a.indices), elements(&a.values))
}

/// How many rows start within so many steps of a walk that takes one for each row's start and one for each entry.
fn rows_within<I: Index>(offsets: &[I], steps: usize) -> usize {
    let (mut low, mut high) = (0, offsets.len() - 1);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if offsets[middle].get() + middle < steps { (middle + 1, high) } else { (low, middle) };
    }
    low
}

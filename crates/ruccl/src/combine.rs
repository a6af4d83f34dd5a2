//! Combining the ranks' elements on the host, always in the order of the ranks.

use std::{array, mem::MaybeUninit, ops::Div};

use ruda_core::{DType, Element, Kind, Scalar, c64, c128};
use ruda_cpu::streamed;
use ruda_tensor::cpu::{Cast, Run};

use crate::{request::Reduction, transport::Span};

const TILE_BYTES: usize = 4096;

#[repr(align(64))]
struct Tile(MaybeUninit<[u8; TILE_BYTES]>);

impl Tile {
    fn address(&mut self) -> usize {
        self.0.as_mut_ptr() as usize
    }
}

/// `target[i] = f(a[i], b[i])` for so many elements. The target is one of the others, or lies apart.
type Join = unsafe fn(target: usize, a: usize, b: usize, len: usize);

/// A reduction of one dtype.
#[derive(Clone, Copy)]
pub(crate) struct Combiner {
    pub(crate) dtype: DType,
    pub(crate) reduction: Reduction,
    computed: DType,
    join: Join,
}

impl Combiner {
    /// The dtype of a mean is inexact.
    pub(crate) fn new(dtype: DType, reduction: Reduction) -> Self {
        let computed = if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype };
        let join = match computed {
            DType::Bool if matches!(reduction, Reduction::Sum | Reduction::Max) => join_of::<u8>(Reduction::Max),
            DType::Bool => join_of::<u8>(Reduction::Min),
            DType::U8 => join_of::<u8>(reduction),
            DType::U16 => join_of::<u16>(reduction),
            DType::U32 => join_of::<u32>(reduction),
            DType::U64 => join_of::<u64>(reduction),
            DType::I8 => join_of::<i8>(reduction),
            DType::I16 => join_of::<i16>(reduction),
            DType::I32 => join_of::<i32>(reduction),
            DType::I64 => join_of::<i64>(reduction),
            DType::F32 => join_of::<f32>(reduction),
            DType::F64 => join_of::<f64>(reduction),
            DType::C64 => join_of::<c64>(reduction),
            _ => join_of::<c128>(reduction),
        };
        Self { dtype, reduction, computed, join }
    }

    /// Fills the target from the `count` addresses that `source` gives.
    ///
    /// # Safety
    /// Each has as many aligned elements as the target, which is writable, and is one of them or lies apart.
    pub(crate) unsafe fn run(&self, target: Span, count: usize, source: impl Fn(usize) -> usize) {
        let (size, is_half) = (self.dtype.size(), self.computed != self.dtype);
        let (mut total, mut term) = (Tile(MaybeUninit::uninit()), Tile(MaybeUninit::uninit()));
        let (total, term) = (total.address(), term.address());
        let cast = |to: (usize, DType), from: (usize, DType), len| {
            // SAFETY: a tile and `len` of the caller's elements never overlap, and a tile has room for them.
            unsafe { Cast::new(to.1, from.1).run(Run::dense(to.0 as *const u8), Run::dense(from.0 as *const u8), len) };
            to.0
        };
        let step = TILE_BYTES / self.computed.size() * size;
        for index in 0..target.bytes.div_ceil(step) {
            let target = target.piece(index, step);
            let len = target.bytes / size;
            let operand = |rank, tile| match source(rank) + index * step {
                address if is_half => cast((tile, self.computed), (address, self.dtype), len),
                address => address,
            };
            let last = if is_half { total } else { target.address };
            // SAFETY: by the contract. Only the last join writes the target, when every source has been read.
            unsafe {
                let result = (1..count).fold(operand(0, total), |so_far, rank| {
                    let into = if rank + 1 == count { last } else { total };
                    (self.join)(into, so_far, operand(rank, term), len);
                    into
                });
                if self.reduction == Reduction::Mean && count > 1 {
                    let parts = if self.computed.kind() == Kind::Complex { 2 * len } else { len };
                    (if self.computed.part_size() == 4 { divide::<f32> } else { divide::<f64> })(result, parts, count);
                }
                if is_half {
                    _ = cast((target.address, self.dtype), (result, self.computed), len)
                } else {
                    target.fill_from(result)
                }
            }
        }
    }
}

trait Number: Copy + PartialEq {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn is_below(self, other: Self) -> bool;

    #[inline(always)]
    #[expect(clippy::eq_op)]
    fn is_nan(self) -> bool {
        self != self
    }
}

macro_rules! numbers {
    ($($type:ty),* => |$a:ident, $b:ident| $sum:expr, $product:expr, $is_below:expr) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, $b: Self) -> Self {
                let $a = self;
                $sum
            }

            #[inline(always)]
            fn times(self, $b: Self) -> Self {
                let $a = self;
                $product
            }

            #[inline(always)]
            fn is_below(self, $b: Self) -> bool {
                let $a = self;
                $is_below
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, i8, i16, i32, i64 => |a, b| a.wrapping_add(b), a.wrapping_mul(b), a < b);
numbers!(f32, f64 => |a, b| a + b, a * b, a < b);
numbers!(c64, c128 => |a, b| a + b, a * b, (a.re, a.im) < (b.re, b.im));

fn join_of<T: Number>(reduction: Reduction) -> Join {
    macro_rules! join {
        ($function:expr) => {
            // SAFETY: by the contract of `Join`.
            |target, a, b, len| unsafe { zip::<T>(target as _, a as _, b as _, len, $function) }
        };
    }
    match reduction {
        Reduction::Sum | Reduction::Mean => join!(T::plus),
        Reduction::Prod => join!(T::times),
        Reduction::Min => join!(|a: T, b: T| if !a.is_nan() & (b.is_nan() | b.is_below(a)) { b } else { a }),
        Reduction::Max => join!(|a: T, b: T| if !a.is_nan() & (b.is_nan() | a.is_below(b)) { b } else { a }),
    }
}

/// Whole blocks are read before any is written, so that the loop is vectorised in place too.
#[inline(always)]
unsafe fn zip<T: Copy>(target: *mut T, a: *const T, b: *const T, len: usize, function: impl Fn(T, T) -> T) {
    const BLOCK: usize = 16;
    let whole = len - len % BLOCK;
    streamed(
        #[inline(always)]
        // SAFETY: each has `len` aligned elements.
        || unsafe {
            for at in (0..whole).step_by(BLOCK) {
                let (a, b) = (a.add(at).cast::<[T; BLOCK]>().read(), b.add(at).cast::<[T; BLOCK]>().read());
                target.add(at).cast::<[T; BLOCK]>().write(array::from_fn(|lane| function(a[lane], b[lane])));
            }
            (whole..len).for_each(|at| target.add(at).write(function(a.add(at).read(), b.add(at).read())));
        },
    );
}

/// # Safety
/// `len` aligned elements are writable there.
unsafe fn divide<T: Element + Div<Output = T>>(address: usize, len: usize, count: usize) {
    let (values, count) = (address as *mut T, Scalar::UInt(count as u64).to::<T>());
    // SAFETY: by the contract.
    unsafe { zip(values, values, values, len, |value, _| value / count) }
}

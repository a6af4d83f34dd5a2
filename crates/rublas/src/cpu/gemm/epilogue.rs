//! From finished sums to the result: the factors, the addend, the activation and the cast.

use std::{mem::MaybeUninit, slice};

use ruda_core::{DType, Element, c64, c128};
use ruda_cpu::{MultiplyAdd, math, vectorized_with};
use ruda_tensor::cpu::{Cast, Run};

use super::{microkernel::Finish, pack::row_of};
use crate::{
    Activation,
    gemm::{Matrix, Problem},
};

/// The elements of a row that are finished at once.
const CHUNK: usize = 256;

/// Evaluates an expression with a type alias bound to a problem's sum type.
macro_rules! with_sum {
    ($dtype:expr, $S:ident => $body:expr) => {
        with_sum!(@match $dtype, $S, $body, I32 i32, I64 i64, F32 f32, F64 f64, C64 c64, C128 c128)
    };
    (@match $dtype:expr, $S:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => { type $S = $type; $body })*
            other => unreachable!("{other} is not a sum type"),
        }
    };
}

/// Sets `out` from `sums`, which has dense rows and may be `out` itself. `sums` is overwritten.
///
/// # Safety
/// The three matrices have one shape, and no other thread uses `sums` or `out`.
#[inline]
pub(super) unsafe fn finish(problem: &Problem, sums: Matrix, c: Option<Matrix>, out: Matrix) {
    let is_one_run = |matrix: &Matrix| matrix.has_dense_rows() && matrix.row_stride == matrix.columns as isize;
    let joins = [sums, out].iter().chain(&c).all(is_one_run);
    let joined = |matrix: Matrix| match joins {
        true => Matrix { rows: 1, columns: matrix.rows * matrix.columns, column_stride: 1, ..matrix },
        false => matrix,
    };
    // SAFETY: by the contract; the joined rows have the same elements.
    with_sum!(problem.sum, S => unsafe { finish_as::<S>(problem, joined(sums), c.map(joined), joined(out)) })
}

/// Whether [`finish`] only casts.
#[inline]
pub(super) fn keeps_sums(problem: &Problem) -> bool {
    problem.alpha.equals(1.0) && problem.c.is_none() && problem.residual.is_none() && problem.activation.is_none()
}

/// What the tiles of panels can finish by themselves, and the problem that is left. `c` is a block's addend.
#[inline]
pub(super) fn share(problem: &Problem, c: Option<Matrix>) -> Option<(Finish, Problem)> {
    let is_bias = |c: Matrix| c.dtype == problem.sum && c.has_dense_rows() && (c.row_stride == 0 || c.rows == 1);
    (problem.alpha.equals(1.0) && problem.beta.equals(1.0) && c.is_none_or(is_bias)).then(|| {
        let (relu, residual) = (problem.activation == Some(Activation::Relu), problem.residual.unwrap_or(0));
        let rest =
            Problem { c: None, residual: None, activation: problem.activation.filter(|_| !relu), ..problem.clone() };
        (Finish { bias: c.map_or(0, |c| c.address), residual, relu }, rest)
    })
}

/// Adds each later run of `len` sums to the first, in order.
///
/// # Safety
/// `sums` holds `runs * len` elements of `dtype`, which no other thread uses.
pub(super) unsafe fn add_runs(dtype: DType, sums: usize, len: usize, runs: usize) {
    with_sum!(dtype, S => {
        // SAFETY: by the contract.
        let (first, rest) = unsafe { slice::from_raw_parts_mut(sums as *mut S, runs * len) }.split_at_mut(len);
        rest.chunks(len).for_each(|run| first.iter_mut().zip(run).for_each(|(sum, &term)| *sum = sum.plus(term)));
    });
}

unsafe fn finish_as<S: Sum>(problem: &Problem, sums: Matrix, c: Option<Matrix>, out: Matrix) {
    // Multiplying by a complex one would turn an infinite part into NaN.
    let [alpha, beta] = [problem.alpha, problem.beta].map(|factor| (!factor.equals(1.0)).then(|| factor.to::<S>()));
    let store = (sums.address != out.address).then(|| Cast::new(out.dtype, S::DTYPE));
    let (mut addend, mut residual) = ([MaybeUninit::<S>::uninit(); CHUNK], [MaybeUninit::<S>::uninit(); CHUNK]);
    for row in 0..sums.rows {
        for first in (0..sums.columns).step_by(CHUNK) {
            let len = CHUNK.min(sums.columns - first);
            let run = |matrix: Matrix| row_of(&matrix.offset(first as isize * matrix.column_stride), row);
            // SAFETY: each run is `len` elements of its matrix. The addend is last read before `out`,
            // which may be the same memory, is written; `sums` is never the addend or the residual.
            unsafe {
                let addend = c.map(|c| in_sums(run(c), c.dtype, &mut addend, len));
                let residual = problem.residual.map(|bytes| {
                    let own = Run { start: run(out).start.offset(bytes), ..run(out) };
                    in_sums(own, out.dtype, &mut residual, len)
                });
                let values = slice::from_raw_parts_mut(run(sums).start.cast::<S>(), len);
                vectorized_with(
                    #[inline(always)]
                    |fused| combine(fused, values, sums.conjugate, alpha, beta, [addend, residual], problem.activation),
                );
                if let Some(store) = store {
                    store.run(run(out), Run::dense(values.as_mut_ptr()), len);
                }
            }
        }
    }
}

/// A run of `len` elements where it lies, or else cast into the buffer.
#[inline(always)]
unsafe fn in_sums<S: Sum>(run: Run, dtype: DType, buffer: &mut [MaybeUninit<S>; CHUNK], len: usize) -> &[S] {
    // SAFETY: the caller has the run, and the buffer is long enough.
    unsafe {
        if dtype == S::DTYPE && run.stride == 1 && run.start.cast::<S>().is_aligned() {
            return slice::from_raw_parts(run.start.cast(), len);
        }
        Cast::new(S::DTYPE, dtype).run(Run::dense(buffer.as_mut_ptr()), run, len);
        slice::from_raw_parts(buffer.as_ptr().cast(), len)
    }
}

#[inline(always)]
fn combine<S: Sum>(
    fused: MultiplyAdd,
    values: &mut [S],
    conjugate: bool,
    alpha: Option<S>,
    beta: Option<S>,
    [addend, residual]: [Option<&[S]>; 2],
    activation: Option<Activation>,
) {
    macro_rules! each {
        (|$x:ident| $body:expr) => {
            for slot in values.iter_mut() {
                let $x = *slot;
                *slot = $body;
            }
        };
        (|$x:ident, $c:ident in $addend:ident| $body:expr) => {
            for (slot, &$c) in values.iter_mut().zip($addend) {
                let $x = *slot;
                *slot = $body;
            }
        };
    }
    if conjugate {
        each!(|x| x.conjugate());
    }
    if let Some(alpha) = alpha {
        each!(|x| alpha.times(x));
    }
    match (addend, beta) {
        (Some(addend), Some(beta)) => each!(|x, c in addend| x.plus(beta.times(c))),
        (Some(addend), None) => each!(|x, c in addend| x.plus(c)),
        (None, _) => {}
    }
    if let Some(residual) = residual {
        each!(|x, r in residual| x.plus(r));
    }
    match activation {
        Some(Activation::Relu) => each!(|x| x.relu()),
        Some(Activation::Gelu) => each!(|x| x.gelu(fused)),
        Some(Activation::Silu) => each!(|x| x.silu()),
        None => {}
    }
}

/// A type that sums are kept in. The checks allow an activation only where a type overrides it.
trait Sum: Element {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn conjugate(self) -> Self {
        self
    }
    fn relu(self) -> Self {
        self
    }
    fn gelu(self, _: MultiplyAdd) -> Self {
        self
    }
    fn silu(self) -> Self {
        self
    }
}

macro_rules! sum {
    ($($type:ty),*: |$x:ident, $y:ident| $plus:expr, $times:expr $(, $name:ident $(($fused:ident))? = $body:expr)*) => {
        sum!(@each [$($type),*] {
            #[inline(always)]
            fn plus(self, $y: Self) -> Self { let $x = self; $plus }
            #[inline(always)]
            fn times(self, $y: Self) -> Self { let $x = self; $times }
            $(
                #[inline(always)]
                fn $name(self $(, $fused: MultiplyAdd)?) -> Self { let $x = self; $body }
            )*
        });
    };
    (@each [$($type:ty),*] $methods:tt) => { $(impl Sum for $type $methods)* };
}

sum!(i32, i64: |x, y| x.wrapping_add(y), x.wrapping_mul(y), relu = x.max(0));
sum!(c64, c128: |x, y| x + y, x * y, conjugate = x.conj());
sum!(
    f32, f64: |x, y| x + y, x * y,
    relu = math::relu(x), gelu(fused) = math::quick_gelu(x, fused), silu = math::silu(x)
);

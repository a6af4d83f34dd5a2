//! Forward substitution with a small triangle, on many columns at once.

use std::ops::{Mul, Sub};

use ruda_core::{DType, Result, c64, c128};
use ruda_cpu::{simd::prefetch, try_parallel_for, vectorized};
use ruda_tensor::Tensor;

pub(crate) const MOST_ROWS: usize = 32;
/// The elements of the right-hand sides that are worth a task.
const TASK_ELEMENTS: usize = 8192;

trait Field: Copy + Default + Sub<Output = Self> + Mul<Output = Self> {
    /// What [`Field::over`] takes.
    fn divisor(self) -> Self;
    fn over(self, divisor: Self) -> Self;
}

macro_rules! field {
    ($($type:ty),*: |$x:ident, $d:ident| $divisor:expr, $over:expr) => {$(
        impl Field for $type {
            #[inline(always)]
            fn divisor(self) -> Self { let $d = self; $divisor }
            #[inline(always)]
            fn over(self, $d: Self) -> Self { let $x = self; $over }
        }
    )*};
}

field!(f32, f64: |x, d| d, x / d);
field!(c64, c128: |x, d| d.finv(), x * d);

/// `a` is `[count, n, n]` and lower. `x` is `[count, n, m]` with dense rows, and is solved in place.
pub(crate) fn run(a: &Tensor, x: &Tensor, unit_diagonal: bool) -> Result<()> {
    match (x.dtype(), x.shape()[2]) {
        (DType::F32, 1) => solve::<f32, 1>(a, x, unit_diagonal),
        (DType::F64, 1) => solve::<f64, 1>(a, x, unit_diagonal),
        (DType::F32, _) => solve::<f32, 64>(a, x, unit_diagonal),
        (DType::F64, _) => solve::<f64, 32>(a, x, unit_diagonal),
        (DType::C64, _) => solve::<c64, 16>(a, x, unit_diagonal),
        _ => solve::<c128, 8>(a, x, unit_diagonal),
    }
}

fn solve<T: Field, const WIDTH: usize>(a: &Tensor, x: &Tensor, unit_diagonal: bool) -> Result<()> {
    let [count, n, m] = [0, 1, 2].map(|axis| x.shape()[axis]);
    let [a, x] = [a, x].map(|tensor| (tensor.address(), [0, 1, 2].map(|axis| tensor.strides()[axis])));
    let at = |(address, strides): (usize, [isize; 3]), index: [usize; 3]| {
        (address as *mut T).wrapping_offset((0..3).map(|axis| index[axis] as isize * strides[axis]).sum())
    };
    let (across, each) = (m.div_ceil(WIDTH), (TASK_ELEMENTS / (n * WIDTH)).max(1));
    try_parallel_for((count * across).div_ceil(each), |task| {
        let (mut triangle, mut loaded) = ([[T::default(); MOST_ROWS]; MOST_ROWS], None);
        for (batch, first) in
            (task * each..(count * across).min((task + 1) * each)).map(|i| (i / across, i % across * WIDTH))
        {
            let (mut rows, width) = ([[T::default(); WIDTH]; MOST_ROWS], WIDTH.min(m - first));
            // SAFETY: the indices are within the tensors, and only this task has these columns.
            unsafe {
                if loaded.replace(batch) != Some(batch) {
                    (0..n).for_each(|i| [0, i / 2, i].into_iter().for_each(|j| prefetch(at(a, [batch, i, j]))));
                    (0..n).for_each(|i| (0..=i).for_each(|j| triangle[i][j] = at(a, [batch, i, j]).read_unaligned()));
                }
                (0..n).for_each(|i| rows[i].as_mut_ptr().copy_from_nonoverlapping(at(x, [batch, i, first]), width));
                vectorized(
                    #[inline(always)]
                    || substitute(&triangle[..n], &mut rows, unit_diagonal),
                );
                (0..n).for_each(|i| rows[i].as_ptr().copy_to_nonoverlapping(at(x, [batch, i, first]), width));
            }
        }
        Ok(())
    })
}

#[inline(always)]
fn substitute<T: Field, const WIDTH: usize>(triangle: &[[T; MOST_ROWS]], rows: &mut [[T; WIDTH]], unit_diagonal: bool) {
    for (i, factors) in triangle.iter().enumerate() {
        let mut row = rows[i];
        for (&factor, solved) in factors.iter().zip(&rows[..i]) {
            (0..WIDTH).for_each(|column| row[column] = row[column] - factor * solved[column]);
        }
        if !unit_diagonal {
            let divisor = factors[i].divisor();
            (0..WIDTH).for_each(|column| row[column] = row[column].over(divisor));
        }
        rows[i] = row;
    }
}

//! A checked product, as the backends see it.

use std::{mem, ops::Range};

use ruda_core::{Axes, DType, Scalar, offsets_at};
use ruda_tensor::cpu::Block;

use crate::Activation;

/// One matrix in a device's memory. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrix {
    pub(crate) address: usize,
    pub(crate) dtype: DType,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) row_stride: isize,
    pub(crate) column_stride: isize,
    /// Its elements stand for their conjugates.
    pub(crate) conjugate: bool,
}

impl Matrix {
    #[inline]
    pub(crate) fn of_block(Block { start, dtype, strides }: Block, rows: usize, columns: usize) -> Self {
        let [row_stride, column_stride] = strides;
        Self { address: start as usize, dtype, rows, columns, row_stride, column_stride, conjugate: false }
    }

    /// A row-major matrix whose rows are `pitch` elements apart.
    #[inline]
    pub(crate) fn row_major(address: usize, dtype: DType, rows: usize, columns: usize, pitch: usize) -> Self {
        Self { address, dtype, rows, columns, row_stride: pitch as isize, column_stride: 1, conjugate: false }
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, .. } = self;
        Self { rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride, ..self }
    }

    #[inline]
    pub(crate) fn has_dense_rows(&self) -> bool {
        self.column_stride == 1 || self.columns <= 1
    }

    #[inline]
    pub(crate) fn has_dense_columns(&self) -> bool {
        self.row_stride == 1 || self.rows <= 1
    }

    /// The bytes from one row to the next.
    #[inline]
    pub(crate) fn pitch(&self) -> isize {
        self.row_stride * self.dtype.size() as isize
    }

    #[inline]
    pub(crate) fn offset(self, elements: isize) -> Self {
        Self { address: self.address.wrapping_add_signed(elements * self.dtype.size() as isize), ..self }
    }

    #[inline]
    pub(crate) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let corner = rows.start as isize * self.row_stride + columns.start as isize * self.column_stride;
        Self { rows: rows.end - rows.start, columns: columns.end - columns.start, ..self.offset(corner) }
    }
}

/// `out = activation(alpha * a @ b + beta * c + residual)` for each step of `batch`.
///
/// `out` is not empty, and overlaps nothing but a `c` that is the same view.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// The strides are those of `a`, `b`, `c` and `out`.
    pub(crate) batch: Axes<4>,
    pub(crate) a: Matrix,
    pub(crate) b: Matrix,
    pub(crate) c: Option<Matrix>,
    pub(crate) out: Matrix,
    /// What the arithmetic is done in: int32, int64, float32, float64 or a complex type.
    pub(crate) sum: DType,
    pub(crate) alpha: Scalar,
    pub(crate) beta: Scalar,
    /// The bytes from each element of `out` to one of its dtype, which is added before the activation.
    pub(crate) residual: Option<isize>,
    pub(crate) activation: Option<Activation>,
    #[cfg_attr(not(any(feature = "cuda", feature = "ascend")), expect(dead_code))]
    pub(crate) tf32: bool,
}

impl Problem {
    /// `out = a @ b`.
    #[inline]
    pub(crate) fn plain(batch: Axes<4>, a: Matrix, b: Matrix, out: Matrix) -> Self {
        let (sum, one) = (super::sum_dtype(a.dtype.promote(b.dtype), out.dtype), Scalar::Bool(true));
        Self { batch, a, b, c: None, out, sum, alpha: one, beta: one, residual: None, activation: None, tf32: false }
    }

    /// `[m, n, k]`.
    #[inline]
    pub(crate) fn sizes(&self) -> [usize; 3] {
        [self.a.rows, self.b.columns, self.a.columns]
    }

    #[inline]
    pub(crate) fn batch_count(&self) -> usize {
        self.batch.iter().map(|axis| axis.len).product()
    }

    /// The `a`, `b`, `c` and `out` of one step of the batch.
    #[inline]
    pub(crate) fn matrices_at(&self, index: usize) -> (Matrix, Matrix, Option<Matrix>, Matrix) {
        let [a, b, c, out] = offsets_at(&self.batch, index);
        (self.a.offset(a), self.b.offset(b), self.c.map(|matrix| matrix.offset(c)), self.out.offset(out))
    }

    /// The same work, seen as `out.T = b.T @ a.T`.
    #[inline]
    pub(crate) fn transpose(&mut self) {
        mem::swap(&mut self.a, &mut self.b);
        for matrix in [&mut self.a, &mut self.b, &mut self.out].into_iter().chain(&mut self.c) {
            *matrix = matrix.transposed();
        }
        self.batch.iter_mut().for_each(|axis| axis.strides.swap(0, 1));
    }

    /// Turns products that share an operand into one larger product, where the strides allow.
    #[inline]
    pub(super) fn fold_batch(&mut self) {
        if !self.batch.is_empty() {
            for _ in 0..2 {
                self.fold_batch_into_rows();
                self.transpose();
            }
        }
    }

    fn fold_batch_into_rows(&mut self) {
        let Some(&ruda_core::Axis { len, strides: [a_step, 0, c_step, out_step] }) = self.batch.last() else { return };
        let rows = self.a.rows;
        let steps = [(Some(&mut self.a), a_step), (self.c.as_mut(), c_step), (Some(&mut self.out), out_step)];
        let continues = |matrix: &Matrix, step| rows == 1 || matrix.row_stride * rows as isize == step;
        if steps.iter().all(|(matrix, step)| matrix.as_deref().is_none_or(|matrix| continues(matrix, *step))) {
            for (matrix, step) in steps.into_iter().filter_map(|(matrix, step)| Some((matrix?, step))) {
                matrix.rows *= len;
                if rows == 1 {
                    matrix.row_stride = step;
                }
            }
            self.batch.pop();
        }
    }
}

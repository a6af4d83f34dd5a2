//! From a call's arguments to a [`Problem`].

use ruda_core::{
    Axes, Axis, DType, Device, Dims, Kind, Layout, Result, Scalar, Shape, broadcast_shapes, ensure, error,
};
use ruda_tensor::{Tensor, check_output, common_device};

use super::{Call, Gemm, Matrix, Problem};
use crate::{Activation, Precision, Transpose};

/// A valid call, and what its result is.
pub(crate) struct Checked<'a> {
    call: &'a Gemm<'a>,
    pub(crate) device: Device,
    pub(crate) shape: Shape,
    pub(crate) dtype: DType,
    sum: DType,
    a: Matrix,
    b: Matrix,
    /// The addend's layout, broadcast to the result.
    c: Option<Layout>,
}

impl Gemm<'_> {
    #[inline]
    pub(crate) fn check(&self) -> Result<Checked<'_>> {
        let [a_name, b_name, c_name] = self.call.operand_names();
        let operands = [(a_name, Some(self.a)), (b_name, Some(self.b)), (c_name, self.c), ("out", self.out)];
        let device = common_device(operands)?;
        let (a, b, shape) = self.check_shapes()?;
        let c = self.c.map(|c| {
            c.layout().broadcast_to(&shape).map_err(|_| {
                error!(
                    Value,
                    "{c_name} is {}, which does not broadcast to the result, {}",
                    Dims(c.shape()),
                    Dims(&shape)
                )
            })
        });
        let c = c.transpose()?;
        if let (None, Some(beta)) = (self.c, self.beta) {
            ensure!(beta.equals(0.0), Value, "beta is {beta}, but there is no {c_name} for it to scale");
        }
        let (dtype, sum) = self.check_dtypes()?;
        if let Some(out) = self.out {
            check_output(out, &shape, dtype)?;
        }
        Ok(Checked { call: self, device, shape, dtype, sum, a, b, c })
    }

    #[inline]
    fn check_shapes(&self) -> Result<(Matrix, Matrix, Shape)> {
        let refuse = |reason: &str| {
            let [a_name, b_name, _] = self.call.operand_names();
            let describe = |tensor: &Tensor, trans| {
                let transposed = trans != Transpose::No && self.call != Call::Linear && tensor.rank() > 1;
                format!("{}{}", Dims(tensor.shape()), if transposed { " (to be transposed)" } else { "" })
            };
            let (a, b) = (describe(self.a, self.trans_a), describe(self.b, self.trans_b));
            error!(Value, "{a_name} is {a} and {b_name} is {b}; {reason}")
        };
        let linear = self.call == Call::Linear;
        if self.a.rank() == 0 || self.b.rank() == 0 {
            return Err(refuse("each needs at least one axis"));
        }
        if linear && self.b.rank() > 2 {
            return Err(refuse("weight must be [N, K]"));
        }
        let a = last_axes(self.a, self.trans_a);
        let b = last_axes(self.b, self.trans_b);
        let b = if self.b.rank() == 1 { b.transposed() } else { b };
        if a.columns != b.rows {
            return Err(refuse(if linear { "their last sizes must match" } else { "the inner sizes must match" }));
        }
        let mut shape = broadcast_shapes(batch_shape(self.a), batch_shape(self.b))
            .map_err(|_| refuse("the batch sizes must match or be 1"))?;
        if self.a.rank() > 1 {
            shape.push(a.rows);
        }
        if self.b.rank() > 1 {
            shape.push(b.columns);
        }
        Ok((a, b, shape))
    }

    /// The dtypes of the result and of the sums.
    #[inline]
    fn check_dtypes(&self) -> Result<(DType, DType)> {
        let asked = self.out.map(Tensor::dtype).or(self.out_dtype);
        if let (Some(actual), Some(wanted)) = (asked, self.out_dtype) {
            ensure!(actual == wanted, Type, "out is {actual} and out_dtype is {wanted}");
        }
        let mut natural = self.a.dtype().promote(self.b.dtype());
        natural = self.c.map_or(natural, |c| natural.promote(c.dtype()));
        for factor in [self.alpha].into_iter().chain(self.beta) {
            // A factor of one changes nothing, and 2.0 is a fine factor for integers that were asked for.
            if factor != Scalar::Bool(true) && factor != Scalar::Int(1) {
                natural = if asked.is_some() { factor.simplified() } else { factor }.promote(natural);
            }
        }
        let dtype = asked.unwrap_or(natural);
        ensure!(dtype.kind() >= natural.kind(), Type, "a {natural} result cannot be stored as {dtype}");
        match (self.activation, dtype.kind()) {
            (None, _) | (_, Kind::Float) => {}
            (Some(Activation::Relu), Kind::Signed) if dtype.size() >= 4 => {}
            _ => return Err(error!(Type, "this activation cannot give {dtype}; choose a float out_dtype")),
        }
        // The count of true products must not wrap to zero.
        let long_count = dtype == DType::Bool && self.a.size() > i32::MAX as usize;
        Ok((dtype, if long_count { DType::I64 } else { sum_dtype(natural, dtype) }))
    }
}

/// What the sums are kept in, when operands that promote to `natural` give a `result`.
#[inline]
pub(crate) fn sum_dtype(natural: DType, result: DType) -> DType {
    match result.kind() {
        Kind::Float | Kind::Complex => natural.promote(result).promote(DType::F32),
        // Wrapping sums have the same low bits whatever their sign.
        _ if natural.size().max(result.size()) == 8 => DType::I64,
        _ => DType::I32,
    }
}

impl Checked<'_> {
    /// The problem whose result has this address and these strides.
    #[inline]
    pub(crate) fn problem(&self, address: usize, strides: &[isize]) -> Problem {
        let Self { call, mut a, mut b, sum, .. } = *self;
        let (has_rows, has_columns) = (call.a.rank() > 1, call.b.rank() > 1);
        let batch_rank = self.shape.len() - usize::from(has_rows) - usize::from(has_columns);
        let result_like = |address, dtype, strides: &[isize]| Matrix {
            address,
            dtype,
            rows: a.rows,
            columns: b.columns,
            row_stride: if has_rows { strides[batch_rank] } else { 0 },
            column_stride: if has_columns { strides[strides.len() - 1] } else { 0 },
            conjugate: false,
        };
        let beta = call.beta.unwrap_or(Scalar::Bool(true));
        let addend = call.c.zip(self.c.as_ref()).filter(|_| !beta.equals(0.0));
        let c = addend.map(|(c, layout)| result_like(c.address(), c.dtype(), layout.strides()));
        let out = result_like(address, self.dtype, strides);

        let mut batch = Axes::new();
        for (axis, &len) in self.shape[..batch_rank].iter().enumerate() {
            let stride = |tensor: &Tensor| match (axis + batch_shape(tensor).len()).checked_sub(batch_rank) {
                Some(own) if tensor.shape()[own] != 1 => tensor.strides()[own],
                _ => 0,
            };
            let c_stride = addend.map_or(0, |(_, layout)| layout.strides()[axis]);
            Axis { len, strides: [stride(call.a), stride(call.b), c_stride, strides[axis]] }.nest_in(&mut batch);
        }

        let mut alpha = call.alpha;
        if a.columns == 0 || alpha.equals(0.0) {
            (a.columns, b.rows, alpha) = (0, 0, Scalar::Bool(true));
        }
        let (activation, tf32) = (call.activation, call.precision == Precision::Tf32);
        let mut problem = Problem { batch, a, b, c, out, sum, alpha, beta, residual: None, activation, tf32 };
        problem.fold_batch();
        problem
    }
}

#[inline]
fn batch_shape(tensor: &Tensor) -> &[usize] {
    &tensor.shape()[..tensor.rank().saturating_sub(2)]
}

/// The first matrix of a stack. A vector is one row, transposed or not.
#[inline]
fn last_axes(tensor: &Tensor, trans: Transpose) -> Matrix {
    let mut axes = tensor.layout().axes().rev();
    let (columns, column_stride) = axes.next().unwrap_or((1, 0));
    let (rows, row_stride) = axes.next().unwrap_or((1, 0));
    let (address, dtype) = (tensor.address(), tensor.dtype());
    let conjugate = trans == Transpose::Conjugate && dtype.kind() == Kind::Complex;
    let matrix = Matrix { address, dtype, rows, columns, row_stride, column_stride, conjugate };
    if trans != Transpose::No && tensor.rank() > 1 { matrix.transposed() } else { matrix }
}

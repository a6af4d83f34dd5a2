//! Operations whose result is a sparse matrix.

use rublas::arrays::{inexact, widened};
use ruda_core::{DType, Dims, Kind, Result, Scalar, ensure};
use ruda_tensor::Tensor;
use ruprim::{Reduction, Unique};

use crate::{
    Format, Matrix,
    call::{Dense, call, of_matrix},
    compressed::Compressed,
    entries::Entries,
    matrix::Storage,
    steps::{reduced, take},
};

impl Matrix {
    /// With values of a float or complex dtype.
    pub fn astype(&self, dtype: DType) -> Result<Self> {
        of_matrix("astype", self, |a| {
            ensure!(dtype.kind() >= Kind::Float, Type, "a matrix has float or complex values, not {dtype}");
            a.mapped(|indices| Ok(indices.clone()), |values| values.astype(dtype))
        })
    }

    /// The complex conjugate.
    pub fn conj(&self) -> Result<Self> {
        of_matrix("conj", self, |a| a.mapped(|indices| Ok(indices.clone()), |values| ruprim::conj(values)))
    }

    /// Each entry times a number.
    pub fn multiply(&self, factor: impl Into<Scalar>) -> Result<Self> {
        let factor = factor.into();
        of_matrix("multiply", self, |a| a.with_entry_values(|values| rublas::scal(factor, values, None)))
    }

    /// Each entry over a number.
    pub fn divide(&self, divisor: impl Into<Scalar>) -> Result<Self> {
        let divisor = divisor.into();
        of_matrix("divide", self, |a| a.with_entry_values(|values| ruprim::divide(values, divisor)))
    }

    /// The sum, in CSR. As in SciPy, it stores no zero.
    pub fn add(&self, other: &Self) -> Result<Self> {
        call("add", [("a", self), ("b", other)], Dense::of([], None), |[a, b], [], [], _| {
            ensure!(a.shape == b.shape, Value, "a is {} and b is {}", Dims(&a.shape), Dims(&b.shape));
            let sums = Entries::joined(&[&a.entries()?, &b.entries()?])?.canonical(a.shape)?;
            Self::build(a.shape, sums.kept(&sums.values)?, Format::Csr)
        })
    }

    /// Without the entries whose magnitude is at most `threshold`. BSR drops the blocks that are left with none.
    pub fn prune(&self, threshold: f64) -> Result<Self> {
        of_matrix("prune", self, |a| {
            ensure!(threshold >= 0.0, Value, "threshold cannot be {threshold}");
            let entries = a.entries()?;
            let is_small = ruprim::less_equal(&ruprim::abs(&entries.values)?.astype(DType::F64)?, threshold)?;
            Self::build(a.shape, entries.kept(&ruprim::logical_not(&is_small)?)?, a.format())
        })
    }

    /// The elements whose column is `k` more than their row.
    pub fn diagonal(&self, k: isize) -> Result<Tensor> {
        of_matrix("diagonal", self, |a| {
            let ([rows, columns], k) = (a.shape.map(|side| side as isize), k as i128);
            let (k, transposed) = (k.clamp(-rows as i128, columns as i128) as isize, a.format() == Format::Csc);
            let (first, len) = ((if transposed { k } else { -k }).max(0), (rows + k.min(0)).min(columns - k.max(0)));
            let all = a.compress(transposed)?.diagonal(if transposed { -k } else { k } as i64)?.values;
            Ok(all.narrow(0, first as usize..(first + len) as usize))
        })
    }

    /// Padding stays zero, whatever the function makes of zero.
    fn with_entry_values(&self, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        if matches!(self.storage, Storage::Coo(_) | Storage::Csr(_) | Storage::Csc(_)) {
            return self.mapped(|indices| Ok(indices.clone()), function);
        }
        let entries = self.entries()?;
        Self::build(self.shape, Entries { values: function(&entries.values)?, ..entries }, self.format())
    }
}

/// `a @ b`, in CSR, with memory in proportion to the result. As in SciPy, it stores no zero. It waits for the device.
pub fn spgemm(a: &Matrix, b: &Matrix) -> Result<Matrix> {
    call("spgemm", [("a", a), ("b", b)], Dense::of([], None), |[a, b], [], [], _| {
        check_inner(("a", &a.shape), ("b", &b.shape))?;
        let (dtype, index) = (a.dtype().promote(b.dtype()), a.index_dtype().promote(b.index_dtype()));
        let [left, right] = [a, b].map(|x| x.compress(false)?.with_types(widened(dtype), index));
        let (left, right, shape) = (left?, right?, [a.shape[0], b.shape[1]]);
        let multiply = |right: &Compressed, columns| dispatch!(a.device(), spgemm::multiply(&left, right, columns));
        let mut product = if shape[1] / 8 > right.len() {
            // Scratch goes by the columns, so only those that are in use are numbered.
            let mut used = Unique::new(&right.indices, None, true)?;
            let (indices, columns) = (used.inverse()?.astype(index)?, used.values()?);
            let product = multiply(&Compressed { indices, ..right }, columns.size())?;
            Compressed { indices: take(&columns, &product.indices)?.astype(product.offsets.dtype())?, ..product }
        } else {
            multiply(&right, shape[1])?
        };
        product.values = product.values.astype(dtype)?;
        if product.len() > 0 && reduced(Reduction::All, &product.values)? == 0 {
            return Matrix::build(shape, product.entries()?.kept(&product.values)?, Format::Csr);
        }
        Ok(Matrix::new(shape, Storage::Csr(product)))
    })
}

/// `alpha * (x @ y) + beta * a` at the entries of `a` alone, in its format. If `beta` is zero, its values are not read.
pub fn sddmm(a: &Matrix, x: &Tensor, y: &Tensor, alpha: impl Into<Scalar>, beta: impl Into<Scalar>) -> Result<Matrix> {
    let (alpha, beta) = (alpha.into(), beta.into());
    call("sddmm", [("a", a)], Dense::of([("x", x), ("y", y)], None), |[a], [x, y], [], _| {
        let (shapes, fit) = ([x, y].map(|x| Dims(x.shape())), x.rank() == 2 && y.rank() == 2);
        ensure!(
            fit && [x.shape()[0], y.shape()[1]] == a.shape,
            Value,
            "x is {} and y is {}, so their product is not {}",
            shapes[0],
            shapes[1],
            Dims(&a.shape)
        );
        check_inner(("x", x.shape()), ("y", y.shape()))?;
        let (entries, operands) = (a.entries()?, inexact(x.dtype().promote(y.dtype())));
        let dtype = beta.promote(alpha.promote(operands.promote(a.dtype())));
        let [x, y] = [x.clone(), y.t()].map(|lines| lines.astype(operands.promote(a.dtype()))?.contiguous());
        let (x, y) = (x?, y?);
        let mut values = Tensor::empty(&[entries.len()], widened(x.dtype()), a.device())?;
        dispatch!(a.device(), sddmm::sample(&entries, &x, &y, &values))?;
        if !alpha.equals(1.0) {
            values = rublas::scal(alpha, &values, None)?;
        }
        if !beta.equals(0.0) {
            values = rublas::axpy(beta, &entries.values, &values, None)?;
        }
        Matrix::build(a.shape, Entries { values: values.astype(dtype)?, ..entries }, a.format())
    })
}

pub(crate) fn check_inner((left, a): (&str, &[usize]), (right, b): (&str, &[usize])) -> Result<()> {
    ensure!(
        a.last() == b.first(),
        Value,
        "{left} is {} and {right} is {}; the inner sizes must match",
        Dims(a),
        Dims(b)
    );
    Ok(())
}

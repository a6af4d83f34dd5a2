//! Products of a sparse matrix and a dense operand.

use rublas::{Transpose, arrays::widened};
use ruda_core::{DType, Device, Dims, Kind, Result, Scalar, ensure};
use ruda_tensor::{Tensor, check_output};

use crate::{
    Matrix,
    arithmetic::check_inner,
    call::{Dense, call},
    compressed::Compressed,
    entries::Entries,
    matrix::{Ell, Storage},
};

/// Taller blocks do not fit a GPU's tile.
const MAX_BLOCK_ROWS: usize = 256;
/// ELL gives a row to a thread, so a wider one needs many rows.
const ELL_WIDTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Spmv,
    Spmm,
    Gemmi,
}

/// Which arrays a product reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    Stored,
    /// Those of a CSR copy, which the matrix keeps.
    Copied,
}

/// `alpha * op(a) @ x + beta * addend`, or the same with the sparse matrix on the right. Work is shared by entries.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Product<'a> {
    operation: Operation,
    a: &'a Matrix,
    x: &'a Tensor,
    addend: Option<&'a Tensor>,
    alpha: Scalar,
    beta: Option<Scalar>,
    trans: Transpose,
    out: Option<&'a Tensor>,
    pub(crate) route: Option<Route>,
}

/// The dense side of a product. The tensors are contiguous, with `width` columns, and `out` is not empty.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    /// In the values' dtype.
    pub(crate) x: &'a Tensor,
    /// These two are in the dtype that it widens to, and are the same or apart.
    pub(crate) addend: Option<&'a Tensor>,
    pub(crate) out: &'a Tensor,
    pub(crate) width: usize,
    pub(crate) alpha: Scalar,
    pub(crate) beta: Scalar,
}

impl<'a> Product<'a> {
    /// For a vector.
    pub fn spmv(a: &'a Matrix, x: &'a Tensor) -> Self {
        let (operation, alpha, trans) = (Operation::Spmv, 1.into(), Transpose::No);
        Self { operation, a, x, addend: None, alpha, beta: None, trans, out: None, route: None }
    }

    /// For a dense matrix.
    pub fn spmm(a: &'a Matrix, b: &'a Tensor) -> Self {
        Self { operation: Operation::Spmm, ..Self::spmv(a, b) }
    }

    /// For a dense matrix, or a vector, on the left.
    pub fn gemmi(a: &'a Tensor, b: &'a Matrix) -> Self {
        Self { operation: Operation::Gemmi, ..Self::spmv(b, a) }
    }

    ruda_core::setters! {
        /// It broadcasts to the result. If `beta` is zero, it is not read.
        addend(addend: Option<&'a Tensor>);
        /// The product's factor.
        alpha(alpha: Scalar);
        /// The addend's factor, which is 1 by default.
        beta(beta: Option<Scalar>);
        /// What is done to the sparse matrix.
        trans(trans: Transpose);
        /// Writes the result here. It may overlap an operand.
        out(out: Option<&'a Tensor>);
    }

    /// Queues the work on the current stream, and returns the result.
    pub fn run(&self) -> Result<Tensor> {
        let (name, [sparse, dense, addend]) = match self.operation {
            Operation::Spmv => ("spmv", ["a", "x", "y"]),
            Operation::Spmm => ("spmm", ["a", "b", "c"]),
            Operation::Gemmi => ("gemmi", ["b", "a", "c"]),
        };
        let operands = Dense { required: [(dense, self.x)], optional: [(addend, self.addend)], out: self.out };
        call(name, [(sparse, self.a)], operands, |[a], [x], [given], out| {
            let is_idle = self.beta.is_none_or(|beta| beta.equals(0.0));
            ensure!(given.is_some() || is_idle, Value, "beta is given without {addend}");
            Product { a, x, addend: given, out, ..*self }.checked([sparse, dense])
        })
    }

    fn checked(&self, [sparse, dense]: [&str; 2]) -> Result<Tensor> {
        let (Self { a, x, out, .. }, [m, n]) = (*self, self.a.shape);
        let (sides, is_left) = (if self.trans == Transpose::No { [m, n] } else { [n, m] }, self.is_dense_left());
        let (ranks, axes) = match self.operation {
            Operation::Spmv => (1..=1, "one axis"),
            Operation::Spmm => (2..=2, "two axes"),
            Operation::Gemmi => (1..=2, "one or two axes"),
        };
        ensure!(ranks.contains(&x.rank()), Value, "{dense} must have {axes}, and is {}", Dims(x.shape()));
        let (mut shape, named) = (ruda_core::Shape::from_slice(x.shape()), [(sparse, &sides[..]), (dense, x.shape())]);
        check_inner(named[usize::from(is_left)], named[usize::from(!is_left)])?;
        shape[if is_left { x.rank() - 1 } else { 0 }] = sides[usize::from(is_left)];

        let beta = self.beta.unwrap_or(1.into());
        let dtype = self.addend.into_iter().chain([x]).fold(a.dtype(), |dtype, x| dtype.promote(x.dtype()));
        let dtype = beta.promote(self.alpha.promote(dtype));
        out.map_or(Ok(()), |out| check_output(out, &shape, dtype))?;
        let oriented = |x: &Tensor| if is_left { x.t() } else { x.clone() };
        let addend = self.addend.map(|addend| addend.broadcast_to(&shape)).transpose()?.filter(|_| !beta.equals(0.0));
        let addend = addend.map(|addend| oriented(&addend).astype(widened(dtype))?.contiguous()).transpose()?;
        let x = oriented(x).astype(dtype)?.contiguous()?;
        let fits = |out: &Tensor| {
            let is_apart = addend.as_ref().is_none_or(|addend| addend.is_same_view(out) || !addend.may_overlap(out));
            is_apart && out.dtype() == widened(dtype) && out.is_contiguous() && !out.may_overlap(&x)
        };
        let sums = match out.map(oriented).filter(fits) {
            Some(out) => out,
            None => {
                Tensor::empty(&[&[sides[usize::from(is_left)]], &x.shape()[1..]].concat(), widened(dtype), a.device())?
            }
        };
        if sums.size() > 0 {
            let width = sums.size() / sums.shape()[0];
            self.multiply(Operands { x: &x, addend: addend.as_ref(), out: &sums, width, alpha: self.alpha, beta })?;
        }
        match out {
            Some(out) => out.assign(&oriented(&sums)).map(|()| out.clone()),
            None => oriented(&sums).astype(dtype)?.contiguous(),
        }
    }

    fn is_dense_left(&self) -> bool {
        self.operation == Operation::Gemmi
    }

    fn is_transposed(&self) -> bool {
        (self.trans != Transpose::No) != self.is_dense_left()
    }

    /// The best first. With no float atomics, a GPU cannot scatter.
    pub(crate) fn routes(&self) -> &'static [Route] {
        use Route::*;
        let is_vector = self.x.rank() == 1 || self.x.shape()[usize::from(!self.is_dense_left())] == 1;
        match (&self.a.storage, self.is_transposed()) {
            (Storage::Csr(_), false) | (Storage::Csc(_), true) => &[Stored],
            _ if !is_vector => &[Copied],
            (Storage::Csr(_) | Storage::Csc(_), _) if self.a.device() == Device::Cpu => &[Stored, Copied],
            (Storage::Csc(_), _) | (_, true) => &[Copied],
            (Storage::Bsr(blocks), _) if blocks.values.shape()[1] > MAX_BLOCK_ROWS => &[Copied],
            (Storage::Ell(ell) | Storage::Hyb(ell, _), _)
                if ell.values.shape()[0] > ELL_WIDTH.max(self.a.shape[0] >> 8) =>
            {
                &[Copied, Stored]
            }
            _ => &[Stored, Copied],
        }
    }

    fn multiply(&self, operands: Operands) -> Result<()> {
        let (device, dtype) = (self.a.device(), operands.x.dtype());
        let cast = |values: &Tensor| prepared(values, dtype, self.trans);
        let of_lines =
            |lines: &Compressed| Result::<_>::Ok(Compressed { values: cast(&lines.values)?, ..lines.clone() });
        let of_ell = |ell: &Ell| {
            let ell = Ell { values: cast(&ell.values)?, ..ell.clone() };
            dispatch!(device, product::of_ell(&ell, operands))
        };
        let add_entries = |entries: &Entries| {
            let entries = Entries { values: cast(&entries.values)?, ..entries.clone() };
            let operands = Operands { addend: Some(operands.out), beta: 1.into(), ..operands };
            dispatch!(device, product::add_entries(&entries, operands))
        };
        match (self.route.unwrap_or_else(|| self.routes()[0]), &self.a.storage, self.is_transposed()) {
            (Route::Copied, _, transposed) => {
                dispatch!(device, product::of_rows(&of_lines(self.a.by_rows(transposed)?)?, operands))
            }
            (_, Storage::Csr(rows), false) | (_, Storage::Csc(rows), true) => {
                dispatch!(device, product::of_rows(&of_lines(rows)?, operands))
            }
            (_, Storage::Csr(columns) | Storage::Csc(columns), _) => {
                crate::cpu::product::of_columns(&of_lines(columns)?, operands)
            }
            (_, Storage::Bsr(blocks), _) => of_blocks(&of_lines(blocks)?, operands),
            (_, Storage::Ell(ell), _) => of_ell(ell),
            (_, Storage::Hyb(ell, rest), _) => of_ell(ell).and_then(|()| add_entries(rest)),
            (_, Storage::Coo(entries), _) => {
                match operands.addend {
                    Some(addend) => rublas::scal(operands.beta, addend, Some(operands.out)).map(drop)?,
                    None => operands.out.assign(&Tensor::zeros(&[], operands.out.dtype(), device)?)?,
                }
                add_entries(entries)
            }
        }
    }
}

/// A matrix's values as an operation uses them.
pub(crate) fn prepared(values: &Tensor, dtype: DType, trans: Transpose) -> Result<Tensor> {
    match trans == Transpose::Conjugate && values.dtype().kind() == Kind::Complex {
        true => ruprim::conj(values)?.astype(dtype),
        false => values.astype(dtype),
    }
}

/// The vectors are padded to whole blocks.
fn of_blocks(blocks: &Compressed, operands: Operands) -> Result<()> {
    let [height, width] = [1, 2].map(|axis| blocks.values.shape()[axis]);
    let padded = |x: &Tensor, side: usize| {
        if x.size().is_multiple_of(side) {
            return Ok(x.clone());
        }
        let copy = Tensor::zeros(&[x.size().next_multiple_of(side)], x.dtype(), x.device())?;
        copy.narrow(0, 0..x.size()).assign(&x.reshaped(&[x.size()])?).map(|()| copy)
    };
    let (x, out) = (padded(operands.x, width)?, padded(operands.out, height)?);
    let addend = operands.addend.map(|addend| padded(addend, height)).transpose()?;
    let whole = Operands { x: &x, addend: addend.as_ref(), out: &out, width: height, ..operands };
    dispatch!(out.device(), product::of_rows(blocks, whole))?;
    operands.out.assign(&out.narrow(0, 0..operands.out.shape()[0]).reshaped(operands.out.shape())?)
}

//! Incomplete factorisations, which keep the matrix's pattern.

use rublas::{Transpose, arrays::widened};
use ruda_core::{DType, Device, Result, error};
use ruda_tensor::{Results, Tensor};

use crate::{
    Format, Matrix, Triangular,
    call::{Dense, call, of_matrix},
    compressed::Compressed,
    entries::Entries,
    steps::{first_true, integer_at},
};

/// A preconditioner `l @ u`. Half types are factored in float32.
#[derive(Clone, Debug)]
pub struct Factors {
    l: Matrix,
    u: Matrix,
    /// Whether `l` has ones on its diagonal.
    is_unit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Lu,
    /// Of the lower triangle. A pivot that is not positive becomes zero.
    Cholesky,
}

impl Results for Factors {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        self.to(device)
    }
}

/// The incomplete LU factorisation, without pivoting. It waits for the device.
pub fn ilu0(a: &Matrix) -> Result<Factors> {
    of_matrix("ilu0", a, |a| {
        a.check_square()?;
        let all = factor(&a.compress(false)?, Method::Lu)?;
        let (lower, upper) = (triangle(&all, true)?, triangle(&all, false)?);
        let values = ruprim::r#where(&ruprim::equal(&lower.rows, &lower.columns)?, 1, &lower.values)?;
        let [l, u] = [Entries { values, ..lower }, upper].map(|entries| Matrix::build(a.shape, entries, Format::Csr));
        Ok(Factors { l: l?, u: u?, is_unit: true })
    })
}

/// The incomplete Cholesky factorisation of a Hermitian matrix, of which only the lower triangle is read.
pub fn ic0(a: &Matrix) -> Result<Factors> {
    of_matrix("ic0", a, |a| {
        let side = a.check_square()?;
        let lower = factor(&Compressed::of(triangle(&a.entries()?, true)?, side)?, Method::Cholesky)?;
        let l = Matrix::build(a.shape, lower, Format::Csr)?;
        Ok(Factors { u: l.t()?.asformat(Format::Csr)?.conj()?, l, is_unit: false })
    })
}

fn triangle(entries: &Entries, lower: bool) -> Result<Entries> {
    let (less, more) = if lower { (&entries.columns, &entries.rows) } else { (&entries.rows, &entries.columns) };
    entries.kept(&ruprim::less_equal(less, more)?)
}

fn factor(a: &Compressed, method: Method) -> Result<Entries> {
    let analysis = a.analysis(true)?;
    if let Some(row) = first_true(&ruprim::equal(&analysis.diagonal.starts, &analysis.diagonal.ends)?)? {
        return Err(error!(Value, "the pivot of row {row} is missing"));
    }
    let work = Compressed { values: a.values.astype(widened(a.values.dtype()))?.copy()?, ..a.clone() };
    dispatch!(a.values.device(), factor::factor(&work, analysis, method))?;
    let pivots = ruprim::abs(&crate::steps::take(&work.values, &analysis.diagonal.starts)?)?;
    let is_sound = ruprim::logical_and(&pivots, &ruprim::isfinite(&pivots)?)?;
    let Some(row) = first_true(&ruprim::logical_not(&is_sound)?)? else { return work.entries() };
    let fault = match (integer_at(&pivots.astype(DType::Bool)?, row)?, method) {
        (0, Method::Lu) => "zero",
        (0, Method::Cholesky) => "not positive",
        _ => "not finite",
    };
    Err(error!(Value, "the pivot of row {row} is {fault}"))
}

impl Factors {
    /// The lower triangle, in CSR. After [`ilu0`] its diagonal is ones.
    pub fn l(&self) -> &Matrix {
        &self.l
    }

    /// The upper triangle, in CSR. After [`ic0`] it is the conjugate transpose of the lower.
    pub fn u(&self) -> &Matrix {
        &self.u
    }

    /// These factors on a device.
    pub fn to(&self, device: Device) -> Result<Self> {
        Ok(Self { l: self.l.to(device)?, u: self.u.to(device)?, ..*self })
    }

    /// The `x` for which `op(l @ u) @ x` is `b`, which is a vector or a matrix.
    pub fn solve(&self, b: &Tensor, trans: Transpose, out: Option<&Tensor>) -> Result<Tensor> {
        call("solve", [("l", &self.l), ("u", &self.u)], Dense::of([("b", b)], out), |[l, u], [b], [], out| {
            let solve = Triangular::default().trans(trans);
            let steps = [(solve.unit_diagonal(self.is_unit), l), (solve.lower(false), u)];
            let [first, second] = if trans == Transpose::No { steps } else { [steps[1], steps[0]] };
            second.0.solve(second.1, &first.0.solve(first.1, b, None)?, out)
        })
    }
}

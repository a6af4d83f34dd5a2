//! Solves with one triangle of a sparse matrix.

use rublas::{
    Transpose,
    arrays::{deliver, widened},
};
use ruda_core::{Dims, Result, ensure, error};
use ruda_tensor::{Tensor, check_output};

use crate::{
    Matrix,
    arithmetic::check_inner,
    call::{Dense, call},
    compressed::{Compressed, Diagonal},
    product::prepared,
    steps::{cached, first_true, neighbours},
};

/// A solve with one triangle; the other's entries are ignored.
///
/// The first solve analyses the triangle, which waits for the device. The matrix keeps the analysis.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Triangular {
    lower: bool,
    unit_diagonal: bool,
    trans: Transpose,
}

#[derive(Debug)]
pub(crate) struct Analysis {
    pub(crate) lower: bool,
    pub(crate) diagonal: Diagonal,
    /// Where each row's entries start and end within the strict triangle.
    pub(crate) bounds: [Tensor; 2],
    /// The first row whose pivot is zero or missing.
    singular: Option<usize>,
    /// On a GPU, the rows in an order that has each after those that it needs.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(crate) order: Option<Tensor>,
}

/// The tensors are contiguous and of one dtype, which is no half type. `x` is not empty, and overlaps nothing.
pub(crate) struct Substitution<'a> {
    pub(crate) analysis: &'a Analysis,
    pub(crate) indices: &'a Tensor,
    pub(crate) values: Tensor,
    pub(crate) pivots: Option<Tensor>,
    pub(crate) b: Tensor,
    pub(crate) x: Tensor,
}

impl Diagonal {
    pub(crate) fn bounds(&self, a: &Compressed, lower: bool) -> [Tensor; 2] {
        let [starts, ends] = neighbours(&a.offsets);
        if lower { [starts, self.starts.clone()] } else { [self.ends.clone(), ends] }
    }
}

impl Compressed {
    /// The matrix is square.
    pub(crate) fn analysis(&self, lower: bool) -> Result<&Analysis> {
        cached(&self.cache.analyses[usize::from(lower)], || {
            let diagonal = self.diagonal(0)?;
            let (bounds, singular) =
                (diagonal.bounds(self, lower), first_true(&ruprim::logical_not(&diagonal.values)?)?);
            let order = match self.values.device() {
                #[cfg(feature = "cuda")]
                ruda_core::Device::Cuda(_) => Some(crate::cuda::triangular::order_rows(self, &bounds, lower)?),
                _ => None,
            };
            Ok(Analysis { lower, diagonal, bounds, singular, order })
        })
    }
}

impl Default for Triangular {
    fn default() -> Self {
        Self { lower: true, unit_diagonal: false, trans: Transpose::No }
    }
}

impl Triangular {
    ruda_core::setters! {
        /// Whether the triangle is the lower, as it is by default.
        lower(lower: bool);
        /// Takes the diagonal for ones, whatever is stored there.
        unit_diagonal(unit_diagonal: bool);
        /// What is done to the triangle.
        trans(trans: Transpose);
    }

    /// The vector `x` for which `op(a) @ x` is `b`.
    pub fn spsv(&self, a: &Matrix, b: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        call("spsv", [("a", a)], Dense::of([("b", b)], out), |[a], [b], [], out| self.solve(a, b, out))
    }

    /// The same for each column of a matrix.
    pub fn spsm(&self, a: &Matrix, b: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        call("spsm", [("a", a)], Dense::of([("b", b)], out), |[a], [b], [], out| self.solve(a, b, out))
    }

    pub(crate) fn solve(&self, a: &Matrix, b: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {
        a.check_square()?;
        ensure!(matches!(b.rank(), 1 | 2), Value, "b must have one or two axes, and is {}", Dims(b.shape()));
        check_inner(("a", &a.shape), ("b", b.shape()))?;
        let (dtype, transposed) = (a.dtype().promote(b.dtype()), self.trans != Transpose::No);
        out.map_or(Ok(()), |out| check_output(out, b.shape(), dtype))?;
        let (rows, wide) = (a.by_rows(transposed)?, widened(dtype));
        let analysis = rows.analysis(self.lower != transposed)?;
        if let Some(row) = analysis.singular.filter(|_| !self.unit_diagonal) {
            return Err(error!(Value, "the pivot of row {row} is zero or missing"));
        }
        let direct = out.filter(|out| out.dtype() == wide && out.is_contiguous() && !out.may_overlap(b));
        let x = direct.cloned().map_or_else(|| Tensor::empty(b.shape(), wide, b.device()), Ok)?;
        if x.size() > 0 {
            let pivots = (!self.unit_diagonal).then(|| prepared(&analysis.diagonal.values, wide, self.trans));
            let (values, b) = (prepared(&rows.values, wide, self.trans)?, b.astype(wide)?.contiguous()?);
            let (indices, pivots) = (&rows.indices, pivots.transpose()?);
            let problem = Substitution { analysis, indices, values, pivots, b, x: x.clone() };
            dispatch!(x.device(), triangular::solve(&problem))?;
        }
        deliver(&x, dtype, out)
    }
}

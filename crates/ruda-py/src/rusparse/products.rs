//! The products.

use pyo3::prelude::*;
use ruda::{
    Tensor,
    rusparse::{self, Matrix, Product},
};

use super::{Optional, Owned, matrix::PyMatrix, operands, transpose, with_dense};
use crate::{
    Array, Object,
    failure::{Outcome, named},
    scalar,
};

/// alpha, beta and trans.
type Options<'py> = (Owned<'py>, Option<Owned<'py>>, Owned<'py>);

macro_rules! products {
    ($($name:ident = $new:expr;)*) => {$(
        #[pyfunction]
        pub(super) fn $name<'py>(
            a: &PyMatrix,
            x: Object<'_, 'py>,
            addend: Optional<'_, 'py>,
            options: Options,
            out: Optional<'_, 'py>,
        ) -> Array<'py> {
            named(stringify!($name), || multiply($new, &a.0, (x, addend, out), options))
        }
    )*};
}

products! {
    spmv = |a, x| Product::spmv(a, x);
    spmm = |a, b| Product::spmm(a, b);
    gemmi = |b, a| Product::gemmi(a, b);
}

fn multiply<'py>(
    new: for<'a> fn(&'a Matrix, &'a Tensor) -> Product<'a>,
    a: &Matrix,
    arrays: (Object<'_, 'py>, Optional<'_, 'py>, Optional<'_, 'py>),
    (alpha, beta, trans): Options,
) -> Array<'py> {
    let (alpha, trans) = (scalar::number("alpha", &alpha)?, transpose(&trans)?);
    let beta = beta.map(|beta| scalar::number("beta", &beta)).transpose()?;
    with_dense(a.device(), arrays, |x, addend, out| {
        new(a, x).addend(addend).alpha(alpha).beta(beta).trans(trans).out(out).run()
    })
}

#[pyfunction]
pub(super) fn spgemm(py: Python<'_>, a: &PyMatrix, b: &PyMatrix) -> Outcome<PyMatrix> {
    Ok(PyMatrix(py.detach(|| rusparse::spgemm(&a.0, &b.0))?))
}

#[pyfunction]
pub(super) fn sddmm<'py>(
    a: &PyMatrix,
    x: Object<'_, 'py>,
    y: Object<'_, 'py>,
    alpha: Object,
    beta: Object,
) -> Outcome<PyMatrix> {
    named("sddmm", || {
        let (alpha, beta) = (scalar::number("alpha", alpha)?, scalar::number("beta", beta)?);
        let (call, dense) = operands(x.py(), a.0.device(), [Some(x), Some(y)])?;
        let [x, y] = dense.map(|x| x.expect("it was given"));
        call.run(|| rusparse::sddmm(&a.0, &x, &y, alpha, beta)).map(PyMatrix)
    })
}

//! BLAS's second and third levels.

use pyo3::prelude::*;
use ruda::rublas::{self, Side, Transpose, Triangular, Update};

use crate::{
    Array, Object,
    failure::{Outcome, named},
    interop::{Call, choice},
    scalar,
};

/// `alpha` and `beta`.
type Factors<'py> = (Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

fn scaled<'a>((alpha, beta): Factors) -> Outcome<Update<'a>> {
    let beta = beta.map(|beta| scalar::number("beta", &beta)).transpose()?;
    Ok(Update::default().alpha(scalar::number("alpha", &alpha)?).beta(beta))
}

fn transpose(trans: Object) -> Outcome<Transpose> {
    Ok(choice("trans", Some(trans))?.unwrap_or_default())
}

fn which_side(side: Object) -> Outcome<Side> {
    Ok(choice("side", Some(side))?.unwrap_or_default())
}

#[pyfunction]
pub(crate) fn gemv<'py>(
    a: Object<'_, 'py>,
    x: Object<'_, 'py>,
    y: Option<Object<'_, 'py>>,
    factors: Factors,
    trans: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("gemv", || {
        let (update, trans) = (scaled(factors)?, transpose(trans)?);
        Call::operation([a, x], [y], out, |[a, x], [y], out| rublas::gemv(a, x, trans, update.addend(y).out(out)))
    })
}

#[pyfunction]
pub(crate) fn ger<'py>(
    x: Object<'_, 'py>,
    y: Object<'_, 'py>,
    a: Option<Object<'_, 'py>>,
    factors: Factors,
    conjugate: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("ger", || {
        let (update, conjugate) = (scaled(factors)?, scalar::flag("conjugate", conjugate)?);
        Call::operation([x, y], [a], out, |[x, y], [a], out| rublas::ger(x, y, conjugate, update.addend(a).out(out)))
    })
}

#[pyfunction]
pub(crate) fn symm<'py>(
    a: Object<'_, 'py>,
    b: Object<'_, 'py>,
    c: Option<Object<'_, 'py>>,
    factors: Factors,
    lower: Object,
    side: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("symm", || {
        let (update, lower, side) = (scaled(factors)?, scalar::flag("lower", lower)?, which_side(side)?);
        Call::operation([a, b], [c], out, |[a, b], [c], out| rublas::symm(a, b, lower, side, update.addend(c).out(out)))
    })
}

#[pyfunction]
pub(crate) fn rank_k<'py>(
    hermitian: bool,
    a: Object<'_, 'py>,
    c: Option<Object<'_, 'py>>,
    factors: Factors,
    trans: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named(if hermitian { "herk" } else { "syrk" }, || {
        let (update, trans, product) =
            (scaled(factors)?, transpose(trans)?, if hermitian { rublas::herk } else { rublas::syrk });
        // `a` is both operands, and so counts twice in the call's size.
        Call::operation([a, a], [c], out, |[a, _], [c], out| product(a, trans, update.addend(c).out(out)))
    })
}

#[pyfunction]
pub(crate) fn triangular_call<'py>(
    name: &str,
    a: Object<'_, 'py>,
    b: Object<'_, 'py>,
    options: [Bound<'py, PyAny>; 4],
    alpha: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    let name = ["trmm", "trsv"].into_iter().find(|&known| known == name).unwrap_or("trsm");
    named(name, || {
        let [lower, side, trans, unit_diagonal] = &options;
        let (lower, unit_diagonal) = (scalar::flag("lower", lower)?, scalar::flag("unit_diagonal", unit_diagonal)?);
        let (side, trans, alpha) = (which_side(side)?, transpose(trans)?, scalar::number("alpha", alpha)?);
        Call::operation([a, b], [], out, |[a, b], [], out| {
            let a = Triangular::new(a)
                .lower(lower)
                .side(side)
                .trans(trans)
                .unit_diagonal(unit_diagonal)
                .alpha(alpha)
                .out(out);
            match name {
                "trmm" => a.multiply(b),
                "trsv" => a.solve_vectors(b),
                _ => a.solve(b),
            }
        })
    })
}

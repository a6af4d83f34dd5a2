//! BLAS's first level.

use pyo3::prelude::*;
use ruda::{c128, rublas};
use ruda_core::ensure;

use crate::{Array, Object, failure::named, interop::Call, scalar};

#[pyfunction]
pub(crate) fn dot<'py>(x: Object<'_, 'py>, y: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("dot", || Call::operation([x, y], [], out, |[x, y], [], out| rublas::dot(x, y, out)))
}

#[pyfunction]
pub(crate) fn vdot<'py>(x: Object<'_, 'py>, y: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("vdot", || Call::operation([x, y], [], out, |[x, y], [], out| rublas::vdot(x, y, out)))
}

#[pyfunction]
pub(crate) fn axpy<'py>(
    alpha: Object,
    x: Object<'_, 'py>,
    y: Object<'_, 'py>,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("axpy", || {
        let alpha = scalar::number("alpha", alpha)?;
        Call::operation([x, y], [], out, |[x, y], [], out| rublas::axpy(alpha, x, y, out))
    })
}

#[pyfunction]
pub(crate) fn scal<'py>(alpha: Object, x: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("scal", || {
        let alpha = scalar::number("alpha", alpha)?;
        Call::operation([x], [], out, |[x], [], out| rublas::scal(alpha, x, out))
    })
}

#[pyfunction]
pub(crate) fn nrm2<'py>(x: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("nrm2", || Call::operation([x], [], out, |[x], [], out| rublas::nrm2(x, out)))
}

#[pyfunction]
pub(crate) fn asum<'py>(x: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("asum", || Call::operation([x], [], out, |[x], [], out| rublas::asum(x, out)))
}

#[pyfunction]
pub(crate) fn iamax<'py>(x: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("iamax", || Call::operation([x], [], out, |[x], [], out| rublas::iamax(x, out)))
}

#[pyfunction]
pub(crate) fn rot<'py>(
    x: Object<'_, 'py>,
    y: Object<'_, 'py>,
    c: Object,
    s: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("rot", || {
        let (c, s) = (scalar::number("c", c)?.to::<c128>(), scalar::number("s", s)?);
        ensure!(c.im == 0.0, Type, "c must be real");
        Call::several_into([x, y], out, |[x, y], out| rublas::rot(x, y, c.re, s, out).map(Into::into))
    })
}

#[pyfunction]
pub(crate) fn swap<'py>(x: Object<'_, 'py>, y: Object<'_, 'py>, out: Option<Object<'_, 'py>>) -> Array<'py> {
    named("swap", || Call::several_into([x, y], out, |[x, y], out| rublas::swap(x, y, out).map(Into::into)))
}

#[pyfunction]
pub(crate) fn cross<'py>(
    a: Object<'_, 'py>,
    b: Object<'_, 'py>,
    axes: [Bound<'py, PyAny>; 3],
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("cross", || {
        let [first, second, third] = axes.map(|axis| scalar::integer("an axis", &axis));
        let axes = [first?, second?, third?];
        Call::operation([a, b], [], out, |[a, b], [], out| rublas::cross(a, b, axes, out))
    })
}

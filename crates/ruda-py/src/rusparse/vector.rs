//! The first level.

use pyo3::prelude::*;
use ruda::rusparse::Positions;

use super::{Optional, Owned};
use crate::{Array, Object, failure::named, interop::Call, scalar};

#[pyfunction]
pub(super) fn axpyi<'py>(alpha: Object, arrays: [Owned<'py>; 3], base: Object, out: Optional<'_, 'py>) -> Array<'py> {
    named("axpyi", || {
        let (alpha, base) = (scalar::number("alpha", alpha)?, scalar::count("index_base", base)?);
        Call::arrangement(arrays.each_ref(), [], out, |[x, y, indices], [], out| {
            Positions::new(indices).index_base(base).axpyi(alpha, x, y, out)
        })
    })
}

#[pyfunction]
pub(super) fn doti<'py>(arrays: [Owned<'py>; 3], base: Object, conjugate: Object) -> Array<'py> {
    named("doti", || {
        let (conjugate, base) = (scalar::flag("conjugate", conjugate)?, scalar::count("index_base", base)?);
        Call::arrangement(arrays.each_ref(), [], None, |[x, y, indices], [], _| {
            Positions::new(indices).index_base(base).doti(x, y, conjugate)
        })
    })
}

#[pyfunction]
pub(super) fn gather<'py>(arrays: [Owned<'py>; 2], base: Object, out: Optional<'_, 'py>) -> Array<'py> {
    named("gather", || {
        let base = scalar::count("index_base", base)?;
        Call::arrangement(arrays.each_ref(), [], out, |[y, indices], [], out| {
            Positions::new(indices).index_base(base).gather(y, out)
        })
    })
}

#[pyfunction]
pub(super) fn gather_zero<'py>(y: Object<'_, 'py>, indices: Object<'_, 'py>, base: Object) -> Array<'py> {
    named("gather_zero", || {
        let (mut call, base) = (Call::lengthy(y.py()), scalar::count("index_base", base)?);
        let (y, indices) = (call.output(y)?, call.input(indices)?);
        call.finish(call.run(|| Positions::new(&indices).index_base(base).gather_zero(&y))?, None)
    })
}

#[pyfunction]
pub(super) fn scatter<'py>(arrays: [Owned<'py>; 3], base: Object, out: Optional<'_, 'py>) -> Array<'py> {
    named("scatter", || {
        let base = scalar::count("index_base", base)?;
        Call::arrangement(arrays.each_ref(), [], out, |[x, y, indices], [], out| {
            Positions::new(indices).index_base(base).scatter(x, y, out)
        })
    })
}

#[pyfunction]
pub(super) fn roti<'py>(arrays: [Owned<'py>; 3], base: Object, c: Object, s: Object) -> Array<'py> {
    named("roti", || {
        let (c, s, base) = (scalar::real("c", c)?, scalar::number("s", s)?, scalar::count("index_base", base)?);
        Call::results(arrays.each_ref(), [], None, |[x, y, indices], [], _| {
            Positions::new(indices).index_base(base).roti(x, y, c, s).map(|(x, y)| vec![Some(x), Some(y)])
        })
    })
}

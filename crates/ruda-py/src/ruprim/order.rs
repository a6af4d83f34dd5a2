//! Sorting, searching and counting.

use pyo3::{prelude::*, types::PyTuple};
use ruda::ruprim::{self, Bins, Sort, Unique};
use ruda_core::{ensure, error};

use super::{Array, Object, optional_axis};
use crate::{
    failure::{Outcome, named},
    interop::{Call, choice},
    scalar,
};

#[pyfunction]
pub(crate) fn sort<'py>(
    a: Object<'_, 'py>,
    axis: Option<Object>,
    descending: Object,
    indices: bool,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named(if indices { "argsort" } else { "sort" }, || {
        let (axis, descending) = (optional_axis(axis)?, scalar::flag("descending", descending)?);
        Call::arrangement([a], [], out, |[a], [], out| {
            if indices { Sort::indices(a) } else { Sort::values(a) }.axis(axis).descending(descending).out(out).run()
        })
    })
}

#[pyfunction]
pub(crate) fn topk<'py>(x: Object<'_, 'py>, k: Object, axis: Object, largest: Object) -> Outcome<Bound<'py, PyTuple>> {
    named("topk", || {
        let (k, axis) = (scalar::count("k", k)?, scalar::integer("axis", axis)?);
        let largest = scalar::flag("largest", largest)?;
        Call::several([x], [], |[x], []| ruprim::topk(x, k, axis, largest).map(|pair| vec![pair.0, pair.1]))
    })
}

#[pyfunction]
pub(crate) fn searchsorted<'py>(
    a: Object<'_, 'py>,
    v: Object<'_, 'py>,
    side: Object,
    sorter: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("searchsorted", || {
        let side = choice("side", Some(side))?.unwrap_or_default();
        Call::arrangement([a, v], [sorter], None, |[a, v], [sorter], _| ruprim::searchsorted(a, v, side, sorter))
    })
}

/// `wanted` says which of the indices, the inverse and the counts follow the values.
#[pyfunction]
pub(crate) fn unique<'py>(
    ar: Object<'_, 'py>,
    wanted: [bool; 3],
    axis: Option<Object>,
    equal_nan: Object,
) -> Outcome<Bound<'py, PyTuple>> {
    named("unique", || {
        let (axis, equal_nan) = (optional_axis(axis)?, scalar::flag("equal_nan", equal_nan)?);
        Call::several([ar], [], |[ar], []| {
            let mut unique = Unique::new(ar, axis, equal_nan)?;
            let [indices, inverse, counts] = wanted;
            let extras =
                [indices.then(|| unique.indices()), inverse.then(|| unique.inverse()), counts.then(|| unique.counts())];
            [unique.values()].into_iter().chain(extras.into_iter().flatten()).collect()
        })
    })
}

#[pyfunction]
pub(crate) fn bincount<'py>(x: Object<'_, 'py>, weights: Option<Object<'_, 'py>>, minlength: Object) -> Array<'py> {
    named("bincount", || {
        let minlength = scalar::count("minlength", minlength)?;
        Call::arrangement([x], [weights], None, |[x], [weights], _| ruprim::bincount(x, weights, minlength))
    })
}

#[pyfunction]
pub(crate) fn histogram<'py>(
    a: Object<'_, 'py>,
    bins: Object<'_, 'py>,
    range: Option<Object>,
    density: bool,
    weights: Option<Object<'_, 'py>>,
) -> Outcome<Bound<'py, PyTuple>> {
    named("histogram", || {
        ensure!(bins.extract::<&str>().is_err(), Type, "bins must be a count or a list of edges; no rule chooses them");
        let edges = bins.len().is_ok().then_some(bins);
        let count = if edges.is_some() { 0 } else { scalar::count("bins", bins)? };
        let range = range
            .map(|range| range.extract::<[f64; 2]>())
            .transpose()
            .map_err(|_| error!(Value, "range must be two numbers"))?;
        Call::several([a], [edges, weights], |[a], [edges, weights]| {
            let bins = edges.map_or(Bins::Equal(count, range), Bins::Edges);
            ruprim::histogram(a, bins, weights, density).map(|pair| vec![pair.0, pair.1])
        })
    })
}

//! Reductions and scans.

use pyo3::prelude::*;
use ruda::ruprim::{self, Accumulation, Reduce, Reduction, Scan};

use super::{Array, Object, optional_axis};
use crate::{
    dtype,
    failure::named,
    interop::{Call, choice},
    scalar,
};

#[pyfunction]
pub(crate) fn reduce<'py>(
    op: &str,
    a: Object<'_, 'py>,
    axis: Option<Object>,
    dtype: Option<Object>,
    out: Option<Object<'_, 'py>>,
    keepdims: Object,
    ddof: Object,
) -> Array<'py> {
    let reduction: Reduction = op.parse()?;
    named(reduction.name(), || {
        let (axes, dtype, keepdims) =
            (scalar::optional_integers("axis", axis)?, dtype::parse_optional(dtype)?, keepdims.is_truthy()?);
        let ddof = scalar::real("ddof", ddof)?;
        Call::operation([a], [], out, |[a], [], out| {
            let call = Reduce::new(reduction, a).keepdims(keepdims).dtype(dtype).ddof(ddof).out(out);
            axes.as_deref().map_or(call, |axes| call.axes(axes)).run()
        })
    })
}

#[pyfunction]
pub(crate) fn segment_reduce<'py>(
    x: Object<'_, 'py>,
    offsets: Object<'_, 'py>,
    op: Object,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("segment_reduce", || {
        let reduction = choice("op", Some(op))?.unwrap_or(Reduction::Sum);
        Call::arrangement([x, offsets], [], out, |[x, offsets], [], out| {
            ruprim::segment_reduce(x, offsets, reduction, out)
        })
    })
}

#[pyfunction]
pub(crate) fn scan<'py>(
    op: Object,
    a: Object<'_, 'py>,
    offsets: Option<Object<'_, 'py>>,
    axis: Option<Object>,
    dtype: Option<Object>,
    out: Option<Object<'_, 'py>>,
    flags: [Bound<'py, PyAny>; 2],
) -> Array<'py> {
    let accumulation = named("segment_scan", || choice("op", Some(op)))?.unwrap_or(Accumulation::Sum);
    named(if offsets.is_some() { "segment_scan" } else { accumulation.name() }, || {
        let (axis, dtype) = (optional_axis(axis)?, dtype::parse_optional(dtype)?);
        let (exclusive, reverse) = (scalar::flag("exclusive", &flags[0])?, scalar::flag("reverse", &flags[1])?);
        Call::arrangement([a], [offsets], out, |[a], [offsets], out| {
            let call = offsets
                .map_or(Scan::new(accumulation, a).axis(axis), |offsets| Scan::segments(accumulation, a, offsets));
            call.exclusive(exclusive).reverse(reverse).dtype(dtype).out(out).run()
        })
    })
}

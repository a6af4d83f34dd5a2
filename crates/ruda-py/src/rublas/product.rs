//! The general products.

use pyo3::prelude::*;
use ruda::{
    DType,
    rublas::{Activation, Gemm, Precision, Transpose},
};

use crate::{
    Array, Object, dtype,
    failure::{Outcome, named},
    interop::{Call, choice},
    scalar,
};

pub(super) fn result_options(
    out_dtype: Option<Object>,
    precision: Option<Object>,
) -> Outcome<(Option<DType>, Precision)> {
    Ok((dtype::parse_optional(out_dtype)?, choice("precision", precision)?.unwrap_or_default()))
}

#[pyfunction]
pub(crate) fn matmul<'py>(
    a: Object<'_, 'py>,
    b: Object<'_, 'py>,
    out: Option<Object<'_, 'py>>,
    out_dtype: Option<Object>,
    precision: Option<Object>,
) -> Array<'py> {
    named("matmul", || {
        let (out_dtype, precision) = result_options(out_dtype, precision)?;
        Call::operation([a, b], [], out, |[a, b], [], out| {
            Gemm::matmul(a, b).out(out).out_dtype(out_dtype).precision(precision).run()
        })
    })
}

#[pyfunction]
#[expect(clippy::too_many_arguments)]
pub(crate) fn gemm<'py>(
    a: Object<'_, 'py>,
    b: Object<'_, 'py>,
    c: Option<Object<'_, 'py>>,
    alpha: Object,
    beta: Option<Object>,
    trans_a: Object,
    trans_b: Object,
    out: Option<Object<'_, 'py>>,
    out_dtype: Option<Object>,
    precision: Option<Object>,
) -> Array<'py> {
    named("gemm", || {
        let (out_dtype, precision) = result_options(out_dtype, precision)?;
        let (alpha, beta) =
            (scalar::number("alpha", alpha)?, beta.map(|beta| scalar::number("beta", beta)).transpose()?);
        let trans_a: Transpose = choice("trans_a", Some(trans_a))?.unwrap_or_default();
        let trans_b: Transpose = choice("trans_b", Some(trans_b))?.unwrap_or_default();
        Call::operation([a, b], [c], out, |[a, b], [c], out| {
            let product = Gemm::new(a, b).trans_a(trans_a).trans_b(trans_b).alpha(alpha).addend(c);
            beta.map_or(product, |beta| product.beta(beta)).out(out).out_dtype(out_dtype).precision(precision).run()
        })
    })
}

#[pyfunction]
pub(crate) fn linear<'py>(
    x: Object<'_, 'py>,
    weight: Object<'_, 'py>,
    bias: Option<Object<'_, 'py>>,
    activation: Option<Object>,
    out: Option<Object<'_, 'py>>,
    out_dtype: Option<Object>,
    precision: Option<Object>,
) -> Array<'py> {
    named("linear", || {
        let (out_dtype, precision) = result_options(out_dtype, precision)?;
        let activation: Option<Activation> = choice("activation", activation)?;
        Call::operation([x, weight], [bias], out, |[x, weight], [bias], out| {
            let layer = Gemm::linear(x, weight).addend(bias).activation(activation);
            layer.out(out).out_dtype(out_dtype).precision(precision).run()
        })
    })
}

#[pyfunction]
pub(crate) fn grouped_matmul<'py>(
    a: Object<'_, 'py>,
    weights: Object<'_, 'py>,
    offsets: Object<'_, 'py>,
    out: Option<Object<'_, 'py>>,
) -> Array<'py> {
    named("grouped_matmul", || {
        Call::operation([a, weights, offsets], [], out, |[a, weights, offsets], [], out| {
            ruda::rublas::grouped_matmul(a, weights, offsets, out)
        })
    })
}

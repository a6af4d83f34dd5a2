//! What the `rudnn` package calls. Most functions run the backward pass if they are given a gradient.

mod attention;
mod images;
mod layers;
mod plan;

use pyo3::prelude::*;
use ruda::{
    Tensor,
    rudnn::{self, Gradients},
};
use ruda_core::error;

use crate::{
    Object,
    failure::{Outcome, named},
    scalar::{self, real},
};

#[pymodule(name = "rudnn", module = "ruda._native")]
pub(crate) mod module {
    #[pymodule_export]
    use super::{
        attention::{attention, attention_backward, dropout, paged_append, paged_attention},
        images::{convolution, interpolate, pool},
        layers::{
            activation, batch_norm, cross_entropy, embedding, group_norm, moe, moe_route, rope, row_norm, softmax,
            swiglu,
        },
        plan::{PyConfig, PyPlan},
    };
}

type Optional<'a, 'py> = Option<Object<'a, 'py>>;
type Owned<'py> = Bound<'py, PyAny>;

/// Like [`named`], for a name that Python gave.
#[inline]
fn called<T>(name: &str, body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    body().or_else(|failure| {
        named(rudnn::operations().into_iter().find(|&known| known == name).unwrap_or("rudnn"), || Err(failure))
    })
}

/// A size, or a sequence of them.
fn sizes(name: &str, object: Object) -> Outcome<Vec<usize>> {
    let size =
        |value: isize| Ok(value.try_into().map_err(|_| error!(Value, "{name} cannot be negative, and has {value}"))?);
    scalar::integers(name, object)?.into_iter().map(size).collect()
}

/// `None`, or what `parse` makes of it.
fn unless_none<'py, T>(
    object: Object<'_, 'py>,
    parse: impl FnOnce(Object<'_, 'py>) -> Outcome<T>,
) -> Outcome<Option<T>> {
    (!object.is_none()).then(|| parse(object)).transpose()
}

/// What `parse` makes of one value, or of each of a list's or a tuple's.
fn each<'py, T>(object: Object<'_, 'py>, parse: impl Fn(Object<'_, 'py>) -> Outcome<T>) -> Outcome<Vec<T>> {
    match object.is_instance_of::<pyo3::types::PyTuple>() || object.is_instance_of::<pyo3::types::PyList>() {
        true => object.try_iter()?.map(|item| parse(&item?)).collect(),
        false => Ok(vec![parse(object)?]),
    }
}

fn in_order(Gradients { input, weight, bias, .. }: Gradients) -> Vec<Option<Tensor>> {
    vec![input, weight, bias]
}

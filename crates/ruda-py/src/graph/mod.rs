//! What `ruda.onnx` and the backend of `torch.compile` call.

mod network;
mod onnx;

use pyo3::prelude::*;
use ruda::graph::{Rewrite, Timing};
use ruda_core::error;

use crate::{exit::with_python, failure::keep_raised};

#[pymodule(name = "graph", module = "ruda._native")]
pub(crate) mod networks {
    #[pymodule_export]
    use super::{
        network::{PyGraph, PyNetwork},
        onnx::{PyOnnx, onnx_operators},
    };
}

/// The fields of `ruda.onnx.Timing`.
type Row = (String, String, Vec<usize>, f64, bool);

fn rows(timings: Vec<Timing>) -> Vec<Row> {
    timings.into_iter().map(|own| (own.name, own.operation, own.shape, own.seconds, own.through_host)).collect()
}

fn rewrites(names: &[String]) -> ruda::Result<Vec<Rewrite>> {
    names.iter().map(|name| name.parse()).collect()
}

/// Calls Python from within a run. What it raises is raised again once the run has given up.
fn calling_back<T>(call: impl FnOnce(Python) -> PyResult<T>) -> ruda::Result<T> {
    with_python(call)?.map_err(|raised| {
        keep_raised(raised);
        error!(Interrupted, "Python has raised an exception")
    })
}

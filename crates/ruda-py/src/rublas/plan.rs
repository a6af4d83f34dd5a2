//! `rublas.kernel`.

use pyo3::prelude::*;
use ruda::rublas::kernel::{GroupedMatmul, Int4Matmul, Matmul, MatmulConfig};

use super::{PyInt4Weight, product::result_options};
use crate::{
    Array, Object,
    failure::{Outcome, instance, named},
    interop::Call,
};

/// One way to run a plan. It prints, and what it prints may change in any release.
#[pyclass(name = "MatmulConfig", module = "rublas.kernel", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(crate) struct PyMatmulConfig(MatmulConfig);

#[pymethods]
impl PyMatmulConfig {
    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<MatmulConfig: {}>", self.0)
    }
}

fn chosen(config: Option<Object>) -> Outcome<Option<MatmulConfig>> {
    config.map(|config| Ok(instance::<PyMatmulConfig>("config", config)?.0)).transpose()
}

/// The methods of a plan: its own, and those that all of them have.
macro_rules! plan_methods {
    ($class:ident, $name:literal, $($own:tt)*) => {
        #[pymethods]
        impl $class {
            $($own)*

            /// The config in use.
            #[getter]
            fn config(&self) -> PyMatmulConfig {
                PyMatmulConfig(self.0.config())
            }

            /// Every config that suits the operands, the default first.
            fn configs(&self) -> Vec<PyMatmulConfig> {
                self.0.configs().into_iter().map(PyMatmulConfig).collect()
            }

            /// The size of the workspace that `launch` needs; often 0.
            #[getter]
            fn workspace_bytes(&self) -> usize {
                self.0.workspace_bytes()
            }

            fn __repr__(&self) -> String {
                format!("<{}: {}>", $name, self.0.config())
            }
        }
    };
}

/// A plan for `rublas.matmul` on operands with the shapes, strides, dtypes and device of `a` and `b`.
///
/// `config` is one of `configs()`; by default it is the one that `matmul` would choose.
#[pyclass(name = "Matmul", module = "rublas.kernel", frozen)]
pub(crate) struct PyMatmul(Matmul);

plan_methods! {
    PyMatmul, "Matmul",

    #[new]
    #[pyo3(signature = (a, b, config=None, *, out_dtype=None, precision=None))]
    fn new<'py>(
        a: Object<'_, 'py>,
        b: Object<'_, 'py>,
        config: Option<Object>,
        out_dtype: Option<Object>,
        precision: Option<Object>,
    ) -> Outcome<Self> {
        named("Matmul", || {
            let (out_dtype, precision) = result_options(out_dtype, precision)?;
            let mut call = Call::new(a.py());
            let (a, b) = (call.input(a)?, call.input(b)?);
            Ok(Self(Matmul::with_options(&a, &b, chosen(config)?, out_dtype, precision)?))
        })
    }

    /// Queues the product into `out`, and returns `out`. It allocates nothing, so nothing may overlap.
    #[pyo3(signature = (a, b, *, out, workspace=None, stream=None))]
    fn launch<'py>(
        &self,
        a: Object<'_, 'py>,
        b: Object<'_, 'py>,
        out: Object<'_, 'py>,
        workspace: Option<Object<'_, 'py>>,
        stream: Option<Object>,
    ) -> Array<'py> {
        named("Matmul.launch", || {
            let mut call = Call::new(a.py());
            let (a, b) = (call.input(a)?, call.input(b)?);
            call.launch(out, workspace, stream, |out, workspace| self.0.launch(&a, &b, out, workspace))
        })
    }
}

/// A plan for `rublas.grouped_matmul` on operands like these. The offsets' values may change from launch to launch.
#[pyclass(name = "GroupedMatmul", module = "rublas.kernel", frozen)]
pub(crate) struct PyGroupedMatmul(GroupedMatmul);

plan_methods! {
    PyGroupedMatmul, "GroupedMatmul",

    #[new]
    #[pyo3(signature = (a, weights, offsets, config=None))]
    fn new<'py>(
        a: Object<'_, 'py>,
        weights: Object<'_, 'py>,
        offsets: Object<'_, 'py>,
        config: Option<Object>,
    ) -> Outcome<Self> {
        named("GroupedMatmul", || {
            let mut call = Call::new(a.py());
            let (a, weights, offsets) = (call.input(a)?, call.input(weights)?, call.input(offsets)?);
            Ok(Self(GroupedMatmul::new(&a, &weights, &offsets, chosen(config)?)?))
        })
    }

    /// Queues the product into `out`, and returns `out`. It allocates nothing, so nothing may overlap.
    #[pyo3(signature = (a, weights, offsets, *, out, workspace=None, stream=None))]
    fn launch<'py>(
        &self,
        a: Object<'_, 'py>,
        weights: Object<'_, 'py>,
        offsets: Object<'_, 'py>,
        out: Object<'_, 'py>,
        workspace: Option<Object<'_, 'py>>,
        stream: Option<Object>,
    ) -> Array<'py> {
        named("GroupedMatmul.launch", || {
            let mut call = Call::new(a.py());
            let (a, weights, offsets) = (call.input(a)?, call.input(weights)?, call.input(offsets)?);
            call.launch(out, workspace, stream, |out, workspace| self.0.launch(&a, &weights, &offsets, out, workspace))
        })
    }
}

/// A plan for `rublas.int4_matmul` on rows like those of `x`, and any weight of this shape, group size and device.
#[pyclass(name = "Int4Matmul", module = "rublas.kernel", frozen)]
pub(crate) struct PyInt4Matmul(Int4Matmul);

plan_methods! {
    PyInt4Matmul, "Int4Matmul",

    #[new]
    #[pyo3(signature = (x, weight, config=None))]
    fn new(x: Object, weight: Object, config: Option<Object>) -> Outcome<Self> {
        named("Int4Matmul", || {
            let weight = instance::<PyInt4Weight>("weight", weight)?;
            let x = weight.rows(&mut Call::new(x.py()), x)?;
            Ok(Self(Int4Matmul::new(&x, &weight.0, chosen(config)?)?))
        })
    }

    /// Queues the product into `out`, which is contiguous, and returns `out`. Nothing may overlap.
    #[pyo3(signature = (x, weight, bias=None, *, out, workspace=None, stream=None))]
    fn launch<'py>(
        &self,
        x: Object<'_, 'py>,
        weight: Object,
        bias: Option<Object<'_, 'py>>,
        out: Object<'_, 'py>,
        workspace: Option<Object<'_, 'py>>,
        stream: Option<Object>,
    ) -> Array<'py> {
        named("Int4Matmul.launch", || {
            let (weight, mut call) = (instance::<PyInt4Weight>("weight", weight)?, Call::lengthy(x.py()));
            let (x, bias) = (weight.rows(&mut call, x)?, bias.map(|bias| call.input(bias)).transpose()?);
            call.launch(out, workspace, stream, |out, workspace| {
                self.0.launch(&x, &weight.0, bias.as_ref(), out, workspace)
            })
        })
    }
}

//! What the libraries' plans have in common.

/// Declares `PyConfig`, and gives `PyPlan` its configs and sizes.
macro_rules! plan_members {
    ($config:ty, $module:literal) => {
        /// One way to run a plan. It prints, and what it prints may change in any release.
        #[pyclass(name = "Config", module = $module, frozen, eq, hash)]
        #[derive(PartialEq, Hash)]
        pub(super) struct PyConfig($config);

        #[pymethods]
        impl PyConfig {
            fn __str__(&self) -> String {
                self.0.to_string()
            }

            fn __repr__(&self) -> String {
                format!("<Config: {}>", self.0)
            }
        }

        #[pymethods]
        impl PyPlan {
            #[getter]
            fn config(&self) -> PyConfig {
                PyConfig(self.0.config())
            }

            fn configs(&self) -> Vec<PyConfig> {
                self.0.configs().iter().copied().map(PyConfig).collect()
            }

            #[getter]
            fn out_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, pyo3::types::PyTuple>> {
                pyo3::types::PyTuple::new(py, self.0.out_shape())
            }

            #[getter]
            fn workspace_bytes(&self) -> usize {
                self.0.workspace_bytes()
            }
        }
    };
}

pub(crate) use plan_members;

//! What `rusparse.kernel` wraps.

use pyo3::prelude::*;
use ruda::rusparse::kernel::{Config, Plan};

use super::{
    Optional, Owned,
    matrix::PyMatrix,
    operands,
    solvers::{Triangle, triangular},
    transpose,
};
use crate::{
    Array, Object,
    failure::{Outcome, named},
    interop::Call,
    scalar,
};

crate::plans::plan_members!(Config, "rusparse.kernel");

#[pyclass(name = "Plan", module = "ruda._native.rusparse", frozen)]
pub(super) struct PyPlan(Plan);

#[pymethods]
impl PyPlan {
    #[staticmethod]
    fn product(a: &PyMatrix, x: Object, options: [Owned; 3], config: Option<&PyConfig>) -> Outcome<Self> {
        let factors = [scalar::number("alpha", &options[0])?, scalar::number("beta", &options[1])?];
        let (trans, (call, [x])) = (transpose(&options[2])?, operands(x.py(), a.0.device(), [Some(x)])?);
        let (x, config) = (x.expect("it was given"), config.map(|config| config.0));
        call.run(|| Plan::product(&a.0, &x, trans, factors, config)).map(Self)
    }

    #[staticmethod]
    fn solve(a: &PyMatrix, b: Object, options: Triangle, config: Option<&PyConfig>) -> Outcome<Self> {
        let (options, (call, [b])) = (triangular(&options)?, operands(b.py(), a.0.device(), [Some(b)])?);
        let (b, config) = (b.expect("it was given"), config.map(|config| config.0));
        call.run(|| Plan::solve(options, &a.0, &b, config)).map(Self)
    }

    fn launch<'py>(
        &self,
        x: Object<'_, 'py>,
        out: Object<'_, 'py>,
        workspace: Optional<'_, 'py>,
        stream: Optional,
    ) -> Array<'py> {
        named("launch", || {
            let mut call = Call::lengthy(out.py());
            let x = call.input(x)?;
            call.launch(out, workspace, stream, |out, workspace| self.0.launch(&x, out, workspace))
        })
    }
}

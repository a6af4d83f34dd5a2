//! Triangular and tridiagonal solves, preconditioners, and the iterative solvers.

use std::{
    cell::Cell,
    sync::OnceLock,
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use ruda::{
    Tensor,
    rusparse::{self, Convergence, Factors, Krylov, Preconditioner, Triangular},
};
use ruda_core::error;

use super::{Optional, Owned, matrix::PyMatrix, operands, transpose, with_dense};
use crate::{
    Array, Object, device,
    exit::{call_python, with_python},
    failure::{Failure, Outcome, named},
    interop::{Call, import_to_keep},
    scalar,
    tensor::PyTensor,
};

/// How often a solver looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// SciPy's code.
const BREAKDOWN: isize = -10;

/// lower, unit_diagonal and trans.
pub(super) type Triangle<'py> = [Owned<'py>; 3];

pub(super) fn triangular([lower, unit_diagonal, trans]: &Triangle) -> Outcome<Triangular> {
    let (lower, is_unit) = (scalar::flag("lower", lower)?, scalar::flag("unit_diagonal", unit_diagonal)?);
    Ok(Triangular::default().lower(lower).unit_diagonal(is_unit).trans(transpose(trans)?))
}

#[pyfunction]
pub(super) fn substitute<'py>(
    name: &str,
    a: &PyMatrix,
    b: Object<'_, 'py>,
    options: Triangle,
    out: Optional<'_, 'py>,
) -> Array<'py> {
    named(if name == "spsv" { "spsv" } else { "spsm" }, || {
        let (call, solve) = (triangular(&options)?, if name == "spsv" { Triangular::spsv } else { Triangular::spsm });
        with_dense(a.0.device(), (b, None, out), |b, _, out| solve(&call, &a.0, b, out))
    })
}

#[pyfunction]
pub(super) fn gtsv<'py>(arrays: [Owned<'py>; 4], out: Optional<'_, 'py>) -> Array<'py> {
    named("gtsv", || {
        Call::operation(arrays.each_ref(), [], out, |[lower, diagonal, upper, b], [], out| {
            rusparse::gtsv(lower, diagonal, upper, b, out)
        })
    })
}

#[pyclass(name = "Factors", module = "ruda._native.rusparse", frozen)]
pub(super) struct PyFactors(Factors);

#[pymethods]
impl PyFactors {
    #[getter]
    fn triangles(&self) -> (PyMatrix, PyMatrix) {
        (PyMatrix(self.0.l().clone()), PyMatrix(self.0.u().clone()))
    }

    fn to(&self, device: Object) -> Outcome<Self> {
        let target = named("to", || device::parse(device))?;
        Ok(Self(device.py().detach(|| self.0.to(target))?))
    }

    fn solve<'py>(&self, b: Object<'_, 'py>, trans: Object, out: Optional<'_, 'py>) -> Array<'py> {
        named("solve", || {
            let trans = transpose(trans)?;
            with_dense(self.0.l().device(), (b, None, out), |b, _, out| self.0.solve(b, trans, out))
        })
    }
}

#[pyfunction]
pub(super) fn ilu0(py: Python<'_>, a: &PyMatrix) -> Outcome<PyFactors> {
    Ok(PyFactors(py.detach(|| rusparse::ilu0(&a.0))?))
}

#[pyfunction]
pub(super) fn ic0(py: Python<'_>, a: &PyMatrix) -> Outcome<PyFactors> {
    Ok(PyFactors(py.detach(|| rusparse::ic0(&a.0))?))
}

/// Keeps the exception of Python code that a solver called, which then stops.
#[derive(Default)]
struct Raised(OnceLock<PyErr>);

impl Raised {
    fn catch<T>(&self, body: impl FnOnce(Python<'_>) -> Outcome<T>) -> ruda::Result<T> {
        with_python(body)?.map_err(|failure| match failure {
            Failure::Ruda(error) => error,
            Failure::Python(raised) => error!(Value, "{}", self.0.get_or_init(|| *raised)),
        })
    }
}

#[pyfunction]
pub(super) fn iterate<'py>(
    name: &str,
    a: &PyMatrix,
    b: Object<'_, 'py>,
    x0: Optional<'_, 'py>,
    inverse: Option<Py<PyAny>>,
    limits: (Owned, Owned, Option<Owned>),
    callback: Option<Py<PyAny>>,
) -> Outcome<(Owned<'py>, isize)> {
    named(if name == "cg" { "cg" } else { "bicgstab" }, || {
        let (rtol, atol) = (scalar::real("rtol", &limits.0)?, scalar::real("atol", &limits.1)?);
        let maxiter = limits.2.map(|limit| scalar::count("maxiter", &limit)).transpose()?;
        let given = inverse.as_ref().map(|inverse| inverse.bind(b.py()));
        let factors = given.and_then(|given| Some(&given.cast::<PyFactors>().ok()?.get().0));
        let matrix = given.and_then(|given| Some(&given.cast::<PyMatrix>().ok()?.get().0));
        let ((call, [b, x0]), raised) = (operands(b.py(), a.0.device(), [Some(b), x0])?, Raised::default());
        let outcome = call.run(|| {
            let function = |x: &Tensor| {
                let function = inverse.as_ref().expect("it is used only if there is one");
                raised.catch(|py| import_to_keep(&call_python(function.bind(py), (PyTensor(x.clone()),))?, None))
            };
            let checked = Cell::new(Instant::now());
            let report = |x: &Tensor| match &callback {
                Some(callback) => {
                    raised.catch(|py| Ok(call_python(callback.bind(py), (PyTensor(x.copy()?),)).map(drop)?))
                }
                None if checked.get().elapsed() < SIGNAL_INTERVAL => Ok(()),
                None => raised.catch(|py| Ok(py.check_signals().map(|()| checked.set(Instant::now()))?)),
            };
            let preconditioner = (factors.map(Preconditioner::Factors).or(matrix.map(Preconditioner::Matrix)))
                .or(inverse.as_ref().map(|_| Preconditioner::Function(&function)));
            let options = Krylov::default().x0(x0.as_ref()).rtol(rtol).atol(atol).maxiter(maxiter);
            let options = options.preconditioner(preconditioner).callback(Some(&report as &dyn Fn(&Tensor) -> _));
            (if name == "cg" { Krylov::cg } else { Krylov::bicgstab })(&options, &a.0, &b.expect("it was given"))
        });
        let (x, ending) = raised.0.into_inner().map_or(outcome, |raised| Err(raised.into()))?;
        let info = match ending {
            Convergence::Converged => 0,
            Convergence::Exhausted(iterations) => iterations as isize,
            _ => BREAKDOWN,
        };
        Ok((call.finish(x, None)?, info))
    })
}

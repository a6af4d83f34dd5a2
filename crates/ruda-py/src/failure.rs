//! Ruda's errors as Python exceptions.

use std::cell::Cell;

use pyo3::{
    PyClass, create_exception,
    exceptions::{
        PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyNotImplementedError, PyOverflowError, PyRuntimeError,
        PyTypeError, PyValueError,
    },
    import_exception,
    prelude::*,
    pyclass::boolean_struct::True,
};
use ruda::{Error, ErrorKind};
use ruda_core::{Named, error};

use crate::exit::with_python;

import_exception!(numpy.exceptions, AxisError);
create_exception!(ruda, DeviceError, PyRuntimeError, "A device, its driver or its compiler is missing or has failed.");
create_exception!(
    ruda,
    UnsupportedError,
    PyNotImplementedError,
    "The call makes sense, but this backend cannot do it."
);

create_exception!(
    ruccl,
    CollectiveError,
    PyRuntimeError,
    "The ranks disagree on a call, or one of them has died, has left or does not answer."
);

thread_local! {
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Keeps what a warning filter or a signal handler has raised, while its error makes its way out of the library.
pub(crate) fn keep_raised(raised: PyErr) {
    RAISED.set(Some(raised));
}

/// Runs Python's signal handlers, which only the main thread does.
pub(crate) fn is_interrupted() -> bool {
    with_python(|py| py.check_signals().map_err(keep_raised).is_err()).unwrap_or(false)
}

/// Either kind of error, so that `?` works on both.
pub(crate) enum Failure {
    Ruda(Error),
    Python(Box<PyErr>),
}

pub(crate) type Outcome<T> = Result<T, Failure>;

/// Runs the body of a public function, and puts its name on Ruda's errors.
#[inline]
pub(crate) fn named<T>(function: &'static str, body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    body().or_else(|failure| match failure.adopted() {
        Failure::Ruda(error) => Ok(Err(error).named(function)?),
        python => Err(python),
    })
}

impl Failure {
    /// A conversion's refusal of an argument, as an error of Ruda's. What the user's own code raises has a traceback.
    #[cold]
    fn adopted(self) -> Self {
        let Self::Python(raised) = &self else { return self };
        let adopt = |py: Python<'_>| match raised.value(py) {
            _ if raised.traceback(py).is_some() || raised.is_instance_of::<PyIndexError>(py) => None,
            why if why.is_instance_of::<PyTypeError>() => Some(error!(Type, "{why}")),
            why if why.is_instance_of::<PyValueError>() || why.is_instance_of::<PyOverflowError>() => {
                Some(error!(Value, "{why}"))
            }
            _ => None,
        };
        Python::attach(adopt).map_or(self, Self::Ruda)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ruda(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(Box::new(error))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Python(error) => return *error,
            Failure::Ruda(error) => error,
        };
        let message = error.to_string();
        match error.kind() {
            ErrorKind::Value => PyValueError::new_err(message),
            ErrorKind::Type => PyTypeError::new_err(message),
            ErrorKind::Index => PyIndexError::new_err(message),
            ErrorKind::Axis => AxisError::new_err(message),
            ErrorKind::Memory => PyMemoryError::new_err(message),
            ErrorKind::Unsupported => RAISED.take().unwrap_or_else(|| UnsupportedError::new_err(message)),
            ErrorKind::Collective => CollectiveError::new_err(message),
            ErrorKind::Interrupted => RAISED.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(message)),
            _ => DeviceError::new_err(message),
        }
    }
}

/// An argument that must be of one of our classes.
pub(crate) fn instance<'a, T: PyClass<Frozen = True> + Sync>(
    name: &str,
    object: &'a Bound<'_, PyAny>,
) -> Outcome<&'a T> {
    let refusal = |_| error!(Type, "{name} must be of type {}, not {}", <T as PyClass>::NAME, type_name(object));
    Ok(object.cast::<T>().map_err(refusal)?.get())
}

/// The name of an object's type, for messages.
pub(crate) fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string())
}

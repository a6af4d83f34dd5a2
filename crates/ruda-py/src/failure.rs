//! Ruda's errors as Python exceptions.

use std::cell::Cell;

use pyo3::{
    create_exception,
    exceptions::{
        PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyNotImplementedError, PyRuntimeError, PyTypeError,
        PyValueError,
    },
    import_exception,
    prelude::*,
};
use ruda::{Error, ErrorKind};
use ruda_core::Named;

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

/// Either kind of error, so that `?` works on both.
pub(crate) enum Failure {
    Ruda(Error),
    Python(Box<PyErr>),
}

pub(crate) type Outcome<T> = Result<T, Failure>;

/// Runs the body of a public function, and puts its name on Ruda's errors.
#[inline]
pub(crate) fn named<T>(function: &'static str, body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    body().or_else(|failure| match failure {
        Failure::Ruda(error) => Ok(Err(error).named(function)?),
        python => Err(python),
    })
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

/// The name of an object's type, for messages.
pub(crate) fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string())
}

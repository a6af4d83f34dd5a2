//! Matrix Market files.

use std::path::{Path, PathBuf};

use pyo3::{exceptions::PyOSError, prelude::*};
use ruda::rusparse::{self, FileError};

use super::{Storage, format, matrix::PyMatrix};
use crate::failure::{Failure, Outcome, named};

/// `OSError` picks its subclass by the number.
fn failure(error: FileError, path: &Path) -> Failure {
    match error {
        FileError::Matrix(error) => error.into(),
        FileError::Io(error) => match error.raw_os_error() {
            Some(number) => PyOSError::new_err((number, error.kind().to_string(), path.as_os_str().to_owned())).into(),
            None => PyErr::from(error).into(),
        },
        other => PyOSError::new_err(other.to_string()).into(),
    }
}

#[pyfunction]
pub(super) fn read_mtx(py: Python<'_>, path: PathBuf, storage: Storage) -> Outcome<PyMatrix> {
    let format = named("read_mtx", || format(&storage))?;
    py.detach(|| rusparse::read_mtx(&path, format)).map(PyMatrix).map_err(|error| failure(error, &path))
}

#[pyfunction]
pub(super) fn parse_mtx(py: Python<'_>, bytes: &[u8], storage: Storage) -> Outcome<PyMatrix> {
    let format = named("read_mtx", || format(&storage))?;
    Ok(PyMatrix(py.detach(|| rusparse::parse_mtx(bytes, format))?))
}

#[pyfunction]
pub(super) fn write_mtx(py: Python<'_>, path: PathBuf, a: &PyMatrix) -> Outcome<()> {
    py.detach(|| rusparse::write_mtx(&path, &a.0)).map_err(|error| failure(error, &path))
}

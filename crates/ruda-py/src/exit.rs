//! Daemon threads, which the interpreter's exit may overtake.

use std::{mem, thread};

use pyo3::{
    BoundObject,
    ffi::{Py_AtExit, PyObject},
    prelude::*,
    types::PyTuple,
};
use ruda_core::error;

unsafe extern "C-unwind" {
    fn PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
}

/// Makes the process outlast the compilations under way. This comes after all of Python's code, which may yet compile.
pub(crate) fn await_compilers_at_exit(_: Python<'_>) {
    extern "C" fn close() {
        ruda::cuda::close_compiler();
    }
    // SAFETY: the thread has the GIL, and the function does not call Python.
    unsafe { Py_AtExit(Some(close)) };
}

/// Calls a function that may run the user's code, and so may let go of the GIL.
///
/// Before 3.14, an exiting Python ends a thread that asks for the GIL by unwinding it, and a Rust frame then aborts
/// the process. So the thread stops here for good, as it does in later versions.
pub(crate) fn call_python<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    struct Stop;

    impl Drop for Stop {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }

    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?;
    let stop = Stop;
    // SAFETY: the thread has the GIL, and both objects are live.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_borrowed().as_ptr()) };
    mem::forget(stop);
    // SAFETY: it is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

/// Takes the GIL, from within a call that has released it.
pub(crate) fn with_python<T>(body: impl FnOnce(Python<'_>) -> T) -> ruda::Result<T> {
    Python::try_attach(body).ok_or_else(|| error!(Device, "Python is exiting"))
}

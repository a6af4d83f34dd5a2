//! Python's view of the calls that go through the host.

use std::collections::BTreeMap;

use pyo3::{create_exception, exceptions::PyUserWarning, prelude::*};
use ruda_core::error;

use crate::{
    exit::{call_python, with_python},
    failure::keep_raised,
};

create_exception!(ruda, HostFallbackWarning, PyUserWarning, "A device cannot run this operation, so the host does.");

pub(crate) fn warn(message: &str) -> ruda::Result<()> {
    let warned =
        with_python(|py| call_python(&py.import("ruda._warning")?.getattr("warn_of_fallback")?, (message,)).map(drop));
    warned.unwrap_or(Ok(())).map_err(|raised| {
        keep_raised(raised);
        error!(Unsupported, "{message}")
    })
}

/// How often each operation has gone through the host in this process, by names such as "ruprim.sort".
#[pyfunction]
pub(crate) fn host_fallbacks() -> BTreeMap<String, u64> {
    ruda::host_fallbacks()
}

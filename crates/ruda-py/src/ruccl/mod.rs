//! What the `ruccl` package exports, and how it starts.

mod communicator;

use std::{sync::Arc, time::Duration};

use communicator::PyCommunicator;
use pyo3::{prelude::*, types::PyBytes};
use ruda::ruccl::{Communicator, Options, Placement, Store};
use ruda_core::{ensure, error};

use crate::{
    Object,
    exit::with_python,
    failure::{self, Outcome, named},
    interop::choice,
    scalar,
};

#[pymodule(name = "ruccl", module = "ruda._native")]
pub(crate) mod collectives {
    #[pymodule_export]
    use super::{
        communicator::{PyCommunicator, PyHandle},
        init, store_seat,
    };
    #[pymodule_export]
    use crate::failure::CollectiveError;
}

/// The library's own threads never wait for the GIL.
pub(crate) fn is_interrupted() -> bool {
    std::thread::current().name() != Some("ruccl") && failure::is_interrupted()
}

/// A `torch.distributed.Store`.
struct TorchStore(Py<PyAny>);

impl TorchStore {
    fn call<R>(&self, body: impl FnOnce(Object) -> PyResult<R>) -> ruda::Result<R> {
        let outcome = with_python(|py| body(self.0.bind(py)).map_err(|error| error.to_string()));
        outcome?.map_err(|why| error!(Collective, "the store failed: {why}"))
    }
}

impl Store for TorchStore {
    fn set(&self, key: &str, value: &[u8]) -> ruda::Result<()> {
        self.call(|store| store.call_method1("set", (key, PyBytes::new(store.py(), value))).map(drop))
    }

    fn get(&self, key: &str) -> ruda::Result<Option<Vec<u8>>> {
        self.call(|store| {
            let is_there = store.call_method1("check", ([key],))?.is_truthy()?;
            is_there.then(|| store.call_method1("get", (key,))?.extract()).transpose()
        })
    }

    fn delete(&self, key: &str) -> ruda::Result<()> {
        self.call(|store| store.call_method1("delete_key", (key,)).map(drop))
    }
}

/// The rank and the size, if the ranks can meet only through torchrun's store.
#[pyfunction]
fn store_seat() -> Outcome<Option<(usize, usize)>> {
    let placement = named("init", || Ok(Placement::from_environment()?))?;
    Ok(placement.needs_store().then_some((placement.rank, placement.size)))
}

#[pyfunction]
fn init(
    timeout: Object,
    check: Object,
    transport: Object,
    store: Option<(Py<PyAny>, usize, usize)>,
) -> Outcome<PyCommunicator> {
    named("init", || {
        let seconds = scalar::real("timeout", timeout)?;
        ensure!(seconds > 0.0, Value, "timeout must be above zero, not {seconds}");
        let mut options = Options::default()
            .timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
            .check(scalar::flag("check", check)?)
            .transport(choice::<ruda::ruccl::TransportKind>("transport", Some(transport))?.unwrap_or_default());
        if let Some((store, rank, size)) = store {
            options = options.store(Arc::new(TorchStore(store)), rank, size);
        }
        Ok(PyCommunicator(timeout.py().detach(|| Communicator::init(options))?))
    })
}

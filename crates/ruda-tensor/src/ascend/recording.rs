//! Listing the kernels that some calls need, to compile them for another chip.

use std::collections::HashSet;

use parking_lot::Mutex;
use ruda_ascend::Signature;

static RECORDING: Mutex<Option<Recording>> = Mutex::new(None);

struct Recording {
    signatures: HashSet<Signature>,
    runs: bool,
}

/// The kernels that any thread asks for during `body`. Unless it `runs` them, results on Ascend are unspecified.
pub fn record<R>(runs: bool, body: impl FnOnce() -> R) -> (Vec<Signature>, R) {
    *RECORDING.lock() = Some(Recording { signatures: HashSet::new(), runs });
    let result = body();
    (RECORDING.lock().take().into_iter().flat_map(|recording| recording.signatures).collect(), result)
}

/// Whether the kernels are to run.
pub(super) fn note<'a>(signatures: impl Iterator<Item = &'a Signature>) -> bool {
    RECORDING.lock().as_mut().is_none_or(|recording| {
        recording.signatures.extend(signatures.cloned());
        recording.runs
    })
}

//! Counting and reporting the calls that go through the host.

use std::{cell::Cell, collections::BTreeMap, env, sync::OnceLock};

use parking_lot::Mutex;
use ruda_core::{Device, Result, error};

/// Is told of an operation's first trip through the host. An error refuses the call.
pub type FallbackHandler = fn(message: &str) -> Result<()>;

static HANDLER: OnceLock<FallbackHandler> = OnceLock::new();
static COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

thread_local! {
    static TRIPS: Cell<u64> = const { Cell::new(0) };
}

/// How often this thread has gone through the host.
#[doc(hidden)]
pub fn trips_through_host() -> u64 {
    TRIPS.get()
}

/// How often each operation has gone through the host, by names such as `ruprim.sort`.
pub fn host_fallbacks() -> BTreeMap<String, u64> {
    COUNTS.lock().clone()
}

/// Replaces the line on standard error. Only the first call has an effect.
pub fn set_fallback_handler(handler: FallbackHandler) {
    HANDLER.get_or_init(|| handler);
}

/// Counts a trip through the host, and warns of the first or refuses it.
#[doc(hidden)]
pub fn note_fallback(operation: String, device: Device, reason: &str) -> Result<()> {
    if env::var_os("RUDA_STRICT").is_some_and(|value| !value.is_empty() && value != "0") {
        return Err(error!(Unsupported, "RUDA_STRICT forbids going through the host from {device}, and {reason}"));
    }
    // The handler may run any code, so no lock is held.
    if !COUNTS.lock().contains_key(&operation) {
        let message = format!("{operation} on {device} goes through the host, since {reason}");
        match HANDLER.get() {
            Some(handler) => handler(&message)?,
            None => eprintln!("ruda: {message}"),
        }
    }
    TRIPS.set(TRIPS.get() + 1);
    *COUNTS.lock().entry(operation).or_default() += 1;
    Ok(())
}

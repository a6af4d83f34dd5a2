//! Waiting for other ranks, in a way that always ends.

use std::{
    hint,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use ruda_core::{Error, Result, error};

use crate::header::named_ranks;

/// A peer on another core answers a short message within this many polls.
const SPINS: usize = 256;
/// Giving way lets more ranks than cores go on, and costs less than being woken.
const YIELD_TIME: Duration = Duration::from_millis(2);
/// How often a long wait looks for dead peers, Ctrl-C and the timeout.
pub(crate) const INSPECTION_TIME: Duration = Duration::from_millis(50);

static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Sets what a waiting thread calls now and then, to ask whether it should give up. Only the first call has an effect.
#[doc(hidden)]
pub fn set_interrupt_check(is_interrupted: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| is_interrupted);
}

pub(crate) fn check_interrupt() -> Result<()> {
    let is_interrupted = INTERRUPT_CHECK.get().is_some_and(|check| check());
    if is_interrupted { Err(error!(Interrupted, "the wait was interrupted")) } else { Ok(()) }
}

/// When one communicator's waits end without their answer.
#[derive(Clone)]
pub(crate) struct Patience {
    pub(crate) timeout: Duration,
    /// The first failure that left the ranks out of step.
    pub(crate) breakage: Arc<OnceLock<Error>>,
}

impl Patience {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, breakage: Arc::default() }
    }

    pub(crate) fn check_unbroken(&self) -> Result<()> {
        let after = |cause: &Error| error!(Collective, "the communicator cannot be used, since {}", cause.reason());
        self.breakage.get().map_or(Ok(()), |cause| Err(after(cause)))
    }

    /// Waits until no rank is `missing`. `sleep` may end early, and `inspect` reports peers that will never come.
    pub(crate) fn wait<I: Iterator<Item = usize>>(
        &self,
        missing: impl Fn() -> Result<I>,
        sleep: impl Fn(),
        inspect: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let is_ready = || missing().map(|mut ranks| ranks.next().is_none());
        for _ in 0..SPINS {
            if is_ready()? {
                return Ok(());
            }
            hint::spin_loop();
        }
        let (start, mut next_inspection) = (Instant::now(), YIELD_TIME);
        while !is_ready()? {
            let waited = start.elapsed();
            if waited >= next_inspection {
                next_inspection = waited + INSPECTION_TIME;
                // A peer may have answered and then left, so the ranks are counted after the inspection.
                let (health, ranks) = (inspect(), Vec::from_iter(missing()?));
                if ranks.is_empty() {
                    break;
                }
                self.check_unbroken().and(health).and_then(|()| check_interrupt())?;
                if waited >= self.timeout {
                    let (ranks, timeout) = (named_ranks(&ranks), self.timeout.as_secs_f64());
                    return Err(error!(Collective, "{ranks} did not answer within the timeout of {timeout} s"));
                }
            }
            if waited < YIELD_TIME { thread::yield_now() } else { sleep() }
        }
        Ok(())
    }

    /// Like [`Patience::wait`], where nothing wakes a sleeper or knows of deaths.
    pub(crate) fn poll<I: Iterator<Item = usize>>(&self, missing: impl Fn() -> Result<I>) -> Result<()> {
        self.wait(missing, nap, || Ok(()))
    }
}

/// Sleeps between two polls.
pub(crate) fn nap() {
    thread::sleep(Duration::from_micros(200));
}

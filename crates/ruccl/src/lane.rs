//! Calls that must run in the order in which they were made, whether on their own thread or in the background.

use std::{
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Sender},
    },
    thread,
};

use parking_lot::{Condvar, Mutex};
use ruda_core::{Result, error};

use crate::patience::{INSPECTION_TIME, Patience, check_interrupt};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Lane {
    issued: AtomicU64,
    finished: Mutex<u64>,
    advanced: Condvar,
    worker: Mutex<Option<Sender<Job>>>,
}

/// A place in a lane's order.
pub(crate) struct Ticket(u64);

/// While it lives, no other call of the lane runs.
pub(crate) struct Turn<'a>(&'a Lane);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.finished.lock() += 1;
        self.0.advanced.notify_all();
    }
}

impl Lane {
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.issued.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn is_idle(&self) -> bool {
        *self.finished.lock() == self.issued.load(Ordering::Relaxed)
    }

    /// The calls ahead have their own timeouts. After a failure the later tickets never come up.
    pub(crate) fn wait_for(&self, ticket: Ticket, patience: &Patience) -> Result<Turn<'_>> {
        loop {
            patience.check_unbroken()?;
            let mut finished = self.finished.lock();
            if *finished == ticket.0 {
                return Ok(Turn(self));
            }
            self.advanced.wait_for(&mut finished, INSPECTION_TIME);
            drop(finished);
            check_interrupt()?;
        }
    }

    /// Runs a job on the lane's own thread, which ends with the lane.
    pub(crate) fn submit(&self, job: impl FnOnce(Ticket) + Send + 'static) -> Result<()> {
        let mut worker = self.worker.lock();
        if worker.is_none() {
            let (sender, jobs) = mpsc::channel::<Job>();
            let started = thread::Builder::new().name("ruccl".into()).spawn(|| jobs.into_iter().for_each(|job| job()));
            started.map_err(|error| error!(Memory, "cannot start a thread: {error}"))?;
            *worker = Some(sender);
        }
        let ticket = self.ticket();
        let sent = worker.as_ref().and_then(|worker| worker.send(Box::new(|| job(ticket))).ok());
        sent.ok_or_else(|| error!(Collective, "the communicator's thread has stopped"))
    }
}

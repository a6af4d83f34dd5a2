//! Events. A device has about a thousand, and recording one more blocks, so they are rationed.

use std::{
    collections::VecDeque,
    ptr,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, RwLock};
use ruda_core::{Result, ensure, error};

use crate::{Npu, Stream, acl::*, runtime::acl};

/// Half of the device's, to leave other libraries the rest.
const RATION: usize = 512;

/// A point in a stream. It is recorded once, since recording again may not work on the 310.
#[derive(Clone)]
pub struct Event(Arc<Slot>);

struct Slot {
    npu: &'static Npu,
    context: usize,
    stream: usize,
    /// `None` once the event is done and has been given back.
    handle: RwLock<Option<usize>>,
    /// Set once it is seen to be done. A borrowed context may be gone after that.
    done: OnceLock<()>,
    /// What follows each wait for it.
    waits: Mutex<Vec<Event>>,
}

/// The events that hold a slot, oldest first.
#[derive(Default)]
pub(crate) struct Events(Mutex<VecDeque<Event>>);

impl Events {
    /// Gives back those that nothing refers to and nothing waits for.
    pub(crate) fn collect(&self) {
        self.0.lock().retain(|event| {
            let is_unused =
                Arc::strong_count(&event.0) == 1 && event.is_past() && event.0.waits.lock().iter().all(Event::is_past);
            if is_unused {
                event.release();
            }
            !is_unused
        });
    }

    fn make_room(&self, stream: &Stream) -> Result<()> {
        if self.0.lock().len() >= RATION {
            // Nothing else is queued meanwhile, so every event is done and no stream waits for one.
            stream.drain()?;
            stream.npu().drain()?;
            self.collect();
            let mut events = self.0.lock();
            let excess = events.len().saturating_sub(RATION / 2);
            events.drain(..excess).for_each(|event| event.release());
        }
        Ok(())
    }
}

impl Event {
    /// The caller keeps other threads from queueing.
    pub(crate) fn record(stream: &Stream) -> Result<Self> {
        let (npu, context, mut handle) = (stream.npu(), stream.context(), ptr::null_mut());
        let _bound = npu.bind_to(context)?;
        npu.events.make_room(stream)?;
        // SAFETY: the stream is live and its context is current. An event that was not recorded can be destroyed.
        unsafe {
            acl!(&npu.api, aclrtCreateEvent(&mut handle))?;
            acl!(&npu.api, aclrtRecordEvent(handle, stream.handle() as _))
                .inspect_err(|_| _ = acl!(&npu.api, aclrtDestroyEvent(handle)))?;
        }
        let (handle, (done, waits)) = (RwLock::new(Some(handle as usize)), Default::default());
        let event = Self(Arc::new(Slot { npu, context, stream: stream.identity(), handle, done, waits }));
        npu.events.0.lock().push_back(event.clone());
        Ok(event)
    }

    /// Whether the work before it has finished.
    pub fn is_done(&self) -> Result<bool> {
        let mut status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
        // SAFETY: the event is live, and the pointer is valid.
        self.settle(|api, event| unsafe {
            acl!(api, aclrtQueryEventStatus(event, &mut status)).map(|()| status == ACL_EVENT_RECORDED_STATUS_COMPLETE)
        })
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        let wait = |api: &Api, event| unsafe { acl!(api, aclrtSynchronizeEvent(event)) };
        self.settle(|api, event| self.0.npu.watch(wait(api, event)).map(|()| true)).map(drop)
    }

    /// The time from this event to `end`. Both must be done.
    pub fn milliseconds_until(&self, end: &Self) -> Result<f32> {
        ensure!(self.0.stream == end.0.stream, Value, "ACL times only two events of one stream");
        let (_bound, mut milliseconds) = (self.0.npu.bind_to(self.0.context)?, 0.0);
        let handles = [self, end].map(|event| event.0.handle.read_recursive());
        let lost = || error!(Value, "an event loses its time once {} later ones are in use", RATION / 2);
        let (start, end) = handles[0].zip(*handles[1]).ok_or_else(lost)?;
        // SAFETY: the events are live, and the pointer is valid.
        unsafe { acl!(&self.0.npu.api, aclrtEventElapsedTime(&mut milliseconds, start as _, end as _))? };
        Ok(milliseconds)
    }

    /// After a fault no more work runs, so an error counts as done.
    pub(crate) fn is_past(&self) -> bool {
        self.is_done().unwrap_or(true)
    }

    pub(crate) fn context(&self) -> usize {
        self.0.context
    }

    /// Unless it is known to be done. It stays valid while the caller holds it and keeps other threads from queueing.
    pub(crate) fn handle(&self) -> Option<usize> {
        self.0.handle.read_recursive().filter(|_| self.0.done.get().is_none())
    }

    pub(crate) fn keep_until(&self, later: Self) {
        self.0.waits.lock().push(later);
    }

    /// Whether it is done. `ask` finds that out, unless it is known.
    fn settle(&self, ask: impl FnOnce(&Api, aclrtEvent) -> Result<bool>) -> Result<bool> {
        let (npu, _held) = (self.0.npu, self.0.handle.read_recursive());
        npu.check_usable()?;
        let Some(handle) = self.handle() else { return Ok(true) };
        let is_done = match npu.bind_to(self.0.context) {
            Ok(_bound) => ask(&npu.api, handle as _)?,
            // Its owner has destroyed a borrowed context, which waits for its work.
            Err(_) if self.0.context != npu.context()? => true,
            Err(error) => return Err(error),
        };
        if is_done {
            self.0.done.get_or_init(|| ());
        }
        Ok(is_done)
    }

    /// The event is done, and no stream waits for it.
    fn release(&self) {
        let handle = self.0.handle.write().take();
        self.0.waits.lock().clear();
        if let (Some(handle), Ok(_bound)) = (handle, self.0.npu.bind_to(self.0.context)) {
            // SAFETY: nothing uses the event any more.
            _ = unsafe { acl!(&self.0.npu.api, aclrtDestroyEvent(handle as _)) };
        }
    }
}

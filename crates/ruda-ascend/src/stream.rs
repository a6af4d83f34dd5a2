//! Streams, ours and borrowed ones.

use std::{collections::HashMap, ptr, sync::Arc};

use parking_lot::Mutex;
use ruda_core::{Result, ensure};

use crate::{Event, Npu, acl::*, exclusively, runtime::acl};

/// A queue of work on one device. Ours are recycled and never destroyed.
#[derive(Clone)]
pub struct Stream(Arc<Queue>);

struct Queue {
    npu: &'static Npu,
    context: usize,
    handle: usize,
    /// Its owner may destroy it once a call returns, so its work is marked while that is safe.
    is_borrowed: bool,
    progress: Mutex<Progress>,
}

/// Counts the pieces of work that Ruda has queued.
#[derive(Clone, Default)]
struct Progress {
    queued: u64,
    /// How many of those a wait has seen finish.
    reached: u64,
    /// An event after all of them.
    mark: Option<Event>,
}

/// A device's streams, each once.
#[derive(Default)]
pub(crate) struct Streams {
    known: HashMap<[usize; 2], Stream>,
    spare: Vec<Stream>,
}

impl Streams {
    fn find(&mut self, npu: &'static Npu, context: usize, handle: usize, is_borrowed: bool) -> Stream {
        let new = || Stream(Arc::new(Queue { npu, context, handle, is_borrowed, progress: Mutex::default() }));
        self.known.entry([context, handle]).or_insert_with(new).clone()
    }

    pub(crate) fn all(&self) -> Vec<Stream> {
        self.known.values().cloned().collect()
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Stream {
    /// The default stream of Ruda's context.
    pub fn default_of(npu: &'static Npu) -> Result<Self> {
        let context = npu.context()?;
        Ok(npu.streams.lock().find(npu, context, 0, false))
    }

    /// A stream of Ruda's context. Give it back with [`Stream::recycle`].
    pub fn create(npu: &'static Npu) -> Result<Self> {
        let (_bound, context, mut handle) = (npu.bind()?, npu.context()?, ptr::null_mut());
        if let Some(spare) = npu.streams.lock().spare.pop() {
            return Ok(spare);
        }
        // SAFETY: the context is current, and the pointer is valid.
        unsafe { acl!(&npu.api, aclrtCreateStream(&mut handle))? };
        Ok(npu.streams.lock().find(npu, context, handle as usize, false))
    }

    /// Lets [`Stream::create`] hand this stream out again.
    pub fn recycle(&self) {
        if self.0.npu.check_usable().is_ok() {
            self.0.npu.streams.lock().spare.push(self.clone());
        }
    }

    /// Another library's stream. With no context, it is one of ours or else of the thread's current context.
    ///
    /// # Safety
    /// `handle` is a stream of that context whenever work is queued on it, and the context lasts until that is done.
    pub unsafe fn borrow(npu: &'static Npu, handle: usize, context: Option<usize>) -> Result<Self> {
        let (current, ours) = (npu.current_context(), npu.context()?);
        let is_ours = npu.streams.lock().known.contains_key(&[ours, handle]);
        let (context, mut index) = (context.or(current.filter(|_| !is_ours)).unwrap_or(ours), 0);
        let _bound = npu.bind_to(context)?;
        // SAFETY: a context is current, and the pointer is valid.
        unsafe { acl!(&npu.api, aclrtGetDevice(&mut index))? };
        ensure!(index == i32::from(npu.index), Value, "the context is of ascend:{index}, not {}", npu.device());
        let stream = npu.streams.lock().find(npu, context, handle, [context, handle] != [ours, 0]);
        // This is also how ACL gets to refuse a handle that is not of the context.
        stream.mark_if_borrowed().map(|()| stream)
    }

    /// Its device.
    pub fn npu(&self) -> &'static Npu {
        self.0.npu
    }

    /// ACL's `aclrtStream`.
    pub fn handle(&self) -> usize {
        self.0.handle
    }

    /// The `aclrtContext` that it belongs to.
    pub fn context(&self) -> usize {
        self.0.context
    }

    /// Tells it from every other stream, as a handle does not: each context has a stream 0.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.drain()?;
        self.0.npu.collect();
        Ok(())
    }

    /// Like [`Stream::synchronize`], but runs no owner's destructor.
    pub(crate) fn drain(&self) -> Result<()> {
        let (npu, _bound) = (self.0.npu, self.0.npu.bind_to(self.0.context)?);
        let queued = self.0.progress.lock().queued;
        // SAFETY: the stream is live, and its context is current.
        npu.watch(unsafe { acl!(&npu.api, aclrtSynchronizeStream(self.0.handle as _)) })?;
        let mut progress = self.0.progress.lock();
        progress.reached = progress.reached.max(queued);
        Ok(())
    }

    /// Whether the work that Ruda has queued so far has finished.
    pub fn is_idle(&self) -> Result<bool> {
        // ACL has no such query, and an event that has only just been recorded is never done.
        let Progress { queued, reached, mark } = self.0.progress.lock().clone();
        match mark {
            _ if reached == queued => Ok(true),
            Some(event) => event.is_done(),
            None => self.record()?.is_done(),
        }
    }

    /// An event for the work queued so far.
    pub fn record(&self) -> Result<Event> {
        exclusively(|| {
            let event = Event::record(self)?;
            self.0.progress.lock().mark = Some(event.clone());
            Ok(event)
        })
    }

    /// Makes later work wait for `event`.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // That a stream can wait for another context's event is not documented.
        if event.context() != self.0.context {
            return event.synchronize();
        }
        exclusively(|| {
            let Some(handle) = event.handle() else { return Ok(()) };
            // SAFETY: the event is live until this stream has passed the wait, and is of its context.
            self.queue(|api, stream| unsafe { acl!(api, aclrtStreamWaitEvent(stream, handle as _)) })?;
            event.keep_until(self.record()?);
            Ok(())
        })
    }

    /// Makes later work wait for the work queued so far on another stream.
    pub(crate) fn follow(&self, other: &Self) -> Result<()> {
        other.fence()?.map_or(Ok(()), |event| self.wait(&event))
    }

    /// An event that Ruda's work so far comes before, if there is any. A borrowed stream may be gone by now.
    pub(crate) fn fence(&self) -> Result<Option<Event>> {
        if self.0.is_borrowed { Ok(self.mark()) } else { self.record().map(Some) }
    }

    /// Takes the work that a borrowed stream's owner has queued into its fence.
    pub(crate) fn mark_if_borrowed(&self) -> Result<()> {
        if self.0.is_borrowed { self.record().map(drop) } else { Ok(()) }
    }

    /// Runs a call of ACL or HCCL that queues work.
    pub fn queue(&self, call: impl FnOnce(&Api, aclrtStream) -> Result<()>) -> Result<()> {
        exclusively(|| {
            let _bound = self.0.npu.bind_to(self.0.context)?;
            call(&self.0.npu.api, self.0.handle as _)?;
            let mut progress = self.0.progress.lock();
            progress.queued += 1;
            if !self.0.is_borrowed {
                progress.mark = None;
            }
            drop(progress);
            self.mark_if_borrowed()
        })
    }

    /// Waits as [`Stream::drain`] does, but only for Ruda's own work on a borrowed stream, which may be gone.
    pub(crate) fn drain_safely(&self) -> Result<()> {
        if self.0.is_borrowed { self.mark().map_or(Ok(()), |event| event.synchronize()) } else { self.drain() }
    }

    fn mark(&self) -> Option<Event> {
        self.0.progress.lock().mark.clone()
    }
}

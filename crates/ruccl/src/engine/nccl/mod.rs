//! NCCL, on the caller's stream. Its kernels wait for their peers for ever, so a thread watches them.

mod library;

use std::{
    collections::VecDeque,
    ffi::c_int,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use library::{BYTE, Id, Nccl, codes};
use parking_lot::{Mutex, RwLock};
use ruda_core::{Error, Result, ensure, error};
use ruda_cuda::Gpu;
use ruda_tensor::{Stream, Tensor};

use super::{Engine, Vendor};
use crate::{
    combine::Combiner,
    group::Group,
    patience::{INSPECTION_TIME, Patience, nap},
    placement::fingerprint,
    transport::{Audience, Pattern, Span, Transport, Work},
};

#[derive(Clone, Copy)]
struct OnGpu {
    nccl: &'static Nccl,
    gpu: &'static Gpu,
}

pub(super) fn vendor(index: u16) -> Option<Box<dyn Vendor>> {
    Some(Box::new(OnGpu { nccl: Nccl::get()?, gpu: Gpu::get(index).ok()? }))
}

impl Vendor for OnGpu {
    fn device_token(&self) -> Result<u64> {
        self.gpu.uuid().map(fingerprint)
    }

    fn new_id(&self, is_first: bool) -> Result<Vec<u64>> {
        let mut id = Id::default();
        if is_first {
            // SAFETY: the pointer is valid.
            self.gpu.with_context(|| self.nccl.check(unsafe { (self.nccl.new_id)(&mut id) }))?;
        }
        Ok(id.0.into())
    }

    fn connect(&self, id: &[u64], group: &Group) -> Result<Box<dyn Engine>> {
        let (Self { nccl, gpu }, id, mut handle) = (*self, Id(std::array::from_fn(|index| id[index])), 0);
        // SAFETY: the pointer is valid, and every rank has this id.
        gpu.with_context(|| nccl.check(unsafe { (nccl.connect)(&mut handle, group.size as _, id, group.rank as _) }))?;
        let link = Arc::new(Link {
            on: *self,
            handle: handle.into(),
            in_use: RwLock::new(()),
            pending: Mutex::default(),
            transport: group.transport.clone(),
            patience: group.patience.clone(),
        });
        let watched = Arc::downgrade(&link);
        let watch = move || {
            while watched.upgrade().is_some_and(|link| link.inspect().is_ok()) {
                thread::sleep(INSPECTION_TIME);
            }
        };
        let connection = Connection(link);
        let started = thread::Builder::new().name("ruccl-watch".into()).spawn(watch);
        started.map_err(|error| error!(Memory, "cannot start a thread: {error}"))?;
        Ok(Box::new(connection))
    }
}

/// A call that NCCL has been given, with an event after it once it has returned.
struct Pending {
    end: Arc<OnceLock<ruda_cuda::Event>>,
    /// When it was seen to be the oldest.
    since: Option<Instant>,
}

struct Link {
    on: OnGpu,
    /// Zero once it has been destroyed or aborted.
    handle: AtomicUsize,
    in_use: RwLock<()>,
    pending: Mutex<VecDeque<Pending>>,
    transport: Arc<dyn Transport>,
    patience: Patience,
}

impl Link {
    /// Whether all the work has finished. If some never will, this aborts it.
    fn inspect(&self) -> Result<bool> {
        self.check_progress().inspect_err(|cause| self.abort(cause))
    }

    fn check_progress(&self) -> Result<bool> {
        let (mut pending, nccl, mut code) = (self.pending.lock(), self.on.nccl, 0);
        while pending.front().and_then(|oldest| oldest.end.get()).map_or(Ok(false), ruda_cuda::Event::is_done)? {
            pending.pop_front();
        }
        let Some(oldest) = pending.front_mut() else { return Ok(true) };
        self.patience.breakage.get().cloned().map_or_else(|| self.transport.check_peers(), Err)?;
        // SAFETY: only a thread that holds `pending` takes the handle away, and the pointer is valid.
        nccl.check(unsafe { (nccl.late_error)(self.handle.load(Ordering::Acquire), &mut code) })
            .and(nccl.check(code))?;
        let (waited, timeout) = (oldest.since.get_or_insert_with(Instant::now).elapsed(), self.patience.timeout);
        ensure!(waited < timeout, Collective, "NCCL did not finish within the timeout of {} s", timeout.as_secs_f64());
        Ok(false)
    }

    fn take_handle(&self) -> Option<usize> {
        let mut pending = self.pending.lock();
        pending.clear();
        Some(self.handle.swap(0, Ordering::AcqRel)).filter(|&handle| handle != 0)
    }

    fn abort(&self, cause: &Error) {
        let (OnGpu { nccl, gpu }, Some(handle)) = (self.on, self.take_handle()) else { return };
        self.transport.leave(Some(self.patience.breakage.get_or_init(|| cause.clone())));
        if let Ok(reporter) =
            gpu.reporter(|_, _| error!(Collective, "a collective was abandoned, so its result is unspecified"))
        {
            reporter.raise();
        }
        // A call that stays in NCCL is waiting for a peer, and only the abort ends that.
        let _alone = self.in_use.try_write_for(Duration::from_secs(1));
        // SAFETY: the handle is live, and no later call can get it.
        _ = gpu.with_context(|| nccl.check(unsafe { (nccl.abort)(handle) }));
    }
}

struct Connection(Arc<Link>);

impl Connection {
    /// `body` gets NCCL, the communicator and the stream.
    fn call(&self, stream: &Stream, body: impl FnOnce(&Nccl, usize, usize) -> c_int) -> Result<()> {
        let (Link { on: OnGpu { nccl, gpu }, handle, in_use, pending, patience, .. }, end) = (&*self.0, Arc::default());
        let _in_use = in_use.read();
        let handle = {
            let (mut pending, handle) = (pending.lock(), handle.load(Ordering::Acquire));
            ensure!(handle != 0, Collective, "NCCL has been stopped");
            pending.push_back(Pending { end: Arc::clone(&end), since: None });
            handle
        };
        gpu.with_context(|| patience.check_unbroken().and(nccl.check(body(nccl, handle, stream.handle()))))?;
        _ = end.set(stream.cuda()?.record(false)?);
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        while self.0.inspect().is_ok_and(|is_idle| !is_idle) {
            nap();
        }
        if let (OnGpu { nccl, gpu }, Some(handle)) = (self.0.on, self.0.take_handle()) {
            let end = if self.0.patience.breakage.get().is_some() { nccl.abort } else { nccl.destroy };
            // SAFETY: the handle is live, and its work has finished.
            _ = gpu.with_context(|| nccl.check(unsafe { end(handle) }));
        }
    }
}

impl Engine for Connection {
    fn name(&self) -> &'static str {
        "nccl"
    }

    fn can_reduce(&self, combiner: &Combiner) -> bool {
        codes(combiner.dtype, combiner.reduction).is_some()
    }

    fn queue(&self, work: &Work, stream: &Stream) -> Result<()> {
        let [source @ Span { address: from, bytes }, target @ Span { address: to, .. }] = work.spans();
        if bytes.max(target.bytes) == 0 {
            return Ok(());
        }
        // SAFETY: the tensors hold what the pattern needs, and are not reused until the stream has passed this.
        self.call(stream, |nccl, link, stream| unsafe {
            match &work.pattern {
                Pattern::Nothing => 0,
                Pattern::Broadcast { root } => {
                    let Span { address, bytes } = if work.source.is_some() { source } else { target };
                    (nccl.broadcast)(address, address, bytes, BYTE, *root as _, link, stream)
                }
                Pattern::AllGather => (nccl.all_gather)(from, to, bytes, BYTE, link, stream),
                Pattern::Exchange { sent, received, .. } => {
                    let mut code = (nccl.begin_group)();
                    for (start, whole, ranges) in [(nccl.send, source, sent), (nccl.receive, target, received)] {
                        for (peer, range) in ranges.iter().enumerate().filter(|entry| !entry.1.is_empty()) {
                            code =
                                code.max(start(whole.part(range).address, range.len(), BYTE, peer as _, link, stream));
                        }
                    }
                    code.max((nccl.end_group)())
                }
                Pattern::Reduce { combiner, audience } => {
                    let [dtype, op] = codes(combiner.dtype, combiner.reduction).unwrap_or([-1; 2]);
                    let [len, part] = [source, target].map(|span| span.bytes / combiner.dtype.size());
                    match *audience {
                        Audience::Everyone => (nccl.all_reduce)(from, to, len, dtype, op, link, stream),
                        Audience::Root(root) => (nccl.reduce)(from, to, len, dtype, op, root as _, link, stream),
                        Audience::Owners => (nccl.reduce_scatter)(from, to, part, dtype, op, link, stream),
                    }
                }
            }
        })
    }

    fn send(&self, source: &Tensor, peer: usize, stream: &Stream) -> Result<()> {
        let Span { address, bytes } = Span::of(source);
        // SAFETY: the tensor is not reused until the stream has passed this.
        self.call(stream, |nccl, link, stream| unsafe { (nccl.send)(address, bytes, BYTE, peer as _, link, stream) })
    }

    fn receive(&self, target: &Tensor, peer: usize, stream: &Stream) -> Result<()> {
        let Span { address, bytes } = Span::of(target);
        // SAFETY: the tensor is not reused until the stream has passed this.
        self.call(stream, |nccl, link, stream| unsafe { (nccl.receive)(address, bytes, BYTE, peer as _, link, stream) })
    }
}

//! The stream-ordered caching allocator.

use std::any::Any;

use parking_lot::Mutex;
use ruda_core::{Block, ErrorKind, Ledger, MemoryStats, Result, ensure, error, size_class};

use crate::{Event, Gpu, Stream, driver::cu};

/// Before it asks the driver for more, the cache shrinks to this part of the GPU's memory, so that
/// sizes that never come back do not starve other libraries.
const CACHE_SHARE: usize = 4;

/// Whatever frees some memory when it is dropped.
pub(crate) type Owner = Box<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Pool {
    ledger: Mutex<Ledger>,
    /// Dead memory that streams may still be using.
    deferred: Mutex<Vec<(Vec<Event>, Owner)>>,
}

/// A block that returns to the cache, for its own stream, when it is dropped.
pub(crate) struct Lease {
    gpu: &'static Gpu,
    pub(crate) block: Block,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.gpu.pool.ledger.lock().take_back(self.block);
    }
}

impl Pool {
    /// Drops `owner` once all of `events` are done.
    pub(crate) fn defer(&self, events: Vec<Event>, owner: Owner) {
        self.deferred.lock().push((events, owner));
        self.collect();
    }

    /// Frees the deferred memory that no stream uses any more.
    pub(crate) fn collect(&self) {
        // After a fault no more work will run, so an error counts as done.
        let done = |(events, _): &mut (Vec<Event>, Owner)| events.iter().all(|e| e.is_done().unwrap_or(true));
        let finished: Vec<_> = self.deferred.lock().extract_if(.., done).collect();
        // Owners run other libraries' code, so they are dropped with the lock released.
        drop(finished);
    }
}

impl Gpu {
    /// Memory that work on `stream` may use at once.
    pub(crate) fn allocate(&'static self, bytes: usize, stream: Stream) -> Result<Lease> {
        let (device, total) = (self.device(), self.memory);
        ensure!(bytes <= total, Memory, "cannot allocate {bytes} bytes on {device}, which has {total} in all");
        self.pool.collect();
        let (bytes, stream) = (size_class(bytes), stream.handle());
        let cached = self.pool.ledger.lock().cache.take(bytes, stream);
        let block = match cached {
            Some(block) => block,
            None => Block { address: self.allocate_fresh(bytes)?, bytes, stream },
        };
        self.pool.ledger.lock().lend(block);
        Ok(Lease { gpu: self, block })
    }

    fn allocate_fresh(&self, bytes: usize) -> Result<usize> {
        let _bound = self.bind()?;
        self.trim_cache(self.memory / CACHE_SHARE)?;
        let attempt = || {
            let mut address = 0;
            // SAFETY: the context is current, and the pointer is valid.
            match unsafe { cu!(cuMemAlloc_v2(&mut address, bytes)) } {
                Err(error) if error.kind() == ErrorKind::Memory => Ok(None),
                other => other.map(|()| Some(address as usize)),
            }
        };
        if let Some(address) = attempt()? {
            return Ok(address);
        }
        self.empty_cache()?;
        attempt()?.ok_or_else(|| {
            let (device, total, ours) = (self.device(), self.memory, self.memory_stats().allocated);
            error!(Memory, "cannot allocate {bytes} bytes on {device}; Ruda's tensors hold {ours} of its {total}")
        })
    }

    /// What this GPU's tensors use.
    pub fn memory_stats(&self) -> MemoryStats {
        self.pool.collect();
        self.pool.ledger.lock().stats()
    }

    /// Waits for the GPU, and gives every free block back to the driver.
    pub fn empty_cache(&self) -> Result<()> {
        self.drain()?;
        self.trim_cache(0)
    }

    fn trim_cache(&self, limit: usize) -> Result<()> {
        let blocks = self.pool.ledger.lock().cache.trim(limit);
        if blocks.is_empty() {
            return Ok(());
        }
        // A cached block may still have work queued on its stream.
        self.drain()?;
        let _bound = self.bind()?;
        // SAFETY: each block came from `cuMemAlloc`, and nothing uses it any more.
        blocks.into_iter().try_for_each(|block| unsafe { cu!(cuMemFree_v2(block.address as _)) })
    }
}

//! The stream-ordered caching allocator. Each block is one of ACL's, and so has its alignment and padding.

use std::{any::Any, ptr};

use parking_lot::Mutex;
use ruda_core::{Block, ErrorKind, Ledger, MemoryStats, Result, ensure, error};

use crate::{Event, Npu, Stream, acl::*, padded, runtime::acl};

/// Before it asks ACL for more, the cache shrinks to this part of the device's memory.
const CACHE_SHARE: usize = 4;
const SMALLEST_BLOCK: usize = 4 << 10;
const DOUBLING_UP_TO: usize = 256 << 10;
/// What is left to a chip that runs the program too.
const SELF_HOSTED_RESERVE: usize = 32 << 20;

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
    npu: &'static Npu,
    pub(crate) block: Block,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.npu.check_usable().is_ok() {
            self.npu.pool.ledger.lock().take_back(self.block);
        }
    }
}

/// The sizes match the buckets of kernels' lengths, so that a kernel can run to the end of its bucket in place.
fn block_size(bytes: usize) -> usize {
    match bytes {
        ..=DOUBLING_UP_TO => bytes.next_power_of_two().max(SMALLEST_BLOCK),
        _ => bytes.next_multiple_of(1 << (bytes.ilog2() - 2)),
    }
}

impl Npu {
    /// Memory that work on `stream` may use at once.
    pub(crate) fn allocate(&'static self, bytes: usize, stream: &Stream) -> Result<Lease> {
        self.check_usable()?;
        let (device, total) = (self.device(), self.memory()?);
        ensure!(bytes <= total, Memory, "cannot allocate {bytes} bytes on {device}, which has {total} in all");
        self.free_deferred();
        let (size, stream) = (block_size(bytes), stream.identity());
        let cached = self.pool.ledger.lock().cache.take(size, stream);
        let block = cached.map_or_else(|| self.allocate_fresh(bytes, stream), Ok)?;
        self.pool.ledger.lock().lend(block);
        Ok(Lease { npu: self, block })
    }

    fn allocate_fresh(&self, bytes: usize, stream: usize) -> Result<Block> {
        let (_bound, total) = (self.bind()?, self.memory()?);
        self.trim_cache(total / CACHE_SHARE)?;
        let attempt = |bytes: usize| {
            // There, ACL may hang when memory runs out.
            if self.is_self_hosted()? && padded(bytes) + SELF_HOSTED_RESERVE > self.memory_info()?[0] {
                return Ok(None);
            }
            let mut address = ptr::null_mut();
            // SAFETY: the context is current, and the pointer is valid.
            match unsafe { acl!(&self.api, aclrtMalloc(&mut address, bytes, ACL_MEM_MALLOC_HUGE_FIRST)) } {
                Err(error) if error.kind() == ErrorKind::Memory => Ok(None),
                other => other.map(|()| Some(Block { address: address as usize, bytes, stream })),
            }
        };
        if let Some(block) = attempt(block_size(bytes))? {
            return Ok(block);
        }
        self.empty_cache()?;
        // Rounding up must not be what fails.
        attempt(bytes.max(1).next_multiple_of(SMALLEST_BLOCK))?.ok_or_else(|| {
            let (device, ours) = (self.device(), self.memory_stats().allocated);
            error!(Memory, "cannot allocate {bytes} bytes on {device}; Ruda's tensors hold {ours} of its {total}")
        })
    }

    /// What this device's tensors use.
    pub fn memory_stats(&self) -> MemoryStats {
        self.free_deferred();
        self.pool.ledger.lock().stats()
    }

    /// Waits for the device, and gives every free block back to ACL.
    pub fn empty_cache(&self) -> Result<()> {
        self.synchronize()?;
        self.trim_cache(0)
    }

    /// Drops `owner` once all of `events` are done.
    pub(crate) fn defer(&self, events: Vec<Event>, owner: Owner) {
        self.pool.deferred.lock().push((events, owner));
    }

    /// Frees the memory and the events that no stream uses any more.
    pub(crate) fn collect(&self) {
        self.free_deferred();
        self.events.collect();
    }

    fn free_deferred(&self) {
        let done = |(events, _): &mut (Vec<Event>, Owner)| events.iter().all(Event::is_past);
        let finished: Vec<_> = self.pool.deferred.lock().extract_if(.., done).collect();
        // Owners run other libraries' code, so they are dropped with the lock released.
        drop(finished);
    }

    fn trim_cache(&self, limit: usize) -> Result<()> {
        let blocks = self.pool.ledger.lock().cache.trim(limit);
        if blocks.is_empty() {
            return Ok(());
        }
        // ACL frees at once, and a cached block may still have work queued on its stream.
        self.drain()?;
        let _bound = self.bind()?;
        // SAFETY: each block came from `aclrtMalloc`, and nothing uses it any more.
        blocks.into_iter().try_for_each(|block| unsafe { acl!(&self.api, aclrtFree(block.address as _)) })
    }
}

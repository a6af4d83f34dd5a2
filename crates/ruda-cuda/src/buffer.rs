//! Device memory that knows which streams use it.

use std::{any::Any, mem};

use parking_lot::Mutex;
use ruda_core::{Result, Usage};

use crate::{Stream, memory::Owner};

/// Memory on a GPU, ours or another library's.
///
/// Announcing each use orders a read after the last write and a write after everything, across
/// streams, and keeps the memory from being reused while any of them still needs it.
pub struct Buffer {
    owner: Owner,
    /// The stream on which the owner may reuse the memory at once, if it has one.
    home: Option<Stream>,
    usage: Mutex<Usage<Stream>>,
}

impl Buffer {
    /// New memory for work on `stream`, and its address.
    pub fn new(bytes: usize, stream: Stream) -> Result<(Self, usize)> {
        let lease = stream.gpu().allocate(bytes, stream)?;
        let address = lease.block.address;
        Ok((Self::foreign(Box::new(lease), stream, true), address))
    }

    /// Memory that `owner` keeps alive and whose contents are ready on `stream`. If `stream_ordered`,
    /// the owner reuses it only for later work on that stream.
    pub fn foreign(owner: Box<dyn Any + Send + Sync>, stream: Stream, stream_ordered: bool) -> Self {
        let usage = Mutex::new(Usage::new(stream));
        Self { owner, home: stream_ordered.then_some(stream), usage }
    }

    /// What keeps the memory alive.
    pub fn owner(&self) -> &(dyn Any + Send + Sync) {
        &*self.owner
    }

    /// Announces that the next work on `stream` reads the memory.
    #[inline]
    pub fn read_on(&self, stream: Stream) -> Result<()> {
        self.usage.lock().read_on(&stream, |writer| stream.wait(&writer.fence()?))
    }

    /// Announces that the next work on `stream` may write the memory.
    #[inline]
    pub fn write_on(&self, stream: Stream) -> Result<()> {
        self.usage.lock().write_on(&stream, |other| stream.wait(&other.fence()?))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let usage = self.usage.get_mut();
        // Recording fails only once the context can run no more work.
        let events: Vec<_> = usage.others(self.home.as_ref()).filter_map(|stream| stream.fence().ok()).collect();
        if !events.is_empty() {
            usage.writer().gpu().pool.defer(events, mem::replace(&mut self.owner, Box::new(())));
        }
    }
}

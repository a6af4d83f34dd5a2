//! Device memory that knows which streams use it.

use std::{any::Any, mem, ops::Range};

use parking_lot::Mutex;
use ruda_core::{Result, Usage, ensure};

use crate::{ALIGNMENT, Stream, exclusively, memory::Owner};

/// Memory on an Ascend device, ours or another library's. It is not reused while any stream still needs it.
pub struct Buffer {
    /// The bytes that hold something.
    pub contents: Range<usize>,
    /// The end of the spare bytes after those, which anything may be written to. ACL's padding follows.
    pub end: usize,
    owner: Owner,
    /// The stream on which the owner may reuse the memory at once, if it has one.
    home: Option<Stream>,
    usage: Mutex<Usage<Stream>>,
}

impl Buffer {
    /// New memory for work on `stream`.
    pub fn new(bytes: usize, stream: &Stream) -> Result<Self> {
        let lease = stream.npu().allocate(bytes, stream)?;
        let (start, usage) = (lease.block.address, Mutex::new(Usage::new(stream.clone())));
        let (contents, end) = (start..start + bytes, start + lease.block.bytes);
        Ok(Self { contents, end, owner: Box::new(lease), home: Some(stream.clone()), usage })
    }

    /// Memory that `owner` keeps alive, and whose contents are ready on `stream`.
    pub fn foreign(contents: Range<usize>, owner: Box<dyn Any + Send + Sync>, stream: &Stream) -> Result<Self> {
        let start = contents.start;
        let is_aligned = contents.is_empty() || start.is_multiple_of(ALIGNMENT);
        ensure!(
            is_aligned,
            Value,
            "{start:#x} is not aligned to {ALIGNMENT} bytes; borrow the whole block, and slice it"
        );
        stream.mark_if_borrowed()?;
        Ok(Self { end: contents.end, contents, owner, home: None, usage: Mutex::new(Usage::new(stream.clone())) })
    }

    /// What keeps the memory alive.
    pub fn owner(&self) -> &(dyn Any + Send + Sync) {
        &*self.owner
    }

    /// Announces that the next work on `stream` reads the memory.
    pub fn read_on(&self, stream: &Stream) -> Result<()> {
        exclusively(|| self.usage.lock().read_on(stream, |writer| stream.follow(writer)))
    }

    /// Announces that the next work on `stream` may write the memory.
    pub fn write_on(&self, stream: &Stream) -> Result<()> {
        exclusively(|| self.usage.lock().write_on(stream, |other| stream.follow(other)))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let usage = self.usage.get_mut();
        let npu = usage.writer().npu();
        if npu.check_usable().is_err() {
            return;
        }
        // Recording fails only once the context can run no more work.
        let events: Vec<_> = usage.others(self.home.as_ref()).filter_map(|stream| stream.fence().ok()?).collect();
        if !events.is_empty() {
            npu.defer(events, mem::replace(&mut self.owner, Box::new(())));
        }
    }
}

//! Copies. A queued one needs aligned addresses and pinned host memory; one that is not queued waits for nothing.

use std::{collections::VecDeque, ptr};

use ruda_core::Result;

use crate::{ALIGNMENT, Event, Npu, Stream, acl::*, exclusively, runtime::acl};

const CHUNK_BYTES: usize = 2 << 20;
const MOST_CHUNKS: usize = 16;

/// A ring of pinned chunks that uploads pass through. They are never freed.
#[derive(Default)]
pub(crate) struct Staging {
    open: Option<Chunk>,
    /// Each with the events after which it is free, oldest first.
    closed: VecDeque<(usize, Vec<Event>)>,
}

struct Chunk {
    address: usize,
    used: usize,
    readers: Vec<Stream>,
}

impl Staging {
    /// At most a chunk, for the next copy on `stream`.
    fn take(&mut self, bytes: usize, stream: &Stream) -> Result<usize> {
        if let Some(full) = self.open.as_ref().filter(|chunk| chunk.used + bytes > CHUNK_BYTES) {
            let events = full.readers.iter().filter_map(|reader| reader.fence().transpose());
            self.closed.push_back((full.address, events.collect::<Result<_>>()?));
            self.open = None;
        }
        let chunk = match self.open.take() {
            Some(chunk) => chunk,
            None => Chunk { address: self.free_chunk(stream.npu())?, used: 0, readers: Vec::new() },
        };
        let chunk = self.open.insert(chunk);
        if !chunk.readers.contains(stream) {
            chunk.readers.push(stream.clone());
        }
        let address = chunk.address + chunk.used;
        chunk.used += bytes.next_multiple_of(ALIGNMENT);
        Ok(address)
    }

    fn free_chunk(&mut self, npu: &Npu) -> Result<usize> {
        if let Some(&(address, ref events)) = self.closed.front()
            && (self.closed.len() >= MOST_CHUNKS || events.iter().all(Event::is_past))
        {
            events.iter().try_for_each(Event::synchronize)?;
            self.closed.pop_front();
            return Ok(address);
        }
        let (_bound, mut address) = (npu.bind()?, ptr::null_mut());
        // SAFETY: the context is current, and the pointer is valid.
        unsafe { acl!(&npu.api, aclrtMallocHost(&mut address, CHUNK_BYTES + ALIGNMENT))? };
        // On a chip that runs the program too, ACL does not align it.
        Ok((address as usize).next_multiple_of(ALIGNMENT))
    }
}

impl Stream {
    /// Copies host memory to the device. The source may be reused at once. An unaligned target waits for the stream.
    ///
    /// # Safety
    /// Both ranges are valid, and `target` stays so until the stream reaches the copy.
    pub unsafe fn upload(&self, target: usize, source: usize, bytes: usize) -> Result<()> {
        let kind = self.kind(ACL_MEMCPY_HOST_TO_DEVICE)?;
        if !target.is_multiple_of(ALIGNMENT) {
            // SAFETY: by the contract.
            return unsafe { self.copy_when_idle(target, source, bytes, kind) };
        }
        (0..bytes).step_by(CHUNK_BYTES).try_for_each(|start| {
            exclusively(|| {
                let bytes = CHUNK_BYTES.min(bytes - start);
                let staged = self.npu().staging.lock().take(bytes, self)?;
                // SAFETY: by the contract; the staged bytes are this copy's until the stream has passed it.
                unsafe {
                    ptr::copy_nonoverlapping((source + start) as *const u8, staged as *mut u8, bytes);
                    self.queue_copy(target + start, staged, bytes, kind)
                }
            })
        })
    }

    /// Waits for the stream, and copies device memory to the host.
    ///
    /// # Safety
    /// Both ranges are valid.
    pub unsafe fn download(&self, target: usize, source: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the contract.
        unsafe { self.copy_when_idle(target, source, bytes, self.kind(ACL_MEMCPY_DEVICE_TO_HOST)?) }
    }

    /// Copies between aligned addresses of this device.
    ///
    /// # Safety
    /// The ranges are apart, and stay valid until the stream reaches the copy.
    pub unsafe fn copy(&self, target: usize, source: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the contract.
        unsafe { self.queue_copy(target, source, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE) }
    }

    /// Sets device memory at an aligned address to zero, the one value whose meaning is documented.
    ///
    /// # Safety
    /// The range stays valid until the stream reaches it.
    pub unsafe fn zero(&self, target: usize, bytes: usize) -> Result<()> {
        // SAFETY: by the contract.
        self.queue(|api, stream| unsafe { acl!(api, aclrtMemsetAsync(target as _, bytes, 0, bytes, stream)) })
    }

    /// On a chip that runs the program too, the host's memory is the device's.
    fn kind(&self, across: aclrtMemcpyKind) -> Result<aclrtMemcpyKind> {
        Ok(if self.npu().is_self_hosted()? { ACL_MEMCPY_DEVICE_TO_DEVICE } else { across })
    }

    unsafe fn queue_copy(&self, target: usize, source: usize, bytes: usize, kind: aclrtMemcpyKind) -> Result<()> {
        // SAFETY: by the callers' contracts.
        self.queue(|api, stream| unsafe {
            acl!(api, aclrtMemcpyAsync(target as _, bytes, source as _, bytes, kind, stream))
        })
    }

    unsafe fn copy_when_idle(&self, target: usize, source: usize, bytes: usize, kind: aclrtMemcpyKind) -> Result<()> {
        self.drain()?;
        let _bound = self.npu().bind_to(self.context())?;
        // SAFETY: by the callers' contracts.
        unsafe { acl!(&self.npu().api, aclrtMemcpy(target as _, bytes, source as _, bytes, kind)) }
    }
}

//! Tries what ACL's manuals leave open, for `ruda selftest`. Nothing else relies on any of it.

use std::ptr;

use ruda_core::Result;

use crate::{Buffer, Stream, runtime::acl};

impl Stream {
    /// The first bytes that a memset of this value leaves.
    pub fn probe_memset(&self, value: i32) -> Result<[u8; 4]> {
        let (buffer, mut bytes) = (Buffer::new(64, self)?, [0; 4]);
        let address = buffer.contents.start;
        // SAFETY: the buffer has 64 bytes, and lives until the download has waited for the stream.
        unsafe {
            self.queue(|api, stream| acl!(api, aclrtMemsetAsync(address as _, 64, value, 64, stream)))?;
            self.download(bytes.as_mut_ptr() as usize, address, bytes.len())?;
        }
        Ok(bytes)
    }

    /// Records one event twice.
    pub fn probe_event_reuse(&self) -> Result<()> {
        // SAFETY: the event is destroyed only once the stream has passed it.
        self.queue(|api, stream| unsafe {
            let mut event = ptr::null_mut();
            acl!(api, aclrtCreateEvent(&mut event))?;
            let outcome = (0..2).try_for_each(|_| {
                acl!(api, aclrtRecordEvent(event, stream))?;
                acl!(api, aclrtSynchronizeStream(stream))
            });
            outcome.and(acl!(api, aclrtDestroyEvent(event)))
        })
    }
}

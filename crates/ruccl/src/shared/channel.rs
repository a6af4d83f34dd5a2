//! Messages from one rank to another.

use std::sync::atomic::Ordering::*;

use ruda_core::Result;

use super::{
    Shared,
    segment::{Channel, Counter, RING_BYTES},
};
use crate::{patience::Patience, transport::Span};

/// The two ends work on different pieces of a long message at once.
const PIECE_BYTES: usize = RING_BYTES / 4;

impl Shared {
    /// # Safety
    /// The source is readable.
    pub(super) unsafe fn write(&self, peer: usize, source: Span, patience: &Patience) -> Result<()> {
        self.segment.check([peer].into_iter(), false)?;
        let channel = self.segment.channel(self.rank, peer);
        let room = |position| RING_BYTES as u64 + channel.read.0.load(SeqCst) - position;
        // SAFETY: by the contract; the reader is done with this part of the ring.
        self.pump(
            peer,
            (channel, &channel.written),
            source,
            room,
            |piece, ring| unsafe { piece.copy_to(ring) },
            patience,
        )
    }

    /// # Safety
    /// The target is writable.
    pub(super) unsafe fn read(&self, peer: usize, target: Span, patience: &Patience) -> Result<()> {
        let channel = self.segment.channel(peer, self.rank);
        let unread = |position| channel.written.0.load(SeqCst) - position;
        // SAFETY: by the contract; the writer has filled this part of the ring.
        self.pump(
            peer,
            (channel, &channel.read),
            target,
            unread,
            |piece, ring| unsafe { piece.fill_from(ring) },
            patience,
        )
    }

    fn pump(
        &self,
        peer: usize,
        (channel, Counter(progress)): (&Channel, &Counter),
        mut rest: Span,
        available: impl Fn(u64) -> u64,
        copy: impl Fn(Span, usize),
        patience: &Patience,
    ) -> Result<()> {
        while rest.bytes > 0 {
            let position = progress.load(Relaxed);
            patience.wait(
                || Ok((available(position) == 0).then_some(peer).into_iter()),
                || channel.bell.sleep_unless(|| available(position) > 0),
                || self.segment.check([peer].into_iter(), false),
            )?;
            let offset = position as usize % RING_BYTES;
            let piece = rest.piece(0, PIECE_BYTES.min(RING_BYTES - offset).min(available(position) as usize));
            copy(piece, channel.ring() + offset);
            progress.store(position + piece.bytes as u64, SeqCst);
            channel.bell.ring();
            rest = rest.part(&(piece.bytes..rest.bytes));
        }
        Ok(())
    }
}

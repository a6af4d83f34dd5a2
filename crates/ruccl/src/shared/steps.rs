//! Collectives in steps. In each, every rank fills a slot, waits for the others to fill theirs, and reads them.
//!
//! A rank publishes a step only when it has read the one before. So once all have, that one's slots are free.

use std::sync::atomic::Ordering::*;

use super::{
    Shared,
    segment::{SLOT_BYTES, Slot},
};
use crate::{
    combine::Combiner,
    header::Header,
    patience::Patience,
    transport::{Audience, Span, Trouble, share_bytes},
};

/// Up to this many bytes of the others' arrays, reading them all costs less than a second step.
const ONE_STEP_BYTES: usize = 16 << 10;

/// Results this long, over all ranks, would only push the slots out of the cache.
const UNCACHED_FROM: usize = 16 << 20;

pub(super) struct Steps<'a> {
    shared: &'a Shared,
    /// It goes with the first step.
    header: Option<&'a Header>,
    patience: &'a Patience,
}

type Outcome<T = ()> = Result<T, Trouble>;

/// The unsafe methods need readable sources and writable targets, as [`Work`](crate::transport::Work) has them.
impl<'a> Steps<'a> {
    pub(super) fn new(shared: &'a Shared, header: &'a Header, patience: &'a Patience) -> Self {
        Self { shared, header: Some(header), patience }
    }

    fn next_slot(&self) -> &'a Slot {
        self.shared.segment.slot(self.shared.rank, self.shared.steps.load(Relaxed))
    }

    /// The other ranks, each starting from its own neighbour so that they do not all read one slot at once.
    fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let Shared { rank, size, .. } = *self.shared;
        (rank + 1..size).chain(0..rank)
    }

    /// A slot is cut into a lane for each rank.
    fn lane_bytes(&self) -> usize {
        SLOT_BYTES / self.shared.size / 64 * 64
    }

    /// Ends the filling of a slot, and gives the address of each rank's contents.
    pub(super) fn publish(&mut self) -> Outcome<impl Fn(usize) -> usize + use<'a>> {
        let (Shared { segment, size, steps, .. }, mine) = (self.shared, self.next_slot());
        let (step, header) = (steps.load(Relaxed), self.header.take().map(Header::used));
        steps.store(step + 1, Relaxed);
        mine.header.iter().zip(header.unwrap_or_default()).for_each(|(place, &word)| place.store(word, Relaxed));
        mine.published.store(step + 1, SeqCst);
        segment.bell().ring();

        let slot = move |rank| segment.slot(rank, step);
        let missing = || self.peers().filter(move |&rank| slot(rank).published.load(SeqCst) <= step);
        self.patience.wait(
            || Ok(missing()),
            || segment.bell().sleep_unless(|| missing().next().is_none()),
            || segment.check(0..*size, false),
        )?;
        let words = |rank| slot(rank).header.iter().map(|word| word.load(Relaxed));
        if header.is_some_and(|ours| self.peers().any(|rank| words(rank).zip(ours).any(|(a, &b)| a != b))) {
            // The words beyond a header's own are left from earlier ones.
            let read = |rank| Header::from_words(Header::from_words(&Vec::from_iter(words(rank))).used());
            return Err(Trouble::Disagreement((0..*size).map(read).collect()));
        }
        Ok(move |rank| slot(rank).data())
    }

    pub(super) unsafe fn broadcast(&mut self, source: Span, target: Span, root: usize) -> Outcome {
        // The root fills one piece while the others read the last.
        const PIECE: usize = SLOT_BYTES / 4;
        for index in 0..rounds(source.bytes.max(target.bytes), PIECE) {
            // SAFETY: by the contract; a piece fits a slot.
            unsafe {
                source.piece(index, PIECE).copy_to(self.next_slot().data());
                target.piece(index, PIECE).fill_from(self.publish()?(root));
            }
        }
        Ok(())
    }

    pub(super) unsafe fn all_gather(&mut self, source: Span, target: Span) -> Outcome {
        for index in 0..rounds(source.bytes, SLOT_BYTES) {
            let piece = |rank| target.piece(rank, source.bytes).piece(index, SLOT_BYTES);
            // SAFETY: by the contract; a piece fits a slot.
            unsafe {
                source.piece(index, SLOT_BYTES).copy_to(self.next_slot().data());
                let contents = self.publish()?;
                self.peers().chain([self.shared.rank]).for_each(|rank| piece(rank).fill_from(contents(rank)));
            }
        }
        Ok(())
    }

    pub(super) unsafe fn exchange(
        &mut self,
        sent: impl Fn(usize) -> Span,
        received: impl Fn(usize) -> Span,
        longest: usize,
    ) -> Outcome {
        let (rank, lane) = (self.shared.rank, self.lane_bytes());
        for index in 0..rounds(longest, lane) {
            let slot = self.next_slot().data();
            // SAFETY: by the contract; a piece fits a lane.
            unsafe {
                self.peers().for_each(|peer| sent(peer).piece(index, lane).copy_to(slot + peer * lane));
                let contents = self.publish()?;
                received(rank).piece(index, lane).fill_from(sent(rank).piece(index, lane).address);
                self.peers().for_each(|peer| received(peer).piece(index, lane).fill_from(contents(peer) + rank * lane));
            }
        }
        Ok(())
    }

    /// Each rank combines its share. A step carries one round of the operands, and the results of the round before.
    pub(super) unsafe fn reduce(
        &mut self,
        source: Span,
        target: Span,
        combiner: &Combiner,
        audience: Audience,
    ) -> Outcome {
        let (rank, size, lane) = (self.shared.rank, self.shared.size, self.lane_bytes());
        if audience != Audience::Owners && source.bytes * (size - 1).max(1) <= ONE_STEP_BYTES {
            // SAFETY: by the contract; the source fits a slot.
            unsafe {
                source.copy_to(self.next_slot().data());
                let contents = self.publish()?;
                combiner.run(target, size, |peer| if peer == rank { source.address } else { contents(peer) });
            }
            return Ok(());
        }
        let share = share_bytes(source.bytes, audience, size);
        let is_cached = target.bytes < UNCACHED_FROM / size || target.address == source.address;
        let fill = if is_cached { Span::fill_from } else { Span::stream_from };
        let piece = |whole: Span, owner, round| whole.piece(owner, share).piece(round, lane);
        for round in 0..rounds(share, lane) + usize::from(audience != Audience::Owners) {
            let slot = self.next_slot().data();
            // SAFETY: by the contract; a piece fits a lane. In place, a piece is written only after it has been sent.
            unsafe {
                self.peers().for_each(|owner| piece(source, owner, round).copy_to(slot + owner * lane));
                let (contents, own) = (self.publish()?, piece(source, rank, round));
                let operand = |peer| if peer == rank { own.address } else { contents(peer) + rank * lane };
                if audience == Audience::Owners {
                    combiner.run(target.piece(round, lane), size, operand);
                    continue;
                }
                let result = Span { address: self.next_slot().data() + rank * lane, ..own };
                combiner.run(result, size, operand);
                fill(piece(target, rank, round), result.address);
                if let Some(earlier) = round.checked_sub(1) {
                    self.peers().for_each(|owner| fill(piece(target, owner, earlier), contents(owner) + owner * lane));
                }
            }
        }
        Ok(())
    }
}

/// Even with no bytes, the headers take a step.
fn rounds(bytes: usize, piece: usize) -> usize {
    bytes.div_ceil(piece).max(1)
}

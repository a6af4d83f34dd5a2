//! The ranks of one host, through shared memory.

mod channel;
mod rendezvous;
mod segment;
mod steps;

use std::sync::{Arc, atomic::AtomicU64};

use ruda_core::{Error, Result};
use ruda_tensor::Tensor;
use segment::Segment;
use steps::Steps;

use crate::{
    header::Header,
    patience::Patience,
    transport::{Pattern, Span, Subset, Transport, Trouble, Work},
};

pub(crate) struct Shared {
    segment: Segment,
    rank: usize,
    size: usize,
    /// How many steps this rank has published.
    steps: AtomicU64,
}

impl Shared {
    /// `job` is the same for these ranks, and for no others of this user that are meeting now.
    pub(crate) fn join(job: u64, rank: usize, size: usize, patience: &Patience) -> Result<Arc<dyn Transport>> {
        Ok(Arc::new(Self { segment: rendezvous::meet(job, rank, size, patience)?, rank, size, steps: 0.into() }))
    }

    pub(crate) fn of(subset: &Subset, patience: &Patience) -> Result<Arc<dyn Transport>> {
        Self::join(subset.token, subset.rank, subset.members.len(), patience)
    }
}

impl Transport for Shared {
    fn name(&self) -> &'static str {
        "shared"
    }

    fn run(&self, header: &Header, work: &Work, patience: &Patience) -> Result<(), Trouble> {
        let (mut steps, [source, target]) = (Steps::new(self, header, patience), work.spans());
        // SAFETY: the spans are those of live host tensors, which hold what the pattern needs.
        unsafe {
            match &work.pattern {
                Pattern::Nothing => steps.publish().map(drop),
                Pattern::Broadcast { root } => steps.broadcast(source, target, *root),
                Pattern::AllGather => steps.all_gather(source, target),
                Pattern::Exchange { sent, received, longest } => {
                    steps.exchange(|peer| source.part(&sent[peer]), |peer| target.part(&received[peer]), *longest)
                }
                Pattern::Reduce { combiner, audience } => steps.reduce(source, target, combiner, *audience),
            }
        }
    }

    fn send(&self, peer: usize, source: &Tensor, patience: &Patience) -> Result<()> {
        // SAFETY: it is a live, contiguous host tensor.
        unsafe { self.write(peer, Span::of(source), patience) }
    }

    fn receive(&self, peer: usize, target: &Tensor, patience: &Patience) -> Result<()> {
        // SAFETY: it is a live, contiguous and writable host tensor.
        unsafe { self.read(peer, Span::of(target), patience) }
    }

    fn subset(&self, subset: Subset, patience: &Patience) -> Result<Arc<dyn Transport>> {
        Self::of(&subset, patience)
    }

    fn check_peers(&self) -> Result<()> {
        self.segment.check(0..self.size, true)
    }

    fn leave(&self, cause: Option<&Error>) {
        self.segment.leave(self.rank, cause);
    }
}

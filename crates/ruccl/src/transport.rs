//! What carries bytes between the ranks' host memory.

use std::{ops::Range, ptr, sync::Arc};

use ruda_core::{Error, Result};
use ruda_tensor::Tensor;

use crate::{combine::Combiner, header::Header, patience::Patience};

/// Some bytes of a contiguous tensor.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub(crate) address: usize,
    pub(crate) bytes: usize,
}

impl Span {
    pub(crate) fn of<'a>(tensor: impl Into<Option<&'a Tensor>>) -> Self {
        let whole = |tensor: &Tensor| Self { address: tensor.address(), bytes: tensor.size() * tensor.dtype().size() };
        tensor.into().map_or_else(Self::default, whole)
    }

    /// As much as there is of the `index`th piece of this length.
    pub(crate) fn piece(self, index: usize, bytes: usize) -> Self {
        let start = (index * bytes).min(self.bytes);
        Self { address: self.address + start, bytes: bytes.min(self.bytes - start) }
    }

    /// The range must lie within it.
    pub(crate) fn part(self, range: &Range<usize>) -> Self {
        debug_assert!(range.end <= self.bytes);
        Self { address: self.address + range.start, bytes: range.len() }
    }

    /// # Safety
    /// This is writable host memory. As many bytes are readable at `source`, which is the same place or lies apart.
    pub(crate) unsafe fn fill_from(self, source: usize) {
        if self.bytes > 0 && source != self.address {
            // SAFETY: by the contract.
            unsafe { ptr::copy_nonoverlapping(source as *const u8, self.address as *mut u8, self.bytes) };
        }
    }

    /// Like [`Span::fill_from`], for memory that is not in the cache and will not be read soon.
    ///
    /// # Safety
    /// As for that, with a source that lies apart.
    pub(crate) unsafe fn stream_from(self, source: usize) {
        if self.bytes > 0 {
            // SAFETY: by the contract; the copy is published at once.
            unsafe { ruda_cpu::copy_past_cache(self.address as _, source as _, self.bytes) };
            ruda_cpu::publish_copies();
        }
    }

    /// # Safety
    /// This is readable host memory, and as many bytes are writable at `target`, which lies apart.
    pub(crate) unsafe fn copy_to(self, target: usize) {
        // SAFETY: by the contract.
        unsafe { Self { address: target, ..self }.fill_from(self.address) }
    }
}

/// Who gets a reduction's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Everyone,
    Root(usize),
    /// Each rank gets its equal part.
    Owners,
}

/// How the ranks' sources make their targets.
pub(crate) enum Pattern {
    Nothing,
    /// The root has no target, and the others no source.
    Broadcast {
        root: usize,
    },
    AllGather,
    /// The bytes that go to each rank and that come from each, and the most between any two.
    Exchange {
        sent: Vec<Range<usize>>,
        received: Vec<Range<usize>>,
        longest: usize,
    },
    Reduce {
        combiner: Combiner,
        audience: Audience,
    },
}

/// The tensors are contiguous, and hold what the pattern needs. They lie apart, but a reduction may be in place.
pub(crate) struct Work {
    pub(crate) pattern: Pattern,
    pub(crate) source: Option<Tensor>,
    pub(crate) target: Option<Tensor>,
}

impl Work {
    pub(crate) const NOTHING: Self = Self { pattern: Pattern::Nothing, source: None, target: None };

    pub(crate) fn spans(&self) -> [Span; 2] {
        [&self.source, &self.target].map(|tensor| Span::of(tensor.as_ref()))
    }
}

/// The bytes of a reduction that each rank combines. The last ranks may have fewer, or none.
pub(crate) fn share_bytes(bytes: usize, audience: Audience, size: usize) -> usize {
    if audience == Audience::Owners { bytes / size } else { bytes.div_ceil(size).next_multiple_of(64) }
}

/// Why a collective was not done.
pub(crate) enum Trouble {
    /// Each rank's header. All have stopped at the same point, and written nothing.
    Disagreement(Vec<Header>),
    /// The ranks are out of step for good.
    Breakage(Error),
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Breakage(error)
    }
}

/// Some ranks of a transport, which are to have one of their own.
pub(crate) struct Subset {
    /// Their ranks in the old transport, in their new order.
    pub(crate) members: Vec<usize>,
    /// This process's new rank.
    pub(crate) rank: usize,
    /// A random number that they share.
    pub(crate) token: u64,
    /// Above that of every communicator that any of them has had.
    pub(crate) serial: usize,
}

/// One thread at a time runs collectives, one sends to a given peer, and one receives from it.
pub(crate) trait Transport: Send + Sync {
    fn name(&self) -> &'static str;

    /// If not, it has only [`Pattern::Nothing`] and [`Pattern::AllGather`], and is too slow for users' arrays.
    fn carries_arrays(&self) -> bool {
        true
    }

    /// Does the work, on host memory, once every rank has given an equal header.
    fn run(&self, header: &Header, work: &Work, patience: &Patience) -> Result<(), Trouble>;

    /// Sends a contiguous host tensor's bytes.
    fn send(&self, peer: usize, source: &Tensor, patience: &Patience) -> Result<()>;

    /// Receives what one [`Transport::send`] of as many bytes sent.
    fn receive(&self, peer: usize, target: &Tensor, patience: &Patience) -> Result<()>;

    fn subset(&self, subset: Subset, patience: &Patience) -> Result<Arc<dyn Transport>>;

    /// Reports a peer that is known to have died or given up.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    fn check_peers(&self) -> Result<()> {
        Ok(())
    }

    /// Tells the peers, if it can, that this rank has closed or has given up. Only the first call has an effect.
    fn leave(&self, _cause: Option<&Error>) {}
}

pub(crate) fn has_closed(rank: usize) -> Error {
    ruda_core::error!(Collective, "rank {rank} has closed the communicator, or has exited")
}

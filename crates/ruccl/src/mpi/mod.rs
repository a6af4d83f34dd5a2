//! The ranks of several hosts, through MPI.
//!
//! MPI only moves the bytes. So reductions give the bits that they give on one host, and every wait can time out and
//! name the ranks that it is waiting for.

mod library;

use std::{
    cell::RefCell,
    mem,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering},
    },
};

use library::{Direction, Mpi};
use ruda_core::{DType, Device, Error, Result, ensure};
use ruda_tensor::Tensor;

use crate::{
    combine::Combiner,
    header::{HEADER_WORDS, Header},
    patience::Patience,
    placement::Placement,
    request::Operation,
    transport::{Audience, Pattern, Span, Subset, Transport, Trouble, Work, has_closed, share_bytes},
};

/// MPI counts in an `int`.
const MESSAGE_BYTES: usize = 1 << 30;
/// A rank holds at most this much of the others' operands at once.
const SCRATCH_BYTES: usize = 8 << 20;
/// Up to this many bytes for all the peers, sending each the whole costs less than a second round.
const ONE_ROUND_BYTES: usize = 32 << 10;

/// Each communicator has a tag for each, within Ruda's one MPI communicator.
#[derive(Clone, Copy)]
enum Tag {
    Header,
    Data,
    Message,
}

pub(crate) struct OverMpi {
    mpi: &'static Mpi,
    /// Their ranks in MPI's world.
    members: Vec<usize>,
    rank: usize,
    serial: usize,
    is_broken: AtomicBool,
    left: Once,
}

impl OverMpi {
    pub(crate) fn join(placement: &Placement, serial: usize) -> Result<Arc<dyn Transport>> {
        let mpi @ &Mpi { rank, size, .. } = Mpi::get(placement.launcher)?;
        ensure!(
            (rank, size) == (placement.rank, placement.size),
            Device,
            "the launcher made this rank {} of {}, and MPI rank {rank} of {size}; set RUDA_MPI_LIBRARY to the launcher's own",
            placement.rank,
            placement.size
        );
        Ok(Self::of(mpi, (0..size).collect(), rank, serial))
    }

    fn of(mpi: &'static Mpi, members: Vec<usize>, rank: usize, serial: usize) -> Arc<dyn Transport> {
        Arc::new(Self { mpi, members, rank, serial, is_broken: false.into(), left: Once::new() })
    }

    fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.members.len()).chain(0..self.rank)
    }

    fn tag(&self, tag: Tag) -> usize {
        3 * self.serial + tag as usize
    }

    fn transfer<'a>(
        &'a self,
        tag: Tag,
        owners: impl IntoIterator<Item = &'a Tensor>,
        patience: &'a Patience,
    ) -> Transfer<'a> {
        Transfer { over: self, tag: self.tag(tag), owners: owners.into_iter().cloned().collect(), patience }
    }

    fn agree(&self, header: &Header, patience: &Patience) -> Result<(), Trouble> {
        let size = self.members.len();
        let all = Tensor::from_slice(&header.0.repeat(size), &[size, HEADER_WORDS])?;
        let place = |rank| Span::of(&all).piece(rank, size_of::<Header>());
        self.transfer(Tag::Header, [&all], patience).exchange(|_| place(self.rank), place)?;
        let headers: Vec<_> = all.to_vec()?.chunks(HEADER_WORDS).map(Header::from_words).collect();
        match headers.iter().position(|theirs| theirs.operation() == Operation::Close) {
            Some(rank) => Err(has_closed(rank).into()),
            None if headers.iter().all(|theirs| theirs == header) => Ok(()),
            None => Err(Trouble::Disagreement(headers)),
        }
    }

    fn broadcast(&self, transfer: &Transfer, whole: Span, root: usize) -> Result<()> {
        let (rank, size, none) = (self.rank, self.members.len(), Span::default());
        let only = |condition: bool, span| if condition { span } else { none };
        if size == 2 || whole.bytes * (size - 1) <= ONE_ROUND_BYTES {
            return transfer.exchange(|_| only(rank == root, whole), |peer| only(peer == root, whole));
        }
        // The root sends each byte about twice, however many ranks there are.
        let share = |owner| whole.piece(owner, share_bytes(whole.bytes, Audience::Everyone, size));
        transfer.exchange(|peer| only(rank == root, share(peer)), |peer| only(peer == root, share(rank)))?;
        transfer.exchange(|peer| only(peer != root, share(rank)), |peer| only(rank != root, share(peer)))
    }

    fn reduce(&self, work: &Work, combiner: &Combiner, audience: Audience, patience: &Patience) -> Result<()> {
        let (rank, size, [source, target]) = (self.rank, self.members.len(), work.spans());
        let is_short = audience != Audience::Owners && source.bytes * (size - 1) <= ONE_ROUND_BYTES;
        let share = if is_short { source.bytes } else { share_bytes(source.bytes, audience, size) };
        let lane = (SCRATCH_BYTES / size).min(share).next_multiple_of(64).max(64);
        let scratch = Tensor::empty(&[size * lane], DType::U8, Device::Cpu)?;
        let transfer = self.transfer(Tag::Data, work.source.iter().chain(&work.target).chain([&scratch]), patience);
        for round in 0..share.div_ceil(lane) {
            let piece = |whole: Span, owner| whole.piece(if is_short { 0 } else { owner }, share).piece(round, lane);
            let own = piece(source, rank);
            let operand = |peer| Span { address: scratch.address() + peer * lane, ..own };
            transfer.exchange(|owner| piece(source, owner), operand)?;
            let result = match audience {
                Audience::Owners => target.piece(round, lane),
                Audience::Root(root) if root != rank => operand(rank),
                _ => piece(target, rank),
            };
            // SAFETY: each operand has arrived, and is as long as the result.
            unsafe {
                combiner.run(result, size, |peer| if peer == rank { own.address } else { operand(peer).address })
            };
            if !is_short && audience != Audience::Owners {
                let wants = |peer| audience == Audience::Everyone || audience == Audience::Root(peer);
                transfer.exchange(
                    |peer| if wants(peer) { result } else { Span::default() },
                    |owner| piece(target, owner),
                )?;
            }
        }
        Ok(())
    }
}

/// Sends and receives, with the tensors that their spans lie in.
struct Transfer<'a> {
    over: &'a OverMpi,
    tag: usize,
    owners: Vec<Tensor>,
    patience: &'a Patience,
}

impl Transfer<'_> {
    /// With every other rank.
    fn exchange(&self, sent: impl Fn(usize) -> Span, received: impl Fn(usize) -> Span) -> Result<()> {
        let receives = self.over.peers().map(|peer| (Direction::Receive, peer, received(peer)));
        self.run(receives.chain(self.over.peers().map(|peer| (Direction::Send, peer, sent(peer)))))
    }

    fn run(&self, moves: impl IntoIterator<Item = (Direction, usize, Span)>) -> Result<()> {
        let OverMpi { mpi, members, is_broken, .. } = self.over;
        let complete = || {
            let mut pending = Vec::new();
            for (direction, peer, span) in moves {
                for piece in (0..span.bytes.div_ceil(MESSAGE_BYTES)).map(|index| span.piece(index, MESSAGE_BYTES)) {
                    // SAFETY: the owners live until the operation is done, or else for good.
                    pending.push((peer, unsafe { mpi.begin(direction, piece, members[peer], self.tag)? }));
                }
            }
            let pending = RefCell::new(pending);
            // A sleeping rank would stall its long transfers.
            let missing = || {
                let mut ranks = Vec::new();
                for (peer, operation) in pending.borrow_mut().iter_mut() {
                    if !mpi.is_done(operation)? && !ranks.contains(peer) {
                        ranks.push(*peer);
                    }
                }
                Ok(ranks.into_iter())
            };
            let is_data = self.tag == self.over.tag(Tag::Data);
            self.patience.wait(missing, if is_data { std::thread::yield_now } else { crate::patience::nap }, || Ok(()))
        };
        complete().inspect_err(|_| {
            mem::forget(self.owners.clone());
            is_broken.store(true, Ordering::Relaxed);
            mpi.has_abandoned.store(true, Ordering::Relaxed);
        })
    }
}

impl Transport for OverMpi {
    fn name(&self) -> &'static str {
        "mpi"
    }

    fn run(&self, header: &Header, work: &Work, patience: &Patience) -> Result<(), Trouble> {
        self.agree(header, patience)?;
        let (rank, [source, target]) = (self.rank, work.spans());
        let transfer = self.transfer(Tag::Data, work.source.iter().chain(&work.target), patience);
        let exchange = |sent: &dyn Fn(usize) -> Span, received: &dyn Fn(usize) -> Span| {
            // SAFETY: a rank sends itself as much as it receives, between live host tensors that lie apart.
            unsafe { received(rank).fill_from(sent(rank).address) };
            transfer.exchange(sent, received)
        };
        Ok(match &work.pattern {
            Pattern::Nothing => Ok(()),
            Pattern::Broadcast { root } => {
                self.broadcast(&transfer, if rank == *root { source } else { target }, *root)
            }
            Pattern::AllGather => exchange(&|_| source, &|peer| target.piece(peer, source.bytes)),
            Pattern::Exchange { sent, received, .. } => {
                exchange(&|peer| source.part(&sent[peer]), &|peer| target.part(&received[peer]))
            }
            Pattern::Reduce { combiner, audience } => self.reduce(work, combiner, *audience, patience),
        }?)
    }

    fn send(&self, peer: usize, source: &Tensor, patience: &Patience) -> Result<()> {
        self.transfer(Tag::Message, [source], patience).run([(Direction::Send, peer, Span::of(source))])
    }

    fn receive(&self, peer: usize, target: &Tensor, patience: &Patience) -> Result<()> {
        self.transfer(Tag::Message, [target], patience).run([(Direction::Receive, peer, Span::of(target))])
    }

    fn subset(&self, subset: Subset, _: &Patience) -> Result<Arc<dyn Transport>> {
        let members = subset.members.iter().map(|&rank| self.members[rank]).collect();
        Ok(Self::of(self.mpi, members, subset.rank, subset.serial))
    }

    /// A peer gets the farewell in place of this rank's next header. Its own is taken, so that none is left unmatched.
    fn leave(&self, _: Option<&Error>) {
        self.left.call_once(|| {
            if self.is_broken.load(Ordering::Relaxed) {
                return;
            }
            for (peer, tag) in self.peers().flat_map(|peer| [Tag::Header, Tag::Message].map(|tag| (peer, tag))) {
                for direction in [Direction::Receive, Direction::Send] {
                    let farewell = Box::into_raw(Box::new(Header::bare(Operation::Close)));
                    let span = Span { address: farewell as usize, bytes: size_of::<Header>() };
                    // SAFETY: the header is never freed.
                    if let Ok(operation) = unsafe { self.mpi.begin(direction, span, self.members[peer], self.tag(tag)) }
                    {
                        self.mpi.release(operation);
                    }
                }
            }
        });
    }
}

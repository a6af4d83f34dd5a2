//! One rank's end of a communicator.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use parking_lot::Mutex;
use ruda_core::{DType, Device, Error, Result, ensure};
use ruda_tensor::Tensor;

use crate::{
    TransportKind,
    engine::Engine,
    header::{Field, Header, disagreement},
    lane::{Lane, Ticket, Turn},
    patience::Patience,
    placement::{host_token, random_token},
    request::{Operation, Request},
    shared::Shared,
    transport::{Pattern, Subset, Transport, Trouble, Work},
};

/// Above the serial number of every communicator of this process.
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(1 << 8);

/// What a communicator passes on to those that are split from it.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) checks_engine_calls: bool,
    pub(crate) transport: TransportKind,
    pub(crate) is_launched: bool,
    pub(crate) local_rank: usize,
}

/// The messages between this rank and one other.
#[derive(Default)]
pub(crate) struct Link {
    sends: Lane,
    receives: Lane,
    /// That of a message which a refused call has left waiting.
    pub(crate) unread: Mutex<Option<Header>>,
}

pub(crate) struct Group {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) settings: Settings,
    pub(crate) patience: Patience,
    /// Chosen by the first collective on an accelerator. `None` if the ranks must go through the host.
    pub(crate) engine: OnceLock<Option<(Device, Box<dyn Engine>)>>,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) links: Vec<Link>,
    collectives: Lane,
    generation: usize,
}

impl Group {
    pub(crate) fn new(
        transport: Arc<dyn Transport>,
        rank: usize,
        size: usize,
        settings: Settings,
        patience: Patience,
    ) -> Self {
        let (links, generation) = ((0..size).map(|_| Link::default()).collect(), ruda_cpu::fork_generation());
        Self {
            rank,
            size,
            settings,
            patience,
            engine: OnceLock::new(),
            transport,
            links,
            collectives: Lane::default(),
            generation,
        }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != ruda_cpu::fork_generation()
    }

    /// Messages have lanes of their own, so that one never waits behind a collective or another peer's.
    pub(crate) fn lane(&self, request: &Request) -> Result<&Lane> {
        let link = |name| {
            let peer = request.peer.unwrap_or(self.rank);
            crate::plan::check_peer(name, peer, self.size)?;
            ensure!(peer != self.rank, Value, "{name} is {peer}, which is this rank");
            Ok(&self.links[peer])
        };
        match request.operation {
            Operation::Send => link("dst").map(|link| &link.sends),
            Operation::Recv => link("src").map(|link| &link.receives),
            _ => Ok(&self.collectives),
        }
    }

    pub(crate) fn turn<'a>(&self, lane: &'a Lane, ticket: Ticket) -> Result<Turn<'a>> {
        lane.wait_for(ticket, &self.patience).map_err(|error| self.break_off(error))
    }

    pub(crate) fn next_turn(&self) -> Result<Turn<'_>> {
        self.turn(&self.collectives, self.collectives.ticket())
    }

    /// The caller has the turn of the request's lane.
    pub(crate) fn perform(&self, request: &Request) -> Result<Option<Tensor>> {
        match (request.operation, &request.x, request.peer) {
            (Operation::Send, Some(x), Some(peer)) => self.send(x, peer).map(|()| None),
            (Operation::Recv, _, Some(peer)) => self.receive(request, peer).map(Some),
            (Operation::Barrier, ..) => self.transfer(&Header::bare(Operation::Barrier), &Work::NOTHING).map(|()| None),
            _ => self.collective(request),
        }
    }

    /// Ends the communicator, for the peers too.
    pub(crate) fn break_off(&self, error: Error) -> Error {
        self.transport.leave(Some(self.patience.breakage.get_or_init(|| error.clone())));
        error
    }

    pub(crate) fn transfer(&self, header: &Header, work: &Work) -> Result<()> {
        self.transport.run(header, work, &self.patience).map_err(|trouble| match trouble {
            Trouble::Disagreement(headers) => disagreement(&headers),
            Trouble::Breakage(error) => self.break_off(error),
        })
    }

    /// Takes part in a call only to stop it, and returns this rank's error.
    pub(crate) fn refuse(&self, header: Header, reason: Error) -> Error {
        let is_other_call = |theirs: &Header| theirs.with(Field::IsRefused, false) != header;
        match self.transport.run(&header.with(Field::IsRefused, true), &Work::NOTHING, &self.patience) {
            Err(Trouble::Disagreement(headers)) if headers.iter().any(is_other_call) => {
                ruda_core::error!(Collective, "{}. Here, {}", disagreement(&headers), reason.reason())
            }
            Err(Trouble::Breakage(error)) if error.kind() == ruda_core::ErrorKind::Interrupted => self.break_off(error),
            Err(Trouble::Breakage(error)) => {
                self.break_off(error);
                reason
            }
            _ => reason,
        }
    }

    /// Every rank's words, in the order of the ranks.
    pub(crate) fn gather_words(&self, header: &Header, words: &[u64]) -> Result<Vec<u64>> {
        let (source, all) = (Tensor::from_slice(words, &[words.len()])?, [self.size, words.len()]);
        let target = Tensor::empty(&all, DType::U64, Device::Cpu)?;
        self.transfer(
            header,
            &Work { pattern: Pattern::AllGather, source: Some(source), target: Some(target.clone()) },
        )?;
        target.to_vec()
    }

    pub(crate) fn split(&self, color: Option<i64>, key: i64) -> Result<Option<Self>> {
        let _turn = self.next_turn()?;
        // Reserved now, in case another thread is splitting too.
        let free = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed) as u64;
        let mine = [color.is_some().into(), color.unwrap_or(0) as u64, key as u64, host_token(), random_token(), free];
        let words = self.gather_words(&Header::bare(Operation::Split), &mine)?;
        let all = words.as_chunks::<6>().0;
        let mut members: Vec<_> =
            (0..self.size).filter(|&rank| color.is_some() && all[rank][..2] == mine[..2]).collect();
        members.sort_by_key(|&rank| all[rank][2] as i64);
        let Some(rank) = members.iter().position(|&member| member == self.rank) else { return Ok(None) };

        let serial = members.iter().map(|&rank| all[rank][5] as usize).max().unwrap_or(0);
        NEXT_SERIAL.fetch_max(serial + 1, Ordering::Relaxed);
        let is_on_one_host = members.iter().all(|&rank| all[rank][3] == mine[3]);
        let (size, patience) = (members.len(), Patience::new(self.patience.timeout));
        let subset = Subset { token: all[members[0]][4], members, rank, serial };
        let transport = match is_on_one_host && self.settings.transport != TransportKind::Mpi {
            true => Shared::of(&subset, &patience)?,
            false => self.transport.subset(subset, &patience)?,
        };
        Ok(Some(Self::new(transport, rank, size, self.settings, patience)))
    }

    /// Waits for the calls that have been started.
    pub(crate) fn finish(&self) -> Result<()> {
        let mut lanes = self.links.iter().flat_map(|link| [&link.sends, &link.receives]).chain([&self.collectives]);
        lanes.try_for_each(|lane| self.turn(lane, lane.ticket()).map(drop))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.is_inherited() {
            return std::mem::forget(self.engine.take());
        }
        drop(self.engine.take());
        self.transport.leave(self.patience.breakage.get());
    }
}

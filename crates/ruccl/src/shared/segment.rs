//! The memory that one host's ranks share.
//!
//! It has no name in any file system, and goes when the last process that maps it does. Pages that are never touched
//! cost nothing.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*},
};

use memmap2::{MmapOptions, MmapRaw};
use ruda_core::{Error, Result, error};
use rustix::{fs, thread::futex};

use crate::{header::HEADER_WORDS, patience::INSPECTION_TIME};

/// Changes whenever the layout or the protocol does.
pub(super) const VERSION: u32 = 1;
pub(super) const MOST_RANKS: usize = 512;
pub(super) const SLOT_BYTES: usize = 512 << 10;
pub(super) const RING_BYTES: usize = 256 << 10;

/// Wakes those who have stopped polling.
#[repr(C, align(128))]
pub(super) struct Bell {
    rings: AtomicU32,
    sleepers: AtomicU32,
}

impl Bell {
    /// Follows a sequentially consistent store of the news.
    pub(super) fn ring(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            self.rings.fetch_add(1, SeqCst);
            _ = futex::wake(&self.rings, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    pub(super) fn sleep_unless(&self, has_news: impl FnOnce() -> bool) {
        self.sleepers.fetch_add(1, SeqCst);
        let rings = self.rings.load(SeqCst);
        if !has_news() {
            let limit = futex::Timespec { tv_sec: 0, tv_nsec: INSPECTION_TIME.as_nanos() as _ };
            _ = futex::wait(&self.rings, futex::Flags::empty(), rings, Some(&limit));
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Awaited,
    Joined,
    Closed,
    GivenUp,
}

#[repr(C, align(128))]
struct Status {
    presence: AtomicU8,
    process: AtomicU64,
    /// Why it gave up, padded with zeros.
    cause: [AtomicU8; 240],
}

/// What a rank publishes in one step. It fills one of its two while the others read the other.
#[repr(C, align(128))]
pub(super) struct Slot {
    /// One more than the latest step whose contents are here.
    pub(super) published: AtomicU64,
    pub(super) header: [AtomicU64; HEADER_WORDS],
    data: Bytes<SLOT_BYTES>,
}

impl Slot {
    pub(super) fn data(&self) -> usize {
        self.data.0.get() as usize
    }
}

#[repr(C, align(128))]
struct Bytes<const N: usize>(std::cell::UnsafeCell<[u8; N]>);

#[repr(C, align(128))]
pub(super) struct Counter(pub(super) AtomicU64);

/// The bytes that one rank sends another, in a ring.
#[repr(C)]
pub(super) struct Channel {
    pub(super) written: Counter,
    pub(super) read: Counter,
    pub(super) bell: Bell,
    ring: Bytes<RING_BYTES>,
}

impl Channel {
    pub(super) fn ring(&self) -> usize {
        self.ring.0.get() as usize
    }
}

#[repr(C)]
struct Seat {
    status: Status,
    slots: [Slot; 2],
}

/// A bell, a seat for each rank, and a channel for each pair. All zeros is the starting state.
pub(super) struct Segment {
    file: OwnedFd,
    memory: MmapRaw,
    size: usize,
}

impl Segment {
    fn bytes(size: usize) -> usize {
        size_of::<Bell>() + size * size_of::<Seat>() + size * size * size_of::<Channel>()
    }

    pub(super) fn create(size: usize) -> io::Result<Self> {
        let file = fs::memfd_create("ruccl", fs::MemfdFlags::CLOEXEC)?;
        fs::fchmod(&file, fs::Mode::RUSR | fs::Mode::WUSR)?;
        fs::ftruncate(&file, Self::bytes(size) as u64)?;
        Self::open(file, size)
    }

    pub(super) fn open(file: OwnedFd, size: usize) -> io::Result<Self> {
        if fs::fstat(&file)?.st_size as usize != Self::bytes(size) {
            return Err(io::Error::other("the segment has the wrong size"));
        }
        Ok(Self { memory: MmapOptions::new().len(Self::bytes(size)).map_raw(&file)?, file, size })
    }

    pub(super) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The bell of the collectives.
    pub(super) fn bell(&self) -> &Bell {
        // SAFETY: the mapping starts with a bell, which is made of atomics.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    fn seat(&self, rank: usize) -> &Seat {
        assert!(rank < self.size);
        // SAFETY: the seats follow the bell, and are made of atomics and cells.
        unsafe { &*self.memory.as_ptr().add(size_of::<Bell>()).cast::<Seat>().add(rank) }
    }

    pub(super) fn slot(&self, rank: usize, step: u64) -> &Slot {
        &self.seat(rank).slots[(step % 2) as usize]
    }

    pub(super) fn channel(&self, from: usize, to: usize) -> &Channel {
        assert!(from.max(to) < self.size);
        let first = size_of::<Bell>() + self.size * size_of::<Seat>();
        // SAFETY: the channels follow the seats, and are made of atomics and cells.
        unsafe { &*self.memory.as_ptr().add(first).cast::<Channel>().add(from * self.size + to) }
    }

    /// A rank locks its own byte of the file. The system unlocks it at any death, and a forked child does not hold it.
    fn lock(&self, command: libc::c_int, rank: usize) -> io::Result<libc::flock> {
        // SAFETY: all zeros is a valid `flock`, and the file is open.
        unsafe {
            let mut lock =
                libc::flock { l_type: libc::F_WRLCK as _, l_start: rank as _, l_len: 1, ..std::mem::zeroed() };
            if libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) == 0 {
                Ok(lock)
            } else {
                Err(io::Error::last_os_error())
            }
        }
    }

    pub(super) fn join(&self, rank: usize) -> Result<()> {
        let status = &self.seat(rank).status;
        if self.presence(rank) != Presence::Awaited || self.lock(libc::F_SETLK, rank).is_err() {
            return Err(error!(Collective, "another process of this job is rank {rank} already"));
        }
        status.process.store(crate::placement::process_token(), Relaxed);
        status.presence.store(Presence::Joined as u8, SeqCst);
        self.bell().ring();
        Ok(())
    }

    pub(super) fn leave(&self, rank: usize, cause: Option<&Error>) {
        let status = &self.seat(rank).status;
        if self.presence(rank) == Presence::Joined {
            let text = cause.map_or("", Error::reason);
            status.cause.iter().zip(text.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
            status.presence.store(if cause.is_some() { Presence::GivenUp } else { Presence::Closed } as u8, SeqCst);
        }
    }

    pub(super) fn presence(&self, rank: usize) -> Presence {
        let all = [Presence::Awaited, Presence::Joined, Presence::Closed, Presence::GivenUp];
        all[usize::from(self.seat(rank).status.presence.load(SeqCst)) % all.len()]
    }

    /// Reports the first of these ranks that has died, else the first that has given up, else one that has closed.
    pub(super) fn check(&self, ranks: impl Iterator<Item = usize> + Clone, may_close: bool) -> Result<()> {
        // A process does not see its own locks.
        let is_ours = |rank| self.seat(rank).status.process.load(Relaxed) == crate::placement::process_token();
        let is_unlocked =
            |rank| self.lock(libc::F_GETLK, rank).is_ok_and(|lock| lock.l_type == libc::F_UNLCK as libc::c_short);
        let is_joined = |rank| self.presence(rank) == Presence::Joined;
        // One that leaves changes its presence before it unlocks.
        if let Some(rank) =
            ranks.clone().find(|&rank| is_joined(rank) && !is_ours(rank) && is_unlocked(rank) && is_joined(rank))
        {
            return Err(error!(Collective, "rank {rank} has died"));
        }
        let first = |presence| ranks.clone().find(|&rank| self.presence(rank) == presence);
        if let Some(rank) = first(Presence::GivenUp) {
            let cause =
                self.seat(rank).status.cause.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
            return Err(error!(
                Collective,
                "rank {rank} gave up, since {}",
                String::from_utf8_lossy(&Vec::from_iter(cause))
            ));
        }
        first(Presence::Closed).filter(|_| !may_close).map_or(Ok(()), |rank| Err(crate::transport::has_closed(rank)))
    }
}

//! How one host's ranks find their segment: rank 0 hands its descriptor out through a socket that has no file.

use std::{
    cell::RefCell,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

use ruda_core::{Error, Result, ensure, error};
use rustix::{
    net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage},
    process::geteuid,
};

use super::segment::{MOST_RANKS, Presence, Segment, VERSION};
use crate::patience::{Patience, nap};

/// The version and the number of ranks.
type Greeting = [u8; 8];

fn greeting(size: usize) -> Greeting {
    (u64::from(VERSION) << 32 | size as u64).to_le_bytes()
}

fn failed(error: io::Error) -> Error {
    error!(Collective, "cannot share memory with the other ranks: {error}")
}

/// Returns once every rank of the job has joined.
pub(super) fn meet(job: u64, rank: usize, size: usize, patience: &Patience) -> Result<Segment> {
    ensure!(size <= MOST_RANKS, Value, "one host can have at most {MOST_RANKS} ranks, not {size}");
    let address = SocketAddr::from_abstract_name(format!("ruccl-{}-{job:016x}", geteuid().as_raw())).map_err(failed)?;
    let (segment, listener) = match rank {
        0 => (Segment::create(size).map_err(failed)?, (size > 1).then(|| listen(&address)).transpose()?),
        _ => (Segment::open(fetch(&address, size, patience)?, size).map_err(failed)?, None),
    };
    segment.join(rank)?;
    let awaited = || {
        listener.as_ref().map_or(Ok(()), |listener| serve(listener, &segment, size)).map_err(failed)?;
        Ok((0..size).filter(|&rank| segment.presence(rank) == Presence::Awaited))
    };
    patience
        .wait(awaited, nap, || segment.check(0..size, false))
        .inspect_err(|cause| segment.leave(rank, Some(cause)))?;
    Ok(segment)
}

fn listen(address: &SocketAddr) -> Result<UnixListener> {
    let listener = UnixListener::bind_addr(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => error!(Collective, "another process of this job is rank 0 already"),
        _ => failed(error),
    })?;
    listener.set_nonblocking(true).map_err(failed)?;
    Ok(listener)
}

/// Anyone on the host can reach the socket, so each end asks the system who the other is.
fn is_same_user(stream: &UnixStream) -> bool {
    net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}

/// Answers a rank that has connected, if one has.
fn serve(listener: &UnixListener, segment: &Segment, size: usize) -> io::Result<()> {
    let stream = match listener.accept() {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
        accepted => accepted?.0,
    };
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [segment.file()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    if is_same_user(&stream) && control.push(SendAncillaryMessage::ScmRights(&files)) {
        // A rank that has gone meanwhile is reported as missing.
        _ = net::sendmsg(&stream, &[IoSlice::new(&greeting(size))], &mut control, net::SendFlags::NOSIGNAL);
    }
    Ok(())
}

fn fetch(address: &SocketAddr, size: usize, patience: &Patience) -> Result<OwnedFd> {
    let (stream, file) = (RefCell::new(None), RefCell::new(None));
    patience.poll(|| {
        let (mut stream, mut file) = (stream.borrow_mut(), file.borrow_mut());
        *stream = stream.take().or_else(|| UnixStream::connect_addr(address).ok());
        if let (Some(stream), None) = (&*stream, &*file) {
            *file = try_receive(stream, size)?;
        }
        Ok(file.is_none().then_some(0).into_iter())
    })?;
    Ok(file.into_inner().expect("the wait is over"))
}

fn try_receive(stream: &UnixStream, size: usize) -> Result<Option<OwnedFd>> {
    ensure!(is_same_user(stream), Collective, "another user's process claims to be rank 0 of this job");
    let (mut space, mut theirs) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], Greeting::default());
    let (mut control, flags) =
        (RecvAncillaryBuffer::new(&mut space), net::RecvFlags::DONTWAIT | net::RecvFlags::CMSG_CLOEXEC);
    if let Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) =
        net::recvmsg(stream, &mut [IoSliceMut::new(&mut theirs)], &mut control, flags)
    {
        return Ok(None);
    }
    let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else {
        return Err(error!(Collective, "rank 0 has died, or has given up"));
    };
    let (version, ranks) = (u64::from_le_bytes(theirs) >> 32, u64::from_le_bytes(theirs) as u32);
    ensure!(version == u64::from(VERSION), Collective, "rank 0 runs another version of Ruda");
    ensure!(theirs == greeting(size), Collective, "rank 0 is one of {ranks} ranks, and this process one of {size}");
    Ok(files.next())
}

//! An array from one rank to another. Its header always travels between the hosts.

use ruda_core::{Dims, Result, ensure, error};
use ruda_tensor::{Stream, Tensor};

use crate::{
    group::Group,
    header::{Field, Header},
    plan::{deliver, landing},
    request::{Operation, Request},
    transport::has_closed,
};

impl Group {
    pub(crate) fn send(&self, x: &Tensor, peer: usize) -> Result<()> {
        let engine = self.chosen_engine(x.device());
        let source = x.to(self.site(Operation::Send, x.device(), engine.map(|engine| engine.0))?)?.contiguous()?;
        let header =
            Header::of(&Request::send(x, peer)).rooted(None).with(Field::IsByEngine, engine.is_some()).to_tensor()?;
        let both = || {
            self.transport.send(peer, &header, &self.patience)?;
            match engine {
                _ if source.size() == 0 => Ok(()),
                None => self.transport.send(peer, &source, &self.patience),
                Some((device, engine)) => {
                    let stream = Stream::current(device)?;
                    source.read_on(&stream).and_then(|()| engine.send(&source, peer, &stream))
                }
            }
        };
        both().map_err(|error| self.break_off(error))
    }

    /// A refused call leaves the message for the next.
    pub(crate) fn receive(&self, request: &Request, peer: usize) -> Result<Tensor> {
        request.out.iter().try_for_each(|out| out.check_writable("out"))?;
        let mut unread = self.links[peer].unread.lock();
        let header = unread.map_or_else(|| self.receive_header(peer).map_err(|error| self.break_off(error)), Ok)?;
        *unread = Some(header);
        let (shape, dtype) = header.array().ok_or_else(|| error!(Collective, "rank {peer} sent no array"))?;
        if let Some(out) = &request.out {
            ensure!(
                (out.shape(), out.dtype()) == (&shape[..], dtype),
                Collective,
                "the ranks disagree: rank {peer} called {header}; rank {} gave an out of {} and shape {}",
                self.rank,
                out.dtype(),
                Dims(out.shape())
            );
        }
        // The sender has come through the collective that chose the engine, so this rank soon will.
        let engine = (header.get(Field::IsByEngine) != 0).then(|| self.await_engine(peer)).transpose()?;
        let site = engine.map_or_else(|| self.site(Operation::Recv, request.device(), None), |engine| Ok(engine.0))?;
        let target = landing(request.out.as_ref(), &shape, dtype, site)?;
        *unread = None;
        let arrival = match engine {
            _ if target.size() == 0 => Ok(()),
            None => self.transport.receive(peer, &target, &self.patience),
            Some((_, engine)) => {
                Stream::prepared([], &[&target]).and_then(|stream| engine.receive(&target, peer, &stream))
            }
        };
        arrival.map_err(|error| self.break_off(error))?;
        deliver(&target, request)
    }

    fn receive_header(&self, peer: usize) -> Result<Header> {
        let words = Header::bare(Operation::Recv).to_tensor()?;
        self.transport.receive(peer, &words, &self.patience)?;
        Some(Header::from_words(&words.to_vec()?))
            .filter(|header| header.operation() != Operation::Close)
            .ok_or_else(|| has_closed(peer))
    }
}

//! The course of a collective: what the ranks must tell each other first, where it runs, and its delivery.

use ruda_core::{Device, Result, ensure, error};
use ruda_tensor::{Stream, Tensor};

use crate::{
    engine::Engine,
    group::Group,
    header::{Field, HEADER_WORDS, Header, disagreement},
    plan::{Facts, Plan, check_peer, check_splits, deliver, landing},
    request::{Operation, Request},
    transport::{Pattern, Work},
};

impl Group {
    pub(crate) fn collective(&self, request: &Request) -> Result<Option<Tensor>> {
        let (mut header, mut device, mut rows) = (Header::of(request), request.device(), None);
        match (request.operation, &request.x, &request.splits) {
            (Operation::Scatter, ..) => (header, device) = self.learn_of_scatter(request, header)?,
            (_, Some(x), Some(splits)) => {
                check_splits(x, splits, self.size).map_err(|reason| self.refuse(header, reason))?;
                rows = Some(self.gather_words(&header, &Vec::from_iter(splits.iter().map(|&rows| rows as u64)))?);
            }
            _ => {}
        }
        let own = request.x.as_ref().map(|x| (x.shape().into(), x.dtype()));
        let (shape, dtype) = own.or_else(|| header.array()).ok_or_else(|| error!(Value, "the root has no array"))?;
        let facts = Facts { rank: self.rank, size: self.size, shape, dtype, rows };

        let engine = self.engine_for(device, &header)?;
        let compares = engine.is_none() || self.needs_round_trip(request);
        let work = self
            .prepare(request, &facts, engine.map(|engine| engine.0))
            .map_err(|reason| if compares { self.refuse(header, reason) } else { reason })?;
        match engine {
            None => self.transfer(&header, &work)?,
            Some((_, engine)) => {
                if compares {
                    self.transfer(&header, &Work::NOTHING)?;
                }
                self.queue_on(engine, &work, device).map_err(|error| self.break_off(error))?;
            }
        }
        match (&work.pattern, &request.x, &request.out) {
            (Pattern::Broadcast { root }, Some(x), None) if *root == self.rank => x.copy().map(Some),
            (Pattern::Broadcast { root }, Some(x), _) if *root == self.rank => deliver(x, request).map(Some),
            _ => work.target.map(|target| deliver(&target, request)).transpose(),
        }
    }

    /// Whether the hosts talk before NCCL or HCCL is given the call.
    pub(crate) fn needs_round_trip(&self, request: &Request) -> bool {
        let is_told = matches!(request.operation, Operation::Scatter | Operation::Send | Operation::Recv);
        self.settings.checks_engine_calls || is_told || request.splits.is_some()
    }

    /// Only the root needs an array. Gives the root's header, and a device that every rank has one like.
    fn learn_of_scatter(&self, request: &Request, header: Header) -> Result<(Header, Device)> {
        let words = self.gather_words(&Header::bare(Operation::Scatter).rooted(request.peer), &header.0)?;
        let headers: Vec<_> = words.chunks(HEADER_WORDS).map(Header::from_words).collect();
        let root = request.peer.unwrap_or(0);
        check_peer("root", root, self.size)?;
        let array = headers[root].array();
        ensure!(array.is_some(), Value, "the root, rank {root}, has no array");
        if headers.iter().any(|theirs| theirs.array().is_some() && theirs.array() != array) {
            return Err(disagreement(&headers));
        }
        let is_alike = headers.iter().all(|theirs| theirs.get(Field::Backend) == header.get(Field::Backend));
        Ok((headers[root], if is_alike { request.device() } else { Device::Cpu }))
    }

    /// Checks the call, and puts its tensors on the engine's device, or else on the host.
    fn prepare(&self, request: &Request, facts: &Facts, engine: Option<Device>) -> Result<Work> {
        let Plan { pattern, sends, received, dtype } = Plan::new(request, facts)?;
        let site = self.site(request.operation, request.device(), engine)?;
        let source =
            request.x.as_ref().filter(|_| sends).map(|x| x.to(site)?.astype(dtype)?.contiguous()).transpose()?;
        let is_whole_reduction = matches!(request.operation, Operation::AllReduce | Operation::Reduce);
        let is_safe = |out: &&Tensor| {
            source
                .as_ref()
                .is_none_or(|source| !source.may_overlap(out) || is_whole_reduction && source.is_same_view(out))
        };
        let received = received.filter(|_| !(sends && request.operation == Operation::Broadcast));
        let target =
            received.map(|shape| landing(request.out.as_ref().filter(is_safe), &shape, dtype, site)).transpose()?;
        Ok(Work { pattern, source, target })
    }

    /// Where the elements of an array on `device` travel from and to.
    pub(crate) fn site(&self, operation: Operation, device: Device, engine: Option<Device>) -> Result<Device> {
        if let Some(own) = engine {
            ensure!(device == own, Value, "the array is on {device}, and this communicator works on {own}");
            return Ok(own);
        }
        ensure!(
            self.transport.carries_arrays(),
            Unsupported,
            "host memory across hosts needs an MPI launcher, such as mpiexec. Without one, the arrays must be on \
             accelerators, one to a rank, with NCCL or HCCL, and a collective must come before any send"
        );
        if let Device::Ascend(_) = device {
            let reason = "the chip has no HCCL, or ranks share it";
            ruda_tensor::note_fallback(format!("ruccl.{}", operation.name()), device, reason)?;
        }
        Ok(Device::Cpu)
    }

    fn queue_on(&self, engine: &dyn Engine, work: &Work, device: Device) -> Result<()> {
        match &work.pattern {
            Pattern::Reduce { combiner, audience } if !engine.can_reduce(combiner) => {
                self.reduce_by_exchanges(work, combiner, *audience, |work| self.queue_on(engine, work, device))
            }
            _ => {
                let stream = Stream::current(device)?;
                work.source.iter().try_for_each(|source| source.read_on(&stream))?;
                work.target.iter().try_for_each(|target| target.write_on(&stream))?;
                engine.queue(work, &stream)
            }
        }
    }
}

//! The communicator that users hold.

use std::{
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use ruda_core::{Device, Error, ErrorKind, Named, Result, ensure, error};
use ruda_tensor::{Stream, Tensor};

use crate::{
    Placement, Reduction, Request, Store,
    group::{Group, Settings},
    header::Header,
    mpi::OverMpi,
    patience::{INSPECTION_TIME, Patience, check_interrupt},
    placement::fingerprint,
    request::Operation,
    shared::Shared,
    store::Stored,
};

/// What carries host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportKind {
    /// Shared memory if the ranks are on one host, and MPI if not.
    #[default]
    Auto,
    /// MPI, even on one host.
    Mpi,
}

impl FromStr for TransportKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "mpi" => Ok(Self::Mpi),
            _ => Err(error!(Value, "transport must be \"auto\" or \"mpi\", not {name:?}")),
        }
    }
}

/// How to start a communicator.
#[derive(Clone)]
#[must_use]
pub struct Options {
    timeout: Duration,
    check: bool,
    transport: TransportKind,
    store: Option<(Arc<dyn Store>, usize, usize)>,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(300), check: false, transport: TransportKind::Auto, store: None }
    }
}

impl Options {
    ruda_core::setters! {
        /// How long a rank waits for another that makes no progress. The default is five minutes.
        timeout(timeout: Duration);
        /// Compares the ranks' calls before NCCL or HCCL gets them, as is always done on the host.
        check(check: bool);
        /// What carries host memory.
        transport(transport: TransportKind);
    }

    /// Meets the other ranks through a store, in which no other communicator has started, and with this rank and size.
    pub fn store(self, store: Arc<dyn Store>, rank: usize, size: usize) -> Self {
        Self { store: Some((store, rank, size)), ..self }
    }
}

/// One rank's end of a group of processes. All make the same collective calls in the same order.
///
/// A call that is refused on one rank still meets the others, and gives them an [`ErrorKind::Collective`].
pub struct Communicator {
    group: Mutex<Option<Arc<Group>>>,
    rank: usize,
    size: usize,
}

impl Communicator {
    /// Joins the job that the launcher started, or makes a world of one.
    pub fn init(options: Options) -> Result<Self> {
        Self::start_group(options).map(Self::of).named("init")
    }

    fn start_group(Options { timeout, check, transport, store }: Options) -> Result<Group> {
        // Every rank starts its worlds in the same order. The numbers from 256 on are for splits.
        static WORLDS: AtomicUsize = AtomicUsize::new(0);
        ensure!(!timeout.is_zero(), Value, "the timeout must be above zero");
        let (placement, patience) = (Placement::from_environment()?, Patience::new(timeout));
        let Placement { rank, size, local_rank, is_on_one_host, job, .. } = placement;
        let settings =
            Settings { checks_engine_calls: check, transport, is_launched: placement.launcher.is_some(), local_rank };
        let is_world = store.as_ref().is_none_or(|store| (store.1, store.2) == (rank, size));
        let uses_mpi = transport == TransportKind::Mpi || !is_on_one_host && placement.has_mpi() && is_world;
        if let Some((store, rank, size)) = store.filter(|_| !uses_mpi) {
            crate::plan::check_peer("the rank", rank, size.max(1))?;
            let meeting = Group::new(Stored::join(store, 0, rank, size), rank, size, settings, patience);
            if is_world && !is_on_one_host {
                return Ok(meeting);
            }
            return meeting.split(Some(0), 0)?.ok_or_else(|| error!(Value, "a world needs a rank"));
        }
        let serial = WORLDS.fetch_add(1, Ordering::Relaxed);
        let transport = if uses_mpi {
            ensure!(placement.has_mpi() || size == 1, Value, "MPI needs the ranks to be started by an MPI launcher");
            ensure!(serial < 1 << 8, Value, "a process can start at most 256 worlds over MPI");
            OverMpi::join(&placement, serial)?
        } else {
            ensure!(
                is_on_one_host,
                Unsupported,
                "the ranks are on several hosts, which needs an MPI launcher, such as mpiexec or srun --mpi=pmix, or \
                 for NCCL and HCCL alone, torchrun's store"
            );
            Shared::join(fingerprint((job, serial)), rank, size, &patience)?
        };
        Ok(Group::new(transport, rank, size, settings, patience))
    }

    fn of(group: Group) -> Self {
        Self { rank: group.rank, size: group.size, group: Mutex::new(Some(Arc::new(group))) }
    }

    fn group(&self) -> Result<Arc<Group>> {
        let group = self.group.lock().clone().ok_or_else(|| error!(Value, "the communicator is closed"))?;
        ensure!(!group.is_inherited(), Collective, "a forked child cannot use its parent's communicator");
        Ok(group)
    }

    /// From zero.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The device that this rank should use: `RUDA_DEVICE`, else its turn of the host's accelerators, else the CPU.
    pub fn device(&self) -> Result<Device> {
        ruda_tensor::device_for_rank(self.group()?.settings.local_rank)
    }

    /// What carries host memory: `"shared"`, `"mpi"`, or `"store"`, which carries no arrays.
    pub fn transport(&self) -> Result<&'static str> {
        Ok(self.group()?.transport.name())
    }

    /// What the first collective on an accelerator chose: `"nccl"`, `"hccl"`, `"host"`, or with no launcher `"alone"`.
    pub fn engine(&self) -> Result<Option<&'static str>> {
        Ok(self.group()?.engine.get().map(|chosen| chosen.as_ref().map_or("host", |chosen| chosen.1.name())))
    }

    /// Makes a call, after those that have been started, and returns this rank's result if it has one.
    pub fn run(&self, request: &Request) -> Result<Option<Tensor>> {
        let run = || {
            let group = self.group()?;
            let lane = group.lane(request)?;
            let _turn = group.turn(lane, lane.ticket())?;
            group.perform(request)
        };
        run().named(request.operation.name())
    }

    /// Starts a call. Its tensors must not be used until [`Handle::wait`] returns, nor the current stream destroyed.
    pub fn start(&self, request: Request) -> Result<Handle> {
        let (name, handle) = (request.operation.name(), Handle::new());
        let start = || {
            let (group, done) = (self.group()?, Handle(handle.0.clone()));
            let lane = group.lane(&request)?;
            // NCCL and HCCL need the calls of several communicators in one order, which threads would not keep.
            if group.chosen_engine(request.device()).is_some() && !group.needs_round_trip(&request) && lane.is_idle() {
                done.finish(Ok(self.run(&request)?));
                return Ok(());
            }
            let (stream, runner) = (Stream::current(request.device())?.without_allocator(), group.clone());
            lane.submit(move |ticket| {
                let perform = || {
                    let _turn = runner.turn(runner.lane(&request)?, ticket)?;
                    stream.scope(|| runner.perform(&request))
                };
                let outcome = perform().named(name);
                drop((runner, request));
                done.finish(outcome);
            })
        };
        start().named(name).map(|()| handle)
    }

    /// Takes the place of a collective whose arguments could not be read, so that the other ranks do not wait for it.
    #[doc(hidden)]
    pub fn refuse(&self) -> Result<()> {
        let group = self.group()?;
        if group.settings.checks_engine_calls || !matches!(group.engine.get(), Some(Some(_))) {
            let _turn = group.next_turn()?;
            let outcome = group.refuse(Header::bare(Operation::Unknown), error!(Value, "refused"));
            ensure!(outcome.kind() != ErrorKind::Interrupted, Interrupted, "{outcome}");
        }
        Ok(())
    }

    /// A communicator of the ranks that give this color, in the order of their keys and then of their ranks.
    pub fn split(&self, color: Option<i64>, key: i64) -> Result<Option<Self>> {
        self.group().and_then(|group| group.split(color, key)).map(|group| group.map(Self::of)).named("split")
    }

    /// Waits for the calls that have been started, and leaves. Dropping it leaves once they are done.
    pub fn close(&self) -> Result<()> {
        let group =
            self.group.lock().take().filter(|group| !group.is_inherited() && group.patience.check_unbroken().is_ok());
        group.map_or(Ok(()), |group| group.finish()).named("close")
    }

    fn result_of(&self, request: &Request) -> Result<Tensor> {
        Ok(self.run(request)?.expect("every rank has a result of this operation"))
    }

    /// [`Request::all_reduce`].
    pub fn all_reduce(&self, x: &Tensor, op: Reduction) -> Result<Tensor> {
        self.result_of(&Request::all_reduce(x, op))
    }

    /// [`Request::reduce`].
    pub fn reduce(&self, x: &Tensor, op: Reduction, root: usize) -> Result<Option<Tensor>> {
        self.run(&Request::reduce(x, op, root))
    }

    /// [`Request::reduce_scatter`].
    pub fn reduce_scatter(&self, x: &Tensor, op: Reduction) -> Result<Tensor> {
        self.result_of(&Request::reduce_scatter(x, op))
    }

    /// [`Request::broadcast`].
    pub fn broadcast(&self, x: &Tensor, root: usize) -> Result<Tensor> {
        self.result_of(&Request::broadcast(x, root))
    }

    /// [`Request::all_gather`].
    pub fn all_gather(&self, x: &Tensor) -> Result<Tensor> {
        self.result_of(&Request::all_gather(x))
    }

    /// [`Request::gather`].
    pub fn gather(&self, x: &Tensor, root: usize) -> Result<Option<Tensor>> {
        self.run(&Request::gather(x, root))
    }

    /// [`Request::scatter`].
    pub fn scatter(&self, x: Option<&Tensor>, root: usize) -> Result<Tensor> {
        self.result_of(&Request::scatter(x, root))
    }

    /// [`Request::all_to_all`].
    pub fn all_to_all(&self, x: &Tensor, splits: Option<&[usize]>) -> Result<Tensor> {
        self.result_of(&Request::all_to_all(x, splits))
    }

    /// [`Request::send`].
    pub fn send(&self, x: &Tensor, dst: usize) -> Result<()> {
        self.run(&Request::send(x, dst)).map(drop)
    }

    /// [`Request::recv`].
    pub fn recv(&self, src: usize) -> Result<Tensor> {
        self.result_of(&Request::recv(src))
    }

    /// [`Request::barrier`].
    pub fn barrier(&self) -> Result<()> {
        self.run(&Request::barrier()).map(drop)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank={}, size={})", self.rank, self.size)
    }
}

struct Completion {
    outcome: Mutex<Option<Result<Option<Tensor>>>>,
    done: Condvar,
    generation: usize,
}

/// A call that has been started. It goes on if this is dropped.
pub struct Handle(Arc<Completion>);

impl Handle {
    fn new() -> Self {
        Self(Arc::new(Completion {
            outcome: Mutex::new(None),
            done: Condvar::new(),
            generation: ruda_cpu::fork_generation(),
        }))
    }

    fn finish(self, outcome: Result<Option<Tensor>>) {
        *self.0.outcome.lock() = Some(outcome);
        self.0.done.notify_all();
    }

    /// Whether [`Handle::wait`] would return at once.
    pub fn is_done(&self) -> bool {
        self.0.outcome.lock().is_some()
    }

    /// This rank's result. On an accelerator, it has been queued on the stream that was current at the start.
    pub fn wait(&self) -> Result<Option<Tensor>> {
        ensure!(
            self.0.generation == ruda_cpu::fork_generation(),
            Collective,
            "a forked child cannot wait for its parent's call"
        );
        loop {
            let mut outcome = self.0.outcome.lock();
            if outcome.is_none() {
                self.0.done.wait_for(&mut outcome, INSPECTION_TIME);
            }
            if let Some(outcome) = &*outcome {
                return outcome.clone();
            }
            drop(outcome);
            check_interrupt()?;
        }
    }
}

//! Which rank this process is, from its launcher's environment variables.

use std::{
    env, fs,
    hash::{BuildHasher, Hash, RandomState},
    os::fd::BorrowedFd,
    process,
};

use ruda_core::{Result, ensure, error};
use ruda_cpu::PerProcess;

/// What started the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Launcher {
    Ruda,
    Torchrun,
    OpenMpi,
    Slurm,
    /// The `mpiexec` of MPICH and its relatives.
    Hydra,
}

/// The variables of one launcher.
struct Convention {
    launcher: Launcher,
    /// It is set under this launcher alone.
    sign: &'static str,
    rank: &'static str,
    size: &'static [&'static str],
    local_rank: &'static str,
    local_size: &'static str,
    /// Together they tell this job from others on the host.
    job: &'static [&'static str],
}

/// A launcher inherits the variables of the one that started it, so the usual inner ones come first.
const CONVENTIONS: [Convention; 6] = [
    Convention {
        launcher: Launcher::Ruda,
        sign: "RUDA_JOB",
        rank: "RUDA_RANK",
        size: &["RUDA_WORLD_SIZE"],
        local_rank: "RUDA_RANK",
        local_size: "RUDA_WORLD_SIZE",
        job: &["RUDA_JOB"],
    },
    Convention {
        launcher: Launcher::Torchrun,
        sign: "WORLD_SIZE",
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_rank: "LOCAL_RANK",
        local_size: "LOCAL_WORLD_SIZE",
        job: &["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"],
    },
    Convention {
        launcher: Launcher::OpenMpi,
        sign: "OMPI_COMM_WORLD_SIZE",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    Convention {
        launcher: Launcher::Hydra,
        sign: "MPI_LOCALNRANKS",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_rank: "MPI_LOCALRANKID",
        local_size: "MPI_LOCALNRANKS",
        job: &["PMI_PORT"],
    },
    // A batch script has a rank and a number of tasks too, but no step.
    Convention {
        launcher: Launcher::Slurm,
        sign: "SLURM_STEP_ID",
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: "SLURM_LOCALID",
        local_size: "",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    // Another launcher of MPICH, which does not say where the ranks are.
    Convention {
        launcher: Launcher::Hydra,
        sign: "PMI_SIZE",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_rank: "",
        local_size: "",
        job: &[],
    },
];

/// This process's place in its job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement {
    /// From zero.
    pub rank: usize,
    /// The number of ranks.
    pub size: usize,
    /// Its rank among those of its host.
    pub local_rank: usize,
    /// Whether every rank is on this host.
    pub is_on_one_host: bool,
    pub(crate) launcher: Option<Launcher>,
    pub(crate) job: u64,
}

fn variable(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| env::var(name).ok()).flatten().filter(|value| !value.is_empty())
}

fn number(names: &[&str]) -> Result<Option<usize>> {
    let Some((name, text)) = names.iter().find_map(|name| Some((name, variable(name)?))) else { return Ok(None) };
    text.trim().parse().map(Some).map_err(|_| error!(Value, "{name} is {text:?}, and must be a whole number"))
}

impl Placement {
    /// From the variables of `ruda launch`, `torchrun`, `mpiexec` or `srun`; with none, a world of one.
    pub fn from_environment() -> Result<Self> {
        let Some(convention) = CONVENTIONS.iter().find(|convention| variable(convention.sign).is_some()) else {
            return Ok(Self { rank: 0, size: 1, local_rank: 0, is_on_one_host: true, launcher: None, job: 0 });
        };
        let required = |names: &[&str]| {
            number(names)?.ok_or_else(|| error!(Value, "{} is set, and {} is not", convention.sign, names[0]))
        };
        let (rank, size) = (required(&[convention.rank])?, required(convention.size)?);
        ensure!(rank < size, Value, "{} is {rank}, in a world of {size}", convention.rank);
        let is_on_one_host = match (convention.launcher, number(&[convention.local_size])?) {
            (Launcher::Slurm, _) => number(&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"])? == Some(1),
            (_, local_size) => local_size == Some(size),
        };
        let proxy = (convention.launcher == Launcher::Hydra && variable("PMI_PORT").is_none()).then(hydra_proxy);
        Ok(Self {
            rank,
            size,
            local_rank: number(&[convention.local_rank])?.unwrap_or(rank),
            is_on_one_host: is_on_one_host || size == 1,
            launcher: Some(convention.launcher),
            job: fingerprint((Vec::from_iter(convention.job.iter().map(|name| variable(name))), proxy)),
        })
    }

    /// Whether MPI can find the other ranks.
    pub(crate) fn has_mpi(&self) -> bool {
        match self.launcher {
            Some(Launcher::OpenMpi | Launcher::Hydra) => true,
            Some(Launcher::Slurm) => ["PMI_RANK", "PMIX_RANK"].into_iter().any(|name| variable(name).is_some()),
            _ => false,
        }
    }

    /// Whether the ranks can meet only through torchrun's store.
    #[doc(hidden)]
    pub fn needs_store(&self) -> bool {
        !self.is_on_one_host && self.launcher == Some(Launcher::Torchrun)
    }
}

/// Hydra names no job, but one proxy starts all the ranks of a host, and gives each a socket to it.
fn hydra_proxy() -> u32 {
    let socket = number(&["PMI_FD"]).ok().flatten().and_then(|number| i32::try_from(number).ok());
    // SAFETY: the descriptor is only asked for its peer, which fails if it is closed or is no socket.
    let peer =
        socket.and_then(|socket| rustix::net::sockopt::socket_peercred(unsafe { BorrowedFd::borrow_raw(socket) }).ok());
    peer.map_or_else(std::os::unix::process::parent_id, |peer| peer.pid.as_raw_nonzero().get() as u32)
}

/// A hash that every process computes alike.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}

pub(crate) fn random_token() -> u64 {
    RandomState::new().hash_one((process::id(), std::time::Instant::now()))
}

/// Tells this process from every other, as its id does not across containers.
pub(crate) fn process_token() -> u64 {
    struct Token(u64);
    impl Default for Token {
        fn default() -> Self {
            Self(random_token())
        }
    }
    static TOKEN: PerProcess<Token> = PerProcess::new();
    TOKEN.get().0
}

/// The same for the processes of one machine.
pub(crate) fn machine_token() -> u64 {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
    fingerprint(boot.or_else(|| fs::read("/proc/sys/kernel/hostname").ok()))
}

/// The same for the processes that can share a segment.
pub(crate) fn host_token() -> u64 {
    fingerprint((machine_token(), fs::read_link("/proc/self/ns/net").ok(), rustix::process::geteuid().as_raw()))
}

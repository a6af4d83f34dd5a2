//! Loading MPI, in MPICH's ABI or Open MPI's. Ruda needs only its sends and receives that do not block.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    path::PathBuf,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use parking_lot::Mutex;
use ruda_core::{Error, Result, ensure, error};

use crate::{placement::Launcher, transport::Span};

const MPICH: &str = "libmpi.so.12";
const OPEN_MPI: &str = "libmpi.so.40";
/// `MPI_THREAD_MULTIPLE`, in both.
const THREADS: c_int = 3;

/// A handle of either ABI, on a little-endian machine: MPICH's 32-bit integer, or Open MPI's address.
type Handle = usize;

/// A send or a receive that has started.
pub(super) struct Operation(Handle);

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Send,
    Receive,
}

type Start = unsafe extern "C" fn(*mut c_void, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

macro_rules! functions {
    ($($field:ident = $symbol:ident: $type:ty;)*) => {
        struct Functions {
            $($field: $type,)*
        }

        impl Functions {
            /// # Safety
            /// The library is MPI, and is never unloaded.
            unsafe fn of(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: by the contract. Handles are passed in registers, where either kind fits a word.
                unsafe { Ok(Self { $($field: *library.get(stringify!($symbol))?,)* }) }
            }
        }
    };
}

functions! {
    is_started = MPI_Initialized: unsafe extern "C" fn(*mut c_int) -> c_int;
    is_finished = MPI_Finalized: unsafe extern "C" fn(*mut c_int) -> c_int;
    start = MPI_Init_thread: unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, *mut c_int) -> c_int;
    finish = MPI_Finalize: unsafe extern "C" fn() -> c_int;
    rank = MPI_Comm_rank: unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
    size = MPI_Comm_size: unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
    duplicate = MPI_Comm_dup: unsafe extern "C" fn(Handle, *mut Handle) -> c_int;
    on_error = MPI_Comm_set_errhandler: unsafe extern "C" fn(Handle, Handle) -> c_int;
    describe = MPI_Error_string: unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int;
    send = MPI_Isend: Start;
    receive = MPI_Irecv: Start;
    test = MPI_Test: unsafe extern "C" fn(*mut Handle, *mut c_int, usize) -> c_int;
    release = MPI_Request_free: unsafe extern "C" fn(*mut Handle) -> c_int;
}

/// MPI, once it has started, with a private copy of its world.
pub(super) struct Mpi {
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Another library may have started MPI for one thread at a time.
    call: Mutex<Functions>,
    world: Handle,
    byte: Handle,
    no_status: usize,
    /// Finalising would wait for a transfer that will never end.
    pub(super) has_abandoned: AtomicBool,
    generation: usize,
}

static MPI: OnceLock<Result<Mpi>> = OnceLock::new();

impl Mpi {
    pub(super) fn get(launcher: Option<Launcher>) -> Result<&'static Self> {
        // SAFETY: the library is MPI, and `open` keeps it for good.
        MPI.get_or_init(|| unsafe { Self::start(open(launcher)?) }).as_ref().map_err(Error::clone)
    }

    unsafe fn start(library: &Library) -> Result<Self> {
        // SAFETY: by the contract. The constants are those of MPICH's `mpi.h`, and every pointer is valid.
        unsafe {
            let call = Functions::of(library).map_err(|error| error!(Device, "MPI cannot be used: {error}"))?;
            let address = |name| library.get::<*mut c_void>(name).ok().map(|symbol| symbol.into_raw() as Handle);
            let ([world, byte, errors_return], no_status) =
                match ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"].map(address) {
                    [Some(world), Some(byte), Some(errors_return)] => ([world, byte, errors_return], 0),
                    _ => ([0x4400_0000, 0x4c00_010d, 0x5400_0001], 1),
                };
            let ([mut is_started, mut threads, mut rank, mut size], mut ours) = ([0; 4], 0);
            call.check_running()?;
            (call.is_started)(&mut is_started);
            if is_started == 0 {
                call.check((call.start)(ptr::null_mut(), ptr::null_mut(), THREADS, &mut threads))?;
                on_exit(finish, ptr::null_mut());
            }
            call.check((call.duplicate)(world, &mut ours))?;
            call.check((call.on_error)(ours, errors_return))?;
            call.check((call.rank)(ours, &mut rank))?;
            call.check((call.size)(ours, &mut size))?;
            let (rank, size, generation) = (rank as usize, size as usize, ruda_cpu::fork_generation());
            Ok(Self {
                rank,
                size,
                call: call.into(),
                world: ours,
                byte,
                no_status,
                has_abandoned: false.into(),
                generation,
            })
        }
    }

    /// # Safety
    /// The span is host memory of under 2 GiB, and stays valid until the operation is done.
    pub(super) unsafe fn begin(&self, direction: Direction, span: Span, peer: usize, tag: usize) -> Result<Operation> {
        let (call, mut operation) = (self.call.lock(), 0);
        call.check_running()?;
        let start = match direction {
            Direction::Send => call.send,
            Direction::Receive => call.receive,
        };
        // SAFETY: by the contract; MPI checks the peer and the tag.
        let code = unsafe {
            start(span.address as _, span.bytes as _, self.byte, peer as _, tag as _, self.world, &mut operation)
        };
        call.check(code).map(|()| Operation(operation))
    }

    /// This is also what makes MPI progress. An operation that is done may be tested again.
    pub(super) fn is_done(&self, operation: &mut Operation) -> Result<bool> {
        let (call, mut is_done) = (self.call.lock(), 0);
        call.check_running()?;
        // SAFETY: the handle is live or is MPI's null, and the pointers are valid.
        call.check(unsafe { (call.test)(&mut operation.0, &mut is_done, self.no_status) }).map(|()| is_done != 0)
    }

    /// Lets an operation that has not been tested finish unobserved.
    pub(super) fn release(&self, mut operation: Operation) {
        // SAFETY: the handle is live.
        unsafe { (self.call.lock().release)(&mut operation.0) };
    }
}

impl Functions {
    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut len) = ([0; 4096], 0);
        // SAFETY: no MPI's messages are as long, so this one ends in NUL.
        let text = unsafe {
            (self.describe)(code, text.as_mut_ptr(), &mut len);
            CStr::from_ptr(text.as_ptr())
        };
        Err(error!(Collective, "MPI failed: {}", text.to_string_lossy()))
    }

    fn check_running(&self) -> Result<()> {
        let mut is_finished = 0;
        // SAFETY: this may be called at any time, and the pointer is valid.
        unsafe { (self.is_finished)(&mut is_finished) };
        ensure!(is_finished == 0, Collective, "MPI has been finalised");
        Ok(())
    }
}

unsafe extern "C" {
    /// glibc's `atexit`, which also gives the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Finalising waits for every rank. One that has failed just exits, and the launcher then stops the rest.
extern "C" fn finish(status: c_int, _: *mut c_void) {
    let Some(Ok(mpi)) = MPI.get() else { return };
    if status == 0 && !mpi.has_abandoned.load(Ordering::Relaxed) && mpi.generation == ruda_cpu::fork_generation() {
        let call = mpi.call.lock();
        if call.check_running().is_ok() {
            // SAFETY: this process started MPI, and the lock keeps Ruda's other threads out.
            unsafe { (call.finish)() };
        }
    }
}

/// The launcher's own ABI. A copy that is loaded already comes first, so that mpi4py's is shared.
fn open(launcher: Option<Launcher>) -> Result<&'static Library> {
    let names: &[&str] = match launcher {
        Some(Launcher::Hydra) => &[MPICH],
        Some(Launcher::OpenMpi) => &[OPEN_MPI],
        _ => &[MPICH, OPEN_MPI],
    };
    let flags = RTLD_NOW | RTLD_GLOBAL;
    let candidates: Vec<(PathBuf, _)> = match env::var_os("RUDA_MPI_LIBRARY").filter(|path| !path.is_empty()) {
        Some(path) => vec![(path.into(), flags)],
        None => {
            let programs = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
            let beside_launchers = programs.into_iter().filter(|folder| folder.join("mpiexec").exists());
            let in_packages = ruda_cpu::package_directories().into_iter().map(|folder| folder.join("../.."));
            let folders =
                beside_launchers.map(|folder| folder.join("../lib")).chain(in_packages).chain([PathBuf::new()]);
            let files = folders.flat_map(|folder| names.iter().map(move |name| (folder.join(name), flags)));
            names.iter().map(|name| (name.into(), flags | libc::RTLD_NOLOAD)).chain(files).collect()
        }
    };
    // SAFETY: loading runs only MPI's initialisers.
    let library = candidates.iter().find_map(|(path, flags)| unsafe { Library::open(Some(path), *flags) }.ok());
    library.map(|library| &*Box::leak(Box::new(library))).ok_or_else(|| {
        error!(
            Device,
            "no MPI: {} cannot be loaded from RUDA_MPI_LIBRARY, or else from beside mpiexec, Python's packages or the \
             loader's path. Install Ruda's `mpi` extra, or set that variable to the launcher's library",
            names.join(" or ")
        )
    })
}

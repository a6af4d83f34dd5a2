//! Loading NCCL. pip's wheel of it is off the loader's path.

use std::{
    ffi::{CStr, c_char, c_int},
    path::PathBuf,
    sync::OnceLock,
};

use libloading::os::unix::{Library, RTLD_NOW};
use ruda_core::{DType, Result, error};

use crate::request::Reduction;

const NAME: &str = "libnccl.so.2";
pub(super) const BYTE: c_int = 1;

/// `ncclUniqueId`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Id(pub(super) [u64; 16]);

/// A communicator, a stream, or device memory.
type Address = usize;

macro_rules! functions {
    ($($field:ident = $symbol:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Nccl {
            $(pub(super) $field: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Nccl {
            /// # Safety
            /// The library is NCCL, and is never unloaded.
            unsafe fn of(library: &Library) -> Option<Self> {
                // SAFETY: the types are those of `nccl.h`.
                unsafe { Some(Self { $($field: *library.get(stringify!($symbol)).ok()?,)* }) }
            }
        }
    };
}

functions! {
    describe = ncclGetErrorString(c_int) -> *const c_char;
    new_id = ncclGetUniqueId(*mut Id) -> c_int;
    connect = ncclCommInitRank(*mut Address, c_int, Id, c_int) -> c_int;
    destroy = ncclCommDestroy(Address) -> c_int;
    abort = ncclCommAbort(Address) -> c_int;
    late_error = ncclCommGetAsyncError(Address, *mut c_int) -> c_int;
    begin_group = ncclGroupStart() -> c_int;
    end_group = ncclGroupEnd() -> c_int;
    all_reduce = ncclAllReduce(Address, Address, usize, c_int, c_int, Address, Address) -> c_int;
    reduce = ncclReduce(Address, Address, usize, c_int, c_int, c_int, Address, Address) -> c_int;
    reduce_scatter = ncclReduceScatter(Address, Address, usize, c_int, c_int, Address, Address) -> c_int;
    broadcast = ncclBroadcast(Address, Address, usize, c_int, c_int, Address, Address) -> c_int;
    all_gather = ncclAllGather(Address, Address, usize, c_int, Address, Address) -> c_int;
    send = ncclSend(Address, usize, c_int, c_int, Address, Address) -> c_int;
    receive = ncclRecv(Address, usize, c_int, c_int, Address, Address) -> c_int;
}

impl Nccl {
    /// A copy that is loaded already comes first, so that torch's is shared.
    pub(super) fn get() -> Option<&'static Self> {
        static NCCL: OnceLock<Option<Nccl>> = OnceLock::new();
        let load = || {
            let wheels = ruda_cpu::package_directories().into_iter().map(|folder| folder.join("nvidia/nccl/lib"));
            let files = wheels.chain([PathBuf::new()]).map(|folder| (folder.join(NAME), RTLD_NOW));
            let mut candidates = [(NAME.into(), RTLD_NOW | libc::RTLD_NOLOAD)].into_iter().chain(files);
            // SAFETY: loading runs only NVIDIA's initialisers, and the library is kept for good.
            candidates.find_map(|(path, flags)| unsafe {
                Self::of(Box::leak(Box::new(Library::open(Some(&path), flags).ok()?)))
            })
        };
        NCCL.get_or_init(load).as_ref()
    }

    pub(super) fn check(&self, code: c_int) -> Result<()> {
        // SAFETY: NCCL gives a static string for any code.
        let text = || unsafe { CStr::from_ptr((self.describe)(code)) }.to_string_lossy();
        if code == 0 { Ok(()) } else { Err(error!(Collective, "NCCL failed: {}", text())) }
    }
}

/// NCCL's numbers for a dtype and a reduction. It rounds half types at every step, and its extremes drop NaN.
pub(super) fn codes(dtype: DType, reduction: Reduction) -> Option<[c_int; 2]> {
    let is_float = matches!(dtype, DType::F32 | DType::F64);
    let reduction = match reduction {
        Reduction::Sum => 0,
        Reduction::Prod => 1,
        Reduction::Max if !is_float => 2,
        Reduction::Min if !is_float => 3,
        Reduction::Mean => 4,
        _ => return None,
    };
    let dtypes =
        [DType::I8, DType::U8, DType::I32, DType::U32, DType::I64, DType::U64, DType::F16, DType::F32, DType::F64];
    let dtype = dtypes.iter().position(|&known| known == dtype && dtype != DType::F16)?;
    Some([dtype as c_int, reduction])
}

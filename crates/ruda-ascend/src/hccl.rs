//! HCCL's C interface, under its own names. A test holds it to Huawei's headers.

#![allow(missing_docs, non_snake_case)]

use std::{ffi::c_int, mem::ManuallyDrop, path::PathBuf, sync::OnceLock};

pub use Api as Hccl;
use libloading::Library;
use ruda_core::{Result, error};

pub use crate::acl::{aclrtStream, c_void};
use crate::{
    Chip,
    acl::{enums, table},
    library,
};

pub type HcclComm = *mut c_void;

#[repr(C)]
pub struct HcclRootInfo(pub [u8; 4108]);

enums! {
    HcclResult {
        HCCL_SUCCESS = 0, HCCL_E_PARA = 1, HCCL_E_PTR = 2, HCCL_E_MEMORY = 3, HCCL_E_INTERNAL = 4,
        HCCL_E_NOT_SUPPORT = 5, HCCL_E_TIMEOUT = 9, HCCL_E_TCP_CONNECT = 11, HCCL_E_RUNTIME = 15, HCCL_E_NETWORK = 19
    }
    HcclDataType { HCCL_DATA_TYPE_INT8 = 0, HCCL_DATA_TYPE_INT32 = 2, HCCL_DATA_TYPE_FP32 = 4 }
    HcclReduceOp { HCCL_REDUCE_SUM = 0, HCCL_REDUCE_MAX = 2, HCCL_REDUCE_MIN = 3 }
}

/// Passes a macro every function of HCCL that Ruda calls.
#[doc(hidden)]
#[macro_export]
macro_rules! with_hccl_functions {
    ($callback:ident) => {
        $callback! {
            HcclGetRootInfo(id: *mut HcclRootInfo) -> HcclResult;
            HcclCommInitRootInfo(size: u32, id: *const HcclRootInfo, rank: u32, link: *mut HcclComm) -> HcclResult;
            HcclCommDestroy(link: HcclComm) -> HcclResult;
            HcclAllReduce(
                source: *mut c_void, target: *mut c_void, len: u64, dtype: HcclDataType, op: HcclReduceOp,
                link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
            HcclReduce(
                source: *mut c_void, target: *mut c_void, len: u64, dtype: HcclDataType, op: HcclReduceOp, root: u32,
                link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
            HcclReduceScatter(
                source: *mut c_void, target: *mut c_void, part: u64, dtype: HcclDataType, op: HcclReduceOp,
                link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
            HcclBroadcast(
                buffer: *mut c_void, len: u64, dtype: HcclDataType, root: u32, link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
            HcclAllGather(
                source: *mut c_void, target: *mut c_void, part: u64, dtype: HcclDataType, link: HcclComm,
                stream: aclrtStream
            ) -> HcclResult;
            HcclAlltoAllV(
                source: *const c_void, sent: *const c_void, sent_at: *const c_void, sent_dtype: HcclDataType,
                target: *const c_void, received: *const c_void, received_at: *const c_void,
                received_dtype: HcclDataType, link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
            HcclSend(
                source: *mut c_void, len: u64, dtype: HcclDataType, peer: u32, link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
            HcclRecv(
                target: *mut c_void, len: u64, dtype: HcclDataType, peer: u32, link: HcclComm, stream: aclrtStream
            ) -> HcclResult;
        }
    };
}

with_hccl_functions!(table);

impl Hccl {
    /// `libhccl.so`, if it is installed and the chip is of a family that has it. The 310 and the 310B are not.
    pub fn for_chip(chip: &Chip) -> Option<&'static Self> {
        static HCCL: OnceLock<Option<Hccl>> = OnceLock::new();
        // SAFETY: loading runs only Huawei's initialisers, and the library is kept for good.
        let open = |path: PathBuf| unsafe { Self::of(&ManuallyDrop::new(Library::new(&path).ok()?)).ok() };
        let has_it = ["Ascend910", "Ascend310P"].iter().any(|family| chip.soc().starts_with(family));
        has_it.then(|| HCCL.get_or_init(|| library::candidates("libhccl.so").find_map(open)).as_ref())?
    }
}

/// Names a failure.
pub fn check(result: HcclResult) -> Result<()> {
    let name = ENUMERATORS.iter().find(|entry| (entry.0, entry.2) == ("HcclResult", result.0)).map(|entry| entry.1);
    let failure = || error!(Collective, "HCCL failed with {} ({})", name.unwrap_or("an unknown code"), result.0);
    if result == HCCL_SUCCESS { Ok(()) } else { Err(failure()) }
}

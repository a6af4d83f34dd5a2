//! ACL on an Ascend 310, without the board. `examples/ascendcl.rs` builds it as `libascendcl.so`.
//!
//! Where ACL's behaviour is undefined or unconfirmed, the model refuses the call or takes the least convenient reading.
//! Device addresses cannot be dereferenced, new memory is poisoned, and a stream runs nothing until it is waited for.
//! Kernels are the host's code, from the model's own compiler.

#![allow(non_snake_case)]

mod collectives;
mod devices;
mod launch;
mod memory;
mod object;
mod operators;
mod state;
mod streams;

pub use collectives::hccl;
use ruda_ascend::acl::Api;
pub use state::inject;

/// The C functions. Each is safe to call as ACL's is.
pub mod functions {
    pub use crate::{devices::*, memory::*, operators::*, state::aclGetRecentErrMsg, streams::*};
}

macro_rules! table {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        /// What Ruda calls.
        pub const API: Api = Api { $($name: functions::$name,)* };

        const RESULTS: &[(&str, &str)] = &[$((stringify!($name), stringify!($result))),*];
    };
}

ruda_ascend::with_acl_functions!(table);

/// Passes a macro the functions that Ruda never calls, and that other code in its process may.
#[doc(hidden)]
#[macro_export]
macro_rules! with_other_functions {
    ($callback:ident) => {
        $callback! {
            aclFinalize() -> aclError;
            aclrtSetDevice(device: i32) -> aclError;
            aclrtResetDevice(device: i32) -> aclError;
            aclrtSynchronizeDevice() -> aclError;
            aclrtDestroyContext(context: aclrtContext) -> aclError;
            aclrtDestroyStream(stream: aclrtStream) -> aclError;
            aclrtFreeHost(address: *mut c_void) -> aclError;
            aclopSetAttrFloat(attributes: *mut aclopAttr, name: *const c_char, value: f32) -> aclError;
            aclopSetKernelWorkspaceSizes(choice: *mut aclopKernelDesc, count: c_int, sizes: *mut usize) -> aclError;
        }
    };
}

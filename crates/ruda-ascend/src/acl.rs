//! ACL's C interface, under its own names. A test holds it to Huawei's headers.

#![allow(missing_docs, non_camel_case_types, non_snake_case)]

pub use std::ffi::{c_char, c_int, c_void};

pub type aclError = c_int;
pub type aclrtContext = *mut c_void;
pub type aclrtStream = *mut c_void;
pub type aclrtEvent = *mut c_void;
pub type aclDataDeallocator = Option<unsafe extern "C" fn(*mut c_void, usize)>;
pub type aclopCompileFunc = Option<
    unsafe extern "C" fn(
        c_int,
        *const *const aclTensorDesc,
        c_int,
        *const *const aclTensorDesc,
        *const aclopAttr,
        *mut aclopKernelDesc,
    ) -> aclError,
>;

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque!(aclTensorDesc, aclDataBuffer, aclopAttr, aclopKernelDesc);

macro_rules! enums {
    ($($type:ident { $($name:ident = $value:literal),* })*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[repr(transparent)]
            pub struct $type(pub c_int);
            $(pub const $name: $type = $type($value);)*
        )*

        /// Each enumerator's type, name and value.
        pub const ENUMERATORS: &[(&str, &str, c_int)] = &[$($((stringify!($type), stringify!($name), $value),)*)*];
    };
}
pub(crate) use enums;

enums! {
    aclrtRunMode { ACL_DEVICE = 0, ACL_HOST = 1 }
    aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_DEVICE = 1, ACL_MEMCPY_DEVICE_TO_HOST = 2, ACL_MEMCPY_DEVICE_TO_DEVICE = 3 }
    aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST = 0, ACL_MEM_MALLOC_NORMAL_ONLY = 2 }
    aclrtMemAttr { ACL_DDR_MEM = 0 }
    aclrtEventRecordedStatus { ACL_EVENT_RECORDED_STATUS_NOT_READY = 0, ACL_EVENT_RECORDED_STATUS_COMPLETE = 1 }
    aclDataType { ACL_UINT8 = 4 }
    aclFormat { ACL_FORMAT_ND = 2 }
    aclopEngineType { ACL_ENGINE_AICORE = 1 }
}

macro_rules! codes {
    ($($name:ident = $value:literal),* $(,)?) => {
        $(pub const $name: aclError = $value;)*

        /// Each code's name and value.
        pub const CODES: &[(&str, aclError)] = &[$((stringify!($name), $value)),*];
    };
}

codes! {
    ACL_SUCCESS = 0,
    ACL_ERROR_INVALID_PARAM = 100000,
    ACL_ERROR_UNINITIALIZE = 100001,
    ACL_ERROR_REPEAT_INITIALIZE = 100002,
    ACL_ERROR_OP_TYPE_NOT_MATCH = 100020,
    ACL_ERROR_OP_INPUT_NOT_MATCH = 100021,
    ACL_ERROR_OP_OUTPUT_NOT_MATCH = 100022,
    ACL_ERROR_OP_ATTR_NOT_MATCH = 100023,
    ACL_ERROR_OP_NOT_FOUND = 100024,
    ACL_ERROR_BIN_SELECTOR_NOT_REGISTERED = 100028,
    ACL_ERROR_KERNEL_NOT_FOUND = 100029,
    ACL_ERROR_BIN_SELECTOR_ALREADY_REGISTERED = 100030,
    ACL_ERROR_KERNEL_ALREADY_REGISTERED = 100031,
    ACL_ERROR_REPEAT_FINALIZE = 100037,
    ACL_ERROR_RT_PARAM_INVALID = 107000,
    ACL_ERROR_RT_INVALID_DEVICEID = 107001,
    ACL_ERROR_RT_CONTEXT_NULL = 107002,
    ACL_ERROR_RT_STREAM_CONTEXT = 107003,
    ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID = 107006,
    ACL_ERROR_RT_EVENT_TIMESTAMP_REVERSAL = 107007,
    ACL_ERROR_RT_ADDR_UNALIGNED = 107008,
    ACL_ERROR_BAD_ALLOC = 200000,
    ACL_ERROR_API_NOT_SUPPORT = 200001,
    ACL_ERROR_INVALID_DEVICE = 200002,
    ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000,
    ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
    ACL_ERROR_RT_AICORE_OVER_FLOW = 207003,
    ACL_ERROR_RT_NO_DEVICE = 207004,
    ACL_ERROR_RT_NO_EVENT_RESOURCE = 207007,
    ACL_ERROR_RT_NO_STREAM_RESOURCE = 207008,
    ACL_ERROR_RT_DEVICE_OOM = 207018,
    ACL_ERROR_INTERNAL_ERROR = 500000,
    ACL_ERROR_FAILURE = 500001,
    ACL_ERROR_GE_FAILURE = 500002,
    ACL_ERROR_RT_CONTEXT_RELEASE_ERROR = 507007,
    ACL_ERROR_RT_SOC_VERSION = 507008,
    ACL_ERROR_RT_LOST_HEARTBEAT = 507010,
    ACL_ERROR_RT_SYS_DMA = 507013,
    ACL_ERROR_RT_AICORE_TIMEOUT = 507014,
    ACL_ERROR_RT_AICORE_EXCEPTION = 507015,
    ACL_ERROR_RT_KERNEL_LOOKUP = 507027,
    ACL_ERROR_RT_KERNEL_DUPLICATE = 507028,
    ACL_ERROR_RT_DEV_SETUP_ERROR = 507033,
    ACL_ERROR_RT_DRV_INTERNAL_ERROR = 507899,
}

/// Passes a macro every function that Ruda calls. ACL 1.2 has them all, and none finalises or resets anything.
#[doc(hidden)]
#[macro_export]
macro_rules! with_acl_functions {
    ($callback:ident) => {
        $callback! {
            aclInit(config: *const c_char) -> aclError;
            aclGetRecentErrMsg() -> *const c_char;
            aclrtGetVersion(major: *mut i32, minor: *mut i32, patch: *mut i32) -> aclError;
            aclrtGetSocName() -> *const c_char;
            aclrtGetDeviceCount(count: *mut u32) -> aclError;
            aclrtGetDevice(device: *mut i32) -> aclError;
            aclrtGetRunMode(mode: *mut aclrtRunMode) -> aclError;
            aclrtCreateContext(context: *mut aclrtContext, device: i32) -> aclError;
            aclrtSetCurrentContext(context: aclrtContext) -> aclError;
            aclrtGetCurrentContext(context: *mut aclrtContext) -> aclError;

            aclrtGetMemInfo(kind: aclrtMemAttr, free: *mut usize, total: *mut usize) -> aclError;
            aclrtMalloc(address: *mut *mut c_void, bytes: usize, policy: aclrtMemMallocPolicy) -> aclError;
            aclrtFree(address: *mut c_void) -> aclError;
            aclrtMallocHost(address: *mut *mut c_void, bytes: usize) -> aclError;
            aclrtMemcpy(
                target: *mut c_void, room: usize, source: *const c_void, bytes: usize, kind: aclrtMemcpyKind
            ) -> aclError;
            aclrtMemcpyAsync(
                target: *mut c_void, room: usize, source: *const c_void, bytes: usize, kind: aclrtMemcpyKind,
                stream: aclrtStream
            ) -> aclError;
            aclrtMemsetAsync(
                target: *mut c_void, room: usize, value: i32, bytes: usize, stream: aclrtStream
            ) -> aclError;

            aclrtCreateStream(stream: *mut aclrtStream) -> aclError;
            aclrtSynchronizeStream(stream: aclrtStream) -> aclError;
            aclrtStreamWaitEvent(stream: aclrtStream, event: aclrtEvent) -> aclError;
            aclrtCreateEvent(event: *mut aclrtEvent) -> aclError;
            aclrtDestroyEvent(event: aclrtEvent) -> aclError;
            aclrtRecordEvent(event: aclrtEvent, stream: aclrtStream) -> aclError;
            aclrtSynchronizeEvent(event: aclrtEvent) -> aclError;
            aclrtQueryEventStatus(event: aclrtEvent, status: *mut aclrtEventRecordedStatus) -> aclError;
            aclrtEventElapsedTime(milliseconds: *mut f32, start: aclrtEvent, end: aclrtEvent) -> aclError;

            aclCreateTensorDesc(
                dtype: aclDataType, rank: c_int, shape: *const i64, format: aclFormat
            ) -> *mut aclTensorDesc;
            aclDestroyTensorDesc(description: *const aclTensorDesc) -> ();
            aclCreateDataBuffer(address: *mut c_void, bytes: usize) -> *mut aclDataBuffer;
            aclDestroyDataBuffer(buffer: *const aclDataBuffer) -> aclError;
            aclopCreateAttr() -> *mut aclopAttr;
            aclopDestroyAttr(attributes: *const aclopAttr) -> ();
            aclopSetAttrString(attributes: *mut aclopAttr, name: *const c_char, value: *const c_char) -> aclError;
            aclopRegisterCompileFunc(operator: *const c_char, selector: aclopCompileFunc) -> aclError;
            aclopCreateKernel(
                operator: *const c_char, id: *const c_char, symbol: *const c_char, binary: *mut c_void, bytes: c_int,
                engine: aclopEngineType, deallocator: aclDataDeallocator
            ) -> aclError;
            aclopSetKernelArgs(
                choice: *mut aclopKernelDesc, id: *const c_char, blocks: u32, scalars: *const c_void, bytes: u32
            ) -> aclError;
            aclopUpdateParams(
                operator: *const c_char, input_count: c_int, inputs: *const *const aclTensorDesc, output_count: c_int,
                outputs: *const *const aclTensorDesc, attributes: *const aclopAttr
            ) -> aclError;
            aclopExecuteV2(
                operator: *const c_char, input_count: c_int, inputs: *mut *mut aclTensorDesc,
                input_buffers: *mut *mut aclDataBuffer, output_count: c_int, outputs: *mut *mut aclTensorDesc,
                output_buffers: *mut *mut aclDataBuffer, attributes: *mut aclopAttr, stream: aclrtStream
            ) -> aclError;
        }
    };
}

macro_rules! table {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        /// The functions: the library's, or a model's.
        #[derive(Clone, Copy)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// The library is Huawei's, and is never unloaded.
            pub(crate) unsafe fn of(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: by the contract.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name))?,)* } })
            }
        }
    };
}

pub(crate) use table;

with_acl_functions!(table);

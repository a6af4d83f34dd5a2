//! The model's whole state, and what every call does first and last.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    env,
    ffi::CString,
    process, ptr,
    sync::LazyLock,
};

use parking_lot::Mutex;
use ruda_ascend::acl::*;

use crate::{
    collectives::Link,
    memory::Memory,
    operators::Operators,
    streams::{Event, Queue},
};

/// A code, and the text for `aclGetRecentErrMsg`.
pub(crate) type Refusal = (aclError, String);
pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

macro_rules! require {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        if !$condition {
            return Err(($code, format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Declares ACL functions whose bodies give an [`Outcome`], and have the state under the name in brackets.
macro_rules! functions {
    ($(fn $name:ident[$state:tt]($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[doc = concat!("`", stringify!($name), "`.\n\n# Safety\nThe pointers are as ACL needs them.")]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> aclError {
            $crate::state::call(stringify!($name), |$state| $body)
        }
    )*};
}
pub(crate) use functions;

/// `RUDA_ASCEND_MODEL`, such as `devices=2,memory=67108864,mode=rc`.
pub(crate) struct Settings {
    pub(crate) devices: u32,
    pub(crate) memory: usize,
    pub(crate) mode: aclrtRunMode,
    /// The 310 has none, but its larger relatives do.
    pub(crate) has_hccl: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { devices: 1, memory: 8 << 30, mode: ACL_HOST, has_hccl: false }
    }
}

impl Settings {
    pub(crate) fn from_environment() -> Outcome<Self> {
        let (text, mut settings) = (env::var("RUDA_ASCEND_MODEL").unwrap_or_default(), Self::default());
        for setting in text.split(',').filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            match (name, value, value.parse()) {
                ("devices", _, Ok(count @ 0..=64)) => settings.devices = count as u32,
                ("memory", _, Ok(bytes @ 1..=0x100_0000_0000)) => settings.memory = bytes,
                ("mode", "ep" | "rc", _) => settings.mode = if value == "rc" { ACL_DEVICE } else { ACL_HOST },
                ("hccl", "on" | "off", _) => settings.has_hccl = value == "on",
                _ => {
                    let message =
                        format!("RUDA_ASCEND_MODEL has {setting:?}; use devices=N, memory=BYTES, mode=rc or hccl=on");
                    return Err((ACL_ERROR_INVALID_PARAM, message));
                }
            }
        }
        Ok(settings)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    New,
    /// In the process with this id.
    Running(u32),
    Finalised,
}

pub(crate) struct Context {
    pub(crate) device: i32,
    pub(crate) is_default: bool,
    /// What went wrong in queued work. It never clears.
    pub(crate) fault: Option<Refusal>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) phase: Phase,
    pub(crate) settings: Settings,
    pub(crate) contexts: HashMap<usize, Context>,
    /// A context's default stream is under the context's own handle.
    pub(crate) queues: HashMap<usize, Queue>,
    pub(crate) events: HashMap<usize, Event>,
    pub(crate) memory: Memory,
    pub(crate) operators: Operators,
    pub(crate) links: HashMap<usize, Link>,
    handles: usize,
}

struct Injection {
    function: String,
    code: aclError,
    calls: usize,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static INJECTIONS: Mutex<Vec<Injection>> = Mutex::new(Vec::new());

thread_local! {
    pub(crate) static CURRENT: Cell<usize> = const { Cell::new(0) };
    /// The text that has not been read, and the last that was.
    static MESSAGES: RefCell<[Option<CString>; 2]> = const { RefCell::new([None, None]) };
}

/// Makes the next so many calls of an ACL function return `code` and do nothing, or with no calls stops that.
///
/// Code 0 shows what a program would do if it left the call out. Returns whether there is such a function.
pub fn inject(function: &str, code: aclError, calls: usize) -> bool {
    let mut injections = INJECTIONS.lock();
    injections.retain(|injection| injection.function != function);
    injections.push(Injection { function: function.to_owned(), code, calls });
    crate::RESULTS.contains(&(function, "aclError"))
}

pub(crate) fn call(function: &str, body: impl FnOnce(&mut State) -> Outcome) -> aclError {
    report(function, || with_state(function, body))
}

/// Like [`call`], for a body that takes the state itself, if it needs it.
pub(crate) fn report(function: &str, body: impl FnOnce() -> Outcome) -> aclError {
    let injected = INJECTIONS.lock().iter_mut().find(|one| one.function == function && one.calls > 0).map(|one| {
        one.calls -= 1;
        (one.code, "the model was told to fail here".to_owned())
    });
    let Some((code, message)) = injected.or_else(|| body().err()) else { return ACL_SUCCESS };
    if code != ACL_SUCCESS {
        _ = MESSAGES.try_with(|messages| messages.borrow_mut()[0] = CString::new(message).ok());
    }
    code
}

pub(crate) fn with_state<T>(function: &str, body: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
    let mut state = STATE.lock();
    match state.phase {
        Phase::Running(id) => require!(id == process::id(), ACL_ERROR_FAILURE, "a forked child cannot use ACL"),
        _ => require!(function == "aclInit", ACL_ERROR_UNINITIALIZE, "ACL is not initialised"),
    }
    body(&mut state)
}

/// `aclGetRecentErrMsg`.
///
/// # Safety
/// The text is used only until this thread's next call.
pub unsafe extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    let read = |messages: &RefCell<[Option<CString>; 2]>| {
        let [unread, read] = &mut *messages.borrow_mut();
        *read = unread.take();
        read.as_ref().map_or(ptr::null(), |text| text.as_ptr())
    };
    MESSAGES.try_with(read).unwrap_or(ptr::null())
}

impl State {
    /// No two objects ever have the same one, so that a stale handle is always noticed.
    pub(crate) fn new_handle(&mut self) -> usize {
        self.handles += 0x40;
        0x5ace_0000_0000 + self.handles
    }

    /// The thread's context, and its device.
    pub(crate) fn current(&self) -> Outcome<(usize, i32)> {
        let context = self.contexts.get(&CURRENT.get()).map(|context| (CURRENT.get(), context.device));
        context.ok_or((ACL_ERROR_RT_CONTEXT_NULL, "this thread has no context".to_owned()))
    }
}

/// # Safety
/// The pointer is null, or valid for a write.
pub(crate) unsafe fn answer<T>(pointer: *mut T, value: T) -> Outcome {
    require!(!pointer.is_null(), ACL_ERROR_INVALID_PARAM, "a pointer for a result is null");
    // SAFETY: by the contract.
    unsafe { pointer.write(value) };
    Ok(())
}

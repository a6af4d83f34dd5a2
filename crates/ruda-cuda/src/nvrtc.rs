//! Finding and calling NVRTC.
//!
//! It is loaded by hand because pip's wheels are off the loader's path.

use std::{
    env,
    ffi::{CStr, CString, OsStr, c_char, c_int, c_void},
    fs::{self, File},
    io, mem,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    ptr,
    sync::OnceLock,
};

use libloading::Library;
use parking_lot::RwLock;
use ruda_core::{Result, ensure, error};
use ruda_cpu::PerProcess;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Arch, Binary, Source, driver_version};

const MAJOR_VERSIONS: [u32; 2] = [13, 12];
const INVALID_OPTION: c_int = 5;

/// A thread shares this while it is in NVRTC.
static IN_USE: PerProcess<RwLock<()>> = PerProcess::new();

/// Waits for the compilations under way, and holds later ones for good. `exit` destroys NVRTC's globals under them.
pub fn close_compiler() {
    mem::forget(IN_USE.get().write());
}

/// Loads NVRTC, and returns its version.
pub fn compiler_version() -> Result<String> {
    Compiler::get().map(|compiler| compiler.version.clone())
}

type Program = *mut c_void;
type Text = *const c_char;

macro_rules! functions {
    ($($field:ident = $symbol:ident($($parameter:ty),*);)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> c_int,)*
            _library: Library,
        }

        impl Functions {
            /// # Safety
            /// Any library at `path` is NVRTC.
            unsafe fn load(path: &Path) -> Option<Self> {
                // SAFETY: by the contract; the types are those of `nvrtc.h`, and the functions keep their library.
                unsafe {
                    let library = Library::new(path).ok()?;
                    Some(Self { $($field: *library.get(stringify!($symbol)).ok()?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    version = nvrtcVersion(*mut c_int, *mut c_int);
    create = nvrtcCreateProgram(*mut Program, Text, Text, c_int, *const Text, *const Text);
    destroy = nvrtcDestroyProgram(*mut Program);
    add_name = nvrtcAddNameExpression(Program, Text);
    lowered_name = nvrtcGetLoweredName(Program, Text, *mut Text);
    compile = nvrtcCompileProgram(Program, c_int, *const Text);
    log_size = nvrtcGetProgramLogSize(Program, *mut usize);
    log = nvrtcGetProgramLog(Program, *mut u8);
    cubin_size = nvrtcGetCUBINSize(Program, *mut usize);
    cubin = nvrtcGetCUBIN(Program, *mut u8);
}

pub(crate) struct Compiler {
    pub(crate) version: String,
    path: PathBuf,
    shared: Functions,
    /// The loader knows this copy by its file's number, which must therefore stay taken.
    private: OnceLock<Option<(Functions, File)>>,
    _builtins: Vec<Library>,
}

impl Compiler {
    pub(crate) fn get() -> Result<&'static Self> {
        static COMPILER: OnceLock<Result<Compiler>> = OnceLock::new();
        COMPILER.get_or_init(Self::find).as_ref().map_err(Clone::clone)
    }

    fn find() -> Result<Self> {
        // A driver cannot load what a later major version compiles.
        let newest = driver_version().map_or(MAJOR_VERSIONS[0], |version| version / 1000);
        let majors = MAJOR_VERSIONS.into_iter().filter(|&major| major <= newest);
        let found = majors.clone().flat_map(candidates).find_map(|path| Self::open(&path));
        found.ok_or_else(|| {
            let names: Vec<_> = majors.map(|major| format!("libnvrtc.so.{major}")).collect();
            let wheel = if newest >= 13 { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
            error!(
                Device,
                "no CUDA compiler: {} is not in Python's packages, $CUDA_HOME, /usr/local/cuda \
                 or the loader's path. Install it with `pip install {wheel}`",
                names.join(" or ")
            )
        })
    }

    fn open(path: &Path) -> Option<Self> {
        let _in_use = IN_USE.get().read();
        // SAFETY: these are NVIDIA's libraries; the pointers are valid, and so is the name that `dladdr` finds.
        unsafe {
            let (shared, mut found) = (Functions::load(path)?, mem::zeroed::<libc::Dl_info>());
            let name = (libc::dladdr(shared.version as _, &raw mut found) != 0).then_some(found.dli_fname)?;
            let path = PathBuf::from(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()));
            // NVRTC opens its builtins by bare name, which works only if they are loaded already.
            let siblings = path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
            let builtins = siblings
                .flatten()
                .filter(|file| file.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so."))
                .filter_map(|file| Library::new(file.path()).ok());
            let (mut major, mut minor) = (0, 0);
            (shared.version)(&mut major, &mut minor);
            let version = format!("{major}.{minor}");
            Some(Self { version, _builtins: builtins.collect(), path, shared, private: OnceLock::new() })
        }
    }

    /// NVRTC applies some options of one compilation to all later ones, so the process's other users of it would
    /// change our kernels. They go on finding the shared library by its name, since that was loaded first.
    fn functions(&self) -> &Functions {
        let private = self.private.get_or_init(|| {
            let mut copy = File::from(memfd_create("nvrtc", MemfdFlags::CLOEXEC).ok()?);
            io::copy(&mut File::open(&self.path).ok()?, &mut copy).ok()?;
            // SAFETY: it is a copy of NVRTC.
            unsafe { Functions::load(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref()) }.zip(Some(copy))
        });
        // A system that cannot run a file in memory only risks slower kernels.
        private.as_ref().map_or(&self.shared, |(functions, _)| functions)
    }

    pub(crate) fn compile(&self, source: &Source, arch: Arch) -> Result<Binary> {
        let inputs = Strings::new([source.text.as_str(), source.file, &source.kernel])?;
        let (text, file, kernel) = (inputs.pointers[0], inputs.pointers[1], inputs.pointers[2]);
        let names = Strings::new(source.headers.iter().map(|header| header.0))?;
        let headers = Strings::new(source.headers.iter().map(|header| header.1))?;
        let options = Strings::new(source.options(arch))?;
        let _in_use = IN_USE.get().read();
        let (call, mut program) = (self.functions(), ptr::null_mut());
        // SAFETY: the strings outlive the program, each buffer has the size that NVRTC asked for, and
        // the lowered name is copied before the program is destroyed.
        unsafe {
            let count = names.pointers.len() as c_int;
            let code =
                (call.create)(&mut program, text, file, count, headers.pointers.as_ptr(), names.pointers.as_ptr());
            ensure!(code == 0, Device, "nvrtcCreateProgram failed with code {code}");
            (call.add_name)(program, kernel);
            let code = (call.compile)(program, options.pointers.len() as c_int, options.pointers.as_ptr());
            let fetch = |size: unsafe extern "C" fn(_, _) -> _, read: unsafe extern "C" fn(_, _) -> _| {
                let mut bytes = 0;
                size(program, &raw mut bytes);
                let mut buffer = vec![0; bytes];
                read(program, buffer.as_mut_ptr());
                buffer
            };
            let mut symbol = ptr::null();
            let result = if code == 0 && (call.lowered_name)(program, kernel, &mut symbol) == 0 {
                Ok(Binary { symbol: CStr::from_ptr(symbol).into(), cubin: fetch(call.cubin_size, call.cubin) })
            } else {
                let log = fetch(call.log_size, call.log);
                let log = String::from_utf8_lossy(&log);
                let (log, version) = (log.trim_end_matches(['\0', '\n']), &self.version);
                Err(match code {
                    INVALID_OPTION => error!(Unsupported, "NVRTC {version} cannot compile for {arch}: {log}"),
                    _ => error!(Value, "{} does not compile for {arch}:\n{log}", source.kernel),
                })
            };
            (call.destroy)(&mut program);
            result
        }
    }
}

/// Where one major version of NVRTC may be. The last is a bare name, for the loader to find.
fn candidates(major: u32) -> Vec<PathBuf> {
    let in_wheel = if major >= 13 { format!("nvidia/cu{major}/lib") } else { "nvidia/cuda_nvrtc/lib".into() };
    let mut folders: Vec<_> = ruda_cpu::package_directories().iter().map(|folder| folder.join(&in_wheel)).collect();
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).chain(["/usr/local/cuda".into()]);
    folders.extend(toolkits.flat_map(|toolkit| ["lib64", "lib"].map(|name| Path::new(&toolkit).join(name))));
    folders.push(PathBuf::new());
    folders.into_iter().map(|folder| folder.join(format!("libnvrtc.so.{major}"))).collect()
}

/// An array of C strings.
struct Strings {
    pointers: Vec<Text>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let owned: Result<Vec<_>, _> = texts.into_iter().map(|text| CString::new(text.as_ref())).collect();
        let owned = owned.map_err(|_| error!(Value, "CUDA source cannot contain a NUL character"))?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }
}

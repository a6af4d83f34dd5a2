//! TE, in a long-lived Python process. `kernels/ascend/ruda/server.py` is the other end.

use std::{
    env,
    ffi::OsString,
    fmt,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    str::FromStr,
    sync::OnceLock,
};

use parking_lot::Mutex;
use ruda_core::{Error, Result, ensure, error};
use ruda_cpu::PerProcess;
use serde_json::Value;

use crate::{Binary, Runtime, exclusively, te_module};

const SERVER: &str = te_module!("ruda/server.py").text;
/// What a model adds to its chip's name.
const MODEL: &str = "Model";
const LOG_LINES: usize = 5;

static DEFAULT_INTERPRETER: OnceLock<PathBuf> = OnceLock::new();
/// A forked child must neither talk to its parent's compiler nor stop it.
static SERVERS: PerProcess<Mutex<Vec<Server>>> = PerProcess::new();

/// Names the Python that runs TE unless `RUDA_TE_PYTHON` does. Otherwise it is `python3`.
pub fn set_default_interpreter(path: PathBuf) {
    DEFAULT_INTERPRETER.get_or_init(|| path);
}

/// What kernels are compiled for: ACL's name for an SoC, such as `Ascend310`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chip(String);

impl FromStr for Chip {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_valid =
            name.starts_with("Ascend") && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        ensure!(is_valid, Value, "{name:?} is not an Ascend chip, such as \"Ascend310\"");
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Chip {
    /// Whether this is no hardware, and its kernels are the host's code.
    pub fn is_model(&self) -> bool {
        self.0.ends_with(MODEL)
    }

    /// The name of the hardware.
    pub fn soc(&self) -> &str {
        self.0.trim_end_matches(MODEL)
    }

    /// Starts the compiler, and returns its version.
    pub fn compiler_version(&self) -> Result<String> {
        self.with_server(|server| Ok(server.version.clone()))
    }

    /// All that decides whether a binary can run on it.
    pub(crate) fn identity(&self) -> String {
        match self.is_model() {
            true => format!("{self} {} {} {}", env!("CARGO_PKG_VERSION"), env::consts::ARCH, host_processor()),
            false => self.to_string(),
        }
    }

    /// The binary and the compiler's version. A refusal is an `Unsupported` error.
    pub(crate) fn compile(&self, name: &str, request: &Value) -> Result<(Binary, String)> {
        self.with_server(|server| {
            let stdin = server.child.stdin.as_mut().expect("the child was given a pipe");
            // If the child is gone, reading says why.
            _ = stdin.write_all(format!("{request}\n").as_bytes());
            let answer = server.answer()?;
            if let Some(reason) = answer["error"].as_str() {
                ensure!(answer["is_passing"] != true, Device, "TE failed on {}: {reason}", request["entry"]);
                return Err(error!(Unsupported, "TE cannot compile {} for {self}: {reason}", request["entry"]));
            }
            let built = server.folder.path().join("kernel_meta");
            let binary = Binary::read(&built.join(name)).map_err(|error| error!(Device, "after TE ran, {error}"));
            ["o", "json"].iter().for_each(|extension| _ = fs::remove_file(built.join(name).with_extension(extension)));
            Ok((binary?, server.version.clone()))
        })
    }

    fn with_server<R>(&self, work: impl FnOnce(&mut Server) -> Result<R>) -> Result<R> {
        let mut servers = SERVERS.get().lock();
        servers.retain_mut(|server| matches!(server.child.try_wait(), Ok(None)));
        let position = servers.iter().position(|server| server.chip == *self);
        let position = position
            .map_or_else(|| Server::start(self).map(|new| servers.push(new)).map(|()| servers.len() - 1), Ok)?;
        work(&mut servers[position])
    }
}

/// LLVM's name for what the model's kernels may use.
fn host_processor() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        if has!("avx2") && has!("f16c") && has!("fma") && has!("bmi2") { "x86-64-v3" } else { "x86-64" }
    }
    #[cfg(not(target_arch = "x86_64"))]
    "generic"
}

struct Server {
    chip: Chip,
    child: Child,
    answers: BufReader<ChildStdout>,
    /// Its working folder, which it removes when this process ends.
    folder: tempfile::TempDir,
    version: String,
}

impl Server {
    fn start(chip: &Chip) -> Result<Self> {
        let python = interpreter(chip);
        let advice = match chip.is_model() {
            true => "The model needs Ruda's `te` extra in that Python",
            false => {
                "Source CANN's set_env.sh and name its Python in RUDA_TE_PYTHON; PyPI's `tbe` and `te` are not CANN's. \
                 A machine without CANN's toolkit can use a cache that was filled on one with it"
            }
        };
        let missing = |reason: String| error!(Device, "no TE compiler in {}: {reason}. {advice}", python.display());
        // ACL forbids starting a process while a copy is in flight.
        let spawned =
            exclusively(|| Runtime::in_use().try_for_each(|npu| npu.drain()).map(|()| Self::spawn(chip, &python)));
        let mut server = spawned?.map_err(|error| missing(error.to_string()))?;
        let greeting = server.answer().map_err(|error| missing(error.to_string()))?;
        let version =
            greeting["version"].as_str().ok_or_else(|| missing(greeting["error"].as_str().unwrap_or("?").into()))?;
        server.version = version.to_owned();
        Ok(server)
    }

    fn spawn(chip: &Chip, python: &OsString) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("ruda-te-").tempdir()?;
        let mut child = Command::new(python)
            .args(["-c", SERVER, chip.soc(), if chip.is_model() { host_processor() } else { "" }])
            .arg(folder.path())
            // A terminal's Ctrl-C is for the program to deal with. The child ends when its input does.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("log"))?)
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("the child was given a pipe"));
        Ok(Self { chip: chip.clone(), child, answers, folder, version: String::new() })
    }

    fn answer(&mut self) -> Result<Value> {
        // A wrapper around the interpreter may print lines of its own first.
        let mut lines = (&mut self.answers).split(b'\n').map_while(io::Result::ok);
        if let Some(answer) = lines.find_map(|line| serde_json::from_slice(&line).ok().filter(Value::is_object)) {
            return Ok(answer);
        }
        _ = self.child.kill();
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        Err(error!(Device, "the compiler stopped ({status}){}", last_lines(&self.folder.path().join("log"))))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The model's compiler is part of Ruda's Python package, so it prefers the Python that has loaded Ruda.
fn interpreter(chip: &Chip) -> OsString {
    let named = env::var_os("RUDA_TE_PYTHON").filter(|name| !name.is_empty());
    let default = DEFAULT_INTERPRETER.get().map(OsString::from);
    if chip.is_model() { default.or(named) } else { named.or(default) }.unwrap_or_else(|| "python3".into())
}

fn last_lines(log: &Path) -> String {
    let log = fs::read(log).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].iter().map(|line| format!("\n{line}")).collect()
}

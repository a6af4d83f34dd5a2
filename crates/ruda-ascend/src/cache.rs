//! Compiled kernels, on disk and in the process.
//!
//! An entry is `ascend/CHIP/NAME.o` and `NAME.json`, named by a hash of the chip, the source and the signature.
//!
//! Format 1: TE's own files, with one more field in the JSON, `ruda`. It holds the `format`, the `compiler`'s version,
//! and a `checksum` of the binary and of what is read from the JSON.

use std::{collections::HashMap, io, path::Path, sync::LazyLock};

use parking_lot::Mutex;
use ruda_cache::{cache_directory, write_entry};
use ruda_core::{ErrorKind, Result, error};
use serde_json::json;

use crate::{Binary, Chip, Kernel, Npu, Signature};

const FORMAT: u32 = 1;

impl Signature {
    /// The kernel, which is built at its first use. If the compiler refuses it, the error is `Unsupported`.
    pub fn load(&self, npu: &Npu) -> Result<&'static Kernel> {
        static LOADED: LazyLock<Mutex<HashMap<Signature, Result<&Kernel>>>> = LazyLock::new(Mutex::default);
        if let Some(outcome) = LOADED.lock().get(self) {
            return outcome.clone();
        }
        let chip = npu.chip()?;
        let (name, request) = self.request_for(chip);
        let path = entry_path(chip, &name);
        // Starting the compiler takes seconds, so the work of any version will do.
        let binary = path.as_deref().and_then(read).map_or_else(
            || {
                let (binary, version) = chip.compile(&name, &request)?;
                let binary = stamped(binary, &version);
                // A cache that cannot be written only costs time.
                _ = path.as_deref().map(|path| write(path, &binary));
                Ok(binary)
            },
            Ok,
        );
        let outcome = binary.and_then(|binary| Kernel::register(npu, binary));
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Unsupported) {
            LOADED.lock().insert(self.clone(), outcome.clone());
        }
        outcome
    }

    /// Puts the kernel in the cache, unless this version of the compiler has. This needs no device.
    pub fn precompile(&self, chip: &Chip) -> Result<()> {
        let (name, request) = self.request_for(chip);
        let path = entry_path(chip, &name).ok_or_else(|| error!(Value, "there is no cache; set RUDA_CACHE_DIR"))?;
        let version = chip.compiler_version()?;
        if read(&path).is_some_and(|binary| binary.metadata.others["ruda"]["compiler"] == version) {
            return Ok(());
        }
        let binary = stamped(chip.compile(&name, &request)?.0, &version);
        write(&path, &binary).map_err(|error| error!(Value, "cannot write {}: {error}", path.display()))
    }

    /// Compiles it under this name, and keeps it out of the cache. This needs no device.
    pub fn build(&self, chip: &Chip, name: &str) -> Result<Binary> {
        let (_, mut request) = self.request_for(chip);
        request["name"] = name.into();
        Ok(chip.compile(name, &request)?.0)
    }

    fn request_for(&self, chip: &Chip) -> (String, serde_json::Value) {
        self.request(&[&FORMAT.to_string(), &chip.identity()])
    }
}

fn entry_path(chip: &Chip, name: &str) -> Option<std::path::PathBuf> {
    Some(cache_directory()?.join("ascend").join(chip.to_string()).join(name))
}

fn stamped(mut binary: Binary, version: &str) -> Binary {
    let stamp = json!({"format": FORMAT, "compiler": version, "checksum": binary.fingerprint()});
    binary.metadata.others.insert("ruda".into(), stamp);
    binary
}

fn read(path: &Path) -> Option<Binary> {
    let binary = Binary::read(path).ok()?;
    (binary.metadata.others.get("ruda")?["checksum"] == binary.fingerprint()).then_some(binary)
}

fn write(path: &Path, binary: &Binary) -> io::Result<()> {
    write_entry(&path.with_extension("o"), &binary.code)?;
    write_entry(&path.with_extension("json"), &serde_json::to_vec_pretty(&binary.metadata)?)
}

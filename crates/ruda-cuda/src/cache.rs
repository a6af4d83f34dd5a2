//! Compiled kernels on disk.
//!
//! An entry is named by a hash of all the compiler's inputs. The compiler's version is inside it,
//! so a machine with no compiler can use any entry, and one with another version replaces it.
//!
//! Format 1: a SHA-256 of the rest; the compiler's version and the symbol, each ending in NUL; the
//! CUBIN. The format number is part of the hash in the name.

use std::{ffi::CString, fs, io, path::Path};

use ruda_cache::{cache_directory, fingerprint};
use ruda_core::Result;
use sha2::{Digest, Sha256};

use crate::{Arch, Source, nvrtc::Compiler};

const FORMAT: &str = "ruda cubin 1";
const CHECKSUM_BYTES: usize = 32;

/// A compiled kernel.
pub struct Binary {
    /// Its mangled name.
    pub symbol: CString,
    /// Its code.
    pub cubin: Vec<u8>,
}

impl Source {
    /// The kernel for `arch`, from the cache or else from the compiler. This needs no GPU.
    pub fn build(&self, arch: Arch) -> Result<Binary> {
        let path = cache_directory().map(|folder| folder.join("cuda").join(self.entry_name(arch)));
        let compiler = Compiler::get();
        if let Some((version, binary)) = path.as_deref().and_then(read_entry)
            && compiler.as_ref().ok().is_none_or(|compiler| compiler.version == version)
        {
            return Ok(binary);
        }
        let compiler = compiler?;
        let binary = compiler.compile(self, arch)?;
        // A cache that cannot be written only costs time.
        _ = path.map(|path| write_entry(&path, &compiler.version, &binary));
        Ok(binary)
    }

    /// The same, with no cache.
    pub fn compile(&self, arch: Arch) -> Result<Binary> {
        Compiler::get()?.compile(self, arch)
    }

    fn entry_name(&self, arch: Arch) -> String {
        let options = self.options(arch);
        let headers = self.headers.iter().flat_map(|&(name, text)| [name, text]);
        let digits = fingerprint(
            [FORMAT, &self.kernel, &self.text].into_iter().chain(headers).chain(options.iter().map(|o| &**o)),
        );
        let stem = Path::new(self.file).file_stem().unwrap_or_default();
        format!("{}-{arch}-{digits}.bin", stem.display())
    }
}

fn read_entry(path: &Path) -> Option<(String, Binary)> {
    let entry = fs::read(path).ok()?;
    let (checksum, body) = entry.split_at_checked(CHECKSUM_BYTES)?;
    if Sha256::digest(body)[..] != *checksum {
        return None;
    }
    let mut fields = body.splitn(3, |&byte| byte == 0);
    let version = String::from_utf8(fields.next()?.to_vec()).ok()?;
    Some((version, Binary { symbol: CString::new(fields.next()?).ok()?, cubin: fields.next()?.to_vec() }))
}

fn write_entry(path: &Path, version: &str, binary: &Binary) -> io::Result<()> {
    let body = [version.as_bytes(), b"\0", binary.symbol.as_bytes_with_nul(), &binary.cubin].concat();
    ruda_cache::write_entry(path, &[&Sha256::digest(&body)[..], &body].concat())
}

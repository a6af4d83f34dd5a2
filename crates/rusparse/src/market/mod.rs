//! Matrix Market files.

mod body;
mod header;
mod text;
mod write;

use std::{borrow::Cow, fmt, fs::File, io, io::Read, os::unix::fs::FileExt, path::Path};

use ruda_core::{DType, Device, Error, Named, Result, error};
use ruda_cpu::try_parallel_for;
use ruda_tensor::Tensor;
pub use write::write_mtx;

use crate::{
    Format, Matrix,
    cpu::{elements, own},
};

const READ_BYTES: usize = 2 << 20;

/// Why a file could not be read or written.
#[derive(Debug)]
#[non_exhaustive]
pub enum FileError {
    /// The system refused.
    Io(io::Error),
    /// What is in the file is wrong, or the matrix cannot be made.
    Matrix(Error),
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Matrix(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for FileError {}

/// Reads a file with [`parse_mtx`].
pub fn read_mtx(path: impl AsRef<Path>, format: Format) -> Result<Matrix, FileError> {
    let mut file = File::open(path).map_err(FileError::Io)?;
    let len = file.metadata().map_err(FileError::Io)?.len() as usize;
    // Our own memory has huge pages. Faulting small ones in takes as long as parsing does.
    let (known, mut rest) = (Tensor::empty(&[len], DType::U8, Device::Cpu).map_err(FileError::Matrix)?, Vec::new());
    let is_whole = try_parallel_for(len.div_ceil(READ_BYTES), |task| {
        let first = task * READ_BYTES;
        // SAFETY: only this task has these bytes.
        let bytes = unsafe { own(&known, first..len.min(first + READ_BYTES)) };
        file.read_exact_at(bytes, first as u64).map_err(|fault| error!(Value, "{fault}"))
    });
    if len > 0 && is_whole.is_ok() {
        return parse_mtx(elements(&known), format).map_err(FileError::Matrix);
    }
    // It may be a pipe. If it is not, this fails as the threads did.
    file.read_to_end(&mut rest).map_err(FileError::Io)?;
    parse_mtx(&rest, format).map_err(FileError::Matrix)
}

/// The matrix in a file's bytes, which may be gzipped. It is float64 or complex128, on the CPU.
pub fn parse_mtx(bytes: &[u8], format: Format) -> Result<Matrix> {
    let parse = || {
        let text = decoded(inflated(bytes)?);
        let (header, rest) = header::parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))?;
        Matrix::build_within_limits(header.shape, body::parse(&header, rest)?.canonical(header.shape)?, format)
    };
    parse().named("read_mtx")
}

fn inflated(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.into());
    }
    let mut text = Vec::new();
    match flate2::bufread::MultiGzDecoder::new(bytes).read_to_end(&mut text) {
        Ok(_) => Ok(text.into()),
        Err(fault) if fault.kind() == io::ErrorKind::OutOfMemory => {
            Err(error!(Memory, "the text does not fit in memory"))
        }
        Err(fault) => Err(error!(Value, "line {}: the gzip stream is damaged: {fault}", text::count_lines(&text) + 1)),
    }
}

/// PowerShell saves UTF-16.
fn decoded(bytes: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return bytes,
    };
    String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).into_bytes().into()
}

//! Writing: to a new file, which takes the old one's place once it is whole.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use ruda_core::{DType, Device, Kind, Named, Result, c128};
use ruda_tensor::Tensor;

use super::FileError;
use crate::{Matrix, cpu::elements};

/// Writes every entry, with the digits that read back exactly. A name that ends in `.gz` is gzipped.
pub fn write_mtx(path: impl AsRef<Path>, a: &Matrix) -> Result<(), FileError> {
    let (path, is_complex) = (path.as_ref(), a.dtype().kind() == Kind::Complex);
    let arrays = || -> Result<_> {
        let (entries, dtype) = (a.to(Device::Cpu)?.entries()?, if is_complex { DType::C128 } else { DType::F64 });
        Ok([entries.rows.astype(DType::I64)?, entries.columns.astype(DType::I64)?, entries.values.astype(dtype)?])
    };
    let arrays = arrays().named("write_mtx").map_err(FileError::Matrix)?;
    let write = |file: &File| match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        true => write_text(GzEncoder::new(file, Compression::fast()), a.shape, &arrays)?.finish().map(drop),
        false => write_text(file, a.shape, &arrays).map(drop),
    };
    replace(path, write).map_err(FileError::Io)
}

fn replace(path: &Path, write: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    // A pipe or a device has no place to take.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(&File::create(path)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    let new = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    old.map_or(Ok(()), |old| new.as_file().set_permissions(old.permissions()))?;
    write(new.as_file())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|refusal| refusal.error)
}

fn write_text<W: Write>(
    target: W,
    [height, width]: [usize; 2],
    [rows, columns, values]: &[Tensor; 3],
) -> io::Result<W> {
    let (mut text, is_complex) = (BufWriter::with_capacity(1 << 16, target), values.dtype() == DType::C128);
    writeln!(text, "%%MatrixMarket matrix coordinate {} general", if is_complex { "complex" } else { "real" })?;
    writeln!(text, "{height} {width} {}", values.size())?;
    for (entry, (row, column)) in elements::<i64>(rows).iter().zip(elements::<i64>(columns)).enumerate() {
        write!(text, "{} {}", row + 1, column + 1)?;
        match is_complex.then(|| elements::<c128>(values)[entry]) {
            Some(value) => writeln!(text, " {:?} {:?}", value.re, value.im)?,
            None => writeln!(text, " {:?}", elements::<f64>(values)[entry])?,
        }
    }
    text.into_inner().map_err(io::IntoInnerError::into_error)
}

//! A model's files, and the arrays in them.

use std::{
    collections::HashMap,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    slice,
    sync::Arc,
    time::SystemTime,
};

use prost::bytes::Bytes;
use ruda_core::{DType, Device, Dims, Error, Layout, Result, Shape, ensure, error};
use ruda_tensor::Tensor;

use super::proto;
use crate::{Constant, Spec};

/// The large arrays of a longer file stay in it until a plan wants them, so that none is held beside its packed copy.
const READ_AT_ONCE_BYTES: u64 = 16 << 20;
const SMALL_BYTES: usize = 4096;

pub(super) fn dtype_of(code: i64) -> Result<DType> {
    use DType::*;
    let known = [(1, F32), (2, U8), (3, I8), (4, U16), (5, I16), (6, I32), (7, I64), (9, Bool), (10, F16), (11, F64)];
    let found =
        known.into_iter().chain([(12, U32), (13, U64), (14, C64), (15, C128), (16, BF16)]).find(|own| own.0 == code);
    let refusal =
        || error!(Unsupported, "ONNX's data type {code} is none of Ruda's, which has no strings, float8 or int4");
    found.map(|own| own.1).ok_or_else(refusal)
}

struct Source {
    file: File,
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |why| error!(Value, "cannot read {}: {why}", path.display())
}

impl Source {
    fn open(path: &Path) -> Result<Arc<Self>> {
        ensure!(path.metadata().map_err(unreadable(path))?.is_file(), Value, "{} is not a file", path.display());
        let file = File::open(path).map_err(unreadable(path))?;
        let source = Self { file, path: path.into(), stamp: (0, None) };
        Ok(Arc::new(Self { stamp: source.stamp()?, ..source }))
    }

    fn stamp(&self) -> Result<(u64, Option<SystemTime>)> {
        self.file.metadata().map(|now| (now.len(), now.modified().ok())).map_err(unreadable(&self.path))
    }

    fn read(&self, offset: u64, spec: &Spec) -> Result<Tensor> {
        ensure!(
            self.stamp()? == self.stamp,
            Value,
            "{} has changed since it was loaded; load it again",
            self.path.display()
        );
        filled(spec, |bytes| self.file.read_exact_at(bytes, offset).map_err(unreadable(&self.path)))
    }
}

fn filled(spec: &Spec, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Tensor> {
    let tensor = Tensor::zeros(&spec.shape, spec.dtype, Device::Cpu)?;
    // SAFETY: the tensor is new and contiguous, and any bytes are elements.
    fill(unsafe { slice::from_raw_parts_mut(tensor.address() as *mut u8, spec.size() * spec.dtype.size()) })?;
    Ok(tensor)
}

pub(super) struct Files {
    model: Arc<Source>,
    pub(super) contents: Bytes,
    others: HashMap<String, Arc<Source>>,
    count: usize,
}

impl Files {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let model = Source::open(path)?;
        let contents = match model.stamp.0 {
            ..=READ_AT_ONCE_BYTES => std::fs::read(path).map(Bytes::from),
            // SAFETY: the map is only read, and only while the model is being loaded.
            _ => unsafe { memmap2::Mmap::map(&model.file) }.map(Bytes::from_owner),
        };
        Ok(Self { contents: contents.map_err(unreadable(path))?, model, others: HashMap::new(), count: 0 })
    }

    pub(super) fn constant(&mut self, tensor: &proto::Tensor) -> Result<Constant> {
        self.read(tensor).map_err(|why| Error::new(why.kind(), format!("in the tensor {:?}, {why}", tensor.name)))
    }

    fn read(&mut self, tensor: &proto::Tensor) -> Result<Constant> {
        let shape: Option<Shape> = tensor.dims.iter().map(|&len| len.try_into().ok()).collect();
        let shape = shape.ok_or_else(|| error!(Value, "{} is no shape", Dims(&tensor.dims)))?;
        let spec = Spec { dtype: dtype_of(tensor.data_type.into())?, shape };
        let bytes = Layout::contiguous(&spec.shape)?.size() * spec.dtype.size();
        let check = |stored: u64| {
            ensure!(
                stored == bytes as u64,
                Value,
                "{} {} takes {bytes} bytes, and there are {stored}",
                Dims(&spec.shape),
                spec.dtype
            );
            Ok::<(), Error>(())
        };
        let (source, offset) = match tensor.location {
            1 => {
                let (source, offset, len) = self.external(&tensor.external, bytes as u64)?;
                check(len).map(|()| (source, offset))?
            }
            _ if !tensor.raw.is_empty() => {
                check(tensor.raw.len() as u64)?;
                (self.model.clone(), (tensor.raw.as_ptr() as usize - self.contents.as_ptr() as usize) as u64)
            }
            _ => {
                let parts = listed(tensor, spec.dtype);
                check(parts.len() as u64)?;
                return self.held(filled(&spec, |bytes| {
                    bytes.copy_from_slice(&parts);
                    Ok(())
                })?);
            }
        };
        if bytes <= SMALL_BYTES || source.stamp.0 <= READ_AT_ONCE_BYTES {
            return self.held(source.read(offset, &spec)?);
        }
        Ok(Constant::new(self.next_identity(), spec.clone(), move || source.read(offset, &spec)))
    }

    fn held(&mut self, tensor: Tensor) -> Result<Constant> {
        if tensor.size() * tensor.dtype().size() <= SMALL_BYTES {
            return Constant::of(&tensor);
        }
        Ok(Constant::new(self.next_identity(), Spec::of(&tensor), move || Ok(tensor.clone())))
    }

    fn next_identity(&mut self) -> String {
        self.count += 1;
        format!("weight {}", self.count)
    }

    /// The file, the offset and the length.
    fn external(&mut self, entries: &[proto::Entry], bytes: u64) -> Result<(Arc<Source>, u64, u64)> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key, default| {
            entry(key).map_or(Ok(default), |text| text.parse().map_err(|_| error!(Value, "{text:?} is no {key}")))
        };
        let (name, offset, len) =
            (entry("location").unwrap_or_default(), number("offset", 0u64)?, number("length", bytes)?);
        if !self.others.contains_key(name) {
            self.others.insert(name.into(), Source::open(&beside(&self.model.path, name)?)?);
        }
        let source = self.others[name].clone();
        ensure!(
            offset.saturating_add(len) <= source.stamp.0,
            Value,
            "{name} ends before byte {}",
            offset.saturating_add(len)
        );
        Ok((source, offset, len))
    }
}

/// Links are followed. Where the model is one too, as in a hub's cache, its target's folder is also its own.
fn beside(model: &Path, name: &str) -> Result<PathBuf> {
    let outside = || error!(Value, "the weights in {name:?} are outside the model's folder");
    let is_plain = |part| matches!(part, std::path::Component::Normal(_) | std::path::Component::CurDir);
    ensure!(Path::new(name).components().all(is_plain), Value, "{}", outside());
    let resolved = |path: &Path| path.canonicalize().map_err(unreadable(path));
    let folder = resolved(model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))?;
    let (path, model) = (resolved(&folder.join(name))?, resolved(model)?);
    let is_inside = path.starts_with(&folder) || path.parent() == model.parent();
    is_inside.then_some(path).ok_or_else(outside)
}

/// The bytes of elements that are in one of the typed lists, where a narrow one takes a whole entry.
fn listed(tensor: &proto::Tensor, dtype: DType) -> Vec<u8> {
    let low = |word: u64| word.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 | DType::C64 => tensor.floats.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 | DType::C128 => tensor.doubles.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => tensor.int64s.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => tensor.uint64s.iter().flat_map(|&x| low(x)).collect(),
        _ => tensor.int32s.iter().flat_map(|&x| low(x as u64)).collect(),
    }
}

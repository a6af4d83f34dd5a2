//! What a kernel is compiled from: an entry point in `kernels/ascend/`, its shapes and its attributes.

use std::{
    hash::{Hash, Hasher},
    iter,
};

use ruda_core::{DType, Shape};
use serde_json::{Value, json};

/// A Python file under `kernels/ascend/`.
#[derive(Debug)]
pub struct Module {
    /// Its path from there.
    pub path: &'static str,
    /// Its source.
    pub text: &'static str,
    /// The files that it imports.
    pub imports: &'static [&'static Module],
}

/// Embeds a [`Module`], given its path and its imports.
#[macro_export]
macro_rules! te_module {
    ($path:literal $(, $import:expr)*) => {
        $crate::Module {
            path: $path,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernels/ascend/", $path)),
            imports: &[$(&$import),*],
        }
    };
}

impl Module {
    /// One of its entry points.
    pub const fn entry(&'static self, name: &'static str) -> Entry {
        Entry { module: self, name }
    }

    /// Adds the paths and sources of the imports, and then its own.
    fn list(&self, listed: &mut Vec<[&'static str; 2]>) {
        if listed.iter().all(|[path, _]| *path != self.path) {
            self.imports.iter().for_each(|import| import.list(listed));
            listed.push([self.path, self.text]);
        }
    }
}

/// A function that builds a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    module: &'static Module,
    name: &'static str,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.module.path, self.name) == (other.module.path, other.name)
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A dense array. A bool is a uint8 to TE.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Description {
    /// Its lengths.
    pub shape: Shape,
    /// Its elements' type.
    pub dtype: DType,
}

/// One instance of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// What builds it.
    pub entry: Entry,
    /// What it reads.
    pub inputs: Vec<Description>,
    /// What it writes.
    pub outputs: Vec<Description>,
    /// The entry point's keyword arguments, as an object.
    pub attributes: Value,
}

impl Signature {
    /// What the compiler's process is sent, with a name that is unique to all of it and to `salt`.
    pub(crate) fn request(&self, salt: &[&str]) -> (String, Value) {
        let describe = |arrays: &[Description]| -> Vec<_> {
            let dtype = |dtype: DType| if dtype == DType::Bool { DType::U8 } else { dtype }.name();
            arrays.iter().map(|array| json!({"shape": array.shape[..], "dtype": dtype(array.dtype)})).collect()
        };
        let mut modules = Vec::new();
        self.entry.module.list(&mut modules);
        let (entry, inputs, outputs) = (self.entry.name, describe(&self.inputs), describe(&self.outputs));
        let call = json!([entry, inputs, outputs, self.attributes]).to_string();
        let parts = salt.iter().chain(modules.as_flattened()).copied().chain(iter::once(&*call));
        let name = format!("{entry}_{}", ruda_cache::fingerprint(parts));
        let request = json!({
            "name": name, "modules": modules, "entry": entry, "inputs": inputs, "outputs": outputs,
            "attributes": self.attributes,
        });
        (name, request)
    }
}

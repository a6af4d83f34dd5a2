//! What TE makes of a kernel: `NAME.o`, and `NAME.json`, which ACL leaves to us.

use std::{fs, path::Path};

use ruda_core::{Result, ensure, error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const AI_CORE_MAGIC: &str = "RT_DEV_BINARY_MAGIC_ELF";
const MOST_BLOCKS: u32 = 65535;
const MOST_WORKSPACES: usize = 16;

/// A compiled kernel.
pub struct Binary {
    pub(crate) code: Vec<u8>,
    pub(crate) metadata: Metadata,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) kernel_name: String,
    pub(crate) block_dim: u32,
    magic: String,
    /// For each pointer, whether its memory must be cleared first.
    #[serde(default)]
    pub(crate) parameters: Vec<Flag>,
    #[serde(default)]
    pub(crate) workspace: Workspace,
    /// Each release of CANN has more.
    #[serde(flatten)]
    pub(crate) others: Map<String, Value>,
}

/// A number in older releases, and null or an object in newer ones.
#[derive(Deserialize, Serialize)]
pub(crate) struct Flag(Value);

impl Flag {
    pub(crate) fn is_set(&self) -> bool {
        !self.0.is_null() && self.0 != 0
    }
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Workspace {
    #[serde(default)]
    pub(crate) size: Vec<usize>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Binary {
    /// Reads `NAME.json` and the `NAME.o` beside it, given either.
    pub fn read(path: &Path) -> Result<Self> {
        let read = |extension| {
            let path = path.with_extension(extension);
            fs::read(&path).map_err(|error| error!(Value, "cannot read {}: {error}", path.display()))
        };
        let metadata = read("json")?;
        let described = Self::parse(Vec::new(), &metadata, &path.with_extension("json").display().to_string())?;
        Ok(Self { code: read("o")?, ..described })
    }

    /// The same from the files' contents. `name` is for the errors.
    pub fn parse(code: Vec<u8>, metadata: &[u8], name: &str) -> Result<Self> {
        let metadata: Metadata = serde_json::from_slice(metadata)
            .map_err(|error| error!(Value, "{name} does not describe a TE kernel: {error}"))?;
        let Metadata { magic, block_dim, workspace, .. } = &metadata;
        ensure!(magic == AI_CORE_MAGIC, Value, "{name} has magic {magic}, and only {AI_CORE_MAGIC} can be launched");
        ensure!(
            (1..=MOST_BLOCKS).contains(block_dim),
            Value,
            "{name} has blockDim {block_dim}, not 1 to {MOST_BLOCKS}"
        );
        let is_sane = workspace.size.len() <= MOST_WORKSPACES && workspace.size.iter().all(|&size| size >> 40 == 0);
        ensure!(is_sane, Value, "{name} asks for workspaces of {:?} bytes", workspace.size);
        Ok(Self { code, metadata })
    }

    /// The contents of `NAME.o` and `NAME.json`.
    pub fn into_files(self) -> [Vec<u8>; 2] {
        [self.code, serde_json::to_vec_pretty(&self.metadata).expect("it was read from JSON")]
    }

    /// A digest of all that a launch depends on.
    pub(crate) fn fingerprint(&self) -> String {
        let Metadata { kernel_name, block_dim, parameters, workspace, .. } = &self.metadata;
        let launch = serde_json::json!([kernel_name, block_dim, parameters, workspace.size]).to_string();
        ruda_cache::fingerprint([&self.code, launch.as_bytes()])
    }
}

//! Finding CANN's libraries.

use std::{env, error::Error as _, mem, path::PathBuf};

use libloading::Library;
use ruda_core::{Result, error};

use crate::acl::Api;

const NAME: &str = "libascendcl.so";
/// What CANN's `set_env.sh` and Huawei's samples set.
const VARIABLES: [&str; 4] = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_AICPU_PATH", "DDK_PATH"];
const INSTALLATIONS: [&str; 4] = ["ascend-toolkit/latest", "nnrt/latest", "nnae/latest", ""];
const FOLDERS: [&str; 3] = ["lib64", "runtime/lib64", "acllib/lib64"];

/// The bare name comes first, so that a copy which pyACL has loaded is the one that is shared.
pub(crate) fn candidates(name: &str) -> impl Iterator<Item = PathBuf> {
    let homes = [env::home_dir().map(|home| home.join("Ascend")), Some("/usr/local/Ascend".into())];
    let installed = homes.into_iter().flatten().flat_map(|home| INSTALLATIONS.map(|name| home.join(name)));
    let roots = VARIABLES.iter().filter_map(env::var_os).filter(|root| !root.is_empty()).map(PathBuf::from);
    let files = roots.chain(installed).flat_map(move |root| FOLDERS.map(|folder| root.join(folder).join(name)));
    [name.into()].into_iter().chain(files.filter(|file| file.exists()))
}

pub(crate) fn load() -> Result<Api> {
    let mut refusal = None;
    for path in candidates(NAME) {
        // SAFETY: loading runs only Huawei's initialisers, and the library is kept for good.
        match unsafe { Library::new(&path).and_then(|library| Api::of(&mem::ManuallyDrop::new(library))) } {
            Ok(api) => return Ok(api),
            Err(error) => {
                let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
                if !reason.starts_with(&format!("{NAME}: cannot open")) {
                    refusal.get_or_insert(format!("{} cannot be loaded: {reason}", path.display()));
                }
            }
        }
    }
    Err(match refusal {
        Some(refusal) => error!(Device, "{refusal}. Install the Ascend driver, and source CANN's set_env.sh"),
        None => error!(
            Device,
            "no Ascend runtime: {NAME} is not on the loader's path, under {}, or in ~/Ascend or /usr/local/Ascend. \
             Install CANN from https://www.hiascend.com and source its set_env.sh, or set RUDA_ASCEND=model",
            VARIABLES.join(", ")
        ),
    })
}

//! Where Python's packages are, since pip puts NVRTC, NCCL and MPI off the loader's path.

use std::path::PathBuf;

use parking_lot::Mutex;

static DIRECTORIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds folders, such as `site-packages`, that may hold the wheels of NVRTC, NCCL or MPI.
pub fn add_package_directories(directories: impl IntoIterator<Item = PathBuf>) {
    DIRECTORIES.lock().extend(directories);
}

/// Those that have been added.
pub fn package_directories() -> Vec<PathBuf> {
    DIRECTORIES.lock().clone()
}

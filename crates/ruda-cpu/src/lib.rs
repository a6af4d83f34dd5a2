//! The CPU runtime: instruction sets, SIMD vectors, threads and host memory. No operators.

#[cfg(not(unix))]
compile_error!("Ruda's host memory and threads need a Unix system");

mod copy;
mod isa;
mod machine;
pub mod math;
pub mod memory;
mod packages;
mod process;
mod scratch;
pub mod simd;
mod threads;
mod transpose;

pub use copy::{copy_past_cache, copy_run, copy_runs, publish_copies};
pub use isa::{Isa, MultiplyAdd, streamed, vectorized, vectorized_with};
pub use machine::{l2_cache_bytes, memory_limit, processor_name};
pub use packages::{add_package_directories, package_directories};
pub use process::{PerProcess, fork_generation};
pub use scratch::{SCRATCH_BYTES, with_scratch};
pub use threads::{free_threads, num_threads, parallel_for, set_num_threads, try_parallel_for, try_parallel_ranges};
pub use transpose::{transpose, transpose_square};

/// Reports a bad `RUDA_CPU_ISA` or `RUDA_NUM_THREADS`.
pub fn check_environment() -> ruda_core::Result<()> {
    Isa::current()?;
    num_threads().map(drop)
}

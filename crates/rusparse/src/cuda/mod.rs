//! The CUDA backend.

pub(crate) mod product;
pub(crate) mod spgemm;
pub(crate) mod triangular;

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{Stream, Tensor};
pub(crate) use triangular as factor;

const THREADS: usize = 256;

static KERNELS: KernelTable<Instance> = KernelTable::new();

/// With the macros that `sparse.cuh` and its own file describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kernel {
    Tiles { lanes: usize, steps: usize, block_columns: usize, lists_rows: bool },
    Carries,
    Ell,
    Diagonal,
    Order,
    Substitute { lanes: usize },
    Factor { is_cholesky: bool },
    Classify,
    Merge { lanes: usize, cursors: usize, fills: bool },
    Mark { fills: bool },
    Sample { lanes: usize },
    Tridiagonal,
    Place,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    kernel: Kernel,
    dtype: DType,
    index: DType,
}

impl Template for Instance {
    fn source(&self) -> Source {
        let source = match self.kernel {
            Kernel::Tiles { lanes, steps, block_columns, lists_rows } => {
                let source = Source::new(kernel_file!("rusparse/tiles.cu"), "multiply_tiles").define("LANES", lanes);
                source.define("STEPS", steps).define("BLOCK_COLUMNS", block_columns).define("LISTS_ROWS", lists_rows)
            }
            Kernel::Carries => Source::new(kernel_file!("rusparse/carries.cu"), "add_carries"),
            Kernel::Ell => Source::new(kernel_file!("rusparse/ell.cu"), "multiply_ell"),
            Kernel::Diagonal => Source::new(kernel_file!("rusparse/analyse.cu"), "find_diagonal"),
            Kernel::Order => Source::new(kernel_file!("rusparse/analyse.cu"), "order_rows"),
            Kernel::Substitute { lanes } => {
                Source::new(kernel_file!("rusparse/substitute.cu"), "substitute").define("LANES", lanes)
            }
            Kernel::Factor { is_cholesky } => {
                Source::new(kernel_file!("rusparse/factor.cu"), "factor").define("IS_CHOLESKY", is_cholesky)
            }
            Kernel::Classify => Source::new(kernel_file!("rusparse/classify.cu"), "classify_rows"),
            Kernel::Mark { fills } => Source::new(kernel_file!("rusparse/mark.cu"), "mark_rows").define("FILLS", fills),
            Kernel::Merge { lanes, cursors, fills } => {
                let source = Source::new(kernel_file!("rusparse/merge.cu"), "merge_rows").define("LANES", lanes);
                source.define("CURSORS", cursors).define("FILLS", fills)
            }
            Kernel::Sample { lanes } => {
                Source::new(kernel_file!("rusparse/sample.cu"), "sample").define("LANES", lanes)
            }
            Kernel::Place => Source::new(kernel_file!("rusparse/place.cu"), "place"),
            Kernel::Tridiagonal => Source::new(kernel_file!("rusparse/tridiagonal.cu"), "eliminate"),
        };
        let headers = [
            kernel_file!("rusparse/sparse.cuh"),
            kernel_file!("rusparse/product.cuh"),
            kernel_file!("ruda/fault.cuh"),
            kernel_file!("ruda/warp.cuh"),
            kernel_file!("ruprim/number.cuh"),
        ];
        let source = headers.into_iter().fold(source, Source::header);
        source.define("TYPE", type_name(self.dtype)).define("INDEX", type_name(self.index))
    }
}

/// A kernel's `Problem`: the addresses of what it reads, or null; those of what it writes; and then some words.
struct Problem<'a> {
    read: &'a [Option<&'a Tensor>],
    written: &'a [&'a Tensor],
    words: &'a [usize],
}

impl Kernel {
    fn of(self, values: &Tensor, indices: &Tensor) -> Instance {
        Instance { kernel: self, dtype: values.dtype(), index: indices.dtype() }
    }
}

impl Instance {
    /// # Safety
    /// The problem is as the kernel's file says, and these threads are those that it expects.
    unsafe fn launch(self, threads: usize, problem: Problem) -> Result<()> {
        // SAFETY: by the contract.
        unsafe { self.launch_sharing(threads, 0, problem) }
    }

    /// The same, with so many bytes of shared memory for each block.
    unsafe fn launch_sharing(self, threads: usize, shared_memory: usize, problem: Problem) -> Result<()> {
        let Problem { read, written, words } = problem;
        if threads == 0 {
            return Ok(());
        }
        let stream = Stream::prepared(read.iter().flatten().copied(), written)?.cuda()?;
        let addresses = read.iter().map(|x| x.map_or(0, Tensor::address)).chain(written.iter().map(|x| x.address()));
        let mut packed = [0; 24];
        packed.iter_mut().zip(addresses.chain(words.iter().copied())).for_each(|(slot, word)| *slot = word);
        let launch = Launch::linear(threads.div_ceil(THREADS), THREADS, shared_memory);
        // SAFETY: by the contract; the tensors' use is announced.
        unsafe { KERNELS.get(stream.gpu(), self)?.launch(stream, launch, &[Argument::of(&packed)]) }
    }
}

pub(crate) fn place(x: &Tensor, positions: &Tensor, values: &Tensor) -> Result<()> {
    assert!(values.dtype() == x.dtype() && values.size() == positions.size() && values.is_contiguous());
    let problem = Problem { read: &[positions, values].map(Some), written: &[x], words: &[values.size()] };
    let instance = Instance { kernel: Kernel::Place, dtype: x.dtype().bits(), index: positions.dtype() };
    // SAFETY: this is the problem of `place.cu`, and the caller's positions are in range.
    unsafe { instance.launch(values.size(), problem) }
}

pub(crate) mod sddmm {
    use super::*;
    use crate::entries::Entries;

    pub(crate) fn sample(entries: &Entries, x: &Tensor, y: &Tensor, out: &Tensor) -> Result<()> {
        let (depth, read) = (x.shape()[1], &[&entries.rows, &entries.columns, x, y].map(Some));
        let lanes = (depth / 4).next_power_of_two().min(32);
        let problem = Problem { read, written: &[out], words: &[entries.len(), depth] };
        // SAFETY: this is the problem of `sample.cu`.
        unsafe { Kernel::Sample { lanes }.of(x, &entries.rows).launch(entries.len() * lanes, problem) }
    }
}

pub(crate) mod tridiagonal {
    use super::*;

    /// `work` is as on the CPU, but `[4, side, systems]`.
    pub(crate) fn solve(work: &Tensor, systems: usize, side: usize) -> Result<()> {
        let reporter = ruda_cuda::Gpu::get(work.device().index())?.reporter(crate::tridiagonal::singular)?;
        // SAFETY: a reporter is two pointers, and this is the problem of `tridiagonal.cu`.
        unsafe {
            let [mailbox, fault]: [usize; 2] = std::mem::transmute(reporter);
            let problem = Problem { read: &[], written: &[work], words: &[systems, side, mailbox, fault] };
            Instance { kernel: Kernel::Tridiagonal, dtype: work.dtype(), index: DType::I64 }.launch(systems, problem)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles() {
        let kernels = [
            Kernel::Tiles { lanes: 1, steps: 1024, block_columns: 0, lists_rows: true },
            Kernel::Tiles { lanes: 3, steps: 341, block_columns: 2, lists_rows: false },
            Kernel::Tiles { lanes: 32, steps: 64, block_columns: 0, lists_rows: false },
            Kernel::Ell,
            Kernel::Diagonal,
            Kernel::Sample { lanes: 8 },
            Kernel::Carries,
            Kernel::Order,
            Kernel::Substitute { lanes: 4 },
            Kernel::Factor { is_cholesky: false },
            Kernel::Factor { is_cholesky: true },
            Kernel::Merge { lanes: 32, cursors: 2, fills: true },
            Kernel::Merge { lanes: 4, cursors: 1, fills: false },
            Kernel::Classify,
            Kernel::Mark { fills: true },
            Kernel::Mark { fills: false },
            Kernel::Tridiagonal,
            Kernel::Place,
        ];
        let compile = |job: usize| {
            let real = if job / 2 < 6 { DType::BF16 } else { DType::F32 };
            let (dtype, index, arch) = [(real, DType::I32, 90), (DType::C128, DType::I64, 75)][job % 2];
            Instance { kernel: kernels[job / 2], dtype, index }.source().build(ruda_cuda::Arch(arch)).map(drop)
        };
        ruda_cpu::try_parallel_for(2 * kernels.len(), compile).unwrap_or_else(|error| panic!("{error}"));
    }
}

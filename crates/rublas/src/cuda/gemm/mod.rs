//! Matrix multiplication on CUDA.

mod arguments;
mod catalogue;
mod config;
pub(crate) mod gathered;
pub(crate) mod grouped;
mod instance;
mod kernels;
mod operand;
pub(crate) mod windowed;

use std::borrow::Cow;

use arguments::{Addressing, Arguments, BATCH_AXES, Offsets, Split};
pub use catalogue::common_kernels;
pub(crate) use config::Config;
use instance::Instance;
use kernels::Kernel;
use operand::Operand;
use ruda_core::{Axes, Result, Scalar, error, offsets_at};
use ruda_cuda::{Argument, KernelTable, Launch, Stream, TensorMap};

use crate::gemm::{Matrix, Problem};

static KERNELS: KernelTable<Instance> = KernelTable::new();

fn oriented(problem: &Problem, transposed: bool) -> Cow<'_, Problem> {
    let mut problem = Cow::Borrowed(problem);
    if transposed {
        problem.to_mut().transpose();
    }
    problem
}

/// # Safety
/// `config` suits the problem, whose matrices stay valid until the work finishes, as do the config's
/// workspace bytes at `workspace`.
pub(crate) unsafe fn launch(problem: &Problem, config: Config, workspace: usize, stream: Stream) -> Result<()> {
    let original = oriented(problem, config.transposed);
    let mut problem = Cow::Borrowed(&*original);
    let [mut used, copies @ ..] = config.workspace_layout(&original);
    for (input, bytes) in Operand::inputs(&original).into_iter().zip(copies).filter(|copy| copy.1 > 0) {
        // SAFETY: by the contract; this part of the workspace is the copy's.
        unsafe { input.copy_aligned(workspace + used, problem.to_mut(), stream)? };
        used += bytes;
    }
    if problem.batch.len() <= BATCH_AXES {
        // SAFETY: by the contract.
        return unsafe { launch_parts(&problem, config, Addressing::Strided, workspace, stream) };
    }
    // The longest axes go to the kernel.
    problem.to_mut().batch.sort_by_key(|axis| axis.len);
    let (outer, inner) = problem.batch.split_at(problem.batch.len() - BATCH_AXES);
    (0..outer.iter().map(|axis| axis.len).product()).try_for_each(|index| {
        let [a, b, c, out] = offsets_at(outer, index);
        let (a, b, c, out) =
            (problem.a.offset(a), problem.b.offset(b), problem.c.map(|m| m.offset(c)), problem.out.offset(out));
        // SAFETY: by the contract; these are some of the problem's products.
        unsafe {
            launch_parts(
                &Problem { batch: Axes::from_slice(inner), a, b, c, out, ..*problem },
                config,
                Addressing::Strided,
                workspace,
                stream,
            )
        }
    })
}

/// The contract is that of [`launch`], for an oriented, aligned problem with few batch axes.
unsafe fn launch_parts(
    problem: &Problem,
    config: Config,
    addressing: Addressing,
    workspace: usize,
    stream: Stream,
) -> Result<()> {
    let [m, n, k] = problem.sizes();
    if config.parts == 1 || k == 0 {
        // SAFETY: by the contract.
        return unsafe {
            launch_kernel(problem, config.kernel, Split { parts: 1, depth: k, stride: 0 }, addressing, stream)
        };
    }
    let depth = k.div_ceil(config.parts).next_multiple_of(config.kernel.depth(problem));
    let split = Split { parts: k.div_ceil(depth), depth, stride: problem.batch_count() * m * n };
    let partial = partial_problem(problem, workspace);
    let mut total = Problem { a: Matrix { columns: n, ..partial.out }, ..problem.clone() };
    total.batch.iter_mut().zip(&partial.batch).for_each(|(axis, sums)| axis.strides[0] = sums.strides[3]);

    let reduce = KERNELS.get(stream.gpu(), Instance::reduce(problem))?;
    let most_sharers = 1024 / split.stride.next_power_of_two().min(32);
    let sharers = split.parts.div_ceil(8).next_power_of_two().min(most_sharers);
    let width = (256 / sharers).max(1024 / most_sharers);
    let launch =
        Launch { block: [width as u32, sharers as u32, 1], ..Launch::linear(split.stride.div_ceil(width), 1, 0) };
    // SAFETY: by the contract; the workspace holds every part's sums, and the argument is `gemm_reduce.cu`'s.
    unsafe {
        launch_kernel(&partial, config.kernel, split, addressing, stream)?;
        reduce.launch(stream, launch, &[Argument::of(&Arguments::new(&total, split, Addressing::Strided))])
    }
}

/// The problem that leaves its bare sums in the workspace.
fn partial_problem(problem: &Problem, workspace: usize) -> Problem {
    let [m, n, _] = problem.sizes();
    let out = Matrix::row_major(workspace, problem.sum, m, n, n);
    let mut partial =
        Problem { out, c: None, alpha: Scalar::Int(1), residual: None, activation: None, ..problem.clone() };
    let mut step = m * n;
    for axis in partial.batch.iter_mut().rev() {
        axis.strides[3] = step as isize;
        step *= axis.len;
    }
    partial
}

/// The contract is that of [`launch_parts`].
unsafe fn launch_kernel(
    problem: &Problem,
    kernel: Kernel,
    split: Split,
    addressing: Addressing,
    stream: Stream,
) -> Result<()> {
    let limits = &stream.gpu().limits;
    let mut instance = Instance::new(kernel, problem, split.parts > 1, limits)
        .ok_or_else(|| error!(Value, "the config \"{kernel}\" needs more shared memory than the device has"))?;
    let mut tiles = kernel.tiles(problem) * split.parts;
    match addressing {
        Addressing::Strided => {}
        Addressing::Grouped(Offsets { dtype, .. }) => {
            (instance.offsets, tiles) = (Some(dtype), grouped::most_tiles(problem, kernel))
        }
        Addressing::Windowed(windows) => instance.window_rank = Some(windows.rank()),
        Addressing::Gathered(_) => instance.window_rank = Some(3),
    }
    let blocks = match kernel {
        Kernel::Wgmma { .. } => tiles.min(limits.multiprocessors - limits.multiprocessors % kernel.cluster()),
        Kernel::Direct { lanes } => tiles.div_ceil(kernel.threads() / usize::from(lanes)).min(1 << 20),
        _ => tiles,
    };
    let launch = Launch::linear(blocks, kernel.threads(), instance.shared_memory);
    let (a_box_rows, wide_stores) = (instance.a_box_rows, instance.wide_stores);
    let (function, arguments) = (KERNELS.get(stream.gpu(), instance)?, Arguments::new(problem, split, addressing));
    if !matches!(kernel, Kernel::Wgmma { .. }) {
        // SAFETY: by the contract; these kernels take the problem alone.
        return unsafe { function.launch(stream, launch, &[Argument::of(&arguments)]) };
    }
    let [a, b] = Operand::inputs(problem);
    let a = match addressing {
        Addressing::Windowed(windows) => windows.tensor_map(stream.gpu(), a_box_rows)?,
        _ => a.tensor_map(stream, a_box_rows)?,
    };
    let b = b.tensor_map(stream, 64)?;
    let out = if wide_stores { Operand::output(problem).tensor_map(stream, 16)? } else { TensorMap::UNUSED };
    let arguments = [Argument::of(&a), Argument::of(&b), Argument::of(&out), Argument::of(&arguments)];
    // SAFETY: by the contract; the arguments are those of `gemm_wgmma.cu`.
    unsafe { function.launch(stream, launch, &arguments) }
}

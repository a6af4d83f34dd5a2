//! Attention over pages. The tables stay on the device, where one kernel checks them and the others clamp them.

use ruda_core::{DType, Result, ensure};
use ruda_cuda::{Argument, Launch, Reporter};
use ruda_tensor::{Stream, Tensor, cuda::Divisor};

use super::{
    Arguments, Instance, KERNELS, Kernel, MAX_ROWS, PLAIN_THREADS,
    arguments::{Pages, aligned},
    is_aligned, launch_in_parts, limits_of, mma_tiling, parts_for, shared_memory, suits_tiles,
};
use crate::{
    attention::{Problem, Sizes, Tables, bad_length, bad_offset, bad_page},
    cuda::address_or_null,
};

/// A warp of the plain kernel keeps a head in its registers.
const MAX_PLAIN_DEPTH: usize = 1024;

struct Checked {
    instance: Instance,
    arguments: Arguments,
    faults: [Reporter; 3],
    sequences: usize,
    capacity: usize,
    /// In the kernels' dtype, which may have taken copies.
    _tables: Vec<Tensor>,
}

/// Announces the use of every tensor, and queues the check of the tables. `other` is the result, or the new values.
fn check(problem: &Problem, tables: &Tables, other: &Tensor, written: &[&Tensor]) -> Result<Checked> {
    let (sequences, [count, size]) = (tables.lengths.size(), [0, 2].map(|axis| problem.k.shape()[axis]));
    let (capacity, Sizes { heads, queries, .. }) =
        (tables.pages.shape()[1].saturating_mul(size).min(MAX_ROWS), problem.sizes());
    ensure!(
        count.max(size).max(sequences).max(heads * queries) <= MAX_ROWS,
        Unsupported,
        "there are too many pages or tokens for one launch"
    );
    let given = [Some(tables.pages), Some(tables.lengths), tables.offsets];
    let index = if given.iter().flatten().all(|table| table.dtype() == DType::I32) { DType::I32 } else { DType::I64 };
    let read = |table: &Tensor| {
        table.astype(index).and_then(|table| if table.rank() == 1 { table.contiguous() } else { Ok(table) })
    };
    let tables = given.into_iter().flatten().map(read).collect::<Result<Vec<_>>>()?;
    let stream =
        Stream::prepared([&problem.q, &problem.k, &problem.v, other].into_iter().chain(&tables), written)?.cuda()?;
    let mut arguments = Arguments::new(problem, other, None);
    arguments.pages = Pages {
        addresses: [0, 1, 2].map(|which| address_or_null(tables.get(which))),
        table_strides: [0, 1].map(|axis| tables[0].strides()[axis]),
        size: Divisor::new(size),
        counts: [sequences, count, capacity].map(|count| count as i32),
    };
    let (gpu, instance) =
        (stream.gpu(), Instance { index: Some(index), ..Instance::new(Kernel::Plain("attention_plain"), problem) });
    let faults = [gpu.reporter(bad_offset)?, gpu.reporter(bad_length)?, gpu.reporter(bad_page)?];
    let (kernel, launch) =
        (KERNELS.get(gpu, instance.beside(Kernel::Plain("check_pages")))?, Launch::linear(sequences, PLAIN_THREADS, 0));
    // SAFETY: the arguments are those of `attention_plain.cu`, and the tensors' use is announced.
    unsafe { kernel.launch(stream, launch, &[Argument::of(&arguments), Argument::of(&faults)])? };
    Ok(Checked { instance, arguments, faults, sequences, capacity, _tables: tables })
}

/// No operand is empty. `out` is new, and is `[1, heads, tokens, E]`.
pub(crate) fn attend(problem: &Problem, tables: &Tables, out: &Tensor) -> Result<()> {
    let (limits, sizes @ Sizes { heads, key_heads, group, queries, depth, value_depth, .. }) =
        (limits_of(out)?, problem.sizes());
    let is_tiled = suits_tiles(problem, limits) && is_aligned(&problem.k) && is_aligned(&problem.v);
    ensure!(
        depth.max(value_depth) <= MAX_PLAIN_DEPTH,
        Unsupported,
        "a head can have at most {MAX_PLAIN_DEPTH} elements"
    );
    let problem = &Problem { q: if is_tiled { aligned(&problem.q)? } else { problem.q.clone() }, ..problem.clone() };
    let checked = check(problem, tables, out, &[out])?;
    let Checked { instance, arguments, sequences, capacity, .. } = checked;
    let (kernel, parts, launch) = if is_tiled {
        let wide = mma_tiling(2, sizes);
        let tiling = if group * queries > 64 * sequences && shared_memory(wide, sizes) <= limits.shared_memory {
            wide
        } else {
            mma_tiling(1, sizes)
        };
        let blocks = key_heads * (group * queries / tiling.rows() + sequences);
        // Lengths are uneven, so smaller blocks finish more nearly together.
        let parts = parts_for(blocks.div_ceil(4), capacity, limits);
        (
            Kernel::Forward(tiling),
            parts,
            Launch::linear(blocks * parts, 2 * tiling.rows(), shared_memory(tiling, sizes)),
        )
    } else {
        let parts = parts_for((heads * queries).div_ceil(16), 4 * capacity, limits);
        (
            instance.kernel,
            parts,
            Launch::linear((32 * heads * queries * parts).div_ceil(PLAIN_THREADS), PLAIN_THREADS, 0),
        )
    };
    // SAFETY: the arguments suit either kernel, and the tensors' use is announced.
    unsafe { launch_in_parts(Instance { kernel, ..instance }, arguments, launch, parts, out) }
}

/// The new keys are the problem's `q`. No operand is empty, or overlaps a cache.
pub(crate) fn append(problem: &Problem, tables: &Tables, values: &Tensor) -> Result<()> {
    let checked = check(problem, tables, values, &[&problem.k, &problem.v])?;
    let (stream, launch) =
        (Stream::current(values.device())?.cuda()?, Launch::linear(values.shape()[2], PLAIN_THREADS, 0));
    let kernel = KERNELS.get(stream.gpu(), checked.instance.beside(Kernel::Plain("append")))?;
    // SAFETY: the arguments are those of `attention_plain.cu`, and the tensors' use is announced.
    unsafe { kernel.launch(stream, launch, &[Argument::of(&checked.arguments), Argument::of(&checked.faults)]) }
}

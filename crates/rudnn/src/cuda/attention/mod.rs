//! Fused attention for the half types. Others are composed from products, but for pages, which have a plain kernel.

mod arguments;
mod backward;
mod instance;
mod paged;

use std::fmt;

use arguments::{Arguments, Heads, aligned_problem, is_aligned, tensor_map};
pub(crate) use backward::{backward, has_backward};
#[cfg(test)]
pub(super) use instance::samples;
use instance::{Instance, KERNELS, Kernel, Tiling, tile_bytes};
pub(crate) use paged::{append, attend};
use rublas::arrays::widened;
use ruda_core::Result;
use ruda_cuda::{Arch, Argument, Launch, Limits};
use ruda_tensor::{Stream, Tensor};

use super::limits_of;
use crate::attention::{Problem, Sizes};

const MAX_DEPTH: usize = 256;
/// Kernels count rows and blocks in 31 bits, and add a few such.
const MAX_ROWS: usize = 1 << 29;
/// What a kernel keeps in shared memory beside its tiles.
const BARRIER_BYTES: usize = 256;
/// The fewest keys in a part.
const PART_KEYS: usize = 256;
const PLAIN_THREADS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    tiling: Tiling,
    parts: usize,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tiling, parts } = self;
        let kind = if tiling.uses_wgmma { "wgmma" } else { "mma.sync" };
        write!(f, "{kind} {}x{}, {} stages, keys in {parts} part(s)", tiling.rows(), tiling.step, tiling.stages)
    }
}

fn suits_tiles(problem: &Problem, limits: &Limits) -> bool {
    let Sizes { batches, heads, queries, keys, depth, value_depth, .. } = problem.sizes();
    let rows = [batches, heads, queries.next_multiple_of(128)].into_iter().fold(1, usize::saturating_mul).max(keys);
    problem.q.dtype().size() == 2
        && limits.arch >= Arch::AMPERE
        && depth.max(value_depth) <= MAX_DEPTH
        && rows <= MAX_ROWS
}

fn shared_memory(tiling: Tiling, Sizes { depth, value_depth, .. }: Sizes) -> usize {
    let stage = tile_bytes(tiling.step, depth) + tile_bytes(tiling.step, value_depth);
    tile_bytes(tiling.rows(), depth) + tiling.stages * stage + if tiling.uses_wgmma { BARRIER_BYTES } else { 0 }
}

/// With the widest step that leaves registers and shared memory enough.
fn mma_tiling(groups: usize, sizes: Sizes) -> Tiling {
    Tiling {
        uses_wgmma: false,
        groups,
        step: if sizes.depth.max(sizes.value_depth) > 128 { 32 } else { 64 },
        stages: 2,
    }
}

/// As many as fill the GPU, for so many blocks and at most so many keys.
fn parts_for(blocks: usize, keys: usize, limits: &Limits) -> usize {
    (2 * limits.multiprocessors / blocks.max(1)).min(keys / PART_KEYS).max(1)
}

/// The best first. No operand is empty.
pub(crate) fn configs(problem: &Problem) -> Result<Vec<Config>> {
    let (limits, sizes, mut configs) = (limits_of(&problem.q)?, problem.sizes(), Vec::new());
    let Sizes { batches, heads, key_heads, group, queries, keys, value_depth, .. } = sizes;
    if !suits_tiles(problem, limits) {
        return Ok(configs);
    }
    let fits = |tiling: &Tiling| shared_memory(*tiling, sizes) <= limits.shared_memory;
    let seen = problem.band.keys(0..queries, keys).len();
    for tiling in (if group * queries > 64 { [2, 1] } else { [1, 2] })
        .map(|groups| mma_tiling(groups, sizes))
        .into_iter()
        .filter(fits)
    {
        let parts = parts_for(batches * key_heads * (group * queries).div_ceil(tiling.rows()), seen, limits);
        configs.extend([parts, 1].map(|parts| Config { tiling, parts }));
    }
    if limits.arch == Arch::HOPPER {
        // Small heads are held back by the exponentials, which a third warpgroup hides. It wastes more at edges.
        let is_long = queries.min(seen) >= 2048 && batches * heads * queries >= 3 * 192 * limits.multiprocessors;
        let shapes: &[_] = match value_depth {
            ..=64 if is_long => &[(3, 128), (2, 128), (2, 64)],
            ..=64 => &[(2, 128), (3, 128), (2, 64)],
            65..=128 => &[(2, 128), (2, 64)],
            _ => &[(2, 64)],
        };
        let deepest = |&(groups, step)| {
            [4, 3, 2].map(|stages| Tiling { uses_wgmma: true, groups, step, stages }).into_iter().find(fits)
        };
        let tilings = shapes.iter().filter_map(deepest).map(|tiling| Config { tiling, parts: 1 });
        let is_busy = queries > 32
            && (2 * batches * heads * queries.div_ceil(128) >= limits.multiprocessors || seen <= 4 * PART_KEYS);
        let place = if is_busy { 0 } else { configs.len() };
        configs.splice(place..place, tilings);
    }
    configs.dedup();
    Ok(configs)
}

/// The config is one of [`configs`]. The results overlap nothing.
pub(crate) fn forward(
    original: &Problem,
    Config { tiling, parts }: Config,
    out: &Tensor,
    lse: Option<&Tensor>,
) -> Result<()> {
    let (problem, dtype) = (&aligned_problem(original)?, out.dtype());
    let sizes @ Sizes { batches, heads, key_heads, group, queries, .. } = problem.sizes();
    let result =
        if is_aligned(out) { out.clone() } else { Tensor::empty(&problem.result_shape(), dtype, out.device())? };
    let (instance, arguments) =
        (Instance::new(Kernel::Forward(tiling), problem), Arguments::new(problem, &result, lse));
    let inputs = [&problem.q, &problem.k, &problem.v].into_iter().chain(&problem.mask);
    let stream = Stream::prepared(inputs, &[&result, lse.unwrap_or(&result)])?.cuda()?;
    let (gpu, memory) = (stream.gpu(), shared_memory(tiling, sizes));
    if tiling.uses_wgmma {
        let (tiles, most) = (queries.div_ceil(tiling.rows()), gpu.limits.multiprocessors);
        let paired = problem.band.high < sizes.keys as isize && batches * heads * tiles > most;
        let items = batches * heads * if paired { tiles.div_ceil(2) } else { tiles };
        let (q, k, v) = (
            tensor_map(gpu, &problem.q, tiling.rows())?,
            tensor_map(gpu, &problem.k, tiling.step)?,
            tensor_map(gpu, &problem.v, tiling.step)?,
        );
        let arguments =
            [Argument::of(&arguments), Argument::of(&q), Argument::of(&k), Argument::of(&v), Argument::of(&paired)];
        // SAFETY: the arguments are those of `attention_wgmma.cu`, and the tensors' use is announced.
        unsafe {
            KERNELS.get(gpu, instance)?.launch(
                stream,
                Launch::linear(items.min(most), 2 * tiling.rows() + 128, memory),
                &arguments,
            )?
        };
    } else {
        let blocks = batches * key_heads * (group * queries).div_ceil(tiling.rows()) * parts;
        // SAFETY: likewise, for `attention_mma.cu`.
        unsafe {
            launch_in_parts(instance, arguments, Launch::linear(blocks, 2 * tiling.rows(), memory), parts, &result)?
        };
    }
    out.assign(&result.narrow(3, 0..out.shape()[3]))
}

/// Runs a kernel that takes the problem alone, and joins its parts if it has several.
///
/// # Safety
/// The arguments suit the kernel, and are of tensors whose use is announced. `out` is their result.
unsafe fn launch_in_parts(
    instance: Instance,
    mut whole: Arguments,
    launch: Launch,
    parts: usize,
    out: &Tensor,
) -> Result<()> {
    let (stream, wide) = (Stream::current(out.device())?.cuda()?, widened(out.dtype()));
    if parts == 1 {
        // SAFETY: by the contract.
        return unsafe { KERNELS.get(stream.gpu(), instance)?.launch(stream, launch, &[Argument::of(&whole)]) };
    }
    // A row's `lse` follows its sums.
    let [batches, heads, queries, depth] = [0, 1, 2, 3].map(|axis| out.shape()[axis]);
    let partial = Tensor::empty(&[batches, heads, parts * queries, depth + 2], wide, out.device())?;
    Stream::prepared([], &[&partial])?;
    whole.parts = parts as i32;
    let mut split = whole;
    (split.out, split.lse, split.part_stride) =
        (Heads::of(&partial), Heads::of(&partial.narrow(3, depth..depth + 1)), queries);
    let (join, address) =
        (KERNELS.get(stream.gpu(), instance.beside(Kernel::Plain("attention_join")))?, partial.address());
    // SAFETY: by the contract; the parts have room for every row.
    unsafe {
        KERNELS.get(stream.gpu(), Instance { out: wide, ..instance })?.launch(
            stream,
            launch,
            &[Argument::of(&split)],
        )?;
        join.launch(
            stream,
            Launch::linear(batches * heads * queries, PLAIN_THREADS, 0),
            &[Argument::of(&whole), Argument::of(&address)],
        )
    }
}

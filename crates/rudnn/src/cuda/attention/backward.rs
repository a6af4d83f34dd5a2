//! Attention's gradients: `attention_backward.cu`.

use ruda_core::{DType, Result};
use ruda_cuda::{Arch, Argument, Launch, Limits, TensorMap};
use ruda_tensor::{Stream, Tensor};

use super::{
    Arguments, BARRIER_BYTES, Heads, Instance, KERNELS, Kernel, Tiling, aligned_problem, arguments::aligned, limits_of,
    suits_tiles, tensor_map, tile_bytes,
};
use crate::attention::{Problem, Sizes};

/// Every tile of queries has its statistics.
const PADDED_QUERIES: usize = 384;

/// `Backward` in `attention_backward.cu`.
#[repr(C)]
struct Backward {
    heads: [Heads; 3],
    statistics: usize,
    padded_queries: usize,
}

/// Both head sizes, as the kernels have them.
fn depth_of(sizes: Sizes) -> usize {
    match sizes.depth.max(sizes.value_depth).next_multiple_of(32) {
        depth @ ..=128 => depth,
        _ => 256,
    }
}

fn shared_memory(tiling: Tiling, depth: usize) -> usize {
    2 * tile_bytes(tiling.rows(), depth)
        + tiling.stages * (2 * tile_bytes(tiling.step, depth) + 8 * tiling.step)
        + BARRIER_BYTES
}

/// The kernel of one pass, unless no tiles fit.
fn kernel_for(depth: usize, for_keys: bool, limits: &Limits) -> Option<Kernel> {
    let uses_wgmma = limits.arch == Arch::HOPPER;
    let (groups, step, stages, residents) = match (uses_wgmma, depth, for_keys) {
        (true, ..=64, _) => (1, 64, 3, 3),
        (true, ..=128, true) => (1, 64, 2, 2),
        (true, ..=128, false) => (2, 128, 2, 1),
        (true, ..) => (1, 64, 2, 1),
        (false, ..=64, _) => (1, 64, 2, 2),
        (false, ..) => (1, 32, 2, 2),
    };
    let (tiling, slices) =
        (Tiling { uses_wgmma, groups, step, stages }, if for_keys { depth.div_ceil(128) } else { 1 });
    (shared_memory(tiling, depth) <= limits.shared_memory).then_some(Kernel::Backward {
        tiling,
        for_keys,
        residents,
        slices,
    })
}

pub(crate) fn has_backward(problem: &Problem) -> Result<bool> {
    let (limits, sizes) = (limits_of(&problem.q)?, problem.sizes());
    let is_small = (sizes.batches * sizes.key_heads).saturating_mul(sizes.keys) <= super::MAX_ROWS;
    Ok(suits_tiles(problem, limits)
        && is_small
        && [true, false].iter().all(|&for_keys| kernel_for(depth_of(sizes), for_keys, limits).is_some()))
}

pub(crate) fn backward(original: &Problem, gradient: &Tensor, [output, lse]: &[Tensor; 2]) -> Result<[Tensor; 3]> {
    let (problem, gradient, output) = (&aligned_problem(original)?, aligned(gradient)?, aligned(output)?);
    let (Problem { q, k, v, mask, .. }, sizes @ Sizes { batches, heads, key_heads, queries, keys, .. }) =
        (problem, problem.sizes());
    let [of_q, of_k, of_v] = [q, k, v].map(|operand| Tensor::empty(operand.shape(), operand.dtype(), operand.device()));
    let (of_q, of_k, of_v, padded_queries) = (of_q?, of_k?, of_v?, queries.next_multiple_of(PADDED_QUERIES));
    let statistics = Tensor::empty(&[batches, heads, padded_queries, 2], DType::F32, q.device())?;
    let stream = Stream::prepared(
        [q, k, v, &gradient, &output, lse].into_iter().chain(mask),
        &[&of_q, &of_k, &of_v, &statistics],
    )?
    .cuda()?;
    let (gpu, arguments, depth) = (stream.gpu(), Arguments::new(problem, &output, Some(lse)), depth_of(sizes));
    let instance = Instance { depths: [depth; 2], ..Instance::new(Kernel::Statistics, problem) };
    let results = |first, second| Backward {
        heads: [&gradient, first, second].map(Heads::of),
        statistics: statistics.address(),
        padded_queries,
    };
    // SAFETY: the arguments are those of `attention_backward.cu`, and the tensors' use is announced.
    unsafe {
        let launch = Launch::linear(batches * heads * padded_queries / 32, 256, 0);
        KERNELS.get(gpu, instance.beside(Kernel::Statistics))?.launch(
            stream,
            launch,
            &[Argument::of(&arguments), Argument::of(&results(&of_q, &of_q))],
        )?;
        for (for_keys, results, count, len) in
            [(true, results(&of_k, &of_v), key_heads, keys), (false, results(&of_q, &of_q), heads, queries)]
        {
            let Some(kernel @ Kernel::Backward { tiling, slices, .. }) = kernel_for(depth, for_keys, &gpu.limits)
            else {
                unreachable!("it was asked first")
            };
            let mut maps = [TensorMap::UNUSED; 4];
            for (index, operand) in [q, &gradient, k, v].into_iter().enumerate().filter(|_| tiling.uses_wgmma) {
                maps[index] =
                    tensor_map(gpu, operand, if (index >= 2) == for_keys { tiling.rows() } else { tiling.step })?;
            }
            let instance =
                Instance { kernel, mask: instance.mask.map(|(dtype, pairs)| (dtype, pairs && !for_keys)), ..instance };
            let launch = Launch::linear(
                batches * count * len.div_ceil(tiling.rows()) * slices,
                2 * tiling.rows(),
                shared_memory(tiling, depth),
            );
            KERNELS.get(gpu, instance)?.launch(
                stream,
                launch,
                &[Argument::of(&arguments), Argument::of(&results), Argument::of(&maps)],
            )?;
        }
    }
    let cropped = |gradient: Tensor, operand: &Tensor| gradient.narrow(3, 0..operand.shape()[3]).contiguous();
    Ok([cropped(of_q, &original.q)?, cropped(of_k, &original.k)?, cropped(of_v, &original.v)?])
}

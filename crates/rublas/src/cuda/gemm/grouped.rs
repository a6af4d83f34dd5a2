//! A grouped product: any tiled kernel, walking the offsets on the device.

use ruda_core::{Axes, Axis, Result, ensure};
use ruda_cuda::{Limits, Stream};
use ruda_tensor::Tensor;

use super::{Addressing, Config, Kernel, Offsets, Operand, Split, launch_kernel};
use crate::{
    gemm::{Matrix, Problem},
    grouped::bad_offset,
};

const MAX_SIZE: usize = 1 << 30;
/// It takes any dtypes and strides, and a result or a depth of nothing.
const ANY: Kernel = Kernel::General { tile: [16, 64] };

/// The quickest first, for groups of the mean size whose last tiles are half full.
pub(crate) fn configs(problem: &Problem, limits: &Limits) -> Result<Vec<Config>> {
    let ([m, n, k], groups) = (problem.sizes(), problem.batch_count().max(1));
    let is_small = m.max(n).max(k.saturating_mul(problem.a.dtype.size())).max(most_tiles(problem, ANY)) <= MAX_SIZE / 2;
    ensure!(is_small, Unsupported, "{groups} groups of {m}x{n}x{k} in all are too large for one launch");
    let typical = |rows: usize| Problem {
        batch: Axes::from_slice(&[Axis { len: groups.min(m.max(1)), ..problem.batch[0] }]),
        a: Matrix { rows, ..problem.a },
        out: Matrix { rows, ..problem.out },
        ..*problem
    };
    let mean = m.div_ceil(groups).max(2);
    let takes_tma = Operand::inputs(problem).iter().all(Operand::suits_tma);
    let suits = |kernel: &Kernel| match kernel {
        Kernel::Wgmma { cluster, .. } => *cluster == 1 && takes_tma,
        Kernel::Direct { .. } => false,
        _ => true,
    };
    // The families are those of one group that has every row.
    let whole = Problem { batch: Axes::new(), ..*problem };
    let families = Kernel::families(&whole, limits)
        .into_iter()
        .flatten()
        .copied()
        .filter(|_| ![m, n, k, problem.batch_count()].contains(&0));
    let kernels = families.filter(|kernel| suits(kernel) && kernel.stages(problem, limits).is_some());
    let config = |kernel| Config { kernel, transposed: false, parts: 1 };
    let mut configs: Vec<_> = kernels.map(config).collect();
    configs.sort_by_cached_key(|config| {
        [mean / 2 + 1, mean * 3 / 2 + 1].map(|rows| config.cycles(&typical(rows), limits, 1) as u64).iter().sum::<u64>()
    });
    Ok(if configs.is_empty() { vec![config(ANY)] } else { configs })
}

/// However the rows are shared out. There is always one, which checks the offsets.
pub(super) fn most_tiles(problem: &Problem, kernel: Kernel) -> usize {
    let ([m, n, _], [rows, columns]) = (problem.sizes(), kernel.tile());
    (m / rows + problem.batch_count().min(m)).saturating_mul(n.div_ceil(columns)).max(1)
}

/// # Safety
/// The config is one of [`configs`]. The problem's matrices, and an int32 or int64 offset for each step of its batch
/// and one more, stay valid until the work finishes.
pub(crate) unsafe fn launch(problem: &Problem, config: Config, offsets: &Tensor, stream: Stream) -> Result<()> {
    let (address, stride, reporter) = (offsets.address(), offsets.strides()[0], stream.gpu().reporter(bad_offset)?);
    let offsets = Offsets { address, stride, dtype: offsets.dtype(), reporter };
    // SAFETY: by the contract.
    unsafe {
        launch_kernel(
            problem,
            config.kernel,
            Split { parts: 1, depth: problem.a.columns, stride: 0 },
            Addressing::Grouped(offsets),
            stream,
        )
    }
}

//! The kernels, their shapes, and what each can take.

use std::fmt;

use ruda_core::{DType, Kind};
use ruda_cuda::{Arch, Limits};

use super::operand::Operand;
use crate::gemm::Problem;

/// Tiled kernels count rows, columns, bytes of k and tiles in 31 bits.
const MAX_TILED_SIZE: usize = 1 << 30;

/// A kernel and the shape of its tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    /// `gemm_wgmma.cu`.
    Wgmma { tile: [u16; 2], cluster: u8 },
    /// `gemm_mma.cu`.
    Mma { tile: [u16; 2], warp: [u8; 2], depth: u8 },
    /// `gemm_general.cu`.
    General { tile: [u16; 2] },
    /// `gemm_direct.cu`.
    Direct { lanes: u8 },
}

const fn wgmma(rows: u16, columns: u16, cluster: u8) -> Kernel {
    Kernel::Wgmma { tile: [rows, columns], cluster }
}

const fn mma(tile: [u16; 2], warp: [u8; 2], depth: u8) -> Kernel {
    Kernel::Mma { tile, warp, depth }
}

const WGMMA: &[Kernel] = &[
    wgmma(128, 256, 2),
    wgmma(128, 256, 1),
    wgmma(128, 192, 2),
    wgmma(128, 192, 1),
    wgmma(128, 128, 2),
    wgmma(128, 128, 1),
    wgmma(128, 64, 1),
    wgmma(64, 256, 1),
    wgmma(64, 128, 2),
    wgmma(64, 128, 1),
    wgmma(64, 64, 1),
];

const MMA_BYTE: &[Kernel] = &[
    mma([128, 256], [64, 64], 128),
    mma([128, 128], [64, 64], 128),
    mma([128, 128], [64, 64], 64),
    mma([64, 64], [32, 32], 128),
    mma([16, 128], [16, 32], 128),
];
const MMA_HALF: &[Kernel] = &[
    mma([128, 256], [64, 64], 64),
    mma([128, 128], [64, 64], 64),
    mma([128, 128], [64, 64], 32),
    mma([64, 64], [32, 32], 64),
    mma([32, 32], [16, 16], 32),
    mma([16, 128], [16, 32], 64),
];
const MMA_TF32: &[Kernel] = &[
    mma([128, 256], [64, 64], 32),
    mma([128, 128], [64, 64], 16),
    mma([64, 64], [32, 32], 32),
    mma([16, 128], [16, 32], 32),
];
const MMA_SINGLE: &[Kernel] = &[mma([64, 64], [32, 32], 32), mma([32, 32], [16, 16], 32), mma([16, 128], [16, 32], 32)];
const MMA_DOUBLE: &[Kernel] = &[
    mma([128, 64], [64, 32], 16),
    mma([64, 64], [32, 32], 16),
    mma([32, 32], [16, 16], 16),
    mma([16, 64], [16, 16], 32),
];
const MMA_COMPLEX: &[Kernel] =
    &[mma([128, 64], [32, 32], 16), mma([32, 32], [16, 16], 16), mma([16, 64], [16, 16], 16)];

const GENERAL: &[Kernel] =
    &[Kernel::General { tile: [128, 128] }, Kernel::General { tile: [64, 64] }, Kernel::General { tile: [16, 64] }];
const DIRECT: &[Kernel] = &[Kernel::Direct { lanes: 1 }, Kernel::Direct { lanes: 32 }];

/// Whether the problem's float32 operands may be rounded to TF32.
pub(super) fn uses_tf32(problem: &Problem) -> bool {
    problem.tf32 && problem.a.dtype == DType::F32
}

impl Kernel {
    /// The kernels that can run a problem, the most specialised first.
    pub(super) fn families(problem: &Problem, limits: &Limits) -> [&'static [Self]; 4] {
        let ([m, n, k], dtype, [a, b]) = (problem.sizes(), problem.a.dtype, Operand::inputs(problem));
        let smallest_tiles = problem.batch_count().saturating_mul(m.div_ceil(16) * n.div_ceil(32));
        if k == 0 || m.max(n).max(smallest_tiles).max(k.saturating_mul(dtype.size())) > MAX_TILED_SIZE {
            return [&[], &[], &[], DIRECT];
        }
        let tensor_cores = dtype == problem.b.dtype && limits.arch >= Arch::AMPERE;
        let mma = match (dtype, problem.sum) {
            _ if !tensor_cores => &[],
            (DType::I8, DType::I32) => MMA_BYTE,
            (DType::F16 | DType::BF16, DType::F32) => MMA_HALF,
            (DType::F32, DType::F32) if problem.tf32 => MMA_TF32,
            _ if dtype != problem.sum || !limits.has_fast_float64() => &[],
            (DType::F32, _) => MMA_SINGLE,
            (DType::F64, _) => MMA_DOUBLE,
            _ if dtype.kind() == Kind::Complex => MMA_COMPLEX,
            _ => &[],
        };
        let wgmma_layout = dtype.size() == 2 || (a.along_k && b.along_k && (dtype == DType::I8 || uses_tf32(problem)));
        [
            if limits.arch == Arch::HOPPER && !mma.is_empty() && wgmma_layout { WGMMA } else { &[] },
            if a.has_dense_rows() && b.has_dense_rows() { mma } else { &[] },
            // Wider sums would not fit the registers in the largest tile.
            &GENERAL[usize::from(problem.sum.size() > 4)..],
            DIRECT,
        ]
    }

    /// The rows and columns of the result that one block makes.
    pub(super) fn tile(self) -> [usize; 2] {
        match self {
            Self::Wgmma { tile, .. } | Self::Mma { tile, .. } | Self::General { tile } => tile.map(usize::from),
            Self::Direct { .. } => [1, 1],
        }
    }

    /// The blocks that are launched together.
    pub(super) fn cluster(self) -> usize {
        if let Self::Wgmma { cluster, .. } = self { cluster.into() } else { 1 }
    }

    /// The tiles of one part of k, with those that only fill a cluster.
    pub(super) fn tiles(self, problem: &Problem) -> usize {
        let ([m, n, _], [rows, columns]) = (problem.sizes(), self.tile());
        problem.batch_count() * m.div_ceil(rows).next_multiple_of(self.cluster()) * n.div_ceil(columns)
    }

    /// The steps of k in one stage.
    pub(super) fn depth(self, problem: &Problem) -> usize {
        match self {
            Self::Wgmma { .. } => 128 / problem.a.dtype.size(),
            Self::Mma { depth, .. } => depth.into(),
            Self::General { tile: [16, _] } if problem.sum.size() < 16 => 32,
            Self::General { tile: [rows, _] } if rows == 128 || (rows == 64 && problem.sum.size() == 16) => 8,
            Self::General { .. } => 16,
            Self::Direct { lanes } => lanes.into(),
        }
    }

    pub(super) fn threads(self) -> usize {
        let [rows, columns] = self.tile();
        match self {
            Self::Wgmma { .. } => 128 + 2 * rows,
            Self::Mma { warp, .. } => 32 * rows * columns / usize::from(warp[0]) / usize::from(warp[1]),
            Self::General { .. } | Self::Direct { .. } => 256,
        }
    }

    /// The blocks that share a multiprocessor. Registers set the limit, and the stages are sized to match.
    pub(super) fn residents(self, problem: &Problem) -> usize {
        match self {
            Self::Wgmma { .. } => 1,
            Self::Mma { warp, .. } => {
                let in_float64 = problem.a.dtype.size() >= 4 && !uses_tf32(problem);
                let words = if problem.sum.kind() == Kind::Complex { 4 } else { 1 + usize::from(in_float64) };
                let sum_registers = usize::from(warp[0]) * usize::from(warp[1]) / 32 * words;
                (if sum_registers > 64 { 256 } else { 512 } / self.threads()).min(3)
            }
            Self::General { .. } => 2,
            Self::Direct { .. } => 4,
        }
    }

    /// The copies for one step of k that are too narrow to be asynchronous, and so pass through registers.
    pub(super) fn narrow_copies(self, problem: &Problem) -> usize {
        let Self::Mma { .. } = self else { return 0 };
        let widths = Operand::inputs(problem).map(|input| input.access_bytes());
        let narrow = self.tile().into_iter().zip(widths).filter(|&(_, bytes)| bytes < 4);
        narrow.map(|(lines, bytes)| lines * problem.a.dtype.size() / bytes).sum()
    }

    /// How many of those a thread has under way, in the registers that its sums leave.
    pub(super) fn narrow_batch(self) -> usize {
        if let Self::Mma { warp: [64, 64], .. } = self { 8 } else { 16 }
    }

    /// The rows of `a` in one of `gemm_wgmma.cu`'s boxes.
    pub(super) fn a_box_rows(self, problem: &Problem) -> usize {
        let short = self.tile()[0] == 64 && problem.a.rows <= 16 && Operand::inputs(problem)[0].along_k;
        if short { 16 } else { 64 }
    }

    /// The stages in the ring and the dynamic shared memory, or `None` if too few stages fit.
    pub(super) fn stages(self, problem: &Problem, limits: &Limits) -> Option<(usize, usize)> {
        let ([rows, columns], size) = (self.tile(), problem.a.dtype.size());
        let (stage, fixed, most) = match self {
            Self::Wgmma { .. } => {
                let (barriers, results) = (16, 2 * rows * 128);
                ((rows / 64 * self.a_box_rows(problem) + columns) * 128 + barriers, results, 16)
            }
            // `kBytes` in `gemm_mma.cu`.
            Self::Mma { depth, .. } => {
                let (depth, [a, b]) = (usize::from(depth), Operand::inputs(problem));
                let bytes = |lines, along_k| {
                    let padding = match size {
                        1 | 2 => 0,
                        4 if along_k => 32,
                        8 => 32,
                        _ => 16,
                    };
                    if along_k { lines * (depth * size + padding) } else { depth * (lines * size + padding) }
                };
                (bytes(rows, a.along_k) + bytes(columns, b.along_k), 0, 4)
            }
            Self::General { .. } | Self::Direct { .. } => return Some((2, 0)),
        };
        // The driver keeps a kilobyte for each block.
        let fit = |residents: usize| ((limits.shared_memory + 1024) / residents - 1024 - fixed) / stage;
        let stages = (1..=self.residents(problem)).rev().map(fit).find(|&stages| stages >= 3)?.min(most);
        Some((stages, stages * stage + fixed))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.tile();
        match self {
            Self::Wgmma { cluster, .. } => {
                write!(f, "wgmma {rows}x{columns}, cluster of {cluster}")
            }
            Self::Mma { warp: [down, across], depth, .. } => {
                write!(f, "mma.sync {rows}x{columns}x{depth}, warps of {down}x{across}")
            }
            Self::General { .. } => write!(f, "general {rows}x{columns}"),
            Self::Direct { lanes } => write!(f, "direct, {lanes} to an element"),
        }
    }
}

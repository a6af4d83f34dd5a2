//! The choice of a kernel: the one that a model of the GPU says is quickest.

use std::{cell::RefCell, fmt};

use ruda_core::{Axes, DType, Kind};
use ruda_cuda::Limits;
use rustc_hash::FxHashMap;

use super::{
    kernels::{Kernel, uses_tf32},
    operand::{CACHE_LINE, Operand},
};
use crate::gemm::{Matrix, Problem};

/// The model's constants, in an H100's cycles and in bytes a cycle for each multiprocessor.
const MEMORY_RATE: f64 = 13.0;
const CACHE_RATE: f64 = 55.0;
const UNALIGNED_CACHE_RATE: f64 = 27.0;
const STORE_RATE: f64 = 34.0;
/// What an element costs more, if it is stored by itself from registers into a row that splits pairs.
const SPLIT_PAIR_CYCLES: f64 = 0.65;
/// What a copy through registers costs, and how long a thread waits for a batch of them.
const NARROW_COPY_CYCLES: f64 = 0.08;
const NARROW_BATCH_CYCLES: f64 = 480.0;
const LAUNCH_CYCLES: f64 = 3000.0;
const TILE_CYCLES: f64 = 1200.0;
const CLUSTER_CYCLES: f64 = 700.0;
/// The least that a stage takes without TMA, whose ring is much deeper.
const STAGE_CYCLES: f64 = 400.0;

/// The fewest stages that a part of a split k gets.
const PART_STAGES: usize = 4;

/// All that the model looks at.
type Question = (Axes<4>, [Matrix; 3], DType, bool, Limits);

const MOST_REMEMBERED: usize = 1024;

thread_local! {
    /// The model takes as long as a small product does.
    static ANSWERS: RefCell<FxHashMap<Question, Config>> = RefCell::default();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    pub(super) kernel: Kernel,
    /// Compute `b.T @ a.T`.
    pub(super) transposed: bool,
    /// The most pieces that k is cut into. Their sums are added in order.
    pub(super) parts: usize,
}

impl Config {
    pub(crate) fn best(problem: &Problem, limits: &Limits) -> Self {
        let matrices = [problem.a, problem.b, problem.out].map(|m| Matrix { address: m.address % CACHE_LINE, ..m });
        let question = (problem.batch.clone(), matrices, problem.sum, problem.tf32, *limits);
        ANSWERS.with_borrow_mut(|answers| {
            if answers.len() == MOST_REMEMBERED {
                answers.clear();
            }
            *answers.entry(question).or_insert_with(|| Self::quickest(problem, limits))
        })
    }

    fn quickest(problem: &Problem, limits: &Limits) -> Self {
        let [m, n, _] = problem.sizes();
        // Tiles are short and wide, and store along their rows.
        let column_major = !problem.out.has_dense_rows() && problem.out.has_dense_columns();
        let transposed = if m.min(n) <= 32 && m.max(n) > 64 { n < m } else { column_major };
        let problem = &*super::oriented(problem, transposed);
        let mut best = (f64::INFINITY, Self { kernel: Kernel::Direct { lanes: 1 }, transposed, parts: 1 });
        for config in Self::candidates(problem, limits, transposed) {
            let cycles = config.cycles(problem, limits, 1);
            if cycles < best.0 && config.kernel.stages(problem, limits).is_some() {
                best = (cycles, config);
            }
        }
        best.1
    }

    pub(crate) fn all(problem: &Problem, limits: &Limits) -> impl Iterator<Item = Self> {
        [false, true].into_iter().flat_map(|transposed| {
            let problem = &*super::oriented(problem, transposed);
            let configs = Self::candidates(problem, limits, transposed);
            configs.filter(|config| config.kernel.stages(problem, limits).is_some()).collect::<Vec<_>>()
        })
    }

    pub(crate) fn suits(self, problem: &Problem, limits: &Limits) -> bool {
        let families = Kernel::families(&super::oriented(problem, self.transposed), limits);
        families.iter().any(|family| family.contains(&self.kernel))
    }

    /// Each kernel whole, and split so as to fill the GPU. `problem` is already oriented.
    pub(super) fn candidates(problem: &Problem, limits: &Limits, transposed: bool) -> impl Iterator<Item = Self> {
        let fills_cluster = |kernel: &&Kernel| kernel.cluster() == 1 || problem.a.rows > kernel.tile()[0];
        Kernel::families(problem, limits).into_iter().flatten().filter(fills_cluster).flat_map(move |&kernel| {
            let at_once = match kernel {
                Kernel::Direct { lanes } => kernel.threads() / usize::from(lanes),
                _ => 1,
            };
            let room = at_once * kernel.residents(problem) * limits.multiprocessors / kernel.tiles(problem).max(1);
            let parts = if room > 1 { room.min(problem.a.columns / kernel.depth(problem) / PART_STAGES) } else { 1 };
            [1].into_iter().chain((parts > 1).then_some(parts)).map(move |parts| Self { kernel, transposed, parts })
        })
    }

    /// The sums of the parts, then the aligned copies of `a` and `b`.
    pub(super) fn workspace_layout(self, problem: &Problem) -> [usize; 3] {
        let [m, n, _] = problem.sizes();
        let sums = if self.parts > 1 { self.parts * problem.batch_count() * m * n * problem.sum.size() } else { 0 };
        let [a, b] = match self.kernel {
            Kernel::Wgmma { .. } => Operand::inputs(problem).map(|input| input.aligned_copy_bytes()),
            _ => [0, 0],
        };
        [sums.next_multiple_of(256), a, b]
    }

    pub(crate) fn workspace_bytes(self, problem: &Problem) -> usize {
        self.workspace_layout(&super::oriented(problem, self.transposed)).into_iter().fold(0, usize::saturating_add)
    }

    /// The modelled time of an oriented problem, whose `a` has each element of its memory so many times.
    pub(super) fn cycles(self, problem: &Problem, limits: &Limits, repeats: usize) -> f64 {
        let (multiprocessors, products) = (limits.multiprocessors as f64, problem.batch_count() as f64);
        let [m, n, k] = problem.sizes().map(|size| size as f64);
        let [a_size, b_size] = [problem.a, problem.b].map(|matrix| matrix.dtype.size() as f64);
        let stage_depth = self.kernel.depth(problem) as f64;
        let depth = (k / self.parts as f64 / stage_depth).ceil() * stage_depth;
        let tiles = self.kernel.tiles(problem) as f64 * self.parts as f64;
        let rate = self.multiply_adds_per_cycle(problem, limits);

        let compute = if let Kernel::Direct { lanes } = self.kernel {
            let lanes = f64::from(lanes);
            // Neighbouring threads read neighbouring steps of k, or else neighbouring columns.
            let [a, b] = Operand::inputs(problem).map(|input| input.along_k);
            let scattered = if lanes > 1.0 { !(a && b) } else { (b || n < 4.0) && k > 8.0 };
            let each = depth * if scattered { 8.0 } else { 1.0 } / rate + 1.5 * lanes;
            (tiles * each / multiprocessors).max(80.0 * depth / lanes)
        } else {
            let [rows, columns] = self.kernel.tile().map(|side| side as f64);
            let stored = rows.min(m) * columns.min(n) * problem.out.dtype.size() as f64;
            let (rounds, cluster) = ((tiles / multiprocessors).ceil(), self.kernel.cluster() as f64);
            let overlapping = rounds.min(self.kernel.residents(problem) as f64);
            // Neighbours' requests for whole cache lines are merged anyway, so only the others gain from a cluster.
            let load = |input: Operand, bytes: f64, sharers: f64| match input.alignment() {
                16 => bytes / sharers / UNALIGNED_CACHE_RATE,
                _ => bytes / CACHE_RATE,
            };
            let [a, b] = Operand::inputs(problem);
            let narrow = self.kernel.narrow_copies(problem) as f64;
            let batches = narrow / (self.kernel.threads() * self.kernel.narrow_batch()) as f64;
            let (loaded_columns, latency) = match self.kernel {
                // TMA takes as long over the zeros past an edge.
                Kernel::Wgmma { .. } => (columns, 0.0),
                _ => (columns.min(n), STAGE_CYCLES / stage_depth + batches * NARROW_BATCH_CYCLES),
            };
            let loads = load(a, rows.min(m) * a_size, 1.0) + load(b, loaded_columns * b_size, cluster);
            let arithmetic = rows * columns / rate + narrow * NARROW_COPY_CYCLES;
            // Nothing hides the narrow copies that first fill the ring.
            let depth = if narrow > 0.0 { depth + stage_depth } else { depth };
            let step = (arithmetic.max(loads) + 0.1 * arithmetic.min(loads)).max(latency / overlapping);
            rounds * (depth * step + (TILE_CYCLES + stored / STORE_RATE) / overlapping)
                + (cluster - 1.0) * CLUSTER_CYCLES
        };
        let efficiency = match self.kernel {
            Kernel::Wgmma { .. } => 1.0,
            Kernel::Mma { tile: [32, 32], .. } | Kernel::Direct { .. } | Kernel::General { .. } => 0.6,
            Kernel::Mma { .. } => 0.85,
        };
        let memory = products * (m * k * a_size / repeats as f64 + k * n * b_size)
            / (efficiency * MEMORY_RATE * multiprocessors);
        let extra = self.workspace_layout(problem).into_iter().filter(|&bytes| bytes > 0);
        let extra: f64 = extra.map(|bytes| LAUNCH_CYCLES + 2.0 * bytes as f64 / (MEMORY_RATE * multiprocessors)).sum();
        let size = problem.out.dtype.size();
        let stores = match (self.kernel, size) {
            (Kernel::Mma { .. }, 2 | 4) | (Kernel::General { .. }, 2)
                if Operand::output(problem).alignment() < 2 * size =>
            {
                products * m * n * SPLIT_PAIR_CYCLES
            }
            _ => 0.0,
        };
        compute.max(memory) + 0.1 * compute.min(memory) + extra + stores / multiprocessors
    }

    /// What one multiprocessor sustains with this kernel.
    fn multiply_adds_per_cycle(self, problem: &Problem, limits: &Limits) -> f64 {
        let size = problem.a.dtype.size() as f64;
        let per_product = if problem.sum.kind() == Kind::Complex { 4.0 } else { 1.0 };
        let ordinary = match problem.sum {
            DType::F32 | DType::C64 => 100.0,
            DType::I32 => 55.0,
            DType::F64 | DType::C128 if limits.has_fast_float64() => 50.0,
            DType::I64 => 14.0,
            _ => 2.0,
        };
        let [rows, columns] = self.kernel.tile().map(|side| side as f64);
        let rate = match self.kernel {
            Kernel::Wgmma { .. } => 4096.0 / size * if rows == 64.0 { 0.95 } else { 1.0 },
            Kernel::Mma { warp, .. } => {
                let peak = if size < 4.0 || uses_tf32(problem) { 2400.0 / size } else { 120.0 };
                let edge = 1.0 / f64::from(warp[0]) + 1.0 / f64::from(warp[1]);
                peak / (1.0 + edge * if peak > 120.0 { 10.0 } else { 2.0 })
            }
            Kernel::General { .. } => ordinary / (1.0 + 16.0 / rows + 16.0 / columns),
            Kernel::Direct { .. } => f64::min(ordinary, 10.0 * per_product),
        };
        rate / per_product
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(f)?;
        if self.transposed {
            f.write_str(", transposed")?;
        }
        if self.parts > 1 {
            write!(f, ", k in {} parts", self.parts)?;
        }
        Ok(())
    }
}

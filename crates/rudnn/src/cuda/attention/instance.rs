//! The compile-time parameters of an attention kernel, and its source.

use ruda_core::DType;
use ruda_cuda::{KernelTable, Source, Template, kernel_file, type_name};

use crate::attention::Problem;

pub(super) static KERNELS: KernelTable<Instance> = KernelTable::new();

/// How a tiled kernel cuts its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub(super) uses_wgmma: bool,
    /// A block keeps 64 rows for each.
    pub(super) groups: usize,
    /// The rows in a stage.
    pub(super) step: usize,
    pub(super) stages: usize,
}

impl Tiling {
    pub(super) fn rows(self) -> usize {
        64 * self.groups
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Forward(Tiling),
    Backward {
        tiling: Tiling,
        for_keys: bool,
        residents: usize,
        slices: usize,
    },
    /// The first of `attention_backward.cu`.
    Statistics,
    /// One of `attention_plain.cu`.
    Plain(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    pub(super) kernel: Kernel,
    pub(super) dtype: DType,
    pub(super) out: DType,
    /// Of the keys and the values.
    pub(super) depths: [usize; 2],
    pub(super) scales_first: bool,
    /// Its dtype, and whether two of a row's elements can be read at once.
    pub(super) mask: Option<(DType, bool)>,
    /// That of the tables, if there are pages.
    pub(super) index: Option<DType>,
}

/// The bytes that so many rows of a head take in shared memory.
pub(super) fn tile_bytes(rows: usize, depth: usize) -> usize {
    rows * depth.next_multiple_of(64) * 2
}

impl Instance {
    pub(super) fn new(kernel: Kernel, problem: &Problem) -> Self {
        let (dtype, sizes) = (problem.q.dtype(), problem.sizes());
        let mask = problem.mask.as_ref().map(|mask| {
            let bits = mask.strides()[..3]
                .iter()
                .fold(sizes.keys | (mask.address() / mask.dtype().size()), |bits, stride| bits | stride.unsigned_abs());
            (mask.dtype(), mask.strides()[3] == 1 && bits.is_multiple_of(2))
        });
        let scales_first = !(1e-30..1e30).contains(&problem.scale) || mask.is_some_and(|mask| mask.0 != DType::Bool);
        let depths = [sizes.depth, sizes.value_depth].map(|depth| depth.next_multiple_of(32));
        Self { kernel, dtype, out: dtype, depths, scales_first, mask, index: None }
    }

    /// The same problem's instance of a kernel that few of its parameters matter to.
    pub(super) fn beside(self, kernel: Kernel) -> Self {
        Self { kernel, out: self.dtype, depths: [64; 2], mask: None, ..self }
    }
}

impl Template for Instance {
    fn source(&self) -> Source {
        let tiled = |source: Source, Tiling { uses_wgmma, groups, step, stages }| {
            source
                .define("WGMMA", u8::from(uses_wgmma))
                .define("GROUPS", groups)
                .define("STEP", step)
                .define("STAGES", stages)
        };
        let backward = |name, tiling, for_keys: bool, residents: usize, slices: usize| {
            let source = Source::new(kernel_file!("rudnn/attention_backward.cu"), name).define("FOR_KEYS", for_keys);
            tiled(source.define("RESIDENTS", residents).define("SLICES", slices), tiling)
        };
        let source = match self.kernel {
            Kernel::Forward(tiling) if tiling.uses_wgmma => {
                tiled(Source::new(kernel_file!("rudnn/attention_wgmma.cu"), "attention_wgmma"), tiling)
            }
            Kernel::Forward(tiling) => {
                tiled(Source::new(kernel_file!("rudnn/attention_mma.cu"), "attention_mma"), tiling)
            }
            Kernel::Backward { tiling, for_keys, residents, slices } => {
                backward("attention_backward", tiling, for_keys, residents, slices)
            }
            Kernel::Statistics => backward(
                "attention_statistics",
                Tiling { uses_wgmma: false, groups: 1, step: 16, stages: 2 },
                false,
                1,
                1,
            ),
            Kernel::Plain(name) => Source::new(kernel_file!("rudnn/attention_plain.cu"), name),
        };
        let headers = [
            kernel_file!("rudnn/attention.cuh"),
            kernel_file!("rudnn/scores.cuh"),
            kernel_file!("rudnn/tiles.cuh"),
            kernel_file!("ruda/ampere.cuh"),
            kernel_file!("ruda/fault.cuh"),
            kernel_file!("ruda/hopper.cuh"),
            kernel_file!("ruda/nest.cuh"),
            kernel_file!("ruda/warp.cuh"),
        ];
        let source = (headers.into_iter().fold(source, Source::header))
            .define("TYPE", type_name(self.dtype))
            .define("OUT_TYPE", type_name(self.out))
            .define("DEPTH", self.depths[0])
            .define("VALUE_DEPTH", self.depths[1])
            .define("SCALES_FIRST", self.scales_first);
        let source = self.mask.into_iter().fold(source, |source, (dtype, pairs)| {
            source.define("MASK_TYPE", type_name(dtype)).define("MASK_PAIRS", pairs)
        });
        self.index.into_iter().fold(source, |source, dtype| source.define("INDEX_TYPE", type_name(dtype)))
    }
}

#[cfg(test)]
pub(in crate::cuda) fn samples() -> Vec<(Source, u32)> {
    let tiling = |uses_wgmma, groups, step| Tiling { uses_wgmma, groups, step, stages: 2 };
    let backward = |tiling, for_keys, slices| Kernel::Backward { tiling, for_keys, residents: 1, slices };
    let of = |kernel, depth| Instance {
        kernel,
        dtype: DType::BF16,
        out: DType::BF16,
        depths: [depth; 2],
        scales_first: false,
        mask: None,
        index: None,
    };
    let masked = |kernel, depth, mask| Instance {
        dtype: DType::F16,
        out: DType::F16,
        scales_first: true,
        mask: Some(mask),
        ..of(kernel, depth)
    };
    let paged = |kernel| Instance { out: DType::F32, index: Some(DType::I32), ..of(kernel, 96) };
    let mut cases = vec![
        (of(Kernel::Forward(tiling(true, 3, 128)), 64), 90),
        (masked(Kernel::Forward(tiling(true, 2, 64)), 256, (DType::F32, true)), 90),
        (masked(Kernel::Forward(tiling(false, 2, 64)), 32, (DType::Bool, false)), 120),
        (paged(Kernel::Forward(tiling(false, 1, 64))), 80),
        (of(backward(tiling(true, 1, 64), true, 2), 256), 90),
        (masked(backward(tiling(false, 1, 64), false, 1), 128, (DType::F16, true)), 86),
        (of(Kernel::Statistics, 64), 80),
    ];
    cases.extend(
        ["attention_join", "attention_plain", "check_pages", "append"].map(|name| (paged(Kernel::Plain(name)), 75)),
    );
    cases.into_iter().map(|(instance, arch)| (instance.source(), arch)).collect()
}

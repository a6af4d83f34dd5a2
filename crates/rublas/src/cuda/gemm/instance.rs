//! The compile-time parameters of a kernel, and its source.

use ruda_core::DType;
use ruda_cuda::{Arch, Limits, Source, Template, TensorMap, kernel_file, type_name};

use super::{
    kernels::{Kernel, uses_tf32},
    operand::Operand,
};
use crate::{Activation, gemm::Problem};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    /// `None` for the kernel that adds the parts of a split.
    kernel: Option<Kernel>,
    /// Of `a`, `b`, the sums and the result.
    dtypes: [DType; 4],
    addend: Option<DType>,
    has_residual: bool,
    pub(super) offsets: Option<DType>,
    pub(super) window_rank: Option<usize>,
    activation: Option<Activation>,
    conjugate: [bool; 2],
    along_k: [bool; 2],
    depth: usize,
    stages: usize,
    residents: usize,
    pub(super) shared_memory: usize,
    pub(super) a_box_rows: usize,
    copy_bytes: [usize; 2],
    /// The result is aligned for the kernel's wide stores.
    pub(super) wide_stores: bool,
    tf32: bool,
    wide_f64: bool,
}

impl Instance {
    /// The kernel that finishes `problem` from the sums of its parts.
    pub(super) fn reduce(problem: &Problem) -> Self {
        Self {
            kernel: None,
            dtypes: [problem.sum, problem.sum, problem.sum, problem.out.dtype],
            addend: problem.c.map(|c| c.dtype),
            has_residual: problem.residual.is_some(),
            offsets: None,
            window_rank: None,
            activation: problem.activation,
            conjugate: [false; 2],
            along_k: [false; 2],
            depth: 0,
            stages: 0,
            residents: 0,
            shared_memory: 0,
            a_box_rows: 0,
            copy_bytes: [0; 2],
            wide_stores: false,
            tf32: false,
            wide_f64: false,
        }
    }

    /// `None` if the kernel does not fit the device.
    pub(super) fn new(kernel: Kernel, problem: &Problem, split: bool, limits: &Limits) -> Option<Self> {
        let (inputs, out) = (Operand::inputs(problem), Operand::output(problem));
        let (stages, shared_memory) = kernel.stages(problem, limits)?;
        let mut instance = Self {
            kernel: Some(kernel),
            dtypes: [problem.a.dtype, problem.b.dtype, problem.sum, problem.out.dtype],
            conjugate: [problem.a.conjugate, problem.b.conjugate],
            along_k: inputs.map(|input| input.along_k),
            depth: kernel.depth(problem),
            stages,
            residents: kernel.residents(problem),
            shared_memory,
            ..Self::reduce(problem)
        };
        let size = problem.out.dtype.size();
        match kernel {
            Kernel::Wgmma { .. } => {
                instance.a_box_rows = kernel.a_box_rows(problem);
                let residual_aligns = (problem.residual.unwrap_or(0) as usize).is_multiple_of(TensorMap::ALIGNMENT);
                let whole_rows = out.access_bytes() == TensorMap::ALIGNMENT && residual_aligns;
                instance.wide_stores = !split && size > 1 && whole_rows && out.suits_tma();
            }
            Kernel::Mma { .. } => {
                instance.copy_bytes = inputs.map(|input| input.access_bytes());
                let pairs_align = out.access_bytes() >= (2 * size).min(16) && problem.out.columns.is_multiple_of(2);
                instance.wide_stores = out.has_dense_rows() && pairs_align;
                (instance.tf32, instance.wide_f64) = (uses_tf32(problem), limits.arch >= Arch::HOPPER);
            }
            Kernel::General { .. } => {}
            Kernel::Direct { .. } => instance.along_k = [false; 2],
        }
        Some(instance)
    }

    fn kernel_source(&self) -> Source {
        let Some(kernel) = self.kernel else {
            return Source::new(kernel_file!("rublas/gemm_reduce.cu"), "gemm_reduce");
        };
        let source = match kernel {
            Kernel::Wgmma { cluster, .. } => Source::new(kernel_file!("rublas/gemm_wgmma.cu"), "gemm_wgmma")
                .header(kernel_file!("ruda/hopper.cuh"))
                .define("CLUSTER", cluster)
                .define("STORE_BY_TMA", self.wide_stores)
                .define("A_BOX_ROWS", self.a_box_rows),
            Kernel::Mma { warp, .. } => Source::new(kernel_file!("rublas/gemm_mma.cu"), "gemm_mma")
                .header(kernel_file!("ruda/ampere.cuh"))
                .define("WARP_ROWS", warp[0])
                .define("WARP_COLUMNS", warp[1])
                .define("A_COPY_BYTES", self.copy_bytes[0])
                .define("B_COPY_BYTES", self.copy_bytes[1])
                .define("NARROW_BATCH", kernel.narrow_batch())
                .define("STORE_PAIRS", self.wide_stores)
                .define("RESIDENTS", self.residents)
                .define("TF32", self.tf32)
                .define("WIDE_F64", self.wide_f64),
            Kernel::General { .. } => Source::new(kernel_file!("rublas/gemm_general.cu"), "gemm_general"),
            Kernel::Direct { lanes } => {
                Source::new(kernel_file!("rublas/gemm_direct.cu"), "gemm_direct").define("LANES", lanes)
            }
        };
        let [rows, columns] = kernel.tile();
        source
            .define("TILE_ROWS", rows)
            .define("TILE_COLUMNS", columns)
            .define("DEPTH", self.depth)
            .define("STAGES", self.stages)
    }
}

impl Template for Instance {
    fn source(&self) -> Source {
        let activation = self.activation.map_or("identity", Activation::name);
        let source = (self.kernel_source().header(kernel_file!("rublas/gemm.cuh")))
            .header(kernel_file!("rublas/windows.cuh"))
            .header(kernel_file!("ruda/activations.cuh"))
            .header(kernel_file!("ruda/fault.cuh"))
            .header(kernel_file!("ruda/nest.cuh"))
            .define("ACTIVATION", activation)
            .define("RESIDUAL", self.has_residual)
            .define("CONJUGATE_A", self.conjugate[0])
            .define("CONJUGATE_B", self.conjugate[1])
            .define("A_ALONG_K", self.along_k[0])
            .define("B_ALONG_K", self.along_k[1]);
        let source = self.window_rank.into_iter().fold(source, |source, rank| source.define("WINDOW_RANK", rank));
        let types = ["A_TYPE", "B_TYPE", "SUM_TYPE", "OUT_TYPE"].into_iter().zip(self.dtypes);
        let types = types
            .chain(self.addend.map(|dtype| ("C_TYPE", dtype)))
            .chain(self.offsets.map(|dtype| ("OFFSET_TYPE", dtype)));
        types.fold(source, |source, (name, dtype)| source.define(name, type_name(dtype)))
    }
}

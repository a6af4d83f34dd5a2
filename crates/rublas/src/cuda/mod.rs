//! The CUDA backend.

pub(crate) mod gemm;
pub(crate) mod int4;
pub(crate) mod measure;
pub(crate) mod substitute;

#[cfg(test)]
mod tests {
    use ruda_core::DType::*;
    use ruda_cuda::{Arch, Template};

    use super::{int4::Kernel, *};
    use crate::measure::Measure::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_beside_the_general_product_compiles() {
        let mut jobs = Vec::new();
        for (measure, dtypes, width) in [
            (Dot, [BF16; 2], Some(8)),
            (Vdot, [C64; 2], Some(2)),
            (Asum, [C128, F64], None),
            (Nrm2, [F64; 2], Some(1)),
            (Iamax, [F32, I64], Some(4)),
        ] {
            jobs.push((measure::Instance { measure, dtypes, width }.source(), 75));
        }
        jobs.extend([(F32, 128), (C128, 64)].map(|(dtype, side)| (substitute::Instance { dtype, side }.source(), 90)));
        for (kernel, dtype, piece, terms, arch) in [
            (Kernel::Mma(8), F16, 128, 1, 80),
            (Kernel::Mma(64), BF16, 32, 1, 90),
            (Kernel::Mma(16), F32, 64, 3, 86),
            (Kernel::Wgmma(256), BF16, 128, 1, 90),
            (Kernel::Wgmma(128), F16, 32, 1, 90),
            (Kernel::General, BF16, 64, 1, 75),
            (Kernel::Prepare, F32, 128, 3, 90),
        ] {
            jobs.push((int4::Instance { kernel, dtype, bias: Some(dtype), piece, terms, stages: 3 }.source(), arch));
        }
        ruda_cpu::try_parallel_for(jobs.len(), |job| jobs[job].0.build(Arch(jobs[job].1)).map(drop))
            .unwrap_or_else(|error| panic!("{error}"));
    }
}

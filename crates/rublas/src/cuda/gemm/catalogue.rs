//! The kernels to compile ahead of time.

use ruda_core::{Axes, DType};
use ruda_cuda::{Limits, Source, Template};

use super::{Config, Instance, partial_problem};
use crate::gemm::{Matrix, Problem, sum_dtype};

/// An aligned product with a row-major result. Its operands' rows run along k or not.
pub(super) fn sample(dtype: DType, [m, n, k]: [usize; 3], along_k: [bool; 2]) -> Problem {
    let sum = sum_dtype(dtype, dtype);
    let lines = |count, along_k| match along_k {
        true => Matrix::row_major(0, dtype, count, k, k),
        false => Matrix::row_major(0, dtype, k, count, count).transposed(),
    };
    let (a, b) = (lines(m, along_k[0]), lines(n, along_k[1]).transposed());
    let out = Matrix::row_major(0, if dtype == DType::I8 { sum } else { dtype }, m, n, n);
    Problem::plain(Axes::new(), a, b, out)
}

fn instances(problem: &Problem, config: Config, limits: &Limits) -> impl Iterator<Item = Instance> + use<> {
    let (problem, split) = (&*super::oriented(problem, config.transposed), config.parts > 1);
    let main =
        Instance::new(config.kernel, &if split { partial_problem(problem, 0) } else { problem.clone() }, split, limits);
    main.into_iter().chain(split.then(|| Instance::reduce(problem)))
}

/// The kernels that aligned `matmul` and `linear` calls of many sizes choose for these dtypes.
pub fn common_kernels(limits: &Limits, dtypes: &[DType]) -> Vec<Source> {
    const SIDES: [usize; 6] = [16, 64, 256, 1024, 2048, 8192];
    let mut chosen = Vec::new();
    for &dtype in dtypes {
        for sizes in SIDES.iter().flat_map(|&m| SIDES.iter().flat_map(move |&n| SIDES.map(|k| [m, n, k]))) {
            let [plain, transposed, linear] =
                [[true, false], [true, true], [true, true]].map(|k| sample(dtype, sizes, k));
            let linear = Problem { c: Some(Matrix { row_stride: 0, ..linear.out }), ..linear };
            for problem in [plain, transposed, linear] {
                for instance in instances(&problem, Config::best(&problem, limits), limits) {
                    if !chosen.contains(&instance) {
                        chosen.push(instance);
                    }
                }
            }
        }
    }
    chosen.iter().map(Template::source).collect()
}

#[cfg(test)]
mod tests {
    use ruda_cuda::Arch;

    use super::*;
    use crate::{Activation, cuda::gemm::Kernel};

    const TUNED: [DType; 7] = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::C64, DType::C128, DType::I8];
    const LAYOUTS: [[bool; 2]; 4] = [[true, true], [true, false], [false, true], [false, false]];

    fn choice(dtype: DType, sizes: [usize; 3], along_k: [bool; 2], arch: u32) -> Config {
        Config::best(&sample(dtype, sizes, along_k), &Limits::typical(Arch(arch)))
    }

    #[test]
    fn large_products_get_the_best_units_of_each_architecture() {
        let large = |dtype, along_k, arch| choice(dtype, [4096; 3], along_k, arch).kernel;
        for along_k in LAYOUTS {
            assert!(matches!(large(DType::BF16, along_k, 90), Kernel::Wgmma { tile: [128, 256], .. }));
            assert!(matches!(large(DType::F64, along_k, 90), Kernel::Mma { .. }));
            assert!([80, 86, 120].iter().all(|&arch| matches!(large(DType::F16, along_k, arch), Kernel::Mma { .. })));
            assert!(matches!(large(DType::F32, along_k, 86), Kernel::General { .. }));
            assert!(matches!(large(DType::F16, along_k, 75), Kernel::General { .. }));
            assert_eq!(matches!(large(DType::I8, along_k, 90), Kernel::Wgmma { .. }), along_k == [true, true]);
        }
    }

    #[test]
    fn thin_unaligned_products_keep_many_loads_under_way() {
        for sizes in [[8192, 24, 1115], [10010, 6, 2975]] {
            let config = choice(DType::BF16, sizes, [true, true], 90);
            assert!(config.parts > 1 || !matches!(config.kernel, Kernel::Mma { tile: [16, _], .. }), "{config}");
        }
    }

    #[test]
    fn only_a_small_result_splits_k() {
        for dtype in TUNED {
            assert!(choice(dtype, [64, 64, 1 << 16], [false, false], 90).parts > 1);
            assert_eq!(choice(dtype, [4096; 3], [true, true], 90).parts, 1);
        }
    }

    #[test]
    fn sizes_beyond_31_bits_go_to_the_direct_kernel() {
        for sizes in [[1 << 32, 1, 8], [1, 1, 1 << 32]] {
            assert!(matches!(choice(DType::I8, sizes, [true, true], 90).kernel, Kernel::Direct { .. }));
        }
    }

    /// Every kernel for every tuned dtype, with the layouts and the epilogues taking turns.
    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles() {
        let mut jobs = Vec::new();
        for (arch, dtypes) in [(90, &TUNED[..]), (80, &[DType::F16, DType::F64]), (75, &[DType::BF16, DType::U64])] {
            let limits = Limits::typical(Arch(arch));
            for (&dtype, tf32) in dtypes.iter().map(|dtype| (dtype, false)).chain([(&DType::F32, true)]) {
                let aligned = Problem { tf32, ..sample(dtype, [256; 3], [true, true]) };
                for &kernel in Kernel::families(&aligned, &limits).into_iter().flatten() {
                    let turn = jobs.len();
                    let mut problem = Problem { tf32, ..sample(dtype, [256 + turn % 3 / 2; 3], LAYOUTS[turn % 4]) };
                    let config = Config { kernel, transposed: false, parts: 1 + usize::from(turn % 7 == 0) };
                    if !config.suits(&problem, &limits) {
                        problem = aligned.clone();
                    }
                    if turn % 5 == 0 && dtype.kind() == ruda_core::Kind::Float {
                        let activation = [Activation::Relu, Activation::Gelu, Activation::Silu][turn / 5 % 3];
                        (problem.c, problem.activation) = (Some(problem.out), Some(activation));
                        problem.residual = (turn % 2 == 0).then_some(1 << 20);
                    }
                    jobs.extend(instances(&problem, config, &limits).map(|instance| (instance, limits.arch)));
                }
            }
        }
        let addressed = jobs.iter().step_by(7).cloned().collect::<Vec<_>>();
        for (turn, (mut instance, arch)) in addressed.into_iter().enumerate() {
            match turn % 4 {
                0 | 2 => instance.offsets = Some(DType::I32),
                odd => instance.window_rank = Some(2 + odd / 2),
            }
            jobs.push((instance, arch));
        }
        let failures = std::sync::Mutex::new(Vec::new());
        ruda_cpu::parallel_for(ruda_cpu::num_threads().unwrap(), jobs.len(), |index| {
            let (instance, arch) = &jobs[index];
            if let Err(error) = instance.source().build(*arch) {
                failures.lock().unwrap().push(format!("{instance:?}: {error}"));
            }
        });
        let failures = failures.into_inner().unwrap();
        assert!(failures.is_empty(), "{} of {} fail; the first is {}", failures.len(), jobs.len(), failures[0]);
    }
}

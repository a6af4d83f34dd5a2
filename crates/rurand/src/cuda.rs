//! The CUDA backend: `draw.cu`, and `require.cu`.

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, Fault, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{Stream, Tensor, cuda::ACCESS_BYTES};

use crate::{State, law::Law};

const THREADS: usize = 256;
/// A thread's blocks of the stream.
const TURNS: usize = 4;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
enum Instance {
    Draw { law: &'static str, dtype: DType, is_aligned: bool },
    Require,
}

/// `Problem` in `draw.cu`.
#[repr(C)]
struct Problem {
    target: usize,
    operand: usize,
    len: usize,
    key: u64,
    counter: [u64; 2],
    words: [u64; 2],
    reals: [f64; 3],
    singles: [f32; 3],
}

impl Template for Instance {
    fn source(&self) -> Source {
        match *self {
            Self::Draw { law, dtype, is_aligned } => Source::new(kernel_file!("rurand/draw.cu"), "draw")
                .header(kernel_file!("rurand/philox.cuh"))
                .header(kernel_file!("ruda/nest.cuh"))
                .define("LAW", law)
                .define("TYPE", type_name(dtype))
                .define("ALIGNED", is_aligned)
                .define("TURNS", TURNS),
            Self::Require => {
                Source::new(kernel_file!("rurand/require.cu"), "require").header(kernel_file!("ruda/fault.cuh"))
            }
        }
    }
}

/// The tensors are contiguous, and apart.
pub(crate) fn fill(law: Law, state: State, operand: Option<&Tensor>, target: &Tensor) -> Result<()> {
    let (name, words, reals) = match law {
        Law::Bits => ("Bits", [0; 2], [0.0; 3]),
        Law::Uniform { low, range, top } => ("Uniform", [0; 2], [low, range, top]),
        Law::Normal { loc, scale, top } => ("Normal", [0; 2], [loc, scale, top]),
        Law::Bernoulli { threshold } => ("Bernoulli", [threshold, 0], [0.0; 3]),
        Law::Dropout { threshold, scale } => ("Dropout", [threshold, 0], [scale; 3]),
        Law::Integers { low, span } => ("Integers", [low, span], [0.0; 3]),
    };
    let (stream, each) = (Stream::prepared(operand, &[target])?.cuda()?, law.values_in_block(target.dtype()));
    let mut first = 0;
    while first < target.size() {
        let (state, start) = (state.advanced(first / each), |x: &Tensor| x.address() + first * x.dtype().size());
        let problem = Problem {
            target: start(target),
            operand: operand.map_or(0, start),
            len: (target.size() - first).min(state.blocks_before_carry() * each),
            key: state.key,
            counter: [state.counter as u64, (state.counter >> 64) as u64],
            words,
            reals,
            singles: reals.map(|real| real as f32),
        };
        let is_aligned = (problem.target | problem.operand).is_multiple_of(ACCESS_BYTES);
        let kernel = KERNELS.get(stream.gpu(), Instance::Draw { law: name, dtype: target.dtype(), is_aligned })?;
        let launch = Launch::linear(problem.len.div_ceil(each * THREADS * TURNS), THREADS, 0);
        // SAFETY: the argument is that of `draw.cu`, and the tensors' use is announced.
        unsafe { kernel.launch(stream, launch, &[Argument::of(&problem)]) }?;
        first += problem.len;
    }
    Ok(())
}

/// Reports the fault unless `holds`, which is one bool, is true.
pub(crate) fn require(holds: &Tensor, fault: Fault) -> Result<()> {
    let (stream, address) = (Stream::prepared([], &[holds])?.cuda()?, holds.address());
    let (kernel, reporter) = (KERNELS.get(stream.gpu(), Instance::Require)?, stream.gpu().reporter(fault)?);
    // SAFETY: the arguments are those of `require.cu`, and the tensor's use is announced.
    unsafe { kernel.launch(stream, Launch::linear(1, 1, 0), &[Argument::of(&address), Argument::of(&reporter)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles() {
        use DType::*;
        let laws = [("Bits", U32), ("Uniform", F16), ("Normal", F32), ("Normal", F64), ("Bernoulli", Bool)];
        for (turn, (law, dtype)) in laws.into_iter().chain([("Dropout", BF16), ("Integers", I8)]).enumerate() {
            let source = Instance::Draw { law, dtype, is_aligned: turn % 3 > 0 }.source();
            source.build(ruda_cuda::Arch([90, 75][turn % 2])).unwrap();
        }
        Instance::Require.source().build(ruda_cuda::Arch(90)).unwrap();
    }
}

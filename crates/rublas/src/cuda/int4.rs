//! Products with weights of four bits: `int4_mma.cu`, `int4_wgmma.cu` and `int4_plain.cu`.

use std::fmt;

use ruda_core::{DType, Result, ensure};
use ruda_cuda::{
    Arch, Argument, KernelTable, Launch, Limits, MapElement, Source, Template, TensorMap, kernel_file, type_name,
};
use ruda_tensor::{Stream, Tensor};

use crate::int4::{layout::DEPTH, matmul::Problem};

/// The features of a tiled kernel's block.
const FEATURES: usize = 128;
const MMA_STAGES: usize = 3;
/// The fewest slabs in a part of k.
const PART_SLABS: usize = 4;
const MAX_SIZE: usize = 1 << 30;

static KERNELS: KernelTable<Instance> = KernelTable::new();

/// With the tokens in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Mma(usize),
    Wgmma(usize),
    General,
    Prepare,
    Reduce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    kernel: Kernel,
    /// The pieces that k is cut into, none of them empty. Their sums are added in order.
    parts: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    pub(super) kernel: Kernel,
    pub(super) dtype: DType,
    pub(super) bias: Option<DType>,
    pub(super) piece: usize,
    pub(super) terms: usize,
    pub(super) stages: usize,
}

impl Template for Instance {
    fn source(&self) -> Source {
        let plain = |name| Source::new(kernel_file!("rublas/int4_plain.cu"), name);
        let source = match self.kernel {
            Kernel::Mma(tokens) => Source::new(kernel_file!("rublas/int4_mma.cu"), "int4_mma")
                .header(kernel_file!("ruda/ampere.cuh"))
                .define("TOKENS", tokens),
            Kernel::Wgmma(tokens) => Source::new(kernel_file!("rublas/int4_wgmma.cu"), "int4_wgmma")
                .header(kernel_file!("ruda/hopper.cuh"))
                .define("TOKENS", tokens),
            Kernel::General => plain("int4_general"),
            Kernel::Prepare => plain("int4_prepare"),
            Kernel::Reduce => plain("int4_reduce"),
        };
        let source = source
            .header(kernel_file!("rublas/int4.cuh"))
            .header(kernel_file!("ruda/warp.cuh"))
            .define("X_TYPE", type_name(if self.terms > 1 { DType::BF16 } else { self.dtype }))
            .define("OUT_TYPE", type_name(self.dtype))
            .define("PIECE", self.piece)
            .define("TERMS", self.terms)
            .define("STAGES", self.stages);
        self.bias.into_iter().fold(source, |source, dtype| source.define("BIAS_TYPE", type_name(dtype)))
    }
}

impl Kernel {
    /// On the tensor cores, a float32 is the sum of three bfloat16.
    fn terms(self, problem: &Problem) -> usize {
        if problem.x.dtype() == DType::F32 && self != Self::General { 3 } else { 1 }
    }

    /// The stages, and the shared memory that they take.
    fn ring(self, problem: &Problem, limits: &Limits) -> (usize, usize) {
        let slabs = FEATURES / 16 * problem.weight.lens()[2] * 4;
        match self {
            Self::Mma(tokens) => (MMA_STAGES, MMA_STAGES * (slabs + self.terms(problem) * tokens * (DEPTH + 8) * 2)),
            Self::Wgmma(tokens) => {
                let stage = (slabs + tokens * DEPTH * 2).next_multiple_of(1024) + 16;
                (limits.shared_memory / stage, limits.shared_memory / stage * stage)
            }
            _ => (0, 0),
        }
    }

    fn blocks(self, problem: &Problem) -> usize {
        match self {
            Self::Mma(tokens) | Self::Wgmma(tokens) => {
                problem.tokens().div_ceil(tokens) * problem.features.div_ceil(FEATURES)
            }
            _ => (problem.tokens() * problem.weight.lens()[0]).div_ceil(8),
        }
    }
}

impl Config {
    /// The quickest first.
    pub(crate) fn all(problem: &Problem, limits: &Limits) -> Result<Vec<Self>> {
        let is_small = problem.tokens().max(Kernel::General.blocks(problem)) <= MAX_SIZE;
        ensure!(is_small, Unsupported, "{} rows by {} are too many for one launch", problem.tokens(), problem.features);
        let (slabs, mut configs) = (problem.weight.lens()[1], Vec::new());
        for kernel in [8, 16, 32, 64].map(Kernel::Mma).into_iter().filter(|_| limits.arch >= Arch::AMPERE) {
            let residents = (limits.shared_memory + 1024) / (kernel.ring(problem, limits).1 + 1024);
            // Two blocks on each multiprocessor keep the memory busy.
            let room = residents.min(2) * limits.multiprocessors;
            let most = (room / kernel.blocks(problem).max(1)).min(slabs / PART_SLABS).max(1);
            let splits =
                [most, most.div_ceil(2), 1].map(|parts| Self { kernel, parts: slabs.div_ceil(slabs.div_ceil(parts)) });
            configs.extend(splits.into_iter().filter(|_| residents > 0));
        }
        if limits.arch == Arch::HOPPER && problem.x.dtype() != DType::F32 {
            configs.extend([256, 128].map(|tokens| Self { kernel: Kernel::Wgmma(tokens), parts: 1 }));
        }
        configs.dedup();
        configs.sort_by_cached_key(|config| config.cycles(problem, limits) as u64);
        configs.push(Self { kernel: Kernel::General, parts: 1 });
        Ok(configs)
    }

    /// The modelled time on an H100, from the cycles that a multiprocessor spends on a block's slabs.
    fn cycles(self, problem: &Problem, limits: &Limits) -> f64 {
        let (blocks, slabs) = (self.kernel.blocks(problem) * self.parts, problem.weight.lens()[1].div_ceil(self.parts));
        let rounds = blocks.div_ceil(limits.multiprocessors) as f64;
        let each = match self.kernel {
            Kernel::Wgmma(tokens) => 100.0 + 8.5 * tokens as f64,
            // A lone block waits for memory and for its own instructions.
            Kernel::Mma(tokens) => (350.0 + 14.0 * (tokens * self.kernel.terms(problem)) as f64) * (1.0 + 1.0 / rounds),
            _ => f64::INFINITY,
        };
        let partial = self.workspace_layout(problem)[0] as f64;
        rounds * slabs as f64 * each + if self.parts > 1 { 3000.0 + partial / 1000.0 } else { 0.0 }
    }

    /// The parts' sums, and the tokens if they must be prepared.
    pub(crate) fn workspace_layout(self, problem: &Problem) -> [usize; 2] {
        let (x, terms) = (&problem.x, self.kernel.terms(problem));
        let pitch = if problem.tokens() == 1 { 0 } else { x.strides()[0] };
        let is_aligned = x.address().is_multiple_of(16) && pitch % 8 == 0 && x.shape()[1].is_multiple_of(8);
        let is_dense = x.strides()[1] == 1 && (pitch > 0 || problem.tokens() == 1);
        let is_ready = is_aligned && is_dense && terms == 1 && problem.weight.order.is_none();
        let sums = if self.parts > 1 { self.parts * problem.features * 4 } else { 0 };
        let prepared =
            if is_ready { 0 } else { problem.depth() * if terms > 1 { 2 * terms } else { x.dtype().size() } };
        [sums, prepared].map(|row| (row * problem.tokens()).next_multiple_of(256))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Kernel::Mma(tokens) => write!(f, "mma.sync {tokens}x{FEATURES}, k in {} part(s)", self.parts),
            Kernel::Wgmma(tokens) => write!(f, "wgmma {tokens}x{FEATURES}"),
            _ => f.write_str("general"),
        }
    }
}

/// `Problem` in `int4.cuh`.
#[repr(C)]
struct Arguments {
    addresses: [usize; 5],
    x_pitch: isize,
    bias_stride: isize,
    sizes: [i32; 6],
}

/// The config is one of [`Config::all`], and the workspace is as it asks.
pub(crate) fn launch(problem: &Problem, config: Config, out: &Tensor, workspace: Option<&Tensor>) -> Result<()> {
    let Problem { x, weight, bias, features } = problem;
    let inputs = [x, &weight.words].into_iter().chain(bias).chain(&weight.order);
    let stream = Stream::prepared(inputs, &[out, workspace.unwrap_or(out)])?.cuda()?;
    let (gpu, scratch, [sums_bytes, prepared_bytes]) =
        (stream.gpu(), workspace.map_or(0, Tensor::address), config.workspace_layout(problem));
    let (address, pitch, depth) = match prepared_bytes {
        0 => (x.address(), x.strides()[0], x.shape()[1]),
        _ => (scratch + sums_bytes, problem.depth() as isize, problem.depth()),
    };
    let (tokens, slabs, (stages, shared_memory)) =
        (problem.tokens(), weight.lens()[1], config.kernel.ring(problem, &gpu.limits));
    let arguments = Arguments {
        addresses: [weight.words.address(), address, bias.as_ref().map_or(0, Tensor::address), out.address(), scratch],
        x_pitch: pitch,
        bias_stride: bias.as_ref().map_or(0, |bias| bias.strides()[0]),
        sizes: [tokens, *features, depth, slabs, config.parts, slabs.div_ceil(config.parts)].map(|size| size as i32),
    };
    let (dtype, bias, terms) = (x.dtype(), bias.as_ref().map(Tensor::dtype), config.kernel.terms(problem));
    let function =
        |kernel, stages| KERNELS.get(gpu, Instance { kernel, dtype, bias, piece: weight.piece, terms, stages });
    let (blocks, main) = (config.kernel.blocks(problem) * config.parts, function(config.kernel, stages)?);
    // SAFETY: the arguments are those of each kernel, and the tensors' use is announced.
    unsafe {
        if prepared_bytes > 0 {
            let (source, columns, order) =
                (x.address(), x.shape()[1] as i32, weight.order.as_ref().map_or(0, Tensor::address));
            let [rows, steps] = [0, 1].map(|axis| Argument::of(&x.strides()[axis]));
            let arguments = [
                Argument::of(&arguments),
                Argument::of(&source),
                rows,
                steps,
                Argument::of(&columns),
                Argument::of(&order),
            ];
            function(Kernel::Prepare, 0)?.launch(
                stream,
                Launch::linear(tokens * depth.div_ceil(256), 256, 0),
                &arguments,
            )?;
        }
        match config.kernel {
            Kernel::Wgmma(rows) => {
                let strides = [if tokens == 1 { 16 } else { 2 * pitch as usize }, 16, 16];
                let map =
                    TensorMap::new(gpu, MapElement::Bytes(2), address, [depth, tokens, 1, 1], strides, [64, rows])?;
                let launch = Launch::linear(blocks.min(gpu.limits.multiprocessors), 384, shared_memory);
                main.launch(stream, launch, &[Argument::of(&arguments), Argument::of(&map)])?;
            }
            kernel => {
                let threads = if kernel == Kernel::General { 256 } else { 128 };
                main.launch(stream, Launch::linear(blocks, threads, shared_memory), &[Argument::of(&arguments)])?;
            }
        }
        if config.parts > 1 {
            let launch = Launch::linear((tokens * features).div_ceil(256), 256, 0);
            function(Kernel::Reduce, 0)?.launch(stream, launch, &[Argument::of(&arguments)])?;
        }
    }
    Ok(())
}

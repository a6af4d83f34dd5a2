//! The CUDA backend: `lines.cu`, generated for each length, and `untangle.cu`.

mod shape;

use ruda_core::{DType, Result, c128, step_count};
use ruda_cuda::{Argument, Gpu, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{
    Stream, Tensor,
    cuda::{index_type, nest, runs_align},
};
use shape::{BLOCK_BYTES, Block, Radices, SECTOR_BYTES, radices, staged_len};

use crate::{
    chirp,
    pass::{Form, Pass, real_dtype},
    recipe::Key,
    roots::{root, untangler},
};

/// The pairs of a block of `untangle.cu`, and its threads.
const UNTANGLED: [usize; 2] = [1024, 256];

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    dtype: DType,
    form: Form,
    rank: usize,
    index: DType,
    /// Absent from `untangle.cu`.
    stages: Option<Stages>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Stages {
    n: usize,
    radices: Radices,
    block: Block,
    are_across: [bool; 2],
    /// Whether each side's lines are dense, and aligned for complex numbers if pairs of reals are taken as such.
    are_dense: [bool; 2],
    twists: bool,
}

/// `Problem` in `fft.cuh`.
#[repr(C)]
struct Problem {
    addresses: [usize; 3],
    strides: [isize; 2],
    lines: usize,
    order: usize,
    /// 2^64 over the order.
    phase: u64,
    factors: [f64; 3],
    singles: [f32; 3],
}

impl Template for Instance {
    fn source(&self) -> Source {
        let source = match &self.stages {
            None => Source::new(kernel_file!("rufft/untangle.cu"), "untangle")
                .define("PAIRS", UNTANGLED[0])
                .define("THREADS", UNTANGLED[1]),
            Some(Stages { n, radices, block, are_across, are_dense, twists }) => {
                Source::new(kernel_file!("rufft/lines.cu"), "transform")
                    .header(kernel_file!("rufft/butterfly.cuh"))
                    .define("POINTS", n)
                    .define("RADICES", Vec::from_iter(radices.iter().map(u8::to_string)).join(","))
                    .define("LINES", block.lines)
                    .define("LANES", block.lanes)
                    .define("PITCH", block.pitch)
                    .define("SOURCE_ACROSS", are_across[0])
                    .define("TARGET_ACROSS", are_across[1])
                    .define("SOURCE_DENSE", are_dense[0])
                    .define("TARGET_DENSE", are_dense[1])
                    .define("TWISTS", twists)
                    .define("MOVES_TOGETHER", block.moves_together)
            }
        };
        (source.header(kernel_file!("rufft/fft.cuh")).header(kernel_file!("ruda/nest.cuh")))
            .define("REAL", type_name(real_dtype(self.dtype)))
            .define("FORM", format!("k{:?}", self.form))
            .define("RANK", self.rank)
            .define("INDEX", type_name(self.index))
    }
}

/// The complex numbers that a block can keep. Padding may take as much again.
fn room(key: Key) -> Result<usize> {
    Ok(BLOCK_BYTES.min(Gpu::get(key.device.index())?.limits.shared_memory / 2) / key.dtype.size())
}

/// Whether one kernel does it.
pub(crate) fn fits(key: Key) -> Result<bool> {
    let lines = if key.is_across { SECTOR_BYTES / key.dtype.size() } else { 1 };
    Ok(staged_len(key.form.core_len(key.n)) * lines <= room(key)?)
}

pub(crate) struct Lines {
    key: Key,
    radices: Radices,
    /// Each stage's roots, the turns that untangle, and then any chirp and its spectrum.
    pub(crate) tables: Tensor,
}

impl Lines {
    pub(crate) fn new(key: Key) -> Result<Self> {
        let len = key.form.core_len(key.n);
        let (radices, mut tables, mut span) = (radices(staged_len(len)), vec![c128::default()], 1);
        for radix in radices.iter().map(|&radix| usize::from(radix)) {
            tables.extend((span..radix * span).map(|at| root(at / span * (at % span), radix * span)));
            span *= radix;
        }
        tables.extend((0..=len / 2).map(|k| untangler(root(k, key.n))));
        if span != len {
            for table in chirp::tables(key.complex(len))? {
                tables.extend(table.to_vec::<c128>()?);
            }
        }
        Ok(Self {
            key,
            radices,
            tables: Tensor::from_slice(&tables, &[tables.len()])?.astype(key.dtype)?.to(key.device)?,
        })
    }

    pub(crate) fn run(&self, pass: Pass) -> Result<()> {
        let (Key { dtype, n, form, .. }, are_across) = (self.key, pass.are_across());
        let block = Block::new(&self.radices, dtype.size(), room(self.key)?, are_across.contains(&true));
        let are_dense = [pass.source, pass.target].map(|x| {
            let outer = x.layout().axes().rev().skip(1).filter(|axis| axis.0 > 1).map(|axis| axis.1);
            let is_paired = form.is_packed(n) && x.dtype() != dtype;
            x.strides()[x.rank() - 1] == 1 && (!is_paired || runs_align(x.address(), x.dtype(), 2, outer))
        });
        let stages =
            Stages { n, radices: self.radices.clone(), block, are_across, are_dense, twists: pass.twist.is_some() };
        let (shared, order) = (block.lines * block.pitch * dtype.size(), pass.twist.map_or(n, |roots| roots.order));
        let shape = |lines: usize| Launch::linear(lines.div_ceil(block.lines), block.lines * block.lanes, shared);
        launch(form, Some((stages, &self.tables)), order, pass, shape)
    }
}

/// For `n` reals.
pub(crate) fn untangle(form: Form, n: usize, pass: Pass) -> Result<()> {
    launch(form, None, n, pass, |lines| Launch::linear(lines * (n / 4 + 1).div_ceil(UNTANGLED[0]), UNTANGLED[1], 0))
}

fn launch(
    form: Form,
    stages: Option<(Stages, &Tensor)>,
    order: usize,
    pass: Pass,
    shape: impl Fn(usize) -> Launch,
) -> Result<()> {
    let (loops, (stages, tables), [re, im]) = (pass.lines(), stages.unzip(), pass.scales());
    let (lines, factors) = (step_count(&loops), [re, im, if pass.conjugates[0] { -1.0 } else { 1.0 }]);
    let problem = Problem {
        addresses: [pass.source.address(), pass.target.address(), tables.map_or(0, Tensor::address)],
        strides: pass.strides(),
        lines,
        order,
        phase: ((1u128 << 64) / order as u128) as u64,
        factors,
        singles: factors.map(|factor| factor as f32),
    };
    let dtype = pass.source.dtype().promote(pass.target.dtype());
    let stream = Stream::prepared([pass.source].into_iter().chain(tables), &[pass.target])?.cuda()?;
    let kernel =
        KERNELS.get(stream.gpu(), Instance { dtype, form, rank: loops.len(), index: index_type(lines), stages })?;
    // SAFETY: both kernels take these arguments, the loops are the tensors' own, and their use is announced.
    unsafe { kernel.launch(stream, shape(lines), &[Argument::of(&problem), Argument::of(&nest(loops)[..])]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles() {
        let lens = [None, None, Some(1), Some(2), Some(31), Some(37), Some(74), Some(1000), Some(1024), Some(1155)];
        let compile = |turn: usize| {
            let (form, dtype) =
                ([Form::FromReal, Form::ToReal, Form::Complex][turn % 3], [DType::C64, DType::C128][turn % 2]);
            let stages = lens[turn].map(|n| {
                let (radices, is_across) = (radices(staged_len(form.core_len(n))), turn % 4 < 2);
                let (block, twists) = (Block::new(&radices, dtype.size(), 4096, is_across), form == Form::Complex);
                Stages { n, radices, block, are_across: [is_across; 2], are_dense: [!is_across; 2], twists }
            });
            let instance = Instance { dtype, form, rank: 1 + turn % 2, index: DType::U32, stages };
            instance.source().build(ruda_cuda::Arch([90, 75][turn / 2 % 2])).map(drop)
        };
        ruda_cpu::try_parallel_for(lens.len(), compile).unwrap_or_else(|error| panic!("{error}"));
    }
}

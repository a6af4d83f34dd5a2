//! Functions of whole rows: `rows.cu`.

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{Stream, Tensor};

use super::{address_or_null, vector_width};
use crate::rows::{RowFunction, Rows};

const BLOCK_THREADS: std::ops::RangeInclusive<usize> = 128..=1024;
/// The elements that a thread likes to keep, and the most bytes that it can.
const KEPT_ELEMENTS: usize = 16;
const MOST_KEPT_BYTES: usize = 128;
/// With fewer for each thread, blocks end sooner than new ones can start.
const LEAST_ELEMENTS: usize = 3;
/// A block takes at least this many rows that lie side by side, so that it reads whole sectors.
const ROWS_ACROSS: usize = 16;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    function: RowFunction,
    /// Of `x`, the result, the weight and the bias.
    dtypes: [Option<DType>; 4],
    width: usize,
    sharers: usize,
    held: usize,
    is_across: bool,
    is_spread: bool,
}

impl Instance {
    fn threads(&self) -> usize {
        (self.sharers * if self.is_across { ROWS_ACROSS } else { 1 }).max(*BLOCK_THREADS.start())
    }
}

impl Template for Instance {
    fn source(&self) -> Source {
        let function = match self.function {
            RowFunction::Softmax => "softmax<kPlain>".into(),
            RowFunction::LogSoftmax => "softmax<kLogarithm>".into(),
            RowFunction::SoftmaxOrZeros => "softmax<kOrZeros>".into(),
            RowFunction::SoftmaxGradient => "softmax_gradient<false>".into(),
            RowFunction::LogSoftmaxGradient => "softmax_gradient<true>".into(),
            RowFunction::Norm { centers } => format!("(norm<{centers},false>)"),
            RowFunction::NormGradient { centers } => format!("(norm<{centers},true>)"),
        };
        let source = Source::new(kernel_file!("rudnn/rows.cu"), "rows")
            .header(kernel_file!("ruda/warp.cuh"))
            .define("FUNCTION", function)
            .define("WIDTH", self.width)
            .define("SHARERS", self.sharers)
            .define("THREADS", self.threads())
            .define("HELD", self.held)
            .define("ACROSS", self.is_across)
            .define("SPREAD", self.is_spread);
        let types = ["TYPE", "OUT_TYPE", "WEIGHT_TYPE", "BIAS_TYPE"].into_iter().zip(self.dtypes);
        types
            .filter_map(|(name, dtype)| Some((name, type_name(dtype?))))
            .fold(source, |source, (name, dtype)| source.define(name, dtype))
    }
}

/// `Problem` in `rows.cu`.
#[repr(C)]
struct Arguments {
    addresses: [usize; 6],
    sizes: [usize; 5],
    eps: f64,
}

pub(crate) fn run(rows: &Rows) -> Result<()> {
    let Rows { function, x, is_across, gradient, weight, bias, sets, spread, eps, out, extra } = *rows;
    let ([count, len], tensors) = (rows.sizes(), [Some(x), gradient, weight, bias, out, extra]);
    let is_spread = sets * spread > 1 && weight.or(bias).is_some();
    let (stride, run) =
        if is_across { (x.strides()[x.rank() - 1] as usize, 1) } else { (1, if is_spread { spread } else { len }) };
    let width = vector_width(x.dtype(), run, tensors.into_iter().flatten());
    let kept = if gradient.is_some() || width == 1 { KEPT_ELEMENTS / 2 } else { KEPT_ELEMENTS };
    let (each, rows_in_block) =
        if is_across { (2 * kept, ROWS_ACROSS) } else { (len.div_ceil(4).clamp(LEAST_ELEMENTS, kept), 1) };
    let sharers = len.div_ceil(each.max(width)).next_power_of_two().min(BLOCK_THREADS.end() / rows_in_block);
    let held = len.div_ceil(sharers * width).next_multiple_of(if is_across { 4 } else { 1 });
    let fits = held * width * x.dtype().size().max(4) * (1 + usize::from(gradient.is_some())) <= MOST_KEPT_BYTES;
    let dtypes = [Some(x), out.or(extra), weight, bias].map(|operand| operand.map(Tensor::dtype));
    let instance =
        Instance { function, dtypes, width, sharers, held: if fits { held } else { 0 }, is_across, is_spread };
    let written: Vec<_> = [out, extra].into_iter().flatten().collect();
    let stream = Stream::prepared(tensors[..4].iter().flatten().copied(), &written)?.cuda()?;
    let threads = instance.threads();
    let (arguments, launch) = (
        Arguments { addresses: tensors.map(address_or_null), sizes: [count, len, stride, sets, spread], eps },
        Launch::linear(count.div_ceil(threads / sharers), threads, 0),
    );
    // SAFETY: the argument is that of `rows.cu`, and the tensors' use is announced.
    unsafe { KERNELS.get(stream.gpu(), instance)?.launch(stream, launch, &[Argument::of(&arguments)]) }
}

#[cfg(test)]
pub(super) fn samples() -> Vec<(Source, u32)> {
    use RowFunction::*;
    let functions = [
        Softmax,
        LogSoftmax,
        SoftmaxOrZeros,
        SoftmaxGradient,
        LogSoftmaxGradient,
        Norm { centers: true },
        NormGradient { centers: false },
    ];
    let shapes = [(DType::BF16, 8, 256, 2), (DType::F64, 1, 64, 0), (DType::F32, 4, 4, 1)].into_iter().cycle();
    let sample = |(function, (dtype, width, sharers, held))| {
        let (is_across, is_spread) = (width == 1, function == Norm { centers: true });
        (Instance { function, dtypes: [Some(dtype); 4], width, sharers, held, is_across, is_spread }.source(), 75)
    };
    functions.into_iter().zip(shapes).map(sample).collect()
}

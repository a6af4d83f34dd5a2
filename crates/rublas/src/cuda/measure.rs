//! Measures of vectors: `measure.cu`.

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{Stream, Tensor, cuda::ACCESS_BYTES};

use crate::measure::{Measure, State};

const THREADS: usize = 256;
const LOADS: usize = 4;
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    pub(super) measure: Measure,
    /// Of the vectors and of the result.
    pub(super) dtypes: [DType; 2],
    /// The elements in one load; `None` for the kernel that merges the blocks' states.
    pub(super) width: Option<usize>,
}

impl Template for Instance {
    fn source(&self) -> Source {
        Source::new(kernel_file!("rublas/measure.cu"), if self.width.is_some() { "measure" } else { "merge_states" })
            .header(kernel_file!("ruda/warp.cuh"))
            .define("MEASURE", format_args!("{:?}", self.measure))
            .define("TYPE", type_name(self.dtypes[0]))
            .define("OUT_TYPE", type_name(self.dtypes[1]))
            .define("WIDTH", self.width.unwrap_or(1))
    }
}

/// The vectors have one length and dtype, and `out` has no axes.
pub(crate) fn run(measure: Measure, x: &Tensor, y: &Tensor, out: &Tensor) -> Result<()> {
    let gpu = ruda_cuda::Gpu::get(x.device().index())?;
    let is_aligned =
        [x, y].iter().all(|vector| vector.is_contiguous() && vector.address().is_multiple_of(ACCESS_BYTES));
    let (len, width) = (x.size(), if is_aligned { ACCESS_BYTES / x.dtype().size() } else { 1 });
    let blocks = len.div_ceil(THREADS * LOADS * width).clamp(1, BLOCKS_PER_MULTIPROCESSOR * gpu.limits.multiprocessors);
    let states =
        (blocks > 1).then(|| Tensor::empty(&[blocks * size_of::<State>()], DType::U8, x.device())).transpose()?;
    let stream = Stream::prepared([x, y], &[out, states.as_ref().unwrap_or(out)])?.cuda()?;
    let kernel = |width| KERNELS.get(gpu, Instance { measure, dtypes: [x.dtype(), out.dtype()], width });
    let (states, out) = (states.as_ref().map_or(0, Tensor::address), out.address());
    let words = [x.address(), x.strides()[0] as usize, y.address(), y.strides()[0] as usize, len, states, out];
    // SAFETY: the arguments are those of `measure.cu`, and the tensors' use is announced.
    unsafe {
        kernel(Some(width))?.launch(stream, Launch::linear(blocks, THREADS, 0), &words.each_ref().map(Argument::of))?;
        if blocks > 1 {
            let count = blocks as u32;
            let arguments = [Argument::of(&states), Argument::of(&count), Argument::of(&out)];
            kernel(None)?.launch(stream, Launch::linear(1, THREADS, 0), &arguments)?;
        }
    }
    Ok(())
}

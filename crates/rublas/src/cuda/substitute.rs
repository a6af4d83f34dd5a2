//! Forward substitution with a small triangle: `substitute.cu`.

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{Stream, Tensor};

const WARPS: usize = 16;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    pub(super) dtype: DType,
    pub(super) side: usize,
}

impl Template for Instance {
    fn source(&self) -> Source {
        Source::new(kernel_file!("rublas/substitute.cu"), "substitute")
            .header(kernel_file!("ruda/warp.cuh"))
            .define("TYPE", type_name(self.dtype))
            .define("SIDE", self.side)
            .define("WARPS", WARPS)
    }
}

/// `Stack` in `substitute.cu`.
#[repr(C)]
struct Stack(usize, [isize; 3]);

fn shared_memory(side: usize, dtype: DType) -> usize {
    side * (side + 1) * dtype.size()
}

/// As many as shared memory holds.
pub(crate) fn most_rows(x: &Tensor) -> Result<usize> {
    let limit = ruda_cuda::Gpu::get(x.device().index())?.limits.shared_memory;
    Ok([128, 64].into_iter().find(|&side| shared_memory(side, x.dtype()) <= limit).unwrap_or(32))
}

/// `a` is `[count, n, n]` and lower. `x` is `[count, n, m]`, and is solved in place.
pub(crate) fn run(a: &Tensor, x: &Tensor, unit_diagonal: bool) -> Result<()> {
    let ([count, n, m], dtype) = ([0, 1, 2].map(|axis| x.shape()[axis]), x.dtype());
    let (stream, side) = (Stream::prepared([a], &[x])?.cuda()?, n.next_power_of_two().max(32));
    let [a, x] = [a, x].map(|stack| Stack(stack.address(), [0, 1, 2].map(|axis| stack.strides()[axis])));
    let (rows, across) = (n as u32, m.div_ceil(WARPS) as u32);
    let launch = Launch::linear(count * m.div_ceil(WARPS), 32 * WARPS, shared_memory(side, dtype));
    let arguments = [
        Argument::of(&a),
        Argument::of(&x),
        Argument::of(&rows),
        Argument::of(&m),
        Argument::of(&across),
        Argument::of(&unit_diagonal),
    ];
    // SAFETY: the arguments are those of `substitute.cu`, and the tensors' use is announced.
    unsafe { KERNELS.get(stream.gpu(), Instance { dtype, side })?.launch(stream, launch, &arguments) }
}

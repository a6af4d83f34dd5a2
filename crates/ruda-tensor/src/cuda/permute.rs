//! Permutations with short or uneven axes: `ruda/permute.cu`.

use ruda_core::{Axis, DType, Result, step_count};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Stream, Template, kernel_file, type_name};

use super::{
    Divisor, Function,
    map::{Constants, Slot},
};
use crate::{MAX_INPUTS, boxes::Boxes, traversal::transposed_axis};

const THREADS: usize = 256;
/// For each multiprocessor. More even out the load, and each finds its offsets anew.
const BLOCKS_EACH: usize = 12;
/// Less than this does not pay for a block's tables.
const LEAST_ELEMENTS: usize = 1 << 18;
/// The most loops in a box and around it.
const MOST_LOOPS: usize = 16;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    pub(super) function: Function,
    pub(super) dtypes: [DType; 2],
}

/// `Loops` in `permute.cu`: innermost first.
#[repr(C)]
struct Loops {
    rank: usize,
    lens: [Divisor; MOST_LOOPS],
    strides: [[isize; 2]; MOST_LOOPS],
}

/// `Problem` in `permute.cu`.
#[repr(C, align(16))]
struct Problem {
    constants: Constants,
    addresses: [usize; 2],
    counts: [usize; 2],
    loops: [Loops; 3],
    /// For each loop of the grid, how far its last box is moved back in the target and the source.
    overlaps: [[isize; 2]; MOST_LOOPS],
}

impl Loops {
    fn new(axes: &[Axis<2>]) -> Self {
        let mut loops = Self { rank: axes.len(), lens: [Divisor::new(1); MOST_LOOPS], strides: [[0; 2]; MOST_LOOPS] };
        for (index, axis) in axes.iter().rev().enumerate() {
            (loops.lens[index], loops.strides[index]) = (Divisor::new(axis.len), axis.strides);
        }
        loops
    }
}

impl Instance {
    fn turns(&self) -> usize {
        (32 / self.dtypes[0].size().max(self.dtypes[1].size())).clamp(4, 8)
    }

    /// The boxes, unless runs or tiles of two axes do as well.
    pub(super) fn plan(&self, axes: &[Axis<{ 1 + MAX_INPUTS }>]) -> Option<Boxes> {
        let (inner, filled) = (axes[axes.len() - 1].len, |len: usize| len as f64 / len.next_multiple_of(64) as f64);
        let is_poor = match transposed_axis(axes) {
            Some(across) => filled(inner) * filled(axes[across].len) < 0.7,
            None => inner * self.dtypes[0].size() < 128 || (inner < 256 && !inner.is_multiple_of(4)),
        };
        let is_near =
            |at: usize| axes.iter().map(|axis| axis.len * axis.strides[at].unsigned_abs()).sum::<usize>() < 1 << 31;
        let suits =
            is_poor && step_count(axes) >= LEAST_ELEMENTS && axes.len() <= 2 * MOST_LOOPS && is_near(0) && is_near(1);
        let boxes = suits.then(|| Boxes::new(axes, THREADS * self.turns()))??;
        (boxes.axes.iter().zip(&boxes.sides).filter(|(axis, side)| axis.len > **side).count() <= MOST_LOOPS)
            .then_some(boxes)
    }

    /// # Safety
    /// The boxes' axes stay within the target and the source, which are apart and stay valid until the work finishes.
    pub(super) unsafe fn launch(
        self,
        stream: Stream,
        boxes: &Boxes,
        slots: &[Slot],
        constants: Constants,
    ) -> Result<()> {
        let cut = Vec::from_iter(boxes.axes.iter().zip(&boxes.sides).filter(|(axis, side)| axis.len > **side));
        let (grid, mut overlaps) =
            (Vec::from_iter(cut.iter().map(|(axis, side)| axis.in_pieces(**side))), [[0; 2]; MOST_LOOPS]);
        for (overlap, (axis, side)) in overlaps.iter_mut().zip(cut.iter().rev()) {
            *overlap = axis.strides.map(|stride| stride * (axis.len.next_multiple_of(**side) - axis.len) as isize);
        }
        let problem = Problem {
            constants,
            addresses: [0, 1].map(|at| slots[at].address()),
            counts: [step_count(&grid), boxes.volume()],
            loops: [&grid[..], &boxes.loops(0), &boxes.loops(1)].map(Loops::new),
            overlaps,
        };
        let blocks = problem.counts[0].min(BLOCKS_EACH * stream.gpu().limits.multiprocessors);
        let launch = Launch::linear(blocks, THREADS, 0);
        // SAFETY: by the contract; the argument is that of `permute.cu`.
        unsafe { KERNELS.get(stream.gpu(), self)?.launch(stream, launch, &[Argument::of(&problem)]) }
    }
}

impl Template for Instance {
    fn source(&self) -> Source {
        let source = Source::new(kernel_file!("ruda/permute.cu"), "permute")
            .define("TARGET", type_name(self.dtypes[0]))
            .define("SOURCE", type_name(self.dtypes[1]))
            .define("COMPUTED", type_name(self.function.inputs[0]))
            .define("TURNS", self.turns());
        self.function.declared_in(source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::copy::identity;

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_kernel_compiles() {
        for (target, source, arch) in [(DType::F16, DType::Bool, 75), (DType::C128, DType::C128, 90)] {
            let (function, dtypes) = identity(target, source);
            Instance { function, dtypes }.source().build(ruda_cuda::Arch(arch)).unwrap();
        }
    }
}

//! The elementwise engine: `ruda/map.cu`, instantiated for a function and for how its operands lie.

use std::hash::{Hash, Hasher};

use ruda_core::{Axes, Axis, DType, Result, Scalar, step_count};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Stream, Template, kernel_file, type_name};

use super::{ACCESS_BYTES, index_type, nest, permute, runs_align};
use crate::{MAX_INPUTS, Operand, Traversal, traversal::transposed_axis};

const OPERANDS: usize = 1 + MAX_INPUTS;
const THREADS: usize = 256;
/// A shorter axis would leave most of a tile empty.
const TILED_FROM: usize = 16;

static KERNELS: KernelTable<Instance> = KernelTable::new();

/// A device function, and the dtypes that it takes.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// The name and text of the file that declares it, then of those that this includes.
    pub headers: &'static [(&'static str, &'static str)],
    /// What it is called in CUDA. No other header's function is called the same.
    pub name: &'static str,
    /// What its inputs are cast to.
    pub inputs: [DType; MAX_INPUTS],
}

/// The bits of numbers that a function reads as `p.constants`.
pub(super) type Constants = [[u64; 2]; MAX_INPUTS];

impl Function {
    /// Adds what `ruda/function.cuh` needs.
    pub(super) fn declared_in(self, source: Source) -> Source {
        let headers = [kernel_file!("ruda/function.cuh"), kernel_file!("ruda/nest.cuh")];
        (headers.iter().chain(self.headers).copied().fold(source, Source::header))
            .define("HEADER", format!("{:?}", self.headers.first().map_or("ruda/types.cuh", |file| file.0)))
            .define("FUNCTION", self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.inputs) == (other.name, other.inputs)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, self.inputs).hash(state);
    }
}

/// `Access` in `map.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Access {
    Number,
    Repeated,
    Aligned,
    Strided,
    Transposed,
}

/// An operand's address or value, as the kernel takes it.
#[derive(Clone, Copy)]
pub struct Slot {
    bits: [u64; 2],
    dtype: DType,
    is_number: bool,
}

impl Slot {
    /// Elements from this address on.
    pub fn memory(address: usize, dtype: DType) -> Self {
        Self { bits: [address as u64, 0], dtype, is_number: false }
    }

    pub(super) fn address(self) -> usize {
        self.bits[0] as usize
    }

    /// A number, in the dtype that the function takes it as.
    pub fn number(value: Scalar, dtype: DType) -> Self {
        Self { bits: value.to_bits(dtype), dtype, is_number: true }
    }
}

/// `Problem` in `map.cu`.
#[repr(C, align(16))]
struct Problem {
    constants: Constants,
    slots: [[u64; 2]; OPERANDS],
    steps: usize,
    columns: usize,
    rows: usize,
    column_strides: [isize; OPERANDS],
    row_strides: [isize; OPERANDS],
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    function: Function,
    inputs: usize,
    operands: [(DType, Access); OPERANDS],
    rank: usize,
    index: DType,
    /// The elements in a run, or the side of a tile.
    width: usize,
    tiled: bool,
}

impl Instance {
    fn unroll(&self) -> usize {
        match self.width {
            side if self.tiled => side * side / THREADS,
            1 => 4,
            _ => 2,
        }
    }

    /// The kernel for some loops, and its arguments.
    fn plan(function: Function, slots: &[Slot], axes: &[Axis<OPERANDS>]) -> (Self, Problem, Axes<6>) {
        let mut outer = Axes::from_slice(axes);
        let across = transposed_axis(axes).filter(|&axis| axes[axis].len.min(axes[axes.len() - 1].len) >= TILED_FROM);
        let columns = outer.pop().unwrap_or(Axis::UNIT);
        let rows = across.map_or(Axis::UNIT, |axis| outer.remove(axis));
        let sizes = || slots.iter().filter(|slot| !slot.is_number).map(|slot| slot.dtype.size());
        let longest = ACCESS_BYTES / sizes().max().unwrap_or(1);
        let width = match across {
            Some(_) if sizes().sum::<usize>() <= 12 && rows.len.min(columns.len) > 32 => 64,
            Some(_) => 32,
            None if columns.strides[0] != 1 => 1,
            None if columns.len >= 4 * longest || outer.is_empty() => longest,
            None => 1 << (longest | columns.len).trailing_zeros(),
        };
        let mut operands = [(DType::U8, Access::Number); OPERANDS];
        for (index, slot) in slots.iter().enumerate() {
            let (along, outer_strides) = (columns.strides[index], outer.iter().map(|axis| axis.strides[index]));
            let access = match along {
                _ if slot.is_number => Access::Number,
                _ if (1..along.unsigned_abs()).contains(&rows.strides[index].unsigned_abs()) => Access::Transposed,
                _ if across.is_some() || width == 1 => Access::Strided,
                0 => Access::Repeated,
                1 if runs_align(slot.bits[0] as usize, slot.dtype, width, outer_strides) => Access::Aligned,
                _ => Access::Strided,
            };
            operands[index] = (slot.dtype, access);
        }
        let counted = |Axis { len, strides: [a, b, c, d] }: Axis<OPERANDS>, [column, row]: [isize; 2]| Axis {
            len,
            strides: [a, b, c, d, column, row],
        };
        let mut steps: Axes<6> = outer.iter().map(|&axis| counted(axis, [0, 0])).collect();
        steps.extend(across.map(|_| counted(rows, [0, 1]).in_pieces(width)));
        steps.push(counted(columns, [1, 0]).in_pieces(width));
        let mut problem = Problem {
            constants: Constants::default(),
            slots: [[0; 2]; OPERANDS],
            steps: step_count(&steps),
            columns: columns.len,
            rows: rows.len,
            column_strides: columns.strides,
            row_strides: rows.strides,
        };
        problem.slots.iter_mut().zip(slots).for_each(|(bits, slot)| *bits = slot.bits);
        let (rank, index, tiled) = (steps.len(), index_type(problem.steps), across.is_some());
        (Self { function, inputs: slots.len() - 1, operands, rank, index, width, tiled }, problem, steps)
    }
}

impl Template for Instance {
    fn source(&self) -> Source {
        let (target, access) = self.operands[0];
        let mut source = Source::new(kernel_file!("ruda/map.cu"), "map")
            .define("TARGET", type_name(target))
            .define("TARGET_ALIGNED", access == Access::Aligned)
            .define("INPUTS", self.inputs)
            .define("RANK", self.rank)
            .define("INDEX", type_name(self.index))
            .define("THREADS", THREADS)
            .define("RUN", if self.tiled { 1 } else { self.width })
            .define("UNROLL", self.unroll());
        for (slot, (&(stored, access), computed)) in (1..).zip(self.operands[1..].iter().zip(self.function.inputs)) {
            let arguments = format!("{},{},k{access:?}", type_name(stored), type_name(computed));
            source = source.define(&format!("INPUT_{slot}"), arguments);
        }
        let source = if self.tiled { source.define("SIDE", self.width) } else { source };
        self.function.declared_in(source)
    }
}

/// Queues the work that sets each element of the target to a function of the inputs' elements.
///
/// # Safety
/// The traversal is as [`Traversal::new`] asks, on a GPU, and `function` takes that many inputs.
pub unsafe fn map(traversal: &Traversal, function: Function) -> Result<()> {
    // SAFETY: by the contract.
    unsafe { map_with(traversal, function, Constants::default()) }
}

/// Like [`map`], for a function that reads constants.
///
/// # Safety
/// As for [`map`].
pub unsafe fn map_with(traversal: &Traversal, function: Function, constants: Constants) -> Result<()> {
    let mut slots = [Slot::memory(traversal.target.address(), traversal.target.dtype()); OPERANDS];
    for ((slot, input), dtype) in slots[1..].iter_mut().zip(traversal.inputs).zip(function.inputs) {
        *slot = match *input {
            Operand::Tensor(tensor) => Slot::memory(tensor.address(), tensor.dtype()),
            Operand::Scalar(value) => Slot::number(value, dtype),
        };
    }
    // SAFETY: by the contract; the axes were made from the tensors, whose use is announced.
    unsafe {
        launch(traversal.stream()?.cuda()?, function, &slots[..=traversal.inputs.len()], &traversal.axes, constants)
    }
}

/// Like [`map`], for the slots of a target and its inputs that are numbers or runs of `len` elements.
///
/// # Safety
/// The runs are not empty, and stay valid until the work finishes. `function` takes that many inputs.
pub unsafe fn map_dense(stream: Stream, function: Function, slots: &[Slot], len: usize) -> Result<()> {
    let strides = std::array::from_fn(|index| slots.get(index).is_some_and(|slot| !slot.is_number).into());
    // SAFETY: by the contract.
    unsafe { launch(stream, function, slots, &[Axis { len, strides }], Constants::default()) }
}

/// The source that [`map`] needs for dense, aligned arrays of these dtypes, the target's first.
pub fn dense_map_source(function: Function, dtypes: &[DType]) -> Source {
    let slots: Vec<_> = dtypes.iter().map(|&dtype| Slot::memory(0, dtype)).collect();
    Instance::plan(function, &slots, &[Axis { len: 1 << 20, strides: [1; OPERANDS] }]).0.source()
}

/// Every element that `axes` reach must stay valid until the work finishes.
pub(super) unsafe fn launch(
    stream: Stream,
    function: Function,
    slots: &[Slot],
    axes: &[Axis<OPERANDS>],
    constants: Constants,
) -> Result<()> {
    if let ([target, source], [_, _, ..]) = (slots, axes)
        && let permutation = (permute::Instance { function, dtypes: [target.dtype, source.dtype] })
        && let Some(boxes) = permutation.plan(axes)
    {
        // SAFETY: by the contract; an input that is permuted is not the target's very view.
        return unsafe { permutation.launch(stream, &boxes, slots, constants) };
    }
    let (instance, mut problem, steps) = Instance::plan(function, slots, axes);
    problem.constants = constants;
    let blocks = if instance.tiled { problem.steps } else { problem.steps.div_ceil(THREADS * instance.unroll()) };
    let (kernel, steps) = (KERNELS.get(stream.gpu(), instance)?, nest(steps));
    // SAFETY: by the contract; the arguments are those of `map.cu`.
    unsafe {
        kernel.launch(stream, Launch::linear(blocks, THREADS, 0), &[Argument::of(&problem), Argument::of(&steps[..])])
    }
}

/// The source that copies a matrix of this dtype, from a transposed or a padded one.
pub(super) fn matrix_copy_source(function: Function, dtype: DType, source_strides: [isize; 2]) -> Source {
    let [rows, columns] = [(1024, source_strides[0]), (1, source_strides[1])]
        .map(|(target, source)| Axis { len: 1024, strides: [target, source, 0, 0] });
    Instance::plan(function, &[Slot::memory(0, dtype); 2], &[rows, columns]).0.source()
}

//! Elementwise kernels, and the copies, casts and fills that are made of them.

use ruda_ascend::Entry;
use ruda_core::{DType, Device, Layout, Result, Shape};
use serde_json::Value;

use super::{Array, MOVE, Program, declined, json};
use crate::{Operand, Tensor, Traversal, cpu, create::Fill};

/// Whether the chip turns every value of one dtype into the other, by way of float16.
pub fn can_widen(from: DType, to: DType) -> bool {
    from == to || matches!(from, DType::Bool | DType::I8 | DType::U8 | DType::F16)
}

/// Whether the chip has the cast.
pub fn can_cast(from: DType, to: DType) -> bool {
    match to {
        DType::F16 | DType::F32 => can_widen(from, DType::F32),
        DType::Bool => can_widen(from, DType::F16),
        // The chip saturates where a float wraps.
        DType::I32 => can_widen(from, to) && from != DType::F16,
        _ => from == to,
    }
}

/// Arrays of one rank, or of one element, with the fewest axes in which they broadcast as they did.
pub(super) fn merged_broadcast(arrays: &[Array]) -> Vec<Array> {
    let rank = arrays.iter().map(|array| array.shape.len()).max().unwrap_or(0);
    let (mut shapes, mut previous) = (vec![Shape::new(); arrays.len()], Vec::new());
    for axis in 0..rank {
        let lens: Vec<_> = arrays.iter().map(|array| array.shape.get(axis).copied().unwrap_or(1)).collect();
        let repeats: Vec<_> = lens.iter().map(|&len| len == 1).collect();
        if repeats.contains(&false) {
            for (shape, len) in shapes.iter_mut().zip(lens) {
                let merged = if repeats == previous { shape.pop().unwrap_or(1) } else { 1 };
                shape.push(merged * len);
            }
            previous = repeats;
        }
    }
    arrays.iter().zip(shapes).map(|(array, shape)| array.shaped(if shape.is_empty() { &[1] } else { &shape })).collect()
}

impl Program {
    /// Runs an elementwise kernel of arrays that have one rank, or one element. It is told which are bools in `flags`.
    pub fn map(&mut self, entry: Entry, inputs: &[Array], dtype: DType, mut attributes: Value) -> Result<Array> {
        let full_shape = |arrays: &[Array]| -> Shape {
            let rank = arrays.iter().map(|array| array.shape.len()).max().unwrap_or(0);
            (0..rank)
                .filter_map(|axis| arrays.iter().filter_map(|array| array.shape.get(axis).copied()).max())
                .collect()
        };
        attributes["flags"] = inputs.iter().map(|input| input.dtype == DType::Bool).collect();
        let merged = merged_broadcast(inputs);
        let output = self.empty(&full_shape(&merged), dtype);
        Ok(self.launch_rows(entry, &merged, output, attributes)?.shaped(&full_shape(inputs)))
    }

    /// The array in another dtype, if the chip can make it.
    pub fn cast(&mut self, array: &Array, dtype: DType) -> Result<Array> {
        if dtype == array.dtype {
            return Ok(array.clone());
        }
        if !can_cast(array.dtype, dtype) {
            return Err(declined(format_args!("a cast from {} to {dtype}", array.dtype)));
        }
        self.map(MOVE.entry("cast"), std::slice::from_ref(array), dtype, json!({"to_bool": dtype == DType::Bool}))
    }
}

/// Sets the target to what `compute` makes of the inputs, where a number is an element of the dtype in `numbers`.
pub fn map(
    traversal: &Traversal,
    numbers: &[DType],
    compute: impl FnOnce(&mut Program, &[Array]) -> Result<Array>,
) -> Result<()> {
    let lens: Shape = traversal.axes.iter().map(|axis| axis.len).collect();
    // Every operand is walked in the direction in which the target runs forward.
    let walked = |tensor: &Tensor, operand: usize| {
        let strides = traversal.axes.iter().map(|axis| axis.strides[operand]).collect();
        let backward = (0..lens.len()).filter(|&axis| traversal.axes[axis].strides[0] < 0);
        Layout::new(lens.clone(), strides)
            .map(|layout| backward.fold(tensor.view(layout, 0), |view, axis| view.flipped(axis)))
    };
    let mut program = Program::new(traversal.target.device());
    let load = |(position, input): (usize, &Operand)| match *input {
        Operand::Tensor(tensor) => program.load_distinct(&walked(tensor, position + 1)?),
        Operand::Scalar(value) => Ok(program.number(value, numbers[position])),
    };
    let inputs = traversal.inputs.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
    let result = compute(&mut program, &inputs)?;
    let result = program.broadcast(&result, &lens)?;
    program.store(&walked(traversal.target, 0)?, &result)?;
    program.run(None)
}

pub(crate) fn copy(traversal: &Traversal) -> Result<()> {
    map(traversal, &[], |program, inputs| program.cast(&inputs[0], traversal.target.dtype()))
}

/// Nothing is read from the device, so what the chip cannot make is made on the host and is no fallback.
pub(crate) fn fill(target: &Tensor, fill: Fill) -> Result<()> {
    if let Fill::Constant(value) = fill
        && value.to_bits(target.dtype()) == [0; 2]
    {
        let stream = crate::Stream::prepared([], &[target])?;
        // SAFETY: the tensor is new, and so aligned and contiguous, and its use is announced.
        return unsafe { stream.ascend()?.zero(target.address(), target.size() * target.dtype().size()) };
    }
    let values = Tensor::empty(target.shape(), target.dtype(), Device::Cpu)?;
    cpu::fill(&values, fill)?;
    super::upload(target, &values)
}

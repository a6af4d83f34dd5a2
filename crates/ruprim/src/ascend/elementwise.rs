//! Elementwise functions: `ruprim/elementwise.py`.

use ruda_ascend::{Module, te_module};
use ruda_core::{DType, Result, Scalar, f16};
use ruda_tensor::{
    MAX_INPUTS, Operand, Traversal,
    ascend::{self, FLOATS, MOVE, can_cast, can_widen, declined, json},
};

use crate::{Function::*, elementwise::Kernel};

static ELEMENTWISE: Module = te_module!("ruprim/elementwise.py", FLOATS, MOVE);

/// The dtype in which the chip gets the right answer, if there is one.
fn arithmetic(Kernel { function, dtype }: Kernel, inputs: &[DType], target: DType) -> Option<DType> {
    let fit = |wide| inputs.iter().all(|&input| can_widen(input, wide));
    let is_half = fit(DType::F16) && matches!(target, DType::F16 | DType::Bool);
    let is_single = fit(DType::F32) && matches!(target, DType::F16 | DType::F32);
    match function {
        LogicalAnd | LogicalNot | LogicalOr | LogicalXor => is_half.then_some(DType::F16),
        _ if !matches!(dtype, DType::F16 | DType::F32) => None,
        Ceil | Equal | Erf | Floor | Less | LessEqual | Log | NotEqual | Rint | Tanh | Trunc | Where => {
            is_half.then_some(DType::F16)
        }
        MultiplyAdd => is_single.then_some(DType::F32),
        Abs | Add | Clip | Divide | Exp | Maximum | Minimum | Multiply | Negative | Reciprocal | Rsqrt | Sigmoid
        | Sqrt | Square | Subtract => is_half.then_some(DType::F16).or(is_single.then_some(DType::F32)),
        _ => None,
    }
}

/// Whether the kernel runs on the chip, for arrays of these dtypes.
pub(crate) fn is_native(kernel: Kernel, inputs: &[DType], target: DType) -> bool {
    match kernel.function {
        Positive => can_cast(inputs[0], kernel.dtype) && can_cast(kernel.dtype, target),
        _ => arithmetic(kernel, inputs, target).is_some(),
    }
}

pub(crate) fn run(traversal: &Traversal, kernel: Kernel) -> Result<()> {
    let (Kernel { function, dtype }, target) = (kernel, traversal.target.dtype());
    let dtype_of = |input: &Operand| match input.scalar() {
        None => input.dtype(),
        Some(_) if function == Positive => dtype,
        Some(number) if !number.to::<f64>().is_nan() && !number.equals(number.to::<f16>().into()) => DType::F32,
        Some(_) => DType::F16,
    };
    let inputs: Vec<_> = traversal.inputs.iter().map(dtype_of).collect();
    if !is_native(kernel, &inputs, target) {
        let names: Vec<_> = inputs.iter().map(|dtype| dtype.name()).collect();
        return Err(declined(format_args!("{} of {} into {target}", function.name(), names.join(" and "))));
    }
    let Some(wide) = arithmetic(kernel, &inputs, target) else {
        return ascend::map(traversal, &inputs, |program, arrays| {
            program.cast(&arrays[0], dtype).and_then(|array| program.cast(&array, target))
        });
    };
    // A choice keeps the bits of what it chooses, and arithmetic saturates.
    let mut numbers = traversal.inputs.iter().filter_map(|input| input.scalar()).filter(|_| function != Where);
    if let Some(number) = numbers.find(|number: &Scalar| !number.to::<f64>().is_finite()) {
        return Err(declined(format_args!("arithmetic with {number}")));
    }
    let attributes = json!({"function": function.name(), "dtype": wide.name()});
    ascend::map(traversal, &[wide; MAX_INPUTS], |program, arrays| {
        program.map(ELEMENTWISE.entry("apply"), arrays, target, attributes)
    })
}

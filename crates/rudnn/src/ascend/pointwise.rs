//! Elementwise functions: `rudnn/pointwise.py`.

use rublas::ACTIVATIONS;
use ruda_ascend::{Module, te_module};
use ruda_core::{DType, Result};
use ruda_tensor::{
    MAX_INPUTS, Operand, Tensor, Traversal,
    ascend::{self, FLOATS, MOVE, can_widen, declined, json},
};

use crate::pointwise::Pointwise::{self, *};

pub(super) static POINTWISE: Module = te_module!("rudnn/pointwise.py", ACTIVATIONS, FLOATS, MOVE);

/// Any function of that file, in float32.
pub(super) fn apply(function: &str, traversal: &Traversal) -> Result<()> {
    let (target, mut arrays) = (traversal.target.dtype(), traversal.inputs.iter().filter_map(|input| input.tensor()));
    if let Some(other) = arrays
        .find(|x| !can_widen(x.dtype(), DType::F32))
        .map(Tensor::dtype)
        .or(Some(target).filter(|&dtype| !can_widen(dtype, DType::F32)))
    {
        return Err(declined(format_args!("this function of {other}")));
    }
    ascend::map(traversal, &[DType::F32; MAX_INPUTS], |program, arrays| {
        program.map(POINTWISE.entry("apply"), arrays, target, json!({"function": function}))
    })
}

pub(crate) fn run(function: Pointwise, _: DType, traversal: &Traversal) -> Result<()> {
    match function {
        Relu | Gelu | GeluTanh | Silu | Swiglu | ScaledExp | Standardize => apply(&format!("{function:?}"), traversal),
        _ => Err(declined("a gradient")),
    }
}

/// Applies a mask to float32 scores, in place. A hidden score is very low, since the chip has no infinity.
pub(crate) fn hide(scores: &Tensor, mask: &Tensor) -> Result<()> {
    let lowest = if mask.dtype() == DType::F16 { ruda_core::f16::MIN.into() } else { -1e30 };
    let operands: [Operand; 3] = [scores.into(), mask.into(), f64::into(lowest)];
    match mask.dtype() {
        DType::Bool => apply("Kept", &Traversal::new(scores, &operands[..2])),
        _ => apply("Biased", &Traversal::new(scores, &operands)),
    }
}

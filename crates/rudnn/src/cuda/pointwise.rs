//! Elementwise functions: `rudnn/pointwise.cuh`, run by the tensor's engine.

use ruda_core::{DType, Result};
use ruda_cuda::kernel_file;
use ruda_tensor::{
    Traversal,
    cuda::{self, Function},
};

use crate::pointwise::Pointwise::{self, *};

const HEADERS: &[(&str, &str)] = &[kernel_file!("rudnn/pointwise.cuh"), kernel_file!("ruda/activations.cuh")];

fn on_device(function: Pointwise, dtype: DType) -> Function {
    let name = match function {
        Relu => "pointwise::relu",
        Gelu => "pointwise::gelu",
        GeluTanh => "pointwise::gelu_tanh",
        Silu => "pointwise::silu",
        ReluGradient => "pointwise::relu_gradient",
        GeluGradient => "pointwise::gelu_gradient",
        GeluTanhGradient => "pointwise::gelu_tanh_gradient",
        SiluGradient => "pointwise::silu_gradient",
        Swiglu => "pointwise::swiglu",
        SwigluGradient => "pointwise::swiglu_gradient",
        ScaledExp => "pointwise::scaled_exp",
        Standardize => "pointwise::standardize",
    };
    Function { headers: HEADERS, name, inputs: [dtype; 3] }
}

pub(crate) fn run(function: Pointwise, dtype: DType, traversal: &Traversal) -> Result<()> {
    // SAFETY: the caller has checked the operands, and the function is theirs.
    unsafe { cuda::map(traversal, on_device(function, dtype)) }
}

#[cfg(test)]
pub(super) fn samples() -> Vec<(ruda_cuda::Source, u32)> {
    let by_inputs: [&[_]; 3] = [
        &[Relu, Gelu, GeluTanh, Silu],
        &[ReluGradient, GeluGradient, GeluTanhGradient, SiluGradient, Swiglu],
        &[SwigluGradient, ScaledExp, Standardize],
    ];
    let all = by_inputs
        .into_iter()
        .zip(2..)
        .flat_map(|(functions, operands)| functions.iter().map(move |&function| (function, operands)));
    let dtypes = [DType::F32, DType::F64].into_iter().cycle();
    all.zip(dtypes)
        .map(|((function, operands), dtype)| {
            (cuda::dense_map_source(on_device(function, dtype), &vec![dtype; operands]), 90)
        })
        .collect()
}

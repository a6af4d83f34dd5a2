//! Convolutions on the cube unit, in NC1HWC0 and FRACTAL_Z: `rudnn/images.py`.

use rublas::GEMM;
use ruda_core::{DType, Result, Scalar};
use ruda_tensor::{
    Tensor,
    ascend::{Array, Program, declined, json},
};

use super::{BLOCK, IMAGES, blocked, paddings, store_unblocked};
use crate::{
    Activation,
    conv::{Config, Correlation, Geometry},
};

pub(crate) fn correlate(problem: &Correlation, _: Option<Config>, out: &Tensor) -> Result<()> {
    let geometry @ Geometry { groups, features, channels, .. } = problem.geometry();
    paddings(problem.x, problem.windows)?;
    let mut program = Program::new(out.device());
    // Groups become one weight with zeros between them, which the cube multiplies faster than it would start each.
    let mut weight = program.load(&problem.weight.reshaped(&[groups, features, 1, channels * geometry.taps()])?)?;
    if groups > 1 {
        let diagonal = Tensor::from_slice(
            &(0..groups * groups).map(|at| at % (groups + 1) == 0).collect::<Vec<_>>(),
            &[groups, 1, groups, 1],
        )?;
        let diagonal = program.load(&diagonal.astype(DType::F16)?.to(out.device())?)?;
        weight = program.map(
            super::pointwise::POINTWISE.entry("apply"),
            &[weight, diagonal],
            DType::F16,
            json!({"function": "Product"}),
        )?;
    }
    let (features, channels, taps) = (groups * features, groups * channels, geometry.taps());
    let (outer, inner) = (features.div_ceil(BLOCK), channels.div_ceil(BLOCK));
    let weight = program.pad(&weight.shaped(&[features, channels, taps]), 1, inner * BLOCK, Scalar::Int(0))?;
    let weight = program.pad(&weight, 0, outer * BLOCK, Scalar::Int(0))?.shaped(&[outer * BLOCK, inner, BLOCK, taps]);
    let weight = program.transpose(&weight, &[1, 3, 0, 2])?.shaped(&[inner * taps, outer, BLOCK, BLOCK]);

    let x = blocked(&mut program, problem.x)?;
    let sums = convolve(&mut program, problem, [x, weight])?;
    store_unblocked(&mut program, out, &sums)?;
    program.run(None)
}

/// For operands and a result that are in the cube's layouts already. The problem's own give only their shapes.
pub(crate) fn correlate_blocked(problem: &Correlation, [x, weight]: [&Tensor; 2], out: &Tensor) -> Result<()> {
    let mut program = Program::new(out.device());
    let operands = [program.load(x)?.shaped(x.shape()), program.load(weight)?.shaped(weight.shape())];
    let sums = convolve(&mut program, problem, operands)?;
    program.store(out, &sums)?;
    program.run(None)
}

/// `[N, C1, pixels, C0]`.
fn convolve(program: &mut Program, problem: &Correlation, [x, weight]: [Array; 2]) -> Result<Array> {
    let (geometry @ Geometry { windows: [_, down, along], .. }, outer) = (problem.geometry(), weight.shape[1]);
    let (paddings, is_plain) =
        (paddings(problem.x, problem.windows)?, problem.bias.is_none() && problem.activation.is_none());
    let shape = [x.shape[0], outer, geometry.pixels(), BLOCK];
    let mut sums = program.empty(&shape, if is_plain { DType::F16 } else { DType::F32 });
    let [taps, strides, dilations] =
        [[down.taps, along.taps], [down.stride, along.stride], [down.dilation, along.dilation]];
    let attributes = json!({"taps": taps, "strides": strides, "dilations": dilations, "paddings": paddings});
    program.launch(IMAGES.entry("convolve"), &[x, weight], std::slice::from_ref(&sums), attributes)?;
    if !is_plain {
        let mut operands = vec![("product", sums.clone())];
        if let Some(bias) = problem.bias {
            let bias = program.load(bias)?;
            operands.push(("c", program.pad(&bias, 0, outer * BLOCK, Scalar::Int(0))?.shaped(&[1, outer, 1, BLOCK])));
        }
        let (names, arrays): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
        sums = program.map(
            GEMM.entry("finish"),
            &arrays,
            DType::F16,
            json!({"names": names, "activation": problem.activation.map(Activation::name)}),
        )?;
    }
    Ok(sums)
}

pub(crate) fn weight_gradient(_: &Geometry, _: &Tensor, _: &Tensor) -> Result<Tensor> {
    Err(declined("a weight's gradient"))
}
